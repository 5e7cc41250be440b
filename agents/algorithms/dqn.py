"""DQN, with optional double Q-learning and a dueling head."""

import dataclasses
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import (
    AlgorithmSpec,
    Hyperparameters,
    TaskTraits,
    make_base_network_config,
)
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.errors import ArenaError
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm

# Patch features share weights across the positions of a board.
_BOARD_DEFAULTS: Hyperparameters = {"patches": 32, "hidden": (128,), "n_step": 2, "games": 512, "lr": 2e-3}
# A negamax target does not depend on the opponent's exploration, so a high epsilon only adds varied positions.
_NEGAMAX_DEFAULTS: Hyperparameters = {
    "negamax": True,
    "n_step": 1,
    "gamma": 0.905,  # A short horizon separates a blunder from a slow loss.
    "patches": 64,
    "lr": 3e-3,
    "epsilon": 0.4,
    "epsilon_end": 0.2,
}
# Of the shortest game. Where results come only after many moves, one-step targets propagate them too slowly.
_MAX_NEGAMAX_LENGTH = 10
# A game of a few moves has few states, and a high epsilon visits them all.
_SHORT_GAME_DEFAULTS: Hyperparameters = {"hidden": (128, 128), "games": 256, "lr": 2e-3, "epsilon_end": 0.3}


class DqnSpec(AlgorithmSpec):
    supports_temperature = True
    supports_negamax = True

    def __init__(self, name: str, summary: str, *, is_double: bool = False, is_dueling: bool = False) -> None:
        self.name = name
        self.summary = summary
        self.network_note = f"The algorithm was {name}: with --network there is no dueling head."
        self._is_double = is_double
        self._is_dueling = is_dueling

    def get_name_with_custom_network(self) -> str:
        """A user's network replaces the dueling head."""
        return "double" if self._is_double else "dqn"

    def get_task_defaults(self, traits: TaskTraits) -> Hyperparameters:
        if not traits.is_short and not traits.has_board:
            return super().get_task_defaults(traits)
        defaults = dict(_BOARD_DEFAULTS if traits.has_board else _SHORT_GAME_DEFAULTS)
        defaults["games"] = min(traits.parallel_games, defaults["games"])
        can_end_suddenly = traits.min_length <= _MAX_NEGAMAX_LENGTH and not traits.is_scored_by_return
        if traits.has_board and traits.suits_negamax and can_end_suddenly:
            defaults |= _NEGAMAX_DEFAULTS
        if traits.has_single_opponent:
            defaults["self_share"] = 1.0
        return defaults

    def check_settings(self, settings: TrainSettings) -> None:
        super().check_settings(settings)
        if self._is_dueling and settings.dueling_baseline == "none":
            raise ArenaError(f"{self.name} needs --dueling-baseline mean or max: for a plain head, use dqn or double")

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        baseline = settings.dueling_baseline
        return dataclasses.replace(
            make_base_network_config("q_network", settings),
            dueling_baseline=baseline if self._is_dueling and baseline != "none" else None,
            temperature=settings.temperature,
        )

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from arena.agents.algorithms.dqn_update import Dqn, QLearningPolicy

        policy = QLearningPolicy(model=context.network(), action_space=context.action_space)
        return Dqn(context, policy=policy, is_double=self._is_double)


DQN = DqnSpec("dqn", "deep Q-learning")
DOUBLE_DQN = DqnSpec("double", "DQN whose target values the online network's choice", is_double=True)
DUELING_DQN = DqnSpec("dueling", "DQN with separate value and advantage heads", is_dueling=True)
D3QN = DqnSpec("d3qn", "double and dueling together", is_double=True, is_dueling=True)

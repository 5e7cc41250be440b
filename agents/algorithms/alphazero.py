"""AlphaZero, for turn-based games of perfect information."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import AlgorithmSpec, Hyperparameters, TaskTraits, make_base_network_config
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import SELF_PLAY, TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec
from arena.search.support import get_search_error
from arena.settings import Settings

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm

_SAMPLE_REUSE = 5
_MAX_RANDOM_MOVES = 16
_RANDOM_MOVE_FRACTION = 0.3  # Of the longest game of random play.
_RETURN_VALUE_LIMIT = 5.0  # In typical deviations of a return.


class AlphaZeroSpec(AlgorithmSpec):
    name = "alphazero"
    summary = "Self-play with tree search, for board games; it searches when it plays"
    defaults: Mapping[str, Any] = {
        "opponent": (SELF_PLAY,),
        "hidden": (128,) * 4,
        "lr": 2e-3,
        "lr_end": 4e-5,
        "epsilon": 0.0,
        "epsilon_end": 0.0,
        "evaluate_rounds": 32,
    }
    uses_search = True
    supports_frame_stack = False

    def get_task_defaults(self, traits: TaskTraits) -> Hyperparameters:
        games = min(traits.parallel_games, 512 if traits.is_compiled else 256)
        batch_size = max(games, 64)
        return {
            "games": games,
            "batch_size": batch_size,
            "updates": max(1, round(_SAMPLE_REUSE * games / batch_size)),
            "buffer_size": 100_000,
            "steps": 1_500_000 if traits.is_compiled else 300_000,
            "evaluate_steps": 250_000 if traits.is_compiled else 100_000,
            "patches": 48 if traits.has_board else 0,
            "random_moves": min(_MAX_RANDOM_MOVES, int(_RANDOM_MOVE_FRACTION * traits.max_length)),
            "value_limit": _RETURN_VALUE_LIMIT if traits.is_scored_by_return else 1.0,
            "self_share": 1.0 if traits.has_single_opponent else 0.5,
        }

    def check_settings(self, settings: TrainSettings) -> None:
        super().check_settings(settings)
        if settings.reward:
            raise ArenaError(f"alphazero searches with the game's own rewards, and takes no --reward {settings.reward}")

    def check_game(self, game: Game, rules: Settings) -> None:
        if reason := get_search_error(game, rules) or _find_simultaneous_move(game, rules):
            raise ArenaError(f"alphazero needs a turn-based game of perfect information, but {reason}. Use --algo ppo")

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        config = make_base_network_config("policy_value", settings)
        return dataclasses.replace(config, value_limit=settings.value_limit, is_residual=True)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from arena.agents.algorithms.alphazero_update import AlphaZero

        return AlphaZero(context)


def _find_simultaneous_move(game: Game, rules: Settings) -> str:
    slots = np.arange(1)
    batch = game.open(rules, 1)
    batch.start(slots, slots, 0)
    acting_roles = [role for role in game.roles if len(batch.to_move(role, slots))]
    return f"in {game.name}, {' and '.join(acting_roles)} move at once" if len(acting_roles) > 1 else ""


ALPHAZERO = AlphaZeroSpec()

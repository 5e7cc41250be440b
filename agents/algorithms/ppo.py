"""PPO, for any action space."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import (
    AlgorithmSpec,
    Hyperparameters,
    ScheduleValues,
    TaskTraits,
    make_base_network_config,
)
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm

# With hidden information the equilibrium is mixed, and only constant regularisation keeps self-play near it.
_SELF_PLAY_DEFAULTS: Hyperparameters = {
    "hidden": (128, 128),
    "entropy": 0.1,
    "entropy_end": 0.02,
    "magnet": 0.3,
    "gae_lambda": 0.95,
}
_PERFECT_INFORMATION_DEFAULTS: Hyperparameters = {"entropy": 0.03, "magnet": 0.0}
_BOARD_DEFAULTS: Hyperparameters = {"patches": 32, "hidden": (128,)}
# With few games, even a small rollout has trajectories that are long enough to learn what to remember.
_RECURRENT_DEFAULTS: Hyperparameters = {"games": 64, "hidden": (128, 128), "epochs": 4}


class PpoSpec(AlgorithmSpec):
    name = "ppo"
    summary = "PPO, for any actions; it plays a mixed strategy"
    defaults: Mapping[str, Any] = {
        "batch_size": 2048,
        "mirror": False,
        "lr": 2e-3,
        "epsilon": 0.0,
        "epsilon_end": 0.0,
        "rollout_warmup": 500_000,
    }
    encoding: Mapping[str, str] = {}
    supports_recurrent = True

    def get_task_defaults(self, traits: TaskTraits) -> Hyperparameters:
        defaults = dict(_SELF_PLAY_DEFAULTS if traits.is_self_play else {})
        if traits.is_self_play and traits.has_perfect_information:
            defaults |= _PERFECT_INFORMATION_DEFAULTS
        if traits.has_board:
            defaults |= _BOARD_DEFAULTS
        if traits.is_recurrent:
            defaults |= _RECURRENT_DEFAULTS
        return {**defaults, "self_share": 1.0 if traits.has_single_opponent else 0.5}

    def check_spaces(self, game: Game, entry_role: str, io_spec: NetworkIOSpec) -> None:
        """Every space is supported."""

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return make_base_network_config("stochastic_actor", settings)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from arena.agents.algorithms.ppo_update import Ppo

        return Ppo(context)

    def apply_schedule(self, algorithm: Any, values: ScheduleValues) -> None:
        algorithm.ent_coef = values.entropy_weight


PPO = PpoSpec()

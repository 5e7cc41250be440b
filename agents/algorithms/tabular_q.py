"""Tabular Q-learning on binned observations."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import AlgorithmSpec, ScheduleValues, make_base_network_config
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm


class TabularQSpec(AlgorithmSpec):
    name = "q-table"
    summary = "tabular Q-learning on the paper's observation, binned"
    defaults: Mapping[str, Any] = {"lr": 0.2, "lr_end": 0.01}
    preset_overrides = defaults  # A preset's learning rate is for a network.
    encoding: Mapping[str, str] = {"action": "discrete", "observation": "paper"}
    uses_bins = True

    def check_settings(self, settings: TrainSettings) -> None:
        super().check_settings(settings)
        if settings.network:
            raise ArenaError(f"{self.name} learns a table, and cannot use --network")

    def check_spaces(self, game: Game, entry_role: str, io_spec: NetworkIOSpec) -> None:
        if not game.bins:
            raise ArenaError(f"{self.name} has no bins for the observations of {game.name}")
        super().check_spaces(game, entry_role, io_spec)

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return make_base_network_config("q_table", settings)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from arena.agents.algorithms.dqn_update import QLearningPolicy
        from arena.agents.algorithms.tabular_q_update import TabularQ

        return TabularQ(QLearningPolicy(model=context.network(), action_space=context.action_space), context.settings)

    def apply_schedule(self, algorithm: Any, values: ScheduleValues) -> None:
        algorithm.learning_rate = values.learning_rate


TABULAR_Q = TabularQSpec()

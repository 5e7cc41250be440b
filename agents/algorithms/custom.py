"""A user's algorithm: a function from an `AlgorithmContext` to a Tianshou algorithm."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from arena.agents.algorithms.context import AlgorithmContext
from arena.agents.algorithms.spec import AlgorithmSpec, make_base_network_config
from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.errors import ArenaError
from arena.game import Game
from arena.runtime.space_encoder import NetworkIOSpec

if TYPE_CHECKING:
    from tianshou.algorithm import Algorithm


class CustomSpec(AlgorithmSpec):
    summary = "a user's Tianshou algorithm"
    is_builtin = False

    def __init__(self, name: str, factory: Callable[[AlgorithmContext], object] | None) -> None:
        """`factory` may request an encoding with the attributes `observation` and `action`."""
        self.name = name
        self._factory = factory
        declared = {key: getattr(factory, key, None) for key in ("observation", "action")}
        self.encoding = {**self.encoding, **{key: kind for key, kind in declared.items() if isinstance(kind, str)}}

    def check_settings(self, settings: TrainSettings) -> None:
        """The factory decides which settings it uses."""

    def check_spaces(self, game: Game, entry_role: str, io_spec: NetworkIOSpec) -> None:
        """The factory decides which spaces it supports."""

    def make_network_config(self, settings: TrainSettings, io_spec: NetworkIOSpec) -> NetworkConfig:
        return make_base_network_config("q_network" if io_spec.is_discrete else "deterministic_actor", settings)

    def build(self, context: AlgorithmContext) -> "Algorithm[Any, Any]":
        from tianshou.algorithm.algorithm_base import OffPolicyAlgorithm, OnPolicyAlgorithm

        assert self._factory
        algorithm = self._factory(context)
        if not isinstance(algorithm, OffPolicyAlgorithm | OnPolicyAlgorithm):
            raise ArenaError(
                f"{self.name} should return a Tianshou OffPolicyAlgorithm or OnPolicyAlgorithm, "
                f"not {type(algorithm).__name__}"
            )
        return algorithm

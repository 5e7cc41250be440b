"""The argument of every algorithm's builder, and of a user's `--algo` factory."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gymnasium import spaces

from arena.agents.networks.config import NetworkConfig
from arena.agents.settings import TrainSettings
from arena.game import Game
from arena.runtime.space_encoder import SpaceEncoder

if TYPE_CHECKING:
    from tianshou.algorithm.optim import TorchOptimizerFactory
    from torch import nn

    from arena.agents.networks.base import Network


@dataclass(frozen=True)
class AlgorithmContext:
    """What an algorithm is built from. The algorithm is then moved to `settings.device`."""

    encoder: SpaceEncoder
    settings: TrainSettings
    game: Game
    network_config: NetworkConfig
    network_factory: "Callable[..., nn.Module] | None" = None

    @property
    def observation_space(self) -> spaces.Box:
        """The flat observation space, followed by any one-hot role.

        Observations reach the policy as float32, and in a game with masks as Tianshou's `obs` and `mask`.
        """
        return self.encoder.observation_space

    @property
    def action_space(self) -> Any:
        """The game's action space, with every discrete dimension starting at 0."""
        return self.encoder.action_space

    def network(self) -> "Network":
        """Return a new built-in network: action values that start near zero or, for continuous actions, an actor."""
        from arena.agents.networks.factory import make_network

        return make_network(self.network_config, self.encoder.io_spec, self.network_factory, self.game.bins)

    def optimiser(self) -> "TorchOptimizerFactory":
        """Return the built-in optimiser, for an algorithm's `optim`. SOAP takes linear and convolutional layers."""
        import torch
        from tianshou.algorithm.optim import TorchOptimizerFactory

        from arena.agents.algorithms.soap import Soap

        is_adam = self.settings.optimiser == "adam"
        optimiser_class: Any = functools.partial(torch.optim.Adam, fused=True) if is_adam else Soap
        return TorchOptimizerFactory(optimiser_class, lr=self.settings.lr)

"""Building a PyTorch network from its configuration, and adapting stored weights to it."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from arena.agents.networks.actor_critic import DeterministicActor, PolicyValueNetwork, StochasticActor
from arena.agents.networks.array_ops import Array
from arena.agents.networks.base import Network
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.custom import NetworkFactory
from arena.agents.networks.forward import Bins
from arena.agents.networks.mlp import HeadType
from arena.agents.networks.q_network import QNetwork, QTable
from arena.runtime.space_encoder import NetworkIOSpec


def make_network(
    config: NetworkConfig,
    io_spec: NetworkIOSpec,
    custom_factory: NetworkFactory | None = None,
    bins: Bins = (),
    head_type: HeadType = nn.Linear,
) -> Network:
    """Build a newly initialised network.

    Args:
        config: Its architecture.
        io_spec: Its observations and actions.
        custom_factory: A user's factory, whose module replaces the hidden layers.
        bins: The grid of a Q-table.
        head_type: The output layer of a Q-network.

    Raises:
        ArenaError: If the user's module or `config.patch_features` does not fit `io_spec`.
    """
    match config.kind:
        case "q_network":
            return QNetwork(config, io_spec, custom_factory, head_type)
        case "q_table":
            return QTable(config, io_spec, bins)
        case "policy_value":
            return PolicyValueNetwork(config, io_spec, custom_factory)
        case "deterministic_actor":
            return DeterministicActor(config, io_spec, custom_factory)
        case "stochastic_actor":
            return StochasticActor(config, io_spec, custom_factory)


def add_roles(weights: Mapping[str, Array], io_spec: NetworkIOSpec) -> dict[str, Tensor]:
    """Extend the `weights` of a network without a role input to `io_spec.roles`, with the same policy in each role."""
    role_count = len(io_spec.roles)
    extended: dict[str, Tensor] = {}
    for key, values in weights.items():
        tensor = torch.as_tensor(values)
        if key.startswith("own."):
            extended |= {f"own.{index}.{key.removeprefix('own.')}": tensor for index in range(role_count)}
        elif key == "hidden.0.weight":
            observation_columns, patch_columns = tensor.tensor_split([io_spec.observation_size], dim=1)
            role_columns = tensor.new_zeros(len(tensor), role_count)
            extended[key] = torch.cat([observation_columns, role_columns, patch_columns], dim=1)
        elif key == "values":
            extended[key] = tensor.repeat_interleave(role_count, dim=0)
        else:
            extended[key] = tensor
    return extended

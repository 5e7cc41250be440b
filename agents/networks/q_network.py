"""The PyTorch networks of action values."""

import torch
from torch import Tensor, nn

from arena.agents.networks.array_ops import Array
from arena.agents.networks.base import Network
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.custom import NetworkFactory
from arena.agents.networks.forward import Bins, TableIndexer
from arena.agents.networks.mlp import HeadType, MlpNetwork
from arena.agents.networks.policies import QPolicy
from arena.runtime.space_encoder import NetworkIOSpec


class QNetwork(MlpNetwork):
    """Action values, quantiles or atom probabilities."""

    policy: QPolicy

    def __init__(
        self,
        config: NetworkConfig,
        io_spec: NetworkIOSpec,
        custom_factory: NetworkFactory | None = None,
        head_type: HeadType = nn.Linear,
    ) -> None:
        super().__init__(config, io_spec, custom_factory, config.count_outputs(io_spec), head_type)
        self.policy = QPolicy(self, config, io_spec)
        if config.value_limit:  # Rainbow's noise, and so its exploration, is proportional to the activations.
            self._initialise_kaiming()
        else:
            self._initialise_near_zero()

    def forward(self, obs: Array, state: object = None, info: object = None) -> tuple[Tensor, None]:
        """Tianshou's model interface: return `QPolicy.compute_q`, and no recurrent state."""
        return self.policy.compute_q(obs), None


class QTable(Network):
    """A value for each action in each cell of a grid over the observation. `values` is a `state_dict` key."""

    def __init__(self, config: NetworkConfig, io_spec: NetworkIOSpec, bins: Bins) -> None:
        super().__init__()
        self._indexer = TableIndexer(bins, io_spec)
        self.values = nn.Parameter(torch.zeros(self._indexer.row_count, io_spec.output_size), requires_grad=False)
        self.policy = QPolicy(self, config, io_spec)

    def compute_row_indices(self, observations: Array) -> Tensor:
        """Return each observation's row of `values`, shape `[batch_size]`."""
        indices: Tensor = self._indexer.compute_row_indices(self.ops, torch.as_tensor(observations).cpu())
        return indices.to(self.values.device)

    def compute_outputs(self, observations: Array) -> Tensor:
        return self.values[self.compute_row_indices(observations)]

    def forward(self, obs: Array, state: object = None, info: object = None) -> tuple[Tensor, None]:
        return self.compute_outputs(obs), None

"""A checkpoint's network as a standalone PyTorch module."""

import copy
from typing import Self

import numpy as np
import torch

from arena.agents.inference.checkpoint import CheckpointHeader
from arena.agents.networks.base import Network
from arena.agents.networks.custom import RoleCopies
from arena.agents.networks.memory import count_state_entries, make_memory_inputs, make_next_states
from arena.agents.networks.mlp import MlpNetwork
from arena.agents.networks.policies import StochasticPolicy
from arena.agents.networks.torch_ops import TORCH_OPS


class _ExportedModule(torch.nn.Module):
    """A network whose output for a continuous dimension is the action, or its mean, in the game's units and bounds.

    Attributes:
        observation: The encoding in which it was trained, which it declares as a player.
        action: The same for its actions.
    """

    one_hot_role: torch.Tensor

    def __init__(self, network: Network, header: CheckpointHeader, role_index: int, is_role_fixed: bool) -> None:
        """If `network` distinguishes roles, the policy is that of the role at `role_index`.

        Unless `is_role_fixed`, `select_role` provides the policies of the others.
        """
        super().__init__()
        roles = header.io_spec.roles if header.io_spec else ()
        self.network = network
        self.observation = header.observation
        self.action = header.action
        self._selectable_roles = () if is_role_fixed else roles
        has_role_copies = isinstance(network, MlpNetwork) and isinstance(network.own, RoleCopies)
        self._role_copies = tuple(network.own) if has_role_copies else ()  # type: ignore[arg-type]
        self.register_buffer("one_hot_role", torch.zeros(len(roles)), persistent=False)
        self._set_role_index(role_index)
        self._output_ranges: list[list[float]] = []  # Of the means: the images of -1 and 1, and the bounds.
        if isinstance(policy := network.policy, StochasticPolicy) and len(policy.continuous_dimensions):
            dimension_count = len(policy.continuous_dimensions) + len(policy.discrete_dimensions)
            low, high = policy.to_env_units(np.outer([-1, 1], np.ones(dimension_count)))[
                :, policy.continuous_dimensions
            ]
            assert header.io_spec
            bounds = np.array([header.io_spec.low, header.io_spec.high])[:, policy.continuous_dimensions]
            self._output_ranges = [low.tolist(), high.tolist(), *bounds.tolist()]

    def select_role(self, role: str) -> Self:
        """Return the policy with which it plays `role` as a player: a copy, or else itself."""
        if role not in self._selectable_roles:
            return self
        policy = copy.deepcopy(self)
        policy._set_role_index(self._selectable_roles.index(role))
        return policy

    def _append_role(self, observations: torch.Tensor) -> torch.Tensor:
        if observations.ndim > 2:
            observations = observations.flatten(1)
        if not len(self.one_hot_role):
            return observations
        return torch.cat([observations, self.one_hot_role.expand(observations.shape[0], -1)], dim=1)

    def _compute_outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.network.compute_action_values(inputs)
        if not self._output_ranges:
            return outputs
        low, high, minimum, maximum = map(outputs.new_tensor, self._output_ranges)
        means = (low + (high - low) * (outputs[:, -len(low) :] + 1) / 2).clamp(minimum, maximum)
        return torch.cat([outputs[:, : -len(low)], means], dim=1)

    def _set_role_index(self, role_index: int) -> None:
        self.one_hot_role.copy_(torch.arange(len(self.one_hot_role)) == role_index)
        if self._role_copies:
            self.network.own = self._role_copies[role_index]


class ExportedPolicy(_ExportedModule):
    """Maps float32 observations, shape `[batch_size, observation_size]`, to action values; for PPO, to logits."""

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self._compute_outputs(self._append_role(observations))


class ExportedMemoryPolicy(_ExportedModule):
    """The policy of a run with `--frame-stack` or `--recurrent`. The caller carries its state between decisions.

    Attributes:
        state_size: The width of the state.
    """

    def __init__(self, network: Network, header: CheckpointHeader, role_index: int, is_role_fixed: bool) -> None:
        super().__init__(network, header, role_index, is_role_fixed)
        assert header.io_spec
        self._io_spec = header.io_spec
        self.state_size = count_state_entries(header.io_spec)

    def forward(
        self, observations: torch.Tensor, state: torch.Tensor | None = None, previous_action: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the outputs of `ExportedPolicy`, and the next state.

        Args:
            observations: Shape `[batch_size, observation_size]`.
            state: Shape `[batch_size, state_size]`. Zeros or None at a game's first decision.
            previous_action: In the layout of the outputs: one-hot for a discrete dimension, and in the game's units for
                a continuous one. Zeros or None at a game's first decision.
        """
        io_spec = self._io_spec
        if state is None:
            state = observations.new_zeros(observations.shape[0], self.state_size)
        if previous_action is None:
            previous_action = observations.new_zeros(observations.shape[0], io_spec.output_size)
        inputs = make_memory_inputs(TORCH_OPS, io_spec, self._append_role(observations), state, previous_action)
        hidden_states = self.network.compute_hidden_states(inputs)
        return self._compute_outputs(inputs), make_next_states(TORCH_OPS, io_spec, inputs, hidden_states)

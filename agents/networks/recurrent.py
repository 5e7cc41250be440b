"""The PyTorch GRU of a recurrent policy."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.memory import step_gru
from arena.agents.networks.mlp import MlpNetwork
from arena.runtime.space_encoder import NetworkIOSpec

_MAX_INITIAL_TIMESCALE = 16.0  # In decisions.


class Gru(MlpNetwork):
    """Summarises a trajectory in a hidden state, which the actor and the critic receive with their next input.

    The inherited layers map an input to its terms of the gates. They and `recurrent`, a `state_dict` key, are linear
    layers, so that SOAP can train them.
    """

    def __init__(self, config: NetworkConfig, io_spec: NetworkIOSpec) -> None:
        size = io_spec.recurrent_size
        super().__init__(config.make_gru_config(size), io_spec.remove_hidden_state(), None, 3 * size)
        self._initialise_kaiming()
        self.recurrent = nn.Linear(size, 3 * size)
        # Chrono initialisation (Tallec and Ollivier, 2018): the update gates start with a range of timescales.
        self.recurrent.bias.data[size : 2 * size] = torch.linspace(1, _MAX_INITIAL_TIMESCALE, size).log()

    def compute_hidden_states(self, inputs: Tensor) -> Tensor:
        """Return the hidden states after `inputs`, which end in the previous ones, shape `[batch_size, size]`."""
        size = self.recurrent.in_features
        hidden_states = inputs[:, -size:].to(self.recurrent.weight.device)
        input_gates = self.compute_outputs(inputs[:, :-size])
        next_states: Tensor = step_gru(self.ops, input_gates, self.recurrent(hidden_states), hidden_states)
        return next_states

    def unroll_sequences(self, inputs: Tensor, batch_sizes: Sequence[int]) -> Tensor:
        """Return `inputs` with every hidden state but the first of each sequence recomputed, with its gradient.

        Args:
            inputs: Sequences in the layout of a `PackedSequence`, shape `[sum(batch_sizes), input_size]`.
            batch_sizes: The number of sequences at each time step, in descending order.
        """
        size = self.recurrent.in_features
        features = inputs[:, :-size]
        all_states = [inputs[: batch_sizes[0], -size:]]
        all_gates = self.compute_outputs(features).split(list(batch_sizes))
        for input_gates, next_count in zip(all_gates, batch_sizes[1:], strict=False):
            states = all_states[-1][:next_count]
            all_states.append(step_gru(self.ops, input_gates[:next_count], self.recurrent(states), states))
        return torch.cat([features, torch.cat(all_states)], dim=1)

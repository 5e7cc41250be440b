"""Frame stacking and the GRU's step, on NumPy arrays or PyTorch tensors.

A network with memory is a function of one flat input, whose layout `NetworkIOSpec.input_size` describes. The state that
is carried between decisions is the part of that input which the next one reuses: all but the oldest observation and
action, and the GRU's new hidden state.
"""

from arena.agents.networks.array_ops import Array, ArrayOps
from arena.runtime.space_encoder import NetworkIOSpec


def count_state_entries(io_spec: NetworkIOSpec) -> int:
    """Return the width of the state of a policy with memory."""
    return (io_spec.frame_count - 1) * (io_spec.observation_size + io_spec.output_size) + io_spec.recurrent_size


def make_memory_inputs(
    ops: ArrayOps, io_spec: NetworkIOSpec, observations: Array, states: Array, previous_actions: Array
) -> Array:
    """Return network inputs, shape `[batch_size, input_size]`.

    Args:
        ops: The array library.
        io_spec: The layout of the inputs.
        observations: Flat observations, each followed by any one-hot role.
        states: The result of `make_next_states` at the previous decision, shape `[batch_size, state_size]`.
        previous_actions: See `Memories`, shape `[batch_size, output_size]`.
    """
    frames_end = (io_spec.frame_count - 1) * io_spec.observation_size
    actions_end = frames_end + (io_spec.frame_count - 1) * io_spec.output_size
    return ops.concatenate_columns(
        [
            observations[:, : io_spec.observation_size],
            states[:, :frames_end],
            previous_actions,
            states[:, frames_end:actions_end],
            observations[:, io_spec.observation_size :],
            states[:, actions_end:],
        ]
    )


def make_next_states(ops: ArrayOps, io_spec: NetworkIOSpec, inputs: Array, hidden_states: Array | None) -> Array:
    """Return the states after a decision on `inputs`. `hidden_states` are those that any GRU computed from them."""
    frames_end = io_spec.frame_count * io_spec.observation_size
    frames = inputs[:, : frames_end - io_spec.observation_size]
    actions = inputs[:, frames_end : io_spec.stack_size - io_spec.output_size]
    return ops.concatenate_columns([frames, actions] + ([] if hidden_states is None else [hidden_states]))


def step_gru(ops: ArrayOps, input_gates: Array, hidden_gates: Array, hidden_states: Array) -> Array:
    """Return the next hidden states, shape `[batch_size, size]`, by the equations of `torch.nn.GRUCell`.

    Args:
        ops: The array library.
        input_gates: The input's terms of the reset, update and candidate gates, shape `[batch_size, 3 * size]`.
        hidden_gates: The same terms of `hidden_states`.
        hidden_states: Shape `[batch_size, size]`.
    """
    size = hidden_states.shape[1]
    gates = ops.sigmoid(input_gates[:, : 2 * size] + hidden_gates[:, : 2 * size])
    candidates = ops.tanh(input_gates[:, 2 * size :] + gates[:, :size] * hidden_gates[:, 2 * size :])
    return candidates + gates[:, size:] * (hidden_states - candidates)

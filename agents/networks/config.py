"""The architecture of a network, independent of the algorithm that trains it."""

from dataclasses import dataclass, replace
from typing import Literal

from arena.runtime.space_encoder import NetworkIOSpec

type NetworkKind = Literal["q_network", "q_table", "deterministic_actor", "stochastic_actor", "policy_value"]


@dataclass(frozen=True)
class NetworkConfig:
    """The hyperparameters that determine a network's layers and the meaning of its outputs.

    Attributes:
        kind: What the outputs represent.
        hidden_sizes: The width of each hidden layer.
        patch_features: Features learned for each patch of a board, or 0 for no patch embedding.
        conv_channels: The channels of the convolutions of an image, or 0 for none.
        window_radius: The cells in each direction to which a board is cropped, or 0 for the whole board.
        window_plane: The plane that marks the center of that crop.
        dueling_baseline: What a dueling head subtracts from its advantages, or None for a plain head.
        atom_count: Quantiles or atoms for each action, or 0 for a scalar value.
        value_limit: The atoms, or a policy's values, span [-value_limit, value_limit]. None for quantiles.
        is_residual: Whether a hidden layer that keeps the width adds its outputs to its inputs.
        temperature: If positive, a Q-network samples from the softmax of its values divided by this.
        bfloat16: Whether inner layers train in bfloat16 where the device supports it.
        network_name: The name of the user's network factory, for error messages.
        scale_network_inputs: Whether a user's network receives scaled inputs.
    """

    kind: NetworkKind
    hidden_sizes: tuple[int, ...]
    patch_features: int = 0
    conv_channels: int = 0
    window_radius: int = 0
    window_plane: int = 0
    dueling_baseline: Literal["mean", "max"] | None = None
    atom_count: int = 0
    value_limit: float | None = None
    is_residual: bool = False
    temperature: float = 0.0
    bfloat16: bool = False
    network_name: str | None = None
    scale_network_inputs: bool = False

    def make_gru_config(self, recurrent_size: int) -> NetworkConfig:
        """Return the configuration of the layers that feed a GRU."""
        return replace(self, hidden_sizes=(recurrent_size,))

    def count_outputs(self, io_spec: NetworkIOSpec) -> int:
        """Return the width of the output layer. One layer holds both the state value and the advantages."""
        if self.kind == "policy_value":
            return io_spec.output_size + io_spec.side_count
        return (io_spec.output_size + bool(self.dueling_baseline)) * (self.atom_count or 1)

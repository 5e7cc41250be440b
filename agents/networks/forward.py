"""From observations to a network's raw outputs, on NumPy arrays or PyTorch tensors."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.agents.networks.array_ops import Array, ArrayOps
from arena.agents.networks.config import NetworkConfig
from arena.agents.networks.images import ConvArchitecture, make_conv_architecture
from arena.agents.networks.window import Window, crop_boards, make_window
from arena.errors import ArenaError
from arena.runtime.space_encoder import PATCH_SIZE, NetworkIOSpec, is_board

type Layer = Callable[[Array], Array]
type Bins = Sequence[Sequence[float]]
"""For each entry of an observation, the edges of its bins."""

_HASHED_ROW_COUNT = 262_139  # A prime.
_FLAG_EDGES = (0.5,)  # The bins of one entry of a one-hot input.
_HASH_MULTIPLIER = 92_821


class LayerSize(NamedTuple):
    input_size: int
    output_size: int


class MlpArchitecture(NamedTuple):
    """The constants and layer sizes of an MLP.

    Attributes:
        input_scale: The factor for each input, shape `[input_size]`, or None.
        patch_indices: The input indices of each patch, shape `[patch_count, patch_input_size]`, or None.
        hidden: The size of each hidden layer.
        head: The size of the output layer.
        conv: The convolutions that precede the hidden layers, or None.
        window: The crop that precedes them, or None.
    """

    input_scale: NDArray[np.float32] | None
    patch_indices: NDArray[np.int64] | None
    hidden: list[LayerSize]
    head: LayerSize
    conv: ConvArchitecture | None = None
    window: Window | None = None


def make_mlp_architecture(
    config: NetworkConfig,
    io_spec: NetworkIOSpec,
    output_size: int,
    action_size: int = 0,
    custom_output_size: int | None = None,
) -> MlpArchitecture:
    """Compute the layer sizes of an MLP.

    Args:
        config: The hyperparameters.
        io_spec: The observations that it takes.
        output_size: The width of its output layer.
        action_size: The width of an action that is appended to the inputs, as for DDPG's critic.
        custom_output_size: The output width of a user's network, if one replaces the hidden layers.

    Raises:
        ArenaError: If the patches, the convolutions or the window of `config` do not fit the observation.
    """
    if custom_output_size is not None:
        input_scale = io_spec.make_input_scale() if config.scale_network_inputs else None
        return MlpArchitecture(input_scale, None, [], LayerSize(custom_output_size, output_size))
    input_size = io_spec.input_size + action_size
    conv = make_conv_architecture(io_spec, config.conv_channels) if config.conv_channels else None
    if conv:
        input_size += conv.output_size - conv.input_size
    window = make_window(io_spec, config.window_radius, config.window_plane) if config.window_radius else None
    if window and (conv or config.patch_features):
        raise ArenaError("--window cannot be combined with --patches or --conv-channels")
    if window:
        input_size += window.crop_indices.shape[1] - window.board_size
    patch_indices = None
    if config.patch_features and not action_size:
        patch_indices = _make_patch_indices(io_spec)
        input_size += len(patch_indices) * config.patch_features
    *hidden, head = itertools.starmap(LayerSize, itertools.pairwise([input_size, *config.hidden_sizes, output_size]))
    return MlpArchitecture(io_spec.make_input_scale(), patch_indices, hidden, head, conv, window)


def _make_patch_indices(io_spec: NetworkIOSpec) -> NDArray[np.int64]:
    shape = io_spec.board_shape
    if not is_board(shape):
        raise ArenaError(f"--patches needs a board of shape (rows, columns, planes), not {shape}")
    windows = np.lib.stride_tricks.sliding_window_view(io_spec.make_board_indices(), (PATCH_SIZE, PATCH_SIZE), (0, 1))
    return windows.reshape(-1, shape[2] * PATCH_SIZE**2).copy()


class MlpLayers(NamedTuple):
    """The layers of an MLP in one array library. `patch_layer` and each of `hidden` include a ReLU.

    `image_encoder` replaces the pixels at the start of each input with their convolutional features.
    """

    input_scale: Array | None
    custom_network: Layer | None
    patch_indices: Array | None
    patch_layer: Layer | None
    hidden: Iterable[Layer]
    head: Layer
    image_encoder: Layer | None = None
    is_residual: bool = False
    window: Window | None = None


def run_mlp(ops: ArrayOps, layers: MlpLayers, observations: Array, actions: Array | None = None) -> Array:
    """Compute the raw outputs of an MLP, shape `[batch_size, output_size]`.

    Args:
        ops: The array library of `layers`.
        layers: The layers.
        observations: Shape `[batch_size, input_size]`.
        actions: For a critic of actions, shape `[batch_size, action_size]`.
    """
    features = observations if layers.input_scale is None else observations * layers.input_scale
    if actions is not None:
        features = ops.concatenate_columns([features, actions])
    if layers.custom_network is not None:
        features = layers.custom_network(features)
    if layers.image_encoder is not None:
        features = layers.image_encoder(features)
    if layers.window is not None:
        features = crop_boards(ops, layers.window, features)
    if layers.patch_indices is not None and layers.patch_layer is not None:
        # A convolution, written as a linear layer because SOAP takes only those.
        patch_count, patch_input_size = layers.patch_indices.shape
        patches = ops.take_columns(features, layers.patch_indices.reshape(-1)).reshape(-1, patch_input_size)
        embeddings = layers.patch_layer(patches)
        features = ops.concatenate_columns([features, embeddings.reshape(-1, patch_count * embeddings.shape[1])])
    for index, layer in enumerate(layers.hidden):
        outputs = layer(features)
        features = outputs + features if layers.is_residual and index and outputs.shape == features.shape else outputs
    return layers.head(features)


class TableIndexer:
    """Maps inputs to the rows of a Q-table: one for each cell of a grid, for each role.

    The grid of stacked frames grows exponentially, so its cells are hashed to a fixed number of rows.
    """

    def __init__(self, bins: Bins, io_spec: NetworkIOSpec) -> None:
        role_count = len(io_spec.roles)
        grid = [*bins] * io_spec.frame_count + [_FLAG_EDGES] * (io_spec.previous_action_count * io_spec.output_size)
        sizes = [len(edges) + 1 for edges in grid]
        if io_spec.has_memory:
            self.row_count = _HASHED_ROW_COUNT
            strides = [pow(_HASH_MULTIPLIER, index + 1, self.row_count) for index in range(len(sizes))]
        else:
            self.row_count = math.prod(sizes) * max(role_count, 1)
            strides = [math.prod(sizes[index + 1 :]) * max(role_count, 1) for index in range(len(sizes))]
        self._strides = np.array([*strides, *range(role_count)])
        all_edges = itertools.zip_longest(*grid, *[_FLAG_EDGES] * role_count, fillvalue=math.inf)
        self._edges = np.array(list(all_edges), float).T.copy()  # Shape `[input_size, max_edge_count]`.

    def compute_row_indices(self, ops: ArrayOps, inputs: Array) -> Array:
        """Map inputs on the CPU, shape `[batch_size, input_size]`, to row indices, shape `[batch_size]`."""
        bin_indices = (inputs[:, :, None] > ops.from_numpy(self._edges)).sum(2)
        return (bin_indices * ops.from_numpy(self._strides)).sum(1) % self.row_count

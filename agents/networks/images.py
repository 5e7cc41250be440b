"""The layout of image observations, and the sizes of the convolutions that encode them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.agents.networks.array_ops import Array, ArrayOps
from arena.errors import ArenaError
from arena.runtime.space_encoder import NetworkIOSpec

_MAX_BOARD_SIDE = 20
_MAX_IMAGE_CHANNELS = 16
_MIN_SIDE_FOR_WIDE_STRIDE = 48
_MAX_OUTPUT_CELLS = 36


class ConvSize(NamedTuple):
    """A square convolution that divides each side by `stride`, rounding up. Neighbouring windows overlap."""

    input_channels: int
    output_channels: int
    stride: int

    @property
    def kernel_size(self) -> int:
        return 2 * self.stride - 1

    @property
    def padding(self) -> int:
        return self.stride - 1


class ConvArchitecture(NamedTuple):
    """The convolutions of a network.

    Attributes:
        stack_shape: The shape of the pixels of one input: the frame count, then three axes of the observation.
        has_channels_last: Whether those are (rows, columns, channels), as opposed to (channels, rows, columns).
        layers: Each is followed by a ReLU.
        output_size: The number of features of the last layer.
    """

    stack_shape: tuple[int, ...]
    has_channels_last: bool
    layers: list[ConvSize]
    output_size: int

    @property
    def input_size(self) -> int:
        return math.prod(self.stack_shape)


def is_image(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is a grid that is larger than a board, with no channel axis or with few channels."""
    if len(shape) == 2:
        return min(shape) > _MAX_BOARD_SIDE
    return len(shape) == 3 and min(shape[0], shape[2]) <= _MAX_IMAGE_CHANNELS and sorted(shape)[1] > _MAX_BOARD_SIDE


def _has_channels_first(io_spec: NetworkIOSpec) -> bool:
    shape = io_spec.shape
    return io_spec.is_planes_first or len(shape) == 2 or (is_image(shape) and shape[0] < shape[2])


def make_conv_architecture(io_spec: NetworkIOSpec, channel_count: int) -> ConvArchitecture:
    """Return convolutions that shrink the observation to a few cells. The first has half of `channel_count` channels.

    Raises:
        ArenaError: If the observation is not a grid.
    """
    if len(io_spec.shape) not in (2, 3):
        raise ArenaError(f"--conv-channels needs an observation of two or three axes, not of shape {io_spec.shape}")
    shape = (1, *io_spec.shape)[-3:]
    has_channels_last = not _has_channels_first(io_spec)
    channels, *sides = (shape[2], *shape[:2]) if has_channels_last else shape
    stride = 4 if min(sides) >= _MIN_SIDE_FOR_WIDE_STRIDE else 2
    layers = [ConvSize(io_spec.frame_count * channels, -(-channel_count // 2), stride)]
    while math.prod(sides := [-(-side // layers[-1].stride) for side in sides]) > _MAX_OUTPUT_CELLS:
        layers.append(ConvSize(layers[-1].output_channels, channel_count, 2))
    output_size = layers[-1].output_channels * math.prod(sides)
    return ConvArchitecture((io_spec.frame_count, *shape), has_channels_last, layers, output_size)


def encode_images(
    ops: ArrayOps, architecture: ConvArchitecture, convolve_fn: Callable[[Array], Array], inputs: Array
) -> Array:
    """Replace the pixels at the start of each of `inputs`, shape `[batch_size, input_size]`, with their features.

    `convolve_fn` applies `architecture.layers` to images of shape `[batch_size, channels, rows, columns]`.
    """
    frames = inputs[:, : architecture.input_size].reshape(-1, *architecture.stack_shape)
    if architecture.has_channels_last:
        frames = frames.swapaxes(3, 4).swapaxes(2, 3)
    features = convolve_fn(frames.reshape(-1, architecture.layers[0].input_channels, *frames.shape[3:]))
    flat_features = features.reshape(-1, architecture.output_size)
    return ops.concatenate_columns([flat_features, inputs[:, architecture.input_size :]])


def make_stack_indices(io_spec: NetworkIOSpec) -> NDArray[np.int64]:
    """Return the input index of each entry of stacked frames, in the shape in which a user's network receives them.

    Observations of three axes are joined along their channels, followed by a constant plane for each entry of the
    previous actions. Any other stack is flat.
    """
    indices = np.arange(io_spec.stack_size)
    if len(io_spec.shape) != 3:
        return indices
    axis = 0 if _has_channels_first(io_spec) else 2
    frame_indices, action_indices = np.split(indices, [io_spec.frame_count * io_spec.observation_size])
    plane_shape = [1 if index == axis else size for index, size in enumerate(io_spec.shape)]
    planes = [np.full(plane_shape, index) for index in action_indices]
    return np.concatenate([*frame_indices.reshape(-1, *io_spec.shape), *planes], axis=axis)

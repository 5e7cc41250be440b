"""Cropping a board to a square around the player's own cell, so that a network need not learn each position anew."""

from typing import NamedTuple

import numpy as np

from arena.agents.networks.array_ops import Array, ArrayOps
from arena.errors import ArenaError
from arena.runtime.space_encoder import NetworkIOSpec

_MAX_INDEX_COUNT = 1 << 24


class Window(NamedTuple):
    """The indices that crop a board.

    Attributes:
        center_indices: For each cell, the input index of the plane that marks the center, shape `[cell_count]`.
        crop_indices: For each center, the input index of each entry of its crop, shape `[cell_count, crop_size]`. An
            entry outside the board has the index `board_size`.
        board_size: The number of inputs, at the start of each row, that the crop replaces.
    """

    center_indices: Array
    crop_indices: Array
    board_size: int


def make_window(io_spec: NetworkIOSpec, radius: int, plane: int) -> Window:
    """Return the window that extends `radius` cells from the largest entry of `plane`.

    Raises:
        ArenaError: If the observation is not a board with that plane, or the window is too large.
    """
    shape = io_spec.board_shape
    if len(shape) != 3 or plane >= shape[2]:
        raise ArenaError(f"--window needs a board of shape (rows, columns, planes) with plane {plane}, not {shape}")
    width = 2 * radius + 1
    if io_spec.observation_size * width**2 > _MAX_INDEX_COUNT:
        raise ArenaError(f"--window {radius} is too large for a board of shape {shape}")
    indices = io_spec.make_board_indices()
    padded = np.pad(indices, ((radius, radius), (radius, radius), (0, 0)), constant_values=io_spec.observation_size)
    crops = np.lib.stride_tricks.sliding_window_view(padded, (width, width), (0, 1))
    return Window(indices[..., plane].flatten(), crops.reshape(shape[0] * shape[1], -1).copy(), indices.size)


def crop_boards(ops: ArrayOps, window: Window, inputs: Array) -> Array:
    """Replace the board at the start of each row of `inputs` with its crop. Outside the board, every plane is 1."""
    centers = ops.take_columns(inputs, window.center_indices).argmax(1)
    padded = ops.concatenate_columns([inputs[:, : window.board_size], 0 * inputs[:, :1] + 1])
    crops = ops.gather_columns(padded, window.crop_indices[centers])
    return ops.concatenate_columns([crops, inputs[:, window.board_size :]])

"""What several grid games have in common."""

import string

import numpy as np
from numpy.typing import NDArray

from arena.game import DeclaredProperties, Game
from arena.settings import Settings

_NIBBLE_BITS = np.arange(16)[:, None] >> np.arange(4) & 1
# By plane and by the bits of four cells: those cells' eight bytes in an observation of two planes, as one word.
_PLANE_WORDS = (np.eye(2)[:, None, None] * _NIBBLE_BITS[..., None]).astype(np.int8).reshape(2, -1).view(np.int64)


def write_planes(observation: NDArray[np.int8], own_discs: int, opponent_discs: int) -> None:
    """Write two bitboards, whose bit `i` is cell `i`, to an observation of shape `[rows, columns, 2]`."""
    entries = np.frombuffer(observation, np.int8)  # Numba's `reshape` calls a C function, which cannot be inlined.
    words = entries[: len(entries) // 8 * 8].view(np.int64)  # Several times faster than a byte at a time.
    for index in range(len(words)):
        words[index] = _PLANE_WORDS[0, own_discs >> 4 * index & 15] | _PLANE_WORDS[1, opponent_discs >> 4 * index & 15]
    for cell in range(4 * len(words), len(entries) // 2):
        entries[2 * cell] = own_discs >> cell & 1
        entries[2 * cell + 1] = opponent_discs >> cell & 1


def declare_win_or_loss(game: Game, rules: Settings) -> DeclaredProperties:
    """`Game.get_declared_properties` for two sides, no chance events, and a final reward of +1, 0 or -1."""
    return DeclaredProperties(
        scored_by="result", depends_on_seed=False, is_reproducible=True, min_returns=(-1, -1), max_returns=(1, 1)
    )


def get_cell_name(cell: int, column_count: int) -> str:
    """Return the column's letter and the row's number, from "a1"."""
    row, column = divmod(cell, column_count)
    return f"{string.ascii_lowercase[column]}{row + 1}"

"""Text rendering of observations, for games that have no text render mode."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.type_aliases import Observation

_PLANE_SYMBOLS = "XO#*"
_MAX_BOARD_SIZE = 30
_MAX_EXACT_VALUES = 10_000
_MAX_LISTED_BITS = 12  # A longer binary vector is shown as the indices of its ones.


def describe_observation(observation: Observation, *, is_exact: bool = False) -> str:
    """Format binary planes as a board with one symbol for each plane, and any other observation as its values.

    Args:
        observation: One game's observation.
        is_exact: Whether a player acts on the text. It then omits no value of an array up to `_MAX_EXACT_VALUES`.
    """
    if isinstance(observation, str):
        return str(observation)
    if isinstance(observation, Mapping):
        return "\n".join(f"{key}: {describe_observation(part, is_exact=is_exact)}" for key, part in observation.items())
    if isinstance(observation, tuple):
        return "\n".join(describe_observation(part, is_exact=is_exact) for part in observation)
    if isinstance(observation, list):  # Its items may differ in shape.
        return str(observation)
    cells = np.asarray(observation)
    if is_board(cells) and not (is_exact and (cells.sum(axis=2) > 1).any()):
        symbols = np.where(cells.any(axis=2), np.array([*_PLANE_SYMBOLS])[cells.argmax(axis=2)], ".")
        return "\n".join(" ".join(row) for row in symbols)
    if cells.ndim == 1 and cells.size > _MAX_LISTED_BITS and _is_binary(cells):
        return f"{cells.size} entries, with a 1 at {', '.join(map(str, np.flatnonzero(cells))) or 'none'}"
    if is_exact:
        return np.array2string(cells, max_line_width=sys.maxsize, suppress_small=True, threshold=_MAX_EXACT_VALUES)
    return np.array2string(cells, max_line_width=78, precision=2, suppress_small=True, threshold=200)


def is_board(observation: Observation) -> bool:
    """Return whether `observation` is a small binary array of shape `[rows, columns, planes]`."""
    if not isinstance(observation, np.ndarray) or observation.ndim != 3:
        return False
    return (
        max(observation.shape) <= _MAX_BOARD_SIZE
        and observation.shape[2] <= len(_PLANE_SYMBOLS)
        and _is_binary(observation)
    )


def _is_binary(cells: NDArray[Any]) -> bool:
    return cells.dtype.kind in "biuf" and bool(np.isin(cells, (0, 1)).all())


def join_words(words: Sequence[str]) -> str:
    """Return `words` as an English list, as in "a, b and c"."""
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)

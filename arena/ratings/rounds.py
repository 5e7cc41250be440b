"""The indices of the rounds that a table played. Rounds with one index share an initial state."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

type RoundIndices = NDArray[np.int32]
"""In ascending order, shape `[round_count]`."""


def unite_rounds(arrays: Iterable[RoundIndices]) -> RoundIndices:
    """Return the rounds that are in any of `arrays`, many of which may be one object."""
    distinct_arrays = list({id(rounds): rounds for rounds in arrays}.values())
    if len(distinct_arrays) == 1:
        return distinct_arrays[0]
    return np.unique(np.concatenate([np.zeros(0, np.int32), *distinct_arrays]))

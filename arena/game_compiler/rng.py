"""The random generator that a game's rules receive, with the same draws in compiled code and in Python."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import fold_in

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's, so that `fold_in(state, 0)` gives its sequence.


class Rng(NamedTuple):
    """The `rng` parameter of a `CompiledGame`'s rules. Its methods are scalar forms of `numpy.random.Generator`'s."""

    rng_state: NDArray[np.uint64]

    def random(self) -> float:
        """Return a uniform sample from [0, 1)."""
        bits = fold_in(self.rng_state[0], 0)
        self.rng_state[0] += _INCREMENT
        return float(np.int64(bits >> np.uint64(11))) * 2.0**-53

    def integers(self, low: int, high: int | None = None) -> int:
        """Return an integer from `low` to `high - 1`, or from 0 to `low - 1` if `high` is omitted."""
        start = 0 if high is None else int(low)
        stop = int(low) if high is None else int(high)
        if stop <= start:
            raise ValueError("rng.integers got an empty range")
        return start + int(self.random() * (stop - start))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """Return a uniform sample from [`low`, `high`)."""
        return low + self.random() * (high - low)

    def normal(self, loc: float = 0.0, scale: float = 1.0) -> float:
        """Return a normal sample with the mean `loc` and the standard deviation `scale`."""
        radius = math.sqrt(-2.0 * math.log(1.0 - self.random()))
        return loc + scale * radius * math.cos(2.0 * math.pi * self.random())

    def choice(self, values: Any) -> Any:
        """Return a random element of an array, a tuple or a list."""
        return values[self.integers(len(values))]

    def shuffle(self, values: NDArray[Any]) -> None:
        """Permute a one-dimensional array in place."""
        if values.ndim != 1:
            raise ValueError("rng.shuffle takes a one-dimensional array")
        for index in range(len(values) - 1, 0, -1):
            other_index = self.integers(index + 1)
            values[index], values[other_index] = values[other_index], values[index]

"""The counter-based random numbers of `arena.chance`, for compiled code."""

import math

import numpy as np

from arena import chance
from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import sin_cos

fold_in = inline_jit(chance.fold_in)


@inline_jit
def sample_uniform(rng_key: int, counter: int, bounds: tuple[float, float]) -> float:
    """Return sample number `counter` of `rng_key`, uniform between `bounds`, with 24 random bits."""
    fraction = f32(fold_in(rng_key, counter) >> np.uint64(40)) * (1 / 16777216)
    return bounds[0] + fraction * (bounds[1] - bounds[0])


@inline_jit
def sample_normal(rng_key: int, counter: int) -> float:
    """Return a standard normal sample, by the Box-Muller transform."""
    sample_key = fold_in(rng_key, counter)
    radius = math.sqrt(-2.0 * math.log(sample_uniform(sample_key, 0, (1e-7, 1.0))))
    return radius * sin_cos(sample_uniform(sample_key, 1, (0.0, 360.0)))[0]

"""Mean returns, with 95% intervals that treat each round as one sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.ratings.intervals import Interval
from arena.ratings.rounds import RoundIndices, unite_rounds
from arena.runtime.scoring import RELATIVE_TOLERANCE

_MIN_LLR_ROUNDS = 30  # For the normal approximation.


class ReturnEstimate(NamedTuple):
    """A mean return, with the per-round terms of its standard error.

    Attributes:
        mean: The mean return.
        scaled_residuals: `(round_return - mean) / round_count`, shape `[round_count]`. Rounds with the same index
            share an initial state, so `combine_estimates` sums their residuals before squaring (a standard error
            clustered by round).
        is_independent: Whether each round counts as an independent sample, shape `[round_count]`.
        rounds: The index of each round.
        max_degrees_of_freedom: Finite if the mean depends on a pair that has fewer rounds than `is_independent`.
    """

    mean: float
    scaled_residuals: NDArray[np.float64]
    is_independent: NDArray[np.bool_]
    rounds: RoundIndices
    max_degrees_of_freedom: float = math.inf

    @classmethod
    def from_returns(
        cls, returns: NDArray[np.floating], is_independent: NDArray[np.bool_], rounds: RoundIndices | None = None
    ) -> ReturnEstimate:
        """Estimate from the returns of `rounds`, by default 0, 1, ... Only independent ones narrow the interval."""
        scaled_residuals = np.where(is_independent, returns - returns[is_independent].mean(), 0) / is_independent.sum()
        return cls(
            snap_to_zero(float(returns.mean()), float(np.abs(returns).max())),
            scaled_residuals,
            is_independent,
            np.arange(len(returns), dtype=np.int32) if rounds is None else rounds,
        )

    def compute_interval(self) -> Interval:
        """Return the Student's t interval, which is infinite for a single round."""
        from scipy.special import stdtrit

        sample_size = int(self.is_independent.sum())
        if sample_size < 2:
            return Interval(self.mean, -math.inf, math.inf)
        quantile = float(stdtrit(min(sample_size - 1, self.max_degrees_of_freedom), 0.975))
        margin = quantile * self.compute_standard_error() * math.sqrt(sample_size / (sample_size - 1))
        return Interval(self.mean, self.mean - margin, self.mean + margin)

    def compute_standard_error(self) -> float:
        """Return the norm of `scaled_residuals`, scaled first so that its squares neither overflow nor underflow."""
        scale = float(np.abs(self.scaled_residuals).max())
        return scale * float(np.linalg.norm(self.scaled_residuals / scale)) if scale else 0.0


def snap_to_zero(total: float, magnitude: float) -> float:
    """Return 0 if `total` is only the rounding error of a sum of terms of size `magnitude`, and otherwise `total`."""
    return 0.0 if abs(total) <= RELATIVE_TOLERANCE * magnitude else total


def combine_estimates(estimates: Sequence[ReturnEstimate], weights: Sequence[float]) -> ReturnEstimate:
    """Return the estimate of the weighted sum of the means of `estimates`."""
    if list(weights) == [1]:
        return estimates[0]
    rounds = unite_rounds(estimate.rounds for estimate in estimates)
    mean = 0.0
    scaled_residuals = np.zeros(len(rounds))
    is_independent = np.zeros(len(rounds), np.bool_)
    for estimate, weight in zip(estimates, weights, strict=True):
        mean += weight * estimate.mean
        indices = rounds.searchsorted(estimate.rounds)
        scaled_residuals[indices] += weight * estimate.scaled_residuals
        is_independent[indices] |= estimate.is_independent
    magnitude = max(abs(weight * estimate.mean) for estimate, weight in zip(estimates, weights, strict=True))
    degrees_of_freedom = min(estimate.max_degrees_of_freedom for estimate in estimates)
    return ReturnEstimate(snap_to_zero(mean, magnitude), scaled_residuals, is_independent, rounds, degrees_of_freedom)


def compute_return_llr(estimate: ReturnEstimate, low: float, high: float) -> float:
    """Return the log-likelihood ratio of a mean of `high` to one of `low`, by the normal approximation."""
    if estimate.is_independent.sum() < _MIN_LLR_ROUNDS:
        return 0.0
    width = high - low
    offset = estimate.mean - (low + high) / 2
    error = max(estimate.compute_standard_error(), 1e-6 * max(width, abs(offset)))  # Non-zero for constant returns.
    return (width / error) * (offset / error)

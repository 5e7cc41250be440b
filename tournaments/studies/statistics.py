"""Statistics across seeds."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from arena.ratings.intervals import compute_mean_interval
from arena.tournaments.results.report import serialize_interval

SIGNIFICANCE_LEVEL = 0.05
RATE_BOUNDS = (0.0, 1.0)
NON_NEGATIVE_BOUNDS = (0.0, np.inf)
UNBOUNDED = (-np.inf, np.inf)
"""The bounds of three kinds of metric."""
_RESAMPLE_COUNT = 10_000
_MIN_GAIN = 0.05


def _find_scale(values: ArrayLike) -> float:
    """Return a power of two near the largest magnitude. Dividing by it is exact, and keeps squares in range."""
    return 2.0 ** (math.frexp(np.abs(values).max(initial=0))[1] - 1)


def compute_mean(key: str, values: Sequence[float | None], bounds: tuple[float, float]) -> dict[str, Any]:
    """Return the mean of the values that are not None, with Student's t interval clipped to `bounds`."""
    known = np.array([value for value in values if value is not None], float)
    scale = _find_scale(known)
    scaled = known / scale
    estimate = None
    if len(known):
        estimate = np.clip(
            np.multiply(compute_mean_interval(len(scaled), scaled.sum(), scaled @ scaled), scale), *bounds
        ).tolist()
    return serialize_interval(key, estimate, len(known) > 1)


def compute_interquartile_mean(key: str, values: Sequence[float]) -> dict[str, Any]:
    """Return the mean of the middle half of `values`, with a percentile bootstrap interval."""
    resamples = np.random.default_rng(0).choice(values, (_RESAMPLE_COUNT, len(values)))
    quantiles = np.quantile(
        stats.trim_mean(resamples, 0.25, axis=1), [SIGNIFICANCE_LEVEL / 2, 1 - SIGNIFICANCE_LEVEL / 2]
    )
    return serialize_interval(key, [stats.trim_mean(values, 0.25), *quantiles], len(values) > 1)


def run_welch_test(a: Sequence[float], b: Sequence[float]) -> dict[str, Any]:
    """Return the difference of means, with Welch's t and p. Those are None for a single seed or zero variance."""
    difference = float(np.mean(a) - np.mean(b))
    if min(len(a), len(b)) < 2 or np.ptp(a) == np.ptp(b) == 0:
        return {"difference": difference, "t": None, "p": None}
    scale = _find_scale([*a, *b])
    with warnings.catch_warnings(action="ignore"):  # One arm may have zero variance.
        test = stats.ttest_ind(np.divide(a, scale), np.divide(b, scale), equal_var=False)
    return {"difference": difference, "t": float(test.statistic), "p": float(test.pvalue)}


def apply_holm_correction(tests: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add Holm's adjusted p to each test, which keeps the family-wise error rate under 5%."""
    corrected: list[dict[str, Any]] = [test | {"p_holm": None, "told_apart": False} for test in tests]
    adjusted_p = 0.0
    valid_tests = sorted((test for test in corrected if test["p"] is not None), key=lambda test: test["p"])
    for rank, test in enumerate(valid_tests):
        adjusted_p = max(adjusted_p, min(1.0, (len(valid_tests) - rank) * test["p"]))
        test |= {"p_holm": adjusted_p, "told_apart": adjusted_p < SIGNIFICANCE_LEVEL}
    return corrected


def compute_area_under_curve(curve: Sequence[dict[str, Any]], unit: str, key: str) -> float | None:
    """Return the area under the curve of `key` against `unit`, divided by its length, or None if undefined."""
    if len(curve) < 2 or any(row[key] is None for row in curve):
        return None
    x, y = np.array([(row[unit], row[key]) for row in curve], float).T
    return float(np.trapezoid(y, x) / x[-1]) if x[-1] else None


def find_convergence(curve: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Return the first row after which the win rate, smoothed over three rows, keeps 90% of the run's gain.

    Return None if the gain is under five percentage points.
    """
    wins = np.array([row["wins"] or 0.0 for row in curve])
    gain = wins[-max(1, len(wins) // 5) :].mean() - wins[0]
    smoothed = np.array([wins[max(index - 1, 0) : index + 2].mean() for index in range(len(wins))])
    below_threshold = np.flatnonzero(smoothed < wins[0] + 0.9 * gain)
    return (
        curve[min(below_threshold[-1] + 1 if len(below_threshold) else 0, len(curve) - 1)]
        if gain >= _MIN_GAIN
        else None
    )

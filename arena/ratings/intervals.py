"""The score and Elo difference of one pair, with 95% intervals that treat each round as one sample."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

Z_95 = NormalDist().inv_cdf(0.975)
ELO_PER_LOGIT = 400 / math.log(10)
# With fewer rounds than this that differ from the modal result, the sample variance is too unreliable to use.
MIN_NON_MODAL_ROUNDS = 10


class Interval(NamedTuple):
    """An estimate, and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_wilson_interval(successes: float, trials: float) -> Interval:
    """Return the proportion of `successes` with its Wilson score interval."""
    proportion = successes / trials
    z_squared_per_trial = Z_95 * Z_95 / trials
    centre = (proportion + z_squared_per_trial / 2) / (1 + z_squared_per_trial)
    margin = math.sqrt(z_squared_per_trial * (proportion * (1 - proportion) + z_squared_per_trial / 4)) / (
        1 + z_squared_per_trial
    )
    return Interval(proportion, centre - margin if proportion > 0 else 0.0, centre + margin if proportion < 1 else 1.0)


def compute_mean_interval(count: float, total: float, sum_of_squares: float) -> Interval:
    """Return the mean of `count` values with its Student's t interval, which is infinite for a single value."""
    from scipy.special import stdtrit

    value = total / count
    if count < 2:
        return Interval(value, -math.inf, math.inf)
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(max(sum_of_squares / count - value**2, 0) / (count - 1))
    return Interval(value, value - margin, value + margin)


def compute_student_inflation(sample_count: float) -> float:
    """Return the factor on the variance of `sample_count` samples that turns a normal interval into Student's."""
    from scipy.special import stdtrit

    return (float(stdtrit(sample_count - 1, 0.975)) / Z_95) ** 2 if sample_count >= 2 else 1.0


def count_non_modal_rounds(counts: Sequence[float]) -> float:
    """Return the number of rounds whose result is not the most frequent one."""
    return sum(counts) - max(counts)


def _compute_mean_and_error(counts: Sequence[float]) -> tuple[float, float]:
    """Return the mean score and its standard error."""
    scores = np.linspace(0, 1, len(counts))
    round_count = sum(counts)
    value = float(scores @ counts / round_count)
    return value, math.sqrt((scores - value) ** 2 @ counts) / round_count


def compute_score_interval(counts: Sequence[float]) -> Interval:
    """Return the mean score, in [0, 1], from the `counts` of rounds in which a player scored 0, 0.5, 1, ... points."""
    value, error = _compute_mean_and_error(counts)
    if count_non_modal_rounds(counts) < MIN_NON_MODAL_ROUNDS:
        return compute_wilson_interval(value * sum(counts), sum(counts))._replace(value=value)
    return Interval(value, max(value - Z_95 * error, 0.0), min(value + Z_95 * error, 1.0))


def compute_los(counts: Sequence[float]) -> float:
    """Return the likelihood of superiority. It exceeds 97.5% exactly when the score's interval lies above 0.5."""
    value, error = _compute_mean_and_error(counts)
    if count_non_modal_rounds(counts) < MIN_NON_MODAL_ROUNDS:
        error = 0.5 / sum(counts) ** 0.5
    return NormalDist().cdf((value - 0.5) / error)


def score_to_elo(score: float) -> float:
    """Return the Elo difference with the expected `score`. It is infinite for a score of 0 or 1."""
    if not 0 < score < 1:
        return math.copysign(math.inf, score - 0.5)
    return ELO_PER_LOGIT * math.log(score / (1 - score))


def elo_to_score(elo: float) -> float:
    """Return the expected score at the difference `elo`."""
    return 1 / (1 + math.exp(-elo / ELO_PER_LOGIT))

"""The sequential probability ratio test on a pair's points, with exact constrained likelihoods."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from arena.ratings.bradley_terry import Matrix
from arena.ratings.intervals import elo_to_score

ERROR_RATE = 0.05
LLR_BOUND = math.log((1 - ERROR_RATE) / ERROR_RATE)


def compute_llr(counts: Sequence[float], elo0: float, elo1: float) -> float:
    """Return the log-likelihood ratio of the Elo difference `elo1` to `elo0`, given the rounds' `counts` by score."""
    scores = np.linspace(0, 1, len(counts))
    return _compute_score_llr(scores, np.asarray(counts, float), elo_to_score(elo0), elo_to_score(elo1))


def compute_bounded_llr(returns: Matrix, bounds: tuple[float, float], lower: float, upper: float) -> float:
    """Return the log-likelihood ratio of a mean of `upper` to one of `lower`, given `returns` within `bounds`."""
    scores = np.interp([bounds[0], *returns, bounds[1]], bounds, (0, 1))
    lower_score, upper_score = np.interp([lower, upper], bounds, (0, 1)).tolist()
    return _compute_score_llr(scores, np.pad(np.ones(len(returns)), 1), lower_score, upper_score)


def count_min_rounds(lower_score: float, upper_score: float) -> int:
    """Return the number of rounds before which no results can decide between two mean scores in (0, 1)."""
    max_round_llr = math.log(max(upper_score / lower_score, (1 - lower_score) / (1 - upper_score)))
    return math.ceil(LLR_BOUND / max(max_round_llr, 1e-9))


def get_verdict(llr: float) -> Literal["H0", "H1", "inconclusive"]:
    """Return the accepted hypothesis, "H0" or "H1", or "inconclusive"."""
    if llr >= LLR_BOUND:
        return "H1"
    return "H0" if llr <= -LLR_BOUND else "inconclusive"


def _compute_score_llr(scores: Matrix, counts: Matrix, lower_score: float, upper_score: float) -> float:
    """`scores` begin with 0 and end with 1, and `counts` has the number of rounds with each."""
    frequencies = np.maximum(counts, 1e-3)
    upper_likelihood = _compute_log_likelihood(scores, frequencies, upper_score)
    return upper_likelihood - _compute_log_likelihood(scores, frequencies, lower_score)


def _compute_log_likelihood(scores: Matrix, frequencies: Matrix, score: float) -> float:
    """Return the maximum log-likelihood, up to a constant, over distributions whose mean is `score`.

    The maximizer is proportional to `frequencies / (1 + tilt * offset)`.
    """
    from scipy.optimize import brentq

    offset = scores - score
    bracket_scale = 1 - 1e-14
    tilt = brentq(
        lambda t: frequencies @ (offset / (1 + t * offset)),
        -bracket_scale / offset[-1],
        -bracket_scale / offset[0],
        xtol=1e-14,
    )
    return -float(frequencies @ np.log1p(tilt * offset))

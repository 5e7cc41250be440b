"""What a Bradley-Terry fit needs, to keep its intervals' coverage, when earlier results chose its pairs.

Every matrix has a value for each pair's total points, shape `[player_count, player_count]`. `information` is the Fisher
information of the pair's log-odds.
"""

import math

import numpy as np
from numpy.typing import NDArray

from arena.ratings.graphs import compute_laplacian

type Floats = NDArray[np.float64]

_BANDWIDTH_ERRORS = 3  # The kernel's deviation, in standard errors of a typical rating against its opponents.


def estimate_selection_bias(log_strengths: Floats, information: Floats, group: NDArray[np.int64]) -> Floats:
    """Return the bias of each maximum-likelihood log-strength, shape `[player_count]`.

    A lucky player is next matched with stronger ones. Along the chain of close pairs these errors add up, and stretch
    the scale by several standard errors. A posterior does not depend on how pairs were chosen, so the bias is the
    distance from it. The prior is a kernel estimate of the field's own distribution (Tweedie's formula): a normal one
    would pull an outlier, or a separate cluster of players, toward the mean.
    """
    player_information = information.sum(axis=1)
    if log_strengths.var() < 1e-12:
        return np.zeros_like(log_strengths)
    kernel_variance = _BANDWIDTH_ERRORS**2 / np.median(player_information[player_information > 0])
    differences = log_strengths[:, None] - log_strengths
    kernel = np.exp(-(differences**2) / (2 * kernel_variance)) * (group[:, None] == group)
    gradient = (kernel * differences).sum(axis=1) / kernel.sum(axis=1) / kernel_variance  # Of the negative log-prior.
    gradient *= 1 + kernel_variance / log_strengths.var()  # The kernel widened the distribution by this factor.
    gradient -= (np.bincount(group, gradient) / np.maximum(np.bincount(group), 1))[group]
    # The prior's mean curvature keeps the step from overshooting where the games say little.
    curvature = max(float(gradient @ log_strengths / (log_strengths @ log_strengths)), 1e-6)
    bias: Floats = np.linalg.solve(compute_laplacian(information) + curvature * np.eye(len(group)), gradient)
    return bias


def estimate_misfit_variance(residuals: Floats, variance: Floats, information: Floats) -> float:
    """Return the variance of a pair's log-odds about the model, times the fraction of the pairs that never met.

    A round robin averages each player's good and bad matchups. A sample of opponents does not, which adds this error.
    """
    player_count = len(residuals)
    pair_count = np.count_nonzero(information) / 2
    if pair_count < player_count:
        return 0.0
    residual_fraction = 1 - (player_count - 1) / pair_count
    excess = max(float((residuals**2).sum() / residual_fraction - variance.sum()), 0)
    return float(excess / (information**2).sum() * (1 - pair_count / math.comb(player_count, 2)))

"""Bradley-Terry log-strengths, in time that is proportional to the number of pairs that have played.

No step calls BLAS, whose rounding depends on its number of threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Vector = NDArray[np.float64]

_MAX_NEWTON_STEPS = 200
_RESIDUAL_REDUCTION = 1e-4  # Of the squared residual, in each linear solve.


class PairPoints(NamedTuple):
    """The points of the pairs that have played. Each field has shape `[pair_count]`, and no pair is repeated."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    first_points: Vector
    second_points: Vector

    def sum_by_player(self, first_values: Vector, second_values: Vector, player_count: int) -> Vector:
        """Return each player's sum of its values over its pairs, shape `[player_count]`."""
        first_sums = np.bincount(self.first, first_values, player_count)
        return np.asarray(first_sums + np.bincount(self.second, second_values, player_count), np.float64)


def compute_expected_scores(differences: Vector) -> Vector:
    """Return the expected score at each difference of log-strengths."""
    expected: Vector = 1 / (1 + np.exp(np.clip(-differences, -500, 500)))
    return expected


def fit_log_strengths(
    pairs: PairPoints, groups: NDArray[np.int64], *, prior_precision: float = 0.0, tolerance: float = 1e-9
) -> Vector:
    """Maximize the likelihood by Newton's method, with conjugate gradients for each step.

    Args:
        pairs: The results.
        groups: The label of each player's connected component, shape `[player_count]`.
        prior_precision: The inverse variance of a normal prior with a mean of 0. If it is 0, the maximum must exist.
        tolerance: The size of the step after which to stop.

    Returns:
        Shape `[player_count]`, with a mean of 0 in each group.
    """
    player_count = len(groups)
    group_sizes = np.bincount(groups)[groups]
    game_counts = pairs.first_points + pairs.second_points
    log_strengths = np.zeros(player_count)
    for _ in range(_MAX_NEWTON_STEPS):
        differences = log_strengths[pairs.first] - log_strengths[pairs.second]
        first_expected = compute_expected_scores(differences)
        second_expected = compute_expected_scores(-differences)
        surplus = pairs.first_points * second_expected - pairs.second_points * first_expected
        gradient = pairs.sum_by_player(surplus, -surplus, player_count) - prior_precision * log_strengths
        gradient -= np.bincount(groups, gradient)[groups] / group_sizes  # Rounding error, which no step could remove.
        step = _solve_laplacian(pairs, game_counts * first_expected * second_expected, prior_precision, gradient)
        step -= np.bincount(groups, step)[groups] / group_sizes
        # Far from the maximum, the quadratic model holds only while no pair's difference changes much.
        log_strengths += step / np.abs(step[pairs.first] - step[pairs.second]).max(initial=2.0) * 2.0
        if np.abs(step).max() < tolerance:
            break
    return log_strengths


def _solve_laplacian(pairs: PairPoints, weights: Vector, ridge: float, right_side: Vector) -> Vector:
    """Approximately solve `(laplacian(weights) + ridge * identity) @ x = right_side`, with a Jacobi preconditioner."""
    player_count = len(right_side)
    diagonal = pairs.sum_by_player(weights, weights, player_count) + ridge
    diagonal[diagonal == 0] = 1
    solution = np.zeros(player_count)
    residual = right_side.copy()
    direction = residual / diagonal
    norm = (residual * direction).sum()
    target_norm = max(_RESIDUAL_REDUCTION * norm, 1e-28)
    for _ in range(2 * player_count):
        if norm <= target_norm:
            break
        flows = weights * (direction[pairs.first] - direction[pairs.second])
        product = pairs.sum_by_player(flows, -flows, player_count) + ridge * direction
        if (curvature := (direction * product).sum()) <= 0:
            break
        solution += norm / curvature * direction
        residual -= norm / curvature * product
        previous_norm = norm
        norm = (residual * residual / diagonal).sum()
        direction = residual / diagonal + norm / previous_norm * direction
    return solution

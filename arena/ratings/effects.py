"""Players' returns from an unbalanced schedule, adjusted for the opponents that each one met."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.ratings.returns import ReturnEstimate, snap_to_zero
from arena.ratings.rounds import unite_rounds


class ReturnCell(NamedTuple):
    """The mean return of one seat at one table, with the indices of its player and of those at the other seats."""

    player: int
    opponents: tuple[int, ...]
    estimate: ReturnEstimate


def fit_effects(
    cells: Sequence[ReturnCell], references: NDArray[np.float64], *, is_adaptive: bool = False
) -> list[ReturnEstimate]:
    """Fit `return = mean + player_effect[player] + sum(opponent_effect[opponents])` by least squares.

    Where the schedule does not determine the effects, as in a gauntlet, the solution has minimum norm. Each estimate
    is linear in the cells, so its per-round residuals are the same linear function of theirs.

    Args:
        cells: Their players must be linked by games.
        references: For each player, how many seats each opponent has, on average, at the tables for which its return
            is estimated. Shape `[player_count, player_count]`.
        is_adaptive: Whether the tables are a sample with different numbers of rounds. Each cell is then weighted by
            its rounds, and not equally, and the intervals include the misfit of the model.

    Returns:
        An estimate for each player.
    """
    player_count = len(references)
    rounds = unite_rounds(cell.estimate.rounds for cell in cells)
    players = np.array([cell.player for cell in cells])
    # The parameters are the player effects, then the opponent effects. Shape `[cell_count, side_count]`.
    parameters = np.column_stack([players, player_count + np.array([cell.opponents for cell in cells])])
    # A cell's opponents together weigh as much in the norm as its player, so a zero-sum game gets zero-sum estimates.
    opponent_scale = len(cells[0].opponents) ** -0.5
    covariates = np.array([1.0] + [opponent_scale] * len(cells[0].opponents))
    sample_sizes = np.array([np.count_nonzero(cell.estimate.is_independent) for cell in cells])
    weights = sample_sizes if is_adaptive else np.ones(len(cells))
    # Cells differ in their number of rounds, so each gets its own Bessel correction.
    corrections = np.sqrt(sample_sizes / np.maximum(sample_sizes - 1, 1))
    means = np.array([cell.estimate.mean for cell in cells])

    gram = np.zeros((2 * player_count, 2 * player_count))
    products = weights[:, None, None] * np.outer(covariates, covariates)
    np.add.at(gram, (parameters[:, :, None], parameters[:, None]), products)
    column_sums = np.bincount(parameters.ravel(), np.outer(weights, covariates).ravel(), 2 * player_count)
    totals = np.zeros((2 * player_count, 1 + len(rounds)))  # The means, then each round's residuals.
    np.add.at(totals[:, 0], parameters, np.outer(weights * means, covariates))
    is_independent = np.zeros((player_count, len(rounds)), np.bool_)
    for (player, _, estimate), cell_parameters, scale in zip(cells, parameters, weights * corrections, strict=True):
        indices = rounds.searchsorted(estimate.rounds)
        for parameter, covariate in zip(cell_parameters, covariates, strict=True):
            totals[parameter, 1:][indices] += covariate * scale * estimate.scaled_residuals
        is_independent[player][indices] |= estimate.is_independent
    grand_mean = totals[:player_count].sum(axis=0) / weights.sum()
    effects = np.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ (totals - np.outer(column_sums, grand_mean))
    fitted_terms = grand_mean + effects[:player_count] + opponent_scale * references @ effects[player_count:]

    degrees_of_freedom = np.full(player_count, len(rounds) - 1)
    misfit_errors = np.zeros(player_count)
    if is_adaptive:
        degrees_of_freedom = np.maximum(np.bincount(players, sample_sizes - 1, player_count), 1)
        misfits = means - grand_mean[0] - effects[parameters, 0] @ covariates
        errors = corrections * [cell.estimate.compute_standard_error() for cell in cells]
        misfit_errors = _estimate_misfit_errors(cells, weights, misfits, errors, references)
    else:
        np.minimum.at(degrees_of_freedom, players[sample_sizes > 1], sample_sizes[sample_sizes > 1] - 1)
    magnitude = float(np.abs(means).max())
    estimates = []
    for player, fitted in enumerate(fitted_terms):
        sample_size = max(int(is_independent[player].sum()), 1)
        # The misfit is a residual in a round of this player alone. `compute_interval` undoes the factor.
        residuals = np.append(misfit_errors[player], fitted[1:]) * np.sqrt(max(sample_size - 1, 1) / sample_size)
        estimate = ReturnEstimate(
            snap_to_zero(float(fitted[0]), magnitude),
            residuals,
            np.append(False, is_independent[player]),
            np.append(np.int32(-1 - player), rounds),
            int(degrees_of_freedom[player]),
        )
        estimates.append(estimate)
    return estimates


def _estimate_misfit_errors(
    cells: Sequence[ReturnCell],
    weights: NDArray[np.floating | np.integer],
    misfits: NDArray[np.float64],
    errors: NDArray[np.float64],
    references: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Return each player's standard error from having met only a sample of its opponents, shape `[player_count]`.

    Args:
        cells: As for `fit_effects`.
        weights: Those of the cells, shape `[cell_count]`.
        misfits: Each cell's mean less its fitted value, shape `[cell_count]`.
        errors: The standard error of each cell's mean, shape `[cell_count]`.
        references: As for `fit_effects`.
    """
    player_count = len(references)
    scale = float(max(np.abs(misfits).max(), errors.max())) or 1.0  # Squares of returns could overflow.
    residual_fraction = max(1 - 2 * player_count / len(cells), 1 / len(cells))
    excess = (misfits / scale) ** 2 / residual_fraction - (errors / scale) ** 2
    misfit_variance = max(float(np.average(excess, weights=weights**2)), 0)
    # The error is the misfits' sum, with the difference between each opponent's actual and intended weight.
    shares = np.zeros_like(references)
    opponents = np.array([cell.opponents for cell in cells])
    np.add.at(shares, (np.array([[cell.player] for cell in cells]), opponents), weights[:, None])
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    imbalances = ((shares - references / opponents.shape[1]) ** 2).sum(axis=1) * opponents.shape[1]
    misfit_errors: NDArray[np.float64] = scale * np.sqrt(misfit_variance * imbalances)
    return misfit_errors

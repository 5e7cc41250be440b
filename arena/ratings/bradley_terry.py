"""Elo ratings from a maximum-likelihood Bradley-Terry fit, with standard errors clustered by round.

A tier is a strongly connected component of the graph in which an edge means "scored against".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.ratings.adaptive_corrections import estimate_misfit_variance, estimate_selection_bias
from arena.ratings.graphs import compute_laplacian, find_strong_components
from arena.ratings.intervals import ELO_PER_LOGIT, MIN_NON_MODAL_ROUNDS, Z_95
from arena.ratings.rounds import RoundIndices, unite_rounds
from arena.ratings.strengths import PairPoints, compute_expected_scores, fit_log_strengths

type Matrix = NDArray[np.float64]
type RoundHalfPoints = NDArray[np.uint8]
"""The first player's half points in each round, shape `[round_count]`."""
_MAX_CHUNK_ELEMENTS = 1 << 22  # Limits `player_count * round_count` in memory.
_BIAS_RELATIVE_ERROR = 1 / 3  # Of `estimate_selection_bias`, in simulations.


class Comparison(NamedTuple):
    """The rounds of two player indices at one table. A pair has a comparison for each table that it shares."""

    first: int
    second: int
    half_points: RoundHalfPoints
    rounds: RoundIndices


@dataclass(frozen=True)
class Ratings:
    """A Bradley-Terry fit. `covariance` has shape `[player_count, player_count]`, in squared Elo."""

    elo: Matrix
    """Shape `[player_count]`, with a mean of 0 in each group."""
    covariance: Matrix
    group: NDArray[np.int64]
    """The label of each player's connected component. Ratings are comparable only within one."""
    unbounded: NDArray[np.bool_]
    """Whether a player's maximum-likelihood rating is infinite, so that its `elo` depends on the prior."""

    def compute_margin(self, player: int, against: int | None = None) -> float:
        """Return the half-width of the 95% interval of a rating, or of its difference from that of `against`."""
        covariance = self.covariance
        variance = covariance[player, player] + (
            0 if against is None else covariance[against, against] - 2 * covariance[player, against]
        )
        return Z_95 * float(np.sqrt(max(variance, 0)))


def count_half_points(rounds: RoundHalfPoints, games_per_round: int) -> list[int]:
    """Return the number of rounds with 0, 1, ..., `2 * games_per_round` half points."""
    counts: list[int] = np.bincount(rounds, minlength=2 * games_per_round + 1).tolist()
    return counts


def fit_bradley_terry(points: Matrix) -> Ratings:
    """Fit ratings by maximum likelihood, with the covariance of independent games.

    Args:
        points: The points that each row scored against each column, shape `[player_count, player_count]`.
    """
    group = find_strong_components(points + points.T > 0)
    tier = find_strong_components(points > 0)
    points = points + _compute_prior(points, tier)
    firsts, seconds = np.nonzero(np.triu(points + points.T))
    pairs = PairPoints(firsts, seconds, points[firsts, seconds], points[seconds, firsts])
    log_strengths = fit_log_strengths(pairs, group)
    expected = compute_expected_scores(log_strengths[:, None] - log_strengths)
    # Fixes each group's mean, and makes the information invertible.
    centring = (group[:, None] == group) / np.bincount(group)[group]
    inverse = np.linalg.inv(compute_laplacian((points + points.T) * expected * expected.T) + centring) - centring
    return Ratings(
        ELO_PER_LOGIT * log_strengths, ELO_PER_LOGIT**2 * inverse, group, _mask_unbounded_players(group, tier)
    )


def fit_clustered_ratings(
    player_count: int, comparisons: Sequence[Comparison], games_per_round: int, *, is_adaptive: bool = False
) -> Ratings:
    """Fit ratings with a sandwich covariance, clustered by round since round `k` of every table has one initial state.

    Args:
        player_count: The number of players.
        comparisons: Their results. Those of one game are correlated, which the clustering allows for.
        games_per_round: The number of games in a round of a comparison.
        is_adaptive: Whether earlier results chose the pairs. See `arena.ratings.adaptive_corrections`.
    """
    firsts, seconds = np.array([comparison[:2] for comparison in comparisons], np.intp).reshape(-1, 2).T
    round_points = np.arange(2 * games_per_round + 1) / 2
    counts = np.array([count_half_points(comparison.half_points, games_per_round) for comparison in comparisons])
    counts = counts.reshape(-1, len(round_points))
    round_counts = counts.sum(axis=1)
    means = counts @ round_points / round_counts

    def sum_by_pair(first_values: Matrix, second_values: Matrix) -> Matrix:
        sums = np.zeros((player_count, player_count))
        np.add.at(sums, (firsts, seconds), first_values)
        np.add.at(sums, (seconds, firsts), second_values)
        return sums

    points = sum_by_pair(counts @ round_points, counts @ round_points[::-1])
    fit = fit_bradley_terry(points)
    corrections = round_counts / np.maximum(round_counts - 1, 1)  # Bessel's.
    variances = ((round_points - means[:, None]) ** 2 * counts).sum(axis=1)
    if is_adaptive:  # Many of its tables have only two rounds.
        variances *= corrections
    variance = sum_by_pair(variances, variances)
    score_covariance = _compute_score_covariance(player_count, comparisons, means, np.sqrt(corrections))

    # If nearly all rounds had one result, the sample variance is too small, so it is raised to the binomial variance.
    non_modal_counts = round_counts - counts.max(axis=1)
    has_few_non_modal = sum_by_pair(non_modal_counts, non_modal_counts).sum(axis=1) < MIN_NON_MODAL_ROUNDS
    tier = find_strong_components(points > 0)
    needs_floor = has_few_non_modal[:, None] | has_few_non_modal | (tier[:, None] != tier)
    expected = compute_expected_scores((fit.elo[:, None] - fit.elo) / ELO_PER_LOGIT)
    information = (points + points.T) * expected * expected.T
    extra_variance = np.maximum(games_per_round * information - variance, 0) * needs_floor
    if is_adaptive:
        residuals = points * expected.T - points.T * expected
        extra_variance += estimate_misfit_variance(residuals, variance + extra_variance, information) * information**2
    score_covariance += compute_laplacian(extra_variance)
    covariance = fit.covariance @ score_covariance @ fit.covariance / ELO_PER_LOGIT**2
    if not is_adaptive:
        return replace(fit, covariance=covariance)
    bias = ELO_PER_LOGIT * estimate_selection_bias(fit.elo / ELO_PER_LOGIT, information, fit.group)
    return replace(fit, elo=fit.elo - bias, covariance=covariance + _BIAS_RELATIVE_ERROR**2 * np.outer(bias, bias))


def _compute_score_covariance(
    player_count: int, comparisons: Sequence[Comparison], means: Matrix, scales: Matrix
) -> Matrix:
    """Return the covariance of the players' total points, summed over rounds."""
    all_rounds = unite_rounds(comparison.rounds for comparison in comparisons)
    score_covariance = np.zeros((player_count, player_count))
    chunk_size = _MAX_CHUNK_ELEMENTS // player_count
    for chunk_start in range(0, len(all_rounds), chunk_size):
        chunk_rounds = all_rounds[chunk_start : chunk_start + chunk_size]
        bounds = chunk_rounds[[0, -1]] + np.array([0, 1], chunk_rounds.dtype)
        residual_sums = np.zeros((player_count, len(chunk_rounds)))
        for (first, second, half_points, rounds), mean, scale in zip(comparisons, means, scales, strict=True):
            span = slice(*rounds.searchsorted(bounds))
            columns = chunk_rounds.searchsorted(rounds[span])
            residual = (half_points[span] / 2 - mean) * scale
            residual_sums[first][columns] += residual
            residual_sums[second][columns] -= residual
        score_covariance += residual_sums @ residual_sums.T
    return score_covariance


def _compute_prior(points: Matrix, tier: NDArray[np.int64]) -> Matrix:
    """Return at most one virtual draw per player, divided among its opponents in other tiers."""
    crosses_tiers = (points + points.T > 0) & (tier[:, None] != tier)
    opponent_counts = np.maximum(crosses_tiers.sum(axis=1), 1)
    prior: Matrix = 0.5 * crosses_tiers / np.maximum.outer(opponent_counts, opponent_counts)
    return prior


def _mask_unbounded_players(group: NDArray[np.int64], tier: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each player's group has another tier that is at least as large as its own."""
    tier_sizes = np.bincount(tier)[tier]
    has_larger_tier = (group[:, None] == group) & (tier[:, None] != tier) & (tier_sizes >= tier_sizes[:, None])
    is_unbounded: NDArray[np.bool_] = np.asarray(has_larger_tier.any(axis=1))
    return is_unbounded

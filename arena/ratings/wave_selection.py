"""Choose the next tables of an adaptive schedule: those whose games are expected to say most about the ratings.

This is a pure function of the results so far. Players are indices, and a table may have any number of seats.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import uniform
from arena.ratings.graphs import find_strong_components
from arena.ratings.strengths import PairPoints, Vector, compute_expected_scores, fit_log_strengths

MIN_WAVE_ROUNDS = 2  # One round gives no estimate of a table's variance.
_WAVE_GROWTH = 1 / 12  # A wave adds this fraction of the rounds so far, so the number of waves is logarithmic.
_PRIOR_PRECISION = 0.1  # A deviation of 550 Elo.
_STRENGTH_TOLERANCE = 0.01
_DISTANT_WAVE_PERIOD = 6  # Close pairs fix the order, but say little of the scale. So some are about 270 Elo apart.
_LINKING_BONUS = 1e6  # For a pair with no chain of games between them, whose ratings do not compare.
_TIE_BREAKING_NOISE = 1e-3


class Wave(NamedTuple):
    """Tables in descending order of priority, each with a player for each seat, and the rounds that each plays."""

    tables: list[tuple[int, ...]]
    round_count: int


def select_wave(
    pairs: PairPoints,
    round_counts: Vector,
    wave_counts: NDArray[np.int64],
    can_sit: NDArray[np.bool_],
    rng_key: int,
    *,
    max_rounds: int,
    excluded_pairs: Collection[tuple[int, int]] = (),
    prefers_close_games: bool = True,
) -> Wave:
    """Seat each of the players with the fewest rounds, most uncertain first, with its most informative opponents.

    Args:
        pairs: The results so far.
        round_counts: The number of rounds that each player has played, shape `[player_count]`.
        wave_counts: The number of waves that each has played, in the same shape.
        can_sit: Whether each seat may go to each player, shape `[seat_count, player_count]`.
        rng_key: Breaks ties.
        max_rounds: The limit on `Wave.round_count`.
        excluded_pairs: Pairs that must not meet.
        prefers_close_games: Whether an even game says more than a one-sided game, as it does for Elo.

    Returns:
        The wave. It has no tables only if none is allowed.
    """
    selector = _TableSelector(pairs, can_sit, excluded_pairs, rng_key, prefers_close_games)
    needs_distant_opponent = (wave_counts + 1) % _DISTANT_WAVE_PERIOD == 0
    is_pending = can_sit.any(axis=0)
    while is_pending.any():
        min_rounds = round_counts[is_pending].min()
        round_count = min(max(int(min_rounds * _WAVE_GROWTH), MIN_WAVE_ROUNDS), max_rounds)
        is_due = is_pending & (round_counts < min_rounds + round_count)
        if tables := selector.seat_players(np.flatnonzero(is_due), needs_distant_opponent):
            return Wave(tables, round_count)
        is_pending &= ~is_due
    return Wave([], 0)


class _TableSelector:
    """Seats players greedily, under a Laplace approximation of the ratings' posterior."""

    def __init__(
        self,
        pairs: PairPoints,
        can_sit: NDArray[np.bool_],
        excluded_pairs: Collection[tuple[int, int]],
        rng_key: int,
        prefers_close_games: bool,
    ) -> None:
        player_count = can_sit.shape[1]
        self._can_sit = can_sit
        has_played = np.zeros((player_count, player_count), np.bool_)
        has_played[pairs.first, pairs.second] = has_played[pairs.second, pairs.first] = True
        self._groups = find_strong_components(has_played)
        self._log_strengths = np.zeros(player_count)
        if prefers_close_games:
            self._log_strengths = fit_log_strengths(
                pairs, self._groups, prior_precision=_PRIOR_PRECISION, tolerance=_STRENGTH_TOLERANCE
            )
        expected = compute_expected_scores(self._log_strengths[pairs.first] - self._log_strengths[pairs.second])
        weights = (pairs.first_points + pairs.second_points) * expected * (1 - expected)
        self._information = pairs.sum_by_player(weights, weights, player_count) + _PRIOR_PRECISION
        self._pair_information = np.zeros((player_count, player_count))
        self._pair_information[pairs.first, pairs.second] = self._pair_information[pairs.second, pairs.first] = weights
        self._can_meet = ~np.eye(player_count, dtype=np.bool_)
        for first, second in excluded_pairs:
            self._can_meet[first, second] = self._can_meet[second, first] = False
        self._noise = 1 + _TIE_BREAKING_NOISE * uniform(rng_key, np.arange(player_count))
        self._table_counts = np.zeros(player_count, np.int64)

    def seat_players(
        self, players: NDArray[np.intp], needs_distant_opponent: NDArray[np.bool_]
    ) -> list[tuple[int, ...]]:
        """Return tables that include each of `players` that has any allowed opponents."""
        tables = []
        for player in players[(self._information * self._noise)[players].argsort(kind="stable")].tolist():
            if not self._table_counts[player] and (table := self._fill_table(player, needs_distant_opponent[player])):
                tables.append(table)
                self._table_counts[list(table)] += 1
        return tables

    def _fill_table(self, player: int, is_distant: bool) -> tuple[int, ...] | None:
        seated = {int(self._can_sit[:, player].argmax()): player}
        gains = np.zeros(len(self._noise))
        is_allowed = np.ones(len(self._noise), np.bool_)
        groups = self._groups
        for seat in range(len(self._can_sit)):
            if seat in seated:
                continue
            distances = np.abs(self._log_strengths - self._log_strengths[player]) + _STRENGTH_TOLERANCE
            gains += self._compute_gains(player) * (distances if is_distant else 1)
            is_allowed &= self._can_meet[player]
            if not (candidates := np.flatnonzero(is_allowed & self._can_sit[seat])).size:
                return None
            candidates = candidates[self._table_counts[candidates] == self._table_counts[candidates].min()]
            bonuses = np.where(groups[candidates] == groups[player], 1, _LINKING_BONUS)
            opponent = int(candidates[(gains[candidates] * self._noise[candidates] * bonuses).argmax()])
            groups = np.where(groups == groups[opponent], groups[player], groups)
            player = seated[seat] = opponent
        self._groups = groups
        return tuple(seated[seat] for seat in range(len(seated)))

    def _compute_gains(self, player: int) -> Vector:
        """Return, for each opponent, a game's Fisher information times the variance of their rating difference.

        That variance is the pair's effective resistance in the graph of information. It is approximated by their own
        edge, in parallel with their edges to the rest of the field in series.
        """
        expected = compute_expected_scores(self._log_strengths[player] - self._log_strengths)
        direct = self._pair_information[player]
        indirect = 1 / (1 / (self._information[player] - direct) + 1 / (self._information - direct))
        gains: Vector = expected * (1 - expected) / (direct + indirect)
        return gains

"""The two ways to rank entrants: by Elo, from wins and losses, or by mean return."""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from arena.ratings.bradley_terry import Comparison, fit_clustered_ratings
from arena.ratings.effects import ReturnCell, fit_effects
from arena.ratings.graphs import find_strong_components
from arena.ratings.intervals import Interval, compute_student_inflation
from arena.ratings.returns import ReturnEstimate, combine_estimates
from arena.tournaments.blocks import Entrant
from arena.tournaments.results.schema import PairRow
from arena.tournaments.results.scoreboard import Scoreboard


class Ranking(ABC):
    """The ratings of some entrants. Their names come sorted, so that no rounding depends on the order of entry."""

    def __init__(self, scoreboard: Scoreboard, names: Sequence[str]) -> None:
        self.indices = {name: index for index, name in enumerate(names)}
        self._is_adaptive = scoreboard.config.adaptive is not None
        self.estimates: dict[tuple[str, str], ReturnEstimate] = {}
        """By `(player, opponent)`, the player's mean return at their tables. Empty unless ranked by return."""
        has_played = np.zeros((len(names), len(names)), bool)
        for a, b in scoreboard.pairs:
            has_played[self.indices[a], self.indices[b]] = True
        components = find_strong_components(has_played | has_played.T).tolist() if names else []
        size_ranks = {component: rank for rank, (component, _) in enumerate(Counter(components).most_common())}
        self._groups = {name: size_ranks[component] for name, component in zip(names, components, strict=True)}

    def get_group(self, name: str) -> int:
        """Return the index of an entrant's connected component in the graph of played pairs. The largest is 0."""
        return self._groups[name]

    def is_unbounded(self, name: str) -> bool:
        """Return whether the entrant's maximum-likelihood rating is infinite."""
        return False

    @abstractmethod
    def round_rating(self, rating: float) -> float:
        """Remove rounding error, so that equal players share a rank."""

    @abstractmethod
    def get_rating(self, name: str) -> Interval | None:
        """Return an entrant's rating with its 95% confidence interval, or None if it has no rating."""

    @abstractmethod
    def are_tied(self, higher: str, lower: str) -> bool:
        """Return whether the confidence interval of the difference of two ratings includes 0."""

    @abstractmethod
    def get_payoff(self, pair: PairRow) -> float:
        """Return the zero-sum payoff of `a` against `b`."""

    @abstractmethod
    def find_clear_winner(self, pair: PairRow) -> tuple[bool, bool]:
        """Return whether `a` significantly beats `b`, and whether `b` significantly beats `a`."""


class EloRanking(Ranking):
    """Bradley-Terry ratings, with standard errors that are clustered by round."""

    def __init__(self, scoreboard: Scoreboard, names: Sequence[str], anchor: str | None) -> None:
        super().__init__(scoreboard, names)
        self._anchor = anchor
        self._names_with_interval = {
            name for key, pair in scoreboard.pairs.items() if pair.has_interval for name in key
        }
        if not names:
            return
        games_per_round = scoreboard.config.games_per_round
        meetings = [(key, meeting) for key in sorted(scoreboard.pairs) for meeting in scoreboard.pairs[key].meetings]
        comparisons = [
            Comparison(self.indices[a], self.indices[b], meeting.half_points, meeting.table.rounds)
            for (a, b), meeting in meetings
        ]
        self._fit = fit_clustered_ratings(len(names), comparisons, games_per_round, is_adaptive=self._is_adaptive)
        # Duplicate rounds count toward the ratings, but must not narrow their intervals.
        self._distinct_fit = self._fit
        if any(table.has_duplicate_rounds for table in scoreboard.tables.values()):
            masks = (meeting.table.is_distinct_round for _, meeting in meetings)
            distinct_comparisons = [
                Comparison(first, second, half_points[is_distinct], rounds[is_distinct])
                for (first, second, half_points, rounds), is_distinct in zip(comparisons, masks, strict=True)
            ]
            self._distinct_fit = fit_clustered_ratings(
                len(names), distinct_comparisons, games_per_round, is_adaptive=self._is_adaptive
            )
        if scoreboard.config.side_count > 2 and meetings:
            # One round then has so many comparisons that the floor on the variance no longer covers a few rounds.
            rounds = [table.rounds[table.is_distinct_round] for table in scoreboard.tables.values()]
            inflation = compute_student_inflation(len(np.unique(np.concatenate(rounds))))
            self._distinct_fit = replace(self._distinct_fit, covariance=inflation * self._distinct_fit.covariance)

    def is_unbounded(self, name: str) -> bool:
        return bool(self._fit.unbounded[self.indices[name]])

    def round_rating(self, rating: float) -> float:
        return round(rating, 6)

    def get_rating(self, name: str) -> Interval:
        index = self.indices[name]
        elo = self._fit.elo[index]
        anchor_index = None
        if self._anchor and self.get_group(self._anchor) == self.get_group(name):
            anchor_index = self.indices[self._anchor]
            elo = elo - self._fit.elo[anchor_index]
        has_interval = name in self._names_with_interval
        margin = self._distinct_fit.compute_margin(index, anchor_index) if has_interval else math.inf
        return Interval(elo, elo - margin, elo + margin)

    def are_tied(self, higher: str, lower: str) -> bool:
        if not {higher, lower} <= self._names_with_interval:
            return False
        higher_index = self.indices[higher]
        lower_index = self.indices[lower]
        difference = self._fit.elo[higher_index] - self._fit.elo[lower_index]
        return bool(difference - 1e-6 <= self._distinct_fit.compute_margin(higher_index, lower_index))

    def get_payoff(self, pair: PairRow) -> float:
        return (pair["wins"] - pair["losses"]) / (pair["wins"] + pair["draws"] + pair["losses"]) / 2

    def find_clear_winner(self, pair: PairRow) -> tuple[bool, bool]:
        if pair["score_low"] is None or pair["score_high"] is None:
            return False, False
        return pair["score_low"] > 0.5, pair["score_high"] < 0.5


class ReturnRanking(Ranking):
    """A player's rating is the mean, over its tables, of its mean return at each.

    If it has not met all its opponents equally often, the returns are those of a least-squares fit. If there are
    baselines, they are the opponents of every player, so that all ratings are comparable.
    """

    def __init__(self, scoreboard: Scoreboard, entrants: Sequence[Entrant]) -> None:
        """`entrants` are the rated ones, sorted by name."""
        super().__init__(scoreboard, [entrant.name for entrant in entrants])
        forfeit_returns = scoreboard.get_forfeit_returns()
        tables = dict(sorted(scoreboard.tables.items()))
        seat_estimates = {
            (names, seat): estimate
            for names, table in tables.items()
            for seat, estimate in enumerate(table.estimate_returns(forfeit_returns))
        }
        for (a, b), pair in scoreboard.pairs.items():
            round_count = pair.round_count
            weights = [meeting.table.round_count / round_count for meeting in pair.meetings]
            a_estimates = [seat_estimates[meeting.names, meeting.seat] for meeting in pair.meetings]
            b_estimates = [seat_estimates[meeting.names, meeting.other_seat] for meeting in pair.meetings]
            self.estimates[a, b] = combine_estimates(a_estimates, weights)
            self.estimates[b, a] = combine_estimates(b_estimates, weights)
        valid_names = {names[seat] for names, seat in seat_estimates if seat not in tables[names].inflated_seats}
        self.excluded_opponents: set[str] = set()
        """Those against which some return does not count, because of `TableStats.inflated_seats`."""
        self.is_fitted = False
        """Whether any rating comes from a least-squares fit."""
        self._ratings: dict[str, ReturnEstimate] = {}
        members_by_group: dict[int, list[Entrant]] = defaultdict(list)
        indices = {}  # Within each group.
        for entrant in entrants:
            members = members_by_group[self.get_group(entrant.name)]
            indices[entrant.name] = len(members)
            members.append(entrant)
        cells_by_group: dict[int, list[ReturnCell]] = defaultdict(list)
        for (names, seat), estimate in seat_estimates.items():
            opponents = (*names[:seat], *names[seat + 1 :])
            if seat in tables[names].inflated_seats and names[seat] in valid_names:
                self.excluded_opponents.update(opponents)
            else:
                cell = ReturnCell(indices[names[seat]], tuple(map(indices.__getitem__, opponents)), estimate)
                cells_by_group[self.get_group(names[seat])].append(cell)
        for group, cells in cells_by_group.items():
            self._rate_group(members_by_group[group], cells, symmetric=scoreboard.config.symmetric)

    def _rate_group(self, entrants: Sequence[Entrant], cells: Sequence[ReturnCell], *, symmetric: bool) -> None:
        """Rate the entrants of one group. The indices in `cells` refer to `entrants`."""
        estimates_by_player = defaultdict(list)
        seat_counts = np.zeros((len(entrants), len(entrants)))
        for player, opponents, estimate in cells:
            estimates_by_player[player].append(estimate)
            for opponent in opponents:
                seat_counts[player, opponent] += 1
        references = _weigh_opponents(entrants, seat_counts.any(axis=0), len(cells[0].opponents), symmetric=symmetric)
        has_one_lineup = len({tuple(sorted((cell.player, *cell.opponents))) for cell in cells}) == 1
        fitted: list[ReturnEstimate] = []
        for player, estimates in estimates_by_player.items():
            name = entrants[player].name
            # The residuals of a fit sum to zero, so in a balanced schedule it would give the mean.
            is_balanced = np.abs(seat_counts[player] / len(estimates) - references[player]).max() < 1e-9
            if (is_balanced and not self._is_adaptive) or (has_one_lineup and not entrants[player].is_baseline):
                self._ratings[name] = combine_estimates(estimates, [1 / len(estimates)] * len(estimates))
            else:
                fitted = fitted or fit_effects(cells, references, is_adaptive=self._is_adaptive)
                self._ratings[name] = fitted[player]
                self.is_fitted = True

    def round_rating(self, rating: float) -> float:
        return float(f"{rating:.10e}")

    def get_rating(self, name: str) -> Interval | None:
        return self._ratings[name].compute_interval() if name in self._ratings else None

    def are_tied(self, higher: str, lower: str) -> bool:
        if not {higher, lower} <= self._ratings.keys():
            return False
        difference = combine_estimates([self._ratings[higher], self._ratings[lower]], [1, -1])
        return -math.inf < difference.compute_interval().low <= 0

    def get_payoff(self, pair: PairRow) -> float:
        return combine_estimates(self._get_pair_estimates(pair), [0.5, -0.5]).mean

    def find_clear_winner(self, pair: PairRow) -> tuple[bool, bool]:
        difference = combine_estimates(self._get_pair_estimates(pair), [1, -1]).compute_interval()
        return difference.low > 0, difference.high < 0

    def _get_pair_estimates(self, pair: PairRow) -> list[ReturnEstimate]:
        return [self.estimates[pair["a"], pair["b"]], self.estimates[pair["b"], pair["a"]]]


def _weigh_opponents(
    entrants: Sequence[Entrant], is_opponent: NDArray[np.bool_], opponent_count: int, *, symmetric: bool
) -> NDArray[np.float64]:
    """Return the `references` of `fit_effects`: the mean lineup against which each of `entrants` is rated.

    Args:
        entrants: One group.
        is_opponent: Whether any return against each of them counts, shape `[len(entrants)]`.
        opponent_count: The number of other seats at a table.
        symmetric: Whether any entrant can take any seat.
    """
    if symmetric:
        is_baseline = is_opponent & [entrant.is_baseline for entrant in entrants]
        is_reference = is_opponent & ~np.eye(len(entrants), dtype=np.bool_)
        if is_baseline.any():
            is_reference[:] = is_baseline
        weights = opponent_count * is_reference / np.maximum(is_reference.sum(axis=1, keepdims=True), 1)
    else:
        sides = np.unique([entrant.entry_role for entrant in entrants], return_inverse=True)[1]
        weights = (is_opponent & (sides[:, None] != sides)) / np.maximum(np.bincount(sides, is_opponent), 1)[sides]
    return np.asarray(weights, np.float64)

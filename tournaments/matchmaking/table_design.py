"""Seating more than two entrants at each table, so that every pair meets about equally often.

A rotation keeps each entrant's neighbours, and in many games it pays to move after a weak player. So the design also
balances how often one entrant sits a given number of seats after another.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from arena.tournaments.blocks import Pairing, rotate_to_first

_EMPTY = -1
# The cost of a table is the weighted sum of how often its entrants have already met, at the same distance, and played.
_DISTANCE_WEIGHT = 1
_PAIR_WEIGHT = 2
_LOAD_WEIGHT = 6
_MAX_SEARCH_PASSES = 30
_MOVES_PER_PASS = 100
_EMPTIED_SEATS = 2.5  # The mean for each table of a move.
_MAX_SEATING_ATTEMPTS = 20

type _Seats = NDArray[np.int64]
"""The index of the entrant at each seat, or `_EMPTY`, shape `[side_count]`."""


@functools.lru_cache(maxsize=2)
def plan_tables(candidates: tuple[tuple[str, ...], ...], existing: tuple[Pairing, ...]) -> tuple[Pairing, ...]:
    """Return the tables to add to `existing`, so that all entrants that can meet do: at most one for each unmet pair.

    Args:
        candidates: For each side, the sorted names of the entrants that can take it. Either all sides have the same
            ones, and a table is played in every rotation, or no two sides share one.
        existing: The tables that are already scheduled, all of them among `candidates`.
    """
    design = TableDesign(candidates, existing)
    tables: list[Pairing] = []
    if not existing and design.list_unmet_pairs():
        tables += design.add_tables([()] * design.choose_table_count())
    while unmet_pairs := design.list_unmet_pairs():
        tables += design.add_tables(unmet_pairs)
    return tuple(sorted(tables))


class TableDesign:
    """A growing set of distinct tables. Its choices depend only on the names and on the order of the calls."""

    def __init__(self, candidates: Sequence[Sequence[str]], existing: Iterable[Pairing]) -> None:
        """The arguments are those of `plan_tables`."""
        self._names = sorted({name for side_names in candidates for name in side_names})
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._is_symmetric = candidates[0] == candidates[1]
        self._side_count = side_count = len(candidates)
        self._can_sit = np.array([np.isin(self._names, side_names) for side_names in candidates])
        self._distances = (np.arange(side_count) - np.arange(side_count)[:, None]) % side_count
        self._pair_counts = np.zeros((len(self._names), len(self._names)), np.int32)  # The diagonal counts tables.
        self._distance_counts = np.zeros((side_count, *self._pair_counts.shape), np.int16)
        self._tables: set[Pairing] = set()
        self._generator = np.random.default_rng(0)
        self._load_weight = _LOAD_WEIGHT
        for table in existing:
            self._count_table(np.array([self._indices[name] for name in table]), 1)
            self._load_weight = 0  # Otherwise late entrants would share every new table, to catch up on games.

    def list_unmet_pairs(self) -> list[tuple[str, str]]:
        """Return the pairs that could share a table and do not, in a shuffled order."""
        entrant_count = len(self._names)
        if entrant_count < self._side_count or not self._can_sit.any(axis=1).all():
            return []
        sides = np.arange(entrant_count) if self._is_symmetric else self._can_sit.argmax(axis=0)
        pairs = np.argwhere((self._pair_counts == 0) & (sides[:, None] < sides))
        return [(self._names[a], self._names[b]) for a, b in self._generator.permutation(pairs).tolist()]

    def choose_table_count(self) -> int:
        """Return the size of a new design: at most the number of pairs, and one that permits the most exact balance."""
        side_count = self._side_count
        if not self._is_symmetric:
            counts = self._can_sit.sum(axis=1).tolist()
            return min(math.prod(counts), sum(a * b for a, b in itertools.combinations(counts, 2)))
        entrant_count = len(self._names)
        pair_count = math.comb(entrant_count, 2)
        max_count = min(pair_count, math.perm(entrant_count, side_count) // side_count)
        for seat_count_divisor in (2 * pair_count, entrant_count):  # Equal neighbours, or at least equal games.
            step = seat_count_divisor // math.gcd(seat_count_divisor, side_count)
            if step <= max_count:
                return max_count // step * step
        return max_count

    def add_tables(self, groups: Iterable[Sequence[str]]) -> list[Pairing]:
        """Begin a new table with each of `groups` where that is possible, balance the tables, and return them."""
        tables = []
        for group in groups:
            for attempt in range(_MAX_SEATING_ATTEMPTS):
                seats = self._fill_seats(self._seat_group(group), noise=2.0**attempt)
                if self._get_names(seats) not in self._tables:
                    self._count_table(seats, 1)
                    tables.append(seats)
                    break
        for _ in range(min(_MAX_SEARCH_PASSES, 5 * len(tables))):
            if self._is_balanced():
                break
            for _ in range(_MOVES_PER_PASS):
                self._reseat_tables(tables)
        return list(map(self._get_names, tables))

    def _seat_group(self, group: Sequence[str]) -> _Seats:
        seats = np.full(self._side_count, _EMPTY)
        for index in map(self._indices.__getitem__, group):
            seats[self._generator.choice(np.flatnonzero(self._can_sit[:, index] & (seats == _EMPTY)))] = index
        return seats

    def _fill_seats(self, seats: _Seats, noise: float = 1.0) -> _Seats:
        """Give each empty seat to the entrant with the lowest cost, after adding up to `noise` to break ties."""
        for seat in self._generator.permutation(np.flatnonzero(seats == _EMPTY)).tolist():
            is_taken = seats != _EMPTY
            seated = seats[is_taken]
            costs = noise * self._generator.random(len(self._names)) + self._load_weight * self._pair_counts.diagonal()
            costs += _PAIR_WEIGHT * self._pair_counts[seated].sum(axis=0)
            costs += _DISTANCE_WEIGHT * self._distance_counts[self._distances[is_taken, seat], seated].sum(axis=0)
            costs[~self._can_sit[seat]] = np.inf
            costs[seated] = np.inf
            seats[seat] = costs.argmin()
        return seats

    def _reseat_tables(self, tables: list[_Seats]) -> None:
        """Empty some seats of two random tables and fill them again. Keep the result unless it costs more."""
        indices = list(dict.fromkeys(self._generator.integers(len(tables), size=2).tolist()))
        old_cost = sum(self._count_table(tables[index], -1) for index in indices)
        new_tables = []
        new_cost = 0
        for index in indices:
            is_emptied = self._generator.random(self._side_count) < _EMPTIED_SEATS / self._side_count
            seats = self._fill_seats(np.where(is_emptied, _EMPTY, tables[index]))
            if self._get_names(seats) not in self._tables:
                new_cost += self._count_table(seats, 1)
                new_tables.append(seats)
        if len(new_tables) == len(indices) and new_cost <= old_cost:
            for index, seats in zip(indices, new_tables, strict=True):
                tables[index] = seats
            return
        for seats in new_tables:
            self._count_table(seats, -1)
        for index in indices:
            self._count_table(tables[index], 1)

    def _count_table(self, seats: _Seats, change: int) -> int:
        """Add a table, or remove it if `change` is -1. Return twice its cost, given the other tables."""
        pair_cells = (seats[:, None], seats)
        distance_cells = (self._distances, *pair_cells)
        pair_counts = self._pair_counts[pair_cells]
        distance_counts = self._distance_counts[distance_cells]
        self._pair_counts[pair_cells] = pair_counts + change
        self._distance_counts[distance_cells] = distance_counts + change
        self._tables ^= {self._get_names(seats)}
        own_count = int(change < 0)
        load = int(pair_counts.trace()) - own_count * len(seats)
        offset = load + own_count * len(seats) ** 2  # The diagonal, and the table's own count.
        cost = _PAIR_WEIGHT * (pair_counts.sum() - offset) + _DISTANCE_WEIGHT * (distance_counts.sum() - offset)
        return int(cost) + 2 * self._load_weight * load

    def _is_balanced(self) -> bool:
        is_pair = ~np.eye(len(self._names), dtype=np.bool_)
        counts = (self._pair_counts.diagonal(), self._pair_counts[is_pair], self._distance_counts[1:, is_pair])
        return all(np.ptp(values) <= 1 for values in counts)

    def _get_names(self, seats: _Seats) -> Pairing:
        names = tuple(self._names[index] for index in seats.tolist())
        return rotate_to_first(names) if self._is_symmetric else names

"""The results of one table, and those of one pair of entrants at all the tables that they share."""

import functools
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import fold_in
from arena.ratings.bradley_terry import RoundHalfPoints, count_half_points
from arena.ratings.intervals import MIN_NON_MODAL_ROUNDS, compute_student_inflation
from arena.ratings.returns import ReturnEstimate
from arena.ratings.rounds import RoundIndices
from arena.runtime.scoring import apply_forfeits
from arena.tournaments.blocks import BlockResult

_TABLEMATE_FORFEIT = "tablemate's forfeit"
"""A pair's reason for a game that neither of the two forfeited, but another entrant did."""
_ROUNDS_BY_SPANS: weakref.WeakValueDictionary[tuple[tuple[int, int], ...], RoundIndices] = weakref.WeakValueDictionary()


class _BlockStats(NamedTuple):
    """What `TableStats` keeps of one block."""

    half_points: NDArray[np.uint8]
    """Those of each seat against each seat, shape `[side_count, side_count, round_count]`."""
    ranks: NDArray[np.int8]
    """Shape `[side_count, games_per_round, round_count]`."""
    returns: NDArray[np.floating] | None
    """The same shape as `ranks`."""
    forfeited: NDArray[np.bool_] | None
    """The same shape as `ranks`."""
    action_hashes: NDArray[np.uint64] | None
    """Shape `[2, games_per_round, round_count]`: the hashes of each game's opening, then of all its actions."""
    measures: dict[str, list[float]]


class TableStats:
    """The results of one table, by seat: the index in `Block.names`. They do not depend on the order of its blocks."""

    def __init__(self, games_per_round: int, *, depends_on_seed: bool) -> None:
        self.games_per_round = games_per_round
        self._depends_on_seed = depends_on_seed
        self._blocks: dict[int, _BlockStats] = {}  # By first round.
        self.round_count = 0
        self.inflated_seats: set[int] = set()
        """Those for which format 3 or older stored the game's maximum return after an opponent's forfeit."""

    def add_block(self, first_round: int, result: BlockResult, game_half_points: NDArray[np.uint8]) -> None:
        """Count a block. `game_half_points` is the result of `compute_half_points` for its ranks."""
        side_count = len(result.ranks)
        for forfeit in result.forfeits:
            if not forfeit.played_on:
                self.inflated_seats |= set(range(side_count)) - {min(forfeit.player_index, side_count - 1)}
        shape = (self.games_per_round, result.game_count // self.games_per_round)
        action_hashes = result.action_hashes
        if action_hashes is None and not self._depends_on_seed:
            action_hashes = np.zeros((2, result.game_count), np.uint64)
        self._blocks[first_round] = _BlockStats(
            half_points=game_half_points.reshape(side_count, side_count, *shape).sum(axis=2, dtype=np.uint8),
            ranks=result.ranks.reshape(side_count, *shape),
            returns=None if result.returns is None else result.returns.reshape(side_count, *shape),
            forfeited=None if result.returns is None else result.mask_forfeits().reshape(side_count, *shape),
            action_hashes=None if action_hashes is None else action_hashes.reshape(2, *shape),
            measures=result.measures,
        )
        self.round_count += shape[1]
        for cached_property in ("half_points", "rounds", "is_distinct_round", "distinct_round_count"):
            vars(self).pop(cached_property, None)

    @functools.cached_property
    def half_points(self) -> NDArray[np.uint8]:
        """The `RoundHalfPoints` of each seat against each seat, in `rounds`."""
        return np.concatenate([block.half_points for block in self._list_blocks()], axis=2)

    @functools.cached_property
    def rounds(self) -> RoundIndices:
        return _list_rounds(tuple((first, self._blocks[first].ranks.shape[2]) for first in sorted(self._blocks)))

    @functools.cached_property
    def is_distinct_round(self) -> NDArray[np.bool_]:
        """A mask, with the shape of `rounds`, of those that count as independent samples.

        Every played round counts, unless play is deterministic given the opening. Then only the first of each set of
        identical rounds counts, so that duplicate games do not narrow the confidence interval.
        """
        if (hashes := self._concatenate_hashes()) is None:
            return np.ones(self.round_count, np.bool_)
        opening_hashes, game_hashes = hashes
        # The same actions can end differently in a game with chance, so ranks and returns are hashed too.
        blocks = self._list_blocks()
        keys = [game_hashes, *np.concatenate([block.ranks for block in blocks], axis=2).astype(np.uint64)]
        if returns := [block.returns for block in blocks if block.returns is not None]:
            normalized = np.concatenate(returns, axis=2).astype(np.float64) + 0.0  # Turns -0.0 into 0.0.
            keys += list(normalized.view(np.uint64))
        first_indices = np.unique(_hash_columns(np.vstack(keys)), return_index=True)[1]
        if len(first_indices) != len(np.unique(opening_hashes[0])):
            return np.ones(self.round_count, np.bool_)
        is_distinct = np.zeros(self.round_count, np.bool_)
        is_distinct[first_indices] = True
        return is_distinct

    @functools.cached_property
    def distinct_round_count(self) -> int:
        return int(np.count_nonzero(self.is_distinct_round))

    @property
    def has_duplicate_rounds(self) -> bool:
        return self.distinct_round_count < self.round_count

    @property
    def has_interval(self) -> bool:
        """Whether the rounds support a confidence interval: they are not all repeats of one round."""
        return self.distinct_round_count > 1 or (self._depends_on_seed and not self.has_duplicate_rounds)

    def count_distinct_games(self) -> int:
        """Return the number of games, counting exact repeats once."""
        hashes = None if self._depends_on_seed and not self.has_duplicate_rounds else self._concatenate_hashes()
        if hashes is None:
            return self.round_count * self.games_per_round
        return sum(len(np.unique(rotation_hashes)) for rotation_hashes in hashes[1])

    def list_measure_sums(self, name: str) -> list[list[float]]:
        """Return the count, the sum and the sum of squares of a measure in each block."""
        return [block.measures.get(name, [0, 0, 0]) for block in self._list_blocks()]

    def list_returns(self, forfeit_returns: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each seat's mean return in each round, shape `[side_count, round_count]`.

        Args:
            forfeit_returns: The return of a forfeited game for each side, shape `[side_count]`.
        """
        means = []
        for block in self._list_blocks():
            assert block.returns is not None and block.forfeited is not None
            means.append(apply_forfeits(block.returns, block.forfeited, forfeit_returns).mean(axis=1))
        return np.hstack(means, dtype=np.float64)

    def estimate_returns(self, forfeit_returns: NDArray[np.float64]) -> list[ReturnEstimate]:
        """Return each seat's mean return. The argument is that of `list_returns`."""
        seat_returns = self.list_returns(forfeit_returns)
        return [ReturnEstimate.from_returns(returns, self.is_distinct_round, self.rounds) for returns in seat_returns]

    def has_block(self, first_round: int) -> bool:
        return first_round in self._blocks

    @property
    def block_count(self) -> int:
        return len(self._blocks)

    def _list_blocks(self) -> list[_BlockStats]:
        return [self._blocks[index] for index in sorted(self._blocks)]

    def _concatenate_hashes(self) -> NDArray[np.uint64] | None:
        """Return the action hashes of all played rounds, or None if a block has none."""
        hashes = [block.action_hashes for block in self._list_blocks() if block.action_hashes is not None]
        return np.concatenate(hashes, axis=2) if len(hashes) == len(self._blocks) else None


class Meeting(NamedTuple):
    """Two seats of one table."""

    names: tuple[str, ...]
    """The table's entrants."""
    seat: int
    other_seat: int
    table: TableStats

    @property
    def half_points(self) -> RoundHalfPoints:
        """Those of `seat` against `other_seat`."""
        half_points: RoundHalfPoints = self.table.half_points[self.seat, self.other_seat]
        return half_points


class PairStats:
    """Who of two entrants finished ahead in the games in which both were seated, counted for the first."""

    def __init__(self) -> None:
        self.meetings: list[Meeting] = []
        """In sorted order. Where an entrant sits twice at a table, each of its seats has a meeting."""
        self.endings: dict[str, NDArray[np.int64]] = defaultdict(lambda: np.zeros(3, np.int64))
        """The numbers of losses, draws and wins, by termination reason."""
        self.game_count = 0
        self.half_point_total = 0

    def add_games(self, result: BlockResult, game_half_points: NDArray[np.uint8], seats: Sequence[int]) -> None:
        """Count a block of one of `meetings`, with the first entrant's half points, shape `[game_count]`."""
        reasons = result.reasons.astype(np.int64)
        reason_names = result.reason_names
        if result.forfeits:
            forfeited = result.mask_forfeits()
            reasons[forfeited.any(axis=0) & ~forfeited[list(seats)].any(axis=0)] = len(reason_names)
            reason_names = (*reason_names, _TABLEMATE_FORFEIT)
        counts_by_reason = np.bincount(3 * reasons + game_half_points, minlength=3 * len(reason_names)).reshape(-1, 3)
        for reason, counts in zip(reason_names, counts_by_reason, strict=True):
            if counts.any():
                self.endings[reason] += counts
        self.game_count += result.game_count
        self.half_point_total += int(game_half_points.sum())
        vars(self).pop("points", None)

    @property
    def round_count(self) -> int:
        """The number of rounds, summed over `meetings`."""
        return sum(meeting.table.round_count for meeting in self.meetings)

    @functools.cached_property
    def points(self) -> list[int]:
        """The numbers of rounds of `meetings` in which the first entrant scored 0, 0.5, 1, ... points."""
        half_points = np.concatenate([meeting.half_points for meeting in self.meetings])
        return count_half_points(half_points, self.meetings[0].table.games_per_round)

    @property
    def has_interval(self) -> bool:
        return any(meeting.table.has_interval for meeting in self.meetings)

    def compute_effective_counts(self, is_swapped: bool) -> list[float]:
        """Return a histogram of scores from 0 to 1, for the second entrant if `is_swapped`, over independent samples.

        Round `k` has the same initial state at every table, so all its games are one sample. Duplicates count once.
        """
        first, *others = (meeting.table for meeting in self.meetings)
        if not others:
            counts = self.points
            sample_count: float = first.distinct_round_count
        elif all(np.array_equal(table.rounds, first.rounds) for table in others):
            totals = np.sum([meeting.half_points for meeting in self.meetings], axis=0, dtype=int)
            counts = np.bincount(totals, minlength=2 * first.games_per_round * len(self.meetings) + 1).tolist()
            sample_count = max(meeting.table.distinct_round_count for meeting in self.meetings)
        else:  # The samples differ in size. Kish's formula assumes the worst: that the games of each are all alike.
            rounds = np.concatenate([table.rounds[table.is_distinct_round] for table in (first, *others)])
            sizes = np.unique(rounds, return_counts=True)[1]
            counts = self.points
            sample_count = float(sizes.sum() ** 2 / (sizes @ sizes))
        if len(self.meetings[0].names) > 2 and sample_count > MIN_NON_MODAL_ROUNDS:
            # So many scores are possible that few rounds have the modal one, and Wilson's interval is seldom used.
            sample_count = (sample_count - 1) / compute_student_inflation(sample_count)
        fraction = sample_count / sum(counts)
        return [count * fraction for count in counts[:: -1 if is_swapped else 1]]

    def count_distinct_games(self) -> int:
        """Return the number of games of `meetings`, counting exact repeats once."""
        return sum(meeting.table.count_distinct_games() for meeting in self.meetings)

    def sum_measure(self, name: str) -> list[float]:
        """Return the count, the sum and the sum of squares of a measure, over the games of the pair's tables."""
        tables = dict.fromkeys(meeting.table for meeting in self.meetings)
        return list(np.sum([sums for table in tables for sums in table.list_measure_sums(name)], axis=0).tolist())


def compute_half_points(ranks: NDArray[np.int8]) -> NDArray[np.uint8]:
    """Return 2, 1 or 0 where a row's seat finished ahead of, level with or behind a column's.

    The shape is `[side_count, side_count, game_count]`.
    """
    half_points: NDArray[np.uint8] = (np.sign(ranks - ranks[:, None]) + 1).astype(np.uint8)
    return half_points


def _list_rounds(spans: tuple[tuple[int, int], ...]) -> RoundIndices:
    """Return the rounds of blocks with these first rounds and sizes. Tables with the same blocks share one array."""
    rounds = _ROUNDS_BY_SPANS.get(spans)
    if rounds is None:
        rounds = np.concatenate([np.arange(first, first + size, dtype=np.int32) for first, size in spans])
        _ROUNDS_BY_SPANS[spans] = rounds
    return rounds


def _hash_columns(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a digest of each column of `keys`: the sum of a hash of each value and its row."""
    row_keys = fold_in(0, np.arange(len(keys)))[:, None]
    digests: NDArray[np.uint64] = fold_in(row_keys, keys ^ (keys >> np.uint64(32))).sum(axis=0, dtype=np.uint64)
    return digests

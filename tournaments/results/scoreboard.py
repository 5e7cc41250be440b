"""A tournament's results so far, in memory: a few numbers for each round, and totals."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.game import ScoredBy
from arena.runtime.match_result import Forfeit
from arena.runtime.scoring import ReturnSummary
from arena.tournaments.blocks import Block, BlockResult, Pairing
from arena.tournaments.results.table_stats import Meeting, PairStats, TableStats, compute_half_points
from arena.tournaments.tournament_config import TournamentConfig

_MAX_CAUSES = 1000  # Per entrant. Further causes of forfeits are counted together.


@dataclass
class RankTotals:
    """Where one entrant finished. A game counts once for each of its seats."""

    game_count: int = 0
    first_count: int = 0
    """The games that it won alone."""
    rank_sum: float = 0.0
    """Tied sides share the mean of their ranks."""


class GameReference(NamedTuple):
    """One game of an entrant. Earlier games sort first."""

    round_index: int
    side_index: int
    opponent: str


@dataclass
class ForfeitCause:
    """The forfeits of one entrant that have the same cause."""

    first_game: GameReference
    game_count: int = 0
    traceback: str = ""


class Scoreboard:
    """The statistics of each table and each pair, and each entrant's forfeits and diagnostics."""

    def __init__(self, config: TournamentConfig, extra_names: Sequence[str] = ()) -> None:
        """`extra_names` are the entrants of the game's extra roles, which stored blocks do not name."""
        self.config = config
        self._extra_names = extra_names
        self.tables: dict[Pairing, TableStats] = {}
        """By the entrant of each side."""
        self.pairs: dict[tuple[str, str], PairStats] = {}
        """Only those that have met. In a symmetric game a key is sorted, and otherwise in the order of the sides."""
        self.game_count = 0
        self.rank_totals: dict[str, RankTotals] = defaultdict(RankTotals)
        self.forfeits: Counter[str] = Counter()
        """The number of forfeited games, by entrant name."""
        self.causes: dict[str, dict[str, ForfeitCause]] = defaultdict(dict)
        """By entrant name, then by message."""
        self.think_times: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
        """The total seconds and the number of decisions, by entrant name."""
        self.outputs: dict[str, str] = {}
        """The latest captured output, by entrant name."""
        self.summary = ReturnSummary()
        """Of every block that was added or observed."""

    @property
    def scored_by(self) -> ScoredBy:
        return self.summary.get_scored_by(self.config.properties)

    @property
    def is_cooperative(self) -> bool:
        return self.scored_by == "return" and self.summary.is_cooperative

    def observe_returns(self, result: BlockResult) -> None:
        """Let a block's returns inform the ranking criterion and the cost of forfeits, without counting its games."""
        self.summary = self.summary.merge(result.summarize_returns())

    def add_block(self, block: Block, result: BlockResult) -> None:
        """Count the games of one block."""
        names = (*block.names, *self._extra_names)
        side_count = self.config.side_count
        table_names = names[:side_count]
        half_points = compute_half_points(result.ranks)
        (self.tables.get(table_names) or self._add_table(table_names)).add_block(
            block.rounds.start, result, half_points
        )
        for seat, other_seat in self._list_seat_pairs(table_names):
            self.pairs[names[seat], names[other_seat]].add_games(
                result, half_points[seat, other_seat], (seat, other_seat)
            )
        first_counts = (half_points.sum(axis=1) == 2 * side_count - 1).sum(axis=1).tolist()
        half_point_sums = half_points.sum(axis=(1, 2)).tolist()  # Each includes a draw of the seat with itself.
        for name, first_count, half_point_sum in zip(table_names, first_counts, half_point_sums, strict=True):
            totals = self.rank_totals[name]
            totals.game_count += result.game_count
            totals.first_count += first_count
            totals.rank_sum += (side_count + 0.5) * result.game_count - half_point_sum / 2
        self.game_count += result.game_count
        self.observe_returns(result)
        for forfeit in result.forfeits:
            self._add_forfeit(block, names[forfeit.player_index], forfeit)
        for player_index, diagnostics in result.diagnostics.items():
            name = names[player_index]
            self.think_times[name] += diagnostics.seconds, diagnostics.decision_count
            self.outputs[name] = diagnostics.output or self.outputs.get(name, "")

    def find_first_cause(self, name: str) -> str | None:
        """Return the cause of an entrant's earliest forfeit, or None if it has none."""
        causes = self.causes.get(name, {})
        return min(causes, key=lambda message: (causes[message].first_game[:2], message), default=None)

    def find_pair(self, a: str, b: str) -> tuple[PairStats | None, bool]:
        """Return the statistics of two entrants' games, if any, and whether they are counted for `b`."""
        return (self.pairs[a, b], False) if (a, b) in self.pairs else (self.pairs.get((b, a)), True)

    def get_forfeit_returns(self) -> NDArray[np.float64]:
        """Return the return of a forfeited game for each side, shape `[side_count]`."""
        return self.summary.get_forfeit_returns(self.config.properties, symmetric=self.config.symmetric)

    def _add_table(self, names: Pairing) -> TableStats:
        table = TableStats(self.config.games_per_round, depends_on_seed=self.config.properties.depends_on_seed)
        self.tables[names] = table
        for seat, other_seat in self._list_seat_pairs(names):
            pair = self.pairs.setdefault((names[seat], names[other_seat]), PairStats())
            bisect.insort(pair.meetings, Meeting(names, seat, other_seat, table))
        return table

    def _list_seat_pairs(self, names: Pairing) -> list[tuple[int, int]]:
        """Return the pairs of a table's seats that have different entrants, each in the order of its key in `pairs`."""
        seats = range(len(names))
        if self.config.symmetric:
            return [(first, second) for first in seats for second in seats if names[first] < names[second]]
        return list(itertools.combinations(seats, 2))

    def _add_forfeit(self, block: Block, name: str, forfeit: Forfeit) -> None:
        side_count = self.config.side_count
        seat = min(forfeit.player_index, side_count - 1)
        round_index, side_index = min(
            (block.rounds[game_index % block.size], (seat + game_index // block.size) % side_count)
            for game_index in forfeit.games
        )
        next_names = (*block.names[seat + 1 : side_count], *block.names[:seat])
        first_game = GameReference(round_index, side_index, next(other for other in next_names if other != name))
        causes = self.causes[name]
        message = forfeit.cause if forfeit.cause in causes or len(causes) < _MAX_CAUSES else "other causes"
        cause = causes.setdefault(message, ForfeitCause(first_game))
        cause.first_game = min(cause.first_game, first_game)
        cause.game_count += len(forfeit.games)
        cause.traceback = cause.traceback or forfeit.traceback
        self.forfeits[name] += len(forfeit.games)

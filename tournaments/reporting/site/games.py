"""The stored games that a site lists, and the order in which it replays them."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.runtime.match_result import FORFEIT
from arena.tournaments.reporting.site.paths import get_game_path
from arena.tournaments.results.schema import Knockout, Report, Tie
from arena.tournaments.results.store import StoredBlock

WIN = 1
DRAW = 0
LOSS = -1
_MAX_TIE_REPLAYS = 32
_LATE_STAGE_COUNT = 3  # The games of these stages come before those of the round robin.


class StoredGame(NamedTuple):
    """One game of a stored block."""

    stored: StoredBlock
    game_index: int

    @property
    def rotation(self) -> int:
        return self.game_index // self.stored.block.size

    @property
    def round_index(self) -> int:
        return self.stored.block.rounds[self.game_index % self.stored.block.size]

    @property
    def names(self) -> tuple[str, ...]:
        """By side."""
        names = self.stored.block.names
        return tuple(names[(side - self.rotation) % len(names)] for side in range(len(names)))

    @property
    def reason(self) -> str:
        return self.stored.result.reason_names[int(self.stored.result.reasons[self.game_index])]

    @property
    def page_path(self) -> str:
        return get_game_path(self.stored.block.stage, self.round_index, self.names)

    def get_result(self, name: str, opponent: str) -> int:
        """Return `WIN`, `DRAW` or `LOSS` for `name`."""
        return int(_compute_results(self.stored, name, opponent)[self.game_index])


def _compute_results(stored: StoredBlock, name: str, opponent: str) -> NDArray[np.int8]:
    """Return the results of `name`, shape `[game_count]`. An entrant with several seats is judged by its best one."""
    ranks, opponent_ranks = (
        stored.result.ranks[[seated == entrant for seated in stored.block.names]].min(axis=0)
        for entrant in (name, opponent)
    )
    results: NDArray[np.int8] = np.sign(opponent_ranks - ranks)
    return results


class StageTie(NamedTuple):
    """A tie of the knockout, with its games in order."""

    stage: int
    """From 1."""
    tie: Tie
    games: Sequence[StoredGame]
    """Empty for a bye."""

    @property
    def loser(self) -> str:
        """Empty for a bye."""
        return (self.tie["b"] or "") if self.tie["winner"] == self.tie["a"] else self.tie["a"]

    def select_highlight(self) -> StoredGame | None:
        """Return the game with the best result for the tie's winner, preferring one that nobody forfeited."""
        winner = self.tie["winner"]
        return max(
            self.games, key=lambda game: (game.get_result(winner, self.loser), game.reason != FORFEIT), default=None
        )


class GameIndex:
    """The blocks of each pair of entrants that shared a table.

    Attributes:
        stages: The ties of each stage of the knockout, if the report has one.
    """

    def __init__(self, report: Report, blocks: Iterable[StoredBlock]) -> None:
        self._ranks = {player["name"]: index for index, player in enumerate(report["players"])}
        self._blocks: dict[tuple[int, str, str], list[StoredBlock]] = defaultdict(list)
        self._opponents: dict[str, set[str]] = defaultdict(set)
        for stored in blocks:
            for name, opponent in itertools.permutations(set(stored.block.names), 2):
                self._blocks[stored.block.stage, name, opponent].append(stored)
                if not stored.block.stage:
                    self._opponents[name].add(opponent)
        self.stages = self._list_stages(report["knockout"]) if "knockout" in report else []

    def list_replays(self, games_per_result: int) -> Iterator[StoredGame]:
        """Yield the games that are worth a replay, by priority, and some of them repeatedly.

        It is lazy, because a large ladder has far more of them than a site has room for.
        """
        late_ties = [tie for ties in self.stages[::-1][:_LATE_STAGE_COUNT] for tie in ties]
        early_ties = [tie for ties in self.stages[::-1][_LATE_STAGE_COUNT:] for tie in ties]
        yield from filter(None, (tie.select_highlight() for tie in (*late_ties, *early_ties)))
        examples = [
            self._list_examples(name, result, games_per_result) for name in self._ranks for result in (WIN, LOSS)
        ]
        for count in range(games_per_result):
            yield from (game for games in examples for game in itertools.islice(games, 1))
            if not count:
                yield from (game for tie in late_ties for game in tie.games[:_MAX_TIE_REPLAYS])
        for name, opponent in self._list_pairs():
            yield from self._list_typical_games(name, opponent)[:1]
        yield from (game for tie in early_ties for game in tie.games[:_MAX_TIE_REPLAYS])
        for name, opponent in self._list_pairs():
            yield from self._list_typical_games(name, opponent)[1:]

    def _list_stages(self, knockout: Knockout) -> list[list[StageTie]]:
        return [
            [StageTie(stage, tie, self._list_tie_games(stage, tie)) for tie in ties]
            for stage, ties in enumerate(knockout["stages"], 1)
        ]

    def _list_tie_games(self, stage: int, tie: Tie) -> list[StoredGame]:
        if not tie["b"]:
            return []
        blocks = self._blocks.get((stage, tie["a"], tie["b"]), ())
        games = [StoredGame(stored, index) for stored in blocks for index in range(stored.result.game_count)]
        games.sort(key=lambda game: (game.round_index, game.names[0] != tie["a"]))
        return games[: tie["wins"] + tie["draws"] + tie["losses"]]  # An earlier knockout may have played more.

    def _list_pairs(self) -> Iterator[tuple[str, str]]:
        """Yield each pair that has met, with those among the leaders first."""
        for name, rank in self._ranks.items():
            yield from ((other, name) for other in self._sort_opponents(name) if self._ranks[other] < rank)

    def _sort_opponents(self, name: str) -> list[str]:
        return sorted(self._opponents[name], key=self._ranks.__getitem__)

    def _find_games(self, name: str, opponent: str, result: int, max_count: int) -> tuple[list[StoredGame], int]:
        """Return some of the pair's games in which `name` has `result`, and their total number."""
        # Each pair begins at another round, so that the pages do not all show one initial state.
        offset = zlib.crc32("\n".join(sorted((name, opponent))).encode())
        games: list[StoredGame] = []
        total_count = 0
        for stored in self._blocks[0, name, opponent]:
            indices = np.flatnonzero(_compute_results(stored, name, opponent) == result)
            total_count += len(indices)
            if len(games) < max_count:
                games += [StoredGame(stored, index) for index in indices.tolist()]
        # Forfeits come last, since they show little.
        games.sort(key=lambda game: (game.reason == FORFEIT, (game.round_index + offset) % game.stored.block.size))
        return games[:max_count], total_count

    def _list_typical_games(self, name: str, opponent: str) -> list[StoredGame]:
        """Return one game with each of the pair's results, the most frequent result first."""
        groups = [self._find_games(name, opponent, result, 1) for result in (WIN, DRAW, LOSS)]
        return [game for games, _ in sorted(groups, key=lambda group: -group[1]) for game in games]

    def _list_examples(self, name: str, result: int, max_count: int) -> Iterator[StoredGame]:
        """Yield wins over the strongest opponents, or losses to the weakest, against each opponent in turn."""
        remaining = []
        for opponent in self._sort_opponents(name)[::result]:
            games, _ = self._find_games(name, opponent, result, max_count)
            yield from games[:1]
            remaining.append(games[1:])
        yield from filter(None, itertools.chain.from_iterable(itertools.zip_longest(*remaining)))

"""The adaptive schedule: waves of the most informative tables, until a budget of games is spent."""

import itertools
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import derive_key, uniform
from arena.errors import ArenaError
from arena.ratings.strengths import PairPoints
from arena.ratings.wave_selection import MIN_WAVE_ROUNDS, select_wave
from arena.tournaments.adaptive_state import AdaptiveState
from arena.tournaments.blocks import Block, Entrant, Pairing, rotate_to_first
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.results.table_stats import TableStats
from arena.tournaments.settings import MAX_GAMES, ROUNDS_PER_BLOCK
from arena.tournaments.tournament_config import TournamentConfig

_MAX_ROUNDS_PER_DISTINCT_ROUND = 4  # A table that repeats itself this often has shown nearly all its games.


def list_seat_candidates(config: TournamentConfig, entrants: Iterable[Entrant]) -> list[list[str]]:
    """Return the sorted names that can take each seat, or an empty list if no table can be filled.

    With baselines there are two seats: an entrant's, and that of the baseline that fills the rest of its table.
    """
    ordered = sorted(entrants, key=lambda entrant: entrant.name)
    candidates = [[entrant.name for entrant in ordered if entrant.entry_role == side] for side in config.sides]
    if config.symmetric:
        baselines = [entrant.name for entrant in ordered if entrant.is_baseline]
        others = [entrant.name for entrant in ordered if not entrant.is_baseline]
        if not baselines:
            return [others] * config.side_count if len(others) >= config.side_count else []
        candidates = [others, baselines]
    return candidates if all(candidates) else []


class LadderCounts(NamedTuple):
    """The size of a ladder when a command begins.

    Attributes:
        entrant_count: The rated entrants.
        newcomer_count: Those whose names were not active before. A replaced version frees its own games.
        unplaced_count: Those that have no games.
        game_count: The games among them.
    """

    entrant_count: int
    newcomer_count: int
    unplaced_count: int
    game_count: int


def update_budget(config: TournamentConfig, budget: int | None, counts: LadderCounts) -> AdaptiveState:
    """Return the state with which a command begins, given its `--budget`.

    A new budget above the stored games is the limit. Otherwise each newcomer raises the limit by the mean games of an
    entrant, and all of them together by at most the budget.

    Raises:
        ArenaError: If there is no budget, or it is too small to link the entrants by games.
    """
    state = config.adaptive
    newcomer_count = counts.newcomer_count
    if budget and (not state or budget != state.budget):
        state = AdaptiveState(budget, max(budget, counts.game_count), state.wave if state else ())
        newcomer_count = counts.unplaced_count if budget <= counts.game_count else 0
    elif not state:
        raise ArenaError("--schedule adaptive needs --budget GAMES, the total number of games to play")
    elif not newcomer_count:
        return state
    mean_games = config.side_count * state.game_limit // max(counts.entrant_count - newcomer_count, 1)
    game_limit = min(state.game_limit + min(newcomer_count * mean_games, state.budget), MAX_GAMES)
    min_limit = counts.game_count + counts.unplaced_count * MIN_WAVE_ROUNDS * config.games_per_round
    if game_limit < min_limit:
        raise ArenaError(
            f"--budget {state.budget} is too small to compare {counts.entrant_count:,} entrants: "
            f"pass at least {min_limit}"
        )
    return replace(state, game_limit=game_limit)


class AdaptiveSchedule:
    """A `Matchmaker` whose waves depend only on the names, the seed and the results of the earlier waves.

    Each wave of an entrant has its own block index, and so its own initial states.
    """

    def __init__(
        self,
        config: TournamentConfig,
        entrants: Collection[Entrant],
        max_rounds: int,
        save_state: Callable[[AdaptiveState], None],
    ) -> None:
        """Continue the schedule of `config`.

        Args:
            config: Has the stored state.
            entrants: Those that can play in this command.
            max_rounds: The limit on a table's rounds in one wave.
            save_state: Stores a new wave, so that it is committed no later than its first block.
        """
        assert config.adaptive
        self._config = config
        self._state = config.adaptive
        self._candidates = list_seat_candidates(config, entrants)
        self._available_names = {entrant.name for entrant in entrants}
        self._extra_names = tuple(entrant.name for entrant in entrants if entrant.entry_role in config.extras)
        self._max_rounds = min(max(max_rounds, MIN_WAVE_ROUNDS), ROUNDS_PER_BLOCK)
        self._save_state = save_state

    def next_blocks(self, scoreboard: Scoreboard) -> list[Block]:
        remaining_games = self._state.game_limit - scoreboard.game_count
        remaining_rounds = remaining_games // self._config.games_per_round
        if not self._candidates or remaining_rounds < MIN_WAVE_ROUNDS:
            return []
        if not (blocks := self._list_unplayed_blocks(scoreboard)):
            self._state = replace(self._state, wave=tuple(block[:3] for block in self._plan_wave(scoreboard)))
            self._save_state(self._state)
            blocks = self._list_unplayed_blocks(scoreboard)
        round_totals = itertools.accumulate(block.size for block in blocks)
        return [block for block, total in zip(blocks, round_totals, strict=True) if total <= remaining_rounds]

    def _list_unplayed_blocks(self, scoreboard: Scoreboard) -> list[Block]:
        return [
            Block((*names, *self._extra_names), block_index, size)
            for names, block_index, size in self._state.wave
            if self._available_names.issuperset(names) and not _has_block(scoreboard.tables.get(names), block_index)
        ]

    def _plan_wave(self, scoreboard: Scoreboard) -> list[Block]:
        names = sorted({*itertools.chain(*self._candidates), *itertools.chain(*scoreboard.pairs)})
        indices = {name: index for index, name in enumerate(names)}
        can_sit = np.zeros((len(self._candidates), len(names)), np.bool_)
        for seat, seat_names in enumerate(self._candidates):
            can_sit[seat, [indices[name] for name in seat_names]] = True
        round_counts = np.zeros(len(names))
        block_counts = dict.fromkeys(names, 0)
        for table_names, table in scoreboard.tables.items():
            for name in table_names:
                block_counts[name] += table.block_count
        for name, totals in scoreboard.rank_totals.items():
            if name in indices:
                round_counts[indices[name]] = totals.game_count / self._config.games_per_round
        repeats_one_round = self._config.has_single_initial_state and not any(
            table.has_interval for table in scoreboard.tables.values()
        )
        rng_key = derive_key("wave", self._config.seed, scoreboard.game_count)
        wave = select_wave(
            _collect_points(scoreboard, indices),
            round_counts,
            np.array(list(block_counts.values())),
            can_sit,
            rng_key,
            max_rounds=MIN_WAVE_ROUNDS if repeats_one_round else self._max_rounds,
            excluded_pairs=[(indices[a], indices[b]) for a, b in _list_exhausted_pairs(scoreboard)],
            prefers_close_games=scoreboard.scored_by == "result",
        )
        seat_keys = uniform(derive_key("seats", rng_key), np.arange(len(names)))
        blocks = {}
        for players in wave.tables:
            table_names = self._seat_table(players, names, seat_keys)
            stats = scoreboard.tables.get(table_names)
            first_index = min(map(block_counts.__getitem__, table_names))
            block_index = next(index for index in itertools.count(first_index) if not _has_block(stats, index))
            size = wave.round_count
            if self._config.openings and stats and stats.has_duplicate_rounds:
                # Its blocks may all begin with the same line, and then only a longer one reaches new lines.
                size = min(max(size, stats.round_count), self._max_rounds)
            blocks[table_names] = Block(table_names, block_index, size)
        return list(blocks.values())

    def _seat_table(self, players: tuple[int, ...], names: list[str], seat_keys: NDArray[np.float64]) -> Pairing:
        if not self._config.symmetric:
            return tuple(names[player] for player in players)
        fillers = players[-1:] * (self._config.side_count - len(players))
        # In many games it pays to move after a weak player, so the seats do not follow the ratings.
        return rotate_to_first([names[player] for player in sorted(players + fillers, key=seat_keys.__getitem__)])


def _has_block(table: TableStats | None, block_index: int) -> bool:
    return table is not None and table.has_block(block_index * ROUNDS_PER_BLOCK)


def _collect_points(scoreboard: Scoreboard, indices: dict[str, int]) -> PairPoints:
    """Return the points of each pair, in an order that does not depend on the order in which blocks finished."""
    rows = sorted(
        (indices[a], indices[b], pair.half_point_total, 2 * pair.game_count - pair.half_point_total)
        for (a, b), pair in scoreboard.pairs.items()
    )
    first, second, first_half_points, second_half_points = np.array(rows, np.intp).reshape(-1, 4).T.copy()
    return PairPoints(first, second, first_half_points / 2, second_half_points / 2)


def _list_exhausted_pairs(scoreboard: Scoreboard) -> list[tuple[str, str]]:
    """Return the pairs whose further games would only repeat earlier ones."""
    exhausted_tables = {
        names
        for names, table in scoreboard.tables.items()
        if table.round_count >= _MAX_ROUNDS_PER_DISTINCT_ROUND * table.distinct_round_count
    }
    pairs = scoreboard.pairs.items() if exhausted_tables else ()
    return [key for key, pair in pairs if all(meeting.names in exhausted_tables for meeting in pair.meetings)]

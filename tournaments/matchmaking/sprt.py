"""A match that stops as soon as a sequential probability ratio test accepts one of two hypotheses."""

import copy
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from arena.errors import ArenaError
from arena.ratings.intervals import elo_to_score
from arena.ratings.returns import compute_return_llr
from arena.ratings.sprt import LLR_BOUND, compute_bounded_llr, compute_llr, count_min_rounds, get_verdict
from arena.runtime.game_config import GameConfig
from arena.tournaments.block_joining import join_block_results
from arena.tournaments.blocks import Block, BlockResult
from arena.tournaments.results.schema import SprtResult
from arena.tournaments.results.scoreboard import Scoreboard
from arena.tournaments.results.table_stats import TableStats
from arena.tournaments.settings import ROUNDS_PER_BLOCK

MAX_SPRT_ELO = 2000
_MIN_PART_ROUNDS = 4
_PART_GROWTH = 1 / 12  # Each part loads the players again, so it adds this fraction of the rounds so far.
_MAX_SPLIT_ROUNDS = 2 * ROUNDS_PER_BLOCK
_MIN_REPEATED_ROUNDS = 16


def check_hypotheses(hypotheses: tuple[float, float], game_config: GameConfig) -> None:
    """Raise ArenaError unless `hypotheses`, the value of `--sprt`, can be tested in this game."""
    if (side_count := game_config.game.side_count) > 2:
        raise ArenaError(
            f"--sprt compares two players head to head, and {game_config.game.name} has {side_count} sides: "
            "play a fixed number of --rounds"
        )
    if hypotheses[0] >= hypotheses[1]:
        raise ArenaError(f"--sprt takes ELO0 ELO1, with ELO0 the lower, not {hypotheses}")
    if game_config.properties.scored_by == "result" and max(map(abs, hypotheses)) > MAX_SPRT_ELO:
        raise ArenaError(f"--sprt takes Elo differences from -{MAX_SPRT_ELO} to {MAX_SPRT_ELO}, not {hypotheses}")
    if game_config.has_single_initial_state and game_config.game.declares_all_properties:
        advice = ": pass --opening N or --openings FILE" if game_config.game.supports_openings else ""
        raise ArenaError(
            f"--sprt needs varied starts, but under these settings every round has the same initial state{advice}"
        )


class SequentialTest:
    """Adds one pair's rounds to a scoreboard until the test is decided, or until its rounds only repeat.

    The first blocks are played in parts, and the test is checked after each. Parts are added in the order of their
    rounds, so the result does not depend on the order in which workers finish them.
    """

    def __init__(
        self, hypotheses: tuple[float, float], names: Sequence[str], round_count: int, scoreboard: Scoreboard
    ) -> None:
        """Create a test of at most `round_count` rounds, whose hypotheses concern `names[0]` against `names[1]`."""
        self.is_finished = False
        self._hypotheses = hypotheses
        self._names = names
        self._round_count = round_count
        self._scoreboard = scoreboard
        self._pending: dict[int, tuple[Block, BlockResult]] = {}  # By first round.
        self._incomplete: dict[int, tuple[Block, BlockResult]] = {}  # Stored blocks that lack rounds, by first round.
        self._stored_rounds: set[int] = set()  # The first rounds of the ladder's complete blocks.
        self._next_round = 0
        self._counted_block: tuple[Block, BlockResult] | None = None  # The joined parts of the latest block.

    def add_stored_blocks(self, blocks: Iterable[tuple[Block, BlockResult]]) -> None:
        """Count the ladder's blocks. One that lacks rounds counts only if it finishes the test: else it is replayed."""
        for block, result in blocks:
            is_complete = block.size == ROUNDS_PER_BLOCK or block.rounds.stop >= self._round_count
            (self._pending if is_complete else self._incomplete)[block.rounds.start] = block, result
        self._stored_rounds = set(self._pending)
        self._count_pending()

    def split_blocks(self, blocks: Iterable[Block]) -> list[Block]:
        """Return the parts in which to play `blocks`."""
        boundaries = self._list_checkpoints()
        parts = []
        for block in blocks:
            first_round = block.rounds.start
            offsets = [0, *(index - first_round for index in boundaries if index in block.rounds[1:]), block.size]
            parts += [block._replace(offset=start, size=stop - start) for start, stop in itertools.pairwise(offsets)]
        return parts

    def add_part(self, part: Block, result: BlockResult) -> list[tuple[Block, BlockResult]]:
        """Queue a part, and count every queued one whose predecessors have been counted.

        Returns:
            The blocks that have gained rounds, to be stored.
        """
        self._pending[part.rounds.start] = part, result
        return self._count_pending()

    def compute_result(self) -> SprtResult | None:
        """Return the state of the test, or None if no round has been counted."""
        return self._evaluate(self._scoreboard)

    def _count_pending(self) -> list[tuple[Block, BlockResult]]:
        grown_blocks = {}
        while not self.is_finished and self._next_round < self._round_count:
            incomplete = self._incomplete.get(self._next_round)
            if incomplete and self._would_finish(*incomplete):
                self._pending[self._next_round] = incomplete
            if self._next_round not in self._pending:
                break
            part, result = self._pending.pop(self._next_round)
            self._scoreboard.add_block(part, result)
            self._next_round = part.rounds.stop
            self.is_finished = _is_final(self.compute_result())
            if part.offset:
                assert self._counted_block
                result = join_block_results(self._counted_block[1], result, self._scoreboard.config.games_per_round)
                part = part._replace(offset=0, size=part.offset + part.size)
            self._counted_block = part, result
            stored = self._incomplete.get(part.rounds.start)
            if part.rounds.start not in self._stored_rounds and (not stored or stored[0].size < part.size):
                grown_blocks[part.block_index] = part, result
        return list(grown_blocks.values())

    def _would_finish(self, block: Block, result: BlockResult) -> bool:
        scoreboard = copy.deepcopy(self._scoreboard, {id(self._scoreboard.config): self._scoreboard.config})
        scoreboard.add_block(block, result)
        return _is_final(self._evaluate(scoreboard))

    def _list_checkpoints(self) -> list[int]:
        """Return the round counts after which the test is checked, other than the ends of blocks."""
        config = self._scoreboard.config
        if config.properties.scored_by == "result":
            min_rounds = count_min_rounds(*map(elo_to_score, self._hypotheses))
        elif bounds := self._get_return_bounds():
            min_rounds = count_min_rounds(*np.interp(self._hypotheses, bounds, (0, 1)).tolist())
        else:
            min_rounds = ROUNDS_PER_BLOCK
        checkpoints = []
        round_count = 0
        while round_count < _MAX_SPLIT_ROUNDS:
            checkpoint = max(round_count + max(_MIN_PART_ROUNDS, int(round_count * _PART_GROWTH)), min_rounds)
            if not config.properties.depends_on_seed:  # The rounds may repeat before the test can be decided.
                checkpoint = min(checkpoint, max(2 * round_count, _MIN_REPEATED_ROUNDS + 1))
            checkpoints.append(round_count := checkpoint)
        return checkpoints

    def _get_return_bounds(self) -> tuple[float, float] | None:
        """Return the declared range of the returns, if there is one and it contains the hypotheses."""
        properties = self._scoreboard.config.properties
        if not properties.min_returns or not properties.max_returns:
            return None
        bounds = min(properties.min_returns), max(properties.max_returns)
        return bounds if bounds[0] < self._hypotheses[0] and self._hypotheses[1] < bounds[1] else None

    def _evaluate(self, scoreboard: Scoreboard) -> SprtResult | None:
        pair, is_swapped = scoreboard.find_pair(self._names[0], self._names[1])
        if pair is None:
            return None
        lower, upper = self._hypotheses
        table = pair.meetings[0].table
        has_only_repeats = self._has_only_repeats(table)
        forfeit_returns = scoreboard.get_forfeit_returns() if scoreboard.scored_by == "return" else None
        if forfeit_returns is None:
            llr = compute_llr(pair.compute_effective_counts(is_swapped), lower, upper)
        elif has_only_repeats or table.round_count >= min(ROUNDS_PER_BLOCK, self._round_count):
            llr = compute_return_llr(table.estimate_returns(forfeit_returns)[int(is_swapped)], lower, upper)
        elif bounds := self._get_return_bounds():  # A few rounds can miss a rare return, which only bounds allow for.
            returns = table.list_returns(forfeit_returns)[int(is_swapped), table.is_distinct_round]
            llr = compute_bounded_llr(returns, bounds, lower, upper)
        else:
            llr = 0.0
        result = SprtResult(llr=llr, verdict=get_verdict(llr), elo0=lower, elo1=upper, bound=LLR_BOUND)
        if has_only_repeats and result["verdict"] == "inconclusive":
            result["repeats_only"] = True
        return result

    def _has_only_repeats(self, table: TableStats) -> bool:
        """Return whether so many of the latest rounds were duplicates that hardly any new round remains."""
        config = self._scoreboard.config
        repeated_count = int(table.is_distinct_round[::-1].argmax())
        if config.openings and not config.properties.depends_on_seed:
            return repeated_count >= _MIN_REPEATED_ROUNDS and table.round_count >= len(config.openings)
        return repeated_count >= max(_MIN_REPEATED_ROUNDS, 2 * table.distinct_round_count)


def _is_final(result: SprtResult | None) -> bool:
    return result is not None and (result["verdict"] != "inconclusive" or "repeats_only" in result)

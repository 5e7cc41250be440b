"""The returns that a stored ladder has seen, which set the cost of a forfeit in each of its blocks."""

import functools
from collections import defaultdict

from arena.runtime.scoring import ReturnSummary
from arena.tournaments.blocks import Block, Pairing
from arena.tournaments.results.store import LadderStore, StoredBlock
from arena.tournaments.tournament_config import TournamentConfig


class LadderSummaries:
    """Reads the ladder's blocks once, when they are first needed."""

    def __init__(self, store: LadderStore, config: TournamentConfig) -> None:
        self._store = store
        self._games_per_round = config.games_per_round
        self._side_count = config.side_count
        self._summaries_by_stage: dict[int, dict[Pairing, ReturnSummary]] = {}

    def get_summary(self, block: Block) -> ReturnSummary:
        """Return the summary of the round robin's games, and of `block`'s knockout match if it belongs to one."""
        if not block.stage:
            return self._round_robin_summary
        if block.stage not in self._summaries_by_stage:
            self._summaries_by_stage[block.stage] = self._summarize_pairs(block.stage)
        return self._round_robin_summary.merge(self._summaries_by_stage[block.stage][block.names[: self._side_count]])

    def get_replay_summary(self, stored: StoredBlock) -> ReturnSummary:
        """Return the summary that a replay needs. Only a block with forfeits makes it read the whole ladder."""
        if stored.result.forfeits and stored.result.returns is not None:
            return self.get_summary(stored.block)
        return stored.result.summarize_returns()

    @functools.cached_property
    def _round_robin_summary(self) -> ReturnSummary:
        return functools.reduce(ReturnSummary.merge, self._summarize_pairs(0).values(), ReturnSummary())

    def _summarize_pairs(self, stage: int) -> dict[Pairing, ReturnSummary]:
        summaries: dict[Pairing, ReturnSummary] = defaultdict(ReturnSummary)
        for _, block, result in self._store.read_blocks(self._games_per_round, stage):
            summaries[block.names] = summaries[block.names].merge(result.summarize_returns())
        return summaries

"""A single-elimination bracket among the top entrants of a tournament, on initial states that none has played."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from arena.ratings.returns import snap_to_zero
from arena.runtime.game_config import GameConfig
from arena.runtime.scoring import ReturnSummary, compare_returns
from arena.tournaments.blocks import Block, BlockResult, list_block_indices
from arena.tournaments.results.schema import Knockout, Tie
from arena.tournaments.settings import ROUNDS_PER_BLOCK

MAX_TIEBREAK_BLOCKS = 3  # A match that is still level after these goes to the higher seed.

PlayBlocks = Callable[[list[Block]], Iterable[tuple[Block, BlockResult]]]
"""Returns the result of each block, in any order."""


def run_knockout(
    game_config: GameConfig, seeds: Sequence[str], round_count: int, summary: ReturnSummary, play_blocks: PlayBlocks
) -> Knockout:
    """Play a knockout.

    Args:
        game_config: A symmetric game.
        seeds: The entrants, highest seed first. Unless their number is a power of two, the highest have byes.
        round_count: The number of rounds in each match, before any tiebreak.
        summary: Of the round robin's games. With a match's own games, it sets that match's criterion and forfeit cost.
        play_blocks: Plays blocks, or reads their stored results.
    """
    seed_order = [0]
    while len(seed_order) < len(seeds):
        seed_order = [index for seed in seed_order for index in (seed, 2 * len(seed_order) - 1 - seed)]
    # The higher seed of each pair comes first, so only the second can be absent.
    ties = [
        Tie(a=seeds[higher], b=seeds[lower] if lower < len(seeds) else None, winner=seeds[higher])
        for higher, lower in itertools.batched(seed_order, 2, strict=True)
    ]
    stages: list[list[Tie]] = []
    while True:
        stages.append(ties)
        matches = [_Match(tie, game_config, round_count, len(stages)) for tie in ties if tie["b"]]
        _play_stage(matches, seeds, summary, play_blocks)
        winners = [tie["winner"] for tie in ties]
        if len(winners) == 1:
            return {"seeds": list(seeds), "stages": stages, "winner": winners[0]}
        ties = [Tie(a=a, b=b, winner=a) for a, b in itertools.batched(winners, 2, strict=True)]


class _Match:
    """The blocks of one `Tie`."""

    def __init__(self, tie: Tie, game_config: GameConfig, round_count: int, stage: int) -> None:
        assert tie["b"]
        self.tie = tie
        self.names = (tie["a"], tie["b"])
        self.blocks = [
            Block.from_pairing(game_config.game, self.names, block_index, round_count, stage)
            for block_index in list_block_indices(round_count)
        ]
        self._properties = game_config.properties
        self._tiebreak_size = min(round_count, ROUNDS_PER_BLOCK)

    def add_tiebreak_block(self) -> None:
        last = self.blocks[-1]
        self.blocks.append(Block(last.names, last.block_index + 1, self._tiebreak_size, last.stage))

    def update_score(self, block_results: Sequence[BlockResult], summary: ReturnSummary) -> float:
        """Write the score to `tie`. Return a number that is positive if `a` leads, and negative if `b` does."""
        sign = 1 if self.blocks[0].names == self.names else -1
        results = sign * np.concatenate([result.results for result in block_results])
        self.tie["wins"] = int((results == 1).sum())
        self.tie["draws"] = int((results == 0).sum())
        self.tie["losses"] = int((results == -1).sum())
        for result in block_results:
            summary = summary.merge(result.summarize_returns())
        if summary.get_scored_by(self._properties) == "result":
            return float(results.sum())
        returns = np.hstack(
            [result.compute_final_returns(summary, self._properties, symmetric=True) for result in block_results]
        )
        means = [snap_to_zero(float(row.mean()), float(np.abs(row).max())) for row in returns]
        self.tie["return"], self.tie["b_return"] = means[::sign]
        return float(compare_returns(self.tie["return"], self.tie["b_return"]))


def _play_stage(matches: list[_Match], seeds: Sequence[str], summary: ReturnSummary, play_blocks: PlayBlocks) -> None:
    """Play the matches of one stage with their tiebreaks, and complete each `Tie`."""
    results: dict[Block, BlockResult] = {}
    for tiebreak_count in range(MAX_TIEBREAK_BLOCKS + 1):
        results.update(play_blocks([block for match in matches for block in match.blocks if block not in results]))
        for match in matches:
            lead = match.update_score([results[block] for block in match.blocks], summary)
            match.tie["play_offs"] = tiebreak_count
            match.tie["by_seed"] = not lead
            if lead:
                match.tie["winner"] = match.names[0 if lead > 0 else 1]
            else:
                match.tie["winner"] = min(match.names, key=seeds.index)
                match.add_tiebreak_block()
        matches = [match for match in matches if match.tie["by_seed"]]

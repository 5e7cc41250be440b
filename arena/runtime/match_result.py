"""The records of a finished match: ranks, returns, forfeits and decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.game import Ending
from arena.runtime.action_codecs import FlatActions
from arena.runtime.ranks import Ranks, compute_results
from arena.runtime.scoring import ReturnSummary

FORFEIT = "forfeit"
MOVE_LIMIT = "move limit"
DEFAULT_REASON = "end"
"""The reason recorded for a game whose `Ending` gives none."""


class Forfeit(NamedTuple):
    """One player's forfeit of some games for one cause.

    Attributes:
        player_index: The index into the match's `players`.
        games: The indices of the forfeited games.
        cause: A one-line summary of the error.
        traceback: The traceback through the player's code, if any.
        played_on: Whether `random` finished these games for the player.
    """

    player_index: int
    games: list[int]
    cause: str
    traceback: str = ""
    played_on: bool = False


class Decision(NamedTuple):
    """The actions of one role at one move.

    Attributes:
        role: The acting role.
        games: The indices of the games in which it acted, shape `[B]`.
        flat_actions: Its action in each of `games`.
        in_opening: Whether this is a random opening move.
    """

    role: str
    games: NDArray[np.int64]
    flat_actions: FlatActions
    in_opening: bool


@dataclass
class MatchResult:
    """The outcome of some rounds. Games are ordered by rotation, then by round.

    Attributes:
        ranks: Each player's rank, shape `[side_count, game_count]`.
        returns: Each player's return before any forfeit penalty, shape `[side_count, game_count]`.
        reasons: Why each game ended, as strings, shape `[game_count]`.
        lengths: The number of moves, shape `[game_count]`.
        measures: For each of `Game.measures`, its value or NaN, shape `[game_count]`.
        forfeits: Every forfeit.
        decisions: Those of the players and of the opening, in order. A substitute's follow from the seed, and are
            omitted.
        named: Whether the game itself gave each result, shape `[game_count]`.
        action_hashes: From `hash_action_logs`, shape `[2, game_count]`, if they have been computed.
    """

    ranks: Ranks
    returns: NDArray[np.float64]
    reasons: NDArray[np.object_]
    lengths: NDArray[np.int64]
    measures: dict[str, NDArray[np.float64]]
    forfeits: list[Forfeit]
    decisions: list[Decision]
    named: NDArray[np.bool_]
    action_hashes: NDArray[np.uint64] | None = None

    @property
    def game_count(self) -> int:
        return len(self.lengths)

    @property
    def results(self) -> NDArray[np.int8]:
        """For the first player, +1 if it won alone, 0 if it shared the first rank, else -1. Shape `[game_count]`."""
        results: NDArray[np.int8] = compute_results(self.ranks)[0]
        return results

    def summarize_returns(self) -> ReturnSummary:
        """Return the statistics of `returns`."""
        is_finished = (self.reasons != MOVE_LIMIT) & (self.reasons != FORFEIT)
        return ReturnSummary.from_returns(self.returns, self.named, is_finished)

    def split_rounds(self, round_counts: Sequence[int]) -> list[MatchResult]:
        """Split a result without forfeits into consecutive blocks of `round_counts` rounds.

        The decisions of a block are in order only within each role, so compute `action_hashes` first.
        """
        game_indices = np.arange(self.game_count).reshape(-1, sum(round_counts))
        blocks = [block.ravel() for block in np.split(game_indices, np.cumsum(round_counts)[:-1], axis=1)]
        return [
            MatchResult(
                ranks=self.ranks[:, block],
                returns=self.returns[:, block],
                reasons=self.reasons[block],
                lengths=self.lengths[block],
                measures={name: values[block] for name, values in self.measures.items()},
                forfeits=[],
                decisions=decisions,
                named=self.named[block],
                action_hashes=None if self.action_hashes is None else self.action_hashes[:, block],
            )
            for block, decisions in zip(blocks, _split_decisions(self.decisions, blocks), strict=True)
        ]


def _split_decisions(decisions: Sequence[Decision], blocks: Sequence[NDArray[np.int64]]) -> list[list[Decision]]:
    """Return, for each block of game indices, one merged `Decision` per role, with games indexed within the block."""
    block_of_game, index_in_block = np.zeros((2, sum(map(len, blocks))), np.uint16)
    for block_index, block in enumerate(blocks):
        block_of_game[block] = block_index
        index_in_block[block] = np.arange(len(block))
    decisions_by_block: list[list[Decision]] = [[] for _ in blocks]
    for role in dict.fromkeys(decision.role for decision in decisions):
        games, flat_actions = concatenate_decisions(decisions, role)
        order = block_of_game[games].argsort(kind="stable")
        boundaries = np.bincount(block_of_game[games], minlength=len(blocks)).cumsum()[:-1]
        for block_decisions, indices in zip(decisions_by_block, np.split(order, boundaries), strict=True):
            block_games = index_in_block[games[indices]].astype(np.int64)
            block_decisions.append(Decision(role, block_games, flat_actions[indices], in_opening=False))
    return decisions_by_block


def concatenate_decisions(decisions: Sequence[Decision], role: str) -> tuple[NDArray[np.int64], FlatActions]:
    """Return the game index and the action of every move of `role`, in order."""
    role_decisions = [decision for decision in decisions if decision.role == role]
    games = np.concatenate([decision.games for decision in role_decisions])
    return games, np.concatenate([decision.flat_actions for decision in role_decisions])


def compute_reasons(ending: Ending, hit_move_limit: NDArray[np.bool_]) -> NDArray[np.object_]:
    """Return why each game ended, shape `[B]`: `MOVE_LIMIT` where `hit_move_limit`, else the game's own reason."""
    reasons = np.array([DEFAULT_REASON] * len(hit_move_limit) if ending.reasons is None else ending.reasons, object)
    reasons[hit_move_limit] = MOVE_LIMIT
    return reasons


def mask_forfeits(forfeits: Sequence[Forfeit], side_count: int, game_count: int) -> NDArray[np.bool_]:
    """Return whether each player forfeited each game, shape `[side_count, game_count]`. Extras count for the last."""
    forfeited = np.zeros((side_count, game_count), np.bool_)
    for forfeit in forfeits:
        forfeited[min(forfeit.player_index, side_count - 1), forfeit.games] = True
    return forfeited

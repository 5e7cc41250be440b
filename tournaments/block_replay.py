"""Select one game of a played block, and replay it from its action log."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError
from arena.game import OUTCOMES
from arena.runtime.action_log import ActionLog
from arena.runtime.forfeit_kinds import classify_cause
from arena.runtime.game_config import GameConfig, GameProperties
from arena.runtime.match_result import FORFEIT, MOVE_LIMIT
from arena.runtime.ranks import compute_results
from arena.runtime.recording import Recording, record_replay
from arena.runtime.scoring import ReturnSummary
from arena.tournaments.blocks import MAX_REASON_LENGTH, Block, BlockResult
from arena.tournaments.execution.block_worker import make_stage_key
from arena.tournaments.results.queries import require_config
from arena.tournaments.results.store import LadderStore
from arena.tournaments.settings import GameSelection
from arena.tournaments.tournament_config import load_game_config

_RETURN_TOLERANCE = 1e-9  # Relative to the largest reward.


class GameFilter(NamedTuple):
    """The conditions that select a game of a block.

    Attributes:
        round_index: The round. If None, any round in a search by loser or forfeiter, and otherwise the first.
        rotation: The index of the side that the block's first entrant has. A search ignores it.
        loser: The entrant that must have finished behind another.
        forfeiter: The entrant that must have forfeited the game.
        rivals: If it has any entrants but `loser`, one of those must have finished ahead of `loser`.
    """

    round_index: int | None = None
    rotation: int = 0
    loser: str | None = None
    forfeiter: str | None = None
    rivals: Collection[str] = ()

    def find_game_index(self, block: Block, result: BlockResult) -> int | None:
        """Return the index in `result` of the matching game with the lowest round, or None."""
        game_indices = np.arange(result.game_count)
        rotations, round_offsets = np.divmod(game_indices, block.size)
        is_search = self.loser is not None or self.forfeiter is not None
        is_match = np.full(len(game_indices), True) if is_search else rotations == self.rotation
        if self.round_index is not None or not is_search:
            is_match &= round_offsets == (0 if self.round_index is None else self.round_index - block.rounds.start)
        if self.loser is not None:
            is_match &= self._mask_losses(block, result)
        if self.forfeiter is not None:
            forfeits = (forfeit for forfeit in result.forfeits if block.names[forfeit.player_index] == self.forfeiter)
            is_match &= np.isin(game_indices, [index for forfeit in forfeits for index in forfeit.games])
        matches = np.flatnonzero(is_match).tolist()
        return min(matches, key=lambda index: (round_offsets[index], rotations[index]), default=None)

    def _mask_losses(self, block: Block, result: BlockResult) -> NDArray[np.bool_]:
        last_seat = len(result.ranks) - 1  # An extra role is on that side.
        seats = {min(index, last_seat) for index, name in enumerate(block.names) if name == self.loser}
        other_seats = [seat for seat in range(last_seat + 1) if seat not in seats]
        rival_seats = [seat for seat in other_seats if block.names[seat] in self.rivals] or other_seats
        is_loss: NDArray[np.bool_] = result.ranks[list(seats)].max(axis=0) > result.ranks[rival_seats].min(axis=0)
        return is_loss


class BlockGame(NamedTuple):
    """One game of a played block.

    Attributes:
        block: Its `names` include any extra roles.
        game_index: The game's index in `result`.
        length: The game's number of moves.
        summary: The summary of the games that determine the cost of a forfeit and the ranking criterion.
    """

    block: Block
    result: BlockResult
    game_index: int
    action_log: ActionLog
    length: int
    summary: ReturnSummary

    @property
    def rotation(self) -> int:
        """The index of the side that the block's first entrant has."""
        return self.game_index // self.block.size

    @property
    def round_index(self) -> int:
        return self.block.rounds[self.game_index % self.block.size]

    @property
    def reason(self) -> str:
        return self.result.reason_names[int(self.result.reasons[self.game_index])]

    @property
    def ranks(self) -> tuple[int, ...]:
        """By side."""
        return tuple(self.select_by_side(self.result.ranks).tolist())

    def select_by_side[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Return this game's column of `values`, shape `[side_count, game_count]` by entrant, reordered by side."""
        return np.roll(values[:, self.game_index], self.rotation)


class Replay(NamedTuple):
    """A replayed game, and a description of how its ending differs from the stored result, or None."""

    recording: Recording
    mismatch: str | None


def open_for_replay(store: LadderStore, selection: GameSelection) -> GameConfig:
    """Return the ladder's game.

    Raises:
        ArenaError: If the game is not reproducible, has changed, or is user code that `selection` does not name.
    """
    config = require_config(store)
    if not config.properties.is_reproducible:
        raise ArenaError(
            f"{config.game_name} does not repeat from a seed, so its games cannot be replayed from their actions. "
            "`arena watch` plays a new one"
        )
    return load_game_config(config, selection, store.directory)


def replay_game(game_config: GameConfig, seed: int, block_game: BlockGame, pictures: bool = False) -> Replay:
    """Replay a game from its action log, and compare its ending with the block's result.

    Args:
        game_config: The game as the tournament played it.
        seed: The tournament's seed.
        block_game: The game to replay.
        pictures: Whether to draw images now. Otherwise `Recording.with_pictures` draws them on demand.
    """
    game = game_config.game
    block = block_game.block
    properties = _resolve_scoring(game_config.properties, block_game.summary)
    game_config = dataclasses.replace(game_config, properties=properties)
    rng_key = make_stage_key(seed, block.stage)
    recording = record_replay(
        game_config, block_game.action_log, block_game.length, rng_key, block_game.round_index, pictures
    )
    entrant_indices = [game.get_player_index(role, block_game.rotation) for role in game.roles]
    recording = dataclasses.replace(recording, names=[block.names[index] for index in entrant_indices])
    stored_returns = None
    if block_game.result.returns is not None:
        block_returns = block_game.result.compute_final_returns(
            block_game.summary, properties, symmetric=game.symmetric
        )
        stored_returns = block_game.select_by_side(block_returns)
    if _reaches_stored_forfeit(recording, block_game):
        recording = _apply_stored_forfeit(recording, block_game, stored_returns)
    if not pictures:
        recording = dataclasses.replace(
            recording, with_pictures=lambda: replay_game(game_config, seed, block_game, pictures=True).recording
        )
    return Replay(recording, _describe_mismatch(recording, block_game, stored_returns))


def _resolve_scoring(properties: GameProperties, summary: ReturnSummary) -> GameProperties:
    """Return `properties` with the ranking criterion that the games of `summary` imply."""
    properties = properties.model_copy(update={"scored_by": summary.get_scored_by(properties)})
    if summary.names_results and properties.scored_by_source == "sample":
        # The replay of one unfinished game must not overrule the results that other games named.
        properties = properties.model_copy(update={"scored_by_source": "option"})
    return properties


def _reaches_stored_forfeit(recording: Recording, block_game: BlockGame) -> bool:
    """Return whether the stored game is a forfeit, and its replay ends as that of a forfeit must."""
    if block_game.reason != FORFEIT or len(recording.frames) - 1 != block_game.length:
        return False
    is_abandoned = block_game.result.mask_abandoned()[block_game.game_index]
    return recording.reason == (MOVE_LIMIT if is_abandoned else FORFEIT)


def _apply_stored_forfeit(
    recording: Recording, block_game: BlockGame, stored_returns: NDArray[np.float64] | None
) -> Recording:
    """Return `recording` with the stored result and causes of its forfeit, which the actions alone do not give."""
    result = block_game.result
    forfeits = [forfeit for forfeit in result.forfeits if block_game.game_index in forfeit.games]
    causes = "".join(f"; {block_game.block.names[forfeit.player_index]}: {forfeit.cause}" for forfeit in forfeits)
    game = recording.game
    entry_roles = {
        game.get_player_index(game.get_controlled_roles(entry_role)[0], block_game.rotation): entry_role
        for entry_role in game.entry_roles
    }
    returns = recording.returns
    if returns and stored_returns is not None:
        # The replay verifies the return of a side that finished the game. The others depend on the whole ladder.
        has_forfeited = block_game.select_by_side(result.mask_forfeits())
        returns = tuple(np.where(~has_forfeited & recording.played_on, returns, stored_returns).tolist())
    return dataclasses.replace(
        recording,
        reason=FORFEIT,
        ranks=block_game.ranks,
        returns=returns,
        caption=f"round {block_game.round_index}{causes}",
        forfeits={entry_roles[forfeit.player_index]: classify_cause(forfeit.cause) for forfeit in forfeits},
    )


def _describe_mismatch(
    recording: Recording, block_game: BlockGame, stored_returns: NDArray[np.float64] | None
) -> str | None:
    max_reward = max((abs(reward) for rewards in recording.rewards for reward in rewards.values()), default=0)
    returns_match = (
        not recording.returns
        or stored_returns is None
        or np.allclose(recording.returns, stored_returns, atol=_RETURN_TOLERANCE * max_reward)
    )
    replayed_ending = (len(recording.frames) - 1, recording.reason[:MAX_REASON_LENGTH], recording.ranks)
    if returns_match and replayed_ending == (block_game.length, block_game.reason, block_game.ranks):
        return None
    result = compute_results(np.array(block_game.ranks, np.int8)[:, None])[0, 0]
    return (
        f"the replay differs from the stored result, a {OUTCOMES[result]} for "
        f"{recording.names[0]} by {block_game.reason} after {block_game.length} moves: the game has changed since"
    )

"""Export one player's transitions in a ladder's stored games, as arrays for offline learning."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.errors import ArenaError, make_unknown_name_error
from arena.file_io import check_overwrite, open_atomically
from arena.runtime.action_codecs import FlatActions
from arena.runtime.action_log import ActionLog, ReplayPlayer
from arena.runtime.game_config import GameConfig
from arena.runtime.match_result import FORFEIT, MOVE_LIMIT
from arena.runtime.match_runner import MatchRunner
from arena.runtime.ranks import compute_results
from arena.runtime.space_encoder import SpaceEncoder
from arena.tournaments.block_replay import open_for_replay
from arena.tournaments.execution.block_worker import make_stage_key
from arena.tournaments.results.queries import require_config
from arena.tournaments.results.store import LadderStore, StoredBlock
from arena.tournaments.results.summaries import LadderSummaries
from arena.tournaments.settings import GameSelection
from arena.view import View

_MAX_BYTES = 4 << 30
_STAGE_COUNT = 7  # The round robin, and the six stages of a knockout of 64.
_MISMATCH_MESSAGE = "a replayed game differs from the stored one: the game has changed since"

type TransitionArrays = dict[str, NDArray[Any]]
"""The arrays of the .npz file, by name. Each has one row per decision."""


def write_transitions(
    folder: str | os.PathLike[str],
    player: str,
    to: str | os.PathLike[str],
    *,
    force: bool = False,
    **game_selection: object,
) -> TransitionArrays:
    """Write one row for each decision of a player in its stored games. No player's code runs.

    Args:
        folder: The ladder directory.
        player: The name of an entrant.
        to: The output file, with the suffix .npz.
        force: Whether to overwrite an existing file.
        **game_selection: `game`, `set` and `sides`. A game that is user code must be named again.

    Returns:
        The arrays that were written, ordered by game, role and move. With `N` decisions: `observations`
        `[N, *observation_shape]`; `actions` `[N]` or `[N, action_size]`; `masks` `[N, action_count]`; and `rewards`,
        `dones`, `outcomes`, `games`, `roles` and `moves`, each `[N]`.

    Raises:
        ArenaError: If `to` exists or has another suffix, `player` is unknown or made no decision, the arrays would be
            over 4 GB, or a replayed game differs from its stored result.
    """
    path = Path(to)
    if path.suffix.lower() != ".npz":
        raise ArenaError(f"a player's games are written to a .npz file, not to {path.name}")
    check_overwrite(path, force)
    with LadderStore.open(Path(folder)) as store:
        game_config = open_for_replay(store, GameSelection.from_mapping(game_selection))
        entrants = store.list_players()
        if player not in entrants:
            raise make_unknown_name_error("player", player, entrants)
        history = _PlayerHistory(store, game_config, player, entrants[player].entry_role)
        history.check_size(game_config)
        try:
            arrays = history.collect_transitions(game_config)
        except ArenaError:  # Games that share mutable state also differ from their stored results when batched.
            if game_config.game.independent or game_config.is_sequential:
                raise
            arrays = history.collect_transitions(game_config.make_sequential())
    if not arrays:
        raise ArenaError(f"{folder} holds no decision of {player}")
    arrays["rewards"] = _downcast_rewards(arrays["rewards"])
    with open_atomically(path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    return arrays


@dataclass(frozen=True)
class _GameBatch:
    """Stored games of one block, in all of which the player had the same entry role. Arrays are `[game_count]`.

    Attributes:
        outcomes: +1 if the player won alone, 0 if it shared the first rank, and otherwise -1.
        is_finished: Whether the game ended by its own rules, not by a forfeit or the move limit.
        forfeit_returns: The player's return if it forfeited the game, and otherwise NaN.
        forfeit_ends_game: Whether a forfeit in this block ended its game at once.
    """

    entry_role: str
    rng_key: int
    round_indices: Sequence[int]
    action_logs: Sequence[ActionLog]
    lengths: NDArray[np.int64]
    outcomes: NDArray[np.int8]
    is_finished: NDArray[np.bool_]
    forfeit_returns: NDArray[np.float64]
    forfeit_ends_game: bool


class _PlayerHistory:
    """The stored blocks of one entrant, in the round robin and in any knockout."""

    def __init__(self, store: LadderStore, game_config: GameConfig, name: str, entry_role: str) -> None:
        self._store = store
        self._config = require_config(store)
        self._summaries = LadderSummaries(store, self._config)
        self._name = name
        self._entry_role = entry_role
        required_names = [] if entry_role in game_config.game.extras else [name]  # An extra role plays in every block.
        self._blocks = [
            stored
            for stage in range(_STAGE_COUNT)
            for stored in store.read_blocks(game_config.games_per_round, stage, only=required_names)
        ]

    def check_size(self, game_config: GameConfig) -> None:
        """Raise ArenaError if the observations and masks would exceed `_MAX_BYTES`."""
        game = game_config.game
        encoding = game.resolve_encoding(game_config.rules, game.resolve_role(self._entry_role))
        encoder = SpaceEncoder(game, game_config.rules, self._entry_role, encoding)
        move_count = sum(
            int(stored.result.lengths.sum()) for stored in self._blocks if stored.result.lengths is not None
        )
        byte_count = move_count * (encoder.io_spec.input_size * encoder.dtype.itemsize + encoder.io_spec.output_size)
        if byte_count > _MAX_BYTES:
            raise ArenaError(
                f"the games of {self._name} take {byte_count / 2**30:,.1f} GB, over the limit of {_MAX_BYTES >> 30} GB"
            )

    def collect_transitions(self, game_config: GameConfig) -> TransitionArrays:
        arrays: TransitionArrays = {}
        game_count = 0
        for stored in self._blocks:
            for batch in self._split_block(game_config, stored):
                _extend_arrays(arrays, _TransitionRecorder(game_config, batch).record(first_game_index=game_count))
                game_count += len(batch.round_indices)
        return arrays

    def _split_block(self, game_config: GameConfig, stored: StoredBlock) -> Iterator[_GameBatch]:
        """Yield the block's games in batches, each within one seat and one rotation."""
        game = game_config.game
        block = stored.block
        result = stored.result
        action_logs, lengths = self._store.read_action_logs(stored, self._config.roles)
        is_finished = ~np.isin(np.array(result.reason_names)[result.reasons], [FORFEIT, MOVE_LIMIT])
        # An extra role is on the last side.
        seats = [seat for seat, name in enumerate(block.names) if name == self._name] or [game.side_count - 1]
        outcomes = compute_results(result.ranks)
        forfeit_returns = self._compute_forfeit_returns(game_config, stored)
        forfeit_ends_game = bool(result.mask_abandoned().any())
        batch_size = 1 if game_config.is_sequential else game.at_once
        offsets = range(0, block.size, batch_size)
        for seat, rotation, offset in itertools.product(seats, range(game_config.games_per_round), offsets):
            round_indices = block.rounds[offset : offset + batch_size]
            first_index = rotation * block.size + offset
            games = slice(first_index, first_index + len(round_indices))
            yield _GameBatch(
                entry_role=game.entry_roles[(seat + rotation) % game.side_count]
                if game.symmetric
                else self._entry_role,
                rng_key=make_stage_key(self._config.seed, block.stage),
                round_indices=round_indices,
                action_logs=action_logs[games],
                lengths=np.array(lengths[games]),
                outcomes=outcomes[seat, games],
                is_finished=is_finished[games],
                forfeit_returns=forfeit_returns[seat, games],
                forfeit_ends_game=forfeit_ends_game,
            )

    def _compute_forfeit_returns(self, game_config: GameConfig, stored: StoredBlock) -> NDArray[np.float64]:
        result = stored.result
        if not result.forfeits or result.returns is None or self._entry_role in game_config.game.extras:
            return np.full(result.ranks.shape, np.nan)
        summary = self._summaries.get_summary(stored.block)
        returns = result.compute_final_returns(summary, self._config.properties, symmetric=self._config.symmetric)
        return np.where(result.mask_forfeits(), returns, np.nan)


class _Decisions(NamedTuple):
    """Some decisions, one per row. `roles` indexes the entry role's roles, and `games` the games of the batch."""

    observations: NDArray[Any]
    actions: FlatActions
    masks: NDArray[np.bool_]
    games: NDArray[np.int64]
    roles: NDArray[np.int64]
    moves: NDArray[np.int64]


class _TransitionRecorder:
    """Replays one `_GameBatch`, and records the decisions of its entry role."""

    def __init__(self, game_config: GameConfig, batch: _GameBatch) -> None:
        game = game_config.game
        self._game_config = game_config
        self._batch = batch
        self._roles = game.get_controlled_roles(batch.entry_role)
        self._encoding = game.resolve_encoding(game_config.rules, self._roles[0])
        self._encoder = SpaceEncoder(game, game_config.rules, batch.entry_role, self._encoding)
        self._decisions: list[_Decisions] = []
        self._move_index = 0
        self._opening_lengths = game_config.get_opening_lengths(batch.round_indices)

    def record(self, first_game_index: int) -> TransitionArrays:
        """Return the transitions, or {} if there are none. Raises ArenaError if a game differs from the stored one."""
        batch = self._batch
        runner = self._create_runner()
        cumulative_rewards = np.zeros((batch.lengths.max() + 1, len(self._roles), len(batch.round_indices)))
        for step in filter(None, runner):
            active_games = np.flatnonzero(batch.lengths > self._move_index)
            self._move_index += 1
            is_too_long = self._move_index == len(cumulative_rewards)
            if is_too_long or any(len(rewards) != len(active_games) for rewards in step.rewards.values()):
                raise ArenaError(_MISMATCH_MESSAGE)
            cumulative_rewards[self._move_index] = cumulative_rewards[self._move_index - 1]
            for role_index, role in enumerate(self._roles):
                cumulative_rewards[self._move_index, role_index, active_games] += step.rewards.get(role, 0)
        outcomes = compute_results(runner.result.ranks)[self._game_config.game.get_side_index(self._roles[0])]
        if (outcomes != batch.outcomes)[batch.is_finished].any():
            raise ArenaError(_MISMATCH_MESSAGE)
        return self._build_transitions(cumulative_rewards, first_game_index) if self._decisions else {}

    def _create_runner(self) -> MatchRunner:
        batch = self._batch
        game_config = self._game_config.remove_opening()  # The action logs include the opening.
        game = game_config.game
        if batch.forfeit_ends_game:  # Before format 4, every forfeit did, regardless of the ladder's properties.
            properties = game_config.properties.model_copy(update={"scored_by": "result", "scored_by_source": "game"})
            game_config = dataclasses.replace(game_config, properties=properties)
        encodings = dict.fromkeys(self._roles, self._encoding)
        player = ReplayPlayer(game, game_config.rules, batch.action_logs, encodings, self._record_decisions)
        players = [player] * len(game.entry_roles)
        runner = MatchRunner(game_config, players, batch.rng_key, batch.round_indices, games_per_round=1)
        runner.tracked_batch.batch.enable_rewards(encodings)
        return runner

    def _record_decisions(self, view: View, actions: FlatActions, has_action: NDArray[np.bool_]) -> None:
        has_action = has_action & (self._opening_lengths[view.slot] <= self._move_index)
        if not has_action.any():
            return
        io_spec = self._encoder.io_spec
        observations, masks = self._encoder.encode_view(view)
        if masks is None:
            action_count = sum(io_spec.action_counts) if actions.ndim == 1 else 0
            masks = np.ones((len(actions), action_count), np.bool_)
        decisions = _Decisions(
            observations=observations.reshape(-1, *io_spec.shape),
            actions=actions,
            masks=masks,
            games=view.slot,
            roles=np.full(len(actions), self._roles.index(view.role)),
            moves=np.full(len(actions), self._move_index),
        )
        self._decisions.append(_Decisions._make(column.compress(has_action, axis=0) for column in decisions))

    def _build_transitions(self, cumulative_rewards: NDArray[np.float64], first_game_index: int) -> TransitionArrays:
        """Sort the decisions by game and role, and give each all its role's rewards until that role's next decision.

        The last reward of a forfeited game is adjusted so that the player's return equals that of the forfeit.

        Args:
            cumulative_rewards: The sum of the rewards before each move, shape `[max_length + 1, roles, games]`.
            first_game_index: The value of `games` for the first game of the batch.
        """
        decisions = _Decisions._make(map(np.concatenate, zip(*self._decisions, strict=True)))
        order = np.lexsort((decisions.roles, decisions.games))
        decisions = _Decisions._make(column.take(order, axis=0) for column in decisions)
        games = decisions.games
        roles = decisions.roles
        is_last_of_game = np.append(np.diff(games) != 0, True)
        dones = is_last_of_game | np.append(np.diff(roles) != 0, True)
        next_moves = np.where(dones, self._batch.lengths[games], np.roll(decisions.moves, -1))
        rewards = cumulative_rewards[next_moves, roles, games] - cumulative_rewards[decisions.moves, roles, games]
        forfeit_returns = self._batch.forfeit_returns[games]
        is_adjusted = is_last_of_game & ~np.isnan(forfeit_returns)
        replayed_returns = cumulative_rewards[-1].sum(axis=0)
        rewards[is_adjusted] += forfeit_returns[is_adjusted] - replayed_returns[games[is_adjusted]]
        return {
            "observations": decisions.observations,
            "actions": decisions.actions,
            "masks": decisions.masks,
            "games": games + first_game_index,
            "roles": roles,
            "moves": decisions.moves,
            "rewards": rewards,
            "dones": dones,
            "outcomes": self._batch.outcomes[games],
        }


def _downcast_rewards(rewards: NDArray[np.float64]) -> NDArray[np.floating]:
    """Return `rewards` as float32, unless one of them is outside that type's range."""
    limits = np.finfo(np.float32)
    magnitudes = np.abs(rewards[rewards != 0])
    return rewards.astype(np.float32) if ((limits.tiny <= magnitudes) & (magnitudes <= limits.max)).all() else rewards


def _extend_arrays(arrays: TransitionArrays, new_rows: TransitionArrays) -> None:
    """Append `new_rows` by resizing in place. Concatenating at the end would double the peak memory."""
    for name, rows in new_rows.items():
        if name not in arrays:
            arrays[name] = rows.copy()
        else:
            arrays[name].resize((len(arrays[name]) + len(rows), *rows.shape[1:]), refcheck=False)
            arrays[name][-len(rows) :] = rows

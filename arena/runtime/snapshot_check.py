"""Verify that the snapshots of a user's game are complete, independent of the real game, and free of its future."""

from typing import NamedTuple

import numpy as np

from arena.chance import derive_key, preserve_global_rng, uniform
from arena.game import Batch, Game
from arena.runtime.action_codecs import make_action_codec
from arena.runtime.independence import are_close
from arena.runtime.pytree import copy_readonly, strip_objects
from arena.runtime.snapshots import restore_batch
from arena.settings import Settings
from arena.type_aliases import ArrayTree
from arena.user_code.tracebacks import describe_game_error
from arena.view import RoleEncoding

_MOVE_COUNT = 16
_SEED_COUNT = 4
_SLOTS = np.zeros(1, np.int64)
_RNG_KEY = derive_key("snapshot check")


class _Trace(NamedTuple):
    """By role, the observations and masks before each move of one game, and the rewards of each move."""

    views: list[ArrayTree]
    rewards: list[ArrayTree]


def check_snapshots(game: Game, rules: Settings) -> str:
    """Play a few short games, and return why the snapshots of `game` are unsafe, or "" if no reason was found."""
    with preserve_global_rng():
        try:
            return _SnapshotCheck(game, rules).find_fault()
        except Exception as error:
            return f"copying it failed: {describe_game_error(error)}"


class _SnapshotCheck:
    def __init__(self, game: Game, rules: Settings) -> None:
        self._game = game
        self._rules = rules
        self._codecs = {
            role: make_action_codec(game.get_action_space(rules, role, RoleEncoding())) for role in game.roles
        }

    def find_fault(self) -> str:
        expected = self._play_game(self._start_game(0))
        is_reproducible = are_close(self._play_game(self._start_game(0)), expected)
        batch = self._start_game(0)
        actual = _Trace([], [])
        for move_index in range(_MOVE_COUNT):
            views = self._observe(batch)
            copy = self._copy_game(batch)
            if not are_close(self._observe(copy), views):
                return f"a copy made after {move_index} moves gave other observations or masks than the game"
            self._make_move(copy, move_index, _Trace([], []))
            if self._make_move(batch, move_index, actual):
                break
        if not is_reproducible:
            return ""
        if not are_close(actual, expected):
            return "a copy changes the real game. Keep the state and the random generator on the instance"
        # Copies with one random stream must agree, if the games that they copy look the same.
        expected_start, expected = self._play_copy(0)
        outcomes = map(self._play_copy, range(1, _SEED_COUNT))
        if any(are_close(start, expected_start) and not are_close(trace, expected) for start, trace in outcomes):
            return (
                "a copy would reveal its future chance events. "
                "Draw each from a random generator when it happens, and keep no seed in the state"
            )
        return ""

    def _start_game(self, episode_index: int) -> Batch:
        batch = self._game.open(self._rules, 1)
        batch.start(_SLOTS, np.array([episode_index]), _RNG_KEY)
        return batch

    def _copy_game(self, batch: Batch) -> Batch:
        return restore_batch(self._game, self._rules, batch.get_state(_SLOTS), np.zeros(1, np.uint64))

    def _play_copy(self, episode_index: int) -> tuple[ArrayTree, _Trace]:
        """Return all that the roles to move are given at the start of a game, and the trace of a copy of it."""
        batch = self._start_game(episode_index)
        infos = [
            strip_objects(batch.view(role, RoleEncoding(), _SLOTS).info) for role in self._list_acting_roles(batch)
        ]
        return (self._observe(batch), infos), self._play_game(self._copy_game(batch))

    def _play_game(self, batch: Batch) -> _Trace:
        trace = _Trace([], [])
        for move_index in range(_MOVE_COUNT):
            if self._make_move(batch, move_index, trace):
                break
        return trace

    def _list_acting_roles(self, batch: Batch) -> list[str]:
        return [role for role in self._game.roles if len(batch.to_move(role, _SLOTS))]

    def _observe(self, batch: Batch) -> ArrayTree:
        views = {role: batch.view(role, RoleEncoding(), _SLOTS) for role in self._list_acting_roles(batch)}
        return copy_readonly({role: (view.observation, view.action_mask) for role, view in views.items()})

    def _make_move(self, batch: Batch, move_index: int, trace: _Trace) -> bool:
        """Make a random move that depends only on `move_index` and the masks. Return whether the game has ended."""
        trace.views.append(self._observe(batch))
        for role in self._list_acting_roles(batch):
            codec = self._codecs[role]
            samples = uniform(derive_key(role), move_index)
            flat_actions = codec.sample_actions(samples, batch.get_action_masks(role, _SLOTS))
            batch.command(role, codec.unflatten_actions(flat_actions), _SLOTS)
        step = batch.advance(_SLOTS)
        trace.rewards.append(copy_readonly(step.rewards))
        return bool(len(step.ended))

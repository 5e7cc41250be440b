"""Verify that the games of a batch share no state, by replaying some of them alone."""

import itertools
import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from arena.chance import preserve_global_rng
from arena.errors import ArenaError
from arena.game import Batch, Ending, Game, Slots, Step
from arena.runtime.game_config import GameConfig
from arena.runtime.pytree import copy_readonly, index_tree
from arena.runtime.ranks import get_named_keys
from arena.settings import Settings
from arena.type_aliases import Action, ActionMask, ArrayTree
from arena.view import RoleEncoding, View

_BATCH_RECORDED_GAMES = 16
_BATCH_MIN_REPLAYS = 3
_BATCH_MIN_REPLAYED_MOVES = 128  # A short game is cheap, so more than the minimum are replayed.
_STREAM_RECORDED_GAMES = 4
_STREAM_MOVES_PER_REPLAYED_MOVE = 8
_MIN_CONFIRMATION_REPLAYS = 8
_MAX_CONFIRMATION_REPLAYS = 256
_CONFIRMATION_MOVES = 4096
_TOLERANCE = 1e-5  # Relative. Vectorized arithmetic can round differently at another batch size.
_FIRST_SLOT: Slots = np.zeros(1, np.int64)


class SharedStateError(ArenaError):
    """A game of a batch differs from its replay alone, or the batch raised an exception."""

    @classmethod
    def from_game(cls, game: Game) -> SharedStateError:
        """Return the error for a caller that cannot fall back to one game at a time."""
        return cls(
            f"instances of {game.name} share mutable state, so they cannot be batched: a game differs when it is "
            "replayed alone. Keep the state and a seeded random generator on the instance; or declare "
            'metadata["independent"] = False and use one game (--games 1, or num_envs=1)'
        )


def retry_sequentially[T](game_config: GameConfig, run_fn: Callable[[GameConfig], T]) -> T:
    """Return `run_fn(game_config)`. If it raises `SharedStateError`, call it again with one game at a time."""
    try:
        return run_fn(game_config)
    except SharedStateError:
        pass
    return run_fn(game_config.make_sequential())


class _RecordedCall(NamedTuple):
    """One call to a batch. Every array in `values` has a row for each of `slots`."""

    method: Literal["view", "view_inner", "command", "advance", "ending"]
    slots: Slots
    values: ArrayTree
    role: str = ""
    kinds: RoleEncoding = RoleEncoding()


class Mismatch(NamedTuple):
    """The first difference in a replay: the index of the recorded call, and the pickled value that the replay gave."""

    call_index: int
    value: bytes


class GameLog:
    """The actions, observations, masks, rewards and results of some games of a batch."""

    def __init__(
        self,
        game: Game,
        rules: Settings,
        size: int,
        slots: Slots,
        episode_indices: NDArray[np.int64],
        rng_key: int,
        reward_encodings: Mapping[str, RoleEncoding],
    ) -> None:
        """Record the games that have just started in `slots`. `reward_encodings` is as for `Batch.enable_rewards`."""
        self._game = game
        self._rules = rules
        self._rng_key = rng_key
        self._reward_encodings = reward_encodings
        self._episode_index_by_slot = dict(zip(slots.tolist(), episode_indices.tolist(), strict=True))
        self._calls: list[_RecordedCall] = []
        self.move_counts = np.zeros(size, np.int64)
        self._last_rewards = np.zeros(size)  # Of the first role.
        self.is_recorded = np.zeros(size, np.bool_)
        self.is_recorded[slots] = True

    def record_view(self, role: str, kinds: RoleEncoding, slots: Slots, view: View, *, inner: bool) -> None:
        """Record what a role acts on. Infos are left out, since they may hold timings or an instance's identity."""
        if len(rows := self._find_rows(slots)):
            values = index_tree((view.observation, view.action_mask), rows)  # Indexing with an array copies.
            self._calls.append(_RecordedCall("view_inner" if inner else "view", slots[rows], values, role, kinds))

    def record_command(self, role: str, actions: Action, slots: Slots) -> None:
        """Record a role's actions."""
        if len(rows := self._find_rows(slots)):
            self._calls.append(_RecordedCall("command", slots[rows], index_tree(copy_readonly(actions), rows), role))

    def record_step(self, slots: Slots, step: Step) -> None:
        """Record the rewards of one move, and which games it ended."""
        if len(rows := self._find_rows(slots)):
            self.move_counts[slots[rows]] += 1
            values = self._tabulate_step(step, slots)[rows]
            self._last_rewards[slots[rows]] = values[:, 0]
            self._calls.append(_RecordedCall("advance", slots[rows], values))

    def record_ending(self, slots: Slots, ending: Ending) -> None:
        """Record the results that the game names."""
        if len(rows := self._find_rows(slots)):
            self._calls.append(_RecordedCall("ending", slots[rows], self._tabulate_ending(ending, len(slots))[rows]))

    def verify_batch(self) -> None:
        """Replay the recorded games, longest first, up to a fixed budget, and one for each sign of the last reward.

        Raises:
            SharedStateError: A replay differs.
        """
        slots = list(self._episode_index_by_slot)
        # Alternate between the ends of the batch, which hold different rotations and are stepped first and last.
        alternating = dict.fromkeys(itertools.chain.from_iterable(zip(reversed(slots), slots, strict=True)))
        replayed_moves = 0
        replayed_outcomes = set()
        with preserve_global_rng():
            for count, slot in enumerate(sorted(alternating, key=lambda slot: -self.move_counts[slot])):
                outcome = np.sign(self._last_rewards[slot])
                is_budget_spent = count >= _BATCH_MIN_REPLAYS and replayed_moves >= _BATCH_MIN_REPLAYED_MOVES
                if is_budget_spent and outcome in replayed_outcomes:
                    continue
                if self.find_mismatch(slot):
                    raise SharedStateError.from_game(self._game)
                replayed_moves += self.move_counts[slot]
                replayed_outcomes.add(outcome)

    def find_mismatch(self, slot: int, *, compare_observations: bool = True) -> Mismatch | None:
        """Replay the game of `slot` in a new batch of one, and return its first difference from the log."""
        batch = self._game.open(self._rules, 1)
        if self._reward_encodings:
            batch.enable_rewards(self._reward_encodings)
        mismatch = self.replay(slot, batch, compare_observations=compare_observations)
        batch.release(_FIRST_SLOT)
        return mismatch

    def replay(self, slot: int, batch: Batch, *, compare_observations: bool = True) -> Mismatch | None:
        """Replay the game of `slot` in slot 0 of `batch`, up to its first difference from the log."""
        batch.start(_FIRST_SLOT, np.array([self._episode_index_by_slot[slot]]), self._rng_key)
        for index, call in enumerate(self._calls):
            if not len(rows := np.flatnonzero(call.slots == slot)):
                continue
            expected = index_tree(call.values, rows)
            try:
                actual = self._repeat_call(batch, call, expected)
            except Exception as error:  # The recorded call raised nothing.
                return Mismatch(index, repr(error).encode())
            if call.method.startswith("view") and actual:
                observation, masks = expected
                if actual[1] is None and _allows_everything(masks):  # Filled in because another game had a mask.
                    masks = None
                expected = (observation, masks) if compare_observations else masks
                actual = actual if compare_observations else actual[1]
            if call.method != "command" and not are_close(expected, actual):
                return Mismatch(index, pickle.dumps(actual))
        return None

    def _repeat_call(self, batch: Batch, call: _RecordedCall, values: ArrayTree) -> ArrayTree:
        match call.method:
            case "command":
                return batch.command(call.role, values, _FIRST_SLOT)
            case "advance":
                return self._tabulate_step(batch.advance(_FIRST_SLOT), _FIRST_SLOT)
            case "ending":
                return self._tabulate_ending(batch.ending(_FIRST_SLOT), 1)
        if not len(batch.to_move(call.role, _FIRST_SLOT)):
            return ()
        seen = getattr(batch, call.method)(call.role, call.kinds, _FIRST_SLOT)
        return copy_readonly((seen.observation, seen.action_mask))

    def _find_rows(self, slots: Slots) -> NDArray[np.intp]:
        return self.is_recorded[slots].nonzero()[0]

    def _tabulate_step(self, step: Step, slots: Slots) -> NDArray[np.float64]:
        """Return each role's reward and then whether the game ended, shape `[len(slots), role_count + 1]`."""
        table = np.zeros((len(slots), len(self._game.roles) + 1))
        for column, role in enumerate(self._game.roles):
            table[:, column] = step.rewards.get(role, 0)
        table[slots.searchsorted(step.ended), -1] = 1
        return table

    def _tabulate_ending(self, ending: Ending, game_count: int) -> NDArray[np.float64]:
        """Return the order of the sides that the game names, or NaN, shape `[game_count, side_count]`."""
        keys = get_named_keys(ending, self._game.side_count)
        return np.full((game_count, self._game.side_count), np.nan) if keys is None else keys.T


def choose_recorded_games(game_count: int, limit: int = _BATCH_RECORDED_GAMES) -> NDArray[np.int64]:
    """Return at most `limit` evenly spaced indices below `game_count`, including the first and the last."""
    return np.linspace(0, game_count - 1, min(limit, game_count)).round().astype(np.int64)


class StreamVerifier:
    """Periodically records a few games of an auto-reset batch, and replays them alone.

    Transitions that were already returned cannot be discarded, so shared state is an error. To distinguish that from a
    game that is not reproducible from its seed, a mismatch counts only if every further replay gives the same one.
    """

    def __init__(
        self, game_config: GameConfig, size: int, rng_key: int, reward_encodings: Mapping[str, RoleEncoding]
    ) -> None:
        self.log: GameLog | None = None
        self._game_config = game_config
        self._size = size
        self._rng_key = rng_key
        self._reward_encodings = reward_encodings
        self._move_count = 0
        self._next_log_move = 0.0
        self._next_prefix_move = 4
        self._compares_observations = True

    def start_games(self, slots: Slots, episode_indices: NDArray[np.int64]) -> None:
        """Begin a new log with some of these games, if one is due."""
        if self.log:
            self.log.is_recorded[slots] = False
            if not self.log.is_recorded.any():
                replayed_moves = int(self.log.move_counts.sum())
                self._next_log_move += _STREAM_MOVES_PER_REPLAYED_MOVE * replayed_moves
                self.log = None
        if not self.log and self._move_count >= self._next_log_move:
            rows = choose_recorded_games(len(slots), _STREAM_RECORDED_GAMES)
            game = self._game_config.game
            self.log = GameLog(
                game,
                self._game_config.rules,
                self._size,
                slots[rows],
                episode_indices[rows],
                self._rng_key,
                self._reward_encodings,
            )

    def verify_move(self, ended: Slots) -> None:
        """Replay the recorded games that have `ended`. After 4, 16, 64, ... moves, replay the unfinished ones too.

        Raises:
            SharedStateError: A replay differs reproducibly.
        """
        self._move_count += 1
        is_prefix_due = self._move_count == self._next_prefix_move
        if is_prefix_due:
            self._next_prefix_move *= 4
        if log := self.log:
            slots = np.flatnonzero(log.is_recorded) if is_prefix_due else ended[log.is_recorded[ended]]
            for slot in slots.tolist():
                if self.log:
                    with preserve_global_rng():
                        self._verify_game(log, slot)

    def _verify_game(self, log: GameLog, slot: int) -> None:
        def find_mismatch() -> Mismatch | None:
            return log.find_mismatch(slot, compare_observations=self._compares_observations)

        game = self._game_config.game
        budgeted_replay_count = _CONFIRMATION_MOVES // max(int(log.move_counts[slot]), 1)
        replay_count = min(max(budgeted_replay_count, _MIN_CONFIRMATION_REPLAYS), _MAX_CONFIRMATION_REPLAYS)
        while mismatch := find_mismatch():
            if all(find_mismatch() == mismatch for _ in range(replay_count)):
                raise SharedStateError.from_game(game)
            if not self._compares_observations:
                warnings.warn(
                    f"{game.name} does not repeat from a seed, so the independence of its {self._size} instances "
                    'cannot be verified. Seed it in reset, or declare metadata["independent"] = True',
                    stacklevel=1,
                )
                self.log = None
                self._next_log_move = np.inf
                return
            self._compares_observations = False


def _allows_everything(masks: ActionMask) -> bool:
    if isinstance(masks, Mapping | tuple):
        return all(map(_allows_everything, masks.values() if isinstance(masks, Mapping) else masks))
    return masks is None or bool(np.all(masks))


def are_close(first: Any, second: Any) -> bool:
    """Compare nested dicts, sequences and arrays. Floats may differ by rounding error."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(are_close(first[key], second[key]) for key in first)
    if _is_nested(first) or _is_nested(second):
        are_sized = all(isinstance(value, tuple | list | np.ndarray) for value in (first, second))
        return are_sized and len(first) == len(second) and all(map(are_close, first, second, strict=True))
    if np.array_equal(first, second):
        return True
    first = np.asarray(first)
    second = np.asarray(second)
    if first.shape != second.shape or not first.dtype.kind == second.dtype.kind == "f":
        return False
    scale = np.abs(first).max(initial=0, where=np.isfinite(first))
    return np.allclose(first, second, rtol=_TOLERANCE, atol=np.finfo(first.dtype).eps * scale, equal_nan=True)


def _is_nested(value: Any) -> bool:
    return isinstance(value, tuple | list) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0
    )

"""Taking the snapshots of a view's games on demand, sending them to another process, and restoring them."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.descriptions import DESCRIBING_LOCK, DescribeFn, Description
from arena.errors import ArenaError
from arena.game import Batch, Game
from arena.runtime.game_pickling import pickle_with_code
from arena.settings import Settings
from arena.user_code.tracebacks import describe_game_error
from arena.view import PackedSnapshots, Snapshots

SNAPSHOT_FAILURE = "the game failed to make a snapshot"


class LazySnapshots:
    """The snapshots of a batched view's games, which are taken when they are first read.

    `snapshot_fn` reads the running games. So its owner keeps a weak reference to this object, and calls `detach` before
    the games change if a player still holds the view.

    Attributes:
        describe_fn: Describes the running games, until `detach`. A kept view is described from its snapshots, which
            cost far less than descriptions that may never be read.
        descriptions: By game index, those that have been read.
        root_states: By game index, the states that `View.clone_state` has cloned.
    """

    __slots__ = ("__weakref__", "_snapshot_fn", "_snapshots", "describe_fn", "descriptions", "root_states")

    def __init__(self, snapshot_fn: Callable[[], Snapshots | PackedSnapshots]) -> None:
        self._snapshot_fn: Callable[[], Snapshots | PackedSnapshots] | None = snapshot_fn
        self._snapshots: Snapshots | PackedSnapshots = PackedSnapshots()
        self.describe_fn: DescribeFn | None = None
        self.descriptions: dict[int, Description] = {}
        self.root_states: dict[int, Any] = {}

    def __reduce__(self) -> tuple[type[LazySnapshots], tuple[Callable[[], PackedSnapshots]]]:
        return LazySnapshots, (functools.partial(PackedSnapshots, *self.pack()),)

    def get_snapshots(self) -> Snapshots:
        """Return the snapshots. Raise ArenaError if the game failed to take them, or cannot be loaded here."""
        self.detach()
        if isinstance(self._snapshots, PackedSnapshots):
            self._snapshots = _unpack_snapshots(self._snapshots)
        return self._snapshots

    def pack(self) -> PackedSnapshots:
        """Return the snapshots in a form that any process can receive without running the game's code."""
        self.detach()
        if isinstance(self._snapshots, PackedSnapshots):
            return self._snapshots
        game, rules, states, returns, is_terminal = self._snapshots
        try:
            fields = (rules.model_dump(), game.serialize_states(states), returns, is_terminal)
            return PackedSnapshots(pickle_game(game), pickle_with_code(game, fields))
        except Exception as error:
            return _describe_failure(error)

    def detach(self) -> None:
        """Take the snapshots if they have not been taken, and never call `snapshot_fn` again."""
        with DESCRIBING_LOCK:
            if self._snapshot_fn:
                try:
                    self._snapshots = self._snapshot_fn()
                except ArenaError as error:
                    self._snapshots = PackedSnapshots(error=str(error))
                except Exception as error:
                    self._snapshots = _describe_failure(error)
                self._snapshot_fn = None
                self.describe_fn = None


def restore_batch(game: Game, rules: Settings, states: NDArray[np.generic], rng_keys: NDArray[np.uint64]) -> Batch:
    """Return a new batch with one of `states`, shape `[B, ...]`, in each slot. `rng_keys` has shape `[B]`."""
    slots = np.arange(len(states))
    batch = game.open(rules, len(slots))
    batch.start_from_states(slots, (rng_keys >> np.uint64(1)).astype(np.int64), 0, states)
    return batch


def _describe_failure(error: Exception) -> PackedSnapshots:
    return PackedSnapshots(error=f"{SNAPSHOT_FAILURE}: {describe_game_error(error)}")


def _unpack_snapshots(packed: PackedSnapshots) -> Snapshots:
    if packed.error:
        raise ArenaError(packed.error)
    game = unpickle_game(packed.game)
    settings, serialized_states, returns, is_terminal = pickle.loads(packed.fields)
    return Snapshots(game, game.configure(settings), game.deserialize_states(serialized_states), returns, is_terminal)


@functools.lru_cache(maxsize=4)
def pickle_game(game: Game) -> bytes:
    """Return `PackedSnapshots.game`."""
    return pickle_with_code(game, game)


@functools.lru_cache(maxsize=4)
def unpickle_game(pickled_game: bytes) -> Game:
    """Invert `pickle_game`. The result is cached, with the machine code that it loads."""
    game: Game = pickle.loads(pickled_game)
    return game

"""The interface through which compiled code, such as a tree search, calls the rules of a `CompiledGame`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type StateRow = NDArray[Any]
"""One game, contiguous, of shape `[state_size]` and of `state_dtype`. A copy of the row is a copy of the game."""
type RngState = NDArray[np.uint64]
"""Shape `[1]`. Any value is a valid seed, and every draw changes it. It is not part of a `StateRow`."""


class CompiledRules(ABC):
    """The rules of one game under fixed settings, as functions that only a loop from `compile_loop` may call.

    Every array argument is contiguous. An output is overwritten completely, and may have any shape of its size.

    Attributes:
        name: The game's name.
        digest: Identifies the code, the constants and the settings that the functions inline.
        side_count: The number of sides.
        action_count: The number of actions of each side.
        state_size: The length of a `StateRow`: the game's own `state_size`, and a last element for `get_ending`.
        state_dtype: The dtype of a `StateRow`.
        observation_shape: The shape of one observation.
        observation_dtype: The dtype of an observation.
        ending_reasons: The game's own, which may be empty.
        is_turn_based: Whether exactly one side moves at a time.
        reset: `(state, rng)`. Writes an initial state.
        get_ending: `(state)`. 0 until the game terminates, and then 1 plus an index into `ending_reasons`.
        is_terminal: `(state)`.
        get_current_side: `(state)`. The side to move in a non-terminal state, or -1 if moves are simultaneous.
        is_eliminated: `(state, side)`. Whether `side` has left the game for good.
        is_to_move: `(state, side)`. False for every side in a terminal state.
        write_action_mask: `(state, side, mask)`, for a side to move. `mask` is int8, of size `action_count`.
        write_observation: `(state, side, observation)`. `observation` has `observation_dtype`.
        sample_action: `(state, side, rng)`. Returns a uniformly random legal action of a side to move.
        step: `(state, actions, rewards, rng)`. Makes a move in a non-terminal state, and returns whether it terminated
            the game. `actions` is int64 and `rewards` is float32, both of size `side_count`. The action of each side to
            move must be legal, and the others are ignored.
        apply_action: `(state, action, rewards, rng)`. `step` with the current side's action, if `is_turn_based`.
    """

    name: str
    digest: str
    side_count: int
    action_count: int
    state_size: int
    state_dtype: np.dtype[Any]
    observation_shape: tuple[int, ...]
    observation_dtype: np.dtype[Any]
    ending_reasons: tuple[str, ...]
    is_turn_based: bool
    reset: Callable[[StateRow, RngState], None]
    get_ending: Callable[[StateRow], int]
    is_terminal: Callable[[StateRow], bool]
    get_current_side: Callable[[StateRow], int]
    is_eliminated: Callable[[StateRow, int], bool]
    is_to_move: Callable[[StateRow, int], bool]
    write_action_mask: Callable[[StateRow, int, NDArray[np.int8]], None]
    write_observation: Callable[[StateRow, int, NDArray[Any]], None]
    sample_action: Callable[[StateRow, int, RngState], int]
    step: Callable[[StateRow, NDArray[np.int64], NDArray[np.float32], RngState], bool]
    apply_action: Callable[[StateRow, int, NDArray[np.float32], RngState], bool]

    @abstractmethod
    def compile_loop[F: Callable[..., Any]](self, factory: Callable[..., F], *constants: Hashable) -> F:
        """Compile the closure that `factory(self, *constants)` returns, with the rules inlined.

        The result is memoized. Its machine code is cached on disk until the rules, their settings, `constants` or a
        file in the directory of `factory` changes.

        Args:
            factory: A module-level function. It reads the attributes that its closure needs into local variables. The
                closure cannot allocate, and its indices are not checked. It may call functions that are decorated with
                `inline`.
            *constants: Values with a stable `repr` on which the closure is specialized.

        Returns:
            A function for Python callers. It raises ArenaError, with the user's line, if the rules cannot be compiled
            or raise an exception.
        """

    @abstractmethod
    def inline[F: Callable[..., Any]](self, function: F) -> F:
        """Compile a helper inside a factory of `compile_loop`. Its callers inline it."""

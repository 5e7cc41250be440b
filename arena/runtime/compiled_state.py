"""The `GameState` of a turn-based compiled game, which makes one call to compiled code for each move."""

import itertools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arena.compiled_rules import CompiledRules, RngState
from arena.errors import ArenaError
from arena.game import Floats
from arena.runtime.game_state import TERMINAL, GameState, StateContext
from arena.view import Snapshots

_create_object = object.__new__


def make_move_function(compiled_rules: CompiledRules) -> Callable[..., int]:
    """A factory for `CompiledRules.compile_loop`."""
    side_count = compiled_rules.side_count
    apply_action = compiled_rules.apply_action
    get_current_side = compiled_rules.get_current_side
    write_action_mask = compiled_rules.write_action_mask

    def make_move(states: NDArray[Any], action: int, rewards: Floats, mask: NDArray[np.int8], rng: RngState) -> int:
        """Step `states[0]` and write its mask. Return twice the next player, plus 1 if any reward is not zero."""
        player = TERMINAL
        if not apply_action(states[0], action, rewards, rng):
            player = get_current_side(states[0])
            write_action_mask(states[0], player, mask)
        has_rewards = False
        for side in range(side_count):
            has_rewards |= rewards[side] != 0
        return 2 * player + has_rewards

    return make_move


class CompiledContext(StateContext):
    """Also holds the compiled move, and the buffers that it writes."""

    def __init__(self, snapshots: Snapshots, rng_keys: NDArray[np.uint64], compiled_rules: CompiledRules) -> None:
        super().__init__(snapshots, rng_keys)
        self.make_move = compiled_rules.compile_loop(make_move_function)
        self.actions = range(compiled_rules.action_count)
        self.rewards = np.zeros(compiled_rules.side_count, np.float32)
        self.mask = np.zeros(compiled_rules.action_count, np.int8)
        self.rng = rng_keys.copy()


class CompiledState(GameState):
    """Stores the action mask of its current player, as a byte for each action. It is empty once the game has ended."""

    __slots__ = ("_mask",)

    _context: CompiledContext

    def __init__(self, context: CompiledContext, states: NDArray[Any], returns: list[float], is_terminal: bool) -> None:
        super().__init__(context, states, returns, is_terminal)
        self._mask = b"" if is_terminal else np.isin(context.actions, super().legal_actions()).tobytes()

    def legal_actions(self, player: int | None = None) -> list[Any]:
        if player is None or player == self._player:
            return list(itertools.compress(self._context.actions, self._mask))
        return super().legal_actions(player)

    def child(self, action: int) -> Self:
        context = self._context
        try:
            is_legal = self._mask[action] and action >= 0
        except IndexError, TypeError:
            is_legal = False
        if not is_legal:
            self._make_child([action] * self.num_players())  # It raises the error that explains the action.
            raise ArenaError(f"illegal action {action!r}")
        state = _create_object(type(self))
        state._context = context
        states = state._states = self._states.copy()
        result = context.make_move(states, operator.index(action), context.rewards, context.mask, context.rng)
        player = state._player = result >> 1
        state._mask = b"" if player == TERMINAL else context.mask.tobytes()
        state._returns = self._returns
        if result & 1:
            state._returns = list(map(operator.add, self._returns, context.rewards.tolist(), strict=True))
        return state

    def returns(self) -> list[float]:
        return self._returns.copy()

    def _assign(self, other: Any) -> None:
        super()._assign(other)
        self._mask = other._mask

"""The loops of a `CompiledBatch`, as factories for `CompiledRules.compile_loop`.

`states` has the shape `[size, state_size]`, and `rngs` has `[size, 1]`. `B` is `len(slots)`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.compiled_rules import CompiledRules
from arena.game import Floats, Slots


def make_start_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    reset = compiled_rules.reset

    def start_games(states: NDArray[Any], rngs: NDArray[np.uint64], slots: Slots) -> None:
        for slot in slots:
            reset(states[slot], rngs[slot])

    return start_games


def make_turn_loop(compiled_rules: CompiledRules) -> Callable[..., int]:
    is_to_move = compiled_rules.is_to_move

    def find_acting_slots(states: NDArray[Any], side: int, slots: Slots, acting_slots: Slots) -> int:
        """Write the slots in which `side` is to move to the start of `acting_slots`, and return their number."""
        acting_count = 0
        for slot in slots:
            acting_slots[acting_count] = slot
            acting_count += is_to_move(states[slot], side)
        return acting_count

    return find_acting_slots


def make_elimination_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    is_eliminated = compiled_rules.is_eliminated

    def write_eliminations(states: NDArray[Any], side: int, slots: Slots, eliminated: NDArray[np.bool_]) -> None:
        for index, slot in enumerate(slots):
            eliminated[index] = is_eliminated(states[slot], side)

    return write_eliminations


def make_observation_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    write_observation = compiled_rules.write_observation

    def write_observations(states: NDArray[Any], side: int, slots: Slots, observations: NDArray[Any]) -> None:
        """`observations` has the shape `[B, observation_size]`."""
        for index, slot in enumerate(slots):
            write_observation(states[slot], side, observations[index])

    return write_observations


def make_mask_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    is_to_move = compiled_rules.is_to_move
    write_action_mask = compiled_rules.write_action_mask

    def write_action_masks(states: NDArray[Any], side: int, slots: Slots, masks: NDArray[np.int8]) -> None:
        """`masks` has the shape `[B, action_count]`. A row is not written unless `side` is to move."""
        for index, slot in enumerate(slots):
            if is_to_move(states[slot], side):
                write_action_mask(states[slot], side, masks[index])

    return write_action_masks


def make_step_loop(compiled_rules: CompiledRules) -> Callable[..., int]:
    is_terminal = compiled_rules.is_terminal
    step = compiled_rules.step

    def advance_games(
        states: NDArray[Any],
        rngs: NDArray[np.uint64],
        actions: NDArray[np.int64],
        slots: Slots,
        rewards: Floats,
        ended_slots: Slots,
    ) -> int:
        """Step `slots`, write those that ended to the start of `ended_slots`, and return their number.

        `actions` has the shape `[size, side_count]`, and `rewards` has `[B, side_count]`.
        """
        ended_count = 0
        for index, slot in enumerate(slots):
            ended_slots[ended_count] = slot
            ended_count += is_terminal(states[slot]) or step(states[slot], actions[slot], rewards[index], rngs[slot])
        return ended_count

    return advance_games

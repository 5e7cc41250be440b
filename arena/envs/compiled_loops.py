"""The loops of a `CompiledBatchEnv`, as factories for `CompiledRules.compile_loop`.

An array with an entry for each side and game has the shape `[side_count, size]`, except `actions` in a step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arena.compiled_rules import CompiledRules
from arena.game import Floats, Slots
from arena.game_compiler.arrays import make_stack_allocator
from arena.jit.rng import fold_in
from arena.runtime.scoring import RELATIVE_TOLERANCE
from arena.settings import MAX_MOVES

EPISODE_INDEX_STRIDE = 1 << 32  # Between consecutive episodes of one slot, as in `AutoResetBatch`.
TRUNCATED = -1


def make_action_loop(compiled_rules: CompiledRules) -> Callable[..., int]:
    action_count = compiled_rules.action_count

    def copy_actions(
        side_actions: NDArray[np.int64],
        is_to_move: NDArray[np.bool_],
        masks: NDArray[np.int8],
        side: int,
        actions: NDArray[np.int64],
    ) -> int:
        """Copy `side_actions` to their column of `actions`. Return the first slot with an illegal one, or -1."""
        for slot, action in enumerate(side_actions):
            bounded_action = min(max(action, 0), action_count - 1)
            if is_to_move[side, slot] & ((action != bounded_action) | (masks[side, slot, bounded_action] == 0)):
                return slot
            actions[slot, side] = action
        return -1

    return copy_actions


def make_step_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count
    step = compiled_rules.step
    get_ending = compiled_rules.get_ending
    allocate_rewards = make_stack_allocator(side_count, np.float32)

    def advance_games(
        states: NDArray[Any],
        rngs: NDArray[np.uint64],
        actions: NDArray[np.int64],
        is_to_move: NDArray[np.bool_],
        move_counts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        returns: NDArray[np.float64],
        rewards: Floats,
        endings: NDArray[np.int64],
    ) -> None:
        """Write each game's `CompiledRules.get_ending`, or `TRUNCATED`, to `endings`."""
        game_rewards = allocate_rewards()
        for slot in range(len(states)):
            step(states[slot], actions[slot], game_rewards, rngs[slot])
            lengths[slot] += 1
            endings[slot] = get_ending(states[slot]) or (TRUNCATED if lengths[slot] >= MAX_MOVES else 0)
            for side in range(side_count):
                rewards[side, slot] = game_rewards[side]
                returns[side, slot] += game_rewards[side]
                move_counts[side, slot] += is_to_move[side, slot]

    return advance_games


def make_outcome_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count

    def write_outcomes(returns: NDArray[np.float64], slots: Slots, outcomes: NDArray[np.int8]) -> None:
        """The scalar form of `compute_results` for sides that are ranked by `compare_returns`."""
        for slot in slots:
            for side in range(side_count):
                outcome = 1
                for other_side in range(side_count):
                    lead = returns[side, slot] - returns[other_side, slot]
                    tolerance = RELATIVE_TOLERANCE * max(abs(returns[side, slot]), abs(returns[other_side, slot]))
                    if other_side != side:
                        outcome = min(outcome, int(lead > tolerance) - int(lead < -tolerance))
                outcomes[side, slot] = outcome

    return write_outcomes


def make_restart_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count
    reset = compiled_rules.reset

    def restart_games(
        slots: Slots,
        rng_key: int,
        states: NDArray[Any],
        rngs: NDArray[np.uint64],
        episode_indices: NDArray[np.int64],
        move_counts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        returns: NDArray[np.float64],
    ) -> None:
        for slot in slots:
            episode_indices[slot] += EPISODE_INDEX_STRIDE
            rngs[slot, 0] = fold_in(rng_key, episode_indices[slot])
            reset(states[slot], rngs[slot])
            lengths[slot] = 0
            for side in range(side_count):
                move_counts[side, slot] = 0
                returns[side, slot] = 0

    return restart_games


def make_observation_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count
    write_observation = compiled_rules.write_observation

    def write_observations(states: NDArray[Any], slots: Slots, observations: NDArray[Any]) -> None:
        """`observations` has the shape `[side_count, size, observation_size]`."""
        for side in range(side_count):
            for slot in slots:
                write_observation(states[slot], side, observations[side, slot])

    return write_observations


def make_turn_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count
    is_turn_based = compiled_rules.is_turn_based
    get_current_side = compiled_rules.get_current_side
    is_side_to_move = compiled_rules.is_to_move
    write_action_mask = compiled_rules.write_action_mask

    def write_turns(states: NDArray[Any], is_to_move: NDArray[np.bool_], masks: NDArray[np.int8]) -> None:
        is_to_move.fill(False)
        masks.fill(0)
        for slot in range(len(states)):
            state = states[slot]
            first_side = get_current_side(state) if is_turn_based else 0
            for side in range(first_side, first_side + 1 if is_turn_based else side_count):
                if is_turn_based or is_side_to_move(state, side):
                    is_to_move[side, slot] = True
                    write_action_mask(state, side, masks[side, slot])

    return write_turns


def make_sampling_loop(compiled_rules: CompiledRules) -> Callable[..., None]:
    side_count = compiled_rules.side_count
    is_turn_based = compiled_rules.is_turn_based
    get_current_side = compiled_rules.get_current_side
    sample_action = compiled_rules.sample_action

    def sample_actions(
        states: NDArray[Any], is_to_move: NDArray[np.bool_], rng: NDArray[np.uint64], actions: NDArray[np.int64]
    ) -> None:
        for slot in range(len(states)):
            state = states[slot]
            first_side = get_current_side(state) if is_turn_based else 0
            for side in range(first_side, first_side + 1 if is_turn_based else side_count):
                if is_to_move[side, slot]:
                    actions[side, slot] = sample_action(state, side, rng)

    return sample_actions

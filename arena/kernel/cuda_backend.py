"""The CUDA kernel, which runs the same per-game functions as the CPU kernels, in one thread for each game."""

import functools
from collections.abc import Callable
from typing import Any

from numba import cuda

from arena.jit.decorators import CUDA_SIMULATED, inline_jit
from arena.jit.struct_layout import Floats, Indices, count_leaves, read_struct, write_struct
from arena.kernel.mechanics import (
    EPISODE_INDEX_STRIDE,
    RUNNING,
    Mechanics,
    NumericRules,
    PhysicsStage,
    StateRow,
    compose_functions,
    is_running,
    make_game_steps,
    make_observation_writer,
)


def _make_slot_function(mechanics: Mechanics) -> Callable[..., None]:
    begin_decision = mechanics.begin_decision
    sample_initial_row, step_row, finalize_row, compute_reward = make_game_steps(mechanics)
    build_view_fields = mechanics.build_view_fields
    has_sensor_noise = mechanics.has_sensor_noise
    add_sensor_noise = mechanics.add_sensor_noise
    write_observation = make_observation_writer(mechanics)
    state_prototype = mechanics.state_prototype
    rules_prototype = mechanics.rules_prototype
    commands_prototype = mechanics.commands_prototype
    role_count = mechanics.role_count
    state_size = count_leaves(state_prototype)

    def adapt_stage(stage: PhysicsStage[Any, Any, Any]) -> Callable[[Any, NumericRules], Any]:
        return inline_jit(lambda world_and_controls, rules: stage(world_and_controls[0], world_and_controls[1], rules))

    apply_stages = compose_functions([adapt_stage(stage) for stage in mechanics.physics_stages])

    @inline_jit
    def observe_roles(row: StateRow, slot: int, codes: Indices, out: Floats, rules: NumericRules) -> None:
        status, world = row
        for role_index in range(role_count):
            fields = build_view_fields(world, role_index, status.ticks * rules.dt, rules)
            if has_sensor_noise(rules):
                fields = add_sensor_noise(fields, status, world, role_index, rules)
            offset = (role_index * out.shape[1] + slot) * out.shape[2]
            write_observation(fields, role_index, codes[0, role_index], out, offset, rules)

    def step_slot(slot: int, rng_key: int, is_reset: bool, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        """Advance one game by a decision, and reset it if it ends. If `is_reset`, only reset it."""
        states, episode_indices, commands, codes, packed_rules = inputs
        observations, final_observations, rewards, endings = outputs
        rules = read_struct(rules_prototype, packed_rules, 0, 1)
        row = read_struct(state_prototype, states, slot * state_size, 1)
        if not is_reset:
            slot_commands = read_struct(commands_prototype, commands, slot, len(states))
            previous_world, controls = begin_decision(row[0], row[1], slot_commands, rules)
            row = (row[0], previous_world)
            for _ in range(int(rules.decision_ticks)):
                if is_running(row[0], rules):
                    world, controls = apply_stages((row[1], controls), rules)
                    row = step_row((row[0], world), controls, rules)
            row = finalize_row(row, rules)
            for role_index in range(role_count):
                rewards[role_index, slot] = compute_reward(previous_world, row, role_index, codes[1, role_index], rules)
            endings[0, slot] = row[0].reason
            endings[1, slot] = row[0].result
            observe_roles(row, slot, codes, final_observations, rules)
        if is_reset or row[0].reason != RUNNING:
            row = sample_initial_row(rng_key, episode_indices[slot], rules)
            episode_indices[slot] += EPISODE_INDEX_STRIDE
        observe_roles(row, slot, codes, observations, rules)
        write_struct(row, states, slot * state_size, 1)

    return step_slot


@functools.cache
def make_cuda_kernel(mechanics: Mechanics) -> Any:
    """Return the kernel that steps every game of a batch, and resets those that end.

    Its arguments are, in order:
        rng_key: The key of the initial states.
        is_reset: Whether to reset every game in place of stepping it.
        states: Shape `[slot_count, state_size]`, updated in place.
        episode_indices: The next episode of each slot, shape `[slot_count]`, updated in place.
        commands: Shape `[3 * role_count, slot_count]`.
        codes: Each role's output code and reward code, shape `[2, role_count]`.
        packed_rules: The leaves of the numeric settings.
        observations: Output, after any reset, shape `[role_count, slot_count, observation_size]`.
        final_observations: Output, before any reset, with the same shape.
        rewards: Output, shape `[role_count, slot_count]`.
        endings: Output: each game's reason and result, shape `[2, slot_count]`.
    """
    step_slot: Any = mechanics.compile_kernel(_make_slot_function(mechanics))
    if CUDA_SIMULATED:  # The simulator runs a kernel as Python, on array wrappers that compiled code does not accept.
        compiled_step_slot = step_slot

        def step_slot(slot: int, rng_key: int, is_reset: bool, *groups: tuple[Any, ...]) -> None:
            compiled_step_slot(
                slot, rng_key, is_reset, *(tuple(array._item._ary for array in group) for group in groups)
            )

    def step(  # type: ignore[no-untyped-def]
        rng_key,
        is_reset,
        states,
        episode_indices,
        commands,
        codes,
        packed_rules,
        observations,
        final_observations,
        rewards,
        endings,
    ):
        slot = cuda.grid(1)  # type: ignore[attr-defined]
        if slot < len(states):
            inputs = (states, episode_indices, commands, codes, packed_rules)
            step_slot(slot, rng_key, is_reset, inputs, (observations, final_observations, rewards, endings))

    return cuda.jit(step)

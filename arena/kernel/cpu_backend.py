"""The CPU kernels. They transpose up to 64 games into lanes, one array for each leaf, so that the rules vectorize.

The kernels share these arguments:
    states: One row for each slot, shape `[slot_count, state_size]`.
    slots: The rows of `states` to process, shape `[game_count]`.
    packed_rules: The leaves of the numeric settings.
    lanes: Scratch memory, which is `LANE_BUFFER`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arena.jit.decorators import inline_jit, prefer_wide_vectors
from arena.jit.simd_transpose import LANE_COUNT, copy_lanes_to_rows, copy_rows_to_lanes
from arena.jit.struct_layout import Floats, Indices, clip_struct, count_leaves, read_struct, write_struct
from arena.kernel.mechanics import (
    BOOTSTRAPPED_SHAPED_REWARD,
    FULL_OBSERVATION,
    NOISELESS_VIEW_FIELDS,
    OBSERVATION_LIMIT,
    PAPER_OBSERVATION,
    PAPER_REWARD,
    REASON_COLUMN,
    RUNNING,
    SHAPED_REWARD,
    SPARSE_REWARD,
    Mechanics,
    NumericRules,
    PhysicsStage,
    compose_functions,
    is_running,
    make_game_steps,
    make_observation_writer,
)

_LANE_INDICES = np.arange(LANE_COUNT)

# Aligned to a cache line. Every kernel holds the GIL and keeps nothing here between calls, so all share one buffer.
_unaligned_buffer = np.zeros(256 * LANE_COUNT + 16, np.float32)
LANE_BUFFER = _unaligned_buffer[-_unaligned_buffer.ctypes.data % 64 // 4 :]

type _ResetKernel = Callable[[Floats, Indices, Indices, int, Floats], None]
type _StepKernel = Callable[[Floats, Indices, Floats, Indices, Floats, Indices, Floats, Floats], int]
type _ObserveKernel = Callable[[Floats, Indices, Indices, Indices, Floats, Floats, Floats], None]
type _EncodeKernel = Callable[[Floats, int, int, Floats, Floats], None]
type _LaneRange = tuple[Floats, int]
"""The lanes, and how many of them to process."""


class CpuKernels(NamedTuple):
    """One game's kernels. Each is compiled, or loaded from the cache, at its first call."""

    reset: _ResetKernel
    step: _StepKernel
    observe: _ObserveKernel
    encode_fields: _EncodeKernel


def make_cpu_kernels(mechanics: Mechanics) -> CpuKernels:
    return CpuKernels(
        reset=mechanics.compile_kernel(_make_reset_kernel(mechanics)),
        step=mechanics.compile_kernel(_make_step_kernel(mechanics)),
        observe=mechanics.compile_kernel(_make_observe_kernel(mechanics)),
        encode_fields=mechanics.compile_kernel(_make_encode_kernel(mechanics)),
    )


@inline_jit
def _pad_lane_count(game_count: int) -> int:
    """Round up to whole vectors, since a few unused lanes cost less than a scalar remainder loop."""
    return 1 if game_count == 1 else min(LANE_COUNT, (game_count + 15) // 16 * 16)


def _make_reset_kernel(mechanics: Mechanics) -> _ResetKernel:
    sample_initial_row = make_game_steps(mechanics).sample_initial_row
    rules_prototype = mechanics.rules_prototype
    state_size = count_leaves(mechanics.state_prototype)

    def reset(states: Floats, slots: Indices, episode_indices: Indices, rng_key: int, packed_rules: Floats) -> None:
        """Write the initial state of episode `episode_indices[slot]` under `rng_key` to each of `slots`."""
        rules = read_struct(rules_prototype, packed_rules, 0, 1)
        for slot in slots:
            write_struct(sample_initial_row(rng_key, episode_indices[slot], rules), states, slot * state_size, 1)

    return reset


def _make_step_kernel(mechanics: Mechanics) -> _StepKernel:
    begin_decision = mechanics.begin_decision
    _, step_row, finalize_row, compute_reward = make_game_steps(mechanics)
    state_prototype = mechanics.state_prototype
    controls_prototype = mechanics.controls_prototype
    rules_prototype = mechanics.rules_prototype
    world_prototype = mechanics.world_prototype
    commands_prototype = mechanics.commands_prototype
    state_size = count_leaves(state_prototype)
    # The layout of `lanes`. The state is at offset 0.
    previous_world_offset = state_size * LANE_COUNT
    commands_offset = previous_world_offset + count_leaves(world_prototype) * LANE_COUNT
    controls_offset = commands_offset + count_leaves(commands_prototype) * LANE_COUNT
    reward_offset = controls_offset + count_leaves(controls_prototype) * LANE_COUNT
    is_active_offset = reward_offset + LANE_COUNT

    def vectorize_stage(stage: PhysicsStage[Any, Any, Any]) -> Callable[[_LaneRange, NumericRules], _LaneRange]:
        @inline_jit
        def apply_stage(lane_range: _LaneRange, rules: NumericRules) -> _LaneRange:
            lanes, lane_count = lane_range
            for lane in range(lane_count):
                status, world = read_struct(state_prototype, lanes, lane, LANE_COUNT)
                controls = read_struct(controls_prototype, lanes, controls_offset + lane, LANE_COUNT)
                next_world, next_controls = stage(world, controls, rules)
                write_struct((status, next_world), lanes, lane, LANE_COUNT)
                write_struct(next_controls, lanes, controls_offset + lane, LANE_COUNT)
            return lane_range

        return apply_stage

    apply_stages = compose_functions([vectorize_stage(stage) for stage in mechanics.physics_stages])

    @inline_jit
    def step_lanes(lanes: Floats, lane_count: int, rules: NumericRules) -> bool:
        """Advance every lane by one tick, and return whether an active game has stopped."""
        apply_stages((lanes, lane_count), rules)
        has_stopped = False
        for lane in range(lane_count):
            row = read_struct(state_prototype, lanes, lane, LANE_COUNT)
            controls = read_struct(controls_prototype, lanes, controls_offset + lane, LANE_COUNT)
            next_row = step_row(row, controls, rules)
            write_struct(next_row, lanes, lane, LANE_COUNT)
            has_stopped |= (lanes[is_active_offset + lane] > 0.0) & (not is_running(next_row[0], rules))
        return has_stopped

    @inline_jit
    def save_stopped_games(lanes: Floats, states: Floats, slots: Indices, rules: NumericRules) -> None:
        """Write each game that has stopped to `states`. Its lane keeps stepping, which is cheaper than masking it."""
        for lane in range(len(slots)):
            is_active = lanes[is_active_offset + lane] > 0.0
            if is_active and not is_running(read_struct(state_prototype[0], lanes, lane, LANE_COUNT), rules):
                write_struct(read_struct(state_prototype, lanes, lane, LANE_COUNT), states, slots[lane] * state_size, 1)
                lanes[is_active_offset + lane] = 0.0

    @inline_jit
    def write_rewards(lanes: Floats, lane_count: int, role_index: int, reward_code: int, rules: NumericRules) -> None:
        for lane in range(lane_count):
            previous_world = read_struct(world_prototype, lanes, previous_world_offset + lane, LANE_COUNT)
            row = read_struct(state_prototype, lanes, lane, LANE_COUNT)
            reward = compute_reward(previous_world, row, role_index, reward_code, rules)
            write_struct(reward, lanes, reward_offset + lane, 1)

    def step(
        states: Floats,
        slots: Indices,
        commands: Floats,
        reward_codes: Indices,
        rewards: Floats,
        ended_slots: Indices,
        packed_rules: Floats,
        lanes: Floats,
    ) -> int:
        """Advance `slots` by one decision, and return the number of games that ended.

        Args:
            commands: The leaves of every role's `Command`, shape `[3 * role_count, slot_count]`.
            reward_codes: The reward code of each of the first roles. The other roles get no reward.
            rewards: Output, shape `[len(reward_codes), game_count]`.
            ended_slots: Output. Its first elements are the slots whose games ended.
        """
        prefer_wide_vectors()
        rules = read_struct(rules_prototype, packed_rules, 0, 1)
        ended_count = 0
        for chunk_start in range(0, len(slots), LANE_COUNT):
            game_count = min(LANE_COUNT, len(slots) - chunk_start)
            lane_count = _pad_lane_count(game_count)
            chunk_slots = slots[chunk_start : chunk_start + game_count]
            copy_rows_to_lanes(state_prototype, states, 0, chunk_slots, lanes, 0)
            for lane in range(game_count):
                slot_commands = read_struct(commands_prototype, commands, chunk_slots[lane], len(states))
                write_struct(slot_commands, lanes, commands_offset + lane, LANE_COUNT)
            for lane in range(lane_count):
                status, world = read_struct(state_prototype, lanes, lane, LANE_COUNT)
                lane_commands = read_struct(commands_prototype, lanes, commands_offset + lane, LANE_COUNT)
                world, controls = begin_decision(status, world, lane_commands, rules)
                write_struct((status, world, world), lanes, lane, LANE_COUNT)  # The second is the previous world.
                write_struct(controls, lanes, controls_offset + lane, LANE_COUNT)
                lanes[is_active_offset + lane] = 1.0 if lane < game_count else 0.0
            has_stopped = True
            for _ in range(int(rules.decision_ticks)):
                if has_stopped:
                    save_stopped_games(lanes, states, chunk_slots, rules)
                has_stopped = step_lanes(lanes, lane_count, rules)
            for lane in range(game_count):
                if lanes[is_active_offset + lane] == 0.0:
                    saved_row = read_struct(state_prototype, states, chunk_slots[lane] * state_size, 1)
                    write_struct(saved_row, lanes, lane, LANE_COUNT)
            for lane in range(lane_count):
                row = read_struct(state_prototype, lanes, lane, LANE_COUNT)
                write_struct(finalize_row(row, rules), lanes, lane, LANE_COUNT)
            for role_index in range(len(reward_codes)):
                # A constant code in each call keeps the other rewards' arithmetic out of the vectorized loop.
                if reward_codes[role_index] == SHAPED_REWARD:
                    write_rewards(lanes, lane_count, role_index, SHAPED_REWARD, rules)
                elif reward_codes[role_index] == BOOTSTRAPPED_SHAPED_REWARD:
                    write_rewards(lanes, lane_count, role_index, BOOTSTRAPPED_SHAPED_REWARD, rules)
                elif reward_codes[role_index] == SPARSE_REWARD:
                    write_rewards(lanes, lane_count, role_index, SPARSE_REWARD, rules)
                else:
                    write_rewards(lanes, lane_count, role_index, PAPER_REWARD, rules)
                for lane in range(game_count):
                    rewards[role_index, chunk_start + lane] = lanes[reward_offset + lane]
            copy_lanes_to_rows(state_prototype, states, 0, chunk_slots, lanes, 0)
            for lane in range(game_count):
                if lanes[REASON_COLUMN * LANE_COUNT + lane] != RUNNING:
                    ended_slots[ended_count] = chunk_slots[lane]
                    ended_count += 1
        return ended_count

    return step


def _make_observe_kernel(mechanics: Mechanics) -> _ObserveKernel:
    build_view_fields = mechanics.build_view_fields
    has_sensor_noise = mechanics.has_sensor_noise
    add_sensor_noise = mechanics.add_sensor_noise
    build_full_observation = mechanics.build_full_observation
    build_paper_observation = mechanics.build_paper_observation
    state_prototype = mechanics.state_prototype
    view_prototype = mechanics.view_prototype
    rules_prototype = mechanics.rules_prototype
    full_prototype, paper_prototype = ((np.float32(0),) * size for size in mechanics.observation_sizes)
    # The layout of `lanes`. The state is at offset 0.
    fields_offset = count_leaves(state_prototype) * LANE_COUNT
    observation_offset = fields_offset + count_leaves(view_prototype) * LANE_COUNT

    def observe(
        states: Floats,
        slots: Indices,
        role_indices: Indices,
        output_codes: Indices,
        out: Floats,
        packed_rules: Floats,
        lanes: Floats,
    ) -> None:
        """Write output `output_codes[k]` of role `role_indices[k]` in game `slots[n]` to the start of `out[k, n]`."""
        prefer_wide_vectors()
        rules = read_struct(rules_prototype, packed_rules, 0, 1)
        for chunk_start in range(0, len(slots), LANE_COUNT):
            game_count = min(LANE_COUNT, len(slots) - chunk_start)
            lane_count = _pad_lane_count(game_count)
            out_rows = _LANE_INDICES[:game_count]
            copy_rows_to_lanes(state_prototype, states, 0, slots[chunk_start : chunk_start + game_count], lanes, 0)
            for output_index in range(len(role_indices)):
                role_index = role_indices[output_index]
                output_code = output_codes[output_index]
                first_row = output_index * len(slots) + chunk_start
                for lane in range(lane_count):
                    status, world = read_struct(state_prototype, lanes, lane, LANE_COUNT)
                    fields = build_view_fields(world, role_index, status.ticks * rules.dt, rules)
                    write_struct(fields, lanes, fields_offset + lane, LANE_COUNT)
                for lane in range(
                    game_count if has_sensor_noise(rules) and output_code != NOISELESS_VIEW_FIELDS else 0
                ):
                    fields = read_struct(view_prototype, lanes, fields_offset + lane, LANE_COUNT)
                    status, world = read_struct(state_prototype, lanes, lane, LANE_COUNT)
                    noisy_fields = add_sensor_noise(fields, status, world, role_index, rules)
                    write_struct(noisy_fields, lanes, fields_offset + lane, LANE_COUNT)
                if output_code == FULL_OBSERVATION:
                    for lane in range(lane_count):
                        fields = read_struct(view_prototype, lanes, fields_offset + lane, LANE_COUNT)
                        full = clip_struct(build_full_observation(fields, role_index, rules), OBSERVATION_LIMIT)
                        write_struct(full, lanes, observation_offset + lane, LANE_COUNT)
                    copy_lanes_to_rows(full_prototype, out, first_row, out_rows, lanes, observation_offset)
                elif output_code == PAPER_OBSERVATION:
                    for lane in range(lane_count):
                        fields = read_struct(view_prototype, lanes, fields_offset + lane, LANE_COUNT)
                        paper = clip_struct(build_paper_observation(fields, role_index, rules), OBSERVATION_LIMIT)
                        write_struct(paper, lanes, observation_offset + lane, LANE_COUNT)
                    copy_lanes_to_rows(paper_prototype, out, first_row, out_rows, lanes, observation_offset)
                else:
                    copy_lanes_to_rows(view_prototype, out, first_row, out_rows, lanes, fields_offset)

    return observe


def _make_encode_kernel(mechanics: Mechanics) -> _EncodeKernel:
    write_observation = make_observation_writer(mechanics)
    view_prototype = mechanics.view_prototype
    rules_prototype = mechanics.rules_prototype

    def encode_fields(
        view_fields: Floats, role_index: int, output_code: int, out: Floats, packed_rules: Floats
    ) -> None:
        """Write an observation for each row of `view_fields` to `out`. A player's process has no states."""
        rules = read_struct(rules_prototype, packed_rules, 0, 1)
        for index in range(len(view_fields)):
            fields = read_struct(view_prototype, view_fields, index * view_fields.shape[1], 1)
            write_observation(fields, role_index, output_code, out, index * out.shape[1], rules)

    return encode_fields

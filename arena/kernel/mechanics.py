"""The interface between a flight game and the kernels, and the per-game steps that the CPU and CUDA kernels share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from arena.jit.cache import get_source_directory
from arena.jit.decorators import cached_jit, f32, inline_jit
from arena.jit.rng import fold_in, sample_uniform
from arena.jit.struct_layout import Floats, clip_struct, count_leaves, make_prototype, write_struct

REASONS = ("", "capture", "floor", "points", "hit", "envelope", "lock", "clock", "forfeit")
"""The names of the reasons for which a game ends, by code."""
RUNNING, CAPTURE, FLOOR, POINTS, HIT, ENVELOPE, LOCK, CLOCK, FORFEIT = map(f32, range(len(REASONS)))

REWARD_KINDS = ("shaped", "sparse", "paper")
# Reward codes. The last is the shaped reward of a role that bootstraps at the time limit.
SHAPED_REWARD, SPARSE_REWARD, PAPER_REWARD, BOOTSTRAPPED_SHAPED_REWARD = range(4)

OBSERVATION_KINDS = ("full", "paper")
# Output codes: what the `observe` kernel writes. The last two are the fields of a view, with and without sensor noise.
FULL_OBSERVATION, PAPER_OBSERVATION, VIEW_FIELDS, NOISELESS_VIEW_FIELDS = range(4)

OBSERVATION_LIMIT = f32(5)
EPISODE_INDEX_STRIDE = 1 << 32
"""An environment's slot plays the episode indices `slot + k * EPISODE_INDEX_STRIDE`, whatever the batch size."""


class Status(NamedTuple):
    """The first columns of every state row.

    Attributes:
        ticks: The number of physics steps so far.
        reason: The code of the reason for which the game ended, or `RUNNING`.
        result: +1, 0 or -1 for the first role. All other roles are its opponents.
        rng_key: A 24-bit key for every random event in the game. It is sampled with the initial state.
    """

    ticks: float
    reason: float
    result: float
    rng_key: float


TICKS_COLUMN, REASON_COLUMN, RESULT_COLUMN, RNG_KEY_COLUMN = range(4)  # The columns of `Status` in a state row.


class Command(NamedTuple):
    """One role's action: a discrete `action_index`, or an `action_index` of -1 and two continuous values."""

    action_index: float
    first_value: float
    second_value: float


COMMAND_SIZE = len(Command._fields)

type NumericRules = Any
"""The named tuple of a game's numeric settings, which has the same attributes as its `FlightRules`."""
type StateRow = tuple[Status, Any]
"""A game's status and its world state."""
type StructObservation = tuple[object, ...]
"""A struct whose leaves are the observation vector."""
type PhysicsStage[World, Controls, Rules] = Callable[[World, Controls, Rules], tuple[World, Controls]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mechanics[World = Any, Controls = Any, Fields = Any, Rules = Any]:
    """A game's rules, as scalar functions over structs. All but `reconstruct_state` are decorated with `inline_jit`.

    Only `sample_initial_state` and `add_sensor_noise` may loop or call the C library, since the others are vectorized.
    """

    role_count: int
    world_prototype: World
    """The world state. It has one body for each role, under the role's name."""
    controls_prototype: Controls
    """The control inputs, which are decoded from the commands and hold until the next decision."""
    view_prototype: Fields
    """The fields of a view."""
    rules_prototype: Rules
    """The numeric settings."""
    mirror_signs: Mapping[str, Sequence[int]]
    """For each kind of observation, the sign that each element takes when left and right are exchanged."""
    sample_initial_state: Callable[[int, Rules], World]
    """(rng_key, rules) -> world"""
    begin_decision: Callable[[Status, World, tuple[Command, ...], Rules], tuple[World, Controls]]
    """(status, world, commands, rules) -> world, controls. It is called before a decision's first tick."""
    physics_stages: tuple[PhysicsStage[World, Controls, Rules], ...] = ()
    """Each is (world, controls, rules) -> world, controls, and runs before `step_physics` in a loop of its own.

    A processor overlaps the iterations of a short loop, but stalls on a long chain of dependent operations.
    """
    step_physics: Callable[[World, Controls, Rules], tuple[World, float, float]]
    """(world, controls, rules) -> world, reason, result. It completes one tick of `dt` seconds."""
    end_decision: Callable[[World, Rules], tuple[World, float, float]]
    """(world, rules) -> world, reason, result. It applies after a decision's last tick, if the game is running."""
    compute_potential: Callable[[World, int, Rules], float]
    """(world, role_index, rules) -> the potential of the shaped reward"""
    compute_paper_reward: Callable[[World, World, int, float, float, Rules], float]
    """(previous_world, world, role_index, outcome, time, rules) -> reward"""
    build_view_fields: Callable[[World, int, float, Rules], Fields]
    """(world, role_index, time, rules) -> view fields, without noise"""
    reconstruct_state: Callable[[Fields, int, Rules], World]
    """(view fields, role_index, rules) -> world. It is plain Python, and each leaf has shape `[game_count]`."""
    has_sensor_noise: Callable[[Rules], bool]
    add_sensor_noise: Callable[[Fields, Status, World, int, Rules], Fields]
    """(view fields, status, world, role_index, rules) -> view fields"""
    build_full_observation: Callable[[Fields, int, Rules], StructObservation]
    """(view fields, role_index, rules) -> observation"""
    build_paper_observation: Callable[[Fields, int, Rules], StructObservation]
    """(view fields, role_index, rules) -> observation"""

    @property
    def observation_sizes(self) -> tuple[int, ...]:
        """The length of each kind of observation, by output code."""
        return tuple(len(self.mirror_signs[kind]) for kind in OBSERVATION_KINDS)

    @functools.cached_property
    def output_sizes(self) -> tuple[int, ...]:
        """The length of each output of the `observe` kernel, by output code."""
        field_count = count_leaves(self.view_prototype)
        return (*self.observation_sizes, field_count, field_count)

    @property
    def state_prototype(self) -> tuple[Status, World]:
        return make_prototype(Status), self.world_prototype

    @property
    def commands_prototype(self) -> tuple[Command, ...]:
        return (make_prototype(Command),) * self.role_count

    @property
    def source_directories(self) -> list[Path]:
        """The directories from which a kernel of this game inlines code: this package's, and the game's."""
        functions = [*filter(callable, vars(self).values()), *self.physics_stages]
        return sorted({Path(__file__).parent, *map(get_source_directory, functions)})

    def compile_kernel[F: Callable[..., object]](self, kernel: F) -> F:
        """Compile and cache a closure over this game's functions."""
        return cached_jit(kernel, variant=self.step_physics.__module__, dependencies=self.source_directories)


@inline_jit
def is_running(status: Status, rules: NumericRules) -> bool:
    """Return whether the game takes another tick."""
    return bool((status.reason == RUNNING) & (status.ticks < rules.limit_ticks))


def compose_functions[T](functions: Sequence[Callable[[T, NumericRules], T]]) -> Callable[[T, NumericRules], T]:
    """Return one compiled function of `(value, rules)` that passes the value through `functions` in order."""
    if not functions:
        return inline_jit(lambda value, rules: value)
    apply_earlier = compose_functions(functions[:-1])
    apply_last = functions[-1]
    return inline_jit(lambda value, rules: apply_last(apply_earlier(value, rules), rules))


class GameSteps(NamedTuple):
    """A game's functions over whole state rows, with the time limit and the kinds of reward added."""

    sample_initial_row: Callable[[int, int, NumericRules], StateRow]
    """(rng_key, episode_index, rules) -> row"""
    step_row: Callable[[StateRow, Any, NumericRules], StateRow]
    """(row, controls, rules) -> row, after one tick"""
    finalize_row: Callable[[StateRow, NumericRules], StateRow]
    """(row, rules) -> row, at the end of a decision"""
    compute_reward: Callable[[Any, StateRow, int, int, NumericRules], float]
    """(previous_world, row, role_index, reward_code, rules) -> reward"""


def make_game_steps(mechanics: Mechanics) -> GameSteps:
    # Numba compiles closure variables as constants, but cannot read the attributes of `mechanics`.
    sample_initial_state = mechanics.sample_initial_state
    step_physics = mechanics.step_physics
    end_decision = mechanics.end_decision
    compute_potential = mechanics.compute_potential
    compute_paper_reward = mechanics.compute_paper_reward

    @inline_jit
    def sample_initial_row(rng_key: int, episode_index: int, rules: NumericRules) -> StateRow:
        episode_key = fold_in(rng_key, episode_index)
        status = Status(0.0, RUNNING, 0.0, sample_uniform(episode_key, 0, (0.0, 16777216.0)))
        return status, sample_initial_state(fold_in(episode_key, 1), rules)

    @inline_jit
    def step_row(row: StateRow, controls: object, rules: NumericRules) -> StateRow:
        status, world = row
        next_world, reason, result = step_physics(world, controls, rules)
        return Status(status.ticks + 1.0, reason, result, status.rng_key), next_world

    @inline_jit
    def finalize_row(row: StateRow, rules: NumericRules) -> StateRow:
        status, world = row
        next_world, reason, result = end_decision(world, rules)
        reason = CLOCK if (reason == RUNNING) & (status.ticks >= rules.limit_ticks) else reason
        return (Status(status.ticks, reason, result, status.rng_key), next_world) if status.reason == RUNNING else row

    @inline_jit
    def compute_reward(
        previous_world: object, row: StateRow, role_index: int, reward_code: int, rules: NumericRules
    ) -> float:
        status, world = row
        outcome = status.result if role_index == 0 else 0.0 - status.result
        if reward_code == PAPER_REWARD:
            return compute_paper_reward(previous_world, world, role_index, outcome, status.ticks * rules.dt, rules)
        if reward_code == SPARSE_REWARD:
            return outcome
        is_truncated = (status.reason == CLOCK) & (reward_code == BOOTSTRAPPED_SHAPED_REWARD)
        potential = compute_potential(world, role_index, rules) if (status.reason == RUNNING) | is_truncated else 0.0
        shaping: float = rules.gamma * potential - compute_potential(previous_world, role_index, rules)
        return outcome + shaping

    return GameSteps(sample_initial_row, step_row, finalize_row, compute_reward)


def make_observation_writer(mechanics: Mechanics) -> Callable[[Any, int, int, Floats, int, NumericRules], None]:
    """Return a compiled function that writes one game's observation to `out`, from the flat index `offset`."""
    build_full_observation = mechanics.build_full_observation
    build_paper_observation = mechanics.build_paper_observation

    @inline_jit
    def write_observation(
        fields: object, role_index: int, output_code: int, out: Floats, offset: int, rules: NumericRules
    ) -> None:
        if output_code == FULL_OBSERVATION:
            full = build_full_observation(fields, role_index, rules)
            write_struct(clip_struct(full, OBSERVATION_LIMIT), out, offset, 1)
        else:
            paper = build_paper_observation(fields, role_index, rules)
            write_struct(clip_struct(paper, OBSERVATION_LIMIT), out, offset, 1)

    return write_observation

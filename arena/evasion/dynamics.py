"""The evasion game's dynamics: initial states, flight, guidance and termination."""

import math
from typing import NamedTuple

from arena.evasion.rules import EvasionRules
from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import clip, clip_min, exp, round_to_nearest, sin_cos
from arena.jit.rng import sample_uniform
from arena.kernel.mechanics import ENVELOPE, HIT, LOCK, RUNNING, Command, Status
from arena.kernel.point_mass import Body, drag, dynamic_pressure, energy_height, integrate_motion, velocity
from arena.kernel.vec3 import Vec, cross, direction_from_angles, dot, length, level_axes, normalize

AGENT, INTERCEPTOR, TARGET = range(3)  # Role indices.
GAINS = (1, 3, 5)
LOFTS = (-1, 0, 1, 2, 4)


class Load(NamedTuple):
    """A load vector along a body's right and up axes, in g."""

    right: float
    up: float


class InitialConditions(NamedTuple):
    """The range, the closure rate and the agent's energy height at the first decision, for the paper's reward."""

    range: float
    closure: float
    energy: float


class WorldState(NamedTuple):
    agent: Body
    interceptor: Body
    target: Body
    agent_load: Load
    spent: float
    locked_ticks: float
    drag_loss: float
    miss_distance: float
    initial: InitialConditions
    last_visible_interceptor: Body


class Controls(NamedTuple):
    agent_load: Load
    gain: float
    loft: float
    target_load: Load


@inline_jit
def sample_initial_state(rng_key: int, rules: EvasionRules) -> WorldState:
    position = Vec(
        sample_uniform(rng_key, 0, rules.start_x),
        sample_uniform(rng_key, 1, rules.start_y),
        sample_uniform(rng_key, 2, rules.start_z),
    )
    heading_deg = sample_uniform(rng_key, 3, rules.start_heading_deg)
    climb_deg = sample_uniform(rng_key, 4, rules.start_climb_deg)
    north = Vec(0.0, 1.0, 0.0)
    interceptor = Body(Vec(*rules.interceptor_start), north, rules.interceptor_speed)
    return WorldState(
        agent=Body(
            position, direction_from_angles(heading_deg, climb_deg), sample_uniform(rng_key, 5, rules.start_speed)
        ),
        interceptor=interceptor,
        target=Body(Vec(*rules.target_start), north, rules.target_speed),
        agent_load=Load(0.0, 1.0),
        spent=0.0,
        locked_ticks=0.0,
        drag_loss=0.0,
        miss_distance=0.0,
        initial=InitialConditions(0.0, 0.0, 0.0),
        last_visible_interceptor=interceptor,
    )


@inline_jit
def _unravel_index(index: float, column_count: float) -> tuple[float, float]:
    """Return `divmod(index, column_count)`, in arithmetic that vectorizes."""
    row = round_to_nearest((index + 0.5) / column_count - 0.5)
    return row, index - column_count * row


@inline_jit
def _decode_manoeuvre(command: Command) -> Load:
    load_index, roll_index = _unravel_index(command.action_index, 13.0)
    is_continuous = command.action_index < 0.0
    load = command.first_value if is_continuous else load_index - 9.0
    sin, cos = sin_cos(command.second_value if is_continuous else 30.0 * roll_index - 180.0)
    return Load(load * sin, load * cos)


@inline_jit
def compute_energy(body: Body, rules: EvasionRules) -> float:
    """Return the energy height, in metres."""
    return energy_height(body.position.z, body.speed, rules.gravity)


@inline_jit
def is_interceptor_hidden(status: Status, rules: EvasionRules) -> bool:
    """Return whether a sensor dropout hides the interceptor at this decision."""
    return (status.ticks > 0.0) & (sample_uniform(int(status.rng_key), int(status.ticks), (0.0, 1.0)) < rules.dropout)


@inline_jit
def begin_decision(
    status: Status, world: WorldState, commands: tuple[Command, ...], rules: EvasionRules
) -> tuple[WorldState, Controls]:
    agent, interceptor, target, agent_load, spent, locked_ticks, drag_loss, miss_distance, initial, last_visible = world
    line_of_sight = agent.position - interceptor.position
    if status.ticks == 0.0:  # Not in `sample_initial_state`, because a caller may move the bodies after that.
        closure = dot(normalize(line_of_sight), velocity(interceptor) - velocity(agent))
        distance = length(line_of_sight)
        initial = InitialConditions(clip_min(distance, 1.0), clip_min(closure, 1.0), compute_energy(agent, rules))
    last_visible = last_visible if is_interceptor_hidden(status, rules) else interceptor
    gain_index, loft_index = _unravel_index(commands[INTERCEPTOR].action_index, 5.0)
    controls = Controls(
        agent_load=_decode_manoeuvre(commands[AGENT]),
        gain=1.0 + 2.0 * gain_index,
        loft=4.0 if loft_index == 4.0 else loft_index - 1.0,
        target_load=_decode_manoeuvre(commands[TARGET]),
    )
    next_world = WorldState(
        agent, interceptor, target, agent_load, spent, locked_ticks, drag_loss, miss_distance, initial, last_visible
    )
    return next_world, controls


@inline_jit
def _to_world_frame(body: Body, load: Load) -> Vec:
    right, up = level_axes(body.forward)
    return load.right * right + load.up * up


@inline_jit
def _compute_drag(body: Body, load: Vec, c0: float, c1: float, rules: EvasionRules) -> float:
    density = exp(-body.position.z * (1.0 / rules.scale_height))
    return drag(dynamic_pressure(body.speed, density, rules.reference_speed), dot(load, load), c0, c1)


@inline_jit
def _compute_guidance_load(interceptor: Body, agent: Body, controls: Controls, rules: EvasionRules) -> Vec:
    """Return the load that proportional navigation commands, within the interceptor's limit."""
    line_of_sight = agent.position - interceptor.position
    range_squared = clip_min(dot(line_of_sight, line_of_sight), 1e-6)
    rotation_rate = (1.0 / range_squared) * cross(line_of_sight, velocity(agent) - velocity(interceptor))
    up = level_axes(interceptor.forward)[1]
    loft = controls.loft if range_squared > rules.loft_range * rules.loft_range else 0.0
    scale = controls.gain * interceptor.speed * (1.0 / rules.gravity)
    load = scale * cross(rotation_rate, interceptor.forward) + (up.z + loft) * up
    return clip(rules.interceptor_load / clip_min(length(load), 1e-6), 0.0, 1.0) * load


@inline_jit
def _compute_min_range_squared(initial_offset: Vec, final_offset: Vec) -> float:
    """Return the least squared length of a vector that changes linearly from `initial_offset` to `final_offset`."""
    change = final_offset - initial_offset
    fraction = clip(-dot(initial_offset, change) / clip_min(dot(change, change), 1e-12), 0.0, 1.0)
    closest_offset = initial_offset + fraction * change
    return dot(closest_offset, closest_offset)


@inline_jit
def _is_out_of_bounds(value: float, bounds: tuple[float, float]) -> bool:
    return (value < bounds[0]) | (value > bounds[1])


@inline_jit
def _is_in_lock_window(agent: Body, target: Body, rules: EvasionRules) -> bool:
    line_of_sight = target.position - agent.position
    right, up = level_axes(agent.forward)
    ahead = dot(line_of_sight, agent.forward)
    lateral = dot(line_of_sight, right)
    distance = length(line_of_sight)
    is_in_azimuth = ahead > rules.lock_azimuth_cos * math.sqrt(ahead * ahead + lateral * lateral)
    is_in_elevation = abs(dot(line_of_sight, up)) < rules.lock_elevation_sin * distance
    return (distance <= rules.lock_range) & is_in_azimuth & is_in_elevation


@inline_jit
def _apply_lag(load: Load, commanded: Load, rules: EvasionRules) -> Load:
    return Load(
        commanded.right + rules.lag_decay * (load.right - commanded.right),
        commanded.up + rules.lag_decay * (load.up - commanded.up),
    )


@inline_jit
def _move_interceptor(world: WorldState, controls: Controls, rules: EvasionRules) -> Body:
    interceptor = world.interceptor
    load = _compute_guidance_load(interceptor, world.agent, controls, rules)
    interceptor_drag = _compute_drag(interceptor, load, rules.interceptor_c0, rules.interceptor_c1, rules)
    axial_acceleration = rules.interceptor_thrust - interceptor_drag
    if world.spent > 0.0:
        return interceptor
    return integrate_motion(interceptor, axial_acceleration, load, rules.speed_floor, rules.gravity, rules.dt)


@inline_jit
def _move_target(target: Body, load: Load, rules: EvasionRules) -> Body:
    # An axial acceleration that cancels gravity along its path keeps the target's speed constant.
    position, forward, speed = integrate_motion(
        target, target.forward.z, _to_world_frame(target, load), 0.0, rules.gravity, rules.dt
    )
    return Body(Vec(position.x, position.y, clip(position.z, rules.heights[0], rules.heights[1])), forward, speed)


@inline_jit
def step_physics(world: WorldState, controls: Controls, rules: EvasionRules) -> tuple[WorldState, float, float]:
    agent_load = _apply_lag(world.agent_load, controls.agent_load, rules)
    load = _to_world_frame(world.agent, agent_load)
    agent_drag = _compute_drag(world.agent, load, rules.agent_c0, rules.agent_c1, rules)
    axial_acceleration = rules.agent_thrust - agent_drag
    agent = integrate_motion(world.agent, axial_acceleration, load, rules.speed_floor, rules.gravity, rules.dt)
    interceptor = _move_interceptor(world, controls, rules)
    target = _move_target(world.target, controls.target_load, rules)

    was_spent = world.spent > 0.0
    line_of_sight = agent.position - interceptor.position
    min_range_squared = _compute_min_range_squared(world.agent.position - world.interceptor.position, line_of_sight)
    is_hit = (min_range_squared < rules.hit_range * rules.hit_range) & (not was_spent)
    is_exhausted = (interceptor.speed < rules.spent_speed) | _is_out_of_bounds(interceptor.position.z, rules.heights)
    is_receding = dot(line_of_sight, velocity(agent) - velocity(interceptor)) >= 0.0
    is_spent = was_spent | ((is_exhausted | is_receding) & (not is_hit))
    is_speed_invalid = _is_out_of_bounds(agent.speed, rules.agent_speeds)
    is_outside_envelope = is_speed_invalid | _is_out_of_bounds(agent.position.z, rules.heights)
    locked_ticks = world.locked_ticks + 1.0 if was_spent & _is_in_lock_window(agent, target, rules) else 0.0
    is_locked = locked_ticks >= rules.lock_ticks

    next_world = WorldState(
        agent=agent,
        interceptor=interceptor,
        target=target,
        agent_load=agent_load,
        spent=f32(is_spent),
        locked_ticks=locked_ticks,
        drag_loss=world.drag_loss + agent_drag * world.agent.speed * rules.dt,
        miss_distance=world.miss_distance if was_spent else length(line_of_sight),
        initial=world.initial,
        last_visible_interceptor=world.last_visible_interceptor,
    )
    if is_hit | is_outside_envelope:
        return next_world, HIT if is_hit else ENVELOPE, -1.0
    return (next_world, LOCK, 1.0) if is_locked else (next_world, RUNNING, 0.0)


@inline_jit
def end_decision(world: WorldState, rules: EvasionRules) -> tuple[WorldState, float, float]:
    return world, RUNNING, 0.0

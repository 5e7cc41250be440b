"""The duel's dynamics: initial states, flight, termination and rewards."""

import math
from enum import IntEnum
from typing import NamedTuple

from arena.duel.rules import DuelRules
from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import PI, clip, exp, round_to_nearest
from arena.jit.rng import sample_uniform
from arena.kernel.mechanics import CAPTURE, FLOOR, POINTS, RUNNING, Command, PhysicsStage, Status
from arena.kernel.point_mass import Body, drag, dynamic_pressure, integrate_motion
from arena.kernel.vec3 import UP, Vec, angle, cross, direction_from_angles, dot, length


class Action(IntEnum):
    """The control input that a player holds until its next decision."""

    STEADY = 0
    LOAD_UP = 1
    LOAD_DOWN = 2
    THROTTLE_UP = 3
    THROTTLE_DOWN = 4
    ROLL_RIGHT = 5
    ROLL_LEFT = 6


class AircraftState(NamedTuple):
    position: Vec
    forward: Vec
    speed: float
    lift: Vec
    load: float
    throttle: float


class WorldState(NamedTuple):
    red: AircraftState
    blue: AircraftState
    red_lead: float


class ControlIncrements(NamedTuple):
    """The change that an action makes in one tick."""

    load: float
    throttle: float
    roll_sin: float
    roll_cos: float


class AircraftControls(NamedTuple):
    """An aircraft's control increments, and its accelerations in the current tick, in g."""

    increments: ControlIncrements
    axial_acceleration: float
    normal_acceleration: Vec


class Controls(NamedTuple):
    red: AircraftControls
    blue: AircraftControls


@inline_jit
def _make_level_aircraft(position: Vec, heading_deg: float, speed: float, rules: DuelRules) -> AircraftState:
    forward = direction_from_angles(heading_deg, 0.0)
    return AircraftState(position, forward, speed, UP, rules.start_load, rules.start_throttle)


@inline_jit
def sample_initial_state(rng_key: int, rules: DuelRules) -> WorldState:
    if rules.uses_paper_initial_state:
        red = _make_level_aircraft(Vec(-1997.48, 0.04, 6000.19), 0.0, 180.0, rules)
        blue = _make_level_aircraft(Vec(-0.04, 2.5, 7000.19), 270.0, 200.0, rules)
        return WorldState(red, blue, 0.0)
    full_circle = (0.0, 360.0)
    ground_range = sample_uniform(rng_key, 0, rules.start_range)
    ground_offset = ground_range * direction_from_angles(sample_uniform(rng_key, 1, full_circle), 0.0)
    half_offset = 0.5 * (ground_offset + sample_uniform(rng_key, 2, rules.start_height_gap) * UP)
    centre = sample_uniform(rng_key, 3, rules.start_height) * UP
    red_heading_deg = sample_uniform(rng_key, 4, full_circle)
    red_speed = sample_uniform(rng_key, 5, rules.start_speed)
    blue_heading_deg = sample_uniform(rng_key, 6, full_circle)
    blue_speed = sample_uniform(rng_key, 7, rules.start_speed)
    red = _make_level_aircraft(centre - half_offset, red_heading_deg, red_speed, rules)
    blue = _make_level_aircraft(centre + half_offset, blue_heading_deg, blue_speed, rules)
    return WorldState(red, blue, 0.0)


@inline_jit
def _select_increment(action: float, increase_action: float, magnitude: float) -> float:
    """Return `magnitude` for `increase_action`, its negative for the next action, and otherwise 0."""
    return magnitude if action == increase_action else -magnitude if action == increase_action + 1.0 else 0.0


@inline_jit
def _decode_action(action: float, rules: DuelRules) -> AircraftControls:
    roll_sin = _select_increment(action, f32(Action.ROLL_RIGHT.value), rules.roll_sin)
    increments = ControlIncrements(
        _select_increment(action, f32(Action.LOAD_UP.value), rules.load_rate * rules.dt),
        _select_increment(action, f32(Action.THROTTLE_UP.value), rules.throttle_rate * rules.dt),
        roll_sin,
        math.sqrt(1.0 - roll_sin * roll_sin),
    )
    return AircraftControls(increments, 0.0, Vec(0.0, 0.0, 0.0))


@inline_jit
def begin_decision(
    status: Status, world: WorldState, commands: tuple[Command, ...], rules: DuelRules
) -> tuple[WorldState, Controls]:
    red_controls = _decode_action(commands[0].action_index, rules)
    blue_controls = _decode_action(commands[1].action_index, rules)
    return world, Controls(red_controls, blue_controls)


@inline_jit
def _apply_controls(
    aircraft: AircraftState, controls: AircraftControls, rules: DuelRules
) -> tuple[AircraftState, AircraftControls]:
    """Apply one tick's increments to the load, the throttle and the roll, and compute the accelerations."""
    increments = controls.increments
    load = clip(aircraft.load + increments.load, rules.load_limits[0], rules.load_limits[1])
    throttle = clip(aircraft.throttle + increments.throttle, 0.0, 1.0)
    q = dynamic_pressure(aircraft.speed, 1.0, rules.reference_speed)
    actual_load = clip(load, -rules.lift_limit * q, rules.lift_limit * q)
    axial_acceleration = rules.thrust * throttle - drag(q, actual_load * actual_load, rules.c0, rules.c1)
    lift = increments.roll_cos * aircraft.lift + increments.roll_sin * cross(aircraft.forward, aircraft.lift)
    next_aircraft = AircraftState(aircraft.position, aircraft.forward, aircraft.speed, lift, load, throttle)
    return next_aircraft, AircraftControls(increments, axial_acceleration, actual_load * aircraft.lift)


@inline_jit
def _move_aircraft(
    aircraft: AircraftState, controls: AircraftControls, rules: DuelRules
) -> tuple[AircraftState, AircraftControls]:
    body = Body(aircraft.position, aircraft.forward, aircraft.speed)
    position, forward, speed = integrate_motion(
        body, controls.axial_acceleration, controls.normal_acceleration, rules.speed_floor, rules.gravity, rules.dt
    )
    return AircraftState(position, forward, speed, aircraft.lift, aircraft.load, aircraft.throttle), controls


def _make_stages(
    update_aircraft: PhysicsStage[AircraftState, AircraftControls, DuelRules],
) -> tuple[PhysicsStage[WorldState, Controls, DuelRules], ...]:
    """Return a stage that applies `update_aircraft` to red, and one that applies it to blue."""

    @inline_jit
    def update_red(world: WorldState, controls: Controls, rules: DuelRules) -> tuple[WorldState, Controls]:
        red, red_controls = update_aircraft(world.red, controls.red, rules)
        return WorldState(red, world.blue, world.red_lead), Controls(red_controls, controls.blue)

    @inline_jit
    def update_blue(world: WorldState, controls: Controls, rules: DuelRules) -> tuple[WorldState, Controls]:
        blue, blue_controls = update_aircraft(world.blue, controls.blue, rules)
        return WorldState(world.red, blue, world.red_lead), Controls(controls.red, blue_controls)

    return update_red, update_blue


PHYSICS_STAGES = (*_make_stages(_apply_controls), *_make_stages(_move_aircraft))


@inline_jit
def _orthonormalize_lift(aircraft: AircraftState) -> AircraftState:
    """Return `aircraft` with its lift made a unit vector that is normal to its new flight path."""
    lift = aircraft.lift - dot(aircraft.lift, aircraft.forward) * aircraft.forward
    # Its length is already close to 1, so one step of Newton's method replaces a square root and a division.
    lift = (1.5 - 0.5 * dot(lift, lift)) * lift
    return AircraftState(aircraft.position, aircraft.forward, aircraft.speed, lift, aircraft.load, aircraft.throttle)


@inline_jit
def _is_in_capture_cone(distance_ahead: float, range_squared: float, rules: DuelRules) -> bool:
    """Test the opponent's position. `distance_ahead` is the line of sight, projected on the forward axis."""
    is_in_range = range_squared <= rules.capture_range * rules.capture_range
    is_in_angle = distance_ahead * distance_ahead >= rules.cone_cos_squared * range_squared
    return is_in_range & (distance_ahead >= 0.0) & is_in_angle


@inline_jit
def step_physics(world: WorldState, controls: Controls, rules: DuelRules) -> tuple[WorldState, float, float]:
    red = _orthonormalize_lift(world.red)
    blue = _orthonormalize_lift(world.blue)
    line_of_sight = blue.position - red.position
    range_squared = dot(line_of_sight, line_of_sight)
    red_captures = _is_in_capture_cone(dot(red.forward, line_of_sight), range_squared, rules)
    blue_captures = _is_in_capture_cone(-dot(blue.forward, line_of_sight), range_squared, rules)
    red_wins = red_captures | (blue.position.z < rules.floor)
    blue_wins = blue_captures | (red.position.z < rules.floor)
    reason = CAPTURE if red_captures | blue_captures else FLOOR if red_wins | blue_wins else RUNNING
    result = (1.0 if red_wins else 0.0) - (1.0 if blue_wins else 0.0)
    return WorldState(red, blue, world.red_lead), reason, result


@inline_jit
def _compute_angle_advantage(world: WorldState) -> float:
    """Return the paper's Ra for red. Blue's is its negative."""
    red = world.red
    blue = world.blue
    return (angle(blue.forward, red.position - blue.position) - angle(red.forward, blue.position - red.position)) / PI


@inline_jit
def _round_controls(aircraft: AircraftState) -> AircraftState:
    """Remove the rounding error of a decision's many small increments, so that a full throttle is exactly 1."""
    load = round_to_nearest(aircraft.load * 1e4) / 1e4
    throttle = round_to_nearest(aircraft.throttle * 1e4) / 1e4
    return AircraftState(aircraft.position, aircraft.forward, aircraft.speed, aircraft.lift, load, throttle)


@inline_jit
def end_decision(world: WorldState, rules: DuelRules) -> tuple[WorldState, float, float]:
    has_points = rules.winning_lead > 0.0
    red_lead = world.red_lead + _compute_angle_advantage(world) * rules.decision_interval if has_points else 0.0
    is_won = has_points & (abs(red_lead) >= rules.winning_lead)
    result = (1.0 if red_lead > 0.0 else -1.0) if is_won else 0.0
    next_world = WorldState(_round_controls(world.red), _round_controls(world.blue), red_lead)
    return next_world, POINTS if is_won else RUNNING, result


@inline_jit
def _compute_advantage(world: WorldState, role_index: int, rules: DuelRules) -> float:
    """Return the paper's Ra * Rd."""
    distance = length(world.blue.position - world.red.position)
    red_advantage = _compute_angle_advantage(world) * exp(-abs(distance - rules.best_range) / rules.range_scale)
    return red_advantage if role_index == 0 else -red_advantage


@inline_jit
def compute_potential(world: WorldState, role_index: int, rules: DuelRules) -> float:
    return rules.shaping * _compute_advantage(world, role_index, rules)


@inline_jit
def compute_paper_reward(
    previous_world: WorldState, world: WorldState, role_index: int, outcome: float, time: float, rules: DuelRules
) -> float:
    return rules.paper_factor * _compute_advantage(world, role_index, rules) + 100.0 * outcome

"""The built-in agents."""

from enum import IntEnum

import arena
from arena.evasion.actions import LEVEL, steer_toward
from arena.evasion.rules import EvasionRules
from arena.evasion.view import Body, View
from arena.jit.decorators import inline_jit
from arena.jit.float32_math import atan2, clip, sin_cos
from arena.kernel.vec3 import UP, Vec, cross, dot, normalize


class State(IntEnum):
    TURN_AWAY = 0
    """The interceptor is not yet behind: roll into a diving turn away from it."""
    DIVE = 1
    """The interceptor is behind: dive to gain speed, and to lead it into dense air."""
    RUN = 2
    """The floor is near: pull out and fly along it."""
    TURN_BACK = 3
    """The interceptor is spent: turn to the target and hold the lock."""


@inline_jit
def _get_horizontal_direction(vector: Vec) -> Vec:
    return normalize(Vec(vector.x, vector.y, 0.0))


@inline_jit
def _get_escape_direction(view: View) -> Vec:
    return _get_horizontal_direction(view.agent.position - view.interceptor.position)


@inline_jit
def _compute_max_load(agent: Body, rules: EvasionRules) -> float:
    """Return the load limit, which falls near the minimum speed because load costs speed."""
    return clip((agent.speed - rules.agent_speeds[0]) * 0.3, 2.0, 9.0)


@inline_jit
def _steer_to_course(agent: Body, course: Vec, climb_deg: float, rules: EvasionRules) -> int:
    """Turn to the horizontal `course` at `climb_deg`. Aim at most 60 degrees off the heading, to avoid a loop."""
    heading = _get_horizontal_direction(agent.forward)
    right = cross(heading, UP)
    turn_sin, turn_cos = sin_cos(clip(atan2(dot(course, right), dot(course, heading)) * 57.3, -60.0, 60.0))
    climb_sin, climb_cos = sin_cos(climb_deg)
    direction = climb_cos * (turn_cos * heading + turn_sin * right) + climb_sin * UP
    return steer_toward(agent, direction, _compute_max_load(agent, rules))


@inline_jit
def _steer_to_target(view: View) -> int:
    agent = view.agent
    is_near_floor = agent.position.z + 4.0 * agent.speed * agent.forward.z < view.rules.heights[0] + 400.0
    course = _get_horizontal_direction(view.target.position - agent.position)
    return _steer_to_course(agent, course, 20.0 if is_near_floor else 0.0, view.rules)


@arena.compiled
def straight(view: View) -> int:
    """Holds 1 g, wings level."""
    return LEVEL


@arena.compiled
def random(view: View) -> int:
    """Samples an action uniformly."""
    return int(view.chance * 169)


@arena.compiled
def flee(view: View) -> int:
    """Turns away level, and back once it is safe."""
    if view.spent:
        return _steer_to_target(view)
    return _steer_to_course(view.agent, _get_escape_direction(view), 0.0, view.rules)


@arena.compiled
def beam(view: View) -> int:
    """Flies across the line of sight, then turns back."""
    if view.spent:
        return _steer_to_target(view)
    course = cross(_get_escape_direction(view), UP)
    course = course if dot(course, view.agent.forward) >= 0.0 else -1.0 * course
    return _steer_to_course(view.agent, course, 0.0, view.rules)


@arena.compiled
def expert(view: View, state: int = State.TURN_AWAY) -> tuple[int, int]:
    """A state machine: turns away, dives, turns back."""
    agent = view.agent
    course = _get_escape_direction(view)
    if view.spent:
        return _steer_to_target(view), State.TURN_BACK
    # The steepest dive from which it can still level out above the floor.
    max_dive_deg = (agent.position.z - view.rules.heights[0] - 300.0) / agent.speed * 8.0
    if state == State.TURN_AWAY and dot(_get_horizontal_direction(agent.forward), course) < 0.7:
        return _steer_to_course(agent, course, -min(max_dive_deg, 45.0), view.rules), state
    state = State.DIVE if max_dive_deg > 50.0 else State.RUN
    return _steer_to_course(agent, course, -clip(max_dive_deg, -20.0, 50.0), view.rules), state

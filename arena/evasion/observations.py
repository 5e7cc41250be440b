"""The evasion game's view fields, their sensor noise, and the observations that are computed from them."""

import math
from typing import Any, cast

import numpy as np

from arena.evasion.dynamics import (
    AGENT,
    INTERCEPTOR,
    TARGET,
    InitialConditions,
    Load,
    WorldState,
    is_interceptor_hidden,
)
from arena.evasion.rules import EvasionRules
from arena.evasion.view import Body as BodyFields
from arena.evasion.view import View
from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import PI, atan2, clip_min
from arena.jit.rng import fold_in, sample_normal
from arena.kernel.flight_view import Number, get_struct_type
from arena.kernel.mechanics import Status, StructObservation
from arena.kernel.point_mass import Body, batched_energy_height, closure_rate
from arena.kernel.vec3 import Vec, angle, dot, length, level_axes, normalize

ViewFields = get_struct_type(View)


@inline_jit
def build_view_fields(world: WorldState, role_index: int, time: float, rules: EvasionRules) -> View:
    return ViewFields(
        time=time,
        agent=world.agent,
        interceptor=world.interceptor,
        target=world.target,
        spent=world.spent,
        seen=1.0,
        lock_time=world.locked_ticks * rules.dt,
        agent_load=world.agent_load,
    )


def reconstruct_state(view: View, role_index: int, rules: EvasionRules) -> WorldState:
    """Return the world state in a view. No view has the initial conditions, so the current ones take their place."""
    agent, interceptor, target = cast(tuple[Body, Body, Body], (view.agent, view.interceptor, view.target))
    line_of_sight = np.subtract(agent.position, interceptor.position)
    distance: Number = np.maximum(np.linalg.norm(line_of_sight, axis=0), 1)
    relative_velocity = np.multiply(interceptor.speed, interceptor.forward) - np.multiply(agent.speed, agent.forward)
    closure = np.maximum((line_of_sight * relative_velocity).sum(axis=0) / distance, 1)
    energy = batched_energy_height(agent.position.z, agent.speed, rules.gravity)
    return WorldState(
        agent=agent,
        interceptor=interceptor,
        target=target,
        agent_load=cast(Load, view.agent_load),
        spent=view.spent,
        locked_ticks=np.rint(view.lock_time / rules.dt),
        drag_loss=0.0,
        miss_distance=0.0,
        initial=InitialConditions(distance, closure, energy),
        last_visible_interceptor=interceptor,
    )


@inline_jit
def _get_bodies(view: Any) -> tuple[Body, Body, Body]:
    """Return the bodies by role index. In compiled code, a view holds the structs of the world state."""
    return view.agent, view.interceptor, view.target


@inline_jit
def _get_role_body(view: View, role_index: int) -> Body:
    agent, interceptor, target = _get_bodies(view)
    if role_index == AGENT:
        return agent
    return interceptor if role_index == INTERCEPTOR else target


@inline_jit
def has_sensor_noise(rules: EvasionRules) -> bool:
    return (rules.noise > 0.0) | (rules.dropout > 0.0)


@inline_jit
def _sample_normal_vector(rng_key: int, counter: int) -> Vec:
    return Vec(
        sample_normal(rng_key, counter), sample_normal(rng_key, counter + 1), sample_normal(rng_key, counter + 2)
    )


@inline_jit
def _add_body_noise(body: Body, observer_position: Vec, noise: float, rng_key: int) -> Body:
    position_deviation = noise * length(body.position - observer_position)
    position = body.position + position_deviation * _sample_normal_vector(rng_key, 0)
    forward = normalize(body.forward + noise * _sample_normal_vector(rng_key, 3))
    speed = body.speed * clip_min(1.0 + noise * sample_normal(rng_key, 6), 0.1)
    return Body(position, forward, speed) if noise > 0.0 else body


@inline_jit
def add_sensor_noise(view: View, status: Status, world: WorldState, role_index: int, rules: EvasionRules) -> View:
    """Add noise to every body but the role's own. A hidden interceptor keeps its last visible state."""
    is_hidden = is_interceptor_hidden(status, rules) & (role_index != INTERCEPTOR)
    rng_key = fold_in(fold_in(int(status.rng_key), int(status.ticks)), role_index)
    observer_position = _get_role_body(view, role_index).position
    agent, interceptor, target = _get_bodies(view)
    if is_hidden:
        interceptor = world.last_visible_interceptor
    if role_index != AGENT:
        agent = _add_body_noise(agent, observer_position, rules.noise, fold_in(rng_key, AGENT))
    if role_index != INTERCEPTOR:
        interceptor = _add_body_noise(interceptor, observer_position, rules.noise, fold_in(rng_key, INTERCEPTOR))
    if role_index != TARGET:
        target = _add_body_noise(target, observer_position, rules.noise, fold_in(rng_key, TARGET))
    return ViewFields(
        time=view.time,
        agent=agent,
        interceptor=interceptor,
        target=target,
        spent=view.spent,
        seen=f32(not is_hidden),
        lock_time=view.lock_time,
        agent_load=view.agent_load,
    )


@inline_jit
def to_body_frame(body: Body | BodyFields, vector: Vec) -> Vec:
    """Return a world-frame `vector` along the forward, right and up axes of `body`."""
    right, up = level_axes(body.forward)
    return Vec(dot(vector, body.forward), dot(vector, right), dot(vector, up))


@inline_jit
def compute_bearing(observer: Body, other: Body) -> tuple[float, float]:
    """Return the azimuth and the elevation of `other` from `observer`, in radians."""
    ahead, right, up = to_body_frame(observer, other.position - observer.position)
    return atan2(right, ahead), atan2(up, math.sqrt(ahead * ahead + right * right))


@inline_jit
def _encode_relative_state(observer: Body, other: Body) -> StructObservation:
    line_of_sight = other.position - observer.position
    scaled_range = (length(line_of_sight) - 8000.0) / (length(line_of_sight) + 8000.0)
    return to_body_frame(observer, normalize(line_of_sight)), to_body_frame(observer, other.forward), scaled_range


@inline_jit
def build_full_observation(view: View, role_index: int, rules: EvasionRules) -> StructObservation:
    agent, interceptor, target = _get_bodies(view)
    observer = _get_role_body(view, role_index)
    return (
        _encode_relative_state(observer, interceptor if role_index == AGENT else agent),
        _encode_relative_state(observer, interceptor if role_index == TARGET else target),
        (agent.speed - 300.0) * (1 / 150),
        (interceptor.speed - 600.0) * (1 / 400),
        (agent.position.z - 5500.0) * (1 / 5000),
        (interceptor.position.z - 7500.0) * (1 / 7500),
        (target.position.z - 7500.0) * (1 / 7500),
        agent.forward.z,
        interceptor.forward.z,
        closure_rate(agent, interceptor) * 1e-3,
        (1 / 9) * view.agent_load.right if rules.lag > 0.0 else 0.0,
        (1 / 9) * view.agent_load.up if rules.lag > 0.0 else 0.0,
        view.spent,
        view.seen,
        view.lock_time / rules.lock_time,
        2.0 * view.time / rules.time_limit - 1.0,
    )


@inline_jit
def build_paper_observation(view: View, role_index: int, rules: EvasionRules) -> StructObservation:
    """Return equation 9. The paper has only the agent's point of view, so every role gets the same ten values."""
    agent, interceptor, target = _get_bodies(view)
    line_of_sight = interceptor.position - agent.position
    azimuth, elevation = compute_bearing(agent, target)
    return (
        length(line_of_sight) * (1 / 30000),
        0.0 if view.spent else closure_rate(agent, interceptor) * -1e-3,
        angle(agent.forward, line_of_sight) / PI,
        1.0 - angle(interceptor.forward, line_of_sight) / PI,
        agent.position.z * 1e-4,
        agent.speed * (1 / 400),
        interceptor.position.z * 1e-4,
        interceptor.speed * 1e-3,
        azimuth / PI,
        elevation * (2.0 / PI),
    )


MIRROR_SIGNS = {
    "full": (1, -1, 1, 1, -1, 1, 1) * 2 + (1,) * 8 + (-1,) + (1,) * 5,
    "paper": (1,) * 8 + (-1, 1),
}

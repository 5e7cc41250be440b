"""The point-mass equations of motion, which every body in both games follows."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from arena.jit.decorators import inline_jit
from arena.jit.float32_math import clip_min
from arena.kernel.vec3 import Vec, dot, normalize


class Body(NamedTuple):
    position: Vec
    forward: Vec
    speed: float


@inline_jit
def velocity(body: Body) -> Vec:
    return body.speed * body.forward


@inline_jit
def dynamic_pressure(speed: float, density: float, reference_speed: float) -> float:
    """Return q: the dynamic pressure, relative to that at `reference_speed` and a density of 1."""
    ratio = speed * (1.0 / reference_speed)
    return density * ratio * ratio


@inline_jit
def drag(q: float, load_squared: float, c0: float, c1: float) -> float:
    """Return the sum of parasitic and induced drag, in g."""
    return c0 * q + c1 * load_squared / q


@inline_jit
def energy_height(height: float, speed: float, g: float) -> float:
    """Return the specific energy, in metres."""
    return height + speed * speed / (2.0 * g)


batched_energy_height: Callable[[Any, Any, float], Any] = inspect.unwrap(energy_height)
"""`energy_height` for Python callers, on arrays."""


@inline_jit
def integrate_motion(body: Body, axial_acceleration: float, load: Vec, min_speed: float, g: float, dt: float) -> Body:
    """Advance `body` by `dt`, under thrust minus drag and a `load` that is normal to its path, both in g."""
    p, f, v = body
    v_next = clip_min(v + dt * g * (axial_acceleration - f.z), min_speed)
    f_next = normalize(f + (dt * g / v) * (Vec(load.x, load.y, load.z - 1.0) + f.z * f))
    return Body(p + (0.5 * dt * v) * f + (0.5 * dt * v_next) * f_next, f_next, v_next)


@inline_jit
def closure_rate(a: Body, b: Body) -> float:
    """Return the rate at which the range between two bodies decreases."""
    return dot(normalize(b.position - a.position), velocity(a) - velocity(b))

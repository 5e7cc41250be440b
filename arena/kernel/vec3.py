"""3D vectors for compiled code, with the operators `a + b`, `a - b` and `k * a`. The axes are east, north and up."""

import math
import operator
from typing import NamedTuple

from numba import float32
from numba.extending import overload, register_jitable

from arena.jit.decorators import f32, inline_jit
from arena.jit.float32_math import atan2, clip_min, sin_cos
from arena.jit.struct_layout import get_tuple_class


class Vec(NamedTuple):
    x: float
    y: float
    z: float

    def __add__(self, other: "Vec") -> "Vec":  # type: ignore[override]
        return Vec(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: "Vec") -> "Vec":
        return Vec(self.x - other.x, self.y - other.y, self.z - other.z)

    def __rmul__(self, k: float) -> "Vec":  # type: ignore[override]
        return Vec(k * self.x, k * self.y, k * self.z)


def is_vec(numba_type: object) -> bool:
    return get_tuple_class(numba_type) is Vec


_scale = register_jitable(Vec.__rmul__)
overload(operator.add, strict=False)(lambda a, b: Vec.__add__ if is_vec(a) and is_vec(b) else None)
overload(operator.sub, strict=False)(lambda a, b: Vec.__sub__ if is_vec(a) and is_vec(b) else None)
overload(operator.mul, strict=False)(lambda k, a: (lambda k, a: _scale(a, k)) if is_vec(a) and k == float32 else None)

EAST = Vec(f32(1), f32(0), f32(0))
UP = Vec(f32(0), f32(0), f32(1))


@inline_jit
def dot(a: Vec, b: Vec) -> float:
    return a.x * b.x + a.y * b.y + a.z * b.z


@inline_jit
def cross(a: Vec, b: Vec) -> Vec:
    return Vec(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@inline_jit
def length(a: Vec) -> float:
    return math.sqrt(dot(a, a))


@inline_jit
def normalize(a: Vec) -> Vec:
    """Return the unit vector along `a`, or zero if `a` is zero."""
    return (1.0 / clip_min(length(a), 1e-15)) * a


@inline_jit
def angle(a: Vec, b: Vec) -> float:
    """Return the angle between two vectors, in radians."""
    return atan2(length(cross(a, b)), dot(a, b))


@inline_jit
def direction_from_angles(heading_deg: float, climb_deg: float) -> Vec:
    """Return the unit vector of a compass heading and a climb angle."""
    east, north = sin_cos(heading_deg)
    up, horizontal = sin_cos(climb_deg)
    return Vec(east * horizontal, north * horizontal, up)


@inline_jit
def level_axes(forward: Vec) -> tuple[Vec, Vec]:
    """Return the right and up axes of a body with level wings. In vertical flight, right is east."""
    side = Vec(forward.y, -forward.x, 0.0)
    right = normalize(side) if dot(side, side) > 1e-12 else EAST
    return right, cross(right, forward)

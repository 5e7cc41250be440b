"""Scalar float32 functions as polynomials. Unlike the C library's, they vectorize, and agree on every machine."""

import math

from arena.jit.decorators import f32, inline_jit

PI = f32(math.pi)
DEGREE = f32(math.pi / 180)


@inline_jit
def clip(x: float, low: float, high: float) -> float:
    x = low if x < low else x
    return high if x > high else x


@inline_jit
def clip_min(x: float, low: float) -> float:
    return low if x < low else x


@inline_jit
def round_to_nearest(x: float) -> float:
    """Return the nearest integer, for |x| under four million. At an offset of 1.5 * 2**23, float32 has no fraction."""
    return (x + 12582912.0) - 12582912.0


@inline_jit
def exp(x: float) -> float:
    """Return e**x, with a relative error under 3e-6 for x from -4 to 4. The result is never 0 or infinite."""
    y = clip(-x, -8.0, 30.0) * 0.0625
    power = 1.0 + y * (1.0 + y * (0.5 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    power *= power
    power *= power
    power *= power
    return 1.0 / (power * power)


@inline_jit
def atan2(y: float, x: float) -> float:
    """Return the angle of (x, y) in radians. The coefficients are formula 4.4.49 of Abramowitz and Stegun."""
    is_steep = abs(y) > abs(x)
    ratio = (abs(x) if is_steep else abs(y)) / clip_min(abs(y) if is_steep else abs(x), 1e-30)
    square = ratio * ratio
    tail = -0.0752896400 + square * (0.0429096138 + square * (-0.0161657367 + square * 0.0028662257))
    tail = 0.1065626393 + square * tail
    angle = ratio * (
        1.0 + square * (-0.3333314528 + square * (0.1999355085 + square * (-0.1420889944 + square * tail)))
    )
    angle = 0.5 * PI - angle if is_steep else angle
    angle = PI - angle if x < 0.0 else angle
    return -angle if y < 0.0 else angle


@inline_jit
def sin_cos(degrees: float) -> tuple[float, float]:
    """Return the sine and the cosine, which are exact at multiples of 90 degrees."""
    quadrant = round_to_nearest(degrees * (1 / 90))
    x = (degrees - 90.0 * quadrant) * DEGREE
    square = x * x
    sin = x * (1.0 - square * (1 / 6 - square * (1 / 120 - square * (1 / 5040 - square * (1 / 362880)))))
    cos = 1.0 - square * (0.5 - square * (1 / 24 - square * (1 / 720 - square * (1 / 40320))))
    quadrant -= 4.0 * round_to_nearest(quadrant * 0.25)
    if abs(quadrant) == 1.0:
        return quadrant * cos, -quadrant * sin
    return (sin, cos) if quadrant == 0.0 else (-sin, -cos)

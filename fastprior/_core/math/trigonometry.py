"""Angles in float32 or float64, to about two ulps and the same on every device.

Inside, an angle is clockwise on the screen: from the x axis towards the y axis, which points down.
"""

import math

import numpy as np

from ..types import Real
from .arithmetic import HALF, ONE, ZERO, greater, mul, rounded, shared
from .elementary import polynomial

# Conventions. A box that is UPRIGHT has corners, and no angle.
UPRIGHT, RADIANS_CW, DEGREES_CW, DEGREES_CCW, RADIANS_CCW = range(5)

_MOST_QUARTERS = np.float32(8192)  # Up to here their products with the next two are exact.
_QUARTER_HIGH, _QUARTER_MIDDLE = np.float32(1.5703125), np.float32(4.837512969970703e-4)
_QUARTER_LOW = 7.549789954891882e-8  # what the two lack of pi / 2
_NINETY, _EIGHT, _NAN = np.float32(90), np.float32(8), np.float32(np.nan)
_PER_DEGREE, _PER_RADIAN = 1 / 90, 2 / math.pi  # quarter turns
_DEGREE, _RADIAN, _PI = math.pi / 180, 180 / math.pi, math.pi

# Taylor's terms, from the highest down.
_SINE_TERMS = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(8, 0, -1))
_COSINE_TERMS = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, 0, -1))
_ATAN_TERMS = tuple((-1) ** n / (2 * n + 1) for n in range(10, -1, -1))


@shared
def root(x: Real) -> Real:
    return rounded(math.sqrt(x), x)


@shared
def cos_sin(angle: Real, convention: int) -> tuple[Real, Real]:
    """Right angles in degrees are exact. Past 2,048 turns both are NaN."""
    in_degrees = (convention == DEGREES_CW) | (convention == DEGREES_CCW)
    angle = -angle if convention >= DEGREES_CCW else angle
    near = mul(angle, rounded(_PER_DEGREE, angle) if in_degrees else rounded(_PER_RADIAN, angle))
    is_usable = abs(near) <= _MOST_QUARTERS
    quarters = np.int32(near + (HALF if near > ZERO else -HALF) if is_usable else ZERO)
    whole = rounded(quarters, angle)
    of_degrees = mul(angle - mul(whole, _NINETY), rounded(_DEGREE, angle))
    of_radians = (angle - mul(whole, _QUARTER_HIGH)) - mul(whole, _QUARTER_MIDDLE)
    of_radians -= mul(whole, rounded(_QUARTER_LOW, angle))
    rest = (of_degrees if in_degrees else of_radians) if is_usable else rounded(_NAN, angle)
    square = mul(rest, rest)
    sine = rest + mul(mul(rest, square), polynomial(square, _SINE_TERMS))
    cosine = ONE + mul(square, polynomial(square, _COSINE_TERMS))
    cosine, sine = (-sine, cosine) if quarters & 1 else (cosine, sine)
    return (-cosine, -sine) if quarters & 2 else (cosine, sine)


@shared
def atan2(y: Real, x: Real) -> Real:
    """In radians. The origin gives 0. The angle is halved three times, to suit a short series."""
    size = greater(abs(x), abs(y))
    size = size if size != ZERO else rounded(ONE, size)
    across, down = abs(x) / size, y / size
    below = across + root(mul(across, across) + mul(down, down))
    tangent = down / greater(below, ONE)
    for _ in range(2):
        tangent /= ONE + root(ONE + mul(tangent, tangent))
    angle = mul(mul(_EIGHT, tangent), polynomial(mul(tangent, tangent), _ATAN_TERMS))
    half_turn = -rounded(_PI, angle) if y < ZERO else rounded(_PI, angle)
    return half_turn - angle if x < ZERO else angle


@shared
def in_convention(radians: Real, convention: int) -> Real:
    in_degrees = (convention == DEGREES_CW) | (convention == DEGREES_CCW)
    angle = mul(radians, rounded(_RADIAN, radians)) if in_degrees else radians
    return ZERO - angle if convention >= DEGREES_CCW else angle

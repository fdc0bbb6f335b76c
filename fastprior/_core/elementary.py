"""exp, log, atan and powers in float32, to about two ulps and the same on every device.

The libraries of the CPU and of CUDA differ in the last bit, which would turn matches. These use
only correctly rounded operations, and no loop that depends on the data, so they also vectorise.
"""

import math
from typing import Any

import numpy as np

from .arithmetic import HALF, ONE, ZERO, greater, lesser, mul, rounded, shared
from .types import Real

TWO = np.float32(2)
INFINITY, LARGEST = np.float32(np.inf), np.finfo(np.float32).max
_TINY = np.finfo(np.float32).tiny

_ROUNDER = np.float32(1.5 * 2**23)  # Adding it leaves no fraction.
_LOG2_E, _LOG2_10, _LOG_10 = (np.float32(x) for x in (1 / math.log(2), math.log2(10), math.log(10)))
_LEAST_LOG, _MOST_LOG = np.float32(-104), np.float32(89)  # Beyond these lie 0 and infinity.
_BIASED_ROUNDER, _LEAST_EXPONENT = np.float32(1.5 * 2**23 + 127), np.float32(-126)
_MOST_DECADES = np.float32(39)
_LOG_PER_BIT, _LOG_OF_NO_BITS = (
    np.float32(math.log(2) / 2**23),
    np.float32(0.065 - 127 * math.log(2)),
)
_UNSHRINK = np.float32(2**24)
_ROOT_HALF_BITS = 0x3F3504F3
_QUARTER_PI, _HALF_PI = np.float32(math.pi / 4), np.float32(math.pi / 2)
_TAN_EIGHTH, _TAN_THREE_EIGHTHS = np.float32(2**0.5 - 1), np.float32(2**0.5 + 1)
_SIX = np.float32(6)

# Taylor's terms, from the highest down.
_EXP_TERMS = tuple(np.float32(1 / math.factorial(n)) for n in range(7, 1, -1))
_ATANH_TERMS = tuple(np.float32(2 / n) for n in (9, 7, 5, 3))
_ATAN_TERMS = tuple(np.float32((-1) ** n / (2 * n + 1)) for n in range(8, 0, -1))
# Interpolants at Chebyshev's nodes, from the lowest term up. Both are within 2.1e-7.
# (2 ** x - 1) / x from -1/2 to 1/2, and 2 atanh(x) / x as a function of x ** 2 from 0 to 1/9.
_EXP2_FIT = tuple(map(np.float32, (0.69314718, 0.24022349, 0.05550381, 0.00966637, 0.00133813)))
_ATANH_FIT = tuple(map(np.float32, (1.99999968, 0.66675849, 0.39593186, 0.34203619)))


def _split(value: float) -> tuple[Real, Real]:
    """A part short enough that its multiples are exact, and the rest."""
    high = round(value * 1024) / 1024
    return np.float32(high), np.float32(value - high)


_LOG_2_HIGH, _LOG_2_LOW = _split(math.log(2))
_LOG10_2_HIGH, _LOG10_2_LOW = _split(math.log10(2))


@shared
def bits_of(x: Real) -> Any:
    return np.int64(np.float32(x).view(np.int32))


@shared
def from_bits(bits: Any) -> Real:
    return np.int32(bits).view(np.float32)


@shared
def is_finite(x: Real) -> bool:
    return bool(abs(x) <= LARGEST)


@shared
def sqrt(x: Real) -> Real:
    return np.float32(math.sqrt(x))


@shared
def polynomial(x: Real, terms: tuple[Real, ...]) -> Real:
    """In the precision of x. The terms go from the highest down."""
    total = rounded(terms[0], x)
    for i in range(1, len(terms)):
        total = mul(total, x) + rounded(terms[i], x)
    return total


@shared
def _nearest_whole(x: Real) -> Real:
    return (x + _ROUNDER) - _ROUNDER


@shared
def _doubled_exp(rest: Real, doublings: Real) -> Real:
    """e ** rest * 2 ** doublings, in two steps since the power alone may not fit."""
    near_one = (mul(polynomial(rest, _EXP_TERMS), mul(rest, rest)) + rest) + ONE
    whole = np.int32(doublings)
    first, second = whole >> 1, whole - (whole >> 1)
    return mul(mul(near_one, from_bits((first + 127) << 23)), from_bits((second + 127) << 23))


@shared
def exp(x: Real) -> Real:
    """NaN gives 0."""
    x = lesser(greater(x, _LEAST_LOG), _MOST_LOG)
    n = _nearest_whole(mul(x, _LOG2_E))
    return _doubled_exp((x - mul(n, _LOG_2_HIGH)) - mul(n, _LOG_2_LOW), n)


@shared
def _cubic(x: Real, square: Real, a: Real, b: Real, c: Real, d: Real) -> Real:
    """By Estrin's scheme. Horner's makes each step wait for the last, and takes twice as long."""
    return (a + mul(x, b)) + mul(square, c + mul(x, d))


@shared
def exp_of_negative(x: Real) -> Real:
    """A quicker `exp` for x <= 0, to about 3 - x ulps. NaN stays NaN, and the least is 1e-38."""
    doublings = greater(_LEAST_EXPONENT, mul(x, _LOG2_E))
    shifted = doublings + _BIASED_ROUNDER  # Its last bits are a float's exponent.
    rest, (a, b, c, d, e) = doublings - (shifted - _BIASED_ROUNDER), _EXP2_FIT
    square = mul(rest, rest)
    near_one = (ONE + mul(rest, a)) + mul(square, _cubic(rest, square, b, c, d, e))
    return mul(near_one, from_bits((bits_of(shifted) & 0xFF) << 23))


@shared
def exp10(x: Real) -> Real:
    x = lesser(greater(x, -_MOST_DECADES), _MOST_DECADES)
    n = _nearest_whole(mul(x, _LOG2_10))
    return _doubled_exp(mul((x - mul(n, _LOG10_2_HIGH)) - mul(n, _LOG10_2_LOW), _LOG_10), n)


@shared
def log(x: Real) -> Real:
    """For x >= 0. It is finite everywhere: about -105 at 0, and 89 at infinity."""
    subnormal = x < _TINY
    bits = bits_of(mul(x, _UNSHRINK if subnormal else ONE))
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    rest = from_bits(bits - (exponent << 23)) - ONE
    n = np.float32(np.int32(exponent - (24 if subnormal else 0)))
    ratio = rest / (rest + TWO)
    square = mul(ratio, ratio)
    excess = mul(ratio, rest - mul(square, polynomial(square, _ATANH_TERMS)))
    return mul(n, _LOG_2_HIGH) + (rest - (excess - mul(n, _LOG_2_LOW)))


@shared
def above_log(x: Real) -> Real:
    """A quick number above log(x), by at most 0.07. A float's bits are nearly its logarithm."""
    return mul(np.float32(np.int32(bits_of(x))), _LOG_PER_BIT) + _LOG_OF_NO_BITS


@shared
def log1p(x: Real) -> Real:
    """log(1 + x) for x from -1 to 1, with what rounding took from the sum put back."""
    rounded = ONE + x
    return log(rounded) + (x - (rounded - ONE)) / greater(rounded, _TINY)


@shared
def log1p_of_fraction(x: Real) -> Real:
    """A quicker `log1p` for x from 0 to 1, as 2 atanh(x / (2 + x)). NaN stays NaN."""
    ratio = x / (x + TWO)
    square, (a, b, c, d) = mul(ratio, ratio), _ATANH_FIT
    return mul(ratio, _cubic(square, mul(square, square), a, b, c, d))


@shared
def sigmoid(x: Real) -> Real:
    return ONE / (ONE + exp(-x))


@shared
def atan(x: Real) -> Real:
    """For x >= 0."""
    steep, middling = x > _TAN_THREE_EIGHTHS, x > _TAN_EIGHTH
    base = _HALF_PI if steep else _QUARTER_PI if middling else ZERO
    above = -ONE if steep else x - ONE if middling else x
    x = above / (x if steep else x + ONE if middling else ONE)
    square = mul(x, x)
    return base + (mul(mul(polynomial(square, _ATAN_TERMS), square), x) + x)


@shared
def power(x: Real, exponent: Real) -> Real:
    """For x and exponent >= 0. The usual exponents need no logarithm, which costs digits."""
    if exponent == _SIX:
        cube = mul(mul(x, x), x)
        return mul(cube, cube)
    if exponent == HALF:
        return sqrt(x)
    if exponent == ONE:
        return x
    if exponent == TWO:
        return mul(x, x)
    return exp(mul(exponent, log(x))) if x > ZERO or exponent == ZERO else ZERO


# Angles in float32 or float64, to about two ulps and the same on every device.
#
# Inside, an angle is clockwise on the screen: from the x axis towards the y axis, which points
# down.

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
_ATAN2_TERMS = tuple((-1) ** n / (2 * n + 1) for n in range(10, -1, -1))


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
    angle = mul(mul(_EIGHT, tangent), polynomial(mul(tangent, tangent), _ATAN2_TERMS))
    half_turn = -rounded(_PI, angle) if y < ZERO else rounded(_PI, angle)
    return half_turn - angle if x < ZERO else angle


@shared
def in_convention(radians: Real, convention: int) -> Real:
    in_degrees = (convention == DEGREES_CW) | (convention == DEGREES_CCW)
    angle = mul(radians, rounded(_RADIAN, radians)) if in_degrees else radians
    return ZERO - angle if convention >= DEGREES_CCW else angle

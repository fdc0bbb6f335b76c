"""The coordinates of priors on a grid."""

import numpy as np

from .arithmetic import HALF, greater, lesser, mul, shared
from .records import Axis, Box, Real


@shared
def centre(axis: Axis, index: int) -> Real:
    return mul(np.float32(index) + axis.offset, axis.step)


@shared
def edge(axis: Axis, middle: Real, signed_half_side: Real) -> Real:
    return lesser(axis.high, greater(axis.low, (middle + signed_half_side) / axis.divisor))


@shared
def corners(x: Axis, y: Axis, column: int, row: int, width: Real, height: Real) -> Box:
    """One prior as BigDL writes it, before clipping."""
    centre_x, centre_y = centre(x, column), centre(y, row)
    half_width, half_height = mul(width, HALF), mul(height, HALF)
    return (
        (centre_x - half_width) / x.divisor,
        (centre_y - half_height) / y.divisor,
        (centre_x + half_width) / x.divisor,
        (centre_y + half_height) / y.divisor,
    )

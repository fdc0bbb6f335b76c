"""The coordinates of priors on a grid."""

import numpy as np

from .arithmetic import greater, lesser, mul, shared
from .records import Axis, Real


@shared
def centre(axis: Axis, index: int) -> Real:
    return mul(np.float32(index) + axis.offset, axis.step)


@shared
def edge(axis: Axis, middle: Real, signed_half_side: Real) -> Real:
    return lesser(axis.high, greater(axis.low, (middle + signed_half_side) / axis.divisor))

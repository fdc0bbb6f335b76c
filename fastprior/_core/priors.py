"""What the kernels that make priors take, and the coordinates of priors on a grid."""

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import greater, lesser, mul, shared
from .types import Float, NumPyArray, Real


class Axis(NamedTuple):
    """A coordinate is ((index + offset) * step -/+ half side) / divisor, held to [low, high]."""

    cells: int
    offset: Float
    step: Real
    divisor: Real
    low: Real
    high: Real


class PriorBoxParams(NamedTuple):
    """A layer's fields as its original holds them, for the mirror kernels. Reals are float32."""

    name: str  # of the kernel
    lists: tuple[NumPyArray, NumPyArray, NumPyArray]  # min sizes, max sizes and ratios
    settings: tuple[Any, ...]  # the kernel's other arguments
    shape: tuple[int, int, int, int]  # of the boxes: rows, columns, priors of a cell, 4
    variances: NumPyArray
    clip: bool


@shared
def centre(axis: Axis, index: int) -> Real:
    return mul(np.float32(index) + axis.offset, axis.step)


@shared
def edge(axis: Axis, middle: Real, signed_half_side: Real) -> Real:
    return lesser(axis.high, greater(axis.low, (middle + signed_half_side) / axis.divisor))

"""The metrics of one pair of boxes, for your own `@njit` and `@cuda.jit` functions.

A box is a tuple: x1, y1, x2, y2; or cx, cy, w, h, angle, with one of the four conventions here.
Each result has the bits of `box_iou`'s. They also run as plain Python.
"""

import importlib.util
import numbers
from typing import Any

import numba
import numpy as np
from numba.core.errors import TypingError
from numba.extending import overload

from ._core import boxes as geometry
from ._core import overlaps as metrics
from ._core.arithmetic import ONE, ZERO, rounded, shared
from ._core.boxes import NO_OFFSET
from ._core.elementary import DEGREES_CCW, DEGREES_CW, RADIANS_CCW, RADIANS_CW, UPRIGHT
from ._core.overlaps import FIRST, ROTATED_IOU, SMALLER, UNION, Metric, Shape
from ._core.types import Box, Real
from .cpu.runtime import simd  # noqa: F401  It lets @njit call them.

__all__ = [
    "DEGREES_CCW",
    "DEGREES_CW",
    "RADIANS_CCW",
    "RADIANS_CW",
    "area",
    "ciou",
    "diou",
    "giou",
    "iof",
    "ios",
    "iou",
    "probiou",
    "rotated_iof",
    "rotated_ios",
    "rotated_iou",
]

RotatedBox = tuple[Real, Real, Real, Real, Real]
_NAN = np.float32(np.nan)
_NO_NAMES = (
    "a kernel takes no strings, so the convention must be a constant: scalar.RADIANS_CW, "
    "scalar.DEGREES_CW, scalar.DEGREES_CCW or scalar.RADIANS_CCW"
)


def _convention(given: Any) -> Any:
    if not isinstance(given, numbers.Integral):
        raise TypeError(f"{_NO_NAMES}; got {given!r}")
    return given


@overload(_convention, target="generic")
def _compiled_convention(given):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
    if not str(given).startswith(("int", "uint", "Literal[int]")):
        raise TypingError(f"{_NO_NAMES}; got {given}")
    return lambda given: given


@shared
def _four(a: Real, b: Real, c: Real, d: Real, like: Real) -> Box:
    return rounded(a, like), rounded(b, like), rounded(c, like), rounded(d, like)


@shared
def _like(a: Real, b: Real) -> Real:
    """float32 if both are, else float64."""
    return rounded(ZERO, a) + rounded(ZERO, b)


@shared
def _metric(formula: int, divisor: int, convention: int, like: Real) -> Metric:
    offset = rounded(NO_OFFSET, like)
    return Metric(formula + 0, divisor + 0, convention + 0, offset, like, rounded(ONE, like))


@shared
def _upright(formula: int, divisor: int, a: Box, b: Box) -> Real:
    (x1, y1, x2, y2), (u1, v1, u2, v2), like = a, b, _like(a[0], b[0])
    metric = _metric(formula, divisor, UPRIGHT, like)
    first = metrics.shape_of(metric, _four(x1, y1, x2, y2, like), like)
    second = metrics.shape_of(metric, _four(u1, v1, u2, v2, like), like)
    return rounded(metrics.overlap(metric.formula, metric, first, second), like)


@shared
def _rotated_shape(metric: Metric, box: Any) -> Shape:
    (x, y, width, height, angle), like = box, metric.reach
    return metrics.shape_of(metric, _four(x, y, width, height, like), rounded(angle, like))


@shared
def _rotated(formula: int, divisor: int, a: RotatedBox, b: RotatedBox, convention: int) -> Real:
    like = _like(a[0], b[0])
    metric = _metric(formula, divisor, _convention(convention), like)
    value = metrics.overlap(
        metric.formula, metric, _rotated_shape(metric, a), _rotated_shape(metric, b)
    )
    # A kernel cannot raise.
    return rounded(value if RADIANS_CW <= convention <= RADIANS_CCW else _NAN, like)


@shared
def area(box: Box) -> Real:
    """0 for an inverted box."""
    (x1, y1, x2, y2), like = box, _like(box[0], box[0])
    return rounded(geometry.area_or_zero(_four(x1, y1, x2, y2, like), NO_OFFSET), like)


@shared
def iou(a: Box, b: Box) -> Real:
    """The common area over the union."""
    return _upright(metrics.IOU, UNION, a, b)


@shared
def iof(a: Box, b: Box) -> Real:
    """The common area over that of `a`."""
    return _upright(metrics.IOU, FIRST, a, b)


@shared
def ios(a: Box, b: Box) -> Real:
    """The common area over the smaller box's."""
    return _upright(metrics.IOU, SMALLER, a, b)


@shared
def giou(a: Box, b: Box) -> Real:
    """Generalised IoU."""
    return _upright(metrics.GIOU, UNION, a, b)


@shared
def diou(a: Box, b: Box) -> Real:
    """Distance IoU."""
    return _upright(metrics.DIOU, UNION, a, b)


@shared
def ciou(a: Box, b: Box) -> Real:
    """Complete IoU."""
    return _upright(metrics.CIOU, UNION, a, b)


@shared
def rotated_iou(a: RotatedBox, b: RotatedBox, convention: int) -> Real:
    """The common area over the union. An unknown convention gives NaN, as in the next three."""
    return _rotated(ROTATED_IOU, UNION, a, b, convention)


@shared
def rotated_iof(a: RotatedBox, b: RotatedBox, convention: int) -> Real:
    """The common area over that of `a`."""
    return _rotated(ROTATED_IOU, FIRST, a, b, convention)


@shared
def rotated_ios(a: RotatedBox, b: RotatedBox, convention: int) -> Real:
    """The common area over the smaller box's."""
    return _rotated(ROTATED_IOU, SMALLER, a, b, convention)


@shared
def probiou(a: RotatedBox, b: RotatedBox, convention: int) -> Real:
    """The overlap of the boxes' Gaussians."""
    return _rotated(metrics.PROBIOU, UNION, a, b, convention)


if not numba.config.ENABLE_CUDASIM and importlib.util.find_spec("numba_cuda"):
    from .cuda.runtime.compiler import compiling

    with compiling():  # To enter it lets @cuda.jit call them.
        pass

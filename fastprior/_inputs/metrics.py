"""A metric's and an angle's names, and the boxes that go with them."""

import math
from typing import Any

import numpy as np

from .._backends.base import Backend, may_be_fractional
from .._core.boxes import metrics
from .._core.boxes.geometry import NO_OFFSET
from .._core.boxes.metrics import SHAPE_FIELDS, Metric
from .._core.boxes.rotated import probiou_reach
from .._core.math import trigonometry
from .._core.math.trigonometry import UPRIGHT
from .._core.types import INT64, Array, DType, Real
from .._util import checks
from .._util.kinds import Angle
from .arrays import box_view, whole_numbers

_NO_CLASSES = np.empty(0, INT64)
_CONVENTIONS: dict[Angle, int] = {
    "radians-cw": trigonometry.RADIANS_CW,
    "degrees-cw": trigonometry.DEGREES_CW,
    "degrees-ccw": trigonometry.DEGREES_CCW,
    "radians-ccw": trigonometry.RADIANS_CCW,
}
NEEDS_ANGLE = (
    "Rotated boxes need angle: 'radians-cw' (Ultralytics), 'degrees-cw' (OpenCV), 'degrees-ccw' "
    "(torchvision, detectron2) or 'radians-ccw'"
)
# The formula for upright boxes, that for rotated ones, and the divisor.
_METRICS = {
    "iou": (metrics.IOU, metrics.ROTATED_IOU, metrics.UNION),
    "iof": (metrics.IOU, metrics.ROTATED_IOU, metrics.FIRST),
    "ios": (metrics.IOU, metrics.ROTATED_IOU, metrics.SMALLER),
    "giou": (metrics.GIOU, None, metrics.UNION),
    "diou": (metrics.DIOU, None, metrics.UNION),
    "ciou": (metrics.CIOU, None, metrics.UNION),
    "probiou": (None, metrics.PROBIOU, metrics.UNION),
}


def convention_of(angle: Any) -> int:
    return UPRIGHT if angle is None else _CONVENTIONS[checks.choice("angle", angle, _CONVENTIONS)]


def metric_of(
    name: Any,
    angle: Any,
    dtype: DType,
    threshold: float = 0.0,
    offset: Real = NO_OFFSET,
    zero_division: float = 0.0,
) -> Metric:
    """Overlaps up to `threshold` may be missed."""
    upright, rotated, divisor = _METRICS[checks.choice("metric", name, _METRICS)]
    formula = upright if angle is None else rotated
    if formula is None and angle is None:
        raise ValueError(f"metric={name!r} is for rotated boxes: five columns, and an angle")
    if formula is None:
        raise ValueError(f"rotated boxes have no metric={name!r}; take iou, iof, ios or probiou")
    if offset and angle is not None:
        raise ValueError("pixel_offset is for upright boxes; these have an angle")
    reach = probiou_reach(threshold) if formula == metrics.PROBIOU else 1
    reals = map(dtype.type, (offset, zero_division, reach))
    return Metric(formula, divisor, convention_of(angle), *reals)


def any_boxes(backend: Backend, name: str, value: Any, angle: Any, batched: bool = False) -> Array:
    """Upright or rotated, as `angle` says."""
    columns = 4 if convention_of(angle) == UPRIGHT else 5
    try:
        return box_view(backend, name, value, columns, batched)
    except ValueError as error:
        if backend.view(name, value).shape[-1:] != (9 - columns,):
            raise
        hint = "With angle, a box is cx, cy, w, h and its angle" if angle else NEEDS_ANGLE
        raise ValueError(f"{error}. {hint}") from None


def shapes_of(backend: Backend, metric: Metric, boxes: Array) -> Array:
    """The flat table of boxes with any leading axes, in the metric's precision."""
    dtype, count = np.dtype(type(metric.reach)), math.prod(boxes.shape[:-1])
    table = backend.scratch((count * SHAPE_FIELDS,), dtype)
    rows = backend.reshape(backend.convert(boxes, dtype), count, boxes.shape[-1])
    backend.kernels.box_shapes(metric, rows, table)
    return table


def class_view(backend: Backend, name: str, classes: Any, count: int) -> Array:
    """An int64 for each of `count` boxes; or without classes, none."""
    if classes is None:
        return backend.upload(_NO_CLASSES)
    view = backend.view(name, classes)
    if view.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box; got {tuple(view.shape)}"
        )
    if may_be_fractional(view.dtype):
        view = backend.upload(whole_numbers(name, backend.download(view)))
    return backend.convert(view, INT64)

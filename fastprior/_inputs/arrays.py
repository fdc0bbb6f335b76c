"""Checks that many calls share: boxes, predictions, counts, metrics and thresholds."""

import functools
import math
import sys
from typing import Any

import numpy as np

from .._core import elementary as trigonometry
from .._core import overlaps as metrics
from .._core.boxes import NO_OFFSET
from .._core.elementary import UPRIGHT
from .._core.kernels import V
from .._core.overlaps import SHAPE_FIELDS, Metric, put_row_shape
from .._core.rotated import probiou_reach
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray, Real, Shape
from .._util import checks
from .._util.kinds import Angle
from .._util.memory import check_memory
from .._util.subnormals import flushes_subnormals, next_above
from ..cpu.boxes import fill_offsets
from .backend import HOST, Backend, is_tensor, may_be_fractional
from .devices import to_host


def box_view(
    backend: Backend[V], name: str, value: Any, columns: int = 4, batched: bool = False
) -> V:
    """`batched` allows any leading axes."""
    view = backend.view(name, value)
    if view.shape[1:] != (columns,) and not (batched and view.shape[1:][-1:] == (columns,)):
        if view.shape != (0,):
            raise ValueError(
                f"{name} must have shape ({'..., ' * batched}N, {columns}); got {tuple(view.shape)}"
            )
        dtype = FLOAT32 if isinstance(value, list) else view.dtype
        view = backend.upload(np.empty((0, columns), dtype))
    if view.dtype.kind == "b":
        raise TypeError(f"{name} must hold real numbers; got dtype bool")
    return view


def real_view(backend: Backend[Any], name: str, value: Any) -> Array:
    """Of floating-point numbers. It is no copy, not even of bfloat16 on the host."""
    if backend.is_host:
        if is_tensor(value) and value.dtype == (torch := sys.modules["torch"]).bfloat16:
            return HOST.view(name, value.detach().view(torch.int16)).view(BFLOAT16)
        if type(value) is np.ndarray and value.dtype == BFLOAT16:
            return value
    view: Array = backend.view(name, value)
    if view.dtype.kind != "f" and view.dtype != BFLOAT16:
        raise TypeError(f"{name} must hold floating-point numbers; got dtype {view.dtype}")
    return view


def one_each(name: str, view: Array, shape: Shape) -> Array:
    if view.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, one for each box; got {view.shape}")
    return view


def precision(*views: Array) -> DType:
    """float32 if every array is float32 or narrower, else float64."""
    for view in views:
        dtype = view.dtype
        if not ((dtype.kind == "f" and dtype.itemsize <= 4) or dtype == BFLOAT16):
            return FLOAT64
    return FLOAT32


def whole_numbers(name: str, host: NumPyArray) -> NumPyArray:
    """Classes or counts as int64. Floats pass if they are whole, as in a column of a table."""
    whole = HOST.convert(host, INT64)
    if may_be_fractional(host.dtype):
        for row in np.flatnonzero((whole == 0) & (host != 0)):
            raise ValueError(
                f"{name} must be whole numbers within int64; got {host[row]} in row {row}"
            )
    return whole


def check_count_layout(view: Array) -> None:
    if view.ndim != 1:
        raise ValueError(f"counts must have one entry per image; got shape {view.shape}")
    if view.dtype.kind not in "iu" and view.size:
        raise TypeError(f"counts must be integers; got dtype {view.dtype}")


def host_offsets(counts: Any) -> NumPyArray:
    whole = to_host("counts", counts)
    if not (whole.dtype is INT64 and whole.strides == (8,)):
        check_count_layout(whole)
        check_memory(len(whole), 24, "counts")
        whole = np.array(whole_numbers("counts", whole))
    offsets = np.empty(len(whole) + 1, INT64)
    if (image := fill_offsets(whole, offsets, types=INT64)) >= 0:
        problem = "must not be negative" if whole[image] < 0 else "must sum to less than 2**63"
        raise ValueError(f"counts {problem}; got {whole[image]} for image {image}")
    return offsets


# A metric's and an angle's names, and the boxes that go with them.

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
    backend.kernels.for_rows(put_row_shape, count, metric, rows, table, work=SHAPE_FIELDS)
    return table


def class_view(backend: Backend, name: str, classes: Any, count: int) -> Array:
    """An int64 for each of `count` boxes; or without classes, none."""
    if classes is None:
        return backend.upload(_NO_CLASSES)
    view = one_each(name, backend.view(name, classes), (count,))
    if may_be_fractional(view.dtype):
        view = backend.upload(whole_numbers(name, backend.download(view)))
    return backend.convert(view, INT64)


# Thresholds of overlap. Users say what it must exceed, and kernels test what it must reach.


def checked_threshold(name: str, value: Any) -> float:
    threshold = value if type(value) is float else checks.number(name, value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"{name} must be from 0 to 1; got {value!r}")
    return threshold


def least_above(threshold: float, dtype: DType) -> Real:
    """The least number of `dtype` above a float64 threshold."""
    return _least_above(threshold, dtype, flushes_subnormals())


@functools.lru_cache(64)
def _least_above(threshold: float, dtype: DType, flushes: bool) -> Real:
    nearest = dtype.type(threshold)
    return nearest if float(nearest) > threshold else next_above(nearest, flushes)

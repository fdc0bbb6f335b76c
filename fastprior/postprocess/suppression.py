"""Non-maximum suppression."""

import functools
from collections.abc import Callable
from typing import Any, cast, overload

import numpy as np

from .. import cpu
from .._backends.base import HOST, Backend, may_be_fractional
from .._backends.choose import backend_for
from .._core.boxes.metrics import FIRST, SECOND
from .._core.boxes.records import SuppressArgs
from .._core.types import FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray
from .._inputs.arrays import precision, whole_numbers
from .._inputs.batch import MOST_BOXES
from .._inputs.metrics import any_boxes, metric_of, shapes_of
from .._inputs.thresholds import checked_threshold, least_above
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import Angle, AnyArray, ArrayLike, HostData, Kind, MetricName
from .._util.subnormals import flushes_subnormals

_BYTES_PER_BOX = 100  # of working memory, with a converted copy
_NO_CLASSES = HOST.convert(np.empty(0, INT64), INT64)


@overload
def nms(
    boxes: HostData,
    scores: HostData,
    iou_threshold: float,
    *,
    classes: HostData | None = None,
    max_kept: int | None = None,
    metric: MetricName = "iou",
    angle: Angle | None = None,
) -> NumPyArray: ...
@overload
def nms(
    boxes: Kind,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    classes: ArrayLike | None = None,
    max_kept: int | None = None,
    metric: MetricName = "iou",
    angle: Angle | None = None,
) -> Kind: ...
@uncompiled
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    classes: ArrayLike | None = None,
    max_kept: int | None = None,
    metric: MetricName = "iou",
    angle: Angle | None = None,
) -> AnyArray:
    """Non-maximum suppression.

    Args:
        boxes: (N, 4), or (N, 5) with `angle`. One with a NaN, or with a NaN score, is never kept.
        scores: (N,). Equal scores go to the lower index.
        iou_threshold: A kept box suppresses those whose overlap with it is above this.
        classes: (N,) integers. Boxes of different classes never suppress each other.
        max_kept: Stop at so many, over all classes.
        metric: As in `box_iou`. "iof" is over the area of the box that would be suppressed.
        angle: As in `box_iou`.

    Returns:
        The int64 indices of the kept boxes, best first.

    >>> nms([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 9, 9]], [0.8, 0.9, 0.1], 0.5)
    array([1, 2])
    """
    threshold = checked_threshold("iou_threshold", iou_threshold)
    is_plain = metric == "iou" and angle is None
    most = MOST_BOXES if max_kept is None else min(checks.count("max_kept", max_kept), MOST_BOXES)
    # The general checks would take longer than NMS of a hundred boxes does.
    if (
        is_plain
        and classes is None
        and type(boxes) is type(scores) is np.ndarray
        and scores.ndim == 1
        and boxes.shape == (len(scores), 4)
        and len(scores) <= MOST_BOXES
        and boxes.flags.carray
        and scores.flags.carray
        and (direct := _direct_nms(boxes.dtype, scores.dtype, threshold, flushes_subnormals()))
    ):
        return direct(boxes, scores, most)
    with backend_for((("boxes", boxes), ("scores", scores), ("classes", classes))) as backend:
        if not is_plain:
            job = suppression(backend, boxes, scores, classes, threshold, metric, angle)
            job = job._replace(most=most, group=backend.scratch(job.scores.shape, INT64))
            return cast(AnyArray, backend.result_of(backend.kernels.nms_by_metric(job)))
        given, values, groups = scored_boxes(backend, boxes, scores, classes)
        dtype = precision(given)
        values = backend.convert(values, precision(values))
        kept = backend.kernels.nms_greedy(
            backend.convert(given, dtype), values, groups, least_above(threshold, dtype), most
        )
        return cast(AnyArray, backend.result_of(kept))


def suppression(
    backend: Backend, boxes: Any, scores: Any, classes: Any, threshold: float, name: Any, angle: Any
) -> SuppressArgs:
    """NMS by any metric. The caller supplies `group`."""
    given, values, groups = scored_boxes(backend, boxes, scores, classes, angle)
    backend.check_memory(len(given), 3 * _BYTES_PER_BOX, "boxes")
    metric = metric_of(name, angle, dtype := precision(given), threshold)
    metric = metric._replace(divisor=SECOND if metric.divisor == FIRST else metric.divisor)
    shapes, values = shapes_of(backend, metric, given), backend.convert(values, precision(values))
    floor = least_above(threshold, dtype)
    return SuppressArgs(metric, floor, shapes, values, groups, MOST_BOXES, groups)


def scored_boxes(
    backend: Backend, boxes: Any, scores: Any, classes: Any, angle: Any = None
) -> tuple[Array, Array, Array]:
    """Views of the boxes and scores, and the classes as int64: empty if there are none."""
    given = any_boxes(backend, "boxes", boxes, angle)
    count = len(given)
    if count > MOST_BOXES:
        raise ValueError(f"boxes has {count:,} rows; nms takes at most {MOST_BOXES:,}")
    backend.check_memory(count, _BYTES_PER_BOX, "boxes")
    values = _one_each(backend, "scores", scores, count)
    if classes is None:
        groups = backend.upload(_NO_CLASSES)
    else:
        groups = _one_each(backend, "classes", classes, count)
        if may_be_fractional(groups.dtype):
            groups = backend.upload(whole_numbers("classes", backend.download(groups)))
        groups = backend.convert(groups, INT64)
    return given, values, groups


@functools.lru_cache(64)
def _direct_nms(
    box_type: DType, score_type: DType, threshold: float, flushes: bool
) -> Callable[[NumPyArray, NumPyArray, int], NumPyArray] | None:
    """`flushes` is in the cache's key, as it changes the least number above a threshold."""
    if {box_type, score_type} <= {FLOAT32, FLOAT64}:
        return cpu.bind_nms(box_type, score_type, least_above(threshold, box_type))
    return None


def _one_each(backend: Backend, name: str, value: Any, count: int) -> Array:
    view = backend.view(name, value)
    if view.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box; got {tuple(view.shape)}"
        )
    return view

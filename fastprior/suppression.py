"""Non-maximum suppression: plain, soft, and merging the boxes that it suppresses."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, cast, get_args, overload

import numpy as np

from ._core.boxes import Decoding
from ._core.overlaps import FIRST, MOST_BOXES, SECOND, SuppressArgs
from ._core.suppression import Decay
from ._core.types import FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray
from ._inputs.arrays import (
    any_boxes,
    checked_threshold,
    class_view,
    least_above,
    metric_of,
    one_each,
    precision,
    shapes_of,
)
from ._inputs.backend import Backend
from ._inputs.devices import backend_for
from ._util import checks
from ._util.kinds import Angle, AnyArray, ArrayLike, HostData, Kind, MetricName
from ._util.subnormals import flushes_subnormals
from ._util.torch_compat import uncompiled
from .cpu.suppression import bind_nms
from .decoding import decoding_tables

Method: TypeAlias = Literal["gaussian", "linear"]

_BYTES_PER_BOX = 100  # of working memory, with a converted copy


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
            job = _by_metric(backend, boxes, scores, classes, threshold, metric, angle)
            job = job._replace(most=most, group=backend.scratch(job.scores.shape, INT64))
            return cast(AnyArray, backend.result_of(backend.kernels.nms_by_metric(job)))
        given, values, groups = _scored_boxes(backend, boxes, scores, classes)
        dtype = precision(given)
        values = backend.convert(values, precision(values))
        kept = backend.kernels.nms_greedy(
            backend.convert(given, dtype), values, groups, least_above(threshold, dtype), most
        )
        return cast(AnyArray, backend.result_of(kept))


@overload
def soft_nms(
    boxes: HostData,
    scores: HostData,
    *,
    method: Method = ...,
    sigma: float = ...,
    iou_threshold: float = ...,
    score_threshold: float = ...,
    classes: HostData | None = None,
) -> tuple[NumPyArray, NumPyArray]: ...
@overload
def soft_nms(
    boxes: Kind,
    scores: ArrayLike,
    *,
    method: Method = ...,
    sigma: float = ...,
    iou_threshold: float = ...,
    score_threshold: float = ...,
    classes: ArrayLike | None = None,
) -> tuple[Kind, Kind]: ...
@uncompiled
def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    method: Method = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
    classes: ArrayLike | None = None,
) -> tuple[AnyArray, AnyArray]:
    """Take the best box left, lower the scores of those that it overlaps, and repeat.

    Args:
        boxes: (N, 4). One with a NaN, or with a NaN score, is never taken.
        scores: (N,). Equal scores go to the lower index.
        method: "gaussian" multiplies a score by exp(-IoU ** 2 / sigma), "linear" by 1 - IoU.
        sigma: As OpenCV's, which is twice OpenVINO's and TensorFlow's.
        iou_threshold: "linear" lowers a score only where the IoU is above this, in its precision.
        score_threshold: The least score that is taken.
        classes: (N,) integers. Boxes of different classes never lower each other's scores.

    Returns:
        The int64 indices of the boxes taken, best first, and their lowered scores.

    >>> kept, scores = soft_nms([[0, 0, 4, 4], [0, 0, 4, 2]], [0.9, 0.8], method="linear")
    >>> kept.tolist(), scores.tolist()
    ([0, 1], [0.9, 0.4])
    """
    linear = checks.choice("method", method, get_args(Method)) == "linear"
    (sigma,), threshold = (
        checks.positive("sigma", [sigma]),
        checked_threshold("iou_threshold", iou_threshold),
    )
    if not 0 <= checks.number("score_threshold", score_threshold) < math.inf:
        raise ValueError(f"score_threshold must be finite and at least 0; got {score_threshold}")
    with backend_for((("boxes", boxes), ("scores", scores), ("classes", classes))) as backend:
        _refuse_rotated(backend, boxes)
        given, values, groups = _scored_boxes(backend, boxes, scores, classes)
        dtype = precision(given, values)
        corners = backend.convert(given, dtype)
        with np.errstate(over="ignore"):
            least_score = dtype.type(score_threshold)
        decay = Decay(
            corners,
            backend.convert(values, dtype),
            groups,
            Decoding(corners, *map(backend.resident, decoding_tables((1.0,) * 4, dtype))),
            linear,
            dtype.type(sigma),
            least_above(float(dtype.type(threshold)) if linear else 0.0, dtype),
            least_score,
        )
        rows, lowered = backend.kernels.nms_soft(decay)
        return backend.result_of(rows), backend.result_of(lowered)


@overload
def merge_boxes(
    boxes: HostData,
    scores: HostData,
    threshold: float,
    *,
    metric: MetricName = "ios",
    classes: HostData | None = None,
) -> tuple[NumPyArray, NumPyArray, NumPyArray]: ...
@overload
def merge_boxes(
    boxes: Kind,
    scores: ArrayLike,
    threshold: float,
    *,
    metric: MetricName = "ios",
    classes: ArrayLike | None = None,
) -> tuple[Kind, Kind, Kind]: ...
@uncompiled
def merge_boxes(
    boxes: ArrayLike,
    scores: ArrayLike,
    threshold: float,
    *,
    metric: MetricName = "ios",
    classes: ArrayLike | None = None,
) -> tuple[AnyArray, AnyArray, AnyArray]:
    """`nms`, after which each kept box grows over those that it suppressed.

    Args:
        boxes: (N, 4), upright. Overlaps are those of these boxes, not of grown ones.
        scores: (N,). Equal scores go to the lower index.
        threshold: A kept box takes those whose overlap with it is above this.
        metric: As in `nms`. By default it is the share of the smaller box.
        classes: (N,) integers. Boxes of different classes never merge.

    Returns:
        The (K, 4) grown boxes, best first; the (K,) rows that they grew from; and (N,) for each
        box the grown one that holds it, or -1 if it or its score has a NaN.

    >>> merge_boxes([[0, 0, 5, 4], [3, 0, 6, 4], [8, 8, 9, 9]], [0.9, 0.8, 0.1], 0.5)
    (array([[0., 0., 6., 4.],
           [8., 8., 9., 9.]]), array([0, 2]), array([0, 0, 1]))
    """
    threshold = checked_threshold("threshold", threshold)
    with backend_for((("boxes", boxes), ("scores", scores), ("classes", classes))) as backend:
        _refuse_rotated(backend, boxes, metric)
        job = _by_metric(backend, boxes, scores, classes, threshold, metric, None)
        group, view = backend.empty(job.scores.shape, INT64)
        kept = backend.kernels.nms_by_metric(job := job._replace(group=view))
        hulls, view = backend.empty((len(kept), 4), job.shapes.dtype)
        backend.kernels.nms_merge(job, kept, view)
        return hulls, backend.result_of(kept), group


def _refuse_rotated(backend: Backend, boxes: Any, metric: Any = None) -> None:
    """The usual errors would ask for an `angle`, which these two calls do not take."""
    shape = tuple(backend.view("boxes", boxes).shape)
    if metric == "probiou" or shape[1:] == (5,):
        cause = "metric='probiou' is for rotated boxes"
        cause = f"boxes must have shape (N, 4); got {shape}" if shape[1:] == (5,) else cause
        raise ValueError(f"{cause}. merge_boxes and soft_nms take only upright boxes")


def _by_metric(
    backend: Backend, boxes: Any, scores: Any, classes: Any, threshold: float, name: Any, angle: Any
) -> SuppressArgs:
    """NMS by any metric. The caller supplies `group`."""
    given, values, groups = _scored_boxes(backend, boxes, scores, classes, angle)
    backend.check_memory(len(given), 3 * _BYTES_PER_BOX, "boxes")
    metric = metric_of(name, angle, dtype := precision(given), threshold)
    metric = metric._replace(divisor=SECOND if metric.divisor == FIRST else metric.divisor)
    shapes, values = shapes_of(backend, metric, given), backend.convert(values, precision(values))
    floor = least_above(threshold, dtype)
    return SuppressArgs(metric, floor, shapes, values, groups, MOST_BOXES, groups)


def _scored_boxes(
    backend: Backend, boxes: Any, scores: Any, classes: Any, angle: Any = None
) -> tuple[Array, Array, Array]:
    """Views of the boxes and scores, and the classes as int64: empty if there are none."""
    given = any_boxes(backend, "boxes", boxes, angle)
    count = len(given)
    if count > MOST_BOXES:
        raise ValueError(f"boxes has {count:,} rows; nms takes at most {MOST_BOXES:,}")
    backend.check_memory(count, _BYTES_PER_BOX, "boxes")
    values = one_each("scores", backend.view("scores", scores), (count,))
    return given, values, class_view(backend, "classes", classes, count)


@functools.lru_cache(64)
def _direct_nms(
    box_type: DType, score_type: DType, threshold: float, flushes: bool
) -> Callable[[NumPyArray, NumPyArray, int], NumPyArray] | None:
    """`flushes` is in the cache's key, as it changes the least number above a threshold."""
    if {box_type, score_type} <= {FLOAT32, FLOAT64}:
        return bind_nms(box_type, score_type, least_above(threshold, box_type))
    return None

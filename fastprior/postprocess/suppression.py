"""Non-maximum suppression."""

import functools
from collections.abc import Callable
from typing import Any, cast, overload

import numpy as np

from .. import cpu
from .._backends.base import Backend
from .._backends.choose import backend_for
from .._backends.host import HOST
from .._backends.libraries import may_be_fractional
from .._core.types import FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray, Real
from .._inputs.arrays import box_view, precision, whole_numbers
from .._inputs.batch import MOST_BOXES
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind
from .._util.subnormals import flushes_subnormals, next_above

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
) -> NumPyArray: ...
@overload
def nms(
    boxes: Kind,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    classes: ArrayLike | None = None,
    max_kept: int | None = None,
) -> Kind: ...
@uncompiled
def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float,
    *,
    classes: ArrayLike | None = None,
    max_kept: int | None = None,
) -> AnyArray:
    """Non-maximum suppression.

    Args:
        boxes: (N, 4). One with a NaN, or with a NaN score, is never kept.
        scores: (N,). Equal scores go to the lower index.
        iou_threshold: A kept box suppresses those whose IoU with it is above this.
        classes: (N,) integers. Boxes of different classes never suppress each other.
        max_kept: Stop at so many, over all classes.

    Returns:
        The int64 indices of the kept boxes, best first.

    >>> nms([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 9, 9]], [0.8, 0.9, 0.1], 0.5)
    array([1, 2])
    """
    threshold = checked_iou_threshold(iou_threshold)
    most = MOST_BOXES if max_kept is None else min(checks.count("max_kept", max_kept), MOST_BOXES)
    # The general checks would take longer than NMS of a hundred boxes does.
    if (
        classes is None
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
        given, values, groups = scored_boxes(backend, boxes, scores, classes)
        dtype = precision(given)
        values = backend.convert(values, precision(values))
        kept = backend.kernels.nms_greedy(
            backend.convert(given, dtype), values, groups, least_above(threshold, dtype), most
        )
        return cast(AnyArray, backend.result_of(kept))


def scored_boxes(
    backend: Backend, boxes: Any, scores: Any, classes: Any
) -> tuple[Array, Array, Array]:
    """Views of the boxes and scores, and the classes as int64: empty if there are none."""
    given = box_view(backend, "boxes", boxes)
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


def checked_iou_threshold(value: Any) -> float:
    threshold = value if type(value) is float else checks.number("iou_threshold", value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1; got {value!r}")
    return threshold


def least_above(threshold: float, dtype: DType) -> Real:
    """The least number of `dtype` above a float64 threshold."""
    return _least_above(threshold, dtype, flushes_subnormals())


@functools.lru_cache(64)
def _least_above(threshold: float, dtype: DType, flushes: bool) -> Real:
    nearest = dtype.type(threshold)
    return nearest if float(nearest) > threshold else next_above(nearest, flushes)


@functools.lru_cache(64)
def _direct_nms(
    box_type: DType, score_type: DType, threshold: float, flushes: bool
) -> Callable[[NumPyArray, NumPyArray, int], NumPyArray] | None:
    if {box_type, score_type} <= {FLOAT32, FLOAT64}:
        return cpu.bind_nms(box_type, score_type, _least_above(threshold, box_type, flushes))
    return None


def _one_each(backend: Backend, name: str, value: Any, count: int) -> Array:
    view = backend.view(name, value)
    if view.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box; got {tuple(view.shape)}"
        )
    return view

"""Non-maximum suppression."""

import functools
from typing import Any

import numpy as np

from .._core.records import Array, Real
from .._inputs import checks
from .._inputs.arrays import (
    FLOAT32,
    FLOAT64,
    HOST,
    INT64,
    DType,
    Place,
    box_view,
    locate,
    may_be_fractional,
    precision,
    whole_numbers,
)
from .._inputs.batch import MOST_BOXES
from ..cpu.suppression import bind_nms

_NO_CLASSES = HOST.convert(np.empty(0, INT64), INT64)


def nms(boxes: Any, scores: Any, iou_threshold: float, *, classes: Any = None) -> Any:
    """The int64 indices of the kept boxes, best first.

    A box is suppressed by a kept box of its class whose IoU with it is above the threshold. Equal
    scores go to the lower index. A box with a NaN, or a NaN score, is never kept.
    """
    threshold = checked_iou_threshold(iou_threshold)
    # The general checks would take longer than NMS of a hundred boxes does.
    if (
        classes is None
        and type(boxes) is type(scores) is np.ndarray
        and scores.ndim == 1
        and boxes.shape == (len(scores), 4)
        and len(scores) <= MOST_BOXES
        and boxes.flags.carray
        and scores.flags.carray
        and (direct := _direct_nms(boxes.dtype, scores.dtype, threshold))
    ):
        return direct(boxes, scores)
    with locate((("boxes", boxes), ("scores", scores), ("classes", classes))) as place:
        given = box_view(place, "boxes", boxes)
        count, dtype = len(given), precision(given)
        if count > MOST_BOXES:
            raise ValueError(f"boxes has {count:,} rows; nms takes at most {MOST_BOXES:,}")
        values = _one_each(place, "scores", scores, count)
        if classes is None:
            groups = place.upload(_NO_CLASSES)
        else:
            groups = _one_each(place, "classes", classes, count)
            if may_be_fractional(groups.dtype):
                groups = place.upload(whole_numbers("classes", place.download(groups)))
            groups = place.convert(groups, INT64)
        values = place.convert(values, precision(values))
        kept = place.kernels.nms(
            place.convert(given, dtype), values, groups, least_above(threshold, dtype)
        )
        return place.result_of(kept)


def checked_iou_threshold(value: Any) -> float:
    threshold = value if type(value) is float else checks.number("iou_threshold", value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1; got {value!r}")
    return threshold


@functools.lru_cache(64)
def least_above(threshold: float, dtype: DType) -> Real:
    """The least number of `dtype` above a float64 threshold."""
    nearest = dtype.type(threshold)
    return nearest if float(nearest) > threshold else np.nextafter(nearest, dtype.type(2))


@functools.lru_cache(64)
def _direct_nms(box_type: DType, score_type: DType, threshold: float) -> Any:
    if {box_type, score_type} <= {FLOAT32, FLOAT64}:
        return bind_nms(box_type, score_type, least_above(threshold, box_type))
    return None


def _one_each(place: Place, name: str, value: Any, count: int) -> Array:
    view = place.view(name, value)
    if view.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box; got {tuple(view.shape)}"
        )
    return view

"""The pairs of boxes that overlap, without a matrix."""

from typing import Any, overload

import numpy as np

from ._core.overlaps import MOST_BOXES, PairRows, SearchArgs
from ._core.types import INT64, Array, NumPyArray
from ._inputs.arrays import (
    any_boxes,
    checked_threshold,
    class_view,
    host_offsets,
    least_above,
    metric_of,
    precision,
    shapes_of,
)
from ._inputs.backend import Backend
from ._inputs.devices import backend_for
from ._util.kinds import Angle, ArrayLike, HostData, Kind, MetricName
from ._util.torch_compat import uncompiled
from .cpu.overlaps import pairs_at_least
from .targets import Pairs

_BYTES_PER_BOX, _BYTES_PER_PAIR = 250, 24
_WHOLLY = {"probiou": 0.9995}  # ProbIoU's epsilon keeps a box's copy that far from 1.
_SURE_TO_FIT = 1 << 24  # pairs


@overload
def box_pairs(
    boxes1: HostData,
    boxes2: HostData | None = None,
    *,
    threshold: float = 0.0,
    metric: MetricName = "iou",
    angle: Angle | None = None,
    counts1: ArrayLike | None = None,
    counts2: ArrayLike | None = None,
    classes: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
) -> Pairs[NumPyArray]: ...
@overload
def box_pairs(
    boxes1: Kind,
    boxes2: ArrayLike | None = None,
    *,
    threshold: float = 0.0,
    metric: MetricName = "iou",
    angle: Angle | None = None,
    counts1: ArrayLike | None = None,
    counts2: ArrayLike | None = None,
    classes: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
) -> Pairs[Kind]: ...
@uncompiled
def box_pairs(
    boxes1: ArrayLike,
    boxes2: ArrayLike | None = None,
    *,
    threshold: float = 0.0,
    metric: MetricName = "iou",
    angle: Angle | None = None,
    counts1: ArrayLike | None = None,
    counts2: ArrayLike | None = None,
    classes: ArrayLike | tuple[ArrayLike, ArrayLike] | None = None,
) -> Pairs:
    """The entries of `box_iou` that are above a threshold. On a GPU it waits, to learn how many.

    Args:
        boxes1: (N, 4), or (N, 5) with `angle`. One that is empty or not finite is in no pair.
        boxes2: (M, 4) or (M, 5). None pairs `boxes1` with each other, with first < second.
        threshold: From 0 to 1. Nothing is above 1, so that gives the pairs which reach it.
        metric: As in `box_iou`.
        angle: Likewise.
        counts1: (B,) rows of `boxes1` per image. Only an image's own boxes meet.
        counts2: Those of `boxes2`.
        classes: (N,) integers, or with `boxes2` a pair of (N,) and (M,). Only boxes of one class
            meet.

    Returns:
        Pairs, sorted by `first` and then by `second`.

    >>> pairs = box_pairs([[0, 0, 4, 4], [9, 9, 12, 12], [0, 0, 4, 2]])
    >>> pairs.first, pairs.second, pairs.overlap
    (array([0]), array([2]), array([0.5]))
    """
    threshold = checked_threshold("threshold", threshold)
    if boxes2 is None and counts2 is not None:
        raise ValueError("counts2 needs boxes2")
    if boxes2 is not None and (counts1 is None) != (counts2 is None):
        raise ValueError("with two sets of boxes, pass both counts1 and counts2, or neither")
    own_classes = _classes_of_each(classes, 1 if boxes2 is None else 2)
    arrays = [("boxes1", boxes1), ("boxes2", boxes2), *own_classes]
    with backend_for(arrays) as backend:
        sides = [_side(backend, 1, boxes1, counts1, angle)]
        if boxes2 is not None:
            sides.append(_side(backend, 2, boxes2, counts2, angle))
        (first, offsets), (second, second_offsets) = sides[0], sides[-1]
        if len(offsets) != len(second_offsets):
            raise ValueError(
                f"counts1 has {len(offsets) - 1} images, but counts2 has {len(second_offsets) - 1}"
            )
        dtype = precision(first, second)
        floor = least_above(threshold, dtype)
        if threshold == 1:  # Rotated boxes' overlaps are rounded on the way.
            floor = dtype.type(1 if angle is None else _WHOLLY.get(metric, 0.9999))
        measure = metric_of(metric, angle, dtype, min(threshold, float(floor)))
        tables = [shapes_of(backend, measure, boxes) for boxes, _ in sides]
        bounds = [backend.upload(own) for _, own in sides]
        groups = [
            class_view(backend, name, given, len(boxes))
            for (name, given), (boxes, _) in zip(own_classes, sides, strict=True)
        ]
        both = tables[0], tables[-1], bounds[0], bounds[-1], groups[0], groups[-1]
        job = SearchArgs(measure, floor, *both, boxes2 is None, len(first), 1)
        index = backend.kernels.pairs_index(job)
        if backend.is_host and np.diff(offsets) @ np.diff(second_offsets) > _SURE_TO_FIT:
            # To count them all could take minutes.
            backend.check_memory(pairs_at_least(job, index), _BYTES_PER_PAIR, "or more pairs")
        total, counted = backend.kernels.pairs_count(job, index)
        backend.check_memory(total, _BYTES_PER_PAIR, "pairs")
        layouts = [((len(offsets),), INT64), *(((total,), kind) for kind in (INT64, INT64, dtype))]
        results, views = backend.outputs(layouts, [], [])
        backend.kernels.pairs_write(job, index, counted, PairRows(*views))
    return Pairs(*results)


def _classes_of_each(classes: Any, sets: int) -> list[tuple[str, Any]]:
    if classes is None or sets == 1:
        return [("classes", classes)] * sets
    if not isinstance(classes, tuple | list) or len(classes) != 2 or np.isscalar(classes[0]):
        raise ValueError("with two sets of boxes, classes must be a pair: (classes1, classes2)")
    return [("classes[0]", classes[0]), ("classes[1]", classes[1])]


def _side(
    backend: Backend, nth: int, boxes: Any, counts: Any, angle: Any
) -> tuple[Array, NumPyArray]:
    view = any_boxes(backend, f"boxes{nth}", boxes, angle)
    if len(view) > MOST_BOXES:
        raise ValueError(f"boxes{nth} has {len(view):,} rows; the most is {MOST_BOXES:,}")
    backend.check_memory(len(view), _BYTES_PER_BOX, "boxes")
    offsets = host_offsets([len(view)] if counts is None else counts)
    if offsets[-1] != len(view):
        raise ValueError(f"counts{nth} sum to {offsets[-1]}, but boxes{nth} has {len(view)} rows")
    return view, offsets

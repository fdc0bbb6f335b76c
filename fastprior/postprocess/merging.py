"""Merges boxes that are parts of one object, as the tiles of a large image give them."""

from typing import overload

from .._backends.choose import backend_for
from .._core.types import INT64, NumPyArray
from .._inputs.thresholds import checked_threshold
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind, MetricName
from .suppression import suppression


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
        job = suppression(backend, boxes, scores, classes, threshold, metric, None)
        group, view = backend.empty(job.scores.shape, INT64)
        kept = backend.kernels.nms_by_metric(job := job._replace(group=view))
        hulls, view = backend.empty((len(kept), 4), job.shapes.dtype)
        backend.kernels.nms_merge(job, kept, view)
        return hulls, backend.result_of(kept), group

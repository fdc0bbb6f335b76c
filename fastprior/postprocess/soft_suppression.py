"""Soft-NMS."""

import math
from typing import Literal, TypeAlias, get_args, overload

import numpy as np

from .._backends.choose import backend_for
from .._core.boxes.coding import Decoding
from .._core.postprocess.soft_nms import Decay
from .._core.types import NumPyArray
from .._inputs.arrays import precision
from .._inputs.thresholds import checked_threshold, least_above
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind
from .decoding import decoding_tables
from .suppression import scored_boxes

Method: TypeAlias = Literal["gaussian", "linear"]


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
        given, values, groups = scored_boxes(backend, boxes, scores, classes)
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

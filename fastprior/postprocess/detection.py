"""From an SSD-style head's output to detections."""

import functools
import math
from typing import Any, overload

import numpy as np

from .._backends.choose import to_host
from .._core.postprocess.detect import DetectArgs, DetectionRows, Picks
from .._core.types import INT32, INT64, NONE, DType, NumPyArray, Real
from .._inputs.arrays import host_offsets, precision
from .._inputs.thresholds import checked_threshold, least_above
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind, Numbers
from .._util.subnormals import flushes_subnormals, next_above
from ..priors.prior_set import PriorSet
from ..targets import Detections
from .decoding import backend_with_priors, decoding_inputs


@overload
def detect(
    priors: HostData,
    deltas: HostData,
    scores: HostData,
    *,
    background: int | None,
    variances: Numbers | None = None,
    image_size: float | ArrayLike | None = None,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    top_k: int = 400,
    max_detections: int = 200,
) -> Detections[NumPyArray]: ...
@overload
def detect(
    priors: ArrayLike,
    deltas: Kind,
    scores: ArrayLike,
    *,
    background: int | None,
    variances: Numbers | None = None,
    image_size: float | ArrayLike | None = None,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    top_k: int = 400,
    max_detections: int = 200,
) -> Detections[Kind]: ...
@uncompiled
def detect(
    priors: ArrayLike,
    deltas: ArrayLike,
    scores: ArrayLike,
    *,
    background: int | None,
    variances: Numbers | None = None,
    image_size: float | ArrayLike | None = None,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    top_k: int = 400,
    max_detections: int = 200,
) -> Detections[AnyArray]:
    """Detections from a head's outputs: decode, clip, select, then NMS within each class.

    Args:
        priors: A PriorSet or (P, 4).
        deltas: (B, P, 4). Without B it is one image.
        scores: (B, P, C) probabilities.
        background: The column of `scores` to leave out, or None.
        variances: As in `decode`.
        image_size: What boxes are clipped to, in the priors' units: one (height, width), or (B, 2).
            By default a PriorSet's image; with an array of priors, nothing.
        score_threshold: A score must be above this.
        iou_threshold: As in `nms`.
        top_k: The most candidates of a class that go into NMS.
        max_detections: The most detections of an image.

    Returns:
        Each image's detections, best first. Ties go by class, then prior.

    >>> priors, scores = [[0, 0, 4, 4], [0, 0, 4, 3]], [[0.3, 0.7], [0.1, 0.9]]
    >>> found = detect(priors, np.zeros((2, 4)), scores, background=0, variances=1)
    >>> found.boxes, found.labels
    (array([[0., 0., 4., 3.]]), array([1]))
    """
    iou_threshold = checked_threshold("iou_threshold", iou_threshold)
    score_threshold = checks.number("score_threshold", score_threshold)
    if not score_threshold < math.inf:
        raise ValueError(f"score_threshold must be below infinity; got {score_threshold}")
    top_k, max_detections = (
        checks.count("top_k", top_k),
        checks.count("max_detections", max_detections),
    )
    with backend_with_priors(priors, deltas=deltas, scores=scores) as backend:
        coding, given, _ = decoding_inputs(backend, priors, deltas, variances)
        values, dtype, count = (
            backend.view("scores", scores),
            coding.priors.dtype,
            len(coding.priors),
        )
        images, classes = _batch_shape(tuple(given.shape), tuple(values.shape), count)
        score_type = precision(values)
        job = DetectArgs(
            deltas=backend.by_prior(given, dtype),
            scores=backend.by_prior(values, score_type),
            limits=backend.upload(_limits(priors, image_size, images, dtype)),
            classes=classes,
            background=_background(background, classes),
            top_k=min(top_k, count),
            least_score=_least_score(score_threshold, score_type, flushes_subnormals()),
            least_iou=least_above(iou_threshold, dtype),
        )
        most = max(1, min(max_detections, classes * job.top_k))
        layouts = ((images,), INT64), ((images, most), INT32), ((images, most), INT32)
        picks = Picks(*(backend.scratch(*layout) for layout in layouts))
        if count:
            backend.kernels.detect_pick(coding, job, picks)
        offsets = host_offsets(backend.download(picks.counts) if count else np.zeros(images, INT64))
        rows = int(offsets[-1])
        parts = ((rows, 4), dtype), ((rows,), score_type), ((rows,), INT64), ((rows,), INT32)
        results, views = zip(*(backend.empty(*part) for part in parts), strict=True)
        out = DetectionRows(*map(backend.flat, views))
        result, view = backend.filled(offsets)
        if rows:
            backend.kernels.detect_write(coding, job, picks, view, out)
        return Detections(result, *results)


def _batch_shape(deltas: tuple[int, ...], scores: tuple[int, ...], priors: int) -> tuple[int, int]:
    if len(deltas) > 3 or deltas[-1] != 4:
        raise ValueError(f"deltas must have shape (B, P, 4); got {deltas}")
    if scores[:-1] != deltas[:-1] or scores[-1] == 0:
        raise ValueError(
            f"scores has shape {scores}, but there are {priors} priors and deltas has shape "
            f"{deltas}: it must be ({', '.join(map(str, deltas[:-1]))}, classes)"
        )
    return deltas[0] if len(deltas) == 3 else 1, scores[-1]


@functools.lru_cache(64)
def _least_score(threshold: float, dtype: DType, flushes: bool) -> Real:
    with np.errstate(over="ignore"):
        return next_above(dtype.type(threshold), flushes)


def _limits(priors: Any, image_size: Any, images: int, dtype: DType) -> NumPyArray:
    """For each image: the least coordinate, the largest y and the largest x."""
    if image_size is not None:
        return _limits_of(image_size, images, dtype)
    if isinstance(priors, PriorSet):
        return _own_limits(1 if priors.normalized else priors.image_size, images, dtype)
    return _own_limits(None, images, dtype)


def _limits_of(image_size: Any, images: int, dtype: DType) -> NumPyArray:
    limits = np.zeros((images, 3), dtype)
    if image_size is None:
        limits[:] = -math.inf, math.inf, math.inf
        return limits
    sizes = to_host("image_size", image_size)
    if sizes.shape not in ((), (2,), (images, 2)):
        raise ValueError(
            f"image_size must be (height, width), or one for each of {images} images; "
            f"got shape {sizes.shape}"
        )
    checks.positive("image_size", sizes.ravel().tolist())
    limits[:, 1:] = sizes
    return limits


_own_limits = functools.lru_cache(64)(_limits_of)


def _background(value: Any, classes: int) -> int:
    if value is None:
        return NONE
    column = checks.integer("background", value)
    if not 0 <= column < classes:
        raise ValueError(f"background must be None or one of {classes} columns; got {value!r}")
    return column

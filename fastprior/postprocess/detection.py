"""From an SSD-style head's output to detections."""

import math
from typing import Any

import numpy as np

from .._core.records import NONE, Array, Detecting, DetectionRows, Picks
from .._inputs import checks
from .._inputs.arrays import (
    INT32,
    INT64,
    precision,
    to_host,
)
from .._inputs.counts import host_offsets
from ..priors.prior_set import PriorSet
from ..targets import Detections
from .decoding import decoding_inputs, locate_with_priors
from .suppression import checked_iou_threshold, least_above


def detect(
    priors: Any,
    deltas: Any,
    scores: Any,
    *,
    background: int | None,
    variances: checks.Numbers | None = None,
    image_size: Any = None,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    top_k: int = 400,
    max_detections: int = 200,
) -> Detections:
    """Detections from (B, P, 4) deltas and (B, P, C) probabilities. Without B it is one image.

    For each image: decode, clip, scores above `score_threshold`, `top_k` per class, NMS per class,
    the best `max_detections`. Ties go by class, then prior. `background` is the column to leave
    out, or None. Boxes are clipped to `image_size`, in the priors' units (one size, or (B, 2)),
    else to a PriorSet's image, else not at all.
    """
    iou_threshold = checked_iou_threshold(iou_threshold)
    score_threshold = checks.number("score_threshold", score_threshold)
    if not score_threshold < math.inf:
        raise ValueError(f"score_threshold must be below infinity; got {score_threshold}")
    top_k, max_detections = _count("top_k", top_k), _count("max_detections", max_detections)
    with locate_with_priors(priors, deltas=deltas, scores=scores) as place:
        coding, given, _ = decoding_inputs(place, priors, deltas, variances)
        values, dtype, count = place.view("scores", scores), coding.priors.dtype, len(coding.priors)
        images, classes = _batch_shape(tuple(given.shape), tuple(values.shape), count)
        score_type = precision(values)
        with np.errstate(over="ignore"):
            least_score = np.nextafter(score_type.type(score_threshold), score_type.type(math.inf))
        job = Detecting(
            deltas=place.by_prior(given, dtype),
            scores=place.by_prior(values, score_type),
            limits=place.upload(_limits(priors, image_size, images).astype(dtype)),
            classes=classes,
            background=_background(background, classes),
            top_k=min(top_k, count),
            least_score=least_score,
            least_iou=least_above(iou_threshold, dtype),
        )
        most = max(1, min(max_detections, classes * job.top_k))
        layouts = ((images,), INT64), ((images, most), INT32), ((images, most), INT32)
        picks = Picks(*(place.scratch(*layout) for layout in layouts))
        if count:
            place.kernels.pick(coding, job, picks)
        offsets = host_offsets(place.download(picks.counts) if count else np.zeros(images, INT64))
        rows = int(offsets[-1])
        parts = ((rows, 4), dtype), ((rows,), score_type), ((rows,), INT64), ((rows,), INT32)
        results, views = zip(*(place.empty(*part) for part in parts), strict=True)
        out = DetectionRows(*map(place.flat, views))
        result, view = place.filled(offsets)
        if rows:
            place.kernels.write_detections(coding, job, picks, view, out)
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


def _limits(priors: Any, image_size: Any, images: int) -> Array:
    """For each image: the least coordinate, the largest y and the largest x."""
    if image_size is None and isinstance(priors, PriorSet):
        image_size = 1 if priors.normalized else priors.image_size
    limits = np.zeros((images, 3))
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


def _background(value: Any, classes: int) -> int:
    if value is None:
        return NONE
    column = checks.integer("background", value)
    if not 0 <= column < classes:
        raise ValueError(f"background must be None or one of {classes} columns; got {value!r}")
    return column


def _count(name: str, value: Any) -> int:
    count = checks.integer(name, value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1; got {value!r}")
    return count

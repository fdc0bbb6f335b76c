"""From a network's output to detections: decoding and non-maximum suppression."""

import functools
import math
from typing import Any

import numpy as np

from . import _checks
from ._arrays import (
    FLOAT32,
    FLOAT64,
    HOST,
    INT32,
    INT64,
    DType,
    Place,
    box_view,
    is_on_host,
    locate,
    may_be_fractional,
    precision,
    to_host,
    whole_numbers,
)
from ._batch import MOST_BOXES
from ._counts import host_offsets
from ._records import NONE, Array, Decoding, Detecting, DetectionRows, Picks, Real
from ._scalar import MOST_LOG, exp_tables
from .cpu.nms import bind_nms
from .priors.prior_set import MOST_PRIORS, PriorSet, check_corners, variances_for
from .targets import Detections

_NO_CLASSES = HOST.convert(np.empty(0, INT64), INT64)


def decode(
    priors: Any, deltas: Any, *, variances: _checks.Numbers | None = None, out: Any = None
) -> Any:
    """(..., P, 4) boxes in the priors' units: the inverse of an Assigner's deltas.

    Log sides, after the variances, are capped at log(1000 / 16). `variances` default to a
    PriorSet's, and are required with a plain array.
    """
    with _locate(priors, deltas=deltas, out=out) as place:
        coding, given, inputs = _decoding(place, priors, deltas, variances)
        if tuple(given.shape)[-1] != 4:
            raise ValueError(f"deltas must have shape (..., P, 4); got {tuple(given.shape)}")
        result, view = place.output(out, tuple(given.shape), coding.priors.dtype, inputs)
        if view.size:
            place.kernels.decode(coding, _flat(place, given, view.dtype), place.flat(view))
    return result


def decode_points(
    priors: Any, deltas: Any, *, variances: _checks.Numbers | None = None, out: Any = None
) -> Any:
    """(..., P, 2K) landmarks x, y, x, y, ...: the prior's centre + delta * variance * its side."""
    with _locate(priors, deltas=deltas, out=out) as place:
        coding, given, inputs = _decoding(place, priors, deltas, variances)
        width = tuple(given.shape)[-1]
        if width == 0 or width % 2:
            raise ValueError(f"deltas must have shape (..., P, 2K); got {tuple(given.shape)}")
        result, view = place.output(out, tuple(given.shape), coding.priors.dtype, inputs)
        if view.size:
            flat = _flat(place, given, view.dtype)
            place.kernels.decode_points(coding, flat, width, place.flat(view))
    return result


def nms(boxes: Any, scores: Any, iou_threshold: float, *, classes: Any = None) -> Any:
    """The int64 indices of the kept boxes, best first.

    A box is suppressed by a kept box of its class whose IoU with it is above the threshold. Equal
    scores go to the lower index. A box with a NaN, or a NaN score, is never kept.
    """
    threshold = _iou_threshold(iou_threshold)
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
            place.convert(given, dtype), values, groups, _above(threshold, dtype)
        )
        return place.result_of(kept)


def detect(
    priors: Any,
    deltas: Any,
    scores: Any,
    *,
    background: int | None,
    variances: _checks.Numbers | None = None,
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
    iou_threshold = _iou_threshold(iou_threshold)
    score_threshold = _checks.number("score_threshold", score_threshold)
    if not score_threshold < math.inf:
        raise ValueError(f"score_threshold must be below infinity; got {score_threshold}")
    top_k, max_detections = _count("top_k", top_k), _count("max_detections", max_detections)
    with _locate(priors, deltas=deltas, scores=scores) as place:
        coding, given, _ = _decoding(place, priors, deltas, variances)
        values, dtype, count = place.view("scores", scores), coding.priors.dtype, len(coding.priors)
        images, classes = _batch_shape(tuple(given.shape), tuple(values.shape), count)
        score_type = precision(values)
        with np.errstate(over="ignore"):
            least_score = np.nextafter(score_type.type(score_threshold), score_type.type(math.inf))
        job = Detecting(
            deltas=_flat(place, given, dtype),
            scores=_flat(place, values, score_type),
            limits=place.upload(_limits(priors, image_size, images).astype(dtype)),
            classes=classes,
            background=_background(background, classes),
            top_k=min(top_k, count),
            least_score=least_score,
            least_iou=_above(iou_threshold, dtype),
        )
        most = max(1, min(max_detections, classes * job.top_k))
        layouts = ((images,), INT64), ((images, most), INT32), ((images, most), INT32)
        picks = Picks(*(place.empty(*layout)[1] for layout in layouts))
        if count:
            place.kernels.pick(coding, job, picks)
        offsets = host_offsets(place.download(picks.counts) if count else np.zeros(images, INT64))
        rows = int(offsets[-1])
        parts = ((rows, 4), dtype), ((rows,), score_type), ((rows,), INT64), ((rows,), INT32)
        results, views = zip(*(place.empty(*part) for part in parts), strict=True)
        out = DetectionRows(*map(place.flat, views))
        if rows:
            place.kernels.write_detections(coding, job, picks, place.upload(offsets), out)
        return Detections(place.result(offsets), *results)


def _locate(priors: Any, **arrays: Any) -> Place:
    return locate([*arrays.items(), ("priors", None if is_on_host("priors", priors) else priors)])


def _decoding(
    place: Place, priors: Any, deltas: Any, variances: Any
) -> tuple[Decoding, Array, list[Array]]:
    """The priors in the call's precision, the deltas' view, and what `out` may not overlap."""
    variances = variances_for(priors, variances)
    given = place.view("deltas", deltas)
    inputs = [given]
    if isinstance(priors, PriorSet):
        boxes = place.upload(priors.boxes)
    elif is_on_host("priors", priors):
        host = box_view(HOST, "priors", priors)
        checked = HOST.convert(host, precision(host))
        check_corners("priors", checked)
        boxes = place.upload(checked)
        if place.kernels is HOST.kernels:
            inputs.append(host)
    else:  # Not checked, as that would wait for the device. A NaN prior gives a NaN box.
        boxes = box_view(place, "priors", priors)
        inputs.append(boxes)
    if given.ndim < 2 or tuple(given.shape)[-2] != len(boxes):
        raise ValueError(
            f"deltas has shape {tuple(given.shape)}, but there are {len(boxes)} priors: "
            "are they this model's, at this image size?"
        )
    if len(boxes) > MOST_PRIORS:
        raise ValueError(f"priors must have at most {MOST_PRIORS:,} rows; got {len(boxes):,}")
    dtype = precision(boxes, given)
    tables = map(place.upload, (np.array((*variances, MOST_LOG), dtype), *exp_tables(dtype)))
    return Decoding(place.convert(boxes, dtype), *tables), given, inputs


def _flat(place: Place, view: Array, dtype: DType) -> Array:
    return place.flat(place.convert(view, dtype))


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
    _checks.positive("image_size", sizes.ravel().tolist())
    limits[:, 1:] = sizes
    return limits


def _background(value: Any, classes: int) -> int:
    if value is None:
        return NONE
    column = _checks.integer("background", value)
    if not 0 <= column < classes:
        raise ValueError(f"background must be None or one of {classes} columns; got {value!r}")
    return column


def _count(name: str, value: Any) -> int:
    count = _checks.integer(name, value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1; got {value!r}")
    return count


def _iou_threshold(value: Any) -> float:
    threshold = value if type(value) is float else _checks.number("iou_threshold", value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1; got {value!r}")
    return threshold


@functools.lru_cache(64)
def _above(threshold: float, dtype: DType) -> Real:
    """The least number of `dtype` above a float64 threshold."""
    nearest = dtype.type(threshold)
    return nearest if float(nearest) > threshold else np.nextafter(nearest, dtype.type(2))


@functools.lru_cache(64)
def _direct_nms(box_type: DType, score_type: DType, threshold: float) -> Any:
    if {box_type, score_type} <= {FLOAT32, FLOAT64}:
        return bind_nms(box_type, score_type, _above(threshold, box_type))
    return None


def _one_each(place: Place, name: str, value: Any, count: int) -> Array:
    view = place.view(name, value)
    if view.shape != (count,):
        raise ValueError(
            f"{name} must have shape ({count},), one for each box; got {tuple(view.shape)}"
        )
    return view

"""From an SSD-style head's output to detections."""

import functools
import math
from typing import Any, NamedTuple, NoReturn, overload

import numpy as np

from .._core.boxes import LEAST_LOG, MOST_LOG
from .._core.faults import MOST_PROBABILITY, SLACK, SMALL
from .._core.postprocess.decode import EARLY_HIGH, EARLY_LOW
from .._core.postprocess.flaws import SAMPLES
from .._core.types import FLOAT32, INT32, INT64, Array, NumPyArray
from .._inputs.arrays import checked_threshold, precision
from .._inputs.backend import Backend
from .._inputs.devices import to_host
from .._util import checks
from .._util.kinds import AnyArray, ArrayLike, HostData, Kind, Numbers
from .._util.torch_compat import uncompiled
from ..decoding import backend_with_priors, decode, priors_and_deltas
from ..priors.prior_set import PriorSet, check_corners, variances_for
from ..suppression import nms
from ..targets import Detections
from .diagnosis import no_logits, no_probabilities
from .engine import DETECT, Key, Plan, plan_for, planned, run
from .family import Family, Output
from .letterbox import packed_frames

_PLAIN = {int, float, bool, type(None)}  # Settings of these types are checked only once.
_NAMES = "boxes", "scores"
_OUTPUTS = Output(["box"]), Output(["scores"])
_SAMPLE_STEP = 61  # priors: a prime, so that a sample has all the shapes of a cell
_PER_DETECTION = 6  # candidates that usually suffice


class _Settings(NamedTuple):
    variances: tuple[float, ...]
    background: int | None
    softmax: bool
    score_threshold: float
    iou_threshold: float
    top_k: int
    max_detections: int


@overload
def detect(
    priors: HostData,
    deltas: HostData,
    scores: HostData,
    *,
    background: int | None,
    softmax: bool = False,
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
    softmax: bool = False,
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
    softmax: bool = False,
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
        scores: (B, P, C) probabilities, or logits under `softmax`.
        background: The column of `scores` to leave out, or None.
        softmax: Whether to take a softmax of each prior's scores first, with the background's.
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
    given = background, softmax, score_threshold, iou_threshold, top_k, max_detections
    check = _known_settings if _PLAIN.issuperset(map(type, given)) else _checked_settings
    settings = check(variances_for(priors, variances), *given)
    with backend_with_priors(priors, deltas=deltas, scores=scores) as backend:
        boxes, own, _ = priors_and_deltas(backend, priors, deltas)
        values = backend.view("scores", scores)
        images, classes = _batch_shape(own.shape, values.shape, len(boxes))
        if not 0 <= (settings.background or 0) < classes:
            raise ValueError(
                f"background must be None or one of {classes} columns; got {background!r}"
            )
        limits = _limits(priors, image_size, images)
        is_wide = precision(boxes, own, values) != FLOAT32
        if is_wide or not len(boxes) or settings.score_threshold > 1:
            return _step_by_step(backend, boxes, own, values, limits, settings)
        views = [own, values]
        plan = planned(backend, _plan, settings, _NAMES, views)
        return run(backend, views, plan, backend.convert(boxes, FLOAT32), _frames(limits))


def _checked_settings(variances: tuple[float, ...], *given: Any) -> _Settings:
    background, softmax, score_threshold, iou_threshold, top_k, max_detections = given
    if not checks.number("score_threshold", score_threshold) < math.inf:
        raise ValueError(f"score_threshold must be below infinity; got {score_threshold}")
    return _Settings(
        variances,
        None if background is None else checks.integer("background", background),
        checks.flag("softmax", softmax),
        float(score_threshold),
        checked_threshold("iou_threshold", iou_threshold),
        checks.count("top_k", top_k),
        checks.count("max_detections", max_detections),
    )


_known_settings = functools.lru_cache(64, typed=True)(_checked_settings)


def _batch_shape(deltas: tuple[int, ...], scores: tuple[int, ...], priors: int) -> tuple[int, int]:
    if len(deltas) > 3 or deltas[-1] != 4:
        raise ValueError(f"deltas must have shape (B, P, 4); got {deltas}")
    if scores[:-1] != deltas[:-1] or scores[-1] == 0:
        raise ValueError(
            f"scores has shape {scores}, but there are {priors} priors and deltas has shape "
            f"{deltas}: it must be ({', '.join(map(str, deltas[:-1]))}, classes)"
        )
    return deltas[0] if len(deltas) == 3 else 1, scores[-1]


def _limits(priors: Any, image_size: Any, images: int) -> tuple[tuple[float, float], ...]:
    """The height and width that boxes are clipped to: none, one for all images, or one for each."""
    if image_size is None and isinstance(priors, PriorSet):
        return ((1, 1) if priors.normalized else priors.image_size,)
    if image_size is None:
        return ()
    sizes = to_host("image_size", image_size)
    if sizes.shape not in ((), (2,), (images, 2)):
        raise ValueError(
            f"image_size must be (height, width), or one for each of {images} images; "
            f"got shape {sizes.shape}"
        )
    sides = checks.positive("image_size", sizes.ravel().tolist() * (2 if sizes.ndim == 0 else 1))
    return tuple(zip(sides[::2], sides[1::2], strict=True))


@functools.lru_cache(64)
def _plan(settings: _Settings, key: Key) -> Plan:
    """Each call brings its own priors, so those of the plan only stand for their number."""
    count, classes = key[1][1][0][-2:]  # of the scores' shape
    priors = PriorSet(np.zeros((count, 4), FLOAT32), image_size=1, normalized=False, variances=1)
    edges: dict[Any, Any] = {0: True, classes - 1: "last"} if classes > 1 else {}
    others = [column for column in range(classes) if column != settings.background]
    family = Family(
        _OUTPUTS,
        "deltas",
        1,
        priors=priors,
        variances=settings.variances,
        log_sides=(float(LEAST_LOG), MOST_LOG),
        background=edges.get(settings.background, False),
        keep_classes=None if settings.background in (None, *edges) else others,
        softmax=settings.softmax,
        score_threshold=max(settings.score_threshold, 0),
        inclusive=settings.score_threshold < 0,
        multi_label=True,
        top_k=settings.top_k,
        top_k_of="class",
        iou_threshold=settings.iou_threshold,
        max_detections=settings.max_detections,
    )
    return plan_for(DETECT, family, priors, {"doubt"}, (1, 1), key)


@functools.lru_cache(64)
def _frames(limits: tuple[tuple[float, float], ...]) -> bytes:
    """Boxes stay in the priors' units, and are clipped before suppression."""
    return packed_frames(len(limits) or 1, {EARLY_LOW: 0, EARLY_HIGH: limits} if limits else {})


def _step_by_step(
    backend: Backend,
    priors: Array,
    deltas: Array,
    scores: Array,
    limits: tuple[tuple[float, float], ...],
    settings: _Settings,
) -> Detections[Any]:
    """For what a plan cannot hold, which is mainly float64. It runs on the host."""
    box_type, score_type = precision(priors, deltas), precision(scores)
    boxes = np.ascontiguousarray(backend.download(priors), box_type)
    check_corners("priors", boxes)
    batch = [backend.download(view) for view in (deltas, scores)]
    batch = [part if part.ndim == 3 else part[None] for part in batch]
    rows = [
        (
            np.empty((0, 4), box_type),
            np.empty(0, score_type),
            np.empty(0, INT64),
            np.empty(0, INT32),
        )
    ]
    for image, (own, values) in enumerate(zip(*batch, strict=True)):
        chances = _probabilities(values.astype(score_type, copy=False), settings.softmax)
        limit = limits[min(image, len(limits) - 1)] if limits else None
        rows.append(_detect_in(boxes, own, chances, limit, settings))
    offsets = np.cumsum([len(part[0]) for part in rows], dtype=INT64)
    return Detections(
        *map(backend.result, [offsets, *map(np.concatenate, zip(*rows, strict=True))])
    )


def _detect_in(
    priors: NumPyArray,
    deltas: NumPyArray,
    scores: NumPyArray,
    limit: tuple[float, float] | None,
    settings: _Settings,
) -> tuple[NumPyArray, NumPyArray, NumPyArray, NumPyArray]:
    """One image's rows. Lower scores cannot change them once there are enough."""
    for floor in _floors(scores, settings):
        prior, labels = _candidates(scores, floor, settings)
        own, chances = deltas.take(prior, axis=0).astype(priors.dtype), scores[prior, labels]
        if chances.max(initial=0) > MOST_PROBABILITY:
            _refuse_scores(scores)
        own[np.isinf(own)] = np.nan  # `nms` passes over their boxes.
        boxes = decode(priors.take(prior, axis=0), own, variances=settings.variances)
        if limit:
            boxes = boxes.clip(0, np.array(limit[::-1] * 2, boxes.dtype))
        most = settings.max_detections
        kept = nms(boxes, chances, settings.iou_threshold, classes=labels, max_kept=most)
        if len(kept) == most:
            break
    return boxes[kept], chances[kept], labels[kept], prior[kept].astype(INT32)


def _probabilities(scores: NumPyArray, softmax: bool) -> NumPyArray:
    """Like the kernels, it judges their kind by a sample of the priors."""
    sample = scores[:: len(scores) // SAMPLES | 1]
    if not softmax:
        if (abs(sample - 0.5) > 0.5 + SLACK).any():
            _refuse_scores(scores)
        return scores
    is_low = scores.size >= SAMPLES and 3 * (sample < SMALL).any(axis=1).sum() >= 2 * len(sample)
    if is_low and sample.min() >= 0 and 0 < sample.max() <= 1 and scores.max() <= 1:
        raise ValueError(no_logits("softmax"))
    with np.errstate(invalid="ignore"):  # A prior with a NaN or +inf is passed over.
        weights: NumPyArray = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _refuse_scores(scores: NumPyArray) -> NoReturn:
    raise ValueError(no_probabilities(np.nanmin(scores), np.nanmax(scores)))


def _above(scores: NumPyArray, floor: float, background: int | None) -> NumPyArray:
    with np.errstate(over="ignore"):
        passes: NumPyArray = scores > scores.dtype.type(floor)
    if background is not None:
        passes[:, background] = False
    return passes


def _floors(scores: NumPyArray, settings: _Settings) -> list[float]:
    """One that a sample says will let enough candidates through, if any; then the threshold."""
    sample, threshold = scores[::_SAMPLE_STEP], settings.score_threshold
    passing = sample[_above(sample, threshold, settings.background)]
    rank = _PER_DETECTION * settings.max_detections // _SAMPLE_STEP + 1
    if len(passing) < 2 * rank:
        return [threshold]
    return [np.partition(passing, -rank)[-rank], threshold]


def _candidates(
    scores: NumPyArray, floor: float, settings: _Settings
) -> tuple[NumPyArray, NumPyArray]:
    """The priors and labels of each class's top_k, by class and then by prior."""
    count, classes = scores.shape
    prior, labels = np.divmod(np.flatnonzero(_above(scores, floor, settings.background)), classes)
    labels, prior = np.divmod(np.sort(labels * count + prior), max(count, 1))
    starts = np.searchsorted(labels, np.arange(classes + 1))
    is_kept = np.ones(len(prior), bool)
    for label in np.flatnonzero(np.diff(starts) > min(settings.top_k, count)):
        start, stop = starts[label : label + 2]
        order = np.argsort(-scores[prior[start:stop], label], kind="stable")
        is_kept[start + order[settings.top_k :]] = False
    return prior[is_kept], labels[is_kept]

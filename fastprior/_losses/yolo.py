"""YOLO's loss: decode the boxes, assign, and sum the three terms."""

import functools
from typing import Any, NamedTuple

import numpy as np

from .._backends.choose import backend_for
from .._core.assign.records import TARGET_CORNERS, AssignArgs, AssignOutputs, PointGrid, Predictions
from .._core.losses.records import YOLO_TERMS, ClassArgs, YoloArgs
from .._core.losses.sums import WIDTH, parts_of
from .._core.losses.yolo import CLASS_COLUMN
from .._core.strided import REALS, StridedRef
from .._core.types import BACKGROUND, FLOAT32, IGNORED, XYXY, NumPyArray
from .._inputs.batch import RaggedBatch
from .._inputs.invalid import Validity, units_of
from .._inputs.strided import NO_LISTS
from ..assign.base import as_original, rule_of
from ..assign.layout import Layout, any_priors
from ..assign.task_aligned import TaskAlignedAssigner
from ..priors.points import point_grid
from .call import LossCall, Saved
from .classes import class_job, class_parts, class_rule

_BCE = class_rule("bce", None, 2, False)


class YoloInputs(NamedTuple):
    distances: Any
    logits: Any
    class_weights: Any


class YoloHead(NamedTuple):
    """What depends only on the image's size and the loss's settings."""

    layout: Layout
    points: NumPyArray  # as in YoloArgs
    rule: Any
    bins: int


@functools.lru_cache(256)  # Multi-scale and rectangular batches go through many sizes.
def yolo_head(
    image_size: tuple[int, ...],
    strides: tuple[int, ...],
    bins: int,
    top_k: int,
    final_k: int | None,
    alpha: float,
    beta: float,
) -> YoloHead:
    priors = point_grid(image_size, strides)
    assigner = TaskAlignedAssigner(priors, top_k=top_k, final_k=final_k, alpha=alpha, beta=beta)
    levels = []
    for grid in priors.levels:
        ys, xs = np.indices(grid.cells).reshape(2, -1) + 0.5
        levels.append([xs, ys, np.full(grid.size, grid.step[0])])
    points = np.concatenate(levels, axis=1, dtype=FLOAT32).ravel()
    return YoloHead(any_priors(priors), points, rule_of(as_original(assigner))[0], bins)


def yolo_forward(
    given: YoloInputs,
    batch: RaggedBatch,
    head: YoloHead,
    out: Any,
    saved: Saved,
    matched: Any,
    explains: bool = False,
) -> None:
    """`out` is (3,), and `matched` (B, P) int32."""
    with batch.backend_for([*zip(given._fields, given, strict=True)]) as backend:
        call, layout = LossCall(backend), head.layout
        job, classes = _read(call, given, head, saved, None)
        units, text = units_of(layout.priors), "logits has {} classes"
        valid = Validity(FLOAT32, BACKGROUND, IGNORED, units, classes.classes, XYXY, True, text)
        raw, verdict = call.checked_batch(batch, job.images, valid, explains)

        decoded = backend.scratch((job.images, 4, job.width), FLOAT32)
        backend.kernels.yolo_decode(job, backend.flat(decoded))
        boxes = _transposed(call.ref(decoded, REALS, 0, 0))
        predictions = Predictions(classes.logits, boxes, classes.classes, True)
        grid = PointGrid(backend.resident(layout.table), layout.levels)
        coding = TARGET_CORNERS, XYXY, BACKGROUND, IGNORED, layout.variances
        results = AssignOutputs._make((*map(call.flat, (matched, *saved[1:])), *coding))
        inputs = job.images, job.width, NO_LISTS, grid, NO_LISTS, predictions
        backend.kernels.matcher_run(raw, AssignArgs(*inputs, results, True), head.rule)

        sums = call.sums(1, class_parts(classes), job.images * parts_of(job.width, WIDTH))
        backend.kernels.class_sums(classes, sums.classes)
        backend.kernels.yolo_sums(job, backend.flat(decoded), sums.rows)
        call.total(YOLO_TERMS, 1, sums, out, saved.scales, verdict=verdict)


def yolo_backward(
    given: YoloInputs, head: YoloHead, saved: Saved, upstream: Any, distances: Any, logits: Any
) -> None:
    """The last two are the gradients, contiguous."""
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        of_distances, of_logits = (_transposed(call.reals("out", a)) for a in (distances, logits))
        job, classes = _read(call, given, head, saved, of_logits)
        factors = call.upstream(upstream, saved.scales, CLASS_COLUMN)
        backend.kernels.class_gradient(classes, factors, of_logits)
        backend.kernels.yolo_gradient(job, factors, of_distances)


def _transposed(ref: StridedRef) -> StridedRef:
    return ref._replace(row_step=ref.column_step, column_step=ref.row_step)


def _read(
    call: LossCall, given: YoloInputs, head: YoloHead, saved: Saved, order: StridedRef | None
) -> tuple[YoloArgs, ClassArgs]:
    priors = head.layout.priors
    logits, width = call.real_view("logits", given.logits), len(priors)
    if logits.ndim != 3 or logits.shape[2] != width or not logits.shape[1]:
        strides = tuple(int(grid.step[0]) for grid in priors.levels)
        hint = "; transpose its last two axes" if logits.shape[1:2] == (width,) else ""
        raise ValueError(
            f"logits must have shape (B, C, {width}), for an image_size of {priors.image_size} and "
            f"strides {strides}; got {logits.shape}{hint}"
        )
    images, classes, _ = logits.shape
    distances = call.real_view("distances", given.distances)
    call.shaped("distances", distances, (images, 4 * head.bins, width), f"for bins={head.bins}")
    weights = call.rows("class_weights", given.class_weights, (classes,), "one for each class")
    targets, points = call.targets(saved), call.backend.resident(head.points)
    sides = map(np.float32, priors.image_size[::-1])
    ref = _transposed(call.matrices(distances))
    job = YoloArgs._make((ref, images, width, head.bins, points, *sides, targets))
    ref = _transposed(call.matrices(logits))
    return job, class_job(ref, (images, width, classes), targets, _BCE, 1, weights, order)

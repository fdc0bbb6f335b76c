"""DETR's loss: match each layer's queries with the boxes, and sum its three terms."""

from typing import Any, NamedTuple

import numpy as np

from .._backends.choose import backend_for, is_on_host, to_host
from .._core.assign.matchers.hungarian import Hungarian
from .._core.assign.records import (
    CONTESTED,
    NO_TARGETS,
    AssignArgs,
    AssignOutputs,
    PointGrid,
    Predictions,
    RawBatch,
)
from .._core.assign.verdicts import FRACTIONS
from .._core.losses.records import (
    SET_TERMS,
    SOFTMAX_SET_TERMS,
    VARIFOCAL,
    ClassArgs,
    ClassRule,
    Matches,
    SetArgs,
)
from .._core.losses.sets import CLASS_COLUMN, NO_SUCH_ROW
from .._core.losses.sums import WIDTH, parts_of
from .._core.strided import NO_REF, NUMBERS, REALS, StridedRef
from .._core.types import BACKGROUND, CXCYWH, FLOAT32, IGNORED, INT32
from .._inputs.batch import RaggedBatch
from .._inputs.invalid import Validity
from .._inputs.strided import NO_LISTS
from ..assign.layout import Layout, above_zero
from .call import LossCall, Saved
from .classes import class_job, class_parts


class SetInputs(NamedTuple):
    """The images of the first layer, then those of the second, and so on."""

    logits: Any
    predicted: Any


class SetRule(NamedTuple):
    classes: ClassRule | None  # None for a softmax
    no_object_weight: float
    matcher: Hungarian


def set_forward(
    given: SetInputs,
    batch: RaggedBatch,
    rule: SetRule,
    matched: Any,
    divisor: Any,
    out: Any,
    saved: Saved,
    explains: bool = False,
) -> None:
    """`out` is (layers, 3). `matched` and `divisor` may be None."""
    named = [*zip(given._fields, given, strict=True), ("matched", matched)]
    with batch.backend_for(named) as backend:
        call = LossCall(backend)
        layers = call.flat(out).size // 3
        job, more = _read(call, given, rule, saved, layers), _divisor(call, divisor)
        columns = job.predictions.classes
        text = "logits has {} classes" + job.softmax * ' before the column for "no object"'
        classes = columns - job.softmax
        valid = Validity(FLOAT32, BACKGROUND, IGNORED, FRACTIONS, classes, CXCYWH, True, text)
        raw, more["verdict"] = call.checked_batch(batch, job.images // layers, valid, explains)
        matches = _match(call, raw, job, rule.matcher, matched, saved)

        sigmoids = rule.classes and _sigmoids(job, rule.classes, layers, None)
        row_parts = raw.images * parts_of(job.width, WIDTH)
        sums = call.sums(layers, class_parts(sigmoids) if sigmoids else 0, row_parts)
        backend.kernels.query_sums(job, matches, sums.rows)
        if sigmoids:
            backend.kernels.class_sums(sigmoids, sums.classes)
        more |= {
            "rows": np.float32(raw.images * job.width),
            "no_object_weight": job.no_object_weight,
        }
        kind = SOFTMAX_SET_TERMS if job.softmax else SET_TERMS
        call.total(kind, layers, sums, out, saved.scales, **more)
        if call.has_nan(out, explains):
            _refuse_negative_sides(to_host("predicted", given.predicted))
            if matched is not None:
                _refuse_matches(to_host("matched", matched), to_host("labels", saved.labels))


def set_backward(
    given: SetInputs, rule: SetRule, saved: Saved, upstream: Any, logits: Any, predicted: Any
) -> None:
    """The last two are the gradients, contiguous."""
    with backend_for(zip(given._fields, given, strict=True)) as backend:
        call = LossCall(backend)
        layers, of_logits = call.flat(saved.scales).size // 3, call.reals("out", logits)
        job = _read(call, given, rule, saved, layers)
        factors = call.upstream(upstream, saved.scales, CLASS_COLUMN)
        backend.kernels.query_gradient(job, factors, of_logits, call.reals("out", predicted))
        if rule.classes:
            sigmoids = _sigmoids(job, rule.classes, layers, of_logits)
            backend.kernels.class_gradient(sigmoids, factors, of_logits)


def _read(call: LossCall, given: SetInputs, rule: SetRule, saved: Saved, layers: int) -> SetArgs:
    logits, softmax = call.real_view("logits", given.logits), rule.classes is None
    images, width, columns = logits.shape
    if columns <= softmax:
        wanted = 'two columns, the last for "no object"' if softmax else "one column"
        raise ValueError(f"logits must have at least {wanted}; got {columns}")
    boxes = call.real_view("predicted", given.predicted)
    call.shaped("predicted", boxes, (images, width, 4), "a box for each query")
    predictions = Predictions(call.matrices(logits), call.matrices(boxes), columns)
    weight, size = np.float32(rule.no_object_weight), max(images // layers, 1)
    return SetArgs(predictions, images, width, size, softmax, weight, call.targets(saved))


def _sigmoids(job: SetArgs, rule: ClassRule, layers: int, order: StridedRef | None) -> ClassArgs:
    """Only the varifocal loss has the IoU for its target."""
    targets = job.targets if rule.kind == VARIFOCAL else job.targets._replace(quality=NO_REF)
    shape = job.images, job.width, job.predictions.classes
    return class_job(job.predictions.scores, shape, targets, rule, layers, order=order)


def _divisor(call: LossCall, divisor: Any) -> dict[str, Any]:
    if divisor is None:
        return {}
    on_host = is_on_host("divisor", divisor)
    if not on_host and call.backend.is_host:
        raise ValueError("divisor is on a GPU, but logits is on cpu")
    view = to_host("divisor", divisor) if on_host else call.backend.view("divisor", divisor)
    if view.shape not in ((), (1,)):
        raise ValueError(f"divisor must be one number; got shape {view.shape}")
    if on_host:
        return {"fixed_divisor": np.float32(above_zero("divisor", np.asarray(view).item()))}
    return {"divisor": call.ref(view, REALS, 3 - view.ndim, 0)}


def _match(
    call: LossCall, raw: RawBatch, job: SetArgs, rule: Hungarian, matched: Any, saved: Saved
) -> Matches:
    backend, labels = call.backend, call.flat(saved.labels)
    slots = backend.scratch((job.images * job.width,), INT32)
    if matched is not None:
        view = backend.view("matched", matched)
        if call.shaped("matched", view, (raw.images, job.width), "(B, Q)").dtype.kind != "i":
            raise TypeError(f"matched must hold signed integers; got dtype {view.dtype}")
        rows = call.ref(view, NUMBERS, 0, 1)
        return Matches(backend.kernels.matcher_gather(raw), rows, slots, labels)
    if (copies := raw.rows * job.images // max(raw.images, 1)) >= CONTESTED:
        raise ValueError(
            f"the layers have {copies:,} boxes between them; the most is {CONTESTED - 1:,}"
        )
    blank, quality = Layout(), call.flat(saved.quality)
    coding = NO_TARGETS, CXCYWH, BACKGROUND, IGNORED, blank.variances
    results = AssignOutputs._make((slots, labels, quality, quality, *coding))
    grid = PointGrid(backend.resident(blank.table), 0)
    inputs = job.images, job.width, NO_LISTS, grid, NO_LISTS, job.predictions
    gt = backend.kernels.matcher_run(raw, AssignArgs(*inputs, results, False), rule)
    return Matches(gt, NO_REF, slots, labels)


def _refuse_negative_sides(predicted: Any) -> None:
    """Unlike a NaN, one is no overflow that a scaler could skip."""
    sides = predicted[..., 2:]
    if np.isfinite(sides).all() and (sides < 0).any():
        raise ValueError(
            f"predicted has a side of {sides.min():.3g}, but must hold centres and sides in "
            "fractions of the image, as a sigmoid gives them"
        )


def _refuse_matches(matched: Any, labels: Any) -> None:
    for image, query in np.argwhere(labels[: len(matched)] == NO_SUCH_ROW)[:1]:
        raise ValueError(
            f"matched[{image}, {query}] is {matched[image, query]}, which is neither -1 nor the "
            f"row of one of image {image}'s boxes"
        )

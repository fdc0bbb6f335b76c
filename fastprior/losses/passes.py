"""Each loss's forward and backward pass, on any kind of array. They need no PyTorch.

A pass takes the arrays that it writes, and then the arguments of its operator in `operators.py`.
A forward pass reports bad input at once if it `waits` or runs on the host, and otherwise late.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import faults
from .._core import overlaps as metrics
from .._core.batch import (
    ANY_FLAT,
    FLAT_OR_PADDING,
    FRACTIONS,
    NO_LISTS,
    NO_TARGETS,
    TARGET_CORNERS,
    AssignArgs,
    AssignOutputs,
    GroundTruth,
    PointGrid,
    Predictions,
    Validity,
)
from .._core.losses import sets, yolo
from .._core.losses import sums as records
from .._core.losses.sums import (
    RUN,
    TERMS,
    WIDTH,
    ClassArgs,
    ClassRule,
    Gradients,
    Matches,
    MultiBoxArgs,
    PairArgs,
    Points,
    Rows,
    SetArgs,
    Targets,
    Totals,
    Upstream,
    YoloArgs,
    parts_of,
)
from .._core.matchers.hungarian import Hungarian
from .._core.select import CONTESTED
from .._core.strided import NO_REF, NUMBERS, REALS, StridedRef
from .._core.types import (
    BACKGROUND,
    CXCYWH,
    FLOAT32,
    IGNORED,
    INT32,
    INT64,
    NOT_WHOLE,
    XYXY,
    Array,
    NumPyArray,
    Shape,
    record,
)
from .._inputs.arrays import real_view
from .._inputs.backend import Backend
from .._inputs.batch import RaggedBatch, Reader, units_of
from .._inputs.devices import backend_for, is_on_host, to_host
from .._util import checks
from .._util.faults import announce
from ..assign.base import Layout, points
from ..assign.task_aligned import checked_settings, task_aligned_rule
from ..priors.generators import point_grid

METRICS = {"iou": metrics.IOU, "giou": metrics.GIOU, "diou": metrics.DIOU, "ciou": metrics.CIOU}
_KINDS = {"bce": records.BCE, "focal": records.FOCAL, "varifocal": records.VARIFOCAL}
_USUAL_ALPHA = {"bce": 0.0, "focal": 0.25, "varifocal": 0.75}
_NO_PRIORS = Layout()


class LossCall(Reader):
    """What all losses do: refer to their arrays, gather their batch, and total their sums."""

    def reals(self, name: str, value: Any) -> Array:
        return real_view(self.backend, name, value)

    def shaped(self, name: str, value: Any, shape: Shape, why: str) -> Array:
        view = self.backend.view(name, value)
        if view.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, {why}; got {tuple(view.shape)}")
        return view

    def optional(self, name: str, value: Any, shape: Shape, why: str) -> StridedRef:
        """A (B, P) or (P,) array of numbers."""
        return (
            NO_REF
            if value is None
            else self.ref(self.shaped(name, value, shape, why), REALS, False)
        )

    def labels(self, view: Array) -> StridedRef:
        """The kernels take them contiguous. A hook may have saved them with other strides."""
        return self.ref(self.backend.convert(view, INT64, NOT_WHOLE), NUMBERS, False)

    def targets(self, labels: Any, quality: Any, boxes: Any) -> tuple[Targets, list[Array]]:
        """And their flat views, for a matcher to write to."""
        backend = self.backend
        views = [
            backend.view("labels", labels),
            self.reals("quality", quality),
            self.reals("targets", boxes),
        ]
        refs = self.labels(views[0]), self.ref(views[1], REALS, False), self.ref(views[2])
        return record(Targets, refs), views

    def flat(self, result: Any) -> Array:
        return self.backend.flat(self.backend.view("a result", result))

    def upstream(self, gradient: Any, scales: Any = None, class_column: int = 0) -> Upstream:
        """With `scales`, both have three columns. Without, there is a number for each group."""
        view = self.reals("the upstream gradient", gradient)
        if scales is None:
            return Upstream(self.ref(view, REALS, False), NO_REF, 0)
        return Upstream(self.ref(view), self.ref(self.reals("scales", scales)), class_column)

    def listen(self, waits: bool) -> None:
        """From here on kernels may report bad input."""
        self.waits = waits or self.backend.is_host
        self.faults = self.backend.fault_reports(self.waits)

    def read_batch(self, batch: RaggedBatch, images: int) -> None:
        raw = batch.read(self)
        if not (images or raw.rows or batch.shape):  # No rows need no counts.
            batch.raw = raw._replace(images=0)
        elif raw.images != images:
            hint = "" if batch.shape else "; concatenated boxes need counts"
            raise ValueError(f"boxes has {raw.images} images, but logits has {images}{hint}")

    def gather(self, batch: RaggedBatch, valid: Validity, job: AssignArgs | None) -> GroundTruth:
        return self.backend.kernels.gather_boxes(batch.raw, valid, self.faults, job, True)

    def total(
        self,
        kind: int,
        job: tuple[Any, ...],
        rows: Rows,
        sigmoids: ClassArgs | None,
        out: Any,
        scales: Any = None,
        **more: Any,
    ) -> int:
        """Sum the rows' terms and the sigmoids' losses into `out`. `more` are fields of `Totals`.

        Returns the kernels' report if the call waits, and else 0.
        """
        backend, row_parts = self.backend, parts_of(rows.images * rows.width, WIDTH)
        class_parts = rows.images * parts_of(rows.width * sigmoids.classes, RUN) if sigmoids else 0
        by_class = backend.scratch((rows.groups * class_parts,), FLOAT32)
        by_row = backend.scratch((rows.groups * row_parts * TERMS,), FLOAT32)
        backend.kernels.row_sums(job, rows, self.faults, by_row)  # It may write the targets.
        if sigmoids:
            backend.kernels.class_sums(sigmoids, by_class)
        results = self.flat(out)
        sums = by_class, class_parts, by_row, row_parts, self.faults
        scaled = results if scales is None else self.flat(scales)
        backend.kernels.loss_totals(Totals(kind, rows, *sums, results, scaled, **more))
        return int(backend.download(self.faults).item(0)) if self.waits else 0


def _announce(word: int, array: Any, has_columns: bool = False, **words: Any) -> None:
    """With the row of `array` that the report is about."""
    host = to_host("array", array)
    at = faults.unpacked(word)[has_columns - host.ndim :]
    announce(word, at=list(at), value=host[at], **words)


# Binary cross-entropy, focal and varifocal losses against labels.


@functools.lru_cache(64, typed=True)
def class_rule(kind: str, alpha: float | None, gamma: float, detach_weight: bool) -> ClassRule:
    if checks.choice("kind", kind, _KINDS) == "bce" and (alpha is not None or gamma != 2):
        raise ValueError("alpha and gamma need kind='focal' or kind='varifocal'; kind is 'bce'")
    most = 1 if kind == "focal" else np.inf
    alpha = checks.not_negative("alpha", _USUAL_ALPHA[kind] if alpha is None else alpha, most)
    numbers = np.float32(alpha), np.float32(checks.not_negative("gamma", gamma))
    return ClassRule(_KINDS[kind], *numbers, checks.flag("detach_weight", detach_weight))


def lies_by_class(shape: Shape, strides: Shape) -> bool:
    """Whether one class's logits are nearer each other than one prior's, as in a convolution's."""
    return shape[-1] == 1 or (shape[-2] > 1 and abs(strides[-2]) < abs(strides[-1]))


def _sigmoids(
    logits: StridedRef,
    rows: Rows,
    classes: int,
    targets: Targets,
    rule: ClassRule,
    weights: StridedRef,
    gradient: StridedRef | None,
    reserved: tuple[int, int] = (BACKGROUND, IGNORED),
) -> ClassArgs:
    """The kernels go through the logits in the order of the gradient's memory, or their own."""
    by_class = lies_by_class((rows.width, classes), (gradient or logits)[3:])
    sizes = rows.groups * rows.images, rows.width, classes, by_class, max(rows.images, 1)
    job: ClassArgs = record(ClassArgs, (logits, *sizes, targets, *reserved, weights, rule))
    return job


def class_forward(out: Sequence[Any], waits: bool, *given: Any) -> None:
    """`out` holds the sum, or one for each image."""
    _logits, labels, quality, _weights, *_rule, background, _ignore, _per_image = given
    with backend_for(zip(_CLASS_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        job, rows = _read_classes(call, None, *given)
        call.listen(waits)
        kind = records.GUARDED_SUM if background is None and job.classes > 1 else records.PLAIN_SUM
        if word := call.total(kind, job, rows, job, out[0]):
            is_quality = faults.unpacked(word)[0] == faults.BAD_QUALITY
            reserved = f", background is {job.background} and ignore is {job.ignore}"
            words = {"classes": f"logits has {job.classes} classes", "reserved": reserved}
            _announce(word, quality if is_quality else labels, False, **words)


def class_backward(out: Sequence[Any], upstream: Any, *given: Any) -> None:
    """The gradient is contiguous, or the transpose of its last two axes is."""
    with backend_for(zip(_CLASS_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        gradient = call.ref(call.reals("out", out[0]))
        job, _ = _read_classes(call, gradient, *given)
        backend.kernels.class_gradient(job, call.upstream(upstream), gradient)


_CLASS_NAMES = "logits", "labels", "quality", "class_weights"


def _read_classes(
    call: LossCall,
    gradient: StridedRef | None,
    logits: Any,
    labels: Any,
    quality: Any,
    class_weights: Any,
    kind: str,
    alpha: float | None,
    gamma: float,
    detach_weight: bool,
    background: int | None,
    ignore: int,
    per_image: bool,
) -> tuple[ClassArgs, Rows]:
    """`background` is None if the user has not said what it is."""
    reserved = BACKGROUND if background is None else background, ignore
    if reserved[0] == ignore:
        raise ValueError(f"background and ignore must differ; both are {ignore}")
    logits = call.reals("logits", logits)
    images, width, classes = (1, *logits.shape)[-3:]
    why = f"as logits has shape {logits.shape} with the classes last"
    labels = call.shaped("labels", labels, logits.shape[:-1], why)
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels must hold integers; got dtype {labels.dtype}")
    quality = call.optional("quality", quality, labels.shape, "like labels")
    weights = call.optional("class_weights", class_weights, (classes,), why)
    rows = Rows(images, 1, width, 2) if per_image else Rows(1, images, width, 2)
    targets, rule = (
        Targets(call.labels(labels), quality, NO_REF),
        class_rule(kind, alpha, gamma, detach_weight),
    )
    return _sigmoids(
        call.ref(logits), rows, classes, targets, rule, weights, gradient, reserved
    ), rows


# IoU losses of boxes and their targets, row by row.

_PAIR_NAMES = "predicted", "target", "weight"


def iou_forward(out: Sequence[Any], waits: bool, *given: Any) -> None:
    _predicted, target, weight, _metric = given
    with backend_for(zip(_PAIR_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        job, rows = _read_pairs(call, *given)
        call.listen(waits)
        if word := call.total(records.PLAIN_SUM, job, rows, None, out[0]):
            is_weight = faults.unpacked(word)[0] == faults.BAD_WEIGHT
            _announce(word, weight if is_weight else target, not is_weight)


def iou_backward(out: Sequence[Any], upstream: Any, *given: Any) -> None:
    with backend_for(zip(_PAIR_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        gradients = Gradients(call.ref(call.reals("out", out[0])), NO_REF)
        backend.kernels.row_gradient(*_read_pairs(call, *given), call.upstream(upstream), gradients)


def _read_pairs(
    call: LossCall, predicted: Any, target: Any, weight: Any, metric: str
) -> tuple[PairArgs, Rows]:
    predicted = call.reals("predicted", predicted)
    shape = predicted.shape
    if len(shape) not in (2, 3) or shape[-1] != 4:
        raise ValueError(f"predicted must have shape (N, 4) or (B, N, 4); got {shape}")
    target = call.shaped("target", target, shape, "like predicted")
    weight = call.optional("weight", weight, shape[:-1], "one for each box")
    code = METRICS[checks.choice("metric", metric, METRICS)]
    images, width = (1, *shape)[-3:-1]
    return PairArgs(call.ref(predicted), call.ref(target), weight, code), Rows(1, images, width, 16)


# YOLO's loss: decode the boxes, assign, and sum the three terms.

_YOLO_NAMES = "distances", "logits", "class_weights"
_BCE = class_rule("bce", None, 2, False)


class YoloHead(NamedTuple):
    """What depends only on the image's size and the loss's settings."""

    layout: Layout
    points: NumPyArray  # as in YoloArgs
    sides: tuple[Any, Any]  # the image's width and height
    rule: Any
    bins: int


@functools.lru_cache(256)  # Multi-scale and rectangular batches go through many sizes.
def yolo_head(image_size: Shape, strides: Shape, settings: tuple[float, ...]) -> YoloHead:
    """`settings` are bins, top_k, final_k, alpha and beta."""
    priors, levels = point_grid(image_size, strides), []
    for grid in priors.levels:
        ys, xs = np.indices(grid.cells).reshape(2, -1) + 0.5
        levels.append([xs, ys, np.full(grid.size, grid.step[0])])
    cells = np.concatenate(levels, axis=1, dtype=FLOAT32).ravel()
    bins, *matching = settings  # A YoloLoss's attributes may have changed since it checked them.
    rule = task_aligned_rule(priors, checked_settings(*matching), as_ultralytics=True)
    sides = np.float32(priors.image_size[1]), np.float32(priors.image_size[0])
    return YoloHead(points(priors), cells, sides, rule, int(bins))


def yolo_forward(out: Sequence[Any], waits: bool, *given: Any) -> None:
    """`out` is the terms, their scales, and each point's label, quality, box and match."""
    terms, scales, *saved, matched = out
    distances, logits, class_weights, boxes, labels, counts, *settings = given
    batch, head = RaggedBatch(boxes, labels, counts), yolo_head(*map(tuple, settings))
    with batch.backend_for([*zip(_YOLO_NAMES, given, strict=False)]) as backend:
        call, layout = LossCall(backend), head.layout
        targets, views = call.targets(*saved)
        job, rows, classes = _read_yolo(call, head, targets, None, distances, logits, class_weights)
        call.read_batch(batch, job.images)
        call.listen(waits)

        decoded = backend.scratch((job.images, 4, job.width), FLOAT32)
        decoding = Points(job, backend.flat(decoded))
        backend.kernels.yolo_decode(*decoding)
        predictions = Predictions(
            classes.logits, _transposed(call.ref(decoded)), classes.classes, True
        )
        grid = PointGrid(backend.resident(layout.table), layout.levels)
        coding = TARGET_CORNERS, XYXY, BACKGROUND, IGNORED, layout.variances
        results = record(AssignOutputs, (call.flat(matched), *map(backend.flat, views), *coding))
        matching = AssignArgs(
            job.images, job.width, NO_LISTS, grid, NO_LISTS, predictions, results, True
        )
        valid = _validity(XYXY, FLAT_OR_PADDING, units_of(layout.priors), classes.classes)
        backend.kernels.matcher_run(matching, call.gather(batch, valid, matching), head.rule)

        if word := call.total(records.YOLO_TERMS, decoding, rows, classes, terms, scales):
            batch.announce(word, valid, f"logits has {classes.classes} classes")


def yolo_backward(out: Sequence[Any], upstream: Any, *given: Any) -> None:
    """`given` has the saved results in place of the batch. The gradients are contiguous."""
    distances, logits, class_weights, scales, labels, quality, boxes, *settings = given
    with backend_for(zip(_YOLO_NAMES, given, strict=False)) as backend:
        call, head = LossCall(backend), yolo_head(*map(tuple, settings))
        gradients = Gradients(*[_transposed(call.ref(call.reals("out", part))) for part in out])
        targets, _ = call.targets(labels, quality, boxes)
        job, rows, classes = _read_yolo(
            call, head, targets, gradients.logits, distances, logits, class_weights
        )
        factors = call.upstream(upstream, scales, yolo.CLASS_COLUMN)
        backend.kernels.class_gradient(classes, factors, gradients.logits)
        backend.kernels.yolo_gradient(job, rows, factors, gradients)


def _transposed(ref: StridedRef) -> StridedRef:
    address, kind, image_step, row_step, column_step = ref
    return StridedRef(address, kind, image_step, column_step, row_step)


@functools.lru_cache(64)
def _validity(box_format: int, flat: int, units: int, classes: int) -> Validity:
    return Validity(box_format=box_format, flat=flat, units=units, most_label=classes - 1)


def _read_yolo(
    call: LossCall,
    head: YoloHead,
    targets: Targets,
    gradient: StridedRef | None,
    distances: Any,
    logits: Any,
    class_weights: Any,
) -> tuple[YoloArgs, Rows, ClassArgs]:
    priors, logits = head.layout.priors, call.reals("logits", logits)
    images, classes, width = logits.shape
    if width != len(priors) or not classes:
        strides = tuple(int(grid.step[0]) for grid in priors.levels)
        hint = "; transpose its last two axes" if classes == len(priors) else ""
        raise ValueError(
            f"logits must have shape (B, C, {len(priors)}), for an image_size of "
            f"{priors.image_size} and strides {strides}; got {logits.shape}{hint}"
        )
    distances, shape = call.reals("distances", distances), (images, 4 * head.bins, width)
    if distances.shape != shape:
        raise ValueError(
            f"distances must have shape {shape}, for bins={head.bins}; got {distances.shape}"
        )
    weights = call.optional("class_weights", class_weights, (classes,), "one for each class")
    cells, rows = call.backend.resident(head.points), Rows(1, images, width, 8)
    job = YoloArgs(
        _transposed(call.ref(distances)), images, width, head.bins, cells, *head.sides, targets
    )
    scores = _transposed(call.ref(logits))
    return job, rows, _sigmoids(scores, rows, classes, targets, _BCE, weights, gradient)


# SSD's loss: mine each image's hard negatives, and sum the two terms.

_MULTIBOX_NAMES = "deltas", "logits", "targets.matched", "targets.labels", "targets.deltas"


def multibox_forward(out: Sequence[Any], waits: bool, *given: Any) -> None:
    """`out` is the terms, their scales, and the column that should win at each prior."""
    terms, scales, chosen = out
    _deltas, _logits, _matched, labels, *_others = given
    with backend_for(zip(_MULTIBOX_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        job, rows = _read_multibox(call, chosen, *given)
        call.listen(waits)
        backend.kernels.multibox_mine(job)
        if word := call.total(records.MULTIBOX_TERMS, job, rows, None, terms, scales):
            classes = f"logits has {job.predictions.classes} classes"
            _announce(word, labels, classes=classes, reserved=f" (background={job.background})")


def multibox_backward(out: Sequence[Any], upstream: Any, *given: Any) -> None:
    """`given` has the saved results before the settings. The gradients are contiguous."""
    deltas, logits, matched, labels, wanted, scales, chosen, *settings = given
    with backend_for(zip(_MULTIBOX_NAMES, given, strict=False)) as backend:
        call = LossCall(backend)
        gradients = Gradients(*[call.ref(call.reals("out", part)) for part in out])
        job, rows = _read_multibox(call, chosen, deltas, logits, matched, labels, wanted, *settings)
        backend.kernels.multibox_gradient(job, rows, call.upstream(upstream, scales), gradients)


def _read_multibox(
    call: LossCall,
    chosen: Any,
    deltas: Any,
    logits: Any,
    matched: Any,
    labels: Any,
    wanted: Any,
    negatives: float,
    background: int,
    is_strict: bool,
) -> tuple[MultiBoxArgs, Rows]:
    backend, logits, deltas = (
        call.backend,
        call.reals("logits", logits),
        call.reals("deltas", deltas),
    )
    (images, width, classes), shape = (1, *logits.shape)[-3:], logits.shape[:-1]
    why = f"as logits has shape {logits.shape}"
    if deltas.shape != (*shape, 4):
        raise ValueError(f"deltas must have shape {(*shape, 4)}, {why}; got {deltas.shape}")
    if background >= classes:
        raise ValueError(f"background is column {background}, but logits has {classes} columns")
    targets = []
    for name, value in ("targets.matched", matched), ("targets.labels", labels):
        if (view := call.shaped(name, value, shape, why)).dtype.kind != "i":
            raise TypeError(f"{name} must hold signed integers; got dtype {view.dtype}")
        targets.append(call.ref(view, NUMBERS, False))
    targets.append(call.ref(call.shaped("targets.deltas", wanted, deltas.shape, why)))
    keys = backend.flat(backend.convert(backend.view("chosen", chosen), INT64))
    arrays = *targets, keys, backend.scratch((images,), INT64)
    predictions = Predictions(call.ref(logits), call.ref(deltas), classes)
    rule = np.float32(negatives), background, is_strict
    return record(MultiBoxArgs, (predictions, width, *arrays, *rule)), Rows(1, images, width, 8)


# DETR's loss: match each layer's queries with the boxes, and sum its three terms. The predictions
# have the images of the first layer, then those of the second, and so on.


def set_forward(out: Sequence[Any], waits: bool, *given: Any) -> None:
    """`out` is each layer's terms, their scales, and each query's label, quality and box."""
    terms, scales, *saved = out
    logits, predicted, boxes, labels, counts, matched, divisor, *settings = given
    batch, (*_, matcher, skips_padding) = RaggedBatch(boxes, labels, counts), settings
    named = [("logits", logits), ("predicted", predicted), ("matched", matched)]
    with batch.backend_for(named) as backend:
        call = LossCall(backend)
        targets, views = call.targets(*saved)
        job, rows, sigmoids = _read_sets(call, targets, None, logits, predicted, *settings)
        more = _divisor(call, divisor) | {"no_object_weight": job.no_object_weight}
        call.read_batch(batch, rows.images)
        call.listen(waits)

        classes = job.predictions.classes - job.softmax
        valid = _validity(
            CXCYWH, FLAT_OR_PADDING if skips_padding else ANY_FLAT, FRACTIONS, classes
        )
        slots = backend.scratch((rows.groups * rows.images * rows.width,), INT32)
        names, quality = map(backend.flat, views[:2])
        if matched is None:
            gt = _match_queries(
                call, batch, valid, job, rows, matcher, (slots, names, quality, quality)
            )
            more["boxes"] = call.ref(gt.starts, NUMBERS, False), call.ref(gt.stops, NUMBERS, False)
            matches = Matches(job, gt, NO_REF, slots, names)
        else:
            view = call.shaped("matched", matched, (rows.images, rows.width), "(B, Q)")
            if view.dtype.kind != "i":
                raise TypeError(f"matched must hold signed integers; got dtype {view.dtype}")
            gt = call.gather(batch, valid, None)
            matches = Matches(job, gt, call.ref(view, NUMBERS, False), slots, names)

        kind = records.SOFTMAX_SET_TERMS if job.softmax else records.SET_TERMS
        if word := call.total(kind, matches, rows, sigmoids, terms, scales, **more):
            fault, image, _ = faults.unpacked(word)
            if fault == faults.BAD_MATCH:
                _announce(word, matched)
            if fault == faults.NEGATIVE_SIDE:
                sides = to_host("predicted", predicted)[image :: rows.images, :, 2:]
                announce(word, value=f"{np.nanmin(sides):.3g}")
            last = ' before the column for "no object"' * job.softmax
            batch.announce(word, valid, f"logits has {classes} classes{last}")


def set_backward(out: Sequence[Any], upstream: Any, *given: Any) -> None:
    """`given` has the saved results in place of the batch. The gradients are contiguous."""
    logits, predicted, scales, labels, quality, boxes, *settings = given
    with backend_for([("logits", logits), ("predicted", predicted)]) as backend:
        call = LossCall(backend)
        of_logits, of_boxes = (call.ref(call.reals("out", part)) for part in out)
        targets, _ = call.targets(labels, quality, boxes)
        job, rows, sigmoids = _read_sets(call, targets, of_logits, logits, predicted, *settings)
        factors = call.upstream(upstream, scales, sets.CLASS_COLUMN)
        backend.kernels.row_gradient(job, rows, factors, Gradients(of_boxes, of_logits))
        if sigmoids:
            backend.kernels.class_gradient(sigmoids, factors, of_logits)


def _read_sets(
    call: LossCall,
    targets: Targets,
    gradient: StridedRef | None,
    logits: Any,
    predicted: Any,
    layers: Sequence[int],
    kind: str,
    weights: Sequence[float],
    *of_the_matching: Any,
) -> tuple[SetArgs, Rows, ClassArgs | None]:
    """`layers` is [L], or [] for one. `weights` are alpha, gamma and that of "no object"."""
    logits, predicted = call.reals("logits", logits), call.reals("predicted", predicted)
    (images, width, columns), softmax, groups = logits.shape, kind == "softmax", max([1, *layers])
    if columns <= softmax:
        wanted = 'two columns, the last for "no object"' if softmax else "one column"
        raise ValueError(f"logits must have at least {wanted}; got {columns}")
    predictions = Predictions(call.ref(logits), call.ref(predicted), columns)
    rows = Rows(groups, images // groups, width, 4 * columns if softmax else 16)
    job = SetArgs(predictions, width, rows.images, softmax, np.float32(weights[2]), targets)
    if softmax:
        return job, rows, None
    has_soft_targets = kind == "varifocal"  # Only it has the IoU for its target.
    rule = class_rule(kind, weights[0], weights[1], has_soft_targets)
    targets = targets if has_soft_targets else targets._replace(quality=NO_REF)
    return job, rows, _sigmoids(predictions.scores, rows, columns, targets, rule, NO_REF, gradient)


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
        return {"fixed_divisor": np.float32(checks.above_zero("divisor", np.asarray(view).item()))}
    return {"divisor": call.ref(view)}


def _match_queries(
    call: LossCall,
    batch: RaggedBatch,
    valid: Validity,
    job: SetArgs,
    rows: Rows,
    matcher: Sequence[float],
    buffers: tuple[Array, ...],
) -> GroundTruth:
    """`matcher` has the fields of a `Hungarian`. Each layer gets a copy of the boxes."""
    backend: Backend = call.backend
    if (copies := batch.raw.rows * rows.groups) >= CONTESTED:
        raise ValueError(
            f"the layers have {copies:,} boxes between them; the most is {CONTESTED - 1:,}"
        )
    coding = NO_TARGETS, CXCYWH, BACKGROUND, IGNORED, _NO_PRIORS.variances
    results, grid = (
        record(AssignOutputs, buffers + coding),
        PointGrid(backend.resident(_NO_PRIORS.table), 0),
    )
    sizes = rows.groups * rows.images, rows.width
    matching = AssignArgs(*sizes, NO_LISTS, grid, NO_LISTS, job.predictions, results, False)
    gt = call.gather(batch, valid, matching)
    backend.kernels.matcher_run(
        matching, gt, Hungarian(bool(matcher[0]), *map(np.float32, matcher[1:]))
    )
    return gt

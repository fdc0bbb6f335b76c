"""The jobs that are checked and timed on a GPU."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._core.types import NumPyArray, Shape
from .._inputs.devices import backend_for
from ..assign.assigner import Assigner
from ..assign.atss import ATSSAssigner
from ..assign.base import BaseAssigner
from ..assign.fcos import FCOSAssigner
from ..assign.hungarian import HungarianAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..assign.simota import SimOTAAssigner
from ..assign.soft_label import SoftLabelAssigner
from ..assign.task_aligned import TaskAlignedAssigner
from ..boxes import box_convert, box_iou
from ..decoding import decode
from ..io.annotations import stretched
from ..io.synthetic import synthetic_annotations
from ..losses import passes
from ..overlaps import box_pairs
from ..postprocess.detection import detect
from ..postprocess.postprocessor import Postprocessor
from ..priors.generators import point_grid
from ..priors.layer import PriorBox
from ..priors.presets import preset
from ..priors.prior_set import PriorSet
from ..suppression import nms
from ..views import Augmenter
from . import peers

# A loss's forward and backward pass as one call, on any kind of array.

_FOCAL = "focal", None, 2, False, -1, -2, False
_DETR = "focal", (0.25, 2, 0), (1, 2, 5, 2, 0.25, 2), True
_DTYPES = {"labels": "i8", "matched": "i4"}


def _results(like: Any, **shapes: Shape) -> Any:
    with backend_for([("logits", like)]) as backend:
        dtypes = {name: np.dtype(_DTYPES.get(name, "f4")) for name in shapes}
        return SimpleNamespace(**{n: backend.empty(tuple(shapes[n]), dtypes[n])[0] for n in shapes})


def _whole(logits: Any, predicted: Any, terms: Shape, rows: Shape, **more: Shape) -> Any:
    saved = {"scales": terms, "labels": rows, "quality": rows, "boxes": (*rows, 4)}
    gradients = {"of_logits": logits.shape, "of_boxes": predicted.shape}
    return _results(logits, terms=terms, **saved, **gradients, **more)


def yolo_step(side: int, *given: Any, out: Any = None) -> Any:
    *batch, distances, logits, upstream = given
    rows, inputs = (logits.shape[0], logits.shape[2]), (distances, logits, None)
    out = out or _whole(logits, distances, (3,), rows, matched=rows)
    saved = out.scales, out.labels, out.quality, out.boxes
    head = (side, side), (8, 16, 32), (16, 10, 10, 0.5, 6)
    passes.yolo_forward((out.terms, *saved, out.matched), False, *inputs, *batch, *head)
    passes.yolo_backward((out.of_boxes, out.of_logits), upstream, *inputs, *saved, *head)
    return out


def set_step(*given: Any, out: Any = None) -> Any:
    *batch, logits, predicted, upstream = given
    out = out or _whole(logits, predicted, upstream.shape, logits.shape[:2])
    saved, rule = (out.scales, out.labels, out.quality, out.boxes), (upstream.shape[:1], *_DETR)
    passes.set_forward((out.terms, *saved), False, logits, predicted, *batch, None, None, *rule)
    passes.set_backward((out.of_logits, out.of_boxes), upstream, logits, predicted, *saved, *rule)
    return out


def multibox_step(*given: Any, out: Any = None) -> Any:
    *inputs, upstream = given
    deltas, logits = inputs[:2]
    gradients = {"of_boxes": deltas.shape, "of_logits": logits.shape}
    out = out or _results(logits, terms=(2,), scales=(2,), labels=logits.shape[:2], **gradients)
    saved, mining = (out.scales, out.labels), (3.0, 0, True)
    passes.multibox_forward((out.terms, *saved), False, *inputs, *mining)
    passes.multibox_backward((out.of_boxes, out.of_logits), upstream, *inputs, *saved, *mining)
    return out


def focal_step(logits: Any, labels: Any, upstream: Any, out: Any = None) -> Any:
    out = out or _results(logits, total=(1,), of_logits=logits.shape)
    passes.class_forward([out.total], False, logits, labels, None, None, *_FOCAL)
    passes.class_backward([out.of_logits], upstream, logits, labels, None, None, *_FOCAL)
    return out


def giou_step(predicted: Any, target: Any, upstream: Any, out: Any = None) -> Any:
    out = out or _results(predicted, total=(1,), of_boxes=predicted.shape)
    passes.iou_forward([out.total], False, predicted, target, None, "giou")
    passes.iou_backward([out.of_boxes], upstream, predicted, target, None, "giou")
    return out


# The jobs that are checked and timed, on synthetic inputs.


class CheckJob(NamedTuple):
    """Its functions take `inputs` as arrays of one kind, on one device."""

    inputs: tuple[NumPyArray, ...]
    ours: Callable[..., Any]
    takes_out: bool = True  # Those that do can also be captured in a graph.
    peer: Callable[..., Callable[[], Any]] | None = None
    # Whether the peer's result, a tensor or a list of them, agrees with ours on the host.
    agrees: Callable[[Any, Any], bool] = lambda theirs, ours: np.allclose(
        theirs.cpu(), ours, atol=1e-3
    )


def _scattered(count: int, seed: int, largest: int = 128) -> NumPyArray:
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 800 - largest, (count, 2))
    return np.hstack([corners, corners + random.uniform(8, largest, (count, 2))]).astype("float32")


def _assignment(
    priors: PriorSet, rule: Any, boxes: NumPyArray, labels: NumPyArray, counts: NumPyArray
) -> CheckJob:
    def peer(boxes: Any, labels: Any, _: Any) -> Callable[[], Any]:
        assign = peers.assignment(boxes.new_tensor(priors.boxes), priors.variances, rule)
        images = list(zip(boxes.split(counts.tolist()), labels.split(counts.tolist()), strict=True))
        return lambda: [assign(*image) for image in images]

    def agrees(theirs: Any, ours: Any) -> bool:
        # On CUDA, torchvision lets a race decide between boxes that want one prior.
        differing = np.stack([image[0].cpu() for image in theirs]) != ours.matched
        return bool(differing.sum() <= len(boxes) // 4)

    return CheckJob(
        (boxes, labels, counts), Assigner(priors, rule=rule, invalid="skip"), True, peer, agrees
    )


def _ordinary(name: Any, rule: Any, images: int) -> CheckJob:
    priors = preset(name)
    data = stretched(synthetic_annotations(images), priors)
    return _assignment(priors, rule, data.boxes, data.labels, data.counts)


def _augmentation(images: int) -> CheckJob:
    data, augment = synthetic_annotations(images), Augmenter(300, degrees=10, normalized=True)
    ours = partial(augment, photo_sizes=data.image_sizes, seeds=np.arange(images))
    return CheckJob((data.boxes.astype("float32"), data.labels, data.counts), ours, False)


def _crowded(images: int, boxes: int) -> CheckJob:
    batch = _scattered(images * boxes, 0, 48), np.ones(images * boxes, "int64")
    return _assignment(preset("retinanet"), "retinanet", *batch, np.full(images, boxes))


def _matching(
    kind: Callable[..., BaseAssigner], predicts: bool, images: int, side: int
) -> CheckJob:
    """Predictions are like an untrained model's: low scores, and a box around each point."""
    random, priors = np.random.default_rng(0), point_grid(side, (8, 16, 32), scale=8)
    data = stretched(synthetic_annotations(images), priors)
    inputs = [data.boxes, data.labels % 80, data.counts]
    if predicts:
        shape = images, 300 if kind is HungarianAssigner else len(priors)
        around = priors.boxes[np.linspace(0, len(priors) - 1, shape[1]).astype(int)]
        predicted = around + 4 * random.standard_normal((*shape, 4), "float32")
        scores = random.random((*shape, 80), "float32") / 50
        inputs += [
            scores - 4 if kind is HungarianAssigner else scores,
            predicted,
        ]  # It takes logits.
    layout = {"box_format": "xyxy"} if kind is HungarianAssigner else {"priors": priors}
    assigner = kind(**layout, coding="corners", invalid="skip")

    def ours(*given: Any, out: Any = None) -> Any:
        predictions = dict(zip(("scores", "predicted"), given[3:], strict=False))
        return assigner(*given[:3], **predictions, out=out)

    return CheckJob(tuple(inputs), ours)


def _iou(rows: int, columns: int) -> CheckJob:
    return CheckJob((_scattered(rows, 0), _scattered(columns, 1)), box_iou, True, peers.box_iou)


def _rotated(count: int, seed: int) -> NumPyArray:
    angles = np.random.default_rng(seed).uniform(-90, 90, (count, 1)).astype("float32")
    return np.hstack([box_convert(_scattered(count, seed), "xyxy", "cxcywh"), angles])


def _rotated_iou(rows: int, columns: int) -> CheckJob:
    return CheckJob((_rotated(rows, 0), _rotated(columns, 1)), partial(box_iou, angle="degrees-cw"))


def _rotated_nms(count: int) -> CheckJob:
    inputs = _rotated(count, 0), np.random.default_rng(0).permutation(count).astype("float32")
    return CheckJob(inputs, partial(nms, iou_threshold=0.5, angle="degrees-cw"), False)


def _pairs(count: int) -> CheckJob:
    return CheckJob((_scattered(count, 0, 16), _scattered(count, 1, 16)), box_pairs, False)


def _priors(cells: int) -> CheckJob:
    layer = PriorBox(30, 60, 2, image_size=8 * cells)

    def ours(buffer: Any, out: Any = None) -> Any:
        return layer.generate(cells, out=buffer)

    return CheckJob((np.zeros(layer.output_shape(cells), "float32"),), ours)


def _head(priors: PriorSet, images: int) -> tuple[NumPyArray, NumPyArray]:
    """Deltas, and probabilities in which the background usually wins."""
    random = np.random.default_rng(0)
    scores = np.exp(1.5 * random.standard_normal((images, len(priors), 81), "float32"))
    scores[..., 0] *= 8000
    deltas = random.standard_normal((images, len(priors), 4), "float32")
    return deltas, scores / scores.sum(axis=-1, keepdims=True)


def _decode(images: int) -> CheckJob:
    priors = preset("ssd300-torchvision")

    def peer(deltas: Any) -> Callable[[], Any]:
        return peers.decode(deltas.new_tensor(priors.boxes), deltas)

    return CheckJob(_head(priors, images)[:1], partial(decode, priors), True, peer)


def _nms(count: int) -> CheckJob:
    scores = np.random.default_rng(0).permutation(count).astype("float32")

    def agrees(theirs: Any, ours: Any) -> bool:
        # On CUDA its IoU is fused, and so may round across the threshold.
        return len(np.setxor1d(theirs.cpu(), ours)) <= count // 1000

    calls = partial(nms, iou_threshold=0.5), False, partial(peers.nms, threshold=0.5)
    return CheckJob((_scattered(count, 0), scores), *calls, agrees)


def _detect(images: int) -> CheckJob:
    priors = preset("ssd300-torchvision")

    def peer(deltas: Any, scores: Any) -> Callable[[], Any]:
        return peers.detect(deltas.new_tensor(priors.boxes), deltas, scores)

    def agrees(theirs: Any, ours: Any) -> bool:
        scores, boxes = (
            np.concatenate([image[part].cpu() for image in theirs]) for part in ("scores", "boxes")
        )
        return np.array_equal(scores, ours.scores) and np.allclose(boxes, ours.boxes, atol=1e-3)

    return CheckJob(
        _head(priors, images), partial(detect, priors, background=0), False, peer, agrees
    )


def _yolov8(images: int, side: int) -> CheckJob:
    """One point in fifty sees one of ten objects."""
    random, post = np.random.default_rng(0), Postprocessor("yolov8", side)
    rows = random.random((images, len(point_grid(side, (8, 16, 32))), 84), "float32") / 50
    rows[..., :4] = random.uniform(0.1, 0.5, (10, 4))[np.arange(rows.shape[1]) // 50 % 10] * side
    rows[..., :4] += random.standard_normal((*rows.shape[:2], 4), "float32")
    rows[:, ::50, 4] = random.uniform(0.3, 1, rows[:, ::50, 4].shape)
    return CheckJob((rows.transpose(0, 2, 1).copy(),), partial(post, photo_size=(480, 640)), False)


def _logits(*shape: int) -> NumPyArray:
    return np.random.default_rng(0).standard_normal(shape, "float32") - 5


def _yolo_loss(images: int, side: int) -> CheckJob:
    priors = point_grid(side, (8, 16, 32))
    data = stretched(synthetic_annotations(images), priors)
    outputs = [_logits(images, columns, len(priors)) for columns in (64, 80)]
    inputs = data.boxes, data.labels % 80, data.counts, *outputs, np.ones(3, "float32")
    return CheckJob(inputs, partial(yolo_step, side))


def _set_loss(layers: int, images: int, queries: int) -> CheckJob:
    data, shape = (
        stretched(synthetic_annotations(images), preset("ssd300")),
        (layers * images, queries),
    )
    batch = box_convert(data.boxes, "xyxy", "cxcywh"), data.labels % 80, data.counts
    outputs = _logits(*shape, 80), np.random.default_rng(0).random((*shape, 4), "float32")
    return CheckJob((*batch, *outputs, np.ones((layers, 3), "float32")), set_step)


def _multibox_loss(images: int, classes: int) -> CheckJob:
    priors = preset("ssd300")
    data = stretched(synthetic_annotations(images), priors)
    targets = vars(Assigner(priors)(data.boxes, data.labels, data.counts)).values()
    outputs = _logits(images, len(priors), 4) + 5, _logits(images, len(priors), classes)
    return CheckJob((*outputs, *targets, np.ones(2, "float32")), multibox_step)


def _focal_loss(images: int, priors: int) -> CheckJob:
    labels = np.full((images, priors), -1)
    labels[:, ::100], labels[:, 1::100] = 7, -2
    return CheckJob((_logits(images, priors, 80), labels, np.ones(1, "float32")), focal_step)


def _giou_loss(pairs: int) -> CheckJob:
    inputs = _scattered(pairs, 0, 700), _scattered(pairs, 1, 700), np.ones(1, "float32")
    return CheckJob(inputs, giou_step)


_MATCHERS = {
    "task-aligned": (TaskAlignedAssigner, True),
    "Hungarian": (HungarianAssigner, True),
    "SimOTA": (SimOTAAssigner, True),
    "soft-label": (SoftLabelAssigner, True),
    "ATSS": (ATSSAssigner, False),
    "FCOS": (FCOSAssigner, False),
    "max-IoU": (MaxIoUAssigner, False),
}
# A title, what makes the job, its sizes, and its sizes under --small.
JOBS: list[tuple[str, Callable[..., CheckJob], tuple[int, ...], tuple[int, ...]]] = [
    ("assign, SSD300 x {}", partial(_ordinary, "ssd300", "ssd"), (64,), (2,)),
    ("assign, RetinaNet x {}", partial(_ordinary, "retinanet", "retinanet"), (256,), (1,)),
    ("assign, RetinaNet, {} x {:,} boxes", _crowded, (4, 1000), (1, 40)),
    ("augment, {} images", _augmentation, (64,), (8,)),
    ("box_iou, {:,} x {:,}", _iou, (10_000, 20_000), (40, 1100)),
    ("rotated box_iou, {:,} x {:,}", _rotated_iou, (2000, 20_000), (20, 300)),
    ("rotated nms, {:,} boxes", _rotated_nms, (5000,), (300,)),
    ("box_pairs, {0:,} x {0:,}", _pairs, (100_000,), (1100,)),
    ("priors, a {0} x {0} map", _priors, (4096,), (33,)),
    ("decode, SSD300 x {}", _decode, (64,), (2,)),
    ("nms, {:,} boxes", _nms, (5000,), (1100,)),
    ("detect, SSD300 x {}", _detect, (32,), (1,)),
    ("yolov8, {} images of {} px", _yolov8, (32, 640), (2, 128)),
    *[
        (name + ", {} images of {} px", partial(_matching, *kind), (16, 640), (2, 64))
        for name, kind in _MATCHERS.items()
    ],
    # Each with its backward pass.
    ("YOLO's loss, {} images of {} px", _yolo_loss, (16, 640), (2, 64)),
    ("DETR's loss, {} layers x {} images x {} queries", _set_loss, (6, 8, 300), (2, 2, 30)),
    ("SSD's loss, {} x 8,732 priors x {} classes", _multibox_loss, (32, 81), (1, 12)),
    ("focal loss, {} x {:,} priors", _focal_loss, (8, 120_087), (2, 110)),
    ("GIoU loss, {:,} pairs", _giou_loss, (100_000,), (300,)),
]

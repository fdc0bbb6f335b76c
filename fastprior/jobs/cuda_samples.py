"""Tiny calls that between them launch every CUDA kernel, so that each is compiled and cached."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .._inputs.backend import Backend
from ..assign.assigner import Assigner, best_ious
from ..assign.atss import ATSSAssigner
from ..assign.fcos import FCOSAssigner
from ..assign.hungarian import HungarianAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..assign.simota import SimOTAAssigner
from ..assign.task_aligned import TaskAlignedAssigner
from ..boxes import box_area, box_convert, box_iou, offsets_from_counts
from ..decoding import decode, decode_points
from ..losses import passes
from ..overlaps import box_pairs
from ..postprocess.detection import detect
from ..postprocess.postprocessor import Postprocessor
from ..priors.generators import point_grid
from ..priors.layer import PriorBox
from ..suppression import merge_boxes, nms, soft_nms
from ..tiling import Tiling
from ..views import Augmenter, transform_boxes

_BOXES = [[0, 0, 1, 1], [0, 0, 2, 2]]


def _priors(backend: Backend, boxes: NumPyArray) -> None:
    for dialect in ("opencv", "paddle"):
        layer = PriorBox(1, image_size=1, dialect=dialect)
        layer.generate(1, out=backend.result(np.empty(layer.output_shape(1), boxes.dtype)))


def _boxes(backend: Backend, boxes: NumPyArray) -> None:
    given = backend.result(boxes)
    box_iou(given, given)
    box_area(backend.result(boxes.astype(np.float16) if boxes.itemsize == 4 else boxes.astype(int)))
    box_iou(given, given, aligned=True)
    for out_fmt in ("xywh", "xyxyxyxy"):
        box_convert(given, "xyxy", out_fmt)
    offsets_from_counts(backend.result(np.ones(1, np.int16)))


def _overlaps(backend: Backend, boxes: NumPyArray) -> None:
    given, scores = backend.result(boxes), backend.result(boxes[:, 0])
    for aligned in (False, True):
        box_iou(given, given, metric="giou", aligned=aligned)
    box_convert(given, "xyxy", "xyxyxyxy")
    apart = boxes[:1] + np.arange(1200, dtype=boxes.dtype)[:, None]  # More than one block sorts.
    box_pairs(backend.result(apart))
    merge_boxes(given, scores, 0.5)


def _assignment(backend: Backend, boxes: NumPyArray) -> None:
    given = backend.result(boxes)
    for rule in ("caffe", "ssd"):
        assigner = Assigner(boxes, variances=1, rule=rule)
        for kind in (np.int32, np.int64):
            labels = backend.result(np.ones(2, kind))
            assigner(given, labels)
            assigner.sparse(given, labels)
    # Unusual dtypes are converted first.
    assigner(*(backend.result(np.array(part, np.int16)) for part in (boxes, [1, 1], [2])))
    best_ious(assigner, backend, boxes)


def _augmentation(backend: Backend, boxes: NumPyArray) -> None:
    Augmenter(1)(backend.result(boxes), photo_sizes=2, seeds=0)
    transform_boxes(backend.result(boxes), np.eye(2, 3), 1)


def _tiling(_: Backend, boxes: NumPyArray) -> None:
    """It runs on the host, wherever the boxes lie."""
    tiling = Tiling((2, 3), 2)
    parts = tiling.split(boxes)
    tiling.join(parts.boxes, parts.visible, parts.counts)


def _inference(backend: Backend, boxes: NumPyArray) -> None:
    given = backend.result(boxes)
    decode(boxes, given, variances=1)
    decode_points(boxes, given, variances=1)
    detect(boxes, given, backend.result(boxes / 2), variances=1, background=None)
    many = np.tile(boxes, (600, 1))  # More than one block sorts.
    nms(backend.result(many), backend.result(many[:, 0]), 0.5)
    nms(given, backend.result(boxes[:, 0]), 0.5, metric="diou")


def _postprocessing(backend: Backend, boxes: NumPyArray) -> None:
    Postprocessor("yolov8", 32, multi_label=True)(backend.result(np.zeros((1, 6, 21), boxes.dtype)))
    rows, prototypes = np.array([[9, 9, 30, 30, 0.9, 0, 1]]), np.ones((1, 8, 8))
    Postprocessor("yolo-end2end-seg", 32, prototypes=1)([*map(backend.result, (rows, prototypes))])
    Postprocessor("yolo-end2end-obb", 32, iou_threshold=0.5, classes=1)(backend.result(rows))
    Postprocessor("detr", 32)([backend.result(np.zeros((1, width))) for width in (2, 4)])
    soft_nms(backend.result(boxes), backend.result(boxes[:, 0]))


def _assigners(backend: Backend, _: NumPyArray) -> None:
    """They compute in float32 whatever they are given, and soft labels have SimOTA's kernels."""
    priors = point_grid(16, [8])
    boxes = backend.result(np.array(priors))
    for plain in (ATSSAssigner(priors), FCOSAssigner(priors), MaxIoUAssigner(priors)):
        plain(boxes, None)
    ATSSAssigner(priors, ignore_iof=0.5)(boxes, None, regions=boxes)
    plain.sparse(boxes, None)
    scores = backend.result(np.zeros_like(priors.boxes))
    for reading in (HungarianAssigner(), SimOTAAssigner(priors), TaskAlignedAssigner(priors)):
        reading(boxes, None, scores=scores, predicted=boxes)


def _losses(backend: Backend, _: NumPyArray) -> None:
    """One variant of each serves every dtype. Four points, or four queries, have four columns."""

    def ones(*shape: int, dtype: str = "f4") -> Any:
        return backend.result(np.ones(shape, dtype))

    outputs, terms, gradients = ones(1, 4, 4), ones(3), (ones(1, 4, 4), ones(1, 4, 4))
    batch = ones(1, 4), ones(1, dtype="i8"), None
    saved = ones(3), ones(1, 4, dtype="i8"), ones(1, 4), ones(1, 4, 4)

    bce = "bce", None, 2, False, -1, -2, False
    passes.class_forward([ones(1)], False, outputs, saved[1], None, None, *bce)
    passes.iou_forward([ones(1)], False, outputs, outputs, None, "giou")
    passes.iou_backward(gradients[:1], ones(1), outputs, outputs, None, "giou")

    given, head = (outputs, outputs, None), ((16, 16), (8,), (1, 1, 1, 1, 1))
    passes.yolo_forward((terms, *saved, ones(1, 4, dtype="i4")), False, *given, *batch, *head)
    passes.yolo_backward(gradients, terms, *given, *saved, *head)

    rule = (), "focal", (0.25, 2, 0), (1, 2, 5, 2, 0.25, 2), True
    passes.set_forward((terms, *saved), False, outputs, outputs, *batch, None, None, *rule)
    passes.set_backward(gradients, terms, outputs, outputs, *saved, *rule)

    ssd, mining = (outputs, outputs, saved[1], saved[1], outputs), (3.0, 0, True)
    kept = ones(2), ones(1, 4, dtype="i8")
    passes.multibox_forward((ones(2), *kept), False, *ssd, *mining)
    passes.multibox_backward(gradients, ones(2), *ssd, *kept, *mining)


_CALLS: dict[str, Callable[[Backend, NumPyArray], None]] = {
    "priors": _priors,
    "boxes": _boxes,
    "overlaps": _overlaps,
    "assignment": _assignment,
    "augmentation": _augmentation,
    "tiling": _tiling,
    "inference": _inference,
    "postprocessing": _postprocessing,
    "assigners": _assigners,
    "losses": _losses,
}


def launch_all(job: str, backend: Backend, dtype: Any) -> None:
    with backend:
        _CALLS[job](backend, np.array(_BOXES, dtype))

"""Tiny calls that between them launch every kernel, so that each is compiled and cached."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .._inputs.backend import Backend
from ..assign.assigner import Assigner, best_ious
from ..boxes import box_area, box_convert, box_iou, offsets_from_counts
from ..cpu.suppression_grid import kept_rows, survivors
from ..decoding import decode, decode_points
from ..overlaps import box_pairs
from ..postprocess.detection import detect
from ..postprocess.postprocessor import Postprocessor
from ..priors.layer import PriorBox
from ..priors.presets import preset
from ..suppression import merge_boxes, nms, soft_nms
from .fitting import search_shapes

_BOXES = [[0, 0, 1, 1], [0, 0, 2, 2]]


def _priors(backend: Backend, boxes: NumPyArray) -> None:
    levels = preset("ssd300").levels
    if backend.is_host:
        search_shapes(boxes, levels, 1, None, 0, lambda done, total: None)
    for dialect in ("opencv", "paddle"):
        layer = PriorBox(1, image_size=1, dialect=dialect)
        layer.generate(1, out=backend.result(np.empty(layer.output_shape(1), boxes.dtype)))


def _boxes(backend: Backend, boxes: NumPyArray) -> None:
    given = backend.result(boxes)
    box_iou(given, given)
    box_area(backend.result(boxes.astype(np.float16) if boxes.itemsize == 4 else boxes.astype(int)))
    box_convert(given, "xyxy", "xywh")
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
    if backend.is_host:  # For large sets of priors, and for crowded images.
        preset("retinanet")
        Assigner(boxes, variances=1, rule="caffe")(np.tile(boxes, (100, 1)))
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


def _inference(backend: Backend, boxes: NumPyArray) -> None:
    given = backend.result(boxes)
    decode(boxes, given, variances=1)
    decode_points(boxes, given, variances=1)
    detect(boxes, given, backend.result(boxes / 2), variances=1, background=None)
    many = np.tile(boxes, (600, 1))  # More than one block sorts.
    nms(backend.result(many), backend.result(many[:, 0]), 0.5)
    kept_rows(boxes, np.arange(2), np.arange(2), boxes.dtype.type(0.5), 2)  # where many are kept
    survivors(boxes, np.empty(0, np.int64), boxes.dtype.type(0.5))  # for uneven or crowded boxes


def _postprocessing(backend: Backend, boxes: NumPyArray) -> None:
    Postprocessor("yolov8", 32, multi_label=True)(backend.result(np.zeros((1, 6, 21), boxes.dtype)))
    if backend.is_host:  # A crowd
        Postprocessor("mediapipe-face", 288)([np.zeros((1, 4536, width)) for width in (16, 1)])
    rows, prototypes = np.array([[9, 9, 30, 30, 0.9, 0, 1]]), np.ones((1, 8, 8))
    Postprocessor("yolo-end2end-seg", 32, prototypes=1)([*map(backend.result, (rows, prototypes))])
    Postprocessor("yolo-end2end-obb", 32, iou_threshold=0.5, classes=1)(backend.result(rows))
    Postprocessor("detr", 32)([backend.result(np.zeros((1, width))) for width in (2, 4)])
    soft_nms(backend.result(boxes), backend.result(boxes[:, 0]))


JOBS: dict[str, Callable[[Backend, NumPyArray], None]] = {
    "priors": _priors,
    "boxes": _boxes,
    "overlaps": _overlaps,
    "assignment": _assignment,
    "inference": _inference,
    "postprocessing": _postprocessing,
}


def warm(job: str, backend: Backend, dtype: Any) -> None:
    with backend:
        JOBS[job](backend, np.array(_BOXES, dtype))

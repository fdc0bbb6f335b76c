"""The families that a Postprocessor knows by name, each with its own code's defaults."""

import math
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from .._core.boxes import MOST_LOG
from .._util import checks
from ..priors.generators import YOLOV5_ANCHORS
from ..priors.presets import PRESETS, PresetName
from .family import Column, Family, Output

FamilyName: TypeAlias = Literal[
    "yolov8",
    "yolov8-raw",
    "yolov5",
    "yolov5-raw",
    "yolox",
    "scrfd",
    "yunet",
    "mediapipe-face",
    "mediapipe-face-full",
    "mediapipe-palm",
    "tf-ssd",
    "efficientdet",
    "retinanet",
    "fcos",
    "retinaface",
    "faceboxes",
    "ssd300",
    "ssd512",
    "mobilenet-ssd",
    "ssd300-torchvision",
    "ssdlite320",
    "yolov8-pose",
    "yolov8-seg",
    "yolov8-obb",
    "yolo26-raw",
    "yolo-end2end",
    "yolo-end2end-pose",
    "yolo-end2end-seg",
    "yolo-end2end-obb",
    "rt-detr-ultralytics",
    "detr",
    "rt-detr",
    "d-fine",
    "rf-detr",
    "deformable-detr",
    "conditional-detr",
    "yolov5-seg",
    "yolov7-end2end",
    "yolo-nas",
    "rt-detr-ultralytics-raw",
]


def _apart(*columns: Column, per_level: bool = False) -> list[Output]:
    return [Output([column], per_level=per_level) for column in columns]


def _as_detect(name: PresetName) -> Family:
    return Family(
        _apart("box", "scores"), "deltas", PRESETS[name].side, priors=name,
        log_sides=(-math.inf, MOST_LOG), background=True, score_threshold=0.01, multi_label=True,
        top_k=400, top_k_of="class", iou_threshold=0.45, max_detections=200, clip="before",
    )  # fmt: skip


def _with(family: Family, column: Column, **settings: Any) -> Family:
    """A YOLO for another task, whose columns come last."""
    (output,) = family.outputs
    outputs = [replace(output, columns=[*output.columns, column])]
    outputs += [Output(["prototypes"], "BCHW")] * (column == "coefficients")
    return replace(family, outputs=outputs, **settings)


# fmt: off
_STRIDES = (8, 16, 32)
_WITH_OBJECTNESS: list[Column] = ["box", "objectness", "scores"]
_YOLOV8 = Family(
    [Output(["box", "scores"], "BCN")], "cxcywh", 640, strides=_STRIDES,
    score_threshold=0.25, top_k=30_000, iou_threshold=0.7, class_shift=7680, max_detections=300,
    resize="center", clip="after",
)
_YOLOV5 = replace(
    _YOLOV8, outputs=[Output(_WITH_OBJECTNESS)], anchors=YOLOV5_ANCHORS, iou_threshold=0.45,
    resize="center-unrounded",
)
_MEDIAPIPE = Family(
    [Output(["box", "points"]), Output(["scores"])], "offsets", 128, strides=(8, 16),
    per_cell=(2, 6), points=6, classes=1, logits=True, score_threshold=0.5, inclusive=True,
    iou_threshold=0.3, weighted=True, resize="center-unrounded",
)
_RETINANET = Family(
    _apart("box", "scores"), "deltas", 800, priors="retinanet", log_sides=(-math.inf, MOST_LOG),
    logits=True, score_threshold=0.05, multi_label=True, top_k=1000, top_k_of="level",
    iou_threshold=0.5, max_detections=300, clip="before",
)
_YOLOV8_RAW = replace(
    _YOLOV8, outputs=[Output(["box", "scores"], "BCHW")], coding="distances", bins=16, logits=True
)
_END_TO_END = Family(
    [Output(["box", "scores", "label"])], "xyxy", 640, score_threshold=0.25, iou_threshold=None,
    max_detections=300, resize="center", clip="after",
)
_ULTRALYTICS_RT_DETR = replace(
    _END_TO_END, coding="cxcywh", normalized=True, resize="stretch", clip="never"
)
_POSE = {"points": 17, "visibility": True, "clip_points": True}
_RT_DETR = Family(
    _apart("scores", "box"), "cxcywh", 640, normalized=True, logits=True, score_threshold=0.5,
    multi_label=True, iou_threshold=None,
)
_DEFORMABLE_DETR = replace(_RT_DETR, image_size=800, dynamic=True, top_k=100)

FAMILIES: dict[FamilyName, Family] = {
    "yolov8": _YOLOV8,
    "yolov8-raw": _YOLOV8_RAW,
    "yolov5": _YOLOV5,
    "yolov5-raw": replace(
        _YOLOV5, outputs=[Output(_WITH_OBJECTNESS, "BCHW")], coding="yolov5", logits=True
    ),
    "yolox": Family(
        [Output(_WITH_OBJECTNESS)], "deltas", 640, strides=_STRIDES, offset=0,
        score_threshold=0.3, inclusive=True, iou_threshold=0.45, resize="corner",
    ),
    "scrfd": Family(
        _apart("scores", "box", "points", per_level=True), "distances", 640, strides=_STRIDES,
        offset=0, per_cell=2, points=5, classes=1, score_threshold=0.5, inclusive=True,
        iou_threshold=0.4, overlap="plus-one", resize="corner-by-height",
    ),
    "yunet": Family(
        _apart("scores", "objectness", "box", "points", per_level=True), "deltas", 640,
        strides=_STRIDES, offset=0, points=5, classes=1, root=True, score_threshold=0.6,
        top_k=5000, iou_threshold=0.3, overlap="whole", resize="none",
    ),
    "mediapipe-face": _MEDIAPIPE,
    "mediapipe-face-full": replace(
        _MEDIAPIPE, image_size=192, strides=[4], per_cell=1, score_threshold=0.6
    ),
    "mediapipe-palm": replace(_MEDIAPIPE, image_size=192, points=7),
    "tf-ssd": Family(
        _apart("box", "scores"), "deltas", 300, priors="tf-ssd", y_first=True, background=True,
        score_threshold=0.3, inclusive=True, iou_threshold=0.6, agnostic=True, max_detections=10,
    ),
    "efficientdet": Family(
        _apart("box", "scores"), "deltas", 512, priors="efficientdet", y_first=True, logits=True,
        score_threshold=0, inclusive=True, multi_label=True, top_k=5000, iou_threshold=0.5,
        max_detections=100, resize="corner", clip="before",
    ),
    "retinanet": _RETINANET,
    "fcos": replace(
        _RETINANET, outputs=_apart("box", "scores", "objectness"), coding="distances",
        priors="fcos", root=True, score_threshold=0.2, iou_threshold=0.6, max_detections=100,
    ),
    "retinaface": replace(
        _as_detect("retinaface"), outputs=_apart("box", "scores", "points"), points=5, classes=1
    ),
    "faceboxes": replace(_as_detect("faceboxes"), classes=1),
    "ssd300": _as_detect("ssd300"),
    "ssd512": _as_detect("ssd512"),
    "mobilenet-ssd": _as_detect("mobilenet-ssd"),
    "ssd300-torchvision": _as_detect("ssd300-torchvision"),
    "ssdlite320": _as_detect("ssdlite320"),
    "yolov8-pose": _with(_YOLOV8, "points", **_POSE),
    "yolov8-seg": _with(_YOLOV8, "coefficients", prototypes=32),
    "yolov8-obb": _with(_YOLOV8, "angle", image_size=1024, clip="never"),
    "yolo26-raw": replace(_YOLOV8_RAW, bins=1),
    "yolo-end2end": _END_TO_END,
    "yolo-end2end-pose": _with(_END_TO_END, "points", **_POSE),
    "yolo-end2end-seg": _with(_END_TO_END, "coefficients", prototypes=32),
    "yolo-end2end-obb": _with(_END_TO_END, "angle", coding="cxcywh", image_size=1024, clip="never"),
    "rt-detr-ultralytics": _ULTRALYTICS_RT_DETR,
    "detr": replace(
        _RT_DETR, image_size=800, dynamic=True, logits=False, softmax=True, background="last",
        multi_label=False,
    ),
    "rt-detr": _RT_DETR,
    "d-fine": _RT_DETR,
    "rf-detr": replace(_RT_DETR, dynamic=True),  # Each of its variants has another size.
    "deformable-detr": _DEFORMABLE_DETR,
    "conditional-detr": _DEFORMABLE_DETR,
    "yolov5-seg": _with(_YOLOV5, "coefficients", prototypes=32),
    "yolov7-end2end": replace(
        _END_TO_END, outputs=[Output(["image", "box", "label", "scores"])],
        resize="center-unrounded",
    ),
    "yolo-nas": replace(
        _YOLOV8, outputs=_apart("box", "scores"), coding="xyxy", strides=None, class_shift=0
    ),
    "rt-detr-ultralytics-raw": replace(_ULTRALYTICS_RT_DETR, outputs=[Output(["box", "scores"])]),
}
# fmt: on


def named_row(argument: str, given: Any) -> tuple[str, Family]:
    """From a name or a Family: what errors call it, and its row."""
    if isinstance(given, Family):
        return "this family", given
    return given, FAMILIES[checks.choice(argument, given, FAMILIES)]


def postprocessor_names() -> list[FamilyName]:
    """The names that `Postprocessor` takes.

    >>> postprocessor_names()[:2]
    ['yolov8', 'yolov8-raw']
    """
    return list(FAMILIES)

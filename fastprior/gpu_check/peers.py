"""The same jobs in torchvision, called as its users call them, on the device of their tensors.

Each builder does its set-up, then returns the call to time.
"""

import importlib
import types
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock


def _torchvision(module: str) -> Any:
    return importlib.import_module(f"torchvision.{module}")


def assignment(
    anchors: Any,
    variances: Sequence[float],
    rule: str = "ssd",
    positive: float = 0.5,
    negative: float | None = 0.4,
) -> Callable[[Any, Any], tuple[Any, Any, Any]]:
    """For one image: `matched` and `labels` for all priors, and deltas for the positive ones."""
    tools, box_iou = _torchvision("models.detection._utils"), _torchvision("ops").box_iou
    coder = tools.BoxCoder(tuple(1 / variance for variance in variances))
    if rule == "ssd":
        matcher = tools.SSDMatcher(positive)
    else:
        matcher = tools.Matcher(positive, negative, allow_low_quality_matches=True)

    def assign_image(boxes: Any, labels: Any) -> tuple[Any, Any, Any]:
        classes = labels.new_zeros(len(anchors))
        if not len(boxes):
            return classes.long() - 1, classes, boxes
        matched = matcher(box_iou(boxes, anchors))
        positives = (matched >= 0).nonzero()[:, 0]
        rows = matched[positives]
        classes[positives] = labels[rows]
        return matched, classes, coder.encode_single(boxes[rows], anchors[positives])

    return assign_image


def box_iou(boxes1: Any, boxes2: Any) -> Callable[[], Any]:
    function = _torchvision("ops").box_iou
    return lambda: function(boxes1, boxes2)


def nms(boxes: Any, scores: Any, threshold: float) -> Callable[[], Any]:
    function = _torchvision("ops").nms
    return lambda: function(boxes, scores, threshold)


def decode(anchors: Any, deltas: Any) -> Callable[[], Any]:
    coder = _torchvision("models.detection._utils").BoxCoder((10.0, 10.0, 5.0, 5.0))
    return lambda: coder.decode(deltas.flatten(0, 1), [anchors] * len(deltas)).view(deltas.shape)


def detect(anchors: Any, deltas: Any, scores: Any) -> Callable[[], Any]:
    """SSD300's postprocess_detections with the class's defaults, less its softmax."""
    ssd = _torchvision("models.detection.ssd")
    model = types.SimpleNamespace(
        box_coder=ssd.det_utils.BoxCoder((10.0, 10.0, 5.0, 5.0)),
        score_thresh=0.01,
        nms_thresh=0.45,
        topk_candidates=400,
        detections_per_img=200,
    )
    head = {"bbox_regression": deltas, "cls_logits": scores}
    per_image = [anchors] * len(deltas), [(300, 300)] * len(deltas)

    def call() -> Any:
        with mock.patch.object(ssd.F, "softmax", lambda scores, dim: scores):
            return ssd.SSD.postprocess_detections(model, head, *per_image)

    return call

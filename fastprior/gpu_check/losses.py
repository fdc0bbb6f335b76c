"""A loss's forward and backward pass as one call, on any kind of array."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .._backends.choose import backend_for
from .._core.types import Shape
from ..losses import passes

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

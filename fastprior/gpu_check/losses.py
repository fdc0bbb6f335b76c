"""A loss's forward and backward pass as one call, on any kind of array."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .._backends.choose import backend_for
from .._core.types import Shape
from .._inputs.batch import RaggedBatch
from .._losses.call import Saved
from .._losses.classes import ClassInputs, class_backward, class_forward, class_rule
from .._losses.pairs import PairInputs, pair_backward, pair_forward
from .._losses.sets import SetInputs, SetRule, set_backward, set_forward
from .._losses.yolo import YoloHead, YoloInputs, yolo_backward, yolo_forward
from ..assign.base import rule_of
from ..assign.hungarian import HungarianAssigner

_FOCAL = class_rule("focal", None, 2, False)
_SET_RULE = SetRule(_FOCAL, 0, rule_of(HungarianAssigner())[0])
_DTYPES = {"labels": "i8", "matched": "i4"}


def _results(like: Any, **shapes: Shape) -> Any:
    with backend_for([("logits", like)]) as backend:
        dtypes = {name: np.dtype(_DTYPES.get(name, "f4")) for name in shapes}
        return SimpleNamespace(**{n: backend.empty(tuple(shapes[n]), dtypes[n])[0] for n in shapes})


def _whole(logits: Any, predicted: Any, terms: Shape, rows: Shape, **more: Shape) -> Any:
    saved = {"scales": terms, "labels": rows, "quality": rows, "boxes": (*rows, 4)}
    gradients = {"of_logits": logits.shape, "of_boxes": predicted.shape}
    return _results(logits, terms=terms, **saved, **gradients, **more)


def yolo_step(head: YoloHead, *given: Any, out: Any = None) -> Any:
    *batch, distances, logits, upstream = given
    rows, inputs = (logits.shape[0], logits.shape[2]), YoloInputs(distances, logits, None)
    out = out or _whole(logits, distances, (3,), rows, matched=rows)
    saved = Saved(out.scales, out.labels, out.quality, out.boxes)
    yolo_forward(inputs, RaggedBatch(*batch), head, out.terms, saved, out.matched)
    yolo_backward(inputs, head, saved, upstream, out.of_boxes, out.of_logits)
    return out


def set_step(*given: Any, out: Any = None) -> Any:
    *batch, logits, predicted, upstream = given
    inputs = SetInputs(logits, predicted)
    out = out or _whole(logits, predicted, upstream.shape, logits.shape[:2])
    saved = Saved(out.scales, out.labels, out.quality, out.boxes)
    set_forward(inputs, RaggedBatch(*batch), _SET_RULE, None, None, out.terms, saved)
    set_backward(inputs, _SET_RULE, saved, upstream, out.of_logits, out.of_boxes)
    return out


def focal_step(logits: Any, labels: Any, upstream: Any, out: Any = None) -> Any:
    inputs = ClassInputs(logits, labels, None, None)
    out = out or _results(logits, total=(1,), of_logits=logits.shape)
    class_forward(inputs, _FOCAL, (-1, -2), out.total)
    class_backward(inputs, _FOCAL, (-1, -2), upstream, out.of_logits)
    return out


def giou_step(predicted: Any, target: Any, upstream: Any, out: Any = None) -> Any:
    inputs = PairInputs(predicted, target, None)
    out = out or _results(predicted, total=(1,), of_boxes=predicted.shape)
    pair_forward(inputs, "giou", out.total)
    pair_backward(inputs, "giou", upstream, out.of_boxes)
    return out

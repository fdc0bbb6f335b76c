"""Tiny calls that launch every kernel of the losses, without PyTorch."""

from typing import Any

import numpy as np

from .._backends.base import Backend
from .._inputs.batch import RaggedBatch
from .._losses.call import Saved
from .._losses.classes import class_rule
from .._losses.pairs import PairInputs, pair_backward, pair_forward
from .._losses.sets import SetInputs, SetRule, set_backward, set_forward
from .._losses.yolo import YoloInputs, yolo_backward, yolo_forward, yolo_head
from ..assign.base import rule_of
from ..assign.hungarian import HungarianAssigner


def warm_losses(backend: Backend) -> None:
    """One variant of each serves every dtype. Four points, or four queries, have four columns."""

    def ones(*shape: int, dtype: str = "f4") -> Any:
        return backend.result(np.ones(shape, dtype))

    with backend:
        outputs, terms, gradients = ones(1, 4, 4), ones(3), (ones(1, 4, 4), ones(1, 4, 4))
        batch = RaggedBatch(ones(1, 4), ones(1, dtype="i8"), None)
        saved = Saved(ones(3), ones(1, 4, dtype="i8"), ones(1, 4), ones(1, 4, 4))

        pairs = PairInputs(outputs, outputs, None)
        pair_forward(pairs, "giou", ones(1))
        pair_backward(pairs, "giou", ones(1), gradients[0])

        head, given = (
            yolo_head((16, 16), (8,), 1, 1, None, 1, 1),
            YoloInputs(outputs, outputs, None),
        )
        yolo_forward(given, batch, head, terms, saved, ones(1, 4, dtype="i4"))
        yolo_backward(given, head, saved, terms, *gradients)

        rule = SetRule(class_rule("focal", None, 2, False), 0, rule_of(HungarianAssigner())[0])
        set_forward(SetInputs(outputs, outputs), batch, rule, None, None, terms, saved)
        set_backward(SetInputs(outputs, outputs), rule, saved, terms, *gradients)

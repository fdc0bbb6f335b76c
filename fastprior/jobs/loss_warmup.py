"""Tiny calls that launch every kernel of the losses, without PyTorch."""

from typing import Any

import numpy as np

from .._inputs.backend import Backend
from ..losses import passes


def warm_losses(backend: Backend) -> None:
    """One variant of each serves every dtype. Four points, or four queries, have four columns."""

    def ones(*shape: int, dtype: str = "f4") -> Any:
        return backend.result(np.ones(shape, dtype))

    with backend:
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

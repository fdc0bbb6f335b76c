"""One-to-one matching of queries and boxes, as in DETR and its successors."""

from typing import Literal

import numpy as np

from .._core.matchers.hungarian import Hungarian
from .._core.types import CXCYWH, XYWH, XYXY
from .._util import checks
from .._util.kinds import BoxFormat
from .._util.torch_compat import uncompiled
from .base import BaseAssigner, Coding, Invalid, Layout

_FORMATS = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH}


class HungarianAssigner(BaseAssigner):
    """Gives each box one query, so that the sum of the pairs' costs is least.

    The cost is class_weight * class cost + l1_weight * L1 distance - giou_weight * GIoU, with the
    distance taken between centres and sides. `scores` are logits. `quality` is the pair's IoU.

    Args:
        class_cost: "focal" for sigmoid heads; "softmax" for DETR's, with its "no object" column.
        class_weight: The weight of the cost's class term.
        l1_weight: That of the boxes' L1 distance.
        giou_weight: That of their generalised IoU.
        focal_alpha: The focal loss's weight of positives.
        focal_gamma: Its exponent.
        box_format: Of `boxes` and `predicted` alike.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.
    `coding` can only be None or "corners", and no query is ever ignored.

    >>> assigner = HungarianAssigner()
    >>> predicted = [[0.2, 0.2, 0.1, 0.1], [0.6, 0.6, 0.3, 0.3]]
    >>> assigner([[0.6, 0.6, 0.2, 0.2]], [2], scores=np.zeros((2, 5)), predicted=predicted).labels
    array([-1,  2])
    """

    _scores = "logits"

    @uncompiled
    def __init__(
        self,
        *,
        class_cost: Literal["focal", "softmax"] = "focal",
        class_weight: float = 2.0,
        l1_weight: float = 5.0,
        giou_weight: float = 2.0,
        focal_alpha: float = 0.25,
        focal_gamma: float = 2.0,
        box_format: BoxFormat = "cxcywh",
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        focal = checks.choice("class_cost", class_cost, ("focal", "softmax")) == "focal"
        numbers = {
            "class_weight": checks.not_negative("class_weight", class_weight),
            "l1_weight": checks.not_negative("l1_weight", l1_weight),
            "giou_weight": checks.not_negative("giou_weight", giou_weight),
            "focal_alpha": checks.not_negative("focal_alpha", focal_alpha, 1),
            "focal_gamma": checks.not_negative("focal_gamma", focal_gamma),
        }
        if not (class_weight or l1_weight or giou_weight):
            raise ValueError("class_weight, l1_weight and giou_weight must not all be 0")
        self._box_format = _FORMATS[checks.choice("box_format", box_format, _FORMATS)]
        super().__init__(
            Layout(),
            Hungarian(focal, *map(np.float32, numbers.values())),
            (coding, background, ignore, invalid),
            class_cost=class_cost,
            **numbers,
            box_format=box_format,
        )

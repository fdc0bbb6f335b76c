"""SimOTA, as in mmdetection's YOLOX."""

import numpy as np

from .._core.matchers.dynamic_k import DynamicK
from .._util import checks
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from .base import BaseAssigner, Coding, Invalid, list_length, points


class SimOTAAssigner(BaseAssigner):
    """Each box takes its k cheapest points, where k is the sum of its best IoUs with predictions.

    The cost is class_weight * cross-entropy - iou_weight * log(IoU), plus 1e5 unless the point is
    inside the box and near its centre. `scores` are probabilities. `quality` is the pair's IoU.

    Args:
        priors: A `point_grid`.
        radius: What is near, in strides.
        top_k: How many IoUs are summed.
        iou_weight: The weight of the cost's IoU term.
        class_weight: That of its class term.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.

    >>> priors = point_grid(64, (8, 16, 32))
    >>> assigner, scores = SimOTAAssigner(priors), np.full((84, 5), 0.5)
    >>> assigner.sparse([[16, 16, 32, 32]], [2], scores=scores, predicted=priors.boxes).prior
    array([18, 69], dtype=int32)
    """

    _scores = "probabilities"

    @uncompiled
    def __init__(
        self,
        priors: PriorSet,
        *,
        radius: float = 2.5,
        top_k: int = 10,
        iou_weight: float = 3.0,
        class_weight: float = 1.0,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        radius, top_k = checks.not_negative("radius", radius), list_length("top_k", top_k)
        iou_weight = checks.not_negative("iou_weight", iou_weight, 1e4)
        class_weight = checks.not_negative("class_weight", class_weight)
        super().__init__(
            points(priors),
            DynamicK(False, top_k, *map(np.float32, (radius, iou_weight, class_weight))),
            (coding, background, ignore, invalid),
            radius=radius,
            top_k=top_k,
            iou_weight=iou_weight,
            class_weight=class_weight,
        )

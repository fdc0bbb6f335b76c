"""Dynamic soft-label assignment, as in mmdetection's RTMDet."""

import numpy as np

from .._core.matchers.dynamic_k import DynamicK
from .._util import checks
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from .base import BaseAssigner, Coding, Invalid, list_length, points


class SoftLabelAssigner(BaseAssigner):
    """Like `SimOTAAssigner`, with the IoU as a soft label and a smooth penalty for distance.

    The cost is the quality focal loss - iou_weight * log(IoU) + 10 ** (distance - radius), with
    the distance to the box's centre in strides. `scores` are logits. `quality` is the pair's IoU.

    Args:
        priors: A `point_grid`; the usual one has offset=0.
        radius: The distance at which the penalty is 1.
        top_k: How many IoUs are summed.
        iou_weight: The weight of the IoU's cost.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.

    >>> priors = point_grid(64, (8, 16, 32))
    >>> assigner, logits = SoftLabelAssigner(priors), np.zeros((84, 5))
    >>> assigner.sparse([[16, 16, 32, 32]], [2], scores=logits, predicted=priors.boxes).prior
    array([18, 69], dtype=int32)
    """

    _scores = "logits"

    @uncompiled
    def __init__(
        self,
        priors: PriorSet,
        *,
        radius: float = 3.0,
        top_k: int = 13,
        iou_weight: float = 3.0,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        radius, top_k = checks.not_negative("radius", radius), list_length("top_k", top_k)
        iou_weight = checks.not_negative("iou_weight", iou_weight, 1e4)
        super().__init__(
            points(priors),
            DynamicK(True, top_k, *map(np.float32, (radius, iou_weight, 1))),
            (coding, background, ignore, invalid),
            radius=radius,
            top_k=top_k,
            iou_weight=iou_weight,
        )

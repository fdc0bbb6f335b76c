"""Assignment by IoU thresholds, as in mmdetection, for fixed priors or each image's own."""

from typing import Literal

import numpy as np

from .._core.matchers import max_iou
from .._util import checks
from .._util.kinds import ArrayLike
from .._util.torch_compat import uncompiled
from .base import BaseAssigner, Coding, Invalid, any_priors

_RESCUES = {"all": max_iou.ALL, "first": max_iou.FIRST, "own": max_iou.OWN}


class MaxIoUAssigner(BaseAssigner):
    """A prior takes its best box if their IoU is high enough; then boxes take their best priors.

    It reads no predictions and builds no index. `quality` is the prior's best IoU with any box,
    also for background.

    Args:
        priors: A PriorSet or a (P, 4) array. None if each call brings its own.
        positive: The least IoU of a positive.
        negative: An IoU from here up to `positive` is ignored.
        min_positive: The least IoU at which a box takes its best priors.
        rescue: "all" gives a box every prior tied for its best IoU, and "first" the first of them;
            the last box wins. "own" makes them positive for their own best box, as torchvision
            does. None gives it none.
        ignore_iof: A prior with more than this share of its area in one of the call's `regions`
            is ignored.
        coding: The form of `targets`: None, "corners", "deltas" or "distances".
        background: The label of priors without a box.
        ignore: The label of priors that the loss should leave out.
        invalid: Whether a bad box or label is an error, or matches nothing.

    >>> assigner = MaxIoUAssigner(negative=0.5, rescue=None)
    >>> assigner([[0, 0, 10, 10]], [2], priors=[[0, 0, 10, 8], [0, 0, 10, 4]]).labels
    array([ 2, -1])
    """

    _takes_priors = True

    @uncompiled
    def __init__(
        self,
        priors: ArrayLike | None = None,
        *,
        positive: float = 0.5,
        negative: float = 0.4,
        min_positive: float = 0.0,
        rescue: Literal["all", "first", "own"] | None = "all",
        ignore_iof: float | None = None,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        positive = checks.not_negative("positive", checks.above_zero("positive", positive), 1)
        negative = checks.not_negative("negative", negative, positive)
        min_positive = checks.not_negative("min_positive", min_positive, 1)
        ignore_iof = (
            None if ignore_iof is None else checks.not_negative("ignore_iof", ignore_iof, 1)
        )
        how = max_iou.NO_RESCUE
        if rescue is not None:
            how = _RESCUES[checks.choice("rescue", rescue, _RESCUES)]
        thresholds = map(np.float32, (positive, negative, min_positive, ignore_iof or 0))
        super().__init__(
            any_priors(priors),
            max_iou.MaxIoU(how, *thresholds),
            (coding, background, ignore, invalid),
            positive=positive,
            negative=negative,
            min_positive=min_positive,
            rescue=rescue,
            ignore_iof=ignore_iof,
        )

"""Task-aligned assignment, as in Ultralytics' YOLO."""

from typing import NamedTuple

import numpy as np

from .._core.matchers.task_aligned import TaskAligned
from .._core.types import CXCYWHR
from .._inputs.arrays import convention_of
from .._util import checks
from .._util.kinds import Angle
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from .base import BaseAssigner, Coding, Invalid, list_length, points


class Settings(NamedTuple):
    """Those that `YoloLoss` has too."""

    top_k: int
    final_k: int | None
    alpha: float
    beta: float


def checked_settings(top_k: float, final_k: float | None, alpha: float, beta: float) -> Settings:
    return Settings(
        list_length("top_k", top_k),
        None if final_k is None else list_length("final_k", final_k),
        checks.not_negative("alpha", alpha),
        checks.above_zero("beta", beta),
    )


def task_aligned_rule(
    priors: PriorSet, settings: Settings, angle: Angle | None = None, as_ultralytics: bool = False
) -> TaskAligned:
    top_k, final_k, alpha, beta = settings
    # The original skips the last step if it would keep all.
    kept = 0 if final_k is None or final_k == top_k else final_k
    least_side = priors.levels[min(1, len(priors.levels) - 1)].step[1]
    reals = np.float32(alpha), np.float32(beta), np.float32(least_side)
    return TaskAligned(top_k, kept, *reals, as_ultralytics, convention_of(angle))


class TaskAlignedAssigner(BaseAssigner):
    """Each box takes the points inside it with the best score ** alpha * CIoU ** beta.

    `scores` are probabilities. `quality` is the target score.

    Args:
        priors: A `point_grid`. A box's side counts as at least its second stride.
        top_k: How many points a box takes. One that several take goes to the highest CIoU.
        final_k: How many of its points a box then keeps, for end-to-end heads. None keeps all.
        alpha: The exponent of the score.
        beta: The exponent of the overlap.
        angle: For rotated boxes, as in `box_iou`. Boxes and predictions are then cx, cy, w, h and
            the angle, their overlap is ProbIoU, and there is no `coding`.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.

    >>> priors = point_grid(64, (8, 16, 32))
    >>> assigner = TaskAlignedAssigner(priors, top_k=3)
    >>> scores = np.full((84, 5), 0.5)
    >>> assigner.sparse([[8, 8, 24, 24]], [2], scores=scores, predicted=priors.boxes).prior
    array([ 9, 10, 80], dtype=int32)
    """

    _scores = "probabilities"

    @uncompiled
    def __init__(
        self,
        priors: PriorSet,
        *,
        top_k: int = 10,
        final_k: int | None = None,
        alpha: float = 0.5,
        beta: float = 6.0,
        angle: Angle | None = None,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        layout, settings = points(priors), checked_settings(top_k, final_k, alpha, beta)
        rule = task_aligned_rule(priors, settings, angle)
        if angle is not None:
            if coding is not None:
                raise ValueError("rotated boxes have no coding; take their rows by `matched`")
            self._box_format = CXCYWHR
        common = coding, background, ignore, invalid
        super().__init__(layout, rule, common, **settings._asdict(), angle=angle)

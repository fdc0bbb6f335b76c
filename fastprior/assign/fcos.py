"""FCOS's assignment, as in torchvision."""

import numpy as np

from .._core.matchers.fcos import FCOS
from .._util import checks
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from .base import BaseAssigner, Coding, Invalid, points


class FCOSAssigner(BaseAssigner):
    """A point takes the smallest box that holds it near its centre and suits its level.

    A level suits if the farthest side lies from 4 to 8 widths of its priors away; the first level
    has no lower limit and the last no upper. It reads no predictions. `quality` is centre-ness.

    Args:
        priors: A `point_grid`; the usual one has offset=0.
        radius: How near the centre a point must be, in widths of its prior.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.

    >>> priors = point_grid(64, (8, 16, 32), offset=0)
    >>> FCOSAssigner(priors).sparse([[10, 10, 22, 22]], [2]).quality
    array([1.], dtype=float32)
    """

    @uncompiled
    def __init__(
        self,
        priors: PriorSet,
        *,
        radius: float = 1.5,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        radius = checks.above_zero("radius", radius)
        super().__init__(
            points(priors),
            FCOS(np.float32(radius), np.float32(0)),
            (coding, background, ignore, invalid),
            radius=radius,
        )


class RoundedFCOSAssigner(FCOSAssigner):
    """For a model whose anchors are in half precision, and so lie off the grid.

    Each call's `priors` are x, y, side and radius, each off by at most the share `rounding`.
    """

    _takes_priors = True

    def __init__(self, priors: PriorSet, radius: float, rounding: float) -> None:
        super().__init__(priors, radius=radius)
        self._rule = FCOS(np.float32(radius), np.float32(rounding))

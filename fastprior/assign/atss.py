"""Adaptive training sample selection, as in mmdetection."""

import math

import numpy as np

from .._core.matchers.atss import ATSS
from .._util import checks
from .._util.torch_compat import uncompiled
from ..priors.prior_set import PriorSet
from .base import BaseAssigner, Coding, Invalid, list_length, points


class ATSSAssigner(BaseAssigner):
    """Of the priors nearest to a box, those whose IoU is a standard deviation above their mean.

    It reads no predictions. `quality` is the pair's IoU.

    Args:
        priors: A `point_grid`; the usual one has offset=0 and scale=8.
        top_k: Candidates of a box on each level.
        ignore_iof: A prior with more than this share of its area in one of the call's `regions`
            is ignored, and is a candidate only where its level has too few others.

    `coding`, `background`, `ignore` and `invalid` are as in `MaxIoUAssigner`.

    >>> priors = point_grid(64, (8, 16, 32), offset=0, scale=2)
    >>> ATSSAssigner(priors, top_k=3).sparse([[15, 15, 49, 49]], [2]).prior
    array([74], dtype=int32)
    """

    @uncompiled
    def __init__(
        self,
        priors: PriorSet,
        *,
        top_k: int = 9,
        ignore_iof: float | None = None,
        coding: Coding | None = None,
        background: int = -1,
        ignore: int = -2,
        invalid: Invalid = "raise",
    ) -> None:
        layout = points(priors)
        top_k = list_length("top_k", top_k, layout.levels)
        ignore_iof = (
            None if ignore_iof is None else checks.not_negative("ignore_iof", ignore_iof, 1)
        )
        reach = math.sqrt(top_k / math.pi) + 0.35
        super().__init__(
            layout,
            ATSS(top_k, np.float32(ignore_iof or 0), np.float32(reach)),
            (coding, background, ignore, invalid),
            top_k=top_k,
            ignore_iof=ignore_iof,
        )

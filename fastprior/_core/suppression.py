"""How Soft-NMS lowers a score."""

from typing import NamedTuple

import numpy as np

from .arithmetic import ONE, mul, shared
from .boxes import Decoding, capped_exp, has_nan
from .types import Box, Int64s, Real, RealRows, Reals

GONE = np.float32(-1)  # in place of the score of a box that is taken, or too low


class Decay(NamedTuple):
    """All reals are of one precision. Both thresholds are inclusive."""

    boxes: RealRows
    scores: Reals
    classes: Int64s  # It may be empty.
    tables: Decoding  # for capped_exp
    linear: bool
    sigma: Real
    least_iou: Real  # that lowers a score
    least_score: Real


@shared
def first_score(decay: Decay, box: Box, score: Real) -> Real:
    return score if (score >= decay.least_score) & (not has_nan(box)) else GONE


@shared
def decayed(decay: Decay, score: Real, overlap: Real) -> Real:
    """For an overlap of least_iou or more, with a box of its class."""
    if decay.linear:
        score = mul(score, ONE - overlap)
    else:
        score = mul(score, capped_exp(-mul(overlap, overlap) / decay.sigma, decay.tables))
    return score if score >= decay.least_score else GONE

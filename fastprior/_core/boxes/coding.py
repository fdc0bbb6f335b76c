"""How a box becomes four deltas, and back."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..math.arithmetic import HALF, ZERO, greater, lesser, mul, rounded, shared
from ..math.elementary import exp
from ..types import Array, Box, NumPyArray, Real

# Log sides are held to this range. Below it a side is nothing beside its centre.
LEAST_LOG, MOST_LOG = np.float32(-80), math.log(1000 / 16)
_STEPS, _STEP = np.float32(8), np.float32(1 / 8)  # of the table of powers
_BELOW_FLOAT32 = 1e-60


class Decoding(NamedTuple):
    priors: Array  # (P, 4)
    variances: Array  # four, then the cap on log sides
    powers: Array  # with `terms`, the tables of coding.capped_exp
    terms: Array


@shared
def encode(box: Box, prior: Box, variances: Array | Box) -> Box:
    width, height = box[2] - box[0], box[3] - box[1]
    prior_width, prior_height = prior[2] - prior[0], prior[3] - prior[1]
    shift_x = (box[0] + mul(width, HALF)) - (prior[0] + mul(prior_width, HALF))
    shift_y = (box[1] + mul(height, HALF)) - (prior[1] + mul(prior_height, HALF))
    return (
        shift_x / prior_width / variances[0],
        shift_y / prior_height / variances[1],
        math.log(width / prior_width) / variances[2],
        math.log(height / prior_height) / variances[3],
    )


@functools.cache
def exp_tables(dtype: np.dtype[Any]) -> tuple[NumPyArray, NumPyArray]:
    """The powers of e at every step, and Taylor's terms from the highest down to the first."""
    steps = range(int(LEAST_LOG * _STEPS), math.ceil(MOST_LOG * _STEPS) + 1)
    terms = [1 / math.factorial(n) for n in range(4 if dtype == np.float32 else 9, 0, -1)]
    return np.array([math.exp(step * float(_STEP)) for step in steps], dtype), np.array(
        terms, dtype
    )


@shared
def capped_exp(x: Real, coding: Decoding) -> Real:
    """e to the x, within two ulps. Libraries differ in the last bit, which can change NMS."""
    if x != x:  # It must not reach the index, and LLVM drops a second clamp that would stop it.
        return x
    x = lesser(greater(x, LEAST_LOG), coding.variances[4])
    step = np.int32(mul(x - LEAST_LOG, _STEPS) + HALF)
    rest = x - (mul(np.float32(step), _STEP) + LEAST_LOG)
    series = coding.terms[0]
    for term in range(1, len(coding.terms)):
        series = mul(series, rest) + coding.terms[term]
    return coding.powers[step] + mul(coding.powers[step], mul(series, rest))


@shared
def _side_factor(x: Real, coding: Decoding) -> Real:
    """In float32 by the `exp` of a Postprocessor, so that `detect` gives the bits of `decode`."""
    if rounded(_BELOW_FLOAT32, x) == ZERO:
        factor = exp(np.float32(lesser(greater(x, LEAST_LOG), coding.variances[4])))
        return factor if x == x else x
    return capped_exp(x, coding)


@shared
def decode_coordinate(low: Real, high: Real, delta: Real, variance: Real) -> Real:
    return mul(mul(delta, variance), high - low) + (low + mul(high - low, HALF))


@shared
def decode_box(coding: Decoding, prior: Box, deltas: Box) -> Box:
    x1, y1, x2, y2 = prior
    x = decode_coordinate(x1, x2, deltas[0], coding.variances[0])
    y = decode_coordinate(y1, y2, deltas[1], coding.variances[1])
    width = mul(_side_factor(mul(deltas[2], coding.variances[2]), coding), x2 - x1)
    height = mul(_side_factor(mul(deltas[3], coding.variances[3]), coding), y2 - y1)
    return x - mul(width, HALF), y - mul(height, HALF), x + mul(width, HALF), y + mul(height, HALF)

"""The arithmetic of upright boxes: areas, IoU, formats, and their coding as deltas."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import (
    HALF,
    ZERO,
    divide,
    greater,
    lesser,
    mul,
    quick_max,
    quick_min,
    rounded,
    row_wise,
    shared,
)
from .elementary import exp
from .types import CXCYWH, XYWH, Array, Box, Float, NumPyArray, Real, RealRows, Reals

# The arithmetic of one box or pair.

# Adding -0.0 changes no bit of any number; adding +0.0 would turn -0.0 into +0.0.
NO_OFFSET = np.float32(-0.0)
# Up to here no sum of areas overflows float32, which the bound and finite deltas rely on.
COORDINATE_LIMIT = np.float32(1e15)
# Rounding moves a union by at most 2^-21 of itself.
_SLACK = np.float32(1 - 2**-20)


@shared
def box_at(boxes: Array, row: int) -> Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@shared
def four_at(flat: Array, row: int) -> Box:
    return flat[4 * row], flat[4 * row + 1], flat[4 * row + 2], flat[4 * row + 3]


@shared
def put_four(flat: Array, row: int, values: Box) -> None:
    """In an (N, 4) array on the CPU it would fill four rows, so with one it does not compile."""
    float(flat[4 * row])  # A row is no number. The optimiser drops the line.
    flat[4 * row] = values[0]
    flat[4 * row + 1] = values[1]
    flat[4 * row + 2] = values[2]
    flat[4 * row + 3] = values[3]


@shared
def area(box: Box, offset: Real) -> Real:
    return mul(box[2] - box[0] + offset, box[3] - box[1] + offset)


@shared
def area_or_zero(box: Box, offset: Real) -> Real:
    return ZERO if box[2] < box[0] or box[3] < box[1] else area(box, offset)


@row_wise
def put_area(row: int, boxes: RealRows, offset: Float, out: Reals) -> None:
    out[row] = area_or_zero(box_at(boxes, row), offset)


@shared
def overlap_sides(a: Box, b: Box, offset: Real) -> tuple[Real, Real]:
    # Which side of a NaN is taken does not show in an IoU: the box's area is NaN too.
    width = quick_min(a[2], b[2]) - quick_max(a[0], b[0]) + offset
    height = quick_min(a[3], b[3]) - quick_max(a[1], b[1]) + offset
    return quick_max(width, ZERO), quick_max(height, ZERO)


@shared
def overlap_and_union(
    a: Box, a_area: Real, b: Box, b_area: Real, offset: Real
) -> tuple[Real, Real]:
    width, height = overlap_sides(a, b, offset)
    overlap = mul(width, height)
    return overlap, (a_area + b_area) - overlap


@shared
def iou(a: Box, a_area: Real, b: Box, b_area: Real) -> Real:
    overlap, union = overlap_and_union(a, a_area, b, b_area, NO_OFFSET)
    return divide(overlap, union)


@shared
def iou_or(zero_division: Real, a: Box, a_area: Real, b: Box, b_area: Real, offset: Real) -> Real:
    overlap, union = overlap_and_union(a, a_area, b, b_area, offset)
    ratio = divide(overlap, union)
    return zero_division if (overlap == ZERO) & (union == ZERO) else ratio


@shared
def iou_bound(
    box: Box, box_area: Real, hull: Box, widest: Real, tallest: Real, least_area: Real
) -> Real:
    """No prior of a group has a higher rounded IoU with the box than this."""
    width, height = overlap_sides(box, hull, NO_OFFSET)
    overlap = mul(quick_min(width, widest), quick_min(height, tallest))
    union = (box_area + quick_max(least_area, overlap)) - overlap
    # The slack goes into the divisor, where it survives a subnormal quotient.
    return divide(overlap, mul(union, _SLACK))


@shared
def is_valid_box(box: Box) -> Any:
    """Positive sides and corners within the limit. NaN fails every comparison."""
    in_x = (box[0] >= -COORDINATE_LIMIT) & (box[0] < box[2]) & (box[2] <= COORDINATE_LIMIT)
    in_y = (box[1] >= -COORDINATE_LIMIT) & (box[1] < box[3]) & (box[3] <= COORDINATE_LIMIT)
    return in_x & in_y


@shared
def is_valid_or_flat_box(box: Box) -> Any:
    in_x = (box[0] >= -COORDINATE_LIMIT) & (box[0] <= box[2]) & (box[2] <= COORDINATE_LIMIT)
    in_y = (box[1] >= -COORDINATE_LIMIT) & (box[1] <= box[3]) & (box[3] <= COORDINATE_LIMIT)
    return in_x & in_y


@shared
def has_nan(box: Box) -> Any:
    return (box[0] != box[0]) | (box[1] != box[1]) | (box[2] != box[2]) | (box[3] != box[3])


@shared
def convert(box: Box, source: int, target: int) -> Box:
    """Through corners, in torchvision's order of operations."""
    if source == target:
        return box
    x1, y1, x2, y2 = box
    if source == XYWH:
        x2, y2 = x1 + x2, y1 + y2
    elif source >= CXCYWH:  # A rotated box comes out as it was before its turn.
        half_width, half_height = mul(x2, HALF), mul(y2, HALF)
        x1, y1, x2, y2 = x1 - half_width, y1 - half_height, x1 + half_width, y1 + half_height
    if target == XYWH:
        return x1, y1, x2 - x1, y2 - y1
    if target == CXCYWH:
        return mul(x1 + x2, HALF), mul(y1 + y2, HALF), x2 - x1, y2 - y1
    return x1, y1, x2, y2


@row_wise
def put_converted(row: int, boxes: RealRows, source: int, target: int, out: Reals) -> None:
    put_four(out, row, convert(box_at(boxes, row), source, target))


# How a box becomes four deltas, and back.

# Log sides are held to this range. Below it a side is nothing beside its centre.
LEAST_LOG, MOST_LOG = np.float32(-80), math.log(1000 / 16)
_STEPS, _STEP = np.float32(8), np.float32(1 / 8)  # of the table of powers
_BELOW_FLOAT32 = 1e-60


class Decoding(NamedTuple):
    priors: RealRows  # (P, 4)
    variances: Reals  # four, then the cap on log sides
    powers: Reals  # with `terms`, the tables of coding.capped_exp
    terms: Reals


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

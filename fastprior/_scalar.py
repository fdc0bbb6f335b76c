"""The arithmetic of one box or pair, written once and compiled by both back ends.

Constants are float32: they are exact there and in float64, and a Python float would widen
float32 arithmetic when compiled.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ._records import CXCYWH, XYWH, Array, Axis, Box, Decoding, Detecting, DetectionRows, Real, Rule

Function = TypeVar("Function", bound=Callable[..., Any])

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
# Adding -0.0 changes no bit of any number; adding +0.0 would turn -0.0 into +0.0.
NO_OFFSET = np.float32(-0.0)
# Up to here no sum of areas overflows float32, which the bound and finite deltas rely on.
COORDINATE_LIMIT = np.float32(1e15)
# Rounding moves a union by at most 2^-21 of itself.
_SLACK = np.float32(1 - 2**-20)
# Log sides are held to this range. Below it a side is nothing beside its centre.
_LEAST_LOG, MOST_LOG = np.float32(-80), math.log(1000 / 16)
_STEPS, _STEP = np.float32(8), np.float32(1 / 8)  # of the table of powers

SHARED: list[Callable[..., Any]] = []


def shared(function: Function) -> Function:
    """Leave the function plain: through @njit the simulator would get Python floats back."""
    SHARED.append(function)
    return function


def register(overload: Any, function: Function, body: Function, **options: Any) -> None:
    """Make one back end's kernels run `body` where they call `function`."""
    overload(function, strict=False, **options)(lambda *argument_types: body)


# Each back end has its own implementation of these four.


def mul(a: Real, b: Real) -> Real:
    """A product that is rounded, never fused into a following sum."""
    return a * b


def divide(a: Real, b: Real) -> Real:
    """A quotient whose numerator is usually 0."""
    return a / b


def greater(a: Real, b: Real) -> Real:
    return a if a > b else b


def lesser(a: Real, b: Real) -> Real:
    return a if a < b else b


@shared
def box_at(boxes: Array, row: int) -> Box:
    return boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]


@shared
def four_at(flat: Array, row: int) -> Box:
    return flat[4 * row], flat[4 * row + 1], flat[4 * row + 2], flat[4 * row + 3]


@shared
def put_four(flat: Array, row: int, values: Box) -> None:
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


@shared
def overlap_sides(a: Box, b: Box, offset: Real) -> tuple[Real, Real]:
    width = lesser(a[2], b[2]) - greater(a[0], b[0]) + offset
    height = lesser(a[3], b[3]) - greater(a[1], b[1]) + offset
    return greater(width, ZERO), greater(height, ZERO)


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
    overlap = mul(lesser(width, widest), lesser(height, tallest))
    union = (box_area + greater(least_area, overlap)) - overlap
    # The slack goes into the divisor, where it survives a subnormal quotient.
    return divide(overlap, mul(union, _SLACK))


@shared
def is_valid_box(box: Box) -> Any:
    """Positive sides and corners within the limit. NaN fails every comparison."""
    in_x = (box[0] >= -COORDINATE_LIMIT) & (box[0] < box[2]) & (box[2] <= COORDINATE_LIMIT)
    in_y = (box[1] >= -COORDINATE_LIMIT) & (box[1] < box[3]) & (box[3] <= COORDINATE_LIMIT)
    return in_x & in_y


@shared
def has_nan(box: Box) -> Any:
    return (box[0] != box[0]) | (box[1] != box[1]) | (box[2] != box[2]) | (box[3] != box[3])


@shared
def is_usable(box: Box, label: int, rule: Rule) -> Any:
    return is_valid_box(box) & (label != rule.background) & (label != rule.ignore)


@shared
def wins(score: Real, index: int, best_score: Real, best_index: int, last_wins: bool) -> Any:
    """Whether a candidate replaces the best so far, in whatever order they are met."""
    wins_tie = index > best_index if last_wins else index < best_index
    return (score > best_score) | ((score == best_score) & wins_tie)


@shared
def encode(box: Box, prior: Box, variances: Array) -> Box:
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
def exp_tables(dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """The powers of e at every step, and Taylor's terms from the highest down to the first."""
    steps = range(int(_LEAST_LOG * _STEPS), math.ceil(MOST_LOG * _STEPS) + 1)
    terms = [1 / math.factorial(n) for n in range(4 if dtype == np.float32 else 9, 0, -1)]
    return np.array([math.exp(step * float(_STEP)) for step in steps], dtype), np.array(
        terms, dtype
    )


@shared
def capped_exp(x: Real, coding: Decoding) -> Real:
    """e to the x, within two ulps. Libraries differ in the last bit, which can change NMS."""
    if x != x:  # It must not reach the index, and LLVM drops a second clamp that would stop it.
        return x
    x = lesser(greater(x, _LEAST_LOG), coding.variances[4])
    step = np.int32(mul(x - _LEAST_LOG, _STEPS) + HALF)
    rest = x - (mul(np.float32(step), _STEP) + _LEAST_LOG)
    series = coding.terms[0]
    for term in range(1, len(coding.terms)):
        series = mul(series, rest) + coding.terms[term]
    return coding.powers[step] + mul(coding.powers[step], mul(series, rest))


@shared
def decode_coordinate(low: Real, high: Real, delta: Real, variance: Real) -> Real:
    return mul(mul(delta, variance), high - low) + (low + mul(high - low, HALF))


@shared
def decode_box(coding: Decoding, prior: int, deltas: Box) -> Box:
    x1, y1, x2, y2 = box_at(coding.priors, prior)
    x = decode_coordinate(x1, x2, deltas[0], coding.variances[0])
    y = decode_coordinate(y1, y2, deltas[1], coding.variances[1])
    width = mul(capped_exp(mul(deltas[2], coding.variances[2]), coding), x2 - x1)
    height = mul(capped_exp(mul(deltas[3], coding.variances[3]), coding), y2 - y1)
    return x - mul(width, HALF), y - mul(height, HALF), x + mul(width, HALF), y + mul(height, HALF)


@shared
def detection_box(coding: Decoding, job: Detecting, image: int, prior: int) -> Box:
    deltas = four_at(job.deltas, image * len(coding.priors) + prior)
    x1, y1, x2, y2 = decode_box(coding, prior, deltas)
    low, bottom, right = job.limits[image, 0], job.limits[image, 1], job.limits[image, 2]
    return (
        lesser(right, greater(low, x1)),
        lesser(bottom, greater(low, y1)),
        lesser(right, greater(low, x2)),
        lesser(bottom, greater(low, y2)),
    )


@shared
def put_detection(
    coding: Decoding,
    job: Detecting,
    image: int,
    label: int,
    prior: int,
    out: DetectionRows,
    row: int,
) -> None:
    put_four(out.boxes, row, detection_box(coding, job, image, prior))
    out.scores[row] = job.scores[(image * len(coding.priors) + prior) * job.classes + label]
    out.labels[row], out.prior[row] = label, prior


@shared
def convert(box: Box, source: int, target: int) -> Box:
    """Through corners, in torchvision's order of operations."""
    if source == target:
        return box
    x1, y1, x2, y2 = box
    if source == XYWH:
        x2, y2 = x1 + x2, y1 + y2
    elif source == CXCYWH:
        half_width, half_height = mul(x2, HALF), mul(y2, HALF)
        x1, y1, x2, y2 = x1 - half_width, y1 - half_height, x1 + half_width, y1 + half_height
    if target == XYWH:
        return x1, y1, x2 - x1, y2 - y1
    if target == CXCYWH:
        return mul(x1 + x2, HALF), mul(y1 + y2, HALF), x2 - x1, y2 - y1
    return x1, y1, x2, y2


@shared
def centre(axis: Axis, index: int) -> Real:
    return mul(np.float32(index) + axis.offset, axis.step)


@shared
def edge(axis: Axis, middle: Real, signed_half_side: Real) -> Real:
    return lesser(axis.high, greater(axis.low, (middle + signed_half_side) / axis.divisor))


@shared
def corners(x: Axis, y: Axis, column: int, row: int, width: Real, height: Real) -> Box:
    """One prior as BigDL writes it, before clipping."""
    centre_x, centre_y = centre(x, column), centre(y, row)
    half_width, half_height = mul(width, HALF), mul(height, HALF)
    return (
        (centre_x - half_width) / x.divisor,
        (centre_y - half_height) / y.divisor,
        (centre_x + half_width) / x.divisor,
        (centre_y + half_height) / y.divisor,
    )

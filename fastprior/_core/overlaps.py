"""Every measure of two boxes' overlap. The penalties also serve the assigners and the losses.

GIoU: Rezatofighi et al. (2019). DIoU and CIoU: Zheng et al. (2020).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import HALF, ONE, ZERO, divide, greater, lesser, mul, rounded, row_wise, shared
from .boxes import area, box_at, overlap_sides
from .elementary import UPRIGHT, atan2
from .rotated import (
    EPSILON,
    Frame,
    frame_area,
    frame_of,
    intersection,
    loose_hull,
    probiou_scale,
    scaled_probiou,
)
from .types import Array, Box, Int64s, OtherReals, Real, RealRows, Reals

# Formulas.
IOU, GIOU, DIOU, CIOU, ROTATED_IOU, PROBIOU = range(6)
# What the two IoUs divide by.
UNION, FIRST, SECOND, SMALLER = range(4)
SHAPE_FIELDS = 12
MOST_BOXES = 2**31 - 1  # of a search or of NMS, whose kernels hold rows as int32
ASPECT_WEIGHT = 4 / math.pi**2
_NAN = np.float32(np.nan)


class Metric(NamedTuple):
    formula: int
    divisor: int
    convention: int  # of the angles
    offset: Real  # that is added to upright sides
    zero_division: Real
    reach: Real  # by which a rotated box's hull is scaled


class Shape(NamedTuple):
    """A box with what all its pairs need. An upright one is its own hull, and has no frame."""

    hull: Box
    area: Real
    aspect: Real  # atan(width / height); of a rotated box, its `probiou_scale`
    frame: Frame


@shared
def shape_of(metric: Metric, box: Box, angle: Real) -> Shape:
    own, nothing = area(box, metric.offset), rounded(ZERO, box[0])
    if metric.convention == UPRIGHT:
        width, height = box[2] - box[0] + metric.offset, box[3] - box[1] + metric.offset
        aspect = atan2(width, height) if metric.formula == CIOU else nothing
        if metric.formula != IOU and lesser(width, height) < ZERO:
            own = rounded(_NAN, own)  # An inverted box has no hull or centre to measure.
        return Shape(box, own, aspect, Frame(nothing, nothing, nothing, nothing, nothing, nothing))
    frame = frame_of(box, angle, metric.convention)
    own, (x1, y1, x2, y2) = frame_area(frame), loose_hull(frame, metric.reach)
    return Shape((x1 + (own - own), y1, x2, y2), own, probiou_scale(frame), frame)


@shared
def shape_at(table: Array, first: int, step: int) -> Shape:
    """Its fields lie `step` apart in a flat array."""
    a, b, c = first + 4 * step, first + 6 * step, first + 9 * step
    hull = table[first], table[first + step], table[first + 2 * step], table[first + 3 * step]
    frame = Frame(
        table[b],
        table[b + step],
        table[b + 2 * step],
        table[c],
        table[c + step],
        table[c + 2 * step],
    )
    return Shape(hull, table[a], table[a + step], frame)


@shared
def put_shape(table: Array, first: int, step: int, shape: Shape) -> None:
    a, b, c = first + 4 * step, first + 6 * step, first + 9 * step
    table[first], table[first + step], table[first + 2 * step], table[first + 3 * step] = shape.hull
    table[a], table[a + step] = shape.area, shape.aspect
    (
        table[b],
        table[b + step],
        table[b + 2 * step],
        table[c],
        table[c + step],
        table[c + 2 * step],
    ) = shape.frame


@row_wise
def put_row_shape(row: int, metric: Metric, boxes: RealRows, table: Reals) -> None:
    """A row of (N, 4) or (N, 5) boxes becomes one of a flat table of shapes."""
    angle = boxes[row, 3 if metric.convention == UPRIGHT else 4]
    put_shape(table, row * SHAPE_FIELDS, 1, shape_of(metric, box_at(boxes, row), angle))


@shared
def row_shape(table: Array, row: int) -> Shape:
    return shape_at(table, row * SHAPE_FIELDS, 1)


@shared
def hull_of(a: Box, b: Box) -> Box:
    """The smallest upright box around both."""
    return lesser(a[0], b[0]), lesser(a[1], b[1]), greater(a[2], b[2]), greater(a[3], b[3])


@shared
def hull_sides(a: Box, b: Box) -> tuple[Real, Real]:
    x1, y1, x2, y2 = hull_of(a, b)
    return x2 - x1, y2 - y1


@shared
def hulls_touch(a: Box, b: Box) -> Any:
    return (a[0] <= b[2]) & (b[0] <= a[2]) & (a[1] <= b[3]) & (b[1] <= a[3])


@shared
def can_overlap(shape: Shape) -> Any:
    """Whether it has an inside, and is finite."""
    return (shape.hull[0] < shape.hull[2]) & (shape.area > ZERO) & (shape.area - shape.area == ZERO)


@shared
def _ratio(above: Real, below: Real, zero_division: Real) -> Real:
    is_void = (above == ZERO) & (below == ZERO)
    ratio = divide(above, ONE if is_void else below)
    return zero_division if is_void else ratio


@shared
def hull_penalty(hull: Real, union: Real) -> Real:
    """GIoU's: the share of the hull's area that neither box covers."""
    return (hull - union) / hull


@shared
def distance_penalty(across: Real, down: Real, hull_width: Real, hull_height: Real) -> Real:
    """DIoU's, from the differences of the centres."""
    diagonal = (mul(hull_width, hull_width) + mul(hull_height, hull_height)) + EPSILON
    return (mul(across, across) + mul(down, down)) / diagonal


@shared
def aspect_penalty(turn: Real, iou: Real) -> Real:
    """CIoU's, from the difference of the aspects."""
    shape = mul(rounded(ASPECT_WEIGHT, turn), mul(turn, turn))
    return mul(shape, shape / (((ONE - iou) + shape) + EPSILON))


@shared
def _share(metric: Metric, common: Real, first: Real, second: Real) -> Real:
    """The common area over the metric's divisor. Each is NaN if either area is."""
    union = (first + second) - common
    own = first if metric.divisor == FIRST else second
    own = lesser(first, second) if metric.divisor == SMALLER else own
    below = union if (metric.divisor == UNION) | (union != union) else own
    return _ratio(common, below, metric.zero_division)


@shared
def _upright(formula: int, metric: Metric, a: Shape, b: Shape) -> Real:
    width, height = overlap_sides(a.hull, b.hull, metric.offset)
    common = mul(width, height)
    if formula == IOU:
        return _share(metric, common, a.area, b.area)
    union = (a.area + b.area) - common
    iou = _ratio(common, union, metric.zero_division)
    width, height = hull_sides(a.hull, b.hull)
    width, height = width + metric.offset, height + metric.offset
    if formula == GIOU:
        hull = mul(width, height)
        return iou - hull_penalty(hull if hull != ZERO else ONE, union if hull != ZERO else ONE)
    (x1, y1, x2, y2), (u1, v1, u2, v2) = a.hull, b.hull
    across, down = mul(x1 + x2, HALF) - mul(u1 + u2, HALF), mul(y1 + y2, HALF) - mul(v1 + v2, HALF)
    diou = iou - distance_penalty(across, down, width, height)
    return diou if formula == DIOU else diou - aspect_penalty(a.aspect - b.aspect, iou)


@shared
def overlap(formula: int, metric: Metric, a: Shape, b: Shape) -> Real:
    """`formula` is the metric's own. As a constant, it lets a loop over this vectorise."""
    if formula == PROBIOU:
        value = scaled_probiou(a.frame, b.frame, lesser(a.aspect, b.aspect))
        return value + ((a.area - a.area) + (b.area - b.area))
    if formula == ROTATED_IOU:
        small, large = (a.frame, b.frame) if a.area <= b.area else (b.frame, a.frame)
        common = lesser(intersection(small, large), lesser(a.area, b.area))
        return _share(metric, common if hulls_touch(a.hull, b.hull) else ZERO, a.area, b.area)
    return _upright(formula, metric, a, b)


@shared
def reaches(metric: Metric, a: Shape, b: Shape, floor: Real) -> bool:
    """Whether a search finds the pair. `floor` is above 0."""
    if can_overlap(a) & can_overlap(b) & hulls_touch(a.hull, b.hull):
        return bool(overlap(metric.formula, metric, a, b) >= floor)
    return False


# What the kernels of overlaps take. Tables of shapes are flat (see `put_row_shape`).


class MatrixArgs(NamedTuple):
    """`images` matrices, or vectors if `aligned`. A step of 0 gives all of them the same boxes."""

    metric: Metric
    first: Reals
    second: Reals
    images: int
    rows: int
    columns: int
    first_step: int
    second_step: int


class SearchArgs(NamedTuple):
    """A search for the pairs that reach `floor`, from every `step`-th of the first boxes."""

    metric: Metric
    floor: Real
    first: Reals
    second: Reals
    first_offsets: Int64s
    second_offsets: Int64s
    first_classes: Int64s  # Both may be empty.
    second_classes: Int64s
    is_one_set: bool  # Then only pairs with first < second count.
    rows: int  # that are searched from
    step: int


class PairRows(NamedTuple):
    offsets: Int64s
    first: Int64s
    second: Int64s
    overlap: Reals


class SuppressArgs(NamedTuple):
    """NMS by any metric. The kept box is the first of a pair."""

    metric: Metric
    floor: Real
    shapes: Reals
    scores: OtherReals
    classes: Int64s  # may be empty
    most: int
    group: Int64s  # (N,) int64, for each box's place among the kept, or its suppressor's


@row_wise
def put_aligned_overlap(index: int, job: MatrixArgs, out: Reals) -> None:
    a = row_shape(job.first, index if job.first_step else index % job.rows)
    b = row_shape(job.second, index if job.second_step else index % job.rows)
    out[index] = overlap(job.metric.formula, job.metric, a, b)


@shared
def image_of(offsets: Array, row: int) -> int:
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if offsets[middle] <= row else (low, middle)
    return low


@shared
def candidates_of(job: SearchArgs, row: int) -> tuple[int, int]:
    """The start and stop of the second boxes that are in this box's image."""
    image = image_of(job.first_offsets, row)
    return job.second_offsets[image], job.second_offsets[image + 1]


@shared
def may_pair(job: SearchArgs, first: int, second: int) -> bool:
    if len(job.first_classes) and job.first_classes[first] != job.second_classes[second]:
        return False
    return not job.is_one_set or second > first


@shared
def sort_pairs(seconds: Array, overlaps: Array, start: int, stop: int) -> None:
    """Shell's sort, by `seconds`. It needs no memory, and is insertion for a few."""
    gap = 0
    while 9 * gap < stop - start:
        gap = 2 * gap + (gap >> 2) + 1
    while gap:
        for i in range(start + gap, stop):
            second, overlap, at = seconds[i], overlaps[i], i
            while at - gap >= start and seconds[at - gap] > second:
                seconds[at], overlaps[at] = seconds[at - gap], overlaps[at - gap]
                at -= gap
            seconds[at], overlaps[at] = second, overlap
        gap = max(gap * 7 >> 4, min(gap - 1, 1))

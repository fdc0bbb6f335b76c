"""The arithmetic of one box or pair."""

from typing import Any

import numpy as np

from ..math.arithmetic import HALF, ZERO, divide, mul, quick_max, quick_min, shared
from ..types import CXCYWH, XYWH, Array, Box, Real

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

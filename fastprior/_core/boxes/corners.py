"""Conversions to and from rotated boxes and their four corners."""

import numpy as np

from ..math.arithmetic import HALF, ONE, ZERO, lesser, mul, rounded, shared
from ..math.trigonometry import atan2, cos_sin, in_convention, root
from ..types import CXCYWH, CXCYWHR, XYXY, XYXYXYXY, Array, Box, Real
from .geometry import box_at, convert

# The first edge wins a near tie, so that a rectangle keeps its width.
_CLEARLY_LESS = np.float32(0.999)


@shared
def _least(values: Box) -> Real:
    """NaN if any is."""
    total = (values[0] + values[1]) + (values[2] + values[3])
    least = lesser(lesser(values[0], values[1]), lesser(values[2], values[3]))
    return least if total == total else total


@shared
def _most(values: Box) -> Real:
    return -_least((-values[0], -values[1], -values[2], -values[3]))


@shared
def _projected(xs: Box, ys: Box, cos: Real, sin: Real) -> tuple[Real, Real]:
    """The middle and the length of the points' shadow on a line through the first."""
    along = (
        xs[0] - xs[0],
        mul(xs[1] - xs[0], cos) + mul(ys[1] - ys[0], sin),
        mul(xs[2] - xs[0], cos) + mul(ys[2] - ys[0], sin),
        mul(xs[3] - xs[0], cos) + mul(ys[3] - ys[0], sin),
    )
    return mul(_least(along) + _most(along), HALF), _most(along) - _least(along)


@shared
def _enclosing(xs: Box, ys: Box) -> tuple[Box, Real]:
    """The smallest rotated box around four points. It has a side along two of them."""
    best_cos, best_sin, least = rounded(ONE, xs[0]), rounded(ZERO, xs[0]), rounded(-ONE, xs[0])
    x, y = xs, ys
    for nth in range(6):  # The edges, then the diagonals.
        dx, dy = (x[1] - x[0], y[1] - y[0]) if nth < 4 else (x[2] - x[0], y[2] - y[0])
        length = root(mul(dx, dx) + mul(dy, dy))
        if length != ZERO:
            cos, sin = dx / length, dy / length
            size = mul(_projected(xs, ys, cos, sin)[1], _projected(xs, ys, -sin, cos)[1])
            if least < ZERO or size < mul(least, _CLEARLY_LESS):
                best_cos, best_sin, least = cos, sin, size
        x, y = (x[1], x[2], x[3], x[0]), (y[1], y[2], y[3], y[0])
    along, width = _projected(xs, ys, best_cos, best_sin)
    across, height = _projected(xs, ys, -best_sin, best_cos)
    centre_x = xs[0] + (mul(along, best_cos) - mul(across, best_sin))
    centre_y = ys[0] + (mul(along, best_sin) + mul(across, best_cos))
    return (centre_x, centre_y, width, height), atan2(best_sin, best_cos)


@shared
def _corners(boxes: Array, row: int, source: int, convention: int) -> tuple[Box, Box]:
    """All x and all y. Before the box is turned they go clockwise from its top left."""
    a, b, c, d = box_at(boxes, row)
    if source == XYXYXYXY:
        return (a, c, boxes[row, 4], boxes[row, 6]), (b, d, boxes[row, 5], boxes[row, 7])
    if source != CXCYWHR:
        x1, y1, x2, y2 = convert((a, b, c, d), source, XYXY)
        return (x1, x2, x2, x1), (y1, y1, y2, y2)
    cos, sin = cos_sin(boxes[row, 4], convention)
    ux, uy = mul(mul(c, HALF), cos), mul(mul(c, HALF), sin)
    vx, vy = -mul(mul(d, HALF), sin), mul(mul(d, HALF), cos)
    xs = a - (ux + vx), a + (ux - vx), a + (ux + vx), a - (ux - vx)
    return xs, (b - (uy + vy), b + (uy - vy), b + (uy + vy), b - (uy - vy))


@shared
def convert_row(
    boxes: Array, row: int, source: int, target: int, convention: int, out: Array
) -> None:
    """Either format has an angle or four corners."""
    if source == target:
        for column in range(5 if source == CXCYWHR else 8):
            out[row, column] = boxes[row, column]
        return
    xs, ys = _corners(boxes, row, source, convention)
    if target == XYXYXYXY:
        out[row, 0], out[row, 2], out[row, 4], out[row, 6] = xs
        out[row, 1], out[row, 3], out[row, 5], out[row, 7] = ys
        return
    if target != CXCYWHR:
        box = convert((_least(xs), _least(ys), _most(xs), _most(ys)), XYXY, target)
    elif source == XYXYXYXY:
        box, radians = _enclosing(xs, ys)
        out[row, 4] = in_convention(radians, convention)
    else:
        box, out[row, 4] = convert(box_at(boxes, row), source, CXCYWH), ZERO
    out[row, 0], out[row, 1], out[row, 2], out[row, 3] = box

"""The arithmetic of rotated boxes. It has no loop over the data, so loops over it vectorise."""

import math
from typing import NamedTuple

import numpy as np

from .arithmetic import HALF, ONE, ZERO, greater, lesser, mul, rounded, row_wise, shared
from .boxes import box_at, convert
from .elementary import TWO, atan2, cos_sin, in_convention, polynomial, root
from .types import CXCYWH, CXCYWHR, XYXY, XYXYXYXY, Array, Box, Real, RealRows

_THREE, _NINE_QUARTERS = np.float32(3), np.float32(2.25)
_WIDER, _ROUNDING = np.float32(1 + 2**-19), np.float32(2**-22)
_SHORT, _LONG = np.float32(2**-14), np.float32(2**24)
EPSILON = np.float32(1e-7)
_FARTHEST, _SHRINK, _DOUBLINGS = np.float32(20), np.float32(-1 / 64), 6
_EXPM1_TERMS = tuple(1 / math.factorial(n) for n in range(9, 0, -1))


class Frame(NamedTuple):
    """A rotated box. Its width lies along (cos, sin)."""

    x: Real
    y: Real
    half_width: Real
    half_height: Real
    cos: Real
    sin: Real


@shared
def frame_of(box: Box, angle: Real, convention: int) -> Frame:
    """From a centre and sides. A negative side counts as 0, and an infinite one as NaN."""
    cos, sin = cos_sin(angle, convention)
    half_width = mul(box[2], HALF) + (box[2] - box[2])
    half_height = mul(box[3], HALF) + (box[3] - box[3])
    nothing = rounded(ZERO, cos)
    return Frame(
        box[0], box[1], greater(nothing, half_width), greater(nothing, half_height), cos, sin
    )


@shared
def frame_area(a: Frame) -> Real:
    """NaN unless all of the box is finite."""
    area = mul(a.half_width + a.half_width, a.half_height + a.half_height)
    return area + (((a.x - a.x) + (a.y - a.y)) + ((a.cos - a.cos) + (area - area)))


@shared
def extents(half_width: Real, half_height: Real, cos: Real, sin: Real) -> tuple[Real, Real]:
    """The half sides of a rotated box's upright hull."""
    return (
        mul(half_width, abs(cos)) + mul(half_height, abs(sin)),
        mul(half_width, abs(sin)) + mul(half_height, abs(cos)),
    )


@shared
def loose_hull(a: Frame, scale: Real) -> Box:
    """It holds the box, scaled about its centre, whatever the rounding."""
    across, down = extents(a.half_width, a.half_height, a.cos, a.sin)
    across = mul(mul(across, scale), _WIDER) + mul(abs(a.x), _ROUNDING)
    down = mul(mul(down, scale), _WIDER) + mul(abs(a.y), _ROUNDING)
    return a.x - across, a.y - down, a.x + across, a.y + down


@shared
def _turned_back(a: Frame, x: Real, y: Real) -> tuple[Real, Real]:
    """A vector along the box's width and height."""
    return mul(x, a.cos) + mul(y, a.sin), mul(y, a.cos) - mul(x, a.sin)


@shared
def contains(a: Frame, x: Real, y: Real) -> bool:
    """Edges included."""
    along, across = _turned_back(a, x - a.x, y - a.y)
    return bool((abs(along) <= a.half_width) & (abs(across) <= a.half_height))


@shared
def _clamp(x: Real, limit: Real) -> Real:
    return lesser(greater(x, -limit), limit)


@shared
def _edge_integral(a: Frame, x0: Real, y0: Real, x1: Real, y1: Real) -> Real:
    """Of clamp(y) d clamp(x), along an edge in the frame of `a`."""
    start, stop, limit = _clamp(x0, a.half_width), _clamp(x1, a.half_width), a.half_height
    run = stop - start
    slope = (y1 - y0) / (x1 - x0 if run != ZERO else ONE)
    first, last = y0 + mul(start - x0, slope), y1 + mul(stop - x1, slope)
    low, high = lesser(first, last), greater(first, last)
    bottom, top = _clamp(low, limit), _clamp(high, limit)
    # The mean of clamp(y), from the lengths of the parts below, inside and above.
    below, above = (
        greater(lesser(high, -limit) - low, ZERO),
        greater(high - greater(low, limit), ZERO),
    )
    inside = top - bottom
    length = (below + above) + inside
    moment = mul(above - below, limit) + mul(inside, mul(top + bottom, HALF))
    mean = moment / (length if inside > ZERO else ONE)
    return mul(run, mean if inside > ZERO else top)


@shared
def intersection(a: Frame, b: Frame) -> Real:
    """The common area, by Green's theorem. It is most accurate if `a` is the smaller box.

    Clamping to `a` maps the outline of `b` onto that of the intersection, plus parts of no area.
    """
    x, y = _turned_back(a, b.x - a.x, b.y - a.y)
    cos, sin = _turned_back(a, b.cos, b.sin)
    # So that boxes of one angle are exactly parallel.
    cos = (ONE if cos > ZERO else -ONE) if sin == ZERO else cos
    sin = (ONE if sin > ZERO else -ONE) if cos == ZERO else sin
    ux, uy = mul(b.half_width, cos), mul(b.half_width, sin)
    vx, vy = -mul(b.half_height, sin), mul(b.half_height, cos)
    x0, y0, x1, y1 = x - (ux + vx), y - (uy + vy), x + (ux - vx), y + (uy - vy)
    x2, y2, x3, y3 = x + (ux + vx), y + (uy + vy), x - (ux - vx), y - (uy - vy)
    along = _edge_integral(a, x0, y0, x1, y1) + _edge_integral(a, x2, y2, x3, y3)
    across = _edge_integral(a, x1, y1, x2, y2) + _edge_integral(a, x3, y3, x0, y0)
    # The separating-axis test makes a 0 exact.
    b_x, b_y = extents(b.half_width, b.half_height, cos, sin)
    a_x, a_y = extents(a.half_width, a.half_height, cos, sin)
    back_x, back_y = _turned_back(b, a.x - b.x, a.y - b.y)
    meets = (abs(x) < a.half_width + b_x) & (abs(y) < a.half_height + b_y)
    meets &= (abs(back_x) < b.half_width + a_x) & (abs(back_y) < b.half_height + a_y)
    return greater(-(along + across), ZERO) if meets else ZERO


@shared
def _spread(a: Frame, along: Real, across: Real) -> Real:
    """v' adj(S) v for the box's covariance S, times 3. The vector is in the box's frame."""
    first, second = mul(a.half_height, along), mul(a.half_width, across)
    return mul(first, first) + mul(second, second)


@shared
def _decay(x: Real) -> Real:
    """exp(-x) for x >= 0, to an ulp of 1."""
    small = mul(rounded(lesser(x, _FARTHEST), x), _SHRINK)
    less_one = mul(small, polynomial(small, _EXPM1_TERMS))
    for _ in range(_DOUBLINGS):
        less_one = mul(less_one, less_one + TWO)
    return ONE + less_one


@shared
def probiou(a: Frame, b: Frame, padding: Real) -> Real:
    """1 less the Hellinger distance of the boxes' Gaussians (Murrugarra-Llerena et al., 2021).

    Ultralytics' `padding` of 1e-7 suits only pixels. Every sum here has positive terms, so thin
    boxes lose no digits. It is 0 for a box that is not finite.
    """
    cos, sin = _turned_back(a, b.cos, b.sin)
    a_area, b_area = mul(a.half_width, a.half_height), mul(b.half_width, b.half_height)
    mixed = _spread(a, mul(b.half_width, cos), mul(b.half_width, sin))
    mixed += _spread(a, mul(b.half_height, sin), mul(b.half_height, cos))
    # Each of these three is 9 times its namesake.
    determinant = (mul(a_area, a_area) + mul(b_area, b_area)) + mixed
    padding = mul(mul(rounded(padding, cos), _THREE), _THREE)
    geometric = mul(mul(a_area, b_area), TWO + TWO) + padding
    dx, dy = b.x - a.x, b.y - a.y
    distance = _spread(a, *_turned_back(a, dx, dy)) + _spread(b, *_turned_back(b, dx, dy))
    is_solid = (geometric > ZERO) & (distance - distance == ZERO)
    exponent = mul(distance, _NINE_QUARTERS) / mul(
        determinant + padding if is_solid else ONE, _THREE
    )
    ratio = determinant / (geometric if is_solid else ONE) + EPSILON
    shared_mass = lesser(_decay(exponent) / root(ratio), rounded(ONE, cos) - EPSILON)
    return greater(ONE - root((ONE - shared_mass) + EPSILON), ZERO) if is_solid else ZERO


@shared
def _scaled(a: Frame, x: Real, y: Real, scale: Real) -> Frame:
    x, y = mul(x, scale), mul(y, scale)
    return Frame(x, y, mul(a.half_width, scale), mul(a.half_height, scale), a.cos, a.sin)


@shared
def probiou_scale(a: Frame) -> Real:
    """ProbIoU takes the sides' fourth powers, so extreme sides are first scaled to 1."""
    side = greater(a.half_width, a.half_height)
    return ONE / (side if (side > _LONG) | ((side < _SHORT) & (side > ZERO)) else ONE)


@shared
def scaled_probiou(a: Frame, b: Frame, scale: Real) -> Real:
    """Without padding, so the scale changes only the rounding."""
    origin = rounded(ZERO, scale)
    first, second = _scaled(a, origin, origin, scale), _scaled(b, b.x - a.x, b.y - a.y, scale)
    return probiou(first, second, ZERO)


def probiou_reach(threshold: float) -> float:
    """Boxes whose hulls miss, when scaled by this, have no ProbIoU above the threshold."""
    exponent = -math.log(max(1 - (1 - threshold) ** 2 - 2e-6, math.exp(-_FARTHEST)))
    return 2.02 * math.sqrt(exponent / 3)


# Conversions to and from rotated boxes and their four corners.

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


@row_wise
def put_rotated(
    row: int, boxes: RealRows, source: int, target: int, convention: int, out: RealRows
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

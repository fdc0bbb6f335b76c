"""The one-to-one matching of least cost, by shortest augmenting paths.

The shorter side of an image's problem are the *rows*, the other the *columns*. Among equal optima
it finds the one that SciPy does, which fixes the order in which columns are scanned.
"""

from typing import NamedTuple

import numpy as np

from ..arithmetic import ONE, ZERO, mul, shared
from ..boxes import NO_OFFSET, area, convert, iou_or, overlap_and_union
from ..elementary import LARGEST, exp, log, power, sigmoid
from ..overlaps import hull_penalty, hull_sides
from ..types import CXCYWH, NONE, XYXY, Array, Box, Float, Real
from .common import NAN, summed

_EPSILON = np.float32(1e-8)
_FAR = np.float64(np.inf)


class Hungarian(NamedTuple):
    focal: bool
    class_weight: Float
    l1_weight: Float
    giou_weight: Float
    alpha: Float
    gamma: Float


class Problem(NamedTuple):
    """The cost of a row and a column is costs[start + row * row_step + column * column_step]."""

    costs: Array
    start: int
    row_step: int
    column_step: int
    columns: int


class Paths(NamedTuple):
    """The solver's state, from `base` on. Each array has an entry per row or per column."""

    row_price: Array  # float64, like the next two
    column_price: Array
    distance: Array
    previous: Array  # the row from which the shortest path reaches a column
    row_of: Array
    column_of: Array
    waiting: Array  # the columns that the search has not reached, then those that it has
    base: int


@shared
def _shifted_exp(logit: Real, highest: Real) -> Real:
    return exp(logit - highest)


softmax_sum = summed(_shifted_exp)


@shared
def softmax_cost(logit: Real, highest: Real, total: Real) -> Real:
    return -mul(exp(logit - highest), ONE / total)


@shared
def focal_cost(logit: Real, alpha: Real, gamma: Real) -> Real:
    present = sigmoid(logit)
    absent = ONE - present
    if_present = mul(mul(alpha, power(absent, gamma)), -log(present + _EPSILON))
    if_absent = mul(mul(ONE - alpha, power(present, gamma)), -log(absent + _EPSILON))
    return if_present - if_absent if logit <= LARGEST else NAN


@shared
def both_forms(box: Box, box_format: int) -> tuple[Box, Box]:
    return convert(box, box_format, CXCYWH), convert(box, box_format, XYXY)


@shared
def pair_cost(
    rule: Hungarian, class_cost: Real, a_centred: Box, a: Box, b_centred: Box, b: Box
) -> Real:
    """Not finite if the prediction `a` is not, or has a negative side."""
    l1 = abs(a_centred[0] - b_centred[0]) + abs(a_centred[1] - b_centred[1])
    l1 = (l1 + abs(a_centred[2] - b_centred[2])) + abs(a_centred[3] - b_centred[3])
    overlap, union = overlap_and_union(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET), NO_OFFSET)
    hull_width, hull_height = hull_sides(a, b)
    giou = overlap / union - hull_penalty(mul(hull_width, hull_height), union)
    cost = (mul(rule.l1_weight, l1) + mul(rule.class_weight, class_cost)) - mul(
        rule.giou_weight, giou
    )
    return cost if (a[2] >= a[0]) & (a[3] >= a[1]) else NAN


@shared
def quality(predicted: Box, box: Box, box_format: int) -> Real:
    a, b = convert(predicted, box_format, XYXY), convert(box, box_format, XYXY)
    return iou_or(ZERO, a, area(a, NO_OFFSET), b, area(b, NO_OFFSET), NO_OFFSET)


@shared
def problem_of(costs: Array, start: int, width: int, boxes: int, queries: int) -> Problem:
    """`costs` has `width` entries for each box, of which `queries` take part."""
    row_step, column_step, columns = (width, 1, queries) if boxes < queries else (1, width, boxes)
    return Problem(costs, start, row_step, column_step, columns)


@shared
def reset(paths: Paths, index: int) -> None:
    """One row and one column, before the first search."""
    at = paths.base + index
    paths.row_price[at] = paths.column_price[at] = 0
    paths.row_of[at] = paths.column_of[at] = NONE


@shared
def enlist(paths: Paths, position: int, column: int) -> None:
    """Before each search, for every column, from the last to the first."""
    paths.waiting[paths.base + position] = column
    paths.distance[np.uint64(paths.base + column)] = _FAR


@shared
def relax(
    problem: Problem, paths: Paths, row: int, reached: Real, left: int, lane: int, lanes: int
) -> tuple[Real, int]:
    """Shorten paths by way of a row. Returns the least distance of this lane's waiting columns,
    and the highest rank among the columns that have it."""
    base, start = paths.base, problem.start + row * problem.row_step
    price, least, rank, position = paths.row_price[base + row], _FAR, -1, lane
    while position < left:
        column = paths.waiting[np.uint64(base + position)]
        at = np.uint64(base + column)
        cost = np.float64(problem.costs[np.uint64(start + column * problem.column_step)])
        through, distance = ((reached + cost) - price) - paths.column_price[at], paths.distance[at]
        if through < distance:
            distance = paths.distance[at] = through
            paths.previous[at] = row
        if distance <= least:
            # Of equals, the last free column wins, or else the first.
            own = left + position if paths.row_of[at] == NONE else left - 1 - position
            if distance < least or own > rank:
                least, rank = distance, own
        position += lanes
    return least, rank


@shared
def reach(paths: Paths, rank: int, left: int) -> int:
    """Move the column of that rank behind those that wait, and return it."""
    position = paths.base + (rank - left if rank >= left else left - 1 - rank)
    column, last = paths.waiting[position], paths.base + left - 1
    paths.waiting[position] = paths.waiting[last]
    paths.waiting[last] = column
    return int(column)


@shared
def augment(problem: Problem, paths: Paths, new_row: int, reached: Real, left: int) -> None:
    """The search has reached a free column. Update the prices, and shift the matches along."""
    base = paths.base
    paths.row_price[base + new_row] += reached
    for position in range(left + 1, problem.columns):
        at = base + paths.waiting[base + position]
        paths.row_price[base + paths.row_of[at]] += reached - paths.distance[at]
        paths.column_price[at] -= reached - paths.distance[at]
    column = paths.waiting[base + left]
    while column != NONE:
        row = paths.previous[base + column]
        paths.row_of[base + column], freed = row, paths.column_of[base + row]
        paths.column_of[base + row] = column
        column = freed

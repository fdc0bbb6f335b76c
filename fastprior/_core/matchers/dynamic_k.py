"""SimOTA and soft labels: a box takes its k cheapest points, with k the sum of its best IoUs.

Only points of the image's *pool* take part: those inside some box, or near its centre. A pair's
cost has a class term, an IoU term and a position term. None is negative by more than rounding, so
the last two, which are cheap, rule out most pairs. The class term sums over all classes: that sum
is made at most once for a point, and then only the box's own class is exchanged in it.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import ONE, ZERO, greater, lesser, mul, shared
from ..batch import GroundTruth, PointGrid, Predictions, ThreadTile
from ..boxes import four_at
from ..elementary import INFINITY, above_log, exp, exp10, is_finite, log, log1p, sqrt
from ..select import CONTESTED, NOTHING, index_of, key_of, offer, score_of, take
from ..strided import box_in, real_in
from ..types import Array, Box, Float, Real
from .common import (
    NAN,
    Level,
    Window,
    around,
    centre_of,
    level_at,
    level_of,
    margin,
    pair_iou,
    point_of,
    summed,
    window,
    x_of,
    y_of,
)

# Values of Pool.sums beside the sums themselves.
OUTSIDE, NOT_SUMMED = np.float32(-2), np.float32(-1)

_PENALTY, _EPSILON, _MOST_LOSS = np.float32(1e5), np.float32(1e-7), np.float32(100)
_LOG10_E, _SLACK = np.float32(1 / np.log(10)), np.float32(0.01)


class DynamicK(NamedTuple):
    soft: bool  # soft labels on logits, or else SimOTA on probabilities
    top_k: int
    radius: Float
    iou_weight: Float
    class_weight: Float


class Pool(NamedTuple):
    """An image's points are at `base` and after."""

    sums: Array
    base: int
    image: int


@shared
def central(level: Level, box: Box, radius: Real) -> Box:
    x, y = centre_of(box)
    return around(x, y, mul(radius, level.step_x), mul(radius, level.step_y))


@shared
def brings_to_pool(rule: DynamicK, level: Level, x: Real, y: Real, box: Box) -> Any:
    if margin(x, y, box) > ZERO:
        return True
    return not rule.soft and margin(x, y, central(level, box, rule.radius)) > ZERO


@shared
def _absence_loss(probability: Real, unused: Real) -> Real:
    return lesser(-log1p(-lesser(greater(probability, ZERO), ONE)), _MOST_LOSS)


@shared
def _soft_loss(logit: Real, label: Real) -> Real:
    """Cross-entropy against a soft label, times the square of the error."""
    small = exp(-abs(logit))
    error = label - (ONE if logit > ZERO else small) / (ONE + small)
    entropy = (greater(logit, ZERO) - mul(logit, label)) + log1p(small)
    return mul(entropy, mul(error, error))


_sum_absence_losses, _sum_soft_losses = summed(_absence_loss), summed(_soft_loss)


@shared
def class_sum(predictions: Predictions, rule: DynamicK, image: int, point: int) -> Real:
    """The class cost of a point if no class were the box's."""
    if rule.soft:
        return _sum_soft_losses(predictions, image, point, ZERO)
    return _sum_absence_losses(predictions, image, point, ZERO)


@shared
def _place_cost(rule: DynamicK, level: Level, x: Real, y: Real, box: Box) -> Real:
    if not rule.soft:
        near = margin(x, y, central(level, box, rule.radius))
        return ZERO if lesser(margin(x, y, box), near) > ZERO else _PENALTY
    centre_x, centre_y = centre_of(box)
    across, down = x - centre_x, y - centre_y
    return exp10(sqrt(mul(across, across) + mul(down, down)) / level.step_x - rule.radius)


@shared
def _cost(
    predictions: Predictions,
    rule: DynamicK,
    pool: Pool,
    point: int,
    box: Box,
    label: int,
    position: Real,
    limit: Real,
) -> Real:
    """NaN if it is sure to exceed `limit`, or a score is not finite."""
    iou = pair_iou(box_in(predictions.boxes, pool.image, point), box)
    if mul(-above_log(iou + _EPSILON), rule.iou_weight) + position > limit:
        return NAN
    overlap = mul(-log(iou + _EPSILON), rule.iou_weight)
    score = real_in(predictions.scores, pool.image, point, label)
    if rule.soft:
        own = _soft_loss(score, iou)
    else:
        own = lesser(-log(lesser(greater(score, ZERO), ONE)), _MOST_LOSS)
    if (mul(own, rule.class_weight) + overlap) + position > limit:
        return NAN
    if pool.sums[pool.base + point] == NOT_SUMMED:
        pool.sums[pool.base + point] = class_sum(predictions, rule, pool.image, point)
    total = pool.sums[pool.base + point]
    if not (is_finite(total) and is_finite(score)):
        return NAN
    others = total - (_soft_loss(score, ZERO) if rule.soft else _absence_loss(score, ZERO))
    return (mul(greater(others, ZERO) + own, rule.class_weight) + overlap) + position


@shared
def how_many(keys: Array, size: int) -> int:
    """k, from the list of a box's best IoUs."""
    total = ZERO
    for i in range(size):
        total += greater(score_of(keys[i]), ZERO)
    return min(max(int(np.int32(total)), 1), size)


@shared
def _affordable(rule: DynamicK, level: Level, box: Box, limit: Real) -> Window:
    """No cell outside has a cost up to `limit`."""
    if not rule.soft:
        if limit < _PENALTY - ONE:
            return 0, 0, 0, 0
    elif limit < INFINITY:
        strides = (rule.radius + _SLACK) + mul(log(greater(limit, ZERO) + _SLACK), _LOG10_E)
        x, y = centre_of(box)
        reach = mul(strides, level.step_x)
        return window(level, around(x, y, reach, reach), ZERO)
    return 0, level.rows, 0, level.columns


@shared
def rank_cheapest(
    grid: PointGrid,
    predictions: Predictions,
    rule: DynamicK,
    pool: Pool,
    box: Box,
    label: int,
    tile: ThreadTile,
    keys: Array,
    at: int,
    size: int,
    limit: Real,
    central_cells: bool,
) -> None:
    """Offer either the cells near the box's centre, which mostly suffice, or all the others."""
    common_limit, is_alone = limit, tile.rows * tile.columns == 1
    for nth in range(grid.levels):
        level = level_at(grid, grid.levels - 1 - nth)
        near = window(level, central(level, box, rule.radius), ZERO)
        # A ThreadTile divides a window among its threads, so all must have the same window.
        far = _affordable(rule, level, box, limit if is_alone else common_limit)
        top, bottom, left, right = near if central_cells else far
        row = top + tile.row
        while row < bottom:
            y, column = y_of(level, row), left + tile.column
            while column < right:
                point = level.first + row * level.columns + column
                is_central = (near[0] <= row < near[1]) & (near[2] <= column < near[3])
                if is_central == central_cells and pool.sums[pool.base + point] != OUTSIDE:
                    position = _place_cost(rule, level, x_of(level, column), y, box)
                    if position - _SLACK <= limit:
                        cost = _cost(predictions, rule, pool, point, box, label, position, limit)
                        if cost <= limit:
                            offer(keys, at, size, key_of(-cost, point))
                            limit = lesser(limit, -score_of(keys[at + size - 1]))
                column += tile.columns
            row += tile.rows


@shared
def take_ranked(keys: Array, size: int, slot: int, takers: Array, base: int) -> None:
    for i in range(size):
        if keys[i] != NOTHING:
            take(takers, base + index_of(keys[i]), slot)


@shared
def _cheapest_box(
    grid: PointGrid,
    predictions: Predictions,
    rule: DynamicK,
    gt: GroundTruth,
    pool: Pool,
    point: int,
    taker: int,
) -> int:
    """Among all boxes of the image. A taker goes first, as its cost rules out most others."""
    level = level_of(grid, point)
    x, y = point_of(level, point)
    best, least, reach = taker, INFINITY, INFINITY
    start = gt.starts[pool.image]
    for turn in range(start - 1, gt.stops[pool.image]):
        slot = turn if turn >= start else taker
        box = four_at(gt.boxes, slot)
        centre_x, centre_y = centre_of(box)
        if greater(abs(x - centre_x), abs(y - centre_y)) > reach:
            continue
        position = _place_cost(rule, level, x, y, box)
        cost = _cost(predictions, rule, pool, point, box, gt.labels[slot], position, least)
        if cost < least or (cost == least and slot < best):
            best, least = slot, cost
            if cost < _PENALTY - ONE:
                extra = mul(log(greater(cost, ZERO) + ONE), _LOG10_E) if rule.soft else ZERO
                reach = mul((rule.radius + ONE) + extra, greater(level.step_x, level.step_y))
    return best


@shared
def verdict(
    grid: PointGrid,
    predictions: Predictions,
    rule: DynamicK,
    gt: GroundTruth,
    pool: Pool,
    point: int,
    taker: int,
) -> tuple[int, Real]:
    """The slot and the IoU of a point that some box took."""
    slot = taker & (CONTESTED - 1)
    if taker >= CONTESTED:
        slot = _cheapest_box(grid, predictions, rule, gt, pool, point, slot)
    return slot, pair_iou(box_in(predictions.boxes, pool.image, point), four_at(gt.boxes, slot))

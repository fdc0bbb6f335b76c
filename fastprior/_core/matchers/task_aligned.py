"""Task-aligned assignment. A pair's metric is score ** alpha * CIoU ** beta.

The steps: each box ranks its candidates and takes the best. A point that several took goes to
the highest CIoU. Each box then settles the scale of its points' qualities.
Rotated boxes have ProbIoU wherever these comments say CIoU.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, divide, greater, lesser, mul, shared
from ..batch import GroundTruth, PointGrid, Predictions
from ..boxes import NO_OFFSET, four_at, overlap_sides
from ..elementary import UPRIGHT, atan, is_finite, power, sigmoid
from ..overlaps import aspect_penalty, distance_penalty, hull_sides
from ..rotated import EPSILON, Frame, contains, frame_of, loose_hull, probiou
from ..select import CONTESTED, NOTHING, index_of, key_of, offer, raise_to, score_of, take
from ..strided import box_in, is_finite_box, real_in
from ..types import BACKGROUND, Array, Box, Float, Real
from .common import Level, Window, around, centre_of, level_of, margin, point_of, window

_INSIDE = _METRIC_EPSILON = np.float32(1e-9)
_ALMOST, _TINY = np.float32(0.99), np.finfo(np.float32).tiny


class TaskAligned(NamedTuple):
    top_k: int
    final_k: int  # 0 keeps every point
    alpha: Float
    beta: Float
    least_side: Float
    as_ultralytics: bool  # A contested point without any overlap goes to the first box of all.
    convention: int  # of the angles


class GtBox(NamedTuple):
    """One box, with what all its pairs need."""

    image: int
    slot: int
    label: int
    box: Box
    area: Real
    aspect: Real
    reach: Box  # its candidates lie in here
    convention: int
    frame: Frame  # if it is rotated
    least_half: Real  # of a side, for its candidates


class MatchState(NamedTuple):
    """The state of an image's points, from `base` on in the first two arrays."""

    takers: Array  # BACKGROUND, or a slot as `take` leaves it
    best: Array  # the key of the highest CIoU and its slot; 0 at first
    base: int
    first_slot: int


# The highest metric and the highest CIoU among a box's points, and the least key that it keeps.
Scale = tuple[Real, Real, int]


@shared
def _padded_area(box: Box) -> Real:
    return mul(box[2] - box[0], (box[3] - box[1]) + EPSILON)


@shared
def _aspect(box: Box) -> Real:
    return atan((box[2] - box[0]) / ((box[3] - box[1]) + EPSILON))


@shared
def gt_box_at(gt: GroundTruth, rule: TaskAligned, image: int, slot: int) -> GtBox:
    box, least = four_at(gt.boxes, slot), mul(rule.least_side, HALF)
    if rule.convention == UPRIGHT:
        (x, y), frame = centre_of(box), Frame(ZERO, ZERO, ZERO, ZERO, ZERO, ZERO)
        across = greater(mul(box[2] - box[0], HALF), least)
        reach = around(x, y, across, greater(mul(box[3] - box[1], HALF), least))
    else:
        frame = frame_of(box, gt.angles[slot], rule.convention)
        reach = loose_hull(_at_least(frame, least), ONE)
    own, aspect = _padded_area(box), _aspect(box)
    return GtBox(
        image, slot, gt.labels[slot], box, own, aspect, reach, rule.convention, frame, least
    )


@shared
def _at_least(a: Frame, half: Real) -> Frame:
    return Frame(a.x, a.y, greater(a.half_width, half), greater(a.half_height, half), a.cos, a.sin)


@shared
def is_inside(own: GtBox, x: Real, y: Real) -> bool:
    """Of a point within the box's reach."""
    return own.convention == UPRIGHT or contains(_at_least(own.frame, own.least_half), x, y)


@shared
def angle_at(predictions: Predictions, own: GtBox, point: int) -> Real:
    return ZERO if own.convention == UPRIGHT else real_in(predictions.boxes, own.image, point, 4)


@shared
def rotated_overlap(own: GtBox, predicted: Box, angle: Real) -> Real:
    return probiou(own.frame, frame_of(predicted, angle, own.convention), EPSILON)


@shared
def complete_iou(own: GtBox, predicted: Box) -> Real:
    """Never below 0, and 0 if the prediction is not finite. It has no branch, to vectorise."""
    width, height = overlap_sides(own.box, predicted, NO_OFFSET)
    overlap = mul(width, height)
    iou = divide(overlap, ((own.area + _padded_area(predicted)) - overlap) + EPSILON)
    box = own.box
    across = mul(((predicted[0] + predicted[2]) - box[0]) - box[2], HALF)
    down = mul(((predicted[1] + predicted[3]) - box[1]) - box[3], HALF)
    penalty = distance_penalty(across, down, *hull_sides(box, predicted))
    penalty += aspect_penalty(_aspect(predicted) - own.aspect, iou)
    return lesser(greater(iou - penalty, ZERO), greater(iou, ZERO))


@shared
def overlap_at(predictions: Predictions, own: GtBox, point: int) -> Real:
    predicted = box_in(predictions.boxes, own.image, point)
    if own.convention == UPRIGHT:
        return complete_iou(own, predicted)
    return rotated_overlap(own, predicted, angle_at(predictions, own, point))


@shared
def _metric(rule: TaskAligned, score: Real, overlap: Real) -> Real:
    """The score is held to 1, so the metric is at most its second factor."""
    factor = power(lesser(greater(score, ZERO), ONE), rule.alpha) if is_finite(score) else ZERO
    return mul(factor, power(overlap, rule.beta))


@shared
def score_at(predictions: Predictions, own: GtBox, point: int) -> Real:
    score = real_in(predictions.scores, own.image, point, own.label)
    return sigmoid(score) if predictions.needs_sigmoid else score


@shared
def _is_sound(predictions: Predictions, own: GtBox, point: int) -> bool:
    predicted = box_in(predictions.boxes, own.image, point)
    is_box = is_finite_box(predicted) and is_finite(angle_at(predictions, own, point))
    return is_box and is_finite(score_at(predictions, own, point))


@shared
def _is_candidate(grid: PointGrid, own: GtBox, point: int) -> Any:
    x, y = point_of(level_of(grid, point), point)
    return margin(x, y, own.reach) > _INSIDE and is_inside(own, x, y)


@shared
def candidates(level: Level, own: GtBox) -> Window:
    return window(level, own.reach, _INSIDE)


@shared
def bid(own: GtBox, point: int, overlap: Real, state: MatchState) -> None:
    """For every candidate, in case several boxes take it. Without overlap only a taker bids."""
    raise_to(state.best, state.base + point, key_of(overlap, own.slot) if overlap > ZERO else 0)


@shared
def least_overlap(rule: TaskAligned, last_key: int) -> Real:
    """With no more than this a point cannot enter the list, so its score need not be read."""
    floor = score_of(last_key)
    return mul(power(floor, ONE / rule.beta), _ALMOST) if floor > _TINY else ZERO


@shared
def consider(
    rule: TaskAligned, point: int, score: Real, overlap: Real, keys: Array, at: int, size: int
) -> None:
    """List a point if its metric is above 0."""
    metric = _metric(rule, score, overlap)
    if metric > ZERO:
        offer(keys, at, size, key_of(metric, point))


@shared
def _fill_with_zeros(keys: Array, size: int, points: int) -> None:
    """A short list goes on with the first of all other points, whose metrics tie at 0."""
    point = 0
    while point < points and keys[size - 1] == NOTHING:
        listed = False
        for i in range(size):
            listed |= index_of(keys[i]) == point
        if not listed:
            offer(keys, 0, size, key_of(ZERO, point))
        point += 1


@shared
def take_ranked(
    grid: PointGrid,
    predictions: Predictions,
    rule: TaskAligned,
    own: GtBox,
    points: int,
    keys: Array,
    state: MatchState,
) -> None:
    _fill_with_zeros(keys, rule.top_k, points)
    for i in range(min(rule.top_k, points)):
        point = index_of(keys[i])
        if score_of(keys[i]) > ZERO or (
            _is_candidate(grid, own, point) and _is_sound(predictions, own, point)
        ):
            take(state.takers, state.base + point, own.slot)
            heir = state.first_slot if rule.as_ultralytics else own.slot
            raise_to(state.best, state.base + point, key_of(ZERO, heir))


@shared
def owner(state: MatchState, point: int) -> int:
    """Of several takers, the highest CIoU; or if every CIoU is 0, the first."""
    taker = int(state.takers[state.base + point])
    return taker if taker < CONTESTED else index_of(state.best[state.base + point])


@shared
def owned_overlap(predictions: Predictions, own: GtBox, point: int, state: MatchState) -> Real:
    """The owner's CIoU: the best bid, unless that came from a box that left the point to it."""
    best = state.best[state.base + point]
    if state.takers[state.base + point] >= CONTESTED or index_of(best) == own.slot:
        return score_of(best)
    return overlap_at(predictions, own, point)


@shared
def settle(
    predictions: Predictions,
    rule: TaskAligned,
    own: GtBox,
    points: int,
    state: MatchState,
    keys: Array,
    highest: Real,
) -> Scale:
    """From the list of a box's own points, max(final_k, 1) long, and their highest CIoU."""
    metric, cutoff = greater(score_of(keys[0]), ZERO), NOTHING
    if rule.final_k:
        _fill_with_zeros(keys, rule.final_k, points)
        highest, cutoff = ZERO, keys[rule.final_k - 1]
        for i in range(min(rule.final_k, points)):
            point = index_of(keys[i])
            if owner(state, point) == own.slot:
                highest = greater(highest, owned_overlap(predictions, own, point, state))
    return metric, highest, cutoff


@shared
def verdict(
    predictions: Predictions,
    rule: TaskAligned,
    own: GtBox,
    point: int,
    state: MatchState,
    scale: Scale,
) -> tuple[int, Real]:
    """The slot and the quality of one of the box's own points."""
    overlap = owned_overlap(predictions, own, point, state)
    metric = _metric(rule, score_at(predictions, own, point), overlap)
    if key_of(metric, point) < scale[2] or not _is_sound(predictions, own, point):
        return BACKGROUND, ZERO
    return own.slot, mul(metric, scale[1]) / (scale[0] + _METRIC_EPSILON)

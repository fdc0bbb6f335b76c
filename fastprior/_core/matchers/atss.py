"""ATSS: of the priors nearest to a box on each level, those with an unusually high IoU."""

import math
from typing import NamedTuple

import numpy as np

from ..arithmetic import ZERO, greater, mul, shared
from ..batch import AssignArgs
from ..elementary import INFINITY, sqrt
from ..select import NOTHING, clear, index_of, key_of, offer, raise_to, score_of
from ..strided import StridedRef, box_in
from ..types import IGNORED, Array, Box, Float
from .common import Level, around, centre_of, is_in_a_region, margin, pair_iou, window, x_of, y_of

_FAR = np.float32(1e8)  # the distance of a prior in an ignore region
_INSIDE = np.float32(0.01)
_ALMOST, _ROUNDING = np.float32(0.999), np.float32(1e-6)


class ATSS(NamedTuple):
    top_k: int
    ignore_iof: Float
    reach: Float  # in strides: as a rule, this far holds top_k priors


@shared
def mark_if_ignored(job: AssignArgs, rule: ATSS, image: int, prior: int) -> None:
    """Once for each prior, in `matched`, before any box looks at it."""
    if is_in_a_region(job.regions, image, box_in(job.priors.ref, 0, prior), rule.ignore_iof):
        job.out.matched[image * job.width + prior] = IGNORED


@shared
def rank_nearest(
    job: AssignArgs, level: Level, rule: ATSS, image: int, box: Box, keys: Array, at: int
) -> None:
    """List one level's candidates, with their IoUs as scores."""
    x, y = centre_of(box)
    reach = mul(rule.reach, greater(level.step_x, level.step_y))
    while True:
        clear(keys, at, rule.top_k)
        top, bottom, left, right = window(level, around(x, y, reach, reach), ZERO)
        for row in range(top, bottom):
            down = y_of(level, row) - y
            for column in range(left, right):
                prior, across = level.first + row * level.columns + column, x_of(level, column) - x
                distance = sqrt(mul(across, across) + mul(down, down))
                if job.regions.width and job.out.matched[image * job.width + prior] == IGNORED:
                    distance = _FAR
                offer(keys, at, rule.top_k, key_of(-distance, prior))
        unseen = mul(reach, _ALMOST) - mul(abs(x) + abs(y), _ROUNDING)
        whole = bottom - top == level.rows and right - left == level.columns
        if whole or -score_of(keys[at + rule.top_k - 1]) < min(unseen, _FAR) or reach == INFINITY:
            break
        reach += reach
    for i in range(at, at + rule.top_k):
        if keys[i] != NOTHING:
            prior = index_of(keys[i])
            keys[i] = key_of(pair_iou(box_in(job.priors.ref, 0, prior), box), prior)


@shared
def claim_above_threshold(
    priors: StridedRef, box: Box, slot: int, keys: Array, size: int, best: Array, base: int
) -> None:
    """The threshold is the mean plus the standard deviation, each summed in float64."""
    count, total, squares = 0, np.float64(0), np.float64(0)
    for i in range(size):
        if keys[i] != NOTHING:
            count, total = count + 1, total + np.float64(score_of(keys[i]))
    if count < 2:
        return
    mean = total / count
    for i in range(size):
        if keys[i] != NOTHING:
            away = np.float64(score_of(keys[i])) - mean
            squares += mul(away, away)
    threshold = np.float32(mean) + np.float32(math.sqrt(squares / (count - 1)))
    for i in range(size):
        if score_of(keys[i]) >= threshold:
            prior = index_of(keys[i])
            x, y = centre_of(box_in(priors, 0, prior))
            if margin(x, y, box) > _INSIDE:
                raise_to(best, base + prior, key_of(score_of(keys[i]), slot))

"""Task-aligned assignment. A box's candidates are copied a run at a time, so CIoU vectorises."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO, greater
from ..._core.batch import AssignArgs, GroundTruth, Predictions
from ..._core.elementary import UPRIGHT
from ..._core.matchers import task_aligned as rules
from ..._core.matchers.common import Level, level_at, x_of, y_of
from ..._core.matchers.task_aligned import GtBox, MatchState, TaskAligned
from ..._core.select import clear
from ..._core.strided import box_in
from ..._core.types import BACKGROUND, NONE, Array, Box, Single
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .common import fill, next_unlike, start_as_background

_RUN, _VECTOR = 256, 8
_OVERLAP = 4 * _RUN


class Scratch(NamedTuple):
    keys: Array
    fields: Array  # of a run: all x1, all y1, all x2, all y2, then the angles or the CIoUs
    points: Array  # of a run
    best: Array
    # Each box's own points as a linked list.
    last_owned: Array
    previous: Array


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: TaskAligned) -> None:
    scratch = Scratch(
        np.empty(max(rule.top_k, rule.final_k), np.int64),
        np.zeros(_OVERLAP + _RUN, np.float32),
        np.empty(_RUN, np.int32),
        np.empty(job.width, np.int64),
        np.empty(len(gt.labels), np.int32),
        np.empty(job.width, np.int32),
    )
    for image in items(queue, job.images):
        start_as_background(job, image)
        if gt.starts[image] < gt.stops[image]:
            _match(job, gt, rule, image, scratch)


@helper
def _predicted(fields: Array, i: int) -> Box:
    return fields[i], fields[i + _RUN], fields[i + 2 * _RUN], fields[i + 3 * _RUN]


@helper
def _copy_row(
    job: AssignArgs,
    own: GtBox,
    level: Level,
    row: int,
    left: int,
    right: int,
    scratch: Scratch,
    count: int,
) -> int:
    """Add a row's candidates to a run of `count`, and return its new length."""
    first, y = level.first + row * level.columns, y_of(level, row)
    for column in range(left, right):
        if rules.is_inside(own, x_of(level, column), y):
            point, at = first + column, np.uint64(count)
            box, scratch.points[at] = box_in(job.predictions.boxes, own.image, point), point
            for field in range(4):
                scratch.fields[at + np.uint64(field * _RUN)] = box[field]
            scratch.fields[at + np.uint64(_OVERLAP)] = rules.angle_at(job.predictions, own, point)
            count += 1
    return count


@helper
def _consider_run(
    predictions: Predictions,
    rule: TaskAligned,
    own: GtBox,
    state: MatchState,
    scratch: Scratch,
    count: int,
) -> None:
    fields, overlaps = scratch.fields, scratch.fields[_OVERLAP:]
    padded = (count + _VECTOR - 1) // _VECTOR * _VECTOR
    for i in range(padded if own.convention == UPRIGHT else 0):
        fields[i + _OVERLAP] = rules.complete_iou(own, _predicted(fields, i))
    for i in range(0 if own.convention == UPRIGHT else padded):
        fields[i + _OVERLAP] = rules.rotated_overlap(
            own, _predicted(fields, i), fields[i + _OVERLAP]
        )
    least, kept = rules.least_overlap(rule, scratch.keys[rule.top_k - 1]), np.uint64(0)
    for i in range(count):
        point, overlap = scratch.points[i], overlaps[i]
        rules.bid(own, point, overlap, state)
        scratch.points[kept], overlaps[kept] = point, overlap
        kept += np.uint64(overlap > least)
    # Most scores miss the cache. In a loop without branches they are fetched side by side.
    for i in range(kept):
        fields[i] = rules.score_at(predictions, own, scratch.points[i])
    for i in range(kept):
        rules.consider(rule, scratch.points[i], fields[i], overlaps[i], scratch.keys, 0, rule.top_k)


@helper
def _rank(
    job: AssignArgs, rule: TaskAligned, own: GtBox, state: MatchState, scratch: Scratch
) -> None:
    """Coarse levels come first: their few points set a floor that spares reading most scores."""
    for nth in range(job.grid.levels):
        level = level_at(job.grid, job.grid.levels - 1 - nth)
        top, bottom, left, right = rules.candidates(level, own)
        row, column = top, left
        while row < bottom and left < right:
            count = 0
            while row < bottom and count < _RUN:
                stop = min(right, column + _RUN - count)
                count, column = _copy_row(job, own, level, row, column, stop, scratch, count), stop
                if column == right:
                    row, column = row + 1, left
            _consider_run(job.predictions, rule, own, state, scratch, count)


@helper
def _settle(
    job: AssignArgs, rule: TaskAligned, own: GtBox, state: MatchState, scratch: Scratch
) -> None:
    predictions, size, highest = job.predictions, max(rule.final_k, 1), ZERO
    clear(scratch.keys, 0, size)
    point = scratch.last_owned[own.slot]
    while point != NONE:
        overlap = rules.owned_overlap(predictions, own, point, state)
        score = rules.score_at(predictions, own, point)
        rules.consider(rule, point, score, overlap, scratch.keys, 0, size)
        highest, point = greater(highest, overlap), scratch.previous[point]
    scale = rules.settle(predictions, rule, own, job.width, state, scratch.keys, highest)
    point, base = scratch.last_owned[own.slot], own.image * job.width
    while point != NONE:
        found = rules.verdict(predictions, rule, own, point, state, scale)
        job.out.matched[base + point], job.out.quality[base + point] = found
        point = scratch.previous[point]


@helper
def _match(
    job: AssignArgs, gt: GroundTruth, rule: TaskAligned, image: int, scratch: Scratch
) -> None:
    start, stop, points = gt.starts[image], gt.stops[image], job.width
    state = MatchState(
        job.out.matched[image * points : (image + 1) * points], scratch.best, 0, start
    )
    fill(scratch.best, 0, points, 0)
    for slot in range(start, stop):
        own, scratch.last_owned[slot] = rules.gt_box_at(gt, rule, image, slot), NONE
        clear(scratch.keys, 0, rule.top_k)
        _rank(job, rule, own, state, scratch)
        rules.take_ranked(job.grid, job.predictions, rule, own, points, scratch.keys, state)
    point = next_unlike(state.takers, 0, points, BACKGROUND)
    while point < points:
        slot = rules.owner(state, point)
        scratch.previous[point], scratch.last_owned[slot] = scratch.last_owned[slot], point
        point = next_unlike(state.takers, point + 1, points, BACKGROUND)
    for slot in range(start, stop):
        _settle(job, rule, rules.gt_box_at(gt, rule, image, slot), state, scratch)

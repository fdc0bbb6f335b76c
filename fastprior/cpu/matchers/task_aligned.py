"""Task-aligned assignment. A box's candidates are copied a run at a time, so CIoU vectorises."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO, greater
from ..._core.matchers import task_aligned as rules
from ..._core.matchers.lattice import level_at
from ..._core.matchers.ranking import clear
from ..._core.matchers.records import Job, Predictions, Truth
from ..._core.matchers.task_aligned import Claims, Subject, TaskAligned
from ..._core.records import BACKGROUND, NONE, Array
from ..._core.tables import box_in
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .images import fill, next_unlike, start_as_background

_RUN, _VECTOR = 256, 8
_OVERLAP = 4 * _RUN


class Room(NamedTuple):
    keys: Array
    fields: Array  # of a run: all x1, all y1, all x2, all y2, then the CIoUs
    points: Array  # of a run
    best: Array
    # Each box's own points as a linked list.
    last_owned: Array
    previous: Array


@ParallelKernel
def match_images(queue: Queue, job: Job, truth: Truth, rule: TaskAligned) -> None:
    room = Room(
        np.empty(max(rule.top_k, rule.final_k), np.int64),
        np.zeros(_OVERLAP + _RUN, np.float32),
        np.empty(_RUN, np.int32),
        np.empty(job.width, np.int64),
        np.empty(len(truth.labels), np.int32),
        np.empty(job.width, np.int32),
    )
    for image in items(queue, job.images):
        start_as_background(job, image)
        if truth.starts[image] < truth.stops[image]:
            _match(job, truth, rule, image, room)


@helper
def _consider_run(
    predictions: Predictions,
    rule: TaskAligned,
    own: Subject,
    claims: Claims,
    room: Room,
    count: int,
) -> None:
    fields, overlaps = room.fields, room.fields[_OVERLAP:]
    for i in range((count + _VECTOR - 1) // _VECTOR * _VECTOR):
        predicted = fields[i], fields[i + _RUN], fields[i + 2 * _RUN], fields[i + 3 * _RUN]
        fields[i + _OVERLAP] = rules.complete_iou(own, predicted)
    least, kept = rules.least_overlap(rule, room.keys[rule.top_k - 1]), np.uint64(0)
    for i in range(count):
        point, overlap = room.points[i], overlaps[i]
        rules.bid(own, point, overlap, claims)
        room.points[kept], overlaps[kept] = point, overlap
        kept += np.uint64(overlap > least)
    # Most scores miss the cache. In a loop without branches they are fetched side by side.
    for i in range(kept):
        fields[i] = rules.score_at(predictions, own, room.points[i])
    for i in range(kept):
        rules.consider(rule, room.points[i], fields[i], overlaps[i], room.keys, 0, rule.top_k)


@helper
def _rank(job: Job, rule: TaskAligned, own: Subject, claims: Claims, room: Room) -> None:
    """Coarse levels come first: their few points set a floor that spares reading most scores."""
    for nth in range(job.lattice.levels):
        level = level_at(job.lattice, job.lattice.levels - 1 - nth)
        top, bottom, left, right = rules.candidates(level, own)
        row, column = top, left
        while row < bottom and left < right:
            count = 0
            while row < bottom and count < _RUN:
                first = level.first + row * level.columns + column
                length = min(right - column, _RUN - count)
                for i in range(length):
                    at, box = count + i, box_in(job.predictions.boxes, own.image, first + i)
                    room.points[np.uint64(at)] = first + i
                    for field in range(4):
                        room.fields[np.uint64(at + field * _RUN)] = box[field]
                count, column = count + length, column + length
                if column == right:
                    row, column = row + 1, left
            _consider_run(job.predictions, rule, own, claims, room, count)


@helper
def _settle(job: Job, rule: TaskAligned, own: Subject, claims: Claims, room: Room) -> None:
    predictions, size, highest = job.predictions, max(rule.final_k, 1), ZERO
    clear(room.keys, 0, size)
    point = room.last_owned[own.slot]
    while point != NONE:
        overlap = rules.owned_overlap(predictions, own, point, claims)
        score = rules.score_at(predictions, own, point)
        rules.consider(rule, point, score, overlap, room.keys, 0, size)
        highest, point = greater(highest, overlap), room.previous[point]
    scale = rules.settle(predictions, rule, own, job.width, claims, room.keys, highest)
    point, base = room.last_owned[own.slot], own.image * job.width
    while point != NONE:
        found = rules.verdict(predictions, rule, own, point, claims, scale)
        job.out.matched[base + point], job.out.quality[base + point] = found
        point = room.previous[point]


@helper
def _match(job: Job, truth: Truth, rule: TaskAligned, image: int, room: Room) -> None:
    start, stop, points = truth.starts[image], truth.stops[image], job.width
    claims = Claims(job.out.matched[image * points : (image + 1) * points], room.best, 0, start)
    fill(room.best, 0, points, 0)
    for slot in range(start, stop):
        own, room.last_owned[slot] = rules.subject_at(truth, rule, image, slot), NONE
        clear(room.keys, 0, rule.top_k)
        _rank(job, rule, own, claims, room)
        rules.take_ranked(job.lattice, job.predictions, rule, own, points, room.keys, claims)
    point = next_unlike(claims.takers, 0, points, BACKGROUND)
    while point < points:
        slot = rules.owner(claims, point)
        room.previous[point], room.last_owned[slot] = room.last_owned[slot], point
        point = next_unlike(claims.takers, point + 1, points, BACKGROUND)
    for slot in range(start, stop):
        _settle(job, rule, rules.subject_at(truth, rule, image, slot), claims, room)

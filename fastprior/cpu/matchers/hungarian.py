"""Hungarian matching. Costs are held for one image's own boxes, a row of queries for each."""

from typing import NamedTuple

import numpy as np

from ..._core.batch import AssignArgs, GroundTruth, Predictions
from ..._core.boxes import four_at
from ..._core.elementary import TWO, is_finite
from ..._core.matchers import hungarian as rules
from ..._core.matchers.common import highest_score
from ..._core.matchers.hungarian import Hungarian, Paths
from ..._core.strided import box_in, real_in
from ..._core.types import NONE, Array, Box, Single
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .common import fill, start_as_background

# Rows of Scratch.queries.
_CENTRED, _CORNERS, _HIGHEST, _TOTAL, _QUERY_FIELDS = 0, 4, 8, 9, 10


class Scratch(NamedTuple):
    costs: Array
    queries: Array  # (_QUERY_FIELDS, queries)
    first_of: Array  # for each class, the first of the image's boxes that has it
    sound: Array  # for each query, whether all its costs are finite; then the list of those


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: Hungarian) -> None:
    most = 0
    for image in range(job.images):
        most = max(most, gt.stops[image] - gt.starts[image])
    scratch = Scratch(
        np.empty(most * job.width, np.float32),
        np.empty((_QUERY_FIELDS, job.width), np.float32),
        np.empty(job.predictions.classes, np.int32),
        np.empty(job.width, np.int32),
    )
    size = max(most, job.width)
    reals, indices = np.empty((3, size), np.float64), np.empty((4, size), np.int32)
    paths = Paths(reals[0], reals[1], reals[2], indices[0], indices[1], indices[2], indices[3], 0)
    for image in items(queue, job.images):
        start_as_background(job, image)
        if gt.starts[image] < gt.stops[image]:
            _read_queries(job, rule, image, scratch.queries)
            _fill_costs(job, gt, rule, image, scratch)
            _solve(job, gt, image, scratch, paths)


@helper
def _read_queries(job: AssignArgs, rule: Hungarian, image: int, queries: Array) -> None:
    for query in range(job.width):
        predicted = box_in(job.predictions.boxes, image, query)
        centred, corners = rules.both_forms(predicted, job.out.box_format)
        for i in range(4):
            queries[_CENTRED + i, query], queries[_CORNERS + i, query] = centred[i], corners[i]
        if not rule.focal:
            highest = queries[_HIGHEST, query] = highest_score(job.predictions, image, query)
            queries[_TOTAL, query] = rules.softmax_sum(job.predictions, image, query, highest)


@helper
def _class_costs(
    predictions: Predictions, rule: Hungarian, image: int, label: int, queries: Array, row: Array
) -> None:
    for query in range(len(row)):
        row[query] = real_in(predictions.scores, image, query, label)
    if not rule.focal:
        for query in range(len(row)):
            highest, total = queries[_HIGHEST, query], queries[_TOTAL, query]
            row[query] = rules.softmax_cost(row[query], highest, total)
    elif rule.gamma == TWO:  # With a constant, the loop vectorises.
        for query in range(len(row)):
            row[query] = rules.focal_cost(row[query], rule.alpha, TWO)
    else:
        for query in range(len(row)):
            row[query] = rules.focal_cost(row[query], rule.alpha, rule.gamma)


@helper
def _query_box(queries: Array, field: int, i: int) -> Box:
    return queries[field, i], queries[field + 1, i], queries[field + 2, i], queries[field + 3, i]


@helper
def _fill_costs(
    job: AssignArgs, gt: GroundTruth, rule: Hungarian, image: int, scratch: Scratch
) -> None:
    start, width, queries = gt.starts[image], job.width, scratch.queries
    count = gt.stops[image] - start
    fill(scratch.first_of, 0, len(scratch.first_of), NONE)
    for nth in range(count):
        label = gt.labels[start + nth]
        if scratch.first_of[label] == NONE:
            scratch.first_of[label] = nth
            row = scratch.costs[nth * width : (nth + 1) * width]
            _class_costs(job.predictions, rule, image, label, queries, row)
    fill(scratch.sound, 0, width, 1)
    for nth in range(count - 1, -1, -1):  # Backwards, so that a class's own row is used up last.
        first = scratch.first_of[gt.labels[start + nth]]
        row, class_costs = (
            scratch.costs[nth * width : (nth + 1) * width],
            scratch.costs[first * width :],
        )
        for query in range(width if first != nth else 0):
            row[query] = class_costs[query]
        centred, corners = rules.both_forms(four_at(gt.boxes, start + nth), job.out.box_format)
        for query in range(width):
            a_centred, a = (
                _query_box(queries, _CENTRED, query),
                _query_box(queries, _CORNERS, query),
            )
            row[query] = rules.pair_cost(rule, row[query], a_centred, a, centred, corners)
        for query in range(width):
            scratch.sound[query] &= is_finite(row[query])


@helper
def _list_sound(sound: Array) -> int:
    """Turn a flag for each query into the list of those flagged, and return its length."""
    count = 0
    for query in range(len(sound)):
        if sound[query]:
            sound[count] = query
            count += 1
    return count


@helper
def _solve(job: AssignArgs, gt: GroundTruth, image: int, scratch: Scratch, paths: Paths) -> None:
    start, width = gt.starts[image], job.width
    boxes, queries = gt.stops[image] - start, _list_sound(scratch.sound)
    by_box = boxes < queries
    problem = rules.problem_of(scratch.costs, 0, width, boxes, queries)
    for index in range(max(boxes, width)):
        rules.reset(paths, index)
    for nth in range(min(boxes, queries)):
        new_row = row = nth if by_box else scratch.sound[nth]
        left, reached = problem.columns, 0.0
        for position in range(left):
            rules.enlist(
                paths,
                position,
                scratch.sound[left - 1 - position] if by_box else left - 1 - position,
            )
        while row != NONE:
            reached, rank = rules.relax(problem, paths, row, reached, left, 0, 1)
            row = paths.row_of[rules.reach(paths, rank, left)]
            left -= 1
        rules.augment(problem, paths, new_row, reached, left)
    for query in range(width):
        nth = paths.row_of[query] if by_box else paths.column_of[query]
        if nth != NONE:
            predicted = box_in(job.predictions.boxes, image, query)
            iou = rules.quality(predicted, four_at(gt.boxes, start + nth), job.out.box_format)
            job.out.matched[image * width + query] = start + nth
            job.out.quality[image * width + query] = iou

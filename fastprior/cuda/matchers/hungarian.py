"""Hungarian matching. A thread fills a query's costs; then a block solves an image."""

import numpy as np

from ..._core.arithmetic import ONE, ZERO
from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import four_at
from ..._core.elementary import is_finite
from ..._core.matchers import hungarian as rules
from ..._core.matchers.common import highest_score, put_match
from ..._core.matchers.hungarian import Hungarian, Paths
from ..._core.strided import box_in, real_in
from ..._core.types import BACKGROUND, FLOAT32, FLOAT64, INT32, NONE, Array
from ..runtime.blocks import block_best, block_scan, each_block, each_in_block, each_in_grid, split
from ..runtime.language import barrier, block_size, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher, blocks_for
from .common import BOX_THREADS

_QUERY_THREADS = 64  # There are few queries, and small blocks spread them over more of the GPU.


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: Hungarian) -> None:
    queries, slots = job.images * job.width, gt.labels.size
    costs, sound = (
        launcher.scratch((slots * job.width,), FLOAT32),
        launcher.scratch((queries,), INT32),
    )
    reals = [launcher.scratch((queries + slots,), FLOAT64) for _ in range(3)]
    indices = [launcher.scratch((queries + slots,), INT32) for _ in range(4)]
    launcher.launch(_fill_costs, blocks_for(queries, _QUERY_THREADS), job, gt, rule, costs, sound)
    launcher.launch(_solve, job.images, job, gt, costs, sound, Paths._make([*reals, *indices, 0]))


@kernel(_QUERY_THREADS)
def _fill_costs(
    job: AssignArgs, gt: GroundTruth, rule: Hungarian, costs: Array, sound: Array
) -> None:
    predictions, box_format = job.predictions, job.out.box_format
    for index in each_in_grid(job.images * job.width):
        image, query = split(index, job.width)
        a_centred, a = rules.both_forms(box_in(predictions.boxes, image, query), box_format)
        highest, total, is_sound = ZERO, ONE, True
        if not rule.focal:
            highest = highest_score(predictions, image, query)
            total = rules.softmax_sum(predictions, image, query, highest)
        for slot in range(gt.starts[image], gt.stops[image]):
            logit = real_in(predictions.scores, image, query, gt.labels[slot])
            if rule.focal:
                class_cost = rules.focal_cost(logit, rule.alpha, rule.gamma)
            else:
                class_cost = rules.softmax_cost(logit, highest, total)
            b_centred, b = rules.both_forms(four_at(gt.boxes, slot), box_format)
            cost = rules.pair_cost(rule, class_cost, a_centred, a, b_centred, b)
            costs[slot * job.width + query] = cost
            is_sound &= is_finite(cost)
        sound[index] = is_sound


@device
def _add_row(problem: rules.Problem, paths: Paths, new_row: int) -> None:
    row, left, reached = new_row, problem.columns, np.float64(0)
    while row != NONE:
        barrier()
        least, rank = rules.relax(problem, paths, row, reached, left, thread(), block_size())
        nearness, rank = block_best(-least, rank, True, paths.distance)
        if thread() == 0:
            rules.reach(paths, rank, left)
        barrier()
        reached, left = -nearness, left - 1
        row = int64(paths.row_of[paths.base + paths.waiting[paths.base + left]])
    barrier()
    if thread() == 0:
        rules.augment(problem, paths, new_row, reached, left)
    barrier()


@device
def _list_sound(sound: Array, base: int, queries: int) -> int:
    """Turn a flag for each query into the list of those flagged, and return its length."""
    count = 0
    for first in steps(0, queries, block_size()):
        query = first + thread()
        is_sound = query < queries and sound[base + query] != 0
        before, added = block_scan(1 if is_sound else 0)
        if is_sound:
            sound[base + count + before] = query
        count += added
    return count


@device
def _from(state: Paths, base: int) -> Paths:
    return Paths(state[0], state[1], state[2], state[3], state[4], state[5], state[6], base)


@kernel(BOX_THREADS)
def _solve(job: AssignArgs, gt: GroundTruth, costs: Array, sound: Array, state: Paths) -> None:
    width = job.width
    for image in each_block(job.images):
        start, first = gt.starts[image], image * width
        boxes, paths = gt.stops[image] - start, _from(state, first + start)
        queries = _list_sound(sound, first, width)
        for index in each_in_block(max(boxes, width)):
            rules.reset(paths, index)
        barrier()
        by_box, problem = (
            boxes < queries,
            rules.problem_of(costs, start * width, width, boxes, queries),
        )
        for nth in range(min(boxes, queries)):
            for position in each_in_block(problem.columns):
                column = problem.columns - 1 - position
                rules.enlist(paths, position, int64(sound[first + column]) if by_box else column)
            _add_row(problem, paths, nth if by_box else int64(sound[first + nth]))
        for query in each_in_block(width):
            own = (
                paths.row_of[paths.base + query] if by_box else paths.column_of[paths.base + query]
            )
            slot, iou = int64(BACKGROUND), ZERO
            if own != NONE:
                slot, predicted = start + own, box_in(job.predictions.boxes, image, query)
                iou = rules.quality(predicted, four_at(gt.boxes, slot), job.out.box_format)
            put_match(job, gt, image, query, slot, iou)
        barrier()

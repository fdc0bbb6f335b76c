"""SimOTA and soft labels."""

import numpy as np

from ..._core.arithmetic import ZERO, greater
from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import NO_OFFSET, area, four_at
from ..._core.elementary import INFINITY
from ..._core.matchers import dynamic_k as rules
from ..._core.matchers.common import Level, floored_iou, level_at, window
from ..._core.matchers.dynamic_k import NOT_SUMMED, OUTSIDE, DynamicK, Pool
from ..._core.select import clear, key_of, offer, score_of
from ..._core.strided import box_in, is_finite_box
from ..._core.types import AREA, BACKGROUND, FIELDS, LANES, Array, Box, Single
from ..index.blocks import block_corners, clear_lane, put_lane
from ..runtime.buffers import lowest_bit
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from ..runtime.simd import at_least, lane_of, load
from .common import fill, next_unlike, one_thread, start_as_background

_LEAST_IOU = np.finfo(np.float32).tiny  # Anything less adds nothing to k.


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: DynamicK) -> None:
    sums, keys = np.empty(job.width, np.float32), np.empty(rule.top_k, np.int64)
    blocks = np.empty((job.width // LANES + 1, FIELDS, LANES), np.float32)
    for image in items(queue, job.images):
        start_as_background(job, image)
        if gt.starts[image] < gt.stops[image]:
            _match(job, gt, rule, Pool(sums, 0, image), blocks, keys)


@helper
def _add_to_pool(level: Level, box: Box, sums: Array) -> None:
    top, bottom, left, right = window(level, box, ZERO)
    for row in range(top, bottom):
        fill(sums, level.first + row * level.columns + left, max(right - left, 0), NOT_SUMMED)


@helper
def _gather_pool(
    job: AssignArgs, gt: GroundTruth, rule: DynamicK, pool: Pool, blocks: Array
) -> int:
    """Mark the pool, and store its predicted boxes. Returns how many blocks they fill."""
    fill(pool.sums, 0, job.width, OUTSIDE)
    for slot in range(gt.starts[pool.image], gt.stops[pool.image]):
        box = four_at(gt.boxes, slot)
        for index in range(job.grid.levels):
            level = level_at(job.grid, index)
            _add_to_pool(level, box, pool.sums)
            if not rule.soft:
                _add_to_pool(level, rules.central(level, box, rule.radius), pool.sums)
    count = 0
    for point in range(job.width):
        if pool.sums[point] != OUTSIDE:
            predicted = box_in(job.predictions.boxes, pool.image, point)
            if is_finite_box(predicted):
                put_lane(blocks, count, predicted, area(predicted, NO_OFFSET))
                count += 1
            else:
                pool.sums[point] = OUTSIDE
    while count % LANES:
        clear_lane(blocks, count)
        count += 1
    return count // LANES


@helper
def _rank_ious(blocks: Array, count: int, box: Box, keys: Array) -> None:
    clear(keys, 0, len(keys))
    floor, box_area = _LEAST_IOU, area(box, NO_OFFSET)
    for block in range(count):
        ious = floored_iou(block_corners(blocks, block), load(blocks, block, AREA), box, box_area)
        mask = at_least(ious, floor)
        while mask:
            offer(keys, 0, len(keys), key_of(lane_of(ious, lowest_bit(mask)), 0))
            floor = greater(score_of(keys[len(keys) - 1]), floor)
            mask &= mask - 1


@helper
def _match(
    job: AssignArgs, gt: GroundTruth, rule: DynamicK, pool: Pool, blocks: Array, keys: Array
) -> None:
    grid, predictions, matched = job.grid, job.predictions, job.out.matched
    count, base = _gather_pool(job, gt, rule, pool, blocks), pool.image * job.width
    for slot in range(gt.starts[pool.image], gt.stops[pool.image]):
        box, label = four_at(gt.boxes, slot), gt.labels[slot]
        _rank_ious(blocks, count, box, keys)
        k, limit = rules.how_many(keys, rule.top_k), INFINITY
        clear(keys, 0, k)
        for turn in range(2):
            rules.rank_cheapest(
                grid,
                predictions,
                rule,
                pool,
                box,
                label,
                one_thread(),
                keys,
                0,
                k,
                limit,
                turn == 0,
            )
            limit = -score_of(keys[k - 1])
        rules.take_ranked(keys, k, slot, matched, base)
    stop = base + job.width
    at = next_unlike(matched, base, stop, BACKGROUND)
    while at < stop:
        found = rules.verdict(grid, predictions, rule, gt, pool, at - base, matched[at])
        matched[at], job.out.quality[at] = found
        at = next_unlike(matched, at + 1, stop, BACKGROUND)

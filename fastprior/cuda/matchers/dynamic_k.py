"""SimOTA and soft labels. Until the last kernel, `out.quality` holds the pool's class sums."""

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import four_at
from ..._core.elementary import INFINITY
from ..._core.matchers import dynamic_k as rules
from ..._core.matchers.common import level_of, pair_iou, point_of, put_match
from ..._core.matchers.dynamic_k import OUTSIDE, DynamicK, Pool
from ..._core.select import key_of, offer, score_of
from ..._core.strided import box_in, is_finite_box
from ..._core.types import BACKGROUND, NONE, Array, Box
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_memory, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher
from .common import (
    BOX_THREADS,
    KEYS,
    box_blocks,
    merge_lists,
    prior_blocks,
    start_lists,
    thread_tile,
)


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: DynamicK) -> None:
    launcher.launch(_gather_pool, prior_blocks(job), job, gt, rule)
    launcher.launch(_take, box_blocks(gt), job, gt, rule)
    launcher.launch(_finish, prior_blocks(job), job, gt, rule)


@kernel()
def _gather_pool(job: AssignArgs, gt: GroundTruth, rule: DynamicK) -> None:
    """It makes every sum of the pool, so that no two boxes race to."""
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        level, total = level_of(job.grid, point), OUTSIDE
        x, y = point_of(level, point)
        slot, stop = gt.starts[image], gt.stops[image]
        while slot < stop and not rules.brings_to_pool(rule, level, x, y, four_at(gt.boxes, slot)):
            slot += 1
        if slot < stop and is_finite_box(box_in(job.predictions.boxes, image, point)):
            total = rules.class_sum(job.predictions, rule, image, point)
        job.out.quality[index] = total


@device
def _rank_ious(job: AssignArgs, pool: Pool, box: Box, keys: Array, size: int, members: int) -> None:
    start_lists(keys, size, members, 0)
    for point in steps(thread(), job.width if thread() < members else 0, members):
        if pool.sums[pool.base + point] != OUTSIDE:
            iou = pair_iou(box_in(job.predictions.boxes, pool.image, point), box)
            if iou > ZERO:
                offer(keys, thread() * size, size, key_of(iou, 0))
    merge_lists(keys, size, members)


@kernel(BOX_THREADS)
def _take(job: AssignArgs, gt: GroundTruth, rule: DynamicK) -> None:
    keys, grid, predictions = block_memory(KEYS, 1, np.int64), job.grid, job.predictions
    tile, members = thread_tile(rule.top_k)
    for slot in each_block(len(gt.labels)):
        image = int64(gt.images[slot])
        if image != NONE:
            pool = Pool(job.out.quality, image * job.width, image)
            box, label = four_at(gt.boxes, slot), gt.labels[slot]
            _rank_ious(job, pool, box, keys, rule.top_k, members)
            k, limit = rules.how_many(keys, rule.top_k), INFINITY
            for turn in range(2):
                start_lists(keys, k, members, turn)
                at, central = thread() * k, turn == 0
                rules.rank_cheapest(
                    grid, predictions, rule, pool, box, label, tile, keys, at, k, limit, central
                )
                merge_lists(keys, k, members)
                limit = -score_of(keys[k - 1])
            if thread() == 0:
                rules.take_ranked(keys, k, slot, job.out.matched, pool.base)


@kernel()
def _finish(job: AssignArgs, gt: GroundTruth, rule: DynamicK) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        slot, quality = int64(job.out.matched[index]), ZERO
        if slot != BACKGROUND:
            pool = Pool(job.out.quality, image * job.width, image)
            slot, quality = rules.verdict(job.grid, job.predictions, rule, gt, pool, point, slot)
        put_match(job, gt, image, point, slot, quality)

"""SimOTA and soft labels. Until the last kernel, `out.quality` holds the pool's class sums."""

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.elementary import INFINITY
from ..._core.geometry import four_at
from ..._core.matchers import dynamic_k as rules
from ..._core.matchers.dynamic_k import OUTSIDE, DynamicK, Pool
from ..._core.matchers.lattice import level_of, point_of
from ..._core.matchers.overlaps import pair_iou
from ..._core.matchers.ranking import key_of, offer, score_of
from ..._core.matchers.records import Job, Truth
from ..._core.matchers.writing import put_match
from ..._core.records import BACKGROUND, NONE, Array, Box
from ..._core.tables import box_in, is_finite_box
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_memory, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher
from .teams import KEYS, TEAM_THREADS, box_blocks, merge_lists, prior_blocks, start_lists, team_for


def match(launcher: Launcher, job: Job, truth: Truth, rule: DynamicK) -> None:
    launcher.launch(_gather_pool, prior_blocks(job), job, truth, rule)
    launcher.launch(_take, box_blocks(truth), job, truth, rule)
    launcher.launch(_finish, prior_blocks(job), job, truth, rule)


@kernel()
def _gather_pool(job: Job, truth: Truth, rule: DynamicK) -> None:
    """It makes every sum of the pool, so that no two boxes race to."""
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        level, total = level_of(job.lattice, point), OUTSIDE
        x, y = point_of(level, point)
        slot, stop = truth.starts[image], truth.stops[image]
        while slot < stop and not rules.brings_to_pool(
            rule, level, x, y, four_at(truth.boxes, slot)
        ):
            slot += 1
        if slot < stop and is_finite_box(box_in(job.predictions.boxes, image, point)):
            total = rules.class_sum(job.predictions, rule, image, point)
        job.out.quality[index] = total


@device
def _rank_ious(job: Job, pool: Pool, box: Box, keys: Array, size: int, members: int) -> None:
    start_lists(keys, size, members, 0)
    for point in steps(thread(), job.width if thread() < members else 0, members):
        if pool.sums[pool.base + point] != OUTSIDE:
            iou = pair_iou(box_in(job.predictions.boxes, pool.image, point), box)
            if iou > ZERO:
                offer(keys, thread() * size, size, key_of(iou, 0))
    merge_lists(keys, size, members)


@kernel(TEAM_THREADS)
def _take(job: Job, truth: Truth, rule: DynamicK) -> None:
    keys, lattice, predictions = block_memory(KEYS, 1, np.int64), job.lattice, job.predictions
    team, members = team_for(rule.top_k)
    for slot in each_block(len(truth.labels)):
        image = int64(truth.images[slot])
        if image != NONE:
            pool = Pool(job.out.quality, image * job.width, image)
            box, label = four_at(truth.boxes, slot), truth.labels[slot]
            _rank_ious(job, pool, box, keys, rule.top_k, members)
            k, limit = rules.how_many(keys, rule.top_k), INFINITY
            for turn in range(2):
                start_lists(keys, k, members, turn)
                at, central = thread() * k, turn == 0
                rules.rank_cheapest(
                    lattice, predictions, rule, pool, box, label, team, keys, at, k, limit, central
                )
                merge_lists(keys, k, members)
                limit = -score_of(keys[k - 1])
            if thread() == 0:
                rules.take_ranked(keys, k, slot, job.out.matched, pool.base)


@kernel()
def _finish(job: Job, truth: Truth, rule: DynamicK) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        slot, quality = int64(job.out.matched[index]), ZERO
        if slot != BACKGROUND:
            pool = Pool(job.out.quality, image * job.width, image)
            slot, quality = rules.verdict(
                job.lattice, job.predictions, rule, truth, pool, point, slot
            )
        put_match(job, truth, image, point, slot, quality)

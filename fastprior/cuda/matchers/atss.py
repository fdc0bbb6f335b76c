"""ATSS. Until the last kernel, `out.labels` holds each prior's best claim."""

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import four_at
from ..._core.matchers import atss as rules
from ..._core.matchers.atss import ATSS
from ..._core.matchers.common import level_at, put_match
from ..._core.select import LONGEST_LIST, index_of, score_of
from ..._core.types import NONE
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import barrier, block_memory, int64, kernel, thread
from ..runtime.launcher import Launcher
from .common import box_blocks, prior_blocks


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: ATSS) -> None:
    if job.regions.width:
        launcher.launch(_mark_ignored, prior_blocks(job), job, gt, rule)
    launcher.launch(_claim, box_blocks(gt), job, gt, rule)
    launcher.launch(_finish, prior_blocks(job), job, gt)


@kernel()
def _mark_ignored(job: AssignArgs, gt: GroundTruth, rule: ATSS) -> None:
    for index in each_in_grid(job.images * job.width):
        image, prior = split(index, job.width)
        if gt.starts[image] < gt.stops[image]:
            rules.mark_if_ignored(job, rule, image, prior)


@kernel(32)
def _claim(job: AssignArgs, gt: GroundTruth, rule: ATSS) -> None:
    """A thread has a level."""
    keys, priors, k = block_memory(LONGEST_LIST, 1, np.int64), job.priors.ref, rule.top_k
    for slot in each_block(len(gt.labels)):
        image = int64(gt.images[slot])
        if image != NONE:
            box = four_at(gt.boxes, slot)
            for index in each_in_block(job.grid.levels):
                level = level_at(job.grid, index)
                rules.rank_nearest(job, level, rule, image, box, keys, index * k)
            barrier()
            if thread() == 0:
                size, base = job.grid.levels * k, image * job.width
                rules.claim_above_threshold(priors, box, slot, keys, size, job.out.labels, base)
            barrier()


@kernel()
def _finish(job: AssignArgs, gt: GroundTruth) -> None:
    for index in each_in_grid(job.images * job.width):
        image, prior = split(index, job.width)
        slot, quality, key = int64(job.out.matched[index]), ZERO, job.out.labels[index]
        if key:
            slot, quality = index_of(key), score_of(key)
        put_match(job, gt, image, prior, slot, quality)

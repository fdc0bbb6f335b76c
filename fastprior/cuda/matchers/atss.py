"""ATSS. Until the last kernel, `out.labels` holds each prior's best claim."""

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.geometry import four_at
from ..._core.matchers import atss as rules
from ..._core.matchers.atss import ATSS
from ..._core.matchers.lattice import level_at
from ..._core.matchers.ranking import LONGEST_LIST
from ..._core.matchers.records import Job, Truth
from ..._core.matchers.writing import put_match
from ..._core.records import BACKGROUND, NONE
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import barrier, block_memory, int64, kernel, thread
from ..runtime.launcher import Launcher
from .teams import box_blocks, prior_blocks


def match(launcher: Launcher, job: Job, truth: Truth, rule: ATSS) -> None:
    launcher.launch(_claim, box_blocks(truth), job, truth, rule)
    launcher.launch(_finish, prior_blocks(job), job, truth, rule)


@kernel(32)
def _claim(job: Job, truth: Truth, rule: ATSS) -> None:
    """A thread has a level."""
    keys, priors, k = block_memory(LONGEST_LIST, 1, np.int64), job.priors.table, rule.top_k
    for slot in each_block(len(truth.labels)):
        image = int64(truth.images[slot])
        if image != NONE:
            box = four_at(truth.boxes, slot)
            for index in each_in_block(job.lattice.levels):
                level = level_at(job.lattice, index)
                rules.rank_nearest(level, priors, job.regions, rule, image, box, keys, index * k)
            barrier()
            if thread() == 0:
                size, base = job.lattice.levels * k, image * job.width
                rules.claim_above_threshold(priors, box, slot, keys, size, job.out.labels, base)
            barrier()


@kernel()
def _finish(job: Job, truth: Truth, rule: ATSS) -> None:
    for index in each_in_grid(job.images * job.width):
        image, prior = split(index, job.width)
        slot, quality = int64(BACKGROUND), ZERO
        if truth.starts[image] < truth.stops[image]:
            key = job.out.labels[index]
            slot, quality = rules.verdict(job.priors.table, job.regions, rule, image, prior, key)
        put_match(job, truth, image, prior, slot, quality)

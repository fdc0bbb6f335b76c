"""Folds a block's lanes into a part's sum, and the parts' sums into a loss's results."""

import numpy as np

from ..._core.losses.records import Totals
from ..._core.losses.sums import FOLD, TERMS, WIDTH, conclude, folded, lane_terms, put_terms
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, split
from ..runtime.language import barrier, block_memory, device, kernel, thread
from ..runtime.launcher import Launcher


@device
def fold(lanes: Array, terms: int, out: Array, part: int) -> None:
    """The whole block calls it. Afterwards the lanes are free again."""
    barrier()
    for index in each_in_block(terms * FOLD):
        term, lane = split(index, FOLD)
        lanes[term * WIDTH + lane] = folded(lanes, term * WIDTH + lane, FOLD)
    barrier()
    for term in each_in_block(terms):
        out[part * terms + term] = folded(lanes, term * WIDTH, 1)
    barrier()


def loss_totals(launcher: Launcher, job: Totals) -> None:
    launcher.launch(_totals, job.groups, job)


@kernel(WIDTH)
def _totals(job: Totals) -> None:
    lanes, totals = block_memory(TERMS, WIDTH, np.float32), block_memory(TERMS, 1, np.float32)
    for group in each_block(job.groups):
        for lane in each_in_block(WIDTH):
            put_terms(lanes, lane, lane_terms(job, group, lane))
        fold(lanes, TERMS, totals, 0)
        if thread() == 0:
            conclude(job, group, (totals[0], totals[1], totals[2], totals[3]))

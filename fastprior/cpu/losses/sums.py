"""Folds lanes into a part's sum, and the parts' sums into a loss's results."""

import numpy as np

from ..._core.losses.records import Totals
from ..._core.losses.sums import FOLD, TERMS, WIDTH, conclude, folded, lane_terms, put_terms
from ..._core.types import Array
from ..runtime.buffers import flat, new_buffer
from ..runtime.compile import allocator
from ..runtime.launch import Kernel

ONE_VARIANT = "the records' types never change"


@allocator
def fold(lanes: Array, terms: int, out: Array, part: int) -> None:
    for term in range(terms):
        for lane in range(term * WIDTH, term * WIDTH + FOLD):
            lanes[lane] = folded(lanes, lane, FOLD)
        out[part * terms + term] = folded(lanes, term * WIDTH, 1)


def loss_totals(job: Totals) -> None:
    _totals(job, types=ONE_VARIANT)


@Kernel
def _totals(job: Totals) -> None:
    lanes, totals = new_buffer(TERMS * WIDTH, np.float32), np.empty(TERMS, np.float32)
    for group in range(job.groups):
        for lane in range(WIDTH):
            put_terms(lanes, lane, lane_terms(job, group, lane))
        fold(lanes, TERMS, flat(totals), 0)
        conclude(job, group, (totals[0], totals[1], totals[2], totals[3]))

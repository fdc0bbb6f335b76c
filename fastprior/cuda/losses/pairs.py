"""IoU losses, with a thread for each row."""

import numpy as np

from ..._core.losses.pairs import pair_terms, put_pair_gradient
from ..._core.losses.records import PairArgs, Upstream
from ..._core.losses.sums import NO_TERMS, TERMS, WIDTH, factor_of, parts_of, put_terms
from ..._core.strided import StridedRef
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import block_memory, kernel
from ..runtime.launcher import Launcher, blocks_for
from .sums import fold


def pair_sums(launcher: Launcher, job: PairArgs, parts: Array) -> None:
    count = parts_of(job.images * job.width, WIDTH)
    launcher.launch(_sums, count, job, count, parts)


def pair_gradient(launcher: Launcher, job: PairArgs, upstream: Upstream, out: StridedRef) -> None:
    launcher.launch(_gradient, blocks_for(job.images * job.width), job, upstream, out)


@kernel(WIDTH)
def _sums(job: PairArgs, count: int, parts: Array) -> None:
    lanes = block_memory(TERMS, WIDTH, np.float32)
    for task in each_block(count):
        for lane in each_in_block(WIDTH):
            image, row = split(task * WIDTH + lane, job.width)
            put_terms(lanes, lane, pair_terms(job, image, row) if image < job.images else NO_TERMS)
        fold(lanes, TERMS, parts, task)


@kernel()
def _gradient(job: PairArgs, upstream: Upstream, out: StridedRef) -> None:
    for index in each_in_grid(job.images * job.width):
        image, row = split(index, job.width)
        put_pair_gradient(job, image, row, factor_of(upstream, 0, 0), out)

"""DETR's terms, with a thread for each query."""

import numpy as np

from ..._core.losses.records import Matches, SetArgs, Upstream
from ..._core.losses.sets import put_query_gradient, query_terms
from ..._core.losses.sums import NO_TERMS, TERMS, WIDTH, parts_of, put_terms
from ..._core.strided import StridedRef
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import block_memory, kernel, quotient
from ..runtime.launcher import Launcher, blocks_for
from .sums import fold


def query_sums(launcher: Launcher, job: SetArgs, matches: Matches, parts: Array) -> None:
    each = parts_of(job.width, WIDTH)
    launcher.launch(_sums, job.images * each, job, matches, each, parts)


def query_gradient(
    launcher: Launcher, job: SetArgs, upstream: Upstream, logits: StridedRef, boxes: StridedRef
) -> None:
    launcher.launch(_gradient, blocks_for(job.images * job.width), job, upstream, logits, boxes)


@kernel(WIDTH)
def _sums(job: SetArgs, matches: Matches, each: int, parts: Array) -> None:
    lanes = block_memory(TERMS, WIDTH, np.float32)
    for task in each_block(job.images * each):
        image, nth = split(task, each)
        for lane in each_in_block(WIDTH):
            query, terms = nth * WIDTH + lane, NO_TERMS
            if query < job.width:
                terms = query_terms(job, matches, quotient(image, job.group_size), image, query)
            put_terms(lanes, lane, terms)
        fold(lanes, TERMS, parts, task)


@kernel()
def _gradient(job: SetArgs, upstream: Upstream, logits: StridedRef, boxes: StridedRef) -> None:
    for index in each_in_grid(job.images * job.width):
        image, query = split(index, job.width)
        layer = quotient(image, job.group_size)
        put_query_gradient(job, layer, image, query, upstream, logits, boxes)

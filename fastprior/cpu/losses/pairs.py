"""IoU losses, row by row."""

import numpy as np

from ..._core.losses.pairs import pair_terms, put_pair_gradient
from ..._core.losses.records import PairArgs, Upstream
from ..._core.losses.sums import NO_TERMS, TERMS, WIDTH, factor_of, parts_of, put_terms
from ..._core.strided import StridedRef
from ..._core.types import Array
from ..runtime.buffers import flat, new_buffer
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items, ranges
from .sums import ONE_VARIANT, fold

_ROW_WORK = 16


def pair_sums(job: PairArgs, parts: Array) -> None:
    _sums(job, parts, work=job.images * job.width * _ROW_WORK, types=ONE_VARIANT)


def pair_gradient(job: PairArgs, upstream: Upstream, out: StridedRef) -> None:
    _gradient(job, upstream, out, work=job.images * job.width * _ROW_WORK, types=ONE_VARIANT)


@ParallelKernel
def _sums(queue: Queue, job: PairArgs, parts: Array) -> None:
    lanes, rows = new_buffer(TERMS * WIDTH, np.float32), job.images * job.width
    for task in items(queue, parts_of(rows, WIDTH)):
        for lane in range(WIDTH):
            index, terms = task * WIDTH + lane, NO_TERMS
            if index < rows:
                terms = pair_terms(job, index // job.width, index % job.width)
            put_terms(lanes, lane, terms)
        fold(lanes, TERMS, flat(parts), task)


@ParallelKernel
def _gradient(queue: Queue, job: PairArgs, upstream: Upstream, out: StridedRef) -> None:
    factor = factor_of(upstream, 0, 0)
    for start, stop in ranges(queue, job.images * job.width):
        for index in range(start, stop):
            put_pair_gradient(job, index // job.width, index % job.width, factor, out)

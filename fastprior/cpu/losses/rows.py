"""The loops over a loss's rows, and the sums of their parts."""

from typing import Any

import numpy as np

from ..._core.losses.records import Gradients, Rows, Totals, Upstream
from ..._core.losses.rows import GRADIENT_OF, TERMS_OF, put_row_gradient, row_terms
from ..._core.losses.sums import (
    FOLD,
    NO_TERMS,
    TERMS,
    WIDTH,
    conclude,
    folded,
    lane_terms,
    parts_of,
    put_terms,
)
from ..._core.types import Array
from ..runtime.buffers import flat, new_buffer
from ..runtime.compile import allocator, register_overload
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, items

ONE_VARIANT = "the records' types never change"

register_overload(row_terms, TERMS_OF)
register_overload(put_row_gradient, GRADIENT_OF)


def row_sums(job: tuple[Any, ...], rows: Rows, faults: Array, parts: Array) -> None:
    _sums(job, rows, faults, parts, work=_work(rows), types=type(job))


def row_gradient(job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients) -> None:
    _gradient(job, rows, upstream, out, work=_work(rows), types=type(job))


def loss_totals(job: Totals) -> None:
    _totals(job, types=ONE_VARIANT)


def _work(rows: Rows) -> int:
    return rows.groups * rows.images * rows.width * rows.cost


@allocator
def fold(lanes: Array, terms: int, out: Array, part: int) -> None:
    for term in range(terms):
        for lane in range(term * WIDTH, term * WIDTH + FOLD):
            lanes[lane] = folded(lanes, lane, FOLD)
        out[part * terms + term] = folded(lanes, term * WIDTH, 1)


@ParallelKernel
def _sums(queue: Queue, job: Any, rows: Rows, faults: Array, parts: Array) -> None:
    lanes, size = new_buffer(TERMS * WIDTH, np.float32), rows.images * rows.width
    each = parts_of(size, WIDTH)
    for task in items(queue, rows.groups * each):
        group, first = task // each, task % each * WIDTH
        image, row = group * rows.images + first // rows.width, first % rows.width
        for lane in range(WIDTH):
            is_row = first + lane < size
            terms = row_terms(job, group, image, row, flat(faults)) if is_row else NO_TERMS
            put_terms(lanes, lane, terms)
            image, row = (image, row + 1) if row + 1 < rows.width else (image + 1, 0)
        fold(lanes, TERMS, flat(parts), task)


@ParallelKernel
def _gradient(queue: Queue, job: Any, rows: Rows, upstream: Upstream, out: Gradients) -> None:
    each = parts_of(rows.width, WIDTH)
    for task in items(queue, rows.groups * rows.images * each):
        image, first = task // each, task % each * WIDTH
        group = image // rows.images
        for row in range(first, min(first + WIDTH, rows.width)):
            put_row_gradient(job, group, image, row, upstream, out)


@Kernel
def _totals(job: Totals) -> None:
    lanes, totals = new_buffer(TERMS * WIDTH, np.float32), np.empty(TERMS, np.float32)
    for group in range(job.rows.groups):
        for lane in range(WIDTH):
            put_terms(lanes, lane, lane_terms(job, group, lane))
        fold(lanes, TERMS, flat(totals), 0)
        conclude(job, group, (totals[0], totals[1], totals[2], totals[3]))

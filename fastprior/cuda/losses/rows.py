"""The loops over a loss's rows, with a thread for each, and the sums of their parts."""

from typing import Any

import numpy as np

from ..._core.losses.records import Gradients, Rows, Totals, Upstream, YoloArgs
from ..._core.losses.rows import put_row_gradient, row_terms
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
from ..._core.losses.yolo import decoded_corner
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import barrier, block_memory, device, kernel, quotient, thread
from ..runtime.launcher import Launcher, blocks_for


def row_sums(
    launcher: Launcher, job: tuple[Any, ...], rows: Rows, faults: Array, parts: Array
) -> None:
    each = parts_of(rows.images * rows.width, WIDTH)
    launcher.launch(_sums, rows.groups * each, job, rows, each, faults, parts)


def row_gradient(
    launcher: Launcher, job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients
) -> None:
    blocks = blocks_for(rows.groups * rows.images * rows.width)
    launcher.launch(_gradient, blocks, job, rows, upstream, out)


def loss_totals(launcher: Launcher, job: Totals) -> None:
    launcher.launch(_totals, job.rows.groups, job)


def yolo_decode(launcher: Launcher, job: YoloArgs, boxes: Array) -> None:
    launcher.launch(_decode, blocks_for(boxes.size), job, boxes)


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


@kernel(WIDTH)
def _sums(job: Any, rows: Rows, each: int, faults: Array, parts: Array) -> None:
    lanes = block_memory(TERMS, WIDTH, np.float32)
    for task in each_block(rows.groups * each):
        group, nth = split(task, each)
        for lane in each_in_block(WIDTH):
            terms, (image, row) = NO_TERMS, split(nth * WIDTH + lane, rows.width)
            if image < rows.images:
                terms = row_terms(job, group, group * rows.images + image, row, faults)
            put_terms(lanes, lane, terms)
        fold(lanes, TERMS, parts, task)


@kernel()
def _gradient(job: Any, rows: Rows, upstream: Upstream, out: Gradients) -> None:
    for index in each_in_grid(rows.groups * rows.images * rows.width):
        image, row = split(index, rows.width)
        put_row_gradient(job, quotient(image, rows.images), image, row, upstream, out)


@kernel(WIDTH)
def _totals(job: Totals) -> None:
    lanes, totals = block_memory(TERMS, WIDTH, np.float32), block_memory(TERMS, 1, np.float32)
    for group in each_block(job.rows.groups):
        for lane in each_in_block(WIDTH):
            put_terms(lanes, lane, lane_terms(job, group, lane))
        fold(lanes, TERMS, totals, 0)
        if thread() == 0:
            conclude(job, group, (totals[0], totals[1], totals[2], totals[3]))


@kernel()
def _decode(job: YoloArgs, boxes: Array) -> None:
    for index in each_in_grid(4 * job.images * job.width):
        line, point = split(index, job.width)
        boxes[index] = decoded_corner(job, line >> 2, point, line & 3)

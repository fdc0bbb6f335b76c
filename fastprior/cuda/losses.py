"""The losses' kernels: a thread for each row, and a block for each run of logits."""

from typing import Any

import numpy as np

from .._core.arithmetic import ZERO, mul
from .._core.losses.rows import put_row_gradient, row_terms
from .._core.losses.sums import (
    FOLD,
    NO_TERMS,
    RUN,
    TERMS,
    WIDTH,
    ClassArgs,
    Gradients,
    Rows,
    Totals,
    Upstream,
    YoloArgs,
    conclude,
    factor_of,
    folded,
    lane_terms,
    parts_of,
    put_terms,
)
from .._core.losses.terms import class_weight, line_length, logit_loss
from .._core.losses.yolo import decoded_corner
from .._core.strided import StridedRef, put_real_in
from .._core.types import Array
from .runtime.blocks import each_block, each_in_block, each_in_grid, split
from .runtime.language import barrier, block_memory, device, kernel, quotient, steps, thread
from .runtime.launcher import Launcher, blocks_for

# The loops over a loss's rows, with a thread for each, and the sums of their parts.


def row_sums(
    launcher: Launcher, job: tuple[Any, ...], rows: Rows, faults: Array, parts: Array
) -> None:
    each = parts_of(rows.images * rows.width, WIDTH)
    launcher.launch(_row_sums, rows.groups * each, job, rows, each, faults, parts)


def row_gradient(
    launcher: Launcher, job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients
) -> None:
    blocks = blocks_for(rows.groups * rows.images * rows.width)
    launcher.launch(_row_gradient, blocks, job, rows, upstream, out)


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
def _row_sums(job: Any, rows: Rows, each: int, faults: Array, parts: Array) -> None:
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
def _row_gradient(job: Any, rows: Rows, upstream: Upstream, out: Gradients) -> None:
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


# Losses on sigmoids. A block has a run of logits, and neighbouring threads read neighbours.


def class_sums(launcher: Launcher, job: ClassArgs, parts: Array) -> None:
    runs = parts_of(job.width * job.classes, RUN)
    launcher.launch(_class_sums, job.images * runs, job, runs, parts)


def class_gradient(launcher: Launcher, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
    runs = parts_of(job.width * job.classes, RUN)
    launcher.launch(_class_gradient, job.images * runs, job, runs, upstream, out)


@device
def _position(job: ClassArgs, index: int) -> tuple[int, int]:
    """The prior and the class of an image's n-th logit in memory."""
    line, nth = split(index, line_length(job))
    return (nth, line) if job.by_class else (line, nth)


@device
def _moved(job: ClassArgs, prior: int, column: int, by: tuple[int, int]) -> tuple[int, int]:
    """A carry in place of a division for each logit."""
    prior, column = prior + by[0], column + by[1]
    if job.by_class:
        return (prior - job.width, column + 1) if prior >= job.width else (prior, column)
    return (prior + 1, column - job.classes) if column >= job.classes else (prior, column)


@kernel(WIDTH, resident=6)
def _class_sums(job: ClassArgs, runs: int, parts: Array) -> None:
    lanes, step = block_memory(WIDTH, 1, np.float32), _position(job, WIDTH)
    for task in each_block(job.images * runs):
        image, run = split(task, runs)
        start, stop = run * RUN, min((run + 1) * RUN, job.width * job.classes)
        for lane in each_in_block(WIDTH):
            total, (prior, column) = ZERO, _position(job, start + lane)
            for _ in steps(start + lane, stop, WIDTH):
                total += mul(logit_loss(job, image, prior, column)[0], class_weight(job, column))
                prior, column = _moved(job, prior, column, step)
            lanes[lane] = total
        fold(lanes, 1, parts, task)


@kernel(WIDTH, resident=6)
def _class_gradient(job: ClassArgs, runs: int, upstream: Upstream, out: StridedRef) -> None:
    step = _position(job, WIDTH)
    for task in each_block(job.images * runs):
        image, run = split(task, runs)
        start, stop = run * RUN, min((run + 1) * RUN, job.width * job.classes)
        factor = factor_of(upstream, quotient(image, job.group_size), upstream.class_column)
        for lane in each_in_block(WIDTH):
            prior, column = _position(job, start + lane)
            for _ in steps(start + lane, stop, WIDTH):
                slope = mul(logit_loss(job, image, prior, column)[1], class_weight(job, column))
                put_real_in(out, image, prior, column, mul(slope, factor))
                prior, column = _moved(job, prior, column, step)


yolo_gradient = row_gradient  # The CPU has a quicker loop of its own for it.

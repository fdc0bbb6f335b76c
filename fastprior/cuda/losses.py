"""The losses' kernels: a thread for each row, and a block for each run of logits."""

from typing import Any

import numpy as np

from .._core.arithmetic import ZERO, greater, mul
from .._core.elementary import INFINITY
from .._core.losses import multibox
from .._core.losses.rows import put_row_gradient, row_terms
from .._core.losses.sums import (
    FOLD,
    NO_TERMS,
    RUN,
    TERMS,
    WIDTH,
    ClassArgs,
    Gradients,
    MultiBoxArgs,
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
from .._core.strided import StridedRef, put_real_in, real_in
from .._core.types import Array, Real
from .runtime.blocks import (
    block_scan,
    each_block,
    each_in_block,
    each_in_grid,
    each_warp,
    split,
    warp_max,
    warp_sum,
)
from .runtime.blocks import lane as own_lane
from .runtime.language import (
    WARP,
    barrier,
    block_memory,
    device,
    int32,
    kernel,
    quotient,
    shuffle,
    steps,
    thread,
)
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


# SSD's hard negatives, and its gradient, which is 0 for all but a few priors.

_FEW_CLASSES = 8  # They share a sector of memory, so one thread may as well read them.
_MINERS = 1024  # threads for one image


def multibox_mine(launcher: Launcher, job: MultiBoxArgs) -> None:
    ref, priors = job.predictions.scores, job.chosen.size
    by_warp = job.predictions.classes > _FEW_CLASSES and abs(ref.column_step) < abs(ref.row_step)
    launcher.launch(_first_keys, blocks_for(priors), job, by_warp)
    launcher.launch(_mine, len(job.floors), job)


def multibox_gradient(
    launcher: Launcher, job: MultiBoxArgs, rows: Rows, upstream: Upstream, out: Gradients
) -> None:
    """The logits' gradient is contiguous."""
    if size := job.chosen.size * job.predictions.classes * out.logits.column_step:
        launcher.driver.clear(launcher.stream, out.logits.address, size)
    row_gradient(launcher, job, rows, upstream, out)


@device
def _peak(job: MultiBoxArgs, image: int, prior: int, first: int, step: int) -> Real:
    peak = -INFINITY
    for column in steps(first, job.predictions.classes, step):
        peak = greater(real_in(job.predictions.scores, image, prior, column), peak)
    return peak


@kernel()
def _first_keys(job: MultiBoxArgs, by_warp: bool) -> None:
    """A thread for each prior. `by_warp`, a warp reads its priors' logits together, in turn."""
    size = job.chosen.size
    for task in each_warp(parts_of(size, WARP)):
        index = min(task * WARP + own_lane(), size - 1)
        (image, prior), peak, total = split(index, job.width), ZERO, 0
        for owner in range(WARP if by_warp else 1):
            first, step, its_image, its_prior = 0, 1, image, prior
            if by_warp:
                first, step = own_lane(), WARP
                its_image, its_prior = shuffle(int32(image), owner), shuffle(int32(prior), owner)
            its_peak = _peak(job, its_image, its_prior, first, step)
            if by_warp:
                its_peak = warp_max(its_peak)
            its_total = multibox.total_weight(job, its_image, its_prior, its_peak, first, step)
            if by_warp:
                its_total = warp_sum(its_total)
            if first == owner:
                peak, total = its_peak, its_total
        if task * WARP + own_lane() < size:
            logit = real_in(job.predictions.scores, image, prior, job.background)
            entropy = multibox.cross_entropy(logit - peak, total)
            job.chosen[index] = multibox.first_key(job, image, prior, entropy)


@device
def _count_keys(job: MultiBoxArgs, image: int, floor: int) -> int:
    """Those of an image that reach the floor. The whole block calls it."""
    count = 0
    for prior in each_in_block(job.width):
        count += 1 if job.chosen[image * job.width + prior] >= floor else 0
    return block_scan(count)[1]


@kernel(_MINERS)
def _mine(job: MultiBoxArgs) -> None:
    """A block finds an image's floor bit by bit. It ends once just enough keys reach the floor."""
    for image in each_block(len(job.floors)):
        floor, bit = multibox.LEAST_KEY, 1 << 62
        above, negatives = _count_keys(job, image, floor), _count_keys(job, image, 0)
        wanted = multibox.count_mined(job, above - negatives, negatives)
        while above > wanted and bit:
            count = _count_keys(job, image, floor + bit)
            if count >= wanted:
                floor, above = floor + bit, count
            bit >>= 1
        if thread() == 0:
            job.floors[image] = floor

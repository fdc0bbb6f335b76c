"""The kernels of `Assigner`, which match boxes to fixed priors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.anchor import ALL_TIED, ROWS_PER_BOX, AnchorOutputs, PriorIndex, Rule, SparseMatches
from .._core.arithmetic import ONE, ZERO, quick_max, quick_min
from .._core.batch import GroundTruth
from .._core.boxes import NO_OFFSET, area, encode, overlap_and_union
from .._core.select import wins
from .._core.types import (
    BACKGROUND,
    IGNORED,
    INT32,
    INT64,
    NONE,
    Array,
    Box,
    NumPyArray,
    Real,
    record,
)
from .boxes import running_sums
from .index import GROUP_BITS, BestPriors, best_priors, bound_of, run_summaries, split_summaries
from .runtime.blocks import (
    block_best,
    block_scan,
    each_block,
    each_in_block,
    each_in_grid,
    each_in_warp,
    each_warp,
    lane,
    split,
    write_four,
    write_run,
)
from .runtime.driver import View
from .runtime.language import (
    THREADS,
    WARP,
    any_in_block,
    atomic_add,
    atomic_max,
    ballot,
    barrier,
    block_memory,
    block_size,
    device,
    int64,
    kernel,
    load_four,
    lowest_bit,
    quotient,
    steps,
    store_four,
    thread,
)
from .runtime.launcher import Launcher, blocks_for

# Matches one chunk of priors to one image's boxes, once each box knows its own best prior.
#
# The boxes that can matter to the chunk are staged in shared memory, and a thread takes a prior.
# Among many, each warp first picks those that can matter to its own few priors. Global atomics
# would not serve: one key cannot hold a float64 IoU, or all the priors that tie.

CHUNK = 512  # priors
_STAGE = 256  # boxes
_FEW = 3  # staged boxes, which are quicker to try than to bound


class ChunkArgs(NamedTuple):
    boxes: Array  # of the priors
    variances: Array
    chunks: Array  # a summary of each run of CHUNK priors
    groups: Array  # two of each run of 32
    rule: Rule
    gt: GroundTruth


class _Claims(NamedTuple):
    """For each prior of the chunk."""

    iou: Array
    box: Array  # its best so far
    holder: Array  # the box that the rule gives it to, whatever their IoU


class _Stage(NamedTuple):
    corners: Array
    best_iou: Array  # of the box, with any prior
    row: Array  # among the image's valid boxes


def on_device(upload: Callable[[NumPyArray], View], priors: PriorIndex) -> tuple[PriorIndex, Any]:
    """The index, and the first fields of a `ChunkArgs`."""
    host = [np.asarray(table) for table in priors]
    index, summaries = (
        PriorIndex(*map(upload, host)),
        (run_summaries(host[0], CHUNK), split_summaries(host[0])),
    )
    return index, (index.boxes, index.variances, *map(upload, summaries))


@device
def is_background(job: ChunkArgs, found: BestPriors, image: int, chunk: int) -> bool:
    """Whether no box can matter to the chunk. A whole block calls it, and it is a barrier.

    That holds for most chunks of an ordinary image. In a crowd it is not worth asking.
    """
    first, last = job.gt.starts[image], job.gt.stops[image]
    row, matters = first + thread(), last - first > block_size()
    if row < last and not matters:
        own, box = found.prior[row], load_four(job.gt.boxes, row)
        floor = job.rule.negative
        if job.rule.rescue == ALL_TIED and own >= 0:
            floor = quick_min(floor, found.iou[row])
        is_near = bound_of(job.chunks, chunk, box) >= floor
        matters = is_near | (0 <= own - chunk * CHUNK < CHUNK)
    return not any_in_block(matters)


@device
def _floor(job: ChunkArgs, found: BestPriors, chunk: int, first: int, last: int) -> Real:
    """No lower IoU can change the chunk's matches.

    Under ALL_TIED a rescued prior keeps its own best box, which is at least as good as the
    rescuer, however weak that is.
    """
    floor = job.rule.negative
    if job.rule.rescue != ALL_TIED:
        return floor
    for row in steps(first + thread(), last, block_size()):
        best = found.iou[row]
        if (
            ZERO < best < floor
            and bound_of(job.chunks, chunk, load_four(job.gt.boxes, row)) >= best
        ):
            floor = best
    if any_in_block(floor < job.rule.negative):
        floor = -block_best(-floor, 0, False, job.boxes)[0]
    return floor


@device
def _worth_trying(
    job: ChunkArgs, prior: int, stage: _Stage, first: int, staged: int, floor: Real
) -> int:
    """A bit for each of a warp's worth of staged boxes that can matter to the prior's group."""
    i, group = first + lane(), 2 * (prior >> GROUP_BITS)
    can_matter = i < staged
    if can_matter and staged > _FEW:
        box = load_four(stage.corners, i)
        can_matter = (
            quick_max(bound_of(job.groups, group, box), bound_of(job.groups, group + 1, box))
            >= floor
        )
    return ballot(can_matter)


@device
def _claim(
    job: ChunkArgs, prior: int, stage: _Stage, staged: int, floor: Real, state: _Claims, slot: int
) -> None:
    rule, corners = job.rule, load_four(job.boxes, prior)
    prior_area = area(corners, NO_OFFSET)
    best_iou, best_row = state.iou[slot], state.box[slot]
    for first in steps(0, staged, WARP):
        bits = _worth_trying(job, prior, stage, first, staged, floor)
        while bits:
            i, bits = first + lowest_bit(bits), bits & (bits - 1)
            box = load_four(stage.corners, i)
            overlap, union = overlap_and_union(
                box, area(box, NO_OFFSET), corners, prior_area, NO_OFFSET
            )
            if overlap > ZERO:
                score = overlap / union
                is_rival = score >= quick_max(best_iou, rule.least)
                if is_rival and wins(score, stage.row[i], best_iou, best_row, rule.last_wins):
                    best_iou, best_row = score, stage.row[i]
                if score == stage.best_iou[i]:
                    state.holder[slot] = stage.row[i]
    state.iou[slot], state.box[slot] = best_iou, best_row


@device
def match_chunk(job: ChunkArgs, found: BestPriors, image: int, chunk: int, matched: Array) -> int:
    """Fill shared `matched` for the chunk's priors, and return how many it has.

    A whole block calls it. Each thread writes the slots that `each_in_block` gives it.
    """
    state = _Claims(block_memory(CHUNK, 1, job.boxes), matched, block_memory(CHUNK, 1, np.int32))
    stage = _Stage(
        block_memory(_STAGE, 4, job.boxes),
        block_memory(_STAGE, 1, job.boxes),
        block_memory(_STAGE, 1, np.int32),
    )
    count = block_memory(1, 1, np.int32)
    rule, size = job.rule, min(CHUNK, len(job.boxes) - chunk * CHUNK)
    first, last = job.gt.starts[image], job.gt.stops[image]
    keeps_own_box = rule.rescue == ALL_TIED

    slots = (size + WARP - 1) & -WARP  # Whole warps claim: the spare threads repeat the last prior.
    for slot in each_in_block(slots):
        state.iou[slot], state.box[slot], state.holder[slot] = ZERO, NONE, NONE
    if thread() == 0:
        count[0] = 0
    floor, staged_before = _floor(job, found, chunk, first, last), 0
    for start in steps(first, last, _STAGE):
        barrier()
        for row in steps(start + thread(), min(start + _STAGE, last), block_size()):
            own = found.prior[row]
            if not keeps_own_box and 0 <= own - chunk * CHUNK < size:
                atomic_max(state.holder, own - chunk * CHUNK, row - first)
            # A box with no prior of its own may still have lost them all to others.
            box = load_four(job.gt.boxes, row)
            if bound_of(job.chunks, chunk, box) >= floor:
                i = atomic_add(count, 0, 1) - staged_before
                store_four(stage.corners, i, box)
                stage.best_iou[i] = found.iou[row] if keeps_own_box and own != NONE else -ONE
                stage.row[i] = row - first
        barrier()
        staged, staged_before = count[0] - staged_before, count[0]
        for slot in each_in_block(slots if staged else 0):
            _claim(job, chunk * CHUNK + min(slot, size - 1), stage, staged, floor, state, slot)
    for slot in each_in_block(size):
        if state.holder[slot] != NONE:
            if not keeps_own_box:
                matched[slot] = state.holder[slot]
        elif state.iou[slot] < rule.positive:
            matched[slot] = IGNORED if state.iou[slot] >= rule.negative else BACKGROUND
    return size


# Target assignment. A task is one chunk of priors of one image, and a block does it.
#
# The dense form is written as it is matched, each value once. The sparse form is matched into rows
# first, since its size must be known before it is allocated.

_SCAN_THREADS = 1024


class MatchRows(NamedTuple):
    """The priors that are not background, task by task in the order in which those finished."""

    starts: Array
    counts: Array
    prior: Array
    matched: Array
    offsets: Array  # each task's first row in the sparse form, then the total


def anchor_dense(
    launcher: Launcher, priors: PriorIndex, rule: Rule, gt: GroundTruth, out: AnchorOutputs
) -> None:
    resident, job = _job(launcher, priors, rule, gt)
    best = best_priors(launcher, resident, rule, gt)
    launcher.launch(_assign_dense, len(gt.starts) * len(job.chunks), job, best, out)


def anchor_best_ious(launcher: Launcher, priors: PriorIndex, rule: Rule, gt: GroundTruth) -> Array:
    return best_priors(launcher, _job(launcher, priors, rule, gt)[0], rule, gt).iou


def anchor_match(
    launcher: Launcher, priors: PriorIndex, rule: Rule, gt: GroundTruth, faults: View
) -> SparseMatches:
    """The second number of `faults` counts the rows, so that one read-back serves both."""
    resident, job = _job(launcher, priors, rule, gt)
    best, tasks = best_priors(launcher, resident, rule, gt), len(gt.starts) * len(job.chunks)
    capacity = min(len(gt.starts) * len(priors.boxes), len(gt.labels) * ROWS_PER_BOX)
    starts, counts, offsets = (launcher.scratch((n,), INT64) for n in (tasks, tasks, tasks + 1))
    fault = 0
    while True:
        prior, matched = launcher.scratch((capacity,), INT32), launcher.scratch((capacity,), INT32)
        found = MatchRows(starts, counts, prior, matched, offsets)
        launcher.launch(_match, tasks, job, best, found, faults)
        launcher.launch(_offset_rows, 1, counts, offsets)
        reported, rows = launcher.download(faults).tolist()
        fault = max(fault, reported)
        if rows <= capacity:
            return SparseMatches(found, rows, fault)
        capacity, faults = rows, launcher.zeros((2,), INT64)


def anchor_write_sparse(
    launcher: Launcher,
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    matched: SparseMatches,
    offsets: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    _, job = _job(launcher, priors, rule, gt)
    blocks = blocks_for(len(matched.found.offsets), THREADS // 32)
    launcher.launch(_write_sparse, blocks, job, matched.found, offsets, prior_out, out)


def _job(
    launcher: Launcher, priors: PriorIndex, rule: Rule, gt: GroundTruth
) -> tuple[PriorIndex, ChunkArgs]:
    resident, tables = launcher.tables(priors.blocks, on_device, priors)
    return resident, record(ChunkArgs, tables + (rule, gt))


@device
def _target(job: ChunkArgs, image: int, prior: int, matched: int) -> tuple[int, int, Box]:
    """A prior's row, label and deltas. `matched` counts only the image's valid boxes."""
    if matched < 0:
        label = job.rule.background if matched == BACKGROUND else job.rule.ignore
        return int64(matched), label, (ZERO, ZERO, ZERO, ZERO)
    slot = job.gt.starts[image] + matched
    deltas = encode(load_four(job.gt.boxes, slot), load_four(job.boxes, prior), job.variances)
    return int64(job.gt.rows[slot]), job.gt.labels[slot], deltas


@kernel()
def _assign_dense(job: ChunkArgs, best: BestPriors, out: AnchorOutputs) -> None:
    matched, labels = block_memory(CHUNK, 1, np.int32), block_memory(CHUNK, 1, out.labels)
    no_box, no_label = block_memory(4, 1, np.int32), block_memory(4, 1, out.labels)
    for i in each_in_block(4):
        no_box[i], no_label[i] = BACKGROUND, job.rule.background
    for task in each_block(len(job.gt.starts) * len(job.chunks)):
        image, chunk = split(task, len(job.chunks))
        first = image * len(job.boxes) + chunk * CHUNK
        if is_background(job, best, image, chunk):
            size = min(CHUNK, len(job.boxes) - chunk * CHUNK)
            for slot in each_in_block(size):
                write_four(out.deltas, first + slot, (ZERO, ZERO, ZERO, ZERO))
            write_run(out.matched, first, no_box, size, True)
            write_run(out.labels, first, no_label, size, True)
            continue
        size = match_chunk(job, best, image, chunk, matched)
        for slot in each_in_block(size):
            prior = chunk * CHUNK + slot
            matched[slot], labels[slot], deltas = _target(job, image, prior, matched[slot])
            write_four(out.deltas, first + slot, deltas)
        barrier()
        write_run(out.matched, first, matched, size, False)
        write_run(out.labels, first, labels, size, False)
        barrier()


@kernel()
def _match(job: ChunkArgs, best: BestPriors, found: MatchRows, totals: Array) -> None:
    """Rows past the room that `found` has are counted but not written."""
    matched, start = block_memory(CHUNK, 1, np.int32), block_memory(1, 1, np.int64)
    run = quotient(CHUNK + block_size() - 1, block_size())
    for task in each_block(len(found.counts)):
        image, chunk = split(task, len(job.chunks))
        size = match_chunk(job, best, image, chunk, matched)
        barrier()
        first, last, own = thread() * run, min((thread() + 1) * run, size), 0
        for slot in steps(first, last, 1):
            own += 1 if matched[slot] != BACKGROUND else 0
        before, rows = block_scan(own)
        if thread() == 0:
            start[0] = atomic_add(totals, 1, rows) if rows else 0
            found.starts[task], found.counts[task] = start[0], rows
        barrier()
        row = start[0] + before
        for slot in steps(first, last, 1):
            if matched[slot] != BACKGROUND and row < len(found.prior):
                found.prior[row], found.matched[row] = chunk * CHUNK + slot, matched[slot]
                row += 1
        barrier()


@kernel(_SCAN_THREADS)
def _offset_rows(counts: Array, offsets: Array) -> None:
    running_sums(counts, offsets)


@kernel()
def _write_sparse(
    job: ChunkArgs, found: MatchRows, offsets: Array, prior_out: Array, out: AnchorOutputs
) -> None:
    for image in each_in_grid(len(offsets)):
        offsets[image] = found.offsets[image * len(job.chunks)]
    for task in each_warp(len(found.counts)):
        for i in each_in_warp(found.counts[task]):
            source, row = found.starts[task] + i, found.offsets[task] + i
            prior_out[row] = prior = found.prior[source]
            image, matched = quotient(task, len(job.chunks)), found.matched[source]
            out.matched[row], out.labels[row], deltas = _target(job, image, prior, matched)
            write_four(out.deltas, row, deltas)

"""Target assignment. A task is one chunk of priors of one image, and a block does it.

The dense form is written as it is matched, each value once. The sparse form is matched into rows
first, since its size must be known before it is allocated.
"""

from typing import NamedTuple

import numpy as np

from ...._core.assign.anchor import (
    ROWS_PER_BOX,
    AnchorOutputs,
    PriorIndex,
    Rule,
    SparseMatches,
)
from ...._core.assign.records import GroundTruth
from ...._core.boxes.coding import encode
from ...._core.math.arithmetic import ZERO
from ...._core.types import BACKGROUND, INT32, INT64, Array, Box, record
from ...boxes import running_sums
from ...index.search import BestPriors, best_priors
from ...runtime.blocks import (
    block_scan,
    each_block,
    each_in_block,
    each_in_grid,
    each_in_warp,
    each_warp,
    split,
    write_four,
    write_run,
)
from ...runtime.language import (
    THREADS,
    atomic_add,
    barrier,
    block_memory,
    block_size,
    device,
    int64,
    kernel,
    load_four,
    quotient,
    steps,
    thread,
)
from ...runtime.launcher import Launcher, blocks_for
from ...runtime.views import View
from .rules import CHUNK, ChunkArgs, is_background, match_chunk, on_device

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

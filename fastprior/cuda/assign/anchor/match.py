"""Target assignment. A task is one chunk of priors of one image, and a block does it.

The dense form is written as it is matched, each value once. The sparse form is matched into rows
first, since its size must be known before it is allocated.
"""

import numpy as np

from ...._core.assign.anchor import (
    ROWS_PER_BOX,
    AnchorOutputs,
    Batch,
    MatchRows,
    PriorIndex,
    Rule,
    SparseMatches,
)
from ...._core.boxes.coding import encode
from ...._core.boxes.geometry import box_at
from ...._core.math.arithmetic import ZERO
from ...._core.types import BACKGROUND, INT32, INT64, Array, Box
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
    kernel,
    load_four,
    quotient,
    steps,
    thread,
)
from ...runtime.launcher import Launcher, blocks_for
from ..validate import VALIDATE_THREADS, batch_verdict
from .rules import CHUNK, ChunkArgs, is_background, match_chunk, on_device

_ROWS, _VERDICT = 0, 1


def anchor_dense(
    launcher: Launcher, priors: PriorIndex, rule: Rule, batch: Batch, out: AnchorOutputs
) -> None:
    resident, job = _job(launcher, priors, rule, batch)
    best = best_priors(launcher, resident, rule, batch)
    launcher.launch(_assign_dense, (len(batch.offsets) - 1) * len(job.chunks), job, best, out)


def anchor_best_ious(launcher: Launcher, priors: PriorIndex, rule: Rule, batch: Batch) -> Array:
    return best_priors(launcher, on_device(launcher, priors).priors, rule, batch).iou


def anchor_match(launcher: Launcher, priors: PriorIndex, rule: Rule, batch: Batch) -> SparseMatches:
    resident, job = _job(launcher, priors, rule, batch)
    best, images = best_priors(launcher, resident, rule, batch), len(batch.offsets) - 1
    tasks = images * len(job.chunks)
    capacity = min(images * len(priors.boxes), len(batch.boxes) * ROWS_PER_BOX)
    starts, counts = launcher.scratch((tasks,), INT64), launcher.scratch((tasks,), INT64)
    row_offsets = launcher.scratch((tasks + 1,), INT64)
    while True:
        found = MatchRows(
            starts,
            counts,
            launcher.scratch((capacity,), INT32),
            launcher.scratch((capacity,), INT32),
        )
        totals = launcher.zeros((2,), INT64)
        launcher.launch(_match, tasks, job, best, found, totals)
        launcher.launch(_offset_rows, 1, batch, rule, counts, row_offsets, totals)
        rows, verdict = launcher.download(totals).tolist()
        if rows <= capacity:
            return SparseMatches(found, row_offsets, rows, verdict)
        capacity = rows


def anchor_write_sparse(
    launcher: Launcher,
    priors: PriorIndex,
    rule: Rule,
    batch: Batch,
    matched: SparseMatches,
    offsets: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    _, job = _job(launcher, priors, rule, batch)
    blocks = blocks_for(len(matched.row_offsets), THREADS // 32)
    launcher.launch(
        _write_sparse, blocks, job, matched.found, matched.row_offsets, offsets, prior_out, out
    )


def _job(
    launcher: Launcher, priors: PriorIndex, rule: Rule, batch: Batch
) -> tuple[PriorIndex, ChunkArgs]:
    resident, chunks, groups = on_device(launcher, priors)
    return resident, ChunkArgs(resident.boxes, resident.variances, chunks, groups, rule, batch)


@device
def _target(job: ChunkArgs, image: int, prior: int, matched: int) -> tuple[int, Box]:
    """A prior's label and deltas."""
    if matched < 0:
        return job.rule.background if matched == BACKGROUND else job.rule.ignore, (
            ZERO,
            ZERO,
            ZERO,
            ZERO,
        )
    row = job.batch.offsets[image] + matched
    deltas = encode(box_at(job.batch.boxes, row), load_four(job.boxes, prior), job.variances)
    return job.batch.labels[row], deltas


@kernel()
def _assign_dense(job: ChunkArgs, best: BestPriors, out: AnchorOutputs) -> None:
    matched, labels = block_memory(CHUNK, 1, np.int32), block_memory(CHUNK, 1, out.labels)
    no_box, no_label = block_memory(4, 1, np.int32), block_memory(4, 1, out.labels)
    for i in each_in_block(4):
        no_box[i], no_label[i] = BACKGROUND, job.rule.background
    for task in each_block((len(job.batch.offsets) - 1) * len(job.chunks)):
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
            labels[slot], deltas = _target(job, image, chunk * CHUNK + slot, matched[slot])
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
            start[0] = atomic_add(totals, _ROWS, rows) if rows else 0
            found.starts[task], found.counts[task] = start[0], rows
        barrier()
        row = start[0] + before
        for slot in steps(first, last, 1):
            if matched[slot] != BACKGROUND and row < len(found.prior):
                found.prior[row], found.matched[row] = chunk * CHUNK + slot, matched[slot]
                row += 1
        barrier()


@kernel(VALIDATE_THREADS)
def _offset_rows(
    batch: Batch, rule: Rule, counts: Array, row_offsets: Array, totals: Array
) -> None:
    running_sums(counts, row_offsets)
    verdict = batch_verdict(batch, rule)
    if thread() == 0:
        totals[_VERDICT] = verdict


@kernel()
def _write_sparse(
    job: ChunkArgs,
    found: MatchRows,
    row_offsets: Array,
    offsets: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    for image in each_in_grid(len(offsets)):
        offsets[image] = row_offsets[image * len(job.chunks)]
    for task in each_warp(len(found.counts)):
        for i in each_in_warp(found.counts[task]):
            source, row = found.starts[task] + i, row_offsets[task] + i
            prior, matched = found.prior[source], found.matched[source]
            prior_out[row], out.matched[row] = prior, matched
            out.labels[row], deltas = _target(job, quotient(task, len(job.chunks)), prior, matched)
            write_four(out.deltas, row, deltas)

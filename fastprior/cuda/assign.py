"""Target assignment: `match` a batch, then write the dense or the sparse form.

`match` finds each box's own best prior. One fused kernel does the rest: a block takes a chunk of
priors and one image, stages the boxes that can matter there in shared memory, gives each prior
its box and writes the result once. Global atomics would not serve: one key cannot hold a
float64 IoU, or all the priors that tie.
"""

from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ZERO
from .._core.coding import encode
from .._core.geometry import NO_OFFSET, area, box_at, iou, iou_bound, put_four
from .._core.matching import is_usable, wins
from .._core.records import (
    ALL_TIED,
    AREA,
    BACKGROUND,
    HEIGHT,
    IGNORED,
    NONE,
    WIDTH,
    Array,
    Batch,
    Outputs,
    Priors,
    Rule,
)
from ._launch import download, launch, scratch, upload, wait
from ._runtime import cuda, memory
from .search import BestPriors, best_priors

_CHUNK = 512  # priors
_STAGE = 256  # boxes


class DevicePriors(NamedTuple):
    priors: Priors
    chunks: Array  # (chunks, FIELDS): a summary of each run of _CHUNK priors


def prepare(priors: Priors) -> DevicePriors:
    """Copy the priors to the current device, for use on any stream."""
    boxes, starts = priors.boxes, np.arange(0, len(priors.boxes), _CHUNK)
    sides = boxes[:, 2:] - boxes[:, :2]
    fields = [
        np.minimum.reduceat(boxes[:, :2], starts),
        np.maximum.reduceat(boxes[:, 2:], starts),
        np.maximum.reduceat(sides, starts),
        np.minimum.reduceat(sides[:, 0] * sides[:, 1], starts),
    ]
    on_device = DevicePriors(Priors(*map(upload, priors)), upload(np.column_stack(fields)))
    wait()
    return on_device


def match(on_device: DevicePriors, rule: Rule, batch: Batch) -> BestPriors:
    return best_priors(on_device.priors, rule, batch)


def best_ious(on_device: DevicePriors, rule: Rule, batch: Batch) -> Array:
    return match(on_device, rule, batch).iou


def write_dense(
    on_device: DevicePriors, rule: Rule, batch: Batch, found: BestPriors, out: Outputs
) -> None:
    tasks = (len(batch.offsets) - 1) * len(on_device.chunks)
    launch(_write_dense, tasks, *on_device, rule, batch, found, out)


def count_rows(on_device: DevicePriors, rule: Rule, batch: Batch, found: BestPriors) -> Array:
    """Rows of the sparse form, on the host, for each image and each of its parts."""
    images, chunks = len(batch.offsets) - 1, len(on_device.chunks)
    counts = scratch((images * chunks,), np.int32)
    launch(_count_rows, images * chunks, *on_device, rule, batch, found, counts)
    return download(counts).reshape(images, chunks)


def write_sparse(
    on_device: DevicePriors,
    rule: Rule,
    batch: Batch,
    found: BestPriors,
    starts: Array,
    prior_out: Array,
    out: Outputs,
) -> None:
    """`starts` is the first row of each part that `count_rows` counted, then the total."""
    if prior_out.size:
        args = *on_device, rule, batch, found, upload(starts), prior_out, out
        launch(_write_sparse, len(starts) - 1, *args)


@cuda.jit(device=True)
def _can_matter(
    chunks: Array, chunk: int, rule: Rule, batch: Batch, found: BestPriors, row: int
) -> bool:
    box = box_at(batch.boxes, row)
    if not is_usable(box, batch.labels[row], rule):
        return False
    widest, tallest, least_area = chunks[chunk, WIDTH], chunks[chunk, HEIGHT], chunks[chunk, AREA]
    bound = iou_bound(box, area(box, NO_OFFSET), box_at(chunks, chunk), widest, tallest, least_area)
    if rule.rescue == ALL_TIED:  # A rescued prior keeps its own best box, however weak.
        return bool(bound >= rule.least)
    return bool(bound >= rule.negative or found.prior[row] // _CHUNK == chunk)


@cuda.jit(device=True)
def _match_chunk(
    priors: Priors,
    chunks: Array,
    rule: Rule,
    batch: Batch,
    found: BestPriors,
    image: int,
    chunk: int,
    matched: Array,
) -> int:
    """Fill shared `matched` for the chunk's priors, and return how many it has."""
    best_ious = memory.shared.array(_CHUNK, priors.boxes.dtype)
    holders = memory.shared.array(_CHUNK, np.int32)
    staged = memory.shared.array((_STAGE, 6), priors.boxes.dtype)  # corners, area, its best IoU
    staged_ids = memory.shared.array((_STAGE, 2), np.int32)  # row in the image, its best prior
    staged_count = memory.shared.array(1, np.int32)
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    size = min(_CHUNK, len(priors.boxes) - chunk * _CHUNK)
    first, last = batch.offsets[image], batch.offsets[image + 1]

    cuda.syncthreads()  # The task before may still be reading `matched`.
    for slot in range(thread, size, threads):
        best_ious[slot], matched[slot], holders[slot] = ZERO, NONE, NONE
    for start in range(first, last, _STAGE):
        if thread == 0:
            staged_count[0] = 0
        cuda.syncthreads()
        for row in range(start + thread, min(start + _STAGE, last), threads):
            if _can_matter(chunks, chunk, rule, batch, found, row):
                i = cuda.atomic.add(staged_count, 0, 1)
                box = box_at(batch.boxes, row)
                staged[i, 0], staged[i, 1], staged[i, 2], staged[i, 3] = box
                staged[i, 4], staged[i, 5] = area(box, NO_OFFSET), found.iou[row]
                staged_ids[i, 0], staged_ids[i, 1] = row - first, found.prior[row]
        cuda.syncthreads()
        count = staged_count[0]
        for slot in range(thread, size if count else 0, threads):
            prior = chunk * _CHUNK + slot
            corners = box_at(priors.boxes, prior)
            prior_area = area(corners, NO_OFFSET)
            best_iou, best_row, holder = best_ious[slot], matched[slot], holders[slot]
            for i in range(count):
                score = iou(box_at(staged, i), staged[i, 4], corners, prior_area)
                if score >= rule.least:
                    row = staged_ids[i, 0]
                    if wins(score, row, best_iou, best_row, rule.last_wins):
                        best_iou, best_row = score, row
                    if score == staged[i, 5] and (
                        rule.rescue == ALL_TIED or staged_ids[i, 1] == prior
                    ):
                        holder = max(holder, row)
            best_ious[slot], matched[slot], holders[slot] = best_iou, best_row, holder
        cuda.syncthreads()
    for slot in range(thread, size, threads):
        if holders[slot] != NONE:
            if rule.rescue != ALL_TIED:
                matched[slot] = holders[slot]
        elif best_ious[slot] < rule.positive:
            matched[slot] = IGNORED if best_ious[slot] >= rule.negative else BACKGROUND
    cuda.syncthreads()
    return int(size)


@cuda.jit(device=True)
def _write_match(
    priors: Priors,
    rule: Rule,
    batch: Batch,
    image: int,
    prior: int,
    matched: int,
    out: Outputs,
    row: int,
) -> None:
    """All of a row but its zero deltas."""
    out.matched[row] = matched
    if matched >= 0:
        source = batch.offsets[image] + matched
        out.labels[row] = batch.labels[source]
        deltas = encode(box_at(batch.boxes, source), box_at(priors.boxes, prior), priors.variances)
        put_four(out.deltas, row, deltas)
    else:
        out.labels[row] = rule.background if matched == BACKGROUND else rule.ignore


@cuda.jit
def _write_dense(
    priors: Priors, chunks: Array, rule: Rule, batch: Batch, found: BestPriors, out: Outputs
) -> None:
    matched = memory.shared.array(_CHUNK, np.int32)
    for task in range(cuda.blockIdx.x, (len(batch.offsets) - 1) * len(chunks), cuda.gridDim.x):
        image, chunk = task // len(chunks), task % len(chunks)
        size = _match_chunk(priors, chunks, rule, batch, found, image, chunk, matched)
        first = image * len(priors.boxes) + chunk * _CHUNK
        for slot in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            prior = chunk * _CHUNK + slot
            _write_match(priors, rule, batch, image, prior, matched[slot], out, first + slot)
        # A thread per value, so that a warp's stores are adjacent.
        for i in range(cuda.threadIdx.x, 4 * size, cuda.blockDim.x):
            if matched[i >> 2] < 0:
                out.deltas[4 * first + i] = ZERO


@cuda.jit(device=True)
def _rows_before(matched: Array, slot: int) -> int:
    rows = 0
    for earlier in range(slot):
        rows += 1 if matched[earlier] != BACKGROUND else 0
    return rows


@cuda.jit
def _count_rows(
    priors: Priors, chunks: Array, rule: Rule, batch: Batch, found: BestPriors, counts: Array
) -> None:
    matched = memory.shared.array(_CHUNK, np.int32)
    for task in range(cuda.blockIdx.x, len(counts), cuda.gridDim.x):
        image, chunk = task // len(chunks), task % len(chunks)
        if cuda.threadIdx.x == 0:
            counts[task] = 0
        size = _match_chunk(priors, chunks, rule, batch, found, image, chunk, matched)
        for slot in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            if matched[slot] != BACKGROUND:
                cuda.atomic.add(counts, task, 1)


@cuda.jit
def _write_sparse(
    priors: Priors,
    chunks: Array,
    rule: Rule,
    batch: Batch,
    found: BestPriors,
    starts: Array,
    prior_out: Array,
    out: Outputs,
) -> None:
    matched = memory.shared.array(_CHUNK, np.int32)
    for task in range(cuda.blockIdx.x, len(starts) - 1, cuda.gridDim.x):
        if starts[task] == starts[task + 1]:
            continue
        image, chunk = task // len(chunks), task % len(chunks)
        size = _match_chunk(priors, chunks, rule, batch, found, image, chunk, matched)
        for slot in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            if matched[slot] != BACKGROUND:
                prior, row = chunk * _CHUNK + slot, starts[task] + _rows_before(matched, slot)
                prior_out[row] = prior
                _write_match(priors, rule, batch, image, prior, matched[slot], out, row)
                if matched[slot] == IGNORED:
                    put_four(out.deltas, row, (ZERO, ZERO, ZERO, ZERO))

"""Non-maximum suppression in linear memory: rank the boxes, then settle them a chunk at a time."""

from typing import NamedTuple

import numpy as np

from .._core.geometry import NO_OFFSET, area, box_at, has_nan, iou
from .._core.matching import wins
from .._core.records import NONE, Array, Real
from ._launch import blocks_for, download, launch, scratch, upload
from ._runtime import cuda, memory

_CHUNK = 1024


class _State(NamedTuple):
    ranked: Array  # rows, best first; NONE once suppressed
    kept: Array
    totals: Array  # how many are kept before each chunk


def nms(boxes: Array, scores: Array, classes: Array, floor: Real) -> Array:
    """The kept rows, best first. An IoU of `floor` or more suppresses. `classes` may be empty."""
    count, chunks = len(boxes), blocks_for(len(boxes), _CHUNK)
    totals = upload(np.zeros(chunks + 1, np.int64))
    state = _State(scratch((count,), np.int32), scratch((count,), np.int64), totals)
    launch(_rank, blocks_for(count), boxes, scores, state.ranked)
    for chunk in range(chunks):
        launch(_settle_chunk, 1, boxes, classes, floor, state, chunk)
        later = max(count - (chunk + 1) * _CHUNK, 0)
        launch(_suppress_later, blocks_for(later), boxes, classes, floor, state, chunk)
    kept = int(download(totals)[-1])
    return state.kept[:kept] if kept else scratch((0,), np.int64)


@cuda.jit
def _rank(boxes: Array, scores: Array, ranked: Array) -> None:
    """A box's place is the number that beat it: one launch, and no more work than NMS itself."""
    for row in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        score, place = scores[row], 0
        if score == score:
            for other in range(len(boxes)):
                place += 1 if wins(scores[other], other, score, row, False) else 0
        else:  # NaNs go last, in their own order.
            for other in range(len(boxes)):
                place += 1 if other < row or scores[other] == scores[other] else 0
        ranked[place] = NONE if score != score or has_nan(box_at(boxes, row)) else row


@cuda.jit(device=True)
def _suppresses(boxes: Array, classes: Array, floor: Real, winner: int, row: int) -> bool:
    if len(classes) > 0 and classes[winner] != classes[row]:
        return False
    a, b = box_at(boxes, winner), box_at(boxes, row)
    return bool(iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET)) >= floor)


@cuda.jit
def _settle_chunk(boxes: Array, classes: Array, floor: Real, state: _State, chunk: int) -> None:
    rows = memory.shared.array(_CHUNK, np.int32)
    if cuda.blockIdx.x > 0:
        return
    thread, size = cuda.threadIdx.x, min(_CHUNK, len(boxes) - chunk * _CHUNK)
    for slot in range(thread, size, cuda.blockDim.x):
        rows[slot] = state.ranked[chunk * _CHUNK + slot]
    cuda.syncthreads()
    total = state.totals[chunk]
    for slot in range(size):
        winner = rows[slot]
        if winner == NONE:
            continue
        if thread == 0:
            state.kept[total] = winner
        total += 1
        for later in range(slot + 1 + thread, size, cuda.blockDim.x):
            if rows[later] != NONE and _suppresses(boxes, classes, floor, winner, rows[later]):
                rows[later] = NONE
        cuda.syncthreads()
    if thread == 0:
        state.totals[chunk + 1] = total


@cuda.jit
def _suppress_later(boxes: Array, classes: Array, floor: Real, state: _State, chunk: int) -> None:
    for place in range((chunk + 1) * _CHUNK + cuda.grid(1), len(boxes), cuda.gridsize(1)):
        row = state.ranked[place]
        if row != NONE:
            for i in range(state.totals[chunk], state.totals[chunk + 1]):
                if _suppresses(boxes, classes, floor, state.kept[i], row):
                    state.ranked[place] = NONE
                    break

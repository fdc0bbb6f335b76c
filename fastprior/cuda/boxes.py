"""IoU matrices, areas, format conversion and offsets."""

import numpy as np

from .._core.geometry import area, area_or_zero, box_at, convert, iou_or, put_four
from .._core.records import Array, Real
from ._launch import THREADS, blocks_for, launch
from ._runtime import cuda, memory

# A block computes this many rows, kept in shared memory, by this many columns.
_ROWS, _COLUMNS = 32, 4 * THREADS


def box_iou(boxes1: Array, boxes2: Array, offset: Real, zero_division: Real, out: Array) -> None:
    blocks = blocks_for(len(boxes1), _ROWS) * blocks_for(len(boxes2), _COLUMNS)
    launch(_box_iou, blocks, boxes1, boxes2, offset, zero_division, out)


def box_area(boxes: Array, offset: Real, out: Array) -> None:
    launch(_box_area, blocks_for(len(boxes)), boxes, offset, out)


def box_convert(boxes: Array, source: int, target: int, out: Array) -> None:
    launch(_box_convert, blocks_for(len(boxes)), boxes, source, target, out)


def offsets_from_counts(counts: Array, out: Array) -> None:
    launch(_offsets_from_counts, 1, counts, out)


@cuda.jit
def _box_iou(boxes1: Array, boxes2: Array, offset: Real, zero_division: Real, out: Array) -> None:
    staged = memory.shared.array((_ROWS, 5), out.dtype)
    rows, width = out.shape
    strips = (width + _COLUMNS - 1) // _COLUMNS
    for task in range(cuda.blockIdx.x, (rows + _ROWS - 1) // _ROWS * strips, cuda.gridDim.x):
        top, left = task // strips * _ROWS, task % strips * _COLUMNS
        height = min(_ROWS, rows - top)
        for row in range(cuda.threadIdx.x, height, cuda.blockDim.x):
            box = box_at(boxes1, top + row)
            staged[row, 0], staged[row, 1], staged[row, 2], staged[row, 3] = box
            staged[row, 4] = area(box, offset)
        cuda.syncthreads()
        for column in range(left + cuda.threadIdx.x, min(left + _COLUMNS, width), cuda.blockDim.x):
            other = box_at(boxes2, column)
            other_area = area(other, offset)
            for row in range(height):
                out[top + row, column] = iou_or(
                    zero_division, box_at(staged, row), staged[row, 4], other, other_area, offset
                )
        cuda.syncthreads()


@cuda.jit
def _box_area(boxes: Array, offset: Real, out: Array) -> None:
    for row in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        out[row] = area_or_zero(box_at(boxes, row), offset)


@cuda.jit
def _box_convert(boxes: Array, source: int, target: int, out: Array) -> None:
    for row in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        put_four(out, row, convert(box_at(boxes, row), source, target))


@cuda.jit
def _offsets_from_counts(counts: Array, out: Array) -> None:
    """One block: each thread sums a run of counts, then continues from the runs before it."""
    sums = memory.shared.array(THREADS, np.int64)
    if cuda.blockIdx.x == 0:
        thread = cuda.threadIdx.x
        run = (len(counts) + cuda.blockDim.x - 1) // cuda.blockDim.x
        first, last = thread * run, min((thread + 1) * run, len(counts))
        total = 0
        for image in range(first, last):
            total += counts[image]
        sums[thread] = total
        cuda.syncthreads()
        total = 0
        for earlier in range(thread):
            total += sums[earlier]
        for image in range(first, last):
            total += counts[image]
            out[image + 1] = total
        if thread == 0:
            out[0] = 0

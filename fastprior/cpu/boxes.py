"""IoU matrices, offsets, and row-wise operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.boxes import NO_OFFSET, area, box_at, iou, iou_or
from .._core.types import LANES, Array, Box, Float, Int64s, NumPyArray, Real, RealRows
from .runtime.buffers import flat, unsigned
from .runtime.compile import helper
from .runtime.launch import Kernel, ParallelKernel, row_kernel
from .runtime.pool import Queue, items
from .runtime.simd import (
    STREAM_BYTES,
    aligned_part,
    finish_streaming,
    load_flat,
    store_flat,
    stream_lanes,
)

# Columns whose coordinates a thread keeps in the first-level cache, one array per coordinate.
_COLUMNS = 1024


def box_iou(
    boxes1: NumPyArray, boxes2: NumPyArray, offset: Real, zero_division: Real, out: NumPyArray
) -> None:
    _box_iou(boxes1, boxes2, offset, zero_division, out, work=2 * out.size)


def for_rows(function: Callable[..., None], rows: int, *args: Any, work: int) -> None:
    row_kernel(function)(rows, args, work=rows * work)


def offsets_from_counts(counts: Array, out: Array) -> None:
    fill_offsets(counts, out)


@helper
def _iou_run(
    box: Box, columns: Array, offset: Real, zero_division: Real, out: Array, start: int, stop: int
) -> None:
    box_area = area(box, offset)
    for i in range(unsigned(start), unsigned(stop)):
        other = columns[0, i], columns[1, i], columns[2, i], columns[3, i]
        out[i] = iou_or(zero_division, box, box_area, other, columns[4, i], offset)


@helper
def _plain_ious(box: Box, columns: Array, start: int) -> Real:
    x1, y1 = load_flat(columns[0], start), load_flat(columns[1], start)
    x2, y2 = load_flat(columns[2], start), load_flat(columns[3], start)
    return iou(box, area(box, NO_OFFSET), (x1, y1, x2, y2), load_flat(columns[4], start))


@helper
def _iou_row(
    box: Box,
    columns: NumPyArray,
    plain: bool,
    streams: bool,
    offset: Real,
    zero_division: Real,
    out: NumPyArray,
) -> None:
    """`plain` says that there is no offset and no negative area among the columns."""
    start = stop = 0
    if plain and area(box, NO_OFFSET) > 0:  # No union can be 0 then.
        start, stop = aligned_part(out) if streams else (0, len(out) // LANES * LANES)
        for i in range(start, stop, LANES):
            if streams:
                stream_lanes(out, i, _plain_ious(box, columns, i))
            else:
                store_flat(out, i, _plain_ious(box, columns, i))
    _iou_run(box, columns, offset, zero_division, out, 0, start)
    _iou_run(box, columns, offset, zero_division, out, stop, len(out))


@ParallelKernel
def _box_iou(
    queue: Queue,
    boxes1: RealRows,
    boxes2: RealRows,
    offset: Float,
    zero_division: Real,
    out: RealRows,
) -> None:
    rows, width = out.shape
    strips = (width + _COLUMNS - 1) // _COLUMNS
    # The padding keeps the five arrays out of each other's cache sets.
    columns = np.empty((5, _COLUMNS + 16), out.dtype)
    streams = out.size * columns.itemsize >= STREAM_BYTES and width >= _COLUMNS
    # An item is a band of rows in a strip. Each lays the strip out anew, which costs a few rows.
    bands = (
        1 if queue.threads == 1 else min(rows // 32 + 1, 8 * queue.threads // max(strips, 1) + 1)
    )
    for item in items(queue, strips * bands):
        left, band = item % strips * _COLUMNS, item // strips
        right = min(left + _COLUMNS, width)
        inverted = 0
        for i in range(right - left):
            other = box_at(boxes2, left + i)
            columns[0, i], columns[1, i], columns[2, i], columns[3, i] = other
            columns[4, i] = area(other, offset)
            inverted += columns[4, i] < 0
        plain = inverted == 0 and offset == 0
        for row in range(rows * band // bands, rows * (band + 1) // bands):
            box, part = box_at(boxes1, row), out[row, left:right]
            _iou_row(box, columns, plain, streams, offset, zero_division, part)
    finish_streaming()


@Kernel
def fill_offsets(counts: Int64s, offsets: Int64s) -> int:
    """Returns the first count that is negative or overflows the int64 sum, or -1."""
    total = flat(offsets)[0] = 0
    for image in range(len(counts)):
        count = flat(counts)[image]
        if count < 0 or count > 0x7FFF_FFFF_FFFF_FFFF - total:
            return image
        total = flat(offsets)[image + 1] = total + count
    return -1

"""IoU matrices, offsets, and the loop of every row-wise operator."""

import functools
from collections.abc import Callable
from typing import Any

from .._core.arithmetic import specialised
from .._core.boxes import area, box_at, iou_or
from .._core.types import Array, Real
from .runtime.blocks import (
    block_scan,
    each_block,
    each_in_block,
    each_in_grid,
    is_aligned,
    split,
)
from .runtime.language import (
    THREADS,
    Kernel,
    barrier,
    block_memory,
    block_size,
    device,
    kernel,
    load_four,
    steps,
    store_four,
    thread,
)
from .runtime.launcher import Launcher, blocks_for

# A block computes this many rows, kept in shared memory, by four columns for each thread.
_ROWS, _COLUMNS = 16, 4 * THREADS
_SCAN_THREADS = 1024


def box_iou(
    launcher: Launcher, boxes1: Array, boxes2: Array, offset: Real, zero_division: Real, out: Array
) -> None:
    strips = blocks_for(len(boxes2), _COLUMNS)
    tasks = blocks_for(len(boxes1), _ROWS) * strips
    launcher.launch(_box_iou, tasks, boxes1, boxes2, offset, zero_division, tasks, strips, out)


def for_rows(
    launcher: Launcher, function: Callable[..., None], rows: int, *args: Any, work: int
) -> None:
    launcher.launch(row_kernel(function), blocks_for(rows), rows, args)


@functools.cache
def row_kernel(function: Callable[..., None]) -> Kernel:
    return kernel()(specialised(_each_row, function, _row_function=function))


_row_function: Any = None


def _each_row(rows: int, args: tuple[Any, ...]) -> None:
    for row in each_in_grid(rows):
        _row_function(row, *args)


def offsets_from_counts(launcher: Launcher, counts: Array, out: Array) -> None:
    launcher.launch(_offsets_from_counts, 1, counts, out)


@device
def _iou_columns(
    rows: Array,
    areas: Array,
    height: int,
    boxes: Array,
    first: int,
    spacing: int,
    offset: Real,
    zero_division: Real,
    out: Array,
    top: int,
) -> None:
    """Four columns of the matrix, `spacing` apart. Those past its edge are not stored."""
    width = len(boxes)
    a, b = box_at(boxes, first), box_at(boxes, min(first + spacing, width - 1))
    c = box_at(boxes, min(first + 2 * spacing, width - 1))
    d = box_at(boxes, min(first + 3 * spacing, width - 1))
    a_area, b_area, c_area, d_area = (
        area(a, offset),
        area(b, offset),
        area(c, offset),
        area(d, offset),
    )
    position = top * width + first
    for row in steps(0, height, 1):
        box, box_area = load_four(rows, row), areas[row]
        ious = (
            iou_or(zero_division, box, box_area, a, a_area, offset),
            iou_or(zero_division, box, box_area, b, b_area, offset),
            iou_or(zero_division, box, box_area, c, c_area, offset),
            iou_or(zero_division, box, box_area, d, d_area, offset),
        )
        if spacing == 1:
            store_four(out, position >> 2, ious)
        else:
            for i in range(4):
                if first + i * spacing < width:
                    out[position + i * spacing] = ious[i]
        position += width


@kernel()
def _box_iou(
    boxes1: Array,
    boxes2: Array,
    offset: Real,
    zero_division: Real,
    tasks: int,
    strips: int,
    out: Array,
) -> None:
    rows, areas = block_memory(_ROWS, 4, out), block_memory(_ROWS, 1, out)
    # A thread's columns lie side by side if it can store them at once, else so that a warp's do.
    is_wide = is_aligned(out) & (len(boxes2) & 3 == 0)
    for task in each_block(tasks):
        band, strip = split(task, strips)
        height = min(_ROWS, len(boxes1) - band * _ROWS)
        for row in each_in_block(height):
            box = box_at(boxes1, band * _ROWS + row)
            store_four(rows, row, box)
            areas[row] = area(box, offset)
        barrier()
        for slot in each_in_block(THREADS):
            first = strip * _COLUMNS + (4 * slot if is_wide else slot)
            if first < len(boxes2):
                spacing, top = 1 if is_wide else THREADS, band * _ROWS
                _iou_columns(
                    rows, areas, height, boxes2, first, spacing, offset, zero_division, out, top
                )
        barrier()


@device
def running_sums(counts: Array, out: Array) -> int:
    """Write 0 and the sum up to each count, and return the total. A whole block calls it."""
    total = 0
    for start in steps(0, len(counts), block_size()):
        i = start + thread()
        count = counts[i] if i < len(counts) else 0
        before, added = block_scan(count)
        if i < len(counts):
            out[i + 1] = total + before + count
        total += added
    if thread() == 0:
        out[0] = 0
    return total


@kernel(_SCAN_THREADS)
def _offsets_from_counts(counts: Array, out: Array) -> None:
    running_sums(counts, out)

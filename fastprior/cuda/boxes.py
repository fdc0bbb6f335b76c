"""IoU matrices, areas, format conversion and offsets."""

from .._core.boxes.corners import convert_row
from .._core.boxes.geometry import area, area_or_zero, box_at, convert, iou_or
from .._core.types import NONE, Array, Real
from .runtime.blocks import (
    block_scan,
    each_block,
    each_in_block,
    each_in_grid,
    is_aligned,
    split,
    write_four,
)
from .runtime.language import (
    THREADS,
    any_in_block,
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
_MOST_INT64 = 2**63 - 1


def box_iou(
    launcher: Launcher, boxes1: Array, boxes2: Array, offset: Real, zero_division: Real, out: Array
) -> None:
    strips = blocks_for(len(boxes2), _COLUMNS)
    tasks = blocks_for(len(boxes1), _ROWS) * strips
    launcher.launch(_box_iou, tasks, boxes1, boxes2, offset, zero_division, tasks, strips, out)


def box_area(launcher: Launcher, boxes: Array, offset: Real, out: Array) -> None:
    launcher.launch(_box_area, blocks_for(len(boxes)), boxes, offset, out)


def box_convert(launcher: Launcher, boxes: Array, source: int, target: int, out: Array) -> None:
    launcher.launch(_box_convert, blocks_for(len(boxes)), boxes, source, target, out)


def box_convert_rotated(
    launcher: Launcher, boxes: Array, source: int, target: int, convention: int, out: Array
) -> None:
    blocks = blocks_for(len(boxes))
    launcher.launch(_box_convert_rotated, blocks, boxes, source, target, convention, out)


def offsets_from_counts(
    launcher: Launcher, counts: Array, out: Array, most: int = _MOST_INT64
) -> None:
    """If a count is negative or they sum to more than `most`, every offset is NONE."""
    launcher.launch(_offsets_from_counts, 1, counts, most, out)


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


@kernel()
def _box_area(boxes: Array, offset: Real, out: Array) -> None:
    for row in each_in_grid(len(boxes)):
        out[row] = area_or_zero(box_at(boxes, row), offset)


@kernel()
def _box_convert(boxes: Array, source: int, target: int, out: Array) -> None:
    for row in each_in_grid(len(boxes)):
        write_four(out, row, convert(box_at(boxes, row), source, target))


@kernel()
def _box_convert_rotated(
    boxes: Array, source: int, target: int, convention: int, out: Array
) -> None:
    for row in each_in_grid(len(boxes)):
        convert_row(boxes, row, source, target, convention, out)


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
def _offsets_from_counts(counts: Array, most: int, out: Array) -> None:
    is_bad = running_sums(counts, out) > most
    for image in each_in_block(len(counts)):
        is_bad |= not 0 <= counts[image] <= most
    if any_in_block(is_bad):
        for image in each_in_block(len(out)):
            out[image] = NONE

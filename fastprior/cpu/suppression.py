"""Non-maximum suppression, pruned by position.

Boxes are laid out by the grid cell of their centre, in blocks of LANES. An IoU above the
threshold needs nearby centres, so a kept box tests only a few short runs of blocks. Where one
uniform grid does not suit the boxes, that shows in the work done, and a tree takes over the rest.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arithmetic import greater, lesser
from .._core.geometry import NO_OFFSET, area, box_at, has_nan
from .._core.records import FIELDS, LANES, Array, Box, Real
from .blocks import clear_lane, put_lane, tile_ious
from .runtime.helpers import helper, unsigned
from .runtime.lanes import at_least
from .runtime.launch import Kernel, read_only
from .sort import Sorter, descending_key, new_sorter, sort_items
from .tree_suppression import survivors

# Up to here a grid costs more than it saves.
_FEW = 256
_SAMPLES = 32
_BOXES_PER_CELL = 4
_GIANT = 8  # times the height of the tallest box in the sample
# The blocks that the grid may test for each box: at once, and as it settles them. Together they
# take about as long as the tree would.
_ADVANCE, _ALLOWANCE = 8, 48
# What is known of a box.
_DROPPED, _KEPT, _OPEN = 0, 1, 2


class _Layout(NamedTuple):
    blocks: Array
    suppressed: Array  # a bit for each lane of each block
    slots: Array  # for each box, in score order: its cell, then its place in the blocks
    starts: Array  # each cell's first place
    sample: Array


class _Cells(NamedTuple):
    """Along one axis. The outer cells reach to infinity."""

    origin: float
    scale: float
    count: int  # type: ignore[assignment]
    gap: tuple[float, float]  # takes up no cell; at infinity if there is none


def nms(boxes: Array, scores: Array, classes: Array, floor: Real, most: int) -> Array:
    """The best `most` kept rows. An IoU of `floor` or more suppresses. `classes` may be empty."""
    rows, settled = _nms(boxes, scores, classes, floor, most)
    return (rows if settled else _finish(boxes, rows, classes, floor))[:most]


def _finish(boxes: Array, rows: Array, classes: Array, floor: Real) -> Array:
    """Settle the rows that the grids left open, which come as their complements."""
    keep, places = rows >= 0, np.flatnonzero(rows < 0)
    rows[places] = rest = ~rows[places]
    groups = classes[rest] if len(classes) else classes
    keep[places] = survivors(boxes.take(rest, axis=0), groups, floor)
    return rows[keep]


def bind_nms(box_type: Any, score_type: Any, floor: Real) -> Callable[[Array, Array, int], Array]:
    """`nms` without classes or any check, for contiguous arrays of these dtypes."""
    empty = np.empty((0, 4), box_type), np.empty(0, score_type), np.empty(0, np.int64)
    boxes, scores, classes = map(read_only, empty)
    run = _nms.entry((boxes, scores, classes, floor, 0))

    def bound(boxes: Array, scores: Array, most: int) -> Array:
        rows, settled = run(1, boxes, scores, classes, floor, most)
        return (rows if settled else _finish(boxes, rows, classes, floor))[:most]

    return bound


@helper
def _interacts(box: Box) -> bool:
    """With no positive, finite area, every IoU is 0 or NaN."""
    return bool((box[2] > box[0]) & (box[3] > box[1]) & (area(box, NO_OFFSET) < math.inf))


@helper
def _middle(box: Box, axis: int) -> float:
    low, high = (box[0], box[2]) if axis == 0 else (box[1], box[3])
    return float(np.float64(low) * 0.5 + np.float64(high) * 0.5)


@helper
def _cell(cells: _Cells, position: float) -> int:
    return int(lesser(greater((position - cells.origin) * cells.scale, 0.0), cells.count - 1.0))


@helper
def _closed(cells: _Cells, position: float) -> float:
    """The position once the gap is closed. No two change their order."""
    return float(lesser(position, cells.gap[0]) + greater(position - cells.gap[1], 0.0))


@helper
def _insert(ordered: Array, count: int, value: float) -> None:
    while count > 0 and ordered[count - 1] > value:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = value


@helper
def _extent(ordered: Array) -> tuple[float, tuple[float, float]]:
    """Of a sample less its two ends, and less the gap in it if that is most of it."""
    whole = ordered[-2] - ordered[1]
    for i in range(1, _SAMPLES - 2):
        rest = whole - (ordered[i + 1] - ordered[i])
        if rest < whole / 4:
            return rest * 1.25, (ordered[i] + rest / 8, ordered[i + 1] - rest / 8)
    return whole, (math.inf, math.inf)


@helper
def _choose_cells(boxes: Array, rows: Array, reach: float, sample: Array) -> tuple[_Cells, _Cells]:
    """Bands as high as a typical search, in short cells. A sample keeps strays from ruling."""
    for i in range(_SAMPLES):
        box = box_at(boxes, rows[i * len(rows) // _SAMPLES])
        _insert(sample[0], i, _middle(box, 0))
        _insert(sample[1], i, _middle(box, 1))
        _insert(sample[2], i, box[3] - box[1])
    (width, x_gap), (height, y_gap) = _extent(sample[0]), _extent(sample[1])
    cells = len(rows) // _BOXES_PER_CELL
    search = 2 * min(reach, 1.0) * sample[2, _SAMPLES * 3 // 4]
    # Thinner bands than this would hold less than a block in a search's width.
    band = max(search, math.sqrt(width * height * LANES / len(rows)))
    bands = int(lesser(greater(height / band, 1.0), float(cells)))
    across = cells // bands
    return (
        _Cells(sample[0, 1] - width / 16, across / (width * 1.125), across, x_gap),
        _Cells(sample[1, 1] - height / 16, bands / (height * 1.125), bands, y_gap),
    )


@helper
def _clear(layout: _Layout, count: int) -> None:
    used = (count + LANES - 1) // LANES
    for block in range(used):
        layout.suppressed[block] = 0
    for slot in range(count, used * LANES):
        clear_lane(layout.blocks, slot)


@helper
def _lay_out(
    boxes: Array, rows: Array, x: _Cells, y: _Cells, limit: float, layout: _Layout
) -> tuple[Real, Real]:
    """Fill the layout, and return the largest width and height in the grid.

    Boxes with a side over `limit` go into one more cell after the grid's.
    """
    blocks, _, slots, starts, _ = layout
    for cell in range(x.count * y.count + 3):
        starts[cell] = 0
    widest = tallest = 0.0
    if min(x.gap[0], y.gap[0], limit) == math.inf:  # The usual case, in a leaner loop.
        for i in range(len(rows)):
            box = box_at(boxes, unsigned(rows[i]))
            slots[i] = _cell(y, _middle(box, 1)) * x.count + _cell(x, _middle(box, 0))
            starts[unsigned(slots[i] + 2)] += 1
            widest, tallest = greater(widest, box[2] - box[0]), greater(tallest, box[3] - box[1])
    else:
        for i in range(len(rows)):
            box, slots[i] = box_at(boxes, unsigned(rows[i])), x.count * y.count
            width, height = box[2] - box[0], box[3] - box[1]
            if greater(width, height) <= limit:
                band = _cell(y, _closed(y, _middle(box, 1)))
                slots[i] = band * x.count + _cell(x, _closed(x, _middle(box, 0)))
                widest, tallest = greater(widest, width), greater(tallest, height)
            starts[unsigned(slots[i] + 2)] += 1
    for cell in range(2, x.count * y.count + 3):
        starts[cell] += starts[cell - 1]
    for i in range(len(rows)):
        box, cursor = box_at(boxes, unsigned(rows[i])), unsigned(slots[i] + 1)
        slots[i] = starts[cursor]
        starts[cursor] += 1
        put_lane(blocks, slots[i], box, area(box, NO_OFFSET))
    return widest, tallest


@helper
def _span(
    cells: _Cells, middle: float, side: float, largest: float, reach: float
) -> tuple[int, int]:
    radius = lesser(side * reach, (side + largest) * 0.5) * 1.001 + abs(middle) * 1e-15
    low, high = middle - radius, middle + radius
    if high > cells.gap[0]:
        low, high = _closed(cells, low), _closed(cells, high)
    return _cell(cells, low), _cell(cells, high)


@helper
def _mark(layout: _Layout, box: Box, floor: Real, first: int, last: int) -> None:
    """Whole blocks: a mark on a box that is already settled does no harm."""
    for block in range(first // LANES, (last + LANES - 1) // LANES):
        layout.suppressed[unsigned(block)] |= at_least(tile_ious(layout.blocks, block, box), floor)


@helper
def _is_suppressed(layout: _Layout, slot: int) -> int:
    return int((layout.suppressed[unsigned(slot) // LANES] >> (slot & (LANES - 1))) & 1)


@helper
def _suppress_few(
    boxes: Array, rows: Array, floor: Real, most: int, layout: _Layout, keep: Array
) -> None:
    """Without a grid: the boxes lie in score order, and a kept one tests all that follow."""
    for i in range(len(rows)):
        box = box_at(boxes, unsigned(rows[i]))
        put_lane(layout.blocks, i, box, area(box, NO_OFFSET))
    for i in range(len(rows)):
        if not _is_suppressed(layout, i):
            keep[unsigned(rows[i])], most = _KEPT, most - 1
            if most == 0:
                return
            _mark(layout, box_at(boxes, unsigned(rows[i])), floor, i + 1, len(rows))


@helper
def _suppress(
    boxes: Array, rows: Array, floor: Real, most: int, layout: _Layout, keep: Array
) -> int:
    """`rows` are the boxes of one class, best first. Returns how many of them it settled."""
    _, _, slots, starts, sample = layout
    # An IoU above t puts centres less than side * (1 - t) / 2t apart. The slack covers rounding.
    threshold = floor * 0.9999
    reach = (1 - threshold) / (2 * threshold) if threshold > 1e-3 else math.inf
    x, y = _choose_cells(boxes, rows, reach, sample)
    # At a low threshold one giant would widen every search. Each box tests the giants instead.
    limit = _GIANT * sample[2, -1] if reach > _GIANT else math.inf
    widest, tallest = _lay_out(boxes, rows, x, y, limit, layout)
    giants, spent = starts[x.count * y.count], 0
    for i in range(len(rows)):
        if _is_suppressed(layout, slots[i]):
            continue
        if spent > LANES * (_ADVANCE * len(rows) + _ALLOWANCE * i):
            return i
        keep[unsigned(rows[i])], most = _KEPT, most - 1
        if most == 0:
            return len(rows)
        box = box_at(boxes, unsigned(rows[i]))
        # Areas near underflow round too coarsely for the bound.
        own_reach = reach if area(box, NO_OFFSET) > 1e-30 else math.inf
        left, right = _span(x, _middle(box, 0), box[2] - box[0], widest, own_reach)
        top, bottom = _span(y, _middle(box, 1), box[3] - box[1], tallest, own_reach)
        for band in range(top * x.count, (bottom + 1) * x.count, x.count):
            first, last = starts[unsigned(band + left)], starts[unsigned(band + right + 1)]
            _mark(layout, box, floor, first, last)
            spent += last - first + LANES
        if giants < len(rows):
            _mark(layout, box, floor, giants, len(rows))
            spent += len(rows) - giants
    return len(rows)


@helper
def _settle(
    boxes: Array, rows: Array, classes: Array, floor: Real, most: int, layout: _Layout, keep: Array
) -> bool:
    """Class by class. Returns whether no box is left open."""
    first, settled = 0, True
    while first < len(rows):
        last = first + 1 if len(classes) else len(rows)
        while last < len(rows) and classes[rows[last]] == classes[rows[first]]:
            last += 1
        _clear(layout, last - first)
        if last - first <= _FEW:
            _suppress_few(boxes, rows[first:last], floor, most, layout, keep)
        else:
            for i in range(
                _suppress(boxes, rows[first:last], floor, most, layout, keep), last - first
            ):
                if not _is_suppressed(layout, layout.slots[i]):
                    keep[unsigned(rows[first + i])], settled = _OPEN, False
        first = last
    return settled


@helper
def _rank(
    boxes: Array,
    scores: Array,
    classes: Array,
    floor: Real,
    sorter: Sorter,
    keep: Array,
    ranked: Array,
) -> tuple[int, int]:
    """Fill `ranked` by score, and `sorter.items` by class and score. Returns their lengths.

    A box that nothing can suppress is kept here, and is no item.
    """
    count, rows = 0, sorter.items
    for row in range(len(boxes)):
        box = box_at(boxes, row)
        keep[row] = _DROPPED if _interacts(box) & (floor <= 1) else _KEPT
        sorter.keys[row], rows[count] = descending_key(scores[row]), row
        count += not (has_nan(box) | (scores[row] != scores[row]))
    sort_items(sorter, count)
    contested = 0
    for i in range(count):
        row = rows[i]
        ranked[i] = rows[unsigned(contested)] = row
        contested += keep[unsigned(row)] == _DROPPED
    if len(classes):
        for row in range(len(classes)):
            sorter.keys[row] = classes[row]
        sort_items(sorter, contested)
    return count, contested


@Kernel
def _nms(
    tasks: int, boxes: Array, scores: Array, classes: Array, floor: Real, most: int
) -> tuple[Array, bool]:
    count = len(boxes)
    blocks = (count + LANES - 1) // LANES
    sorter = new_sorter(count)
    layout = _Layout(
        np.empty((blocks, FIELDS, LANES), boxes.dtype),
        np.empty(blocks, np.int32),
        sorter.spare,
        np.empty(count // _BOXES_PER_CELL + 4, np.int32),
        np.empty((3, _SAMPLES)),
    )
    keep, ranked = np.empty(count, np.uint8), np.empty(count, np.int64)
    count, contested = _rank(boxes, scores, classes, floor, sorter, keep, ranked)
    settled = _settle(boxes, sorter.items[:contested], classes, floor, most, layout, keep)
    kept = 0
    for i in range(count):
        state = keep[unsigned(ranked[i])]
        ranked[unsigned(kept)] = ~ranked[i] if state == _OPEN else ranked[i]
        kept += state != _DROPPED
    return ranked[:kept], settled

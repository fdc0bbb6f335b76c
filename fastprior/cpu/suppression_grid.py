"""Non-maximum suppression where many boxes are kept, pruned by position.

Boxes are laid out by the grid cell of their centre, in blocks of LANES. An IoU above the
threshold needs nearby centres, so a kept box tests only a few short runs of blocks. Where one
uniform grid does not suit the boxes, that shows in the work done, and a tree takes over the rest.

Boxes take their turn LANES at a time. The blocks that the kept ones must test are listed first, and
then tested in one loop, so that no wrong guess of a run's length holds up the loads.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._core.arithmetic import HALF, ONE, ZERO, greater, lesser, mul
from .._core.boxes import NO_OFFSET, area, box_at, has_nan
from .._core.types import (
    AREA,
    FIELDS,
    LANES,
    Array,
    Box,
    Flags,
    Int32s,
    Int64s,
    NumPyArray,
    Real,
    RealRows,
)
from .index.blocks import block_corners, get_lane, lanes_reaching, put_block, tile_ious
from .index.tree import Tree, descend, new_tree, plant, tree_order
from .runtime.buffers import count_bits, flat, lowest_bit, new_buffer, part, prefetch, unsigned
from .runtime.compile import helper
from .runtime.launch import Kernel
from .runtime.simd import (
    at_least,
    first_lanes,
    gather_boxes,
    highest,
    load,
    spread,
    store_whole,
    where_set,
    whole_part,
)
from .select import sorted_rows

# Up to here a grid costs more than it saves.
_FEW = 256
_SAMPLES = 32
_BOXES_PER_CELL, _MOST_CELLS = 4, 1 << 22  # float32 has to count them
_RUN_COST = 28  # of starting a run of blocks, in the time of one IoU
_GIANT = 8  # times the height of the tallest box in the sample
# The blocks that the grid may test for each box: at once, and as it settles them. Together they
# take about as long as the tree would.
_ADVANCE, _ALLOWANCE = 8, 48
# After so many for each box, and an eighth of the boxes, the rest are worth a grid of their own.
_THIN_OUT = 3
_LISTED, _MOST_LISTED = 8, 1024  # blocks: of a run at once, and before they are tested
# What is known of a box.
_INVALID, _DROPPED, _KEPT, _OPEN = range(4)


class _Layout(NamedTuple):
    rows: Array  # of one class, best first; like the next two, padded to whole vectors
    slots: Array  # for each of those: its cell, then its place in the blocks
    members: Array  # for each place, the row
    blocks: Array
    suppressed: Array  # a bit for each lane of each block
    starts: Array  # each cell's first place
    turn: Array  # one block: the boxes whose turn it is
    spans: Array  # three vectors: their first cells, the first cells of their last bands, widths
    tests: Array  # block * LANES + the lane of the kept box
    sample: Array  # of centres across, centres down and heights, each in order


class _Cells(NamedTuple):
    """Along one axis. The outer cells reach to infinity."""

    origin: float
    scale: float
    count: int  # type: ignore[assignment]
    gap: tuple[float, float]  # takes up no cell; at infinity if there is none


class _Rule(NamedTuple):
    floor: Real
    reach: float  # in a box's sides, how far the centres that it suppresses may lie from its own
    rounding: float  # of a centre, relative to it
    underflow: float


@functools.lru_cache(64, typed=True)
def _rule(floor: Real) -> _Rule:
    # An IoU above t puts centres less than side * (1 - t) / 2t apart. The slack covers rounding.
    threshold, limits = float(floor) * 0.9999, np.finfo(floor.dtype)
    reach = (1 - threshold) / (2 * threshold) if threshold > 1e-3 else math.inf
    return _Rule(floor, reach, 4 * float(limits.eps), float(limits.tiny))


def kept_rows(
    boxes: NumPyArray, rows: NumPyArray, classes: NumPyArray, floor: Real, most: int
) -> NumPyArray:
    """Those of `rows` that stay. They come best first, and are overwritten.

    Each class is settled only as far as its first `most` kept rows.
    """
    grouped = sorted_rows(rows, classes) if len(classes) else rows
    count, settled = _grid(boxes, rows, grouped, classes, _rule(floor), most, types=boxes.dtype)
    rows = rows[:count]
    if settled:
        return rows
    keep, row_offsets = rows >= 0, np.flatnonzero(rows < 0)
    rows[row_offsets] = rest = ~rows[row_offsets]
    groups = classes[rest] if len(classes) else classes
    keep[row_offsets] = survivors(boxes.take(rest, axis=0), groups, floor)
    return rows[keep]


@helper
def _interacts(box: Box) -> bool:
    """With no positive, finite area, every IoU is 0 or NaN."""
    return bool((box[2] > box[0]) & (box[3] > box[1]) & (area(box, NO_OFFSET) < math.inf))


@helper
def _middle(low: Real, high: Real) -> Real:
    return mul(low, HALF) + mul(high, HALF)


@helper
def _cell(cells: _Cells, position: Real) -> Real:
    """Of a vector. Whatever the rounding, no two positions change their order."""
    closed = lesser(position, cells.gap[0]) + greater(position - cells.gap[1], ZERO)
    place = greater(mul(closed - cells.origin, cells.scale), ZERO)
    return whole_part(lesser(place, cells.count - 1.0))


@helper
def _insert(ordered: Array, count: int, value: float) -> None:
    while count > 0 and ordered[count - 1] > value:
        ordered[count] = ordered[count - 1]
        count -= 1
    ordered[count] = value


@helper
def _extent(ordered: Array) -> tuple[float, tuple[float, float]]:
    """Of a sample less its two ends, and less the gap in it if that is most of it."""
    whole = ordered[_SAMPLES - 2] - ordered[1]
    for i in range(1, _SAMPLES - 2):
        rest = whole - (ordered[i + 1] - ordered[i])
        if rest < whole / 4:
            return rest * 1.25, (ordered[i] + rest / 8, ordered[i + 1] - rest / 8)
    return whole, (math.inf, math.inf)


@helper
def _choose_cells(boxes: Array, rows: Array, count: int, sample: Array) -> tuple[_Cells, _Cells]:
    """Bands of short cells. A sample keeps strays from ruling."""
    xs, ys, heights = part(sample, 0), part(sample, _SAMPLES), part(sample, 2 * _SAMPLES)
    for i in range(_SAMPLES):
        x1, y1, x2, y2 = box_at(boxes, unsigned(rows[i * count // _SAMPLES]))
        values = _middle(x1, x2), _middle(y1, y2), y2 - y1
        for axis in range(3):
            _insert(part(sample, axis * _SAMPLES), i, values[axis])
    (width, x_gap), (height, y_gap) = _extent(xs), _extent(ys)
    cells = min(count // _BOXES_PER_CELL, _MOST_CELLS)
    # Thinner bands waste fewer tests above and below a search, but make more runs.
    band = greater(heights[_SAMPLES // 2] / 16, math.sqrt(width * height * _RUN_COST / count))
    bands = int(lesser(greater(height / band, 1.0), float(min(count // LANES, cells))))
    across = cells // bands
    return (
        _Cells(xs[1] - width / 16, across / (width * 1.125), across, x_gap),
        _Cells(ys[1] - height / 16, bands / (height * 1.125), bands, y_gap),
    )


@helper
def _sort_into_cells(
    boxes: Array, layout: _Layout, count: int, x: _Cells, y: _Cells, limit: float
) -> tuple[Real, Real]:
    """Returns the largest width and height in the grid.

    Boxes with a side of `limit` or more go into one more cell after the grid's.
    """
    slots, starts, cells = layout.slots, layout.starts, x.count * y.count
    for cell in range(cells + 3):
        starts[cell] = 0
    widest = tallest = spread(ZERO, boxes)
    for first in range(0, count, LANES):
        x1, y1, x2, y2 = gather_boxes(boxes, layout.rows, first)
        width, height = x2 - x1, y2 - y1
        inside = ~at_least(greater(width, height), limit)
        widest = greater(where_set(inside, width, ZERO), widest)
        tallest = greater(where_set(inside, height, ZERO), tallest)
        own = mul(_cell(y, _middle(y1, y2)), float(x.count)) + _cell(x, _middle(x1, x2))
        store_whole(slots, first, where_set(inside, own, float(cells)))
    for i in range(count):
        starts[slots[i] + 2] += 1
    total = 0
    for cell in range(cells + 3):
        starts[cell] = total = total + starts[cell]
    for i in range(count):
        cursor = slots[i] + 1
        slots[i] = slot = starts[cursor]
        starts[cursor], layout.members[slot] = slot + 1, layout.rows[i]
    return highest(widest), highest(tallest)


@helper
def _fill_blocks(boxes: Array, members: Array, count: int, layout: _Layout) -> None:
    for block in range((count + LANES - 1) // LANES):
        put_block(layout.blocks, block, gather_boxes(boxes, members, block * LANES))
        layout.suppressed[block] = 0


@helper
def _span(
    cells: _Cells, low: Real, high: Real, largest: Real, reach: float, rule: _Rule
) -> tuple[Real, Real]:
    """For a vector of boxes, the first and last cell that may hold one that they suppress."""
    middle, side = _middle(low, high), high - low
    radius = mul(lesser(mul(side, reach), mul(side + largest, HALF)), 1.001) + rule.underflow
    radius = radius + mul(greater(middle, ZERO - middle), rule.rounding)
    return _cell(cells, middle - radius), _cell(cells, middle + radius)


@helper
def _is_suppressed(layout: _Layout, position: int) -> int:
    slot = layout.slots[position]
    return int(layout.suppressed[unsigned(slot) // LANES] >> (slot & LANES - 1) & 1)


@helper
def _list_run(tests: Array, listed: int, lane: int, first: int, last: int) -> int:
    """Whole blocks: a mark on a box that is already settled does no harm."""
    test = first & -LANES | lane
    end: int = listed + unsigned(last - (first & -LANES) + LANES - 1) // LANES
    while True:
        for i in range(_LISTED):
            tests[listed + i] = test + i * LANES
        listed, test = listed + _LISTED, test + _LISTED * LANES
        if listed >= end:
            return end


@helper
def _kept_of_turn(turn: Array, alive: int, floor: Real) -> int:
    """Settle one block's boxes among themselves. No IoU waits for the one before it."""
    kept = alive
    while alive:
        lane = lowest_bit(alive)
        alive &= alive - 1
        box, box_area = get_lane(turn, lane)
        later = lanes_reaching(turn, 0, box, box_area, floor) & alive
        kept &= ~(later & -(kept >> lane & 1))
    return kept


@helper
def _find_spans(
    layout: _Layout, kept: int, x: _Cells, y: _Cells, largest: tuple[Real, Real], rule: _Rule
) -> None:
    x1, y1, x2, y2 = block_corners(layout.turn, 0)
    # Areas near underflow round too coarsely for the bound.
    reach = math.inf if kept & ~at_least(load(layout.turn, 0, AREA), 1e-30) else rule.reach
    left, right = _span(x, x1, x2, largest[0], reach, rule)
    top, bottom = _span(y, y1, y2, largest[1], reach, rule)
    store_whole(layout.spans, 0, mul(top, float(x.count)) + left)
    store_whole(layout.spans, LANES, mul(bottom, float(x.count)) + left)
    store_whole(layout.spans, 2 * LANES, right - left + ONE)


@helper
def _suppress(
    boxes: Array, layout: _Layout, count: int, rule: _Rule, most: int, keep: Array
) -> tuple[int, bool]:
    """Returns how many of the boxes it settled, and whether the grid suits them."""
    rows, _, members, blocks, suppressed, starts, turn, spans, tests, sample = layout
    x, y = _choose_cells(boxes, rows, count, sample)
    # At a low threshold one giant would widen every search. Each box tests the giants instead.
    limit = _GIANT * sample[3 * _SAMPLES - 1] if rule.reach > _GIANT else math.inf
    largest = _sort_into_cells(boxes, layout, count, x, y, limit)
    _fill_blocks(boxes, members, count, layout)
    giants, spent = starts[x.count * y.count], 0
    for first in range(0, count, LANES):
        if spent > _ADVANCE * count + _ALLOWANCE * first:
            return first, False
        if spent > _THIN_OUT * count and count - first > _FEW and 8 * first > count:
            return first, True
        kept = 0
        for lane in range(LANES):
            kept |= _is_suppressed(layout, first + lane) << lane
        kept = first_lanes(count - first) & ~kept
        if not kept:
            continue
        put_block(turn, 0, gather_boxes(boxes, rows, first))
        _find_spans(layout, kept, x, y, largest, rule)
        kept = _kept_of_turn(turn, kept, rule.floor)
        most -= count_bits(kept)
        while kept:
            listed = 0
            while kept and listed < _MOST_LISTED:
                lane = lowest_bit(kept)
                kept &= kept - 1
                keep[rows[first + lane]] = _KEPT
                cell, last = spans[lane], spans[LANES + lane]
                width = spans[2 * LANES + lane]
                while cell <= last:
                    start, stop = starts[cell], starts[cell + width]
                    listed = _list_run(tests, listed, lane, start, stop)
                    cell, spent = cell + x.count, spent + 1
                if giants < count:
                    listed = _list_run(tests, listed, lane, giants, count)
            for i in range(listed):
                block = unsigned(tests[i]) // LANES
                box, own = get_lane(turn, tests[i] & LANES - 1)
                suppressed[block] |= lanes_reaching(blocks, block, box, own, rule.floor)
            spent += listed
        if most <= 0:
            break
    return count, True


@helper
def _suppress_few(boxes: Array, layout: _Layout, count: int, floor: Real, keep: Array) -> None:
    """Without a grid: the boxes lie in score order, and a kept one tests all that follow."""
    blocks, suppressed = layout.blocks, layout.suppressed
    _fill_blocks(boxes, layout.rows, count, layout)
    for i in range(count):
        if not suppressed[i // LANES] >> (i & LANES - 1) & 1:
            keep[layout.rows[i]], (box, own) = _KEPT, get_lane(blocks, i)
            for block in range((i + 1) // LANES, (count + LANES - 1) // LANES):
                suppressed[block] |= lanes_reaching(blocks, block, box, own, floor)


@helper
def _settle_class(
    boxes: Array, layout: _Layout, count: int, rule: _Rule, most: int, keep: Array
) -> bool:
    """Returns whether no box is left open. Once many are gone, the rest get a grid of their own."""
    rows, suits = layout.rows, True
    while count and suits:
        for i in range(count, count + LANES):
            rows[i], layout.members[i] = rows[0], rows[0]
        if count <= _FEW:
            _suppress_few(boxes, layout, count, rule.floor, keep)
            return True
        done, suits = _suppress(boxes, layout, count, rule, most, keep)
        left = 0
        for i in range(done, count):
            rows[left] = rows[i]
            left += 1 - _is_suppressed(layout, i)
        count = left
    for i in range(count):
        keep[rows[i]] = _OPEN
    return count == 0


@helper
def _settle(
    boxes: Array,
    grouped: Array,
    classes: Array,
    rule: _Rule,
    most: int,
    layout: _Layout,
    keep: Array,
) -> bool:
    """Class by class. Returns whether no box is left open."""
    for row in range(len(boxes)):
        box = box_at(boxes, row)
        unopposed = _INVALID if has_nan(box) else _KEPT
        keep[row] = _DROPPED if _interacts(box) & (rule.floor <= 1) else unopposed
    rows, labels, first, settled = flat(grouped), flat(classes), 0, True
    while first < len(grouped):
        last = first + 1 if len(classes) else len(grouped)
        while last < len(grouped) and labels[rows[last]] == labels[rows[first]]:
            last += 1
        count = 0
        for i in range(first, last):
            if keep[rows[i]] == _DROPPED:
                layout.rows[count], count = rows[i], count + 1
        settled &= _settle_class(boxes, layout, count, rule, most, keep)
        first = last
    return settled


@Kernel
def _grid(
    boxes: RealRows, rows: Int64s, grouped: Int64s, classes: Int64s, rule: _Rule, most: int
) -> tuple[int, bool]:
    """Move the rows that are kept to the front, and among them the complements of open ones."""
    padded, blocks = len(rows) + LANES, len(rows) // LANES + 1
    layout = _Layout(
        new_buffer(padded, np.int32),
        new_buffer(padded, np.int32),
        new_buffer(padded, np.int32),
        new_buffer(blocks * FIELDS * LANES, boxes),
        new_buffer(blocks, np.int32),
        new_buffer(len(rows) // _BOXES_PER_CELL + 4, np.int32),
        new_buffer(FIELDS * LANES, boxes),
        new_buffer(3 * LANES, np.int32),
        # A box has a run in each band, and each run may add two blocks that it only touches.
        new_buffer(_MOST_LISTED + 3 * blocks + 4 + _LISTED, np.int32),
        new_buffer(3 * _SAMPLES, np.float64),
    )
    keep = new_buffer(len(boxes), np.uint8)
    settled, count = _settle(boxes, grouped, classes, rule, most, layout, keep), 0
    for i in range(len(rows)):
        row = flat(rows)[i]
        state = keep[row]
        flat(rows)[count] = ~row if state == _OPEN else row
        count += state >= _KEPT
    return count, settled


# Non-maximum suppression through a tree, for boxes that no uniform grid suits.

# Score order jumps about in memory, so a box's tile is fetched this many boxes before its turn.
_AHEAD = 4


def survivors(boxes: NumPyArray, classes: NumPyArray, floor: Real) -> NumPyArray:
    """Which of these boxes stay. They come best first, with positive sides and finite areas."""
    if not len(classes):
        return _survivors(boxes, np.array([0, len(boxes)]), floor)
    by_class, keep = np.argsort(classes, kind="stable"), np.empty(len(boxes), np.bool_)
    offsets = np.append(0, np.unique(classes, return_counts=True)[1].cumsum())
    keep[by_class] = _survivors(boxes[by_class], offsets, floor)
    return keep


def _survivors(boxes: NumPyArray, offsets: NumPyArray, floor: Real) -> NumPyArray:
    keep = np.ones(len(boxes), np.bool_)
    _suppress_in_tree(boxes, offsets, tree_order(boxes, offsets), floor, keep)
    return keep


@helper
def _strike(tree: Tree, box: Box, floor: Real, keep: Array) -> None:
    """Take out of the tree, and of `keep`, every box whose IoU with this one reaches `floor`."""
    own = area(box, NO_OFFSET)
    # The bound does not hold where a sum of areas overflows.
    least_bound = floor if own + own < math.inf else ZERO
    tree.pending[0], count = tree.levels[2], 1
    while count:
        count -= 1
        block = tree.pending[np.uint32(count)]
        if block >= tree.levels[1]:
            count = descend(tree, block, box, least_bound, count)
            continue
        mask = at_least(tile_ious(tree.blocks, block, box), floor) & ~tree.gone[np.uint32(block)]
        tree.gone[np.uint32(block)] |= mask
        while mask:
            keep[np.uint32(tree.children[np.uint32(block), np.uint32(lowest_bit(mask))])] = False
            mask &= mask - 1


@helper
def _suppress_class(
    boxes: Array, order: Array, floor: Real, tree: Tree, tiles: Array, keep: Array
) -> None:
    plant(tree, boxes, order)
    for slot in range(len(order)):
        tiles[np.uint32(order[slot])] = slot // LANES
    for row in range(len(boxes)):
        tile = tiles[np.uint32(min(row + _AHEAD, len(boxes) - 1))]
        twig = tree.levels[1] + tile // LANES
        for block in (np.int64(tile), twig):
            prefetch(tree.children, block * LANES)
            for field in range(FIELDS):
                prefetch(tree.blocks, (block * FIELDS + field) * LANES)
        if keep[row]:
            _strike(tree, box_at(boxes, row), floor, keep)
            keep[row] = True


@Kernel
def _suppress_in_tree(
    boxes: RealRows, offsets: Int64s, order: Int32s, floor: Real, keep: Flags
) -> None:
    tree, tiles = new_tree(len(boxes), boxes.dtype), np.empty(len(boxes), np.int32)
    for group in range(len(offsets) - 1):
        first, last = offsets[group], offsets[group + 1]
        _suppress_class(boxes[first:last], order[first:last], floor, tree, tiles, keep[first:last])

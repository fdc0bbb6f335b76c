"""An index over any boxes, built inside a kernel, whose members can be taken out.

Its blocks are those of the tile index (see tiles.py), so the same search serves both. Boxes are
ordered by shape, then along a Hilbert curve in units of that shape's own sides. So neither
distant groups nor a mixture of sizes blurs the bounds. The order decides only how much is pruned,
never a result, and has a kernel of its own, so that calls with few boxes need not compile it.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO, greater, lesser
from ..._core.boxes import NO_OFFSET, area, box_at
from ..._core.select import wins
from ..._core.types import (
    FIELDS,
    HEIGHT,
    LANES,
    NONE,
    WIDTH,
    Array,
    Box,
    Int32Rows,
    Int32s,
    Int64s,
    Real,
    RealBlocks,
    RealRows,
)
from ..runtime.buffers import float_bits, lowest_bit, unsigned
from ..runtime.compile import allocator, helper
from ..runtime.launch import Kernel
from ..runtime.simd import at_least, highest, lane_of
from ..select import new_sorter, sort_items
from .blocks import block_bounds, clear_lane, put_lane, summary, tile_ious
from .tiles import hilbert

_ALL_LANES = (1 << LANES) - 1
_POSITION_BITS = 24
_POSITION = (1 << _POSITION_BITS) - 1
_MOST_LEVELS = 8  # for 2^32 boxes


class Tree(NamedTuple):
    blocks: RealBlocks
    children: Int32Rows
    levels: Int64s  # as in `Priors`, but only the tiles' and the top level's limits are read
    gone: Int32s  # for each block, a bit for each lane that is known to hold nothing more
    pending: Int32s  # a stack of the blocks that a search has still to visit
    bounds: RealRows  # with `pending`


@allocator
def new_tree(count: int, real: Any) -> Tree:
    blocks = count // (LANES - 1) + _MOST_LEVELS
    return Tree(
        np.empty((blocks, FIELDS, LANES), real),
        np.empty((blocks, LANES), np.int32),
        np.empty(4, np.int64),
        np.empty(blocks, np.int32),
        np.empty(blocks, np.int32),
        np.empty(blocks, real),
    )


@helper
def _position(low: Real, high: Real) -> tuple[int, int]:
    """Along one axis: the side's class, two octaves wide, and the position in its least side."""
    # The odd factor moves the classes' edges off round numbers.
    side = lesser(np.float32(high - low) * np.float32(0.7), np.float32(1e38))
    size = float_bits(side) >> 24
    per_unit = np.int64((1023 + 128 - 2 * size) << 52).view(np.float64)
    # The curve wraps round, after more sides than float32 can tell apart.
    return size, int(lesser(greater(np.float64(low) * per_unit, -1e18), 1e18)) & _POSITION


def tree_order(boxes: Array, offsets: Array) -> Array:
    """For each group of rows, the order in which to plant them, counted from its first row."""
    order = np.empty(len(boxes), np.int32)
    _order(np.asarray(boxes), np.asarray(offsets), order)
    return order


@Kernel
def _order(boxes: RealRows, offsets: Int64s, order: Int32s) -> None:
    sorter = new_sorter(len(boxes))
    keys, items = sorter.keys, sorter.items
    for row in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, row)
        (width, x), (height, y) = _position(x1, x2), _position(y1, y2)
        keys[row] = ((width << 7 | height) << _POSITION_BITS | x) << _POSITION_BITS | y
    for row in range(len(boxes)):  # A loop of its own, which vectorises.
        x, y = keys[row] >> _POSITION_BITS & _POSITION, keys[row] & _POSITION
        shape = keys[row] >> 2 * _POSITION_BITS
        keys[row] = shape << 2 * _POSITION_BITS | hilbert(x, y, _POSITION_BITS)
    for group in range(len(offsets) - 1):
        first, count = offsets[group], offsets[group + 1] - offsets[group]
        for i in range(count):
            items[i] = first + i
        sort_items(sorter, count)
        for i in range(count):
            order[first + i] = items[i] - first


@helper
def _close_level(tree: Tree, first: int, entries: int) -> int:
    """Pad the level that starts at block `first`, and return where the next one starts."""
    last = first + (entries + LANES - 1) // LANES
    for block in range(first, last):
        tree.gone[block] = 0
    for slot in range(first * LANES + entries, last * LANES):
        clear_lane(tree.blocks, slot)
        tree.gone[last - 1] |= 1 << (slot & (LANES - 1))
    return last


@helper
def plant(tree: Tree, boxes: Array, rows: Array) -> None:
    """Index these rows of `boxes`: at least one, and each with positive sides and a finite area."""
    blocks, children, entries = tree.blocks, tree.children, len(rows)
    for slot in range(entries):
        row, block, lane = rows[slot], slot // LANES, slot % LANES
        box = box_at(boxes, unsigned(row))
        put_lane(blocks, slot, box, area(box, NO_OFFSET))
        blocks[block, WIDTH, lane], blocks[block, HEIGHT, lane] = box[2] - box[0], box[3] - box[1]
        children[block, lane] = row
    first, last = 0, _close_level(tree, 0, entries)
    tree.levels[1] = last
    while last - first > 1:
        for slot in range(last - first):
            block, lane, count = last + slot // LANES, slot % LANES, entries - slot * LANES
            children[block, lane] = first + slot
            for field in range(FIELDS):
                blocks[block, field, lane] = summary(blocks, first + slot, field, min(count, LANES))
        entries = last - first
        first, last = last, _close_level(tree, last, entries)
    tree.levels[2], tree.levels[3] = first, last


@helper
def has_bit(bits: Array, index: int) -> int:
    return int(bits[unsigned(index >> 6)] >> (index & 63) & 1)


@helper
def set_bit(bits: Array, index: int) -> None:
    bits[unsigned(index >> 6)] |= 1 << (index & 63)


@helper
def descend(tree: Tree, block: int, box: Box, floor: Real, count: int) -> int:
    """Add the children that may reach `floor` to the `count` pending, the likeliest last."""
    bounds, first = block_bounds(tree.blocks, block, box), count
    mask = at_least(bounds, floor) & ~tree.gone[unsigned(block)]
    likeliest, most = first, ZERO
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        child, bound = tree.children[unsigned(block), unsigned(lane)], lane_of(bounds, lane)
        if tree.gone[unsigned(child)] == _ALL_LANES:
            tree.gone[unsigned(block)] |= 1 << lane
            continue
        tree.pending[unsigned(count)], tree.bounds[unsigned(count)] = child, bound
        likeliest, most = (count if bound > most else likeliest), greater(bound, most)
        count += 1
    if count > first + 1:
        a, b = unsigned(likeliest), unsigned(count - 1)
        tree.pending[a], tree.pending[b] = tree.pending[b], tree.pending[a]
        tree.bounds[a], tree.bounds[b] = tree.bounds[b], tree.bounds[a]
    return count


@helper
def best_member(tree: Tree, taken: Array, box: Box, floor: Real) -> tuple[int, Real]:
    """The member with the highest IoU that is not `taken`, the lowest among equals, and that IoU.

    `floor` is above 0. If no member reaches it, the member is NONE.
    """
    levels, best = tree.levels, NONE
    first, last = levels[len(levels) - 2], levels[len(levels) - 1]
    likeliest, most = first, ZERO  # That top block goes first, and sets a floor for the others.
    for top in range(first, last if last > first + 1 else first):
        bound = highest(block_bounds(tree.blocks, top, box))
        likeliest, most = (top if bound > most else likeliest), greater(bound, most)
    for top in range(first, last):
        block = likeliest if top == first else first if top == likeliest else top
        bound, count = floor, 0
        while True:
            if bound >= floor and block >= levels[1]:
                count = descend(tree, block, box, floor, count)
            elif bound >= floor:
                best, floor = _best_in_tile(tree, taken, block, box, best, floor)
            if count == 0:
                break
            count -= 1
            block, bound = tree.pending[unsigned(count)], tree.bounds[unsigned(count)]
    return best, floor


@helper
def _best_in_tile(
    tree: Tree, taken: Array, tile: int, box: Box, best: int, floor: Real
) -> tuple[int, Real]:
    ious = tile_ious(tree.blocks, tile, box)
    mask = at_least(ious, floor) & ~tree.gone[unsigned(tile)]
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        member, score = tree.children[unsigned(tile), unsigned(lane)], lane_of(ious, lane)
        if has_bit(taken, member):
            tree.gone[unsigned(tile)] |= 1 << lane
        elif best == NONE or wins(score, member, floor, best, False):
            best, floor = member, score
            mask &= at_least(ious, floor)
    return best, floor

"""Blocks of boxes that one vector can test, and the search of the priors' index through them."""

from typing import NamedTuple

import numpy as np

from ..._core.anchor import PriorIndex
from ..._core.arithmetic import ONE, ZERO, divide, greater, lesser, mul
from ..._core.boxes import NO_OFFSET, area, iou, iou_bound
from ..._core.types import AREA, FIELDS, HEIGHT, LANES, WIDTH, X1, X2, Y1, Y2, Array, Box, Real
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import allocator, helper
from ..runtime.simd import append_lanes, at_least, highest, load, load_flat, spread, store_flat

# Boxes stored LANES to a block, field by field, so that one vector gives all their IoUs.


@helper
def block_corners(blocks: Array, block: int) -> Box:
    return (
        load(blocks, block, X1),
        load(blocks, block, Y1),
        load(blocks, block, X2),
        load(blocks, block, Y2),
    )


@helper
def tile_ious(blocks: Array, tile: int, box: Box) -> Real:
    return iou(box, area(box, NO_OFFSET), block_corners(blocks, tile), load(blocks, tile, AREA))


@helper
def positive_ious(box: Box, box_area: Real, others: Box, areas: Real) -> Real:
    """As `iou` where that is above 0, and elsewhere not above 0 either, in fewer steps.

    No area may be negative. Then a negative height needs no clamp: it makes a negative IoU.
    """
    right, bottom = lesser(box[2], others[2]), lesser(box[3], others[3])
    width = right - lesser(greater(box[0], others[0]), right)
    overlap = mul(width, bottom - greater(box[1], others[1]))
    return divide(overlap, (box_area + areas) - overlap)


@helper
def lanes_reaching(blocks: Array, block: int, box: Box, box_area: Real, floor: Real) -> int:
    """A bit for each lane of a block whose IoU reaches a floor above 0. No area may be negative."""
    ious = positive_ious(box, box_area, block_corners(blocks, block), load(blocks, block, AREA))
    return int(at_least(ious, floor))


@helper
def lanes_touching(blocks: Array, block: int, box: Box) -> int:
    """A bit for each lane of a block that has a point in common with the box."""
    x1, y1, x2, y2 = block_corners(blocks, block)
    across, down = lesser(x2 - box[X1], box[X2] - x1), lesser(y2 - box[Y1], box[Y2] - y1)
    return int(at_least(lesser(across, down), ZERO))


@helper
def block_bounds(blocks: Array, block: int, box: Box) -> Real:
    """For each group of a block, an IoU with the box that none of its members exceeds."""
    widest, tallest = load(blocks, block, WIDTH), load(blocks, block, HEIGHT)
    hull, least_area = block_corners(blocks, block), load(blocks, block, AREA)
    return iou_bound(box, area(box, NO_OFFSET), hull, widest, tallest, least_area)


@helper
def summary(blocks: Array, block: int, field: int, count: int) -> Real:
    """One field of the group that a block's first `count` lanes make."""
    least = largest = blocks[block, field, 0]
    for lane in range(1, count):
        value = blocks[block, field, lane]
        least, largest = min(least, value), max(largest, value)
    return largest if field in (X2, Y2, WIDTH, HEIGHT) else least


@helper
def _lane(blocks: Array, slot: int) -> Array:
    """A buffer in which a field of this slot is at field * LANES."""
    lane: Array = part(blocks, (slot & -LANES) * FIELDS + (slot & LANES - 1))
    return lane


@helper
def put_lane(blocks: Array, slot: int, box: Box, box_area: Real) -> None:
    """Store a box for `tile_ious`, in lane slot % LANES of block slot // LANES."""
    lane = _lane(blocks, slot)
    lane[X1 * LANES], lane[Y1 * LANES], lane[X2 * LANES], lane[Y2 * LANES] = box
    lane[AREA * LANES] = box_area


@helper
def get_lane(blocks: Array, slot: int) -> tuple[Box, Real]:
    """What `put_lane` stored."""
    lane = _lane(blocks, slot)
    box = lane[X1 * LANES], lane[Y1 * LANES], lane[X2 * LANES], lane[Y2 * LANES]
    return box, lane[AREA * LANES]


@helper
def put_block(blocks: Array, block: int, boxes: Box) -> None:
    """Store a vector of boxes for `tile_ious`."""
    first = block * FIELDS * LANES
    store_flat(blocks, first + X1 * LANES, boxes[0])
    store_flat(blocks, first + Y1 * LANES, boxes[1])
    store_flat(blocks, first + X2 * LANES, boxes[2])
    store_flat(blocks, first + Y2 * LANES, boxes[3])
    store_flat(blocks, first + AREA * LANES, area(boxes, NO_OFFSET))


@helper
def clear_lane(blocks: Array, slot: int) -> None:
    """No sides and some area: the IoU is 0, never 0 / 0."""
    put_lane(blocks, slot, (ZERO, ZERO, ZERO, ZERO), ONE)


# Finds the priors that overlap one box enough, a vector of priors or bounds at a time.
#
# An *entry* is one lane of one block of the index, counted as if all blocks were one flat array.

# The best IoU seldom lies further below the highest bound. If it does, a search starts again.
_GUESS = np.float32(0.8)
_LANE_BITS = LANES.bit_length() - 1


class Search(NamedTuple):
    """The index, and one thread's scratch to search it. All arrays are buffers."""

    blocks: Array
    children: Array
    top: int  # the top level's first block
    tops: int  # its number of blocks
    depth: int  # levels between it and the tiles
    top_bounds: Array
    queue: Array  # entries to open
    tiles: Array  # that were opened
    ious: Array  # of those tiles
    hits: Array  # places in `ious`


@allocator
def new_search(priors: PriorIndex) -> Search:
    blocks, levels, count = flat(priors.blocks), flat(priors.levels), len(priors.levels) - 1
    top, tiles = levels[count - 1], levels[1]
    tops = levels[count] - top
    return Search(
        blocks,
        flat(priors.children),
        top,
        tops,
        count - 2,
        new_buffer(tops * LANES, blocks),
        new_buffer(top + LANES, np.int32),
        new_buffer(tiles, np.int32),
        new_buffer(tiles * LANES, blocks),
        new_buffer(tiles * LANES + LANES, np.int32),
    )


@helper
def find(search: Search, box: Box, least: Real, enough: Real) -> int:
    """List the priors whose IoU is at least min(`enough`, the best IoU), and return how many.

    `least` is above 0, and no prior below it is listed. No step branches on an IoU or a bound:
    a wrong prediction costs more than a block does.
    """
    blocks, children, top, tops, depth, top_bounds, queue, tiles, ious, hits = search
    highest_bounds = spread(ZERO, blocks)
    for nth in range(tops):
        bounds = block_bounds(blocks, top + nth, box)
        store_flat(top_bounds, nth * LANES, bounds)
        highest_bounds = greater(bounds, highest_bounds)
    floor, cut = lesser(mul(highest(highest_bounds), _GUESS), enough), _GUESS
    while True:
        floor, head, tail = greater(floor, least), 0, 0
        for nth in range(tops):
            mask = at_least(load_flat(top_bounds, nth * LANES), floor)
            tail = append_lanes(queue, tail, mask, (top + nth) * LANES)
        for _ in range(depth):  # Breadth first, so that neighbouring steps are independent.
            level_end = tail
            while head < level_end:
                block = children[queue[head]]
                mask = at_least(block_bounds(blocks, block, box), floor)
                tail = append_lanes(queue, tail, mask, block * LANES)
                head += 1
        highest_bounds, opened = spread(ZERO, blocks), tail - head
        for nth in range(opened):
            tiles[nth] = tile = children[queue[head + nth]]
            own = tile_ious(blocks, tile, box)
            store_flat(ious, nth * LANES, own)
            highest_bounds = greater(own, highest_bounds)
        best = highest(highest_bounds)
        if best >= floor or floor == least:
            break
        floor, cut = greater(best, mul(floor, cut)), mul(cut, cut)
    floor, found = greater(lesser(best, enough), least), 0
    for nth in range(opened):
        found = append_lanes(
            hits, found, at_least(load_flat(ious, nth * LANES), floor), nth * LANES
        )
    return found


@helper
def hit_at(search: Search, nth: int) -> tuple[int, Real]:
    """One of the priors that `find` listed, and its IoU."""
    position = search.hits[nth]
    entry = search.tiles[position >> _LANE_BITS] * LANES + (position & (LANES - 1))
    return search.children[entry], search.ious[position]

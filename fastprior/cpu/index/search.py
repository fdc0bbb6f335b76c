"""Finds the priors that overlap one box enough, a vector of priors or bounds at a time.

An *entry* is one lane of one block of the index, counted as if all blocks were one flat array.
"""

from typing import NamedTuple

import numpy as np

from ..._core.assign.anchor import PriorIndex
from ..._core.math.arithmetic import ZERO, greater, lesser, mul
from ..._core.types import LANES, Array, Box, Real
from ..runtime.buffers import flat, new_buffer
from ..runtime.compile import allocator, helper
from ..runtime.simd import at_least, highest, spread
from ..runtime.simd_memory import append_lanes, load_flat, store_flat
from .blocks import block_bounds, tile_ious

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

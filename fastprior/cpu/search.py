"""Finds the priors that overlap one box enough, a vector of priors or bounds at a time."""

from typing import NamedTuple

import numpy as np

from .._records import AREA, HEIGHT, LANES, WIDTH, X1, X2, Y1, Y2, Array, Box, Priors, Real
from .._scalar import NO_OFFSET, ZERO, area, greater, iou, iou_bound
from ._lanes import at_least, highest, lane_of, load, lowest_bit
from ._launch import allocator, helper


class Hits(NamedTuple):
    """One thread's room for a search."""

    prior: Array
    iou: Array
    queue: Array  # blocks still to visit


@allocator
def new_hits(priors: Priors) -> Hits:
    count, queue = len(priors.boxes), np.empty(len(priors.blocks), np.int32)
    return Hits(np.empty(count, np.int32), np.empty(count, priors.boxes.dtype), queue)


@helper
def _corners(blocks: Array, block: int) -> Box:
    return (
        load(blocks, block, X1),
        load(blocks, block, Y1),
        load(blocks, block, X2),
        load(blocks, block, Y2),
    )


@helper
def tile_ious(blocks: Array, tile: int, box: Box) -> Real:
    return iou(box, area(box, NO_OFFSET), _corners(blocks, tile), load(blocks, tile, AREA))


@helper
def put_lane(blocks: Array, slot: int, box: Box, box_area: Real) -> None:
    """Store a box for `tile_ious`, in lane slot % LANES of block slot // LANES."""
    block, lane = np.uint64(slot) // np.uint64(LANES), np.uint64(slot) % np.uint64(LANES)
    blocks[block, X1, lane], blocks[block, Y1, lane] = box[0], box[1]
    blocks[block, X2, lane], blocks[block, Y2, lane] = box[2], box[3]
    blocks[block, AREA, lane] = box_area


@helper
def _bounds(blocks: Array, block: int, box: Box) -> Real:
    widest, tallest = load(blocks, block, WIDTH), load(blocks, block, HEIGHT)
    hull, least_area = _corners(blocks, block), load(blocks, block, AREA)
    return iou_bound(box, area(box, NO_OFFSET), hull, widest, tallest, least_area)


@helper
def probe(priors: Priors, box: Box) -> Real:
    """An IoU that some prior reaches: the best of the tile that the highest bounds lead to."""
    blocks, children, levels = priors.blocks, priors.children, priors.levels
    best, block = ZERO, 0
    for top in range(levels[-2], levels[-1]):
        bounds = _bounds(blocks, top, box)
        bound = highest(bounds)
        child = children[top, lowest_bit(at_least(bounds, bound))]
        block = child if bound > best else block
        best = max(best, bound)
    while best > ZERO and block >= levels[1]:
        bounds = _bounds(blocks, block, box)
        best = highest(bounds)
        block = children[block, lowest_bit(at_least(bounds, best))]
    return highest(tile_ious(blocks, block, box)) if best > ZERO else best


@helper
def collect(priors: Priors, box: Box, floor: Real, hits: Hits) -> int:
    """List every prior whose IoU is at least `floor`, which is above 0, and return how many."""
    blocks, children, levels, queue = priors.blocks, priors.children, priors.levels, hits.queue
    tiles = levels[1]
    head, tail, found = 0, 0, 0
    for top in range(levels[-2], levels[-1]):
        queue[tail] = top
        tail += 1
    # Breadth first, so that neighbouring steps are independent and the tiles come last.
    while head < tail and queue[head] >= tiles:
        block = queue[head]
        head += 1
        mask = at_least(_bounds(blocks, block, box), floor)
        while mask:
            queue[tail] = children[block, lowest_bit(mask)]
            tail += 1
            mask &= mask - 1
    for position in range(head, tail):
        tile = queue[position]
        ious = tile_ious(blocks, tile, box)
        mask = at_least(ious, floor)
        while mask:
            lane = lowest_bit(mask)
            hits.prior[found], hits.iou[found] = children[tile, lane], lane_of(ious, lane)
            found += 1
            mask &= mask - 1
    return found


@helper
def best_iou(priors: Priors, box: Box, least: Real, hits: Hits) -> Real:
    best = probe(priors, box)
    for hit in range(collect(priors, box, greater(best, least), hits)):
        best = greater(best, hits.iou[hit])
    return best

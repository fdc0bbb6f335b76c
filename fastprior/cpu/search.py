"""Finds the priors that overlap one box enough, a vector of priors or bounds at a time."""

from typing import NamedTuple

import numpy as np

from .._records import AREA, HEIGHT, LANES, WIDTH, X1, X2, Y1, Y2, Array, Box, Priors, Real
from .._scalar import NO_OFFSET, ONE, ZERO, area, greater, iou, iou_bound, lesser
from ._lanes import at_least, highest, lane_of, load, lowest_bit
from ._launch import allocator, helper, index


class Hits(NamedTuple):
    """One thread's room for a search."""

    prior: Array
    iou: Array
    queue: Array  # blocks still to visit
    peaks: Array  # the best IoU of each queued tile


@allocator
def new_hits(priors: Priors) -> Hits:
    count, blocks, real = len(priors.boxes), len(priors.blocks), priors.boxes.dtype
    prior, queue = np.empty(count, np.int32), np.empty(blocks, np.int32)
    return Hits(prior, np.empty(count, real), queue, np.empty(blocks, real))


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
def collect(priors: Priors, box: Box, floor: Real, enough: Real, hits: Hits) -> int:
    """List the priors whose IoU is at least min(`enough`, the best IoU), and return how many.

    `floor` is above 0, and no prior below it is listed.
    """
    blocks, children, levels, queue = priors.blocks, priors.children, priors.levels, hits.queue
    tiles = levels[1]
    head, tail, found = 0, 0, 0
    for top in range(levels[len(levels) - 2], levels[len(levels) - 1]):
        queue[index(tail)] = top
        tail += 1
    # Breadth first, so that neighbouring steps are independent and the tiles come last.
    while head < tail and queue[index(head)] >= tiles:
        block = queue[index(head)]
        head += 1
        mask = at_least(_bounds(blocks, block, box), floor)
        while mask:
            queue[index(tail)] = children[index(block), index(lowest_bit(mask))]
            tail += 1
            mask &= mask - 1
    if floor < enough:
        # A pass without branches finds the true floor, which spares most tiles the slow one.
        best = floor
        for place in range(head, tail):
            hits.peaks[index(place)] = highest(tile_ious(blocks, queue[index(place)], box))
            best = greater(best, hits.peaks[index(place)])
        floor, last = lesser(best, enough), tail
        tail = head
        for place in range(head, last):
            queue[index(tail)] = queue[index(place)]
            tail += hits.peaks[index(place)] >= floor
    for place in range(head, tail):
        tile = queue[index(place)]
        ious = tile_ious(blocks, tile, box)
        mask = at_least(ious, floor)
        while mask:
            lane = lowest_bit(mask)
            hits.prior[index(found)] = children[index(tile), index(lane)]
            hits.iou[index(found)] = lane_of(ious, lane)
            found += 1
            mask &= mask - 1
    return found


@helper
def best_iou(priors: Priors, box: Box, least: Real, hits: Hits) -> Real:
    found = collect(priors, box, greater(probe(priors, box), least), ONE, hits)
    return hits.iou[0] if found else ZERO

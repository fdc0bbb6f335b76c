"""Finds the priors that overlap one box enough, a vector of priors or bounds at a time."""

from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ONE, ZERO, greater, lesser
from .._core.records import Array, Box, Priors, Real
from .blocks import block_bounds, tile_ious
from .runtime.bits import lowest_bit
from .runtime.helpers import allocator, helper, unsigned
from .runtime.lanes import at_least, highest, lane_of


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
def probe(priors: Priors, box: Box) -> Real:
    """An IoU that some prior reaches: the best of the tile that the highest bounds lead to."""
    blocks, children, levels = priors.blocks, priors.children, priors.levels
    best, block = ZERO, 0
    for top in range(levels[-2], levels[-1]):
        bounds = block_bounds(blocks, top, box)
        bound = highest(bounds)
        child = children[top, lowest_bit(at_least(bounds, bound))]
        block = child if bound > best else block
        best = max(best, bound)
    while best > ZERO and block >= levels[1]:
        bounds = block_bounds(blocks, block, box)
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
        queue[unsigned(tail)] = top
        tail += 1
    # Breadth first, so that neighbouring steps are independent and the tiles come last.
    while head < tail and queue[unsigned(head)] >= tiles:
        block = queue[unsigned(head)]
        head += 1
        mask = at_least(block_bounds(blocks, block, box), floor)
        while mask:
            queue[unsigned(tail)] = children[unsigned(block), unsigned(lowest_bit(mask))]
            tail += 1
            mask &= mask - 1
    if floor < enough:
        # A pass without branches finds the true floor, which spares most tiles the slow one.
        best = floor
        for place in range(head, tail):
            hits.peaks[unsigned(place)] = highest(tile_ious(blocks, queue[unsigned(place)], box))
            best = greater(best, hits.peaks[unsigned(place)])
        floor, last = lesser(best, enough), tail
        tail = head
        for place in range(head, last):
            queue[unsigned(tail)] = queue[unsigned(place)]
            tail += hits.peaks[unsigned(place)] >= floor
    for place in range(head, tail):
        tile = queue[unsigned(place)]
        ious = tile_ious(blocks, tile, box)
        mask = at_least(ious, floor)
        while mask:
            lane = lowest_bit(mask)
            hits.prior[unsigned(found)] = children[unsigned(tile), unsigned(lane)]
            hits.iou[unsigned(found)] = lane_of(ious, lane)
            found += 1
            mask &= mask - 1
    return found


@helper
def best_iou(priors: Priors, box: Box, least: Real, hits: Hits) -> Real:
    found = collect(priors, box, greater(probe(priors, box), least), ONE, hits)
    return hits.iou[0] if found else ZERO

"""The boxes that a walk over candidates has kept: for each class, a chain of blocks."""

from typing import NamedTuple

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, area
from ..._core.types import FIELDS, LANES, NONE, Array, Box, Real
from ..index.blocks import clear_lane, put_lane, tile_ious
from ..runtime.bits import lowest_bit
from ..runtime.buffers import new_buffer
from ..runtime.compile import allocator, helper
from ..runtime.simd import at_least


class Kept(NamedTuple):
    slots: int
    blocks: Array
    previous: Array  # for each block
    last_slot: Array  # for each class; NONE at the start of an image


@allocator
def new_kept(most: int, classes: int, like: Array) -> Kept:
    blocks = most // LANES + min(most, classes)
    corners = new_buffer(blocks * FIELDS * LANES, like)
    return Kept(
        blocks * LANES, corners, new_buffer(blocks, np.int64), new_buffer(classes, np.int64)
    )


@helper
def suppressor(kept: Kept, label: int, box: Box, least_iou: Real, earliest: bool) -> int:
    """The slot of a kept box that suppresses this one, or NONE."""
    block, slot = kept.last_slot[label] // LANES, NONE  # NONE stays NONE.
    while block != NONE and (earliest or slot == NONE):
        mask = at_least(tile_ious(kept.blocks, block, box), least_iou)
        if mask:
            slot = block * LANES + lowest_bit(mask)
        block = kept.previous[block]
    return slot


@helper
def keep(kept: Kept, label: int, box: Box, blocks: int) -> int:
    """Add the box to its class's chain of blocks, and return how many blocks are then in use."""
    slot = kept.last_slot[label] + 1
    if slot % LANES == 0:  # The class has no block yet, or its last is full.
        kept.previous[blocks], slot = kept.last_slot[label] // LANES, blocks * LANES
        blocks += 1
        for lane in range(LANES):
            clear_lane(kept.blocks, slot + lane)
    kept.last_slot[label] = slot
    put_lane(kept.blocks, slot, box, area(box, NO_OFFSET))
    return blocks

"""Non-maximum suppression through a tree, for boxes that no uniform grid suits."""

import math

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, area, box_at
from ..._core.math.arithmetic import ZERO
from ..._core.types import FIELDS, LANES, Array, Box, NumPyArray, Real
from ..index.blocks import tile_ious
from ..index.tree import Tree, descend, new_tree, plant, tree_order
from ..runtime.bits import lowest_bit
from ..runtime.buffers import prefetch
from ..runtime.compile import helper
from ..runtime.launch import Kernel
from ..runtime.simd import at_least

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
    _suppress(boxes, offsets, tree_order(boxes, offsets), floor, keep)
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
def _suppress(boxes: Array, offsets: Array, order: Array, floor: Real, keep: Array) -> None:
    tree, tiles = new_tree(len(boxes), boxes.dtype), np.empty(len(boxes), np.int32)
    for group in range(len(offsets) - 1):
        first, last = offsets[group], offsets[group + 1]
        _suppress_class(boxes[first:last], order[first:last], floor, tree, tiles, keep[first:last])

"""Finds the shapes whose hulls touch a hull, through the tree of `cpu/index`.

One tree holds all images or classes, one after the other, and a search keeps to its own's slots.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, overlap_sides, put_four
from ..._core.boxes.metrics import (
    PROBIOU,
    SHAPE_FIELDS,
    UNION,
    Metric,
    Shape,
    can_overlap,
    row_shape,
)
from ..._core.math.arithmetic import HALF, ONE, ZERO, greater, lesser, mul
from ..._core.types import AREA, FIELDS, LANES, Array, Box, NumPyArray, Real
from ..index.blocks import block_corners, lanes_touching
from ..index.tree import Tree, plant, tree_order
from ..runtime.bits import lowest_bit
from ..runtime.buffers import flat
from ..runtime.compile import helper
from ..runtime.launch import Kernel
from ..runtime.simd import at_least, first_lanes
from ..runtime.simd_memory import load

STACK = 8 * LANES  # for 2^32 boxes
_LANE_BITS, _LEVEL_BITS = 4, 3
_SAMPLES, _ALIKE, _SLACK = 33, 8, np.float32(0.99)
_NOWHERE = math.inf, math.inf, -math.inf, -math.inf


class HullIndex(NamedTuple):
    blocks: Array
    rows: Array  # of each slot
    gone: Array  # as in a Tree
    starts: Array  # each level's first block, from the leaves up


def hull_index(
    table: NumPyArray, offsets: NumPyArray, members: NumPyArray | None = None
) -> HullIndex:
    """`offsets` divides the rows into groups; or `members`, which lists them group by group."""
    count = len(table) // SHAPE_FIELDS
    hulls, stand_ins = np.empty((2, count, 4), table.dtype)
    _hulls(table, hulls, stand_ins, types=table.dtype)
    rows = np.asarray(tree_order(stand_ins if members is None else stand_ins[members], offsets))
    if len(offsets) > 2:
        rows += np.repeat(offsets[:-1], np.diff(offsets)).astype(np.int32)
    rows = rows if members is None else members[rows].astype(np.int32)
    sizes = [max(-(-count // LANES), 1)]
    while sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // LANES))
    starts, words = np.cumsum([0, *sizes]), np.zeros(sum(sizes), np.int32)
    blocks, children = (
        np.zeros((len(words), FIELDS, LANES), table.dtype),
        np.empty((len(words), LANES), np.int32),
    )
    if count:
        _plant(
            Tree(blocks, children, np.empty(4, np.int64), words, words, hulls),
            hulls,
            rows,
            table,
            types=table.dtype,
        )
    return HullIndex(blocks, rows, words, starts[:-1])


@Kernel
def _hulls(table: Array, hulls: Array, stand_ins: Array) -> None:
    """The tree keeps each size of box apart, but here only position prunes. So for its order,
    boxes of about the usual size stand in as squares of that size."""
    count, sample = len(hulls), np.zeros(_SAMPLES, hulls.dtype)
    for nth in range(_SAMPLES if count else 0):
        shape, at = row_shape(flat(table), nth * count // _SAMPLES), nth
        side = _longer_side(shape.hull)
        while at and sample[at - 1] > side:
            sample[at], at = sample[at - 1], at - 1
        sample[at] = side
    usual = sample[_SAMPLES // 2]
    for row in range(count):
        shape = row_shape(flat(table), row)
        put_four(flat(hulls), row, shape.hull)
        side, (x1, y1, x2, y2) = _longer_side(shape.hull), shape.hull
        side = usual if side < usual * _ALIKE and usual < side * _ALIKE else side
        x, y = mul(x1 + x2, HALF), mul(y1 + y2, HALF)
        put_four(flat(stand_ins), row, (x, y, x + side, y + side))
        if not can_overlap(shape):
            put_four(flat(hulls), row, _NOWHERE)
            put_four(flat(stand_ins), row, (0.0, 0.0, 1.0, 1.0))


@helper
def _longer_side(box: Box) -> Real:
    return greater(box[2] - box[0], box[3] - box[1])


@Kernel
def _plant(tree: Tree, hulls: Array, rows: Array, table: Array) -> None:
    """The leaves get the shapes' own areas, in place of their hulls'."""
    plant(tree, hulls, rows)
    for slot in range(len(rows)):
        tree.blocks[slot // LANES, AREA, slot % LANES] = row_shape(flat(table), rows[slot]).area


@helper
def _may_reach(blocks: Array, leaf: int, metric: Metric, shape: Shape, floor: Real) -> int:
    """A bit for each lane whose hull has enough in common with the shape's."""
    width, height = overlap_sides(shape.hull, block_corners(blocks, leaf), NO_OFFSET)
    areas, share = (
        load(blocks, leaf, AREA),
        ZERO if metric.formula == PROBIOU else mul(floor, _SLACK),
    )
    if metric.divisor == UNION:
        return int(at_least(mul(width, height), mul(areas + shape.area, share / (ONE + floor))))
    return int(at_least(mul(width, height), mul(lesser(areas, shape.area), share)))


@helper
def touching(
    index: HullIndex, job: Any, shape: Shape, start: int, stop: int, stack: Array, slots: Array
) -> int:
    """List the slots from `start` to `stop` that may reach the job's floor, and count them."""
    stack[0], waiting, found = len(index.starts) - 1, int(start < stop), 0
    while waiting:
        waiting -= 1
        nth, level = stack[waiting] >> _LEVEL_BITS, stack[waiting] & (1 << _LEVEL_BITS) - 1
        block, first, shift = flat(index.starts)[level] + nth, nth * LANES, level * _LANE_BITS
        mask = lanes_touching(index.blocks, block, shape.hull) & ~flat(index.gone)[block]
        mask &= first_lanes(((stop - 1) >> shift) - first + 1)
        mask &= ~first_lanes(max((start >> shift) - first, 0))
        if not level:
            mask &= _may_reach(index.blocks, block, job.metric, shape, job.floor)
        while mask:
            child = first + lowest_bit(mask)
            mask &= mask - 1
            if level:
                stack[waiting], waiting = child << _LEVEL_BITS | level - 1, waiting + 1
            else:
                slots[found], found = child, found + 1
    return found

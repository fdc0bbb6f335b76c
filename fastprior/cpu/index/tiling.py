"""Chooses which priors share a tile of the index, and which blocks share a parent.

A table has a row of LANES members for each block, negative where a lane is unused. Its *runs* are
the lengths of the stretches of rows that hold one shape, in which neighbours lie together.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..._core.boxes.geometry import box_at, four_at
from ..._core.types import INT32, LANES, NumPyArray
from ..runtime.compile import helper
from ..runtime.launch import Kernel

_POSITION_BITS = 16
_SHAPE_BITS = 10
_SIDE = 4  # of a square of LANES
# Two of these and any prior's index add up to a negative int32.
_OUTSIDE = -(2**30)
_EACH_LANE = np.arange(LANES, dtype=INT32)

# Rows, columns and shapes of priors that run row by row, then cell by cell, then shape by shape.
Cells: TypeAlias = tuple[int, int, int]


def tiles_of(boxes: NumPyArray, grids: Sequence[Cells]) -> tuple[list[NumPyArray], list[int]]:
    """The table of tiles, in parts, and its runs."""
    grids = [cells for cells in grids if min(cells) > 0]
    if not sum(map(math.prod, grids)) == len(boxes) <= -_OUTSIDE:
        return _sorted_tiles(boxes)
    tables, runs, first = [], [], 0
    for rows, columns, shapes in grids:
        size = rows * columns * shapes
        if rows * columns < LANES // 2:
            table, own = in_runs(first, [size])
        else:
            firsts = np.arange(first, first + shapes, dtype=INT32)
            patches = _patches(rows, columns, shapes)
            table, own = firsts[:, None] + patches.ravel(), [len(patches)] * shapes
        tables.append(table.reshape(-1, LANES))
        runs += own
        first += size
    return tables, runs


def _patches(rows: int, columns: int, shapes: int) -> NumPyArray:
    """The table of a grid's first shape, in patches of 4 x 4 cells unless the grid is thinner.

    The patches wind through bands of four rows, so that sixteen in turn make a patch again.
    """
    tall = rows if rows <= 2 else LANES // columns if columns <= 2 else _SIDE
    wide = LANES // tall
    ys, xs = _cut(rows, tall, columns * shapes), _cut(columns, wide, shapes)
    y, x = np.divmod(_EACH_LANE, wide)
    patches = (ys.take(y, 1)[:, None] + xs.take(x, 1)).reshape(-1, LANES)
    if len(patches) <= LANES:
        return patches
    band, x = np.arange(len(ys))[:, None] // _SIDE, np.arange(len(xs))
    turns = 2 * len(xs) * band + np.where(band & 1, -x, x)
    return patches.take(turns.argsort(axis=None, kind="stable"), 0)


def _cut(cells: int, side: int, step: int) -> NumPyArray:
    offsets = np.arange(0, -(-cells // side) * side * step, step, dtype=INT32)
    offsets[cells:] = _OUTSIDE
    return offsets.reshape(-1, side)


def in_runs(first: int, runs: Sequence[int]) -> tuple[NumPyArray, list[int]]:
    """The table and the runs of blocks over members that count up from `first`.

    Only runs too short to half fill a block share one.
    """
    joined: list[int] = []
    is_shared = False
    for run in runs:
        if is_shared and run < LANES // 2:
            joined[-1] += run
        else:
            joined.append(run)
            is_shared = run < LANES // 2
    counts = [-(-run // LANES) for run in joined]
    table, position = np.full(sum(counts) * LANES, -1, INT32), 0
    members = np.arange(first, first + sum(joined), dtype=INT32)
    for run, count in zip(joined, counts, strict=True):
        table[position : position + run], members = members[:run], members[run:]
        position += count * LANES
    return table.reshape(-1, LANES), counts


def _sorted_tiles(boxes: NumPyArray) -> tuple[list[NumPyArray], list[int]]:
    """For any priors: by shape, then along a Hilbert curve."""
    keys = np.empty(len(boxes), np.int64)
    _sort_keys(boxes, keys)
    order = np.argsort(keys, kind="stable")  # On grids, quicker than the default.
    edges = np.flatnonzero(np.diff(keys[order] >> 2 * _POSITION_BITS, prepend=-1, append=-1))
    row_offsets, runs = in_runs(0, np.diff(edges).tolist())
    return [np.append(order, -1).astype(INT32)[row_offsets]], runs


@helper
def hilbert(x: int, y: int, bits: int) -> int:
    distance = 0
    for level in range(bits - 1, -1, -1):
        right, up = (x >> level) & 1, (y >> level) & 1
        distance = (distance << 2) | ((3 * right) ^ up)
        mirror = -(right & (up ^ 1))
        swap = (x ^ y) & (up - 1)
        x, y = x ^ swap ^ mirror, y ^ swap ^ mirror
    return distance


@helper
def _quarter_octave(side: float) -> int:
    # The odd constant moves bin edges off round numbers, where rounding would split one shape.
    return int((np.float32(side).view(np.int32) + 0x0B1357) >> 21)


@Kernel
def _sort_keys(boxes: NumPyArray, keys: NumPyArray) -> None:
    flat, low, high = boxes.reshape(-1), np.inf, -np.inf
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, prior)
        low, high = min(low, x1 + x2, y1 + y2), max(high, x1 + x2, y1 + y2)
    scale = ((1 << _POSITION_BITS) - 1) / max(high - low, 1e-30)
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = four_at(flat, prior)
        shape = hilbert(_quarter_octave(x2 - x1), _quarter_octave(y2 - y1), _SHAPE_BITS)
        x, y = np.int32((x1 + x2 - low) * scale), np.int32((y1 + y2 - low) * scale)
        keys[prior] = shape << 2 * _POSITION_BITS | hilbert(int(x), int(y), _POSITION_BITS)

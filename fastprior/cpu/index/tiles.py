"""Builds the index of the priors, which both back ends search."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..._core.anchor import PriorIndex
from ..._core.arithmetic import ONE, ZERO
from ..._core.boxes import NO_OFFSET, area, box_at, four_at, put_four
from ..._core.types import (
    AREA,
    FIELDS,
    HEIGHT,
    INT32,
    LANES,
    WIDTH,
    X1,
    X2,
    Y1,
    Y2,
    Array,
    Int32Rows,
    Int64s,
    NumPyArray,
    Real,
    RealBlocks,
    RealRows,
    Reals,
)
from ..runtime.buffers import flat
from ..runtime.compile import helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, ranges
from ..runtime.simd import at_least, gather_fours, highest, replace_lanes, store_flat

# Chooses which priors share a tile of the index, and which blocks share a parent.
#
# A table has a row of LANES members for each block, negative where a lane is unused. Its *runs* are
# the lengths of the stretches of rows that hold one shape, in which neighbours lie together.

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
def _sort_keys(boxes: RealRows, keys: Int64s) -> None:
    low, high = np.inf, -np.inf
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, prior)
        low, high = min(low, x1 + x2, y1 + y2), max(high, x1 + x2, y1 + y2)
    scale = ((1 << _POSITION_BITS) - 1) / max(high - low, 1e-30)
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = four_at(flat(boxes), prior)
        shape = hilbert(_quarter_octave(x2 - x1), _quarter_octave(y2 - y1), _SHAPE_BITS)
        x, y = np.int32((x1 + x2 - low) * scale), np.int32((y1 + y2 - low) * scale)
        keys[prior] = shape << 2 * _POSITION_BITS | hilbert(int(x), int(y), _POSITION_BITS)


# Builds the tile index, which both back ends search.
#
# Priors of one shape that lie together are cut into tiles of LANES. Each level above holds one
# summary per block of the level below, so one vector of bounds rules out whole groups. Which priors
# share a tile decides only how much is pruned, never a result.

# A search scans the whole top level. Keeping it wide keeps shapes apart, and so bounds tight.
_TOP_ENTRIES = 8 * LANES
# Tiles, twigs (whose children are tiles) and the level above: the CUDA search starts there.
_LEAST_LEVELS = 3
_CACHE_LINE = 64
_ALL_LANES = (1 << LANES) - 1
_INFINITY = np.float32(np.inf)


def build_index(
    boxes: NumPyArray, variances: NumPyArray, grids: Sequence[Cells] = ()
) -> PriorIndex:
    """`grids` say how the priors are laid out, if that is known."""
    tables, runs = tiles_of(boxes, grids)
    firsts = [0, sum(runs)]
    while True:
        top = len(firsts) >= _LEAST_LEVELS and sum(runs) <= _TOP_ENTRIES
        parents, runs = in_runs(firsts[-2], [sum(runs)] if top else runs)
        tables.append(parents)
        firsts.append(firsts[-1] + len(parents))
        if top:
            break
    blocks = _aligned((firsts[-1], FIELDS, LANES), boxes.dtype)
    children = np.concatenate(tables)
    index = PriorIndex(boxes, variances, blocks, children, np.array(firsts, np.int64))
    arrays = boxes, blocks, children, np.empty(8 * len(blocks), boxes.dtype)
    _pack(*arrays, 0, firsts[1], work=blocks.size, types=boxes.dtype)
    _pack(*arrays, firsts[1], firsts[-1], types=boxes.dtype)
    return index


def _aligned(shape: tuple[int, int, int], dtype: np.dtype[np.floating]) -> Array:
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@helper
def _store(blocks: Array, start: int, values: Real, unused: int, filler: Real) -> None:
    store_flat(blocks, start, replace_lanes(values, unused, filler))


@helper
def _largest(values: Real, unused: int) -> Real:
    return highest(replace_lanes(values, unused, -_INFINITY))


@helper
def _pack_block(
    boxes: Array, blocks: Array, children: Array, summaries: Array, block: int, is_tile: bool
) -> None:
    """`summaries` has two rows of four for each block: the corners, then sides and area."""
    first, start = block * LANES, block * FIELDS * LANES
    x1, y1, x2, y2 = gather_fours(
        boxes if is_tile else summaries, children, first, 4 if is_tile else 8, 0
    )
    if is_tile:
        width, height, size = x2 - x1, y2 - y1, area((x1, y1, x2, y2), NO_OFFSET)
    else:
        width, height, size, _ = gather_fours(summaries, children, first, 8, 4)
    # Lanes without a member or without area. No sides and some area give 0, never 0 / 0.
    unused = at_least(ZERO - size, ZERO)
    _store(blocks, start + X1 * LANES, x1, unused, ZERO)
    _store(blocks, start + Y1 * LANES, y1, unused, ZERO)
    _store(blocks, start + X2 * LANES, x2, unused, ZERO)
    _store(blocks, start + Y2 * LANES, y2, unused, ZERO)
    _store(blocks, start + WIDTH * LANES, width, unused, ZERO)
    _store(blocks, start + HEIGHT * LANES, height, unused, ZERO)
    _store(blocks, start + AREA * LANES, size, unused, ONE)
    left, top = -_largest(ZERO - x1, unused), -_largest(ZERO - y1, unused)
    least = ZERO if unused == _ALL_LANES else -_largest(ZERO - size, unused)
    put_four(summaries, 2 * block, (left, top, _largest(x2, unused), _largest(y2, unused)))
    sides = _largest(width, unused), _largest(height, unused), least, least
    put_four(summaries, 2 * block + 1, sides)


@ParallelKernel
def _pack(
    queue: Queue,
    boxes: RealRows,
    blocks: RealBlocks,
    children: Int32Rows,
    summaries: Reals,
    first: int,
    stop: int,
) -> None:
    """Tiles in any order. Blocks above them need the summaries of the level below."""
    for start, end in ranges(queue, stop - first):
        for block in range(first + start, first + end):
            _pack_block(
                flat(boxes), flat(blocks), flat(children), flat(summaries), block, first == 0
            )

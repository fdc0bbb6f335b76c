"""Builds the tile index, which both back ends search.

Priors of one shape that lie together are cut into tiles of LANES. Each level above holds one
summary per block of the level below, so one vector of bounds rules out whole groups. Which priors
share a tile decides only how much is pruned, never a result.
"""

from collections.abc import Sequence

import numpy as np

from ..._core.assign.anchor import PriorIndex
from ..._core.boxes.geometry import NO_OFFSET, area, put_four
from ..._core.math.arithmetic import ONE, ZERO
from ..._core.types import (
    AREA,
    FIELDS,
    HEIGHT,
    LANES,
    WIDTH,
    X1,
    X2,
    Y1,
    Y2,
    Array,
    NumPyArray,
    Real,
)
from ..runtime.buffers import flat
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, ranges
from ..runtime.simd import at_least, highest, replace_lanes
from ..runtime.simd_memory import gather_fours, store_flat
from .tiling import Cells, in_runs, tiles_of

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
    boxes: Array,
    blocks: Array,
    children: Array,
    summaries: Array,
    first: int,
    stop: int,
) -> None:
    """Tiles in any order. Blocks above them need the summaries of the level below."""
    for start, end in ranges(queue, stop - first):
        for block in range(first + start, first + end):
            _pack_block(
                flat(boxes), flat(blocks), flat(children), flat(summaries), block, first == 0
            )

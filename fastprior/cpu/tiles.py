"""Builds the tile index, which both back ends search.

Priors of one shape that lie together are cut into tiles of LANES. Each level above holds one
summary per block of the level below, so one vector of bounds rules out whole groups. Which priors
share a tile decides only how much is pruned, never a result.
"""

from collections.abc import Sequence

import numpy as np
from numba import prange

from .._core.arithmetic import ONE, ZERO, greater, lesser
from .._core.geometry import NO_OFFSET, area, four_at
from .._core.records import FIELDS, INT32, LANES, NONE, Array, Priors, Real
from .runtime.buffers import flat, new_buffer
from .runtime.helpers import helper, signed
from .runtime.launch import Kernel
from .tiling import Cells, in_runs, tiles_of

# A search scans the whole top level. Keeping it wide keeps shapes apart, and so bounds tight.
_TOP_ENTRIES = 8 * LANES
# Tiles, twigs (whose children are tiles) and the level above: the CUDA search starts there.
_LEAST_LEVELS = 3
_CACHE_LINE = 64
_INFINITY = np.float32(np.inf)


def build_index(boxes: Array, variances: Array, grids: Sequence[Cells] = ()) -> Priors:
    """`grids` say how the priors are laid out, if that is known."""
    tiles, runs = tiles_of(boxes, grids)
    levels, firsts = [tiles], [0, len(tiles)]
    while True:
        top = len(levels) + 1 >= _LEAST_LEVELS and len(levels[-1]) <= _TOP_ENTRIES
        parents, runs = in_runs(firsts[-2], [len(levels[-1])] if top else runs)
        levels.append(parents)
        firsts.append(firsts[-1] + len(parents))
        if top:
            break
    blocks = _aligned((firsts[-1], FIELDS, LANES), boxes.dtype)
    children = np.concatenate(levels, dtype=INT32)
    index = Priors(boxes, variances, blocks, children, np.array(firsts, np.int64))
    _pack(boxes, blocks, children, index.levels, work=blocks.size, types=boxes.dtype)
    return index


def _aligned(shape: tuple[int, int, int], dtype: np.dtype[np.floating]) -> Array:
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


@helper
def _pack_block(
    boxes: Array, blocks: Array, children: Array, summaries: Array, block: int, is_tile: bool
) -> None:
    """`summaries` has two rows of four for each block: the corners, then sides and area."""
    left = top = least = _INFINITY
    right = bottom = -_INFINITY
    widest = tallest = ZERO
    for lane in range(LANES):
        child, size = children[block * LANES + lane], ZERO
        x1 = y1 = x2 = y2 = width = height = ZERO
        if child >= 0 and is_tile:
            x1, y1, x2, y2 = four_at(boxes, child)
            width, height, size = x2 - x1, y2 - y1, area((x1, y1, x2, y2), NO_OFFSET)
        elif child >= 0:
            x1, y1, x2, y2 = four_at(summaries, 2 * child)
            width, height, size, _ = four_at(summaries, 2 * child + 1)
        if ZERO < size < _INFINITY:
            left, top = lesser(left, x1), lesser(top, y1)
            right, bottom = greater(right, x2), greater(bottom, y2)
            widest, tallest = greater(widest, width), greater(tallest, height)
            least = lesser(least, size)
        else:  # Unused, or without area. No sides and some area give 0, never 0 / 0.
            children[block * LANES + lane], size = NONE, ONE
            x1 = y1 = x2 = y2 = width = height = ZERO
        _put(blocks, block * FIELDS * LANES + lane, LANES, (x1, y1, x2, y2, width, height, size))
    _put(summaries, 8 * block, 1, (left, top, right, bottom, widest, tallest, least))


@helper
def _put(out: Array, start: int, step: int, fields: tuple[Real, ...]) -> None:
    for field in range(FIELDS):
        out[start + field * step] = fields[field]


@Kernel
def _pack(tasks: int, boxes: Array, blocks: Array, children: Array, levels: Array) -> None:
    summaries = new_buffer(8 * len(blocks), blocks)
    for level in range(len(levels) - 1):
        first = flat(levels)[level]
        for nth in prange(flat(levels)[level + 1] - first):
            block = first + signed(nth)
            _pack_block(flat(boxes), flat(blocks), flat(children), summaries, block, level == 0)

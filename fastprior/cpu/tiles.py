"""Builds the tile index, which both back ends search.

Priors are sorted by shape, then along a Hilbert curve, and cut into tiles of LANES. Each level
above holds one summary per block of the level below, so one vector of bounds rules out whole
groups. The order decides only how much is pruned, never a result.
"""

import numpy as np

from .._core.geometry import NO_OFFSET, area, box_at, four_at
from .._core.records import AREA, FIELDS, LANES, Array, Priors
from .blocks import summary
from .runtime.helpers import helper
from .runtime.launch import Kernel

# A search scans the whole top level. Keeping it wide keeps shapes apart, and so bounds tight.
_TOP_ENTRIES = 8 * LANES
# Tiles, twigs (whose children are tiles) and the level above: the CUDA search starts there.
_LEAST_LEVELS = 3
_POSITION_BITS = 16
_SHAPE_BITS = 10
_CACHE_LINE = 64


def build_index(boxes: Array, variances: Array) -> Priors:
    entries = np.empty((len(boxes), FIELDS), boxes.dtype)
    keys = np.empty(len(boxes), np.int64)
    _describe(boxes, entries, keys)
    members = np.argsort(keys, kind="stable")  # On grids, quicker than the default.
    if keys[members[0]] < 0:
        members = members[keys[members] >= 0]
    shapes = keys[members] >> 2 * _POSITION_BITS

    levels: list[tuple[Array, Array]] = []
    while True:
        top = len(levels) + 1 >= _LEAST_LEVELS and len(members) <= _TOP_ENTRIES
        starts = _block_starts(np.zeros_like(shapes) if top else shapes)
        blocks = np.empty((len(starts) - 1, FIELDS, LANES), boxes.dtype)
        children = np.empty((len(blocks), LANES), np.int32)
        summaries = np.empty((len(blocks), FIELDS), boxes.dtype)
        first_child = sum(len(below) for below, _ in levels[:-1])
        _pack(entries, members, starts, first_child, blocks, children, summaries)
        levels.append((blocks, children))
        if top:
            break
        entries, members, shapes = summaries, np.arange(len(blocks)), shapes[starts[:-1]]

    firsts = np.cumsum([0, *(len(blocks) for blocks, _ in levels)], dtype=np.int64)
    all_blocks = _aligned((int(firsts[-1]), FIELDS, LANES), boxes.dtype)
    np.concatenate([blocks for blocks, _ in levels], out=all_blocks)
    all_children = np.concatenate([children for _, children in levels])
    return Priors(boxes, variances, all_blocks, all_children, firsts)


def _aligned(shape: tuple[int, int, int], dtype: np.dtype[np.floating]) -> Array:
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def _block_starts(shapes: Array) -> Array:
    """Where blocks begin, then the end. Only shapes too rare to half fill a block share one."""
    runs = np.flatnonzero(np.diff(shapes, prepend=-1, append=-2))
    if len(shapes) == 0:
        return runs
    common = np.diff(runs) >= LANES // 2
    cuts = runs[np.concatenate([[True], common[:-1] | common[1:], [True]])]
    blocks = -(-np.diff(cuts) // LANES)
    nth = np.arange(blocks.sum()) - np.repeat(np.cumsum(blocks) - blocks, blocks)
    return np.append(np.repeat(cuts[:-1], blocks) + nth * LANES, len(shapes))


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
def _describe(tasks: int, boxes: Array, entries: Array, keys: Array) -> None:
    """Each prior's fields and sort key. Priors without area get key -1 and stay out."""
    flat, low, high = boxes.reshape(-1), np.inf, -np.inf
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, prior)
        low, high = min(low, x1 + x2, y1 + y2), max(high, x1 + x2, y1 + y2)
    scale = ((1 << _POSITION_BITS) - 1) / max(high - low, 1e-30)
    for prior in range(len(boxes)):
        x1, y1, x2, y2 = box_at(boxes, prior)
        fields = x1, y1, x2, y2, x2 - x1, y2 - y1, area((x1, y1, x2, y2), NO_OFFSET)
        for field in range(FIELDS):
            entries[prior, field] = fields[field]
    for prior in range(len(boxes)):  # A loop of its own, which vectorises.
        x1, y1, x2, y2 = four_at(flat, prior)
        shape = hilbert(_quarter_octave(x2 - x1), _quarter_octave(y2 - y1), _SHAPE_BITS)
        x, y = np.int32((x1 + x2 - low) * scale), np.int32((y1 + y2 - low) * scale)
        key = shape << 2 * _POSITION_BITS | hilbert(int(x), int(y), _POSITION_BITS)
        keys[prior] = key if area((x1, y1, x2, y2), NO_OFFSET) > 0 else -1


@Kernel
def _pack(
    tasks: int,
    entries: Array,
    members: Array,
    starts: Array,
    first_child: int,
    blocks: Array,
    children: Array,
    summaries: Array,
) -> None:
    for block in range(len(blocks)):
        count = starts[block + 1] - starts[block]
        for lane in range(LANES):
            if lane < count:
                member = members[starts[block] + lane]
                children[block, lane] = first_child + member
                for field in range(FIELDS):
                    blocks[block, field, lane] = entries[member, field]
            else:
                # No sides and some area: the IoU and the bound are 0, never 0 / 0.
                children[block, lane] = -1
                for field in range(FIELDS):
                    blocks[block, field, lane] = 1 if field == AREA else 0
        for field in range(FIELDS):
            summaries[block, field] = summary(blocks, block, field, count)

"""Soft-NMS, pruned by position.

Nearby boxes share a block. A box that is taken meets only the blocks whose hulls it touches, and
the next best is found among the blocks' best scores. Each class has a run of its own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, area, box_at
from ..._core.math.arithmetic import ZERO, greater, lesser
from ..._core.postprocess.soft_nms import GONE, Decay, decayed, first_score
from ..._core.types import FIELDS, LANES, NONE, Array, NumPyArray
from ..index.blocks import clear_lane, lanes_touching, put_lane, tile_ious
from ..runtime.bits import lowest_bit
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import helper
from ..runtime.launch import Kernel
from ..runtime.simd import at_least, highest, lane_of
from ..runtime.simd_memory import load_flat
from ..select.sort import Sorter, by_class, descending_key, new_sorter, sort_items


class _Layout(NamedTuple):
    groups: int  # of LANES blocks
    blocks: Array
    scores: Array  # for each slot
    hulls: Array  # a lane for each block
    tops: Array  # each block's best score


def nms_soft(decay: Decay) -> tuple[NumPyArray, NumPyArray]:
    """The rows that are taken, best first, and their scores at that time."""
    size = len(decay.boxes)
    members, offsets = by_class(decay.classes, size)
    rows, scores = np.empty(size, np.int64), np.empty_like(decay.scores)
    listed = np.arange(size) if members is None else members
    count = _soft_nms(decay, listed, offsets, rows, scores, types=decay.boxes.dtype)
    # A class's scores never rise, and its ties go by row, so one sort merges the classes.
    order: Any = slice(count) if members is None else np.lexsort((rows[:count], -scores[:count]))
    return rows[order], scores[order]


@helper
def _order(decay: Decay, members: Array, size: int, sorter: Sorter) -> int:
    """Put the rows that take part in bands from top to bottom, each from side to side."""
    boxes, count = decay.boxes, 0
    for i in range(size):
        sorter.items[count] = row = members[i]
        count += first_score(decay, box_at(boxes, row), decay.scores[row]) >= 0
    band = LANES * (1 + int(math.sqrt(count // LANES)))
    for axis in range(1, -1, -1):
        for i in range(count):
            row = sorter.items[i]
            position = descending_key(np.float32(boxes[row, axis] + boxes[row, axis + 2])) >> 10
            sorter.keys[row] = position + (0 if axis else i // band << 23)
        sort_items(sorter, count)
    return count


@helper
def _lay_out(decay: Decay, rows: Array, count: int, layout: _Layout) -> None:
    for block in range(layout.groups * LANES):
        x1, y1, x2, y2, top = math.inf, math.inf, -math.inf, -math.inf, -1.0
        for slot in range(block * LANES, (block + 1) * LANES):
            if slot >= count:
                clear_lane(layout.blocks, slot)
                layout.scores[slot] = GONE
                continue
            box, layout.scores[slot] = box_at(decay.boxes, rows[slot]), decay.scores[rows[slot]]
            put_lane(layout.blocks, slot, box, area(box, NO_OFFSET))
            x1, y1, top = lesser(x1, box[0]), lesser(y1, box[1]), greater(top, layout.scores[slot])
            x2, y2 = greater(x2, box[2]), greater(y2, box[3])
        put_lane(layout.hulls, block, (x1, y1, x2, y2), 0.0)
        layout.tops[block] = top


@helper
def _best_slot(rows: Array, layout: _Layout) -> int:
    tops = load_flat(layout.tops, 0)
    for start in range(LANES, layout.groups * LANES, LANES):
        tops = greater(load_flat(layout.tops, start), tops)
    top, best = highest(tops), NONE
    for start in range(0, layout.groups * LANES if top >= 0 else 0, LANES):
        blocks = at_least(load_flat(layout.tops, start), top)
        while blocks:
            first = (start + lowest_bit(blocks)) * LANES
            blocks &= blocks - 1
            lanes = at_least(load_flat(layout.scores, first), top)
            while lanes:
                slot = first + lowest_bit(lanes)
                lanes &= lanes - 1
                best = slot if best == NONE or rows[slot] < rows[best] else best
    return best


@helper
def _lower_scores(decay: Decay, best: int, layout: _Layout) -> None:
    box = box_at(decay.boxes, best)
    for group in range(layout.groups):
        blocks = lanes_touching(layout.hulls, group, box)
        while blocks:
            block = group * LANES + lowest_bit(blocks)
            blocks &= blocks - 1
            ious, first = tile_ious(layout.blocks, block, box), block * LANES
            lanes = at_least(ious, decay.least_iou) & at_least(
                load_flat(layout.scores, first), ZERO
            )
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                slot, overlap = first + lane, lane_of(ious, lane)
                layout.scores[slot] = decayed(decay, layout.scores[slot], overlap)
            layout.tops[block] = highest(load_flat(layout.scores, first))


@helper
def _take_all(
    decay: Decay, rows: Array, layout: _Layout, taken: Array, scores: Array, count: int
) -> int:
    """After the `count` that are taken already. Returns their new number."""
    while True:
        slot = _best_slot(rows, layout)
        if slot == NONE:
            return count
        taken[count], scores[count], layout.scores[slot] = rows[slot], layout.scores[slot], GONE
        layout.tops[slot // LANES] = highest(load_flat(layout.scores, slot // LANES * LANES))
        _lower_scores(decay, rows[slot], layout)
        count += 1


@Kernel
def _soft_nms(decay: Decay, members: Array, offsets: Array, taken: Array, scores: Array) -> int:
    most, sorter, count = len(taken) // LANES**2 + 1, new_sorter(len(taken)), 0
    blocks, live = new_buffer(most * FIELDS * LANES**2, scores), new_buffer(most * LANES**2, scores)
    hulls, tops = new_buffer(most * FIELDS * LANES, scores), new_buffer(most * LANES, scores)
    for nth in range(len(offsets) - 1):
        first, stop = flat(offsets)[nth], flat(offsets)[nth + 1]
        size = _order(decay, part(members, first), stop - first, sorter)
        layout = _Layout(size // LANES**2 + 1, blocks, live, hulls, tops)
        _lay_out(decay, sorter.items, size, layout)
        count = _take_all(decay, sorter.items, layout, flat(taken), flat(scores), count)
    return count

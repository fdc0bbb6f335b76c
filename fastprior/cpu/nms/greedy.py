"""Non-maximum suppression, from the best box down, in rounds that each sort only the next few.

A box is tested against the kept ones. Where those are few and suppress much, as around a
detector's objects, they strike out the rest unsorted. Where they are many, a grid takes over.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, area, box_at, has_nan
from ..._core.math.arithmetic import ZERO, greater, lesser
from ..._core.types import FIELDS, INT64, LANES, NONE, Array, Box, NumPyArray, Real
from ..index.blocks import clear_lane, get_lane, lanes_reaching, positive_ious, put_lane
from ..runtime.bits import count_bits, unsigned
from ..runtime.buffers import flat, new_buffer
from ..runtime.compile import helper
from ..runtime.launch import Kernel, read_only
from ..runtime.simd import ALL_LANES, at_least, spread, where_set
from ..runtime.simd_memory import equal_lanes, load_boxes
from ..select.top_k import Candidates, TopK, new_top_k, next_best, nth_best
from .grid import kept_rows

_LEAST_ROUND, _FIRST_ROUND = 16, 128
_MOST_HELD = 1024
# What the grid spends on a box, and what a round does, in the time of one IoU in a vector.
_GRID_COST, _ROUND_COST = 160, 100


class _Held(NamedTuple):
    """The kept boxes that the rest have yet to meet."""

    blocks: Array
    classes: Array


def nms_greedy(
    boxes: NumPyArray, scores: NumPyArray, classes: NumPyArray, floor: Real, most: int
) -> NumPyArray:
    """The best `most` kept rows. An IoU of `floor` or more suppresses. `classes` may be empty."""
    return _run(_nms, boxes, scores, classes, floor, most)


def _run(
    kernel: Callable[..., Any],
    boxes: NumPyArray,
    scores: NumPyArray,
    classes: NumPyArray,
    floor: Real,
    most: int,
) -> NumPyArray:
    rows = np.empty(len(boxes), INT64)
    count, settled = kernel(boxes, scores, classes, floor, most, rows)
    if settled == count:
        return rows[:count]
    rest = kept_rows(boxes, rows[settled:count], classes, floor, most - settled)
    return (np.concatenate((rows[:settled], rest)) if settled else rest)[:most]


def bind_nms(
    box_type: Any, score_type: Any, floor: Real
) -> Callable[[NumPyArray, NumPyArray, int], NumPyArray]:
    """`nms` without classes or any check, for contiguous arrays of these dtypes."""
    empty = np.empty((0, 4), box_type), np.empty(0, score_type), np.empty(0, INT64)
    boxes, scores, classes = map(read_only, empty)
    kernel = _nms.entry((boxes, scores, classes, floor, 0, empty[2]))
    return lambda boxes, scores, most: _run(kernel, boxes, scores, classes, floor, most)


@helper
def _area(box: Box) -> Real:
    """An inverted box overlaps nothing, whatever its area is taken to be."""
    return greater(ZERO, area(box, NO_OFFSET))


@helper
def _is_suppressed(
    held: _Held, count: int, box: Box, classes: Array, row: int, floor: Real
) -> bool:
    for block in range((count + LANES - 1) // LANES):
        mask = lanes_reaching(held.blocks, block, box, _area(box), floor)
        if mask and (
            not len(classes) or mask & equal_lanes(held.classes, block * LANES, flat(classes)[row])
        ):
            return True
    return False


@helper
def _strike(
    held: _Held, count: int, boxes: Array, classes: Array, floor: Real, alive: Array
) -> int:
    """Clear the bits of the boxes that the held ones suppress. Returns how many bits are left."""
    left = 0
    for vector in range((len(boxes) + LANES - 1) // LANES):
        first = min(vector * LANES, len(boxes) - LANES)  # The last one overlaps.
        others = load_boxes(boxes, first)
        areas, worst = _area(others), spread(ZERO, boxes)
        for slot in range(count):
            box, box_area = get_lane(held.blocks, slot)
            ious = positive_ious(box, box_area, others, areas)
            if len(classes):
                ious = where_set(equal_lanes(classes, first, held.classes[slot]), ious, ZERO)
            worst = greater(ious, worst)
        alive[vector] &= ~at_least(worst, floor) >> vector * LANES - first
        left += count_bits(alive[vector])
    return left


@helper
def _walk(
    boxes: Array,
    source: Candidates,
    classes: Array,
    floor: Real,
    most: int,
    pool: TopK,
    held: _Held,
    rows: Array,
) -> tuple[int, int]:
    """Fill `rows`, best first. Returns their number, and how many of the first are settled."""
    kept = holding = 0
    after, left, gives_up = NONE, len(boxes), False
    wanted = (
        max(most + most // 2, _LEAST_ROUND) if most < min(left, _MOST_HELD // 2) else _FIRST_ROUND
    )
    while True:
        count, is_last = next_best(source, after, len(boxes) if gives_up else wanted, pool)
        if gives_up:
            for i in range(count):
                rows[kept + i] = nth_best(pool, i)
            return kept + count, kept - holding
        before = kept
        for i in range(count):
            after = nth_best(pool, i)
            box = box_at(boxes, unsigned(after))
            if _is_suppressed(held, holding, box, classes, after, floor) or has_nan(box):
                continue
            for lane in range(0 if holding % LANES else LANES):
                clear_lane(held.blocks, holding + lane)
            put_lane(held.blocks, holding, box, _area(box))
            held.classes[holding], rows[kept] = flat(classes)[after] if len(classes) else 0, after
            kept, holding = kept + 1, holding + 1
            if kept == most or holding == _MOST_HELD:
                break
        gives_up = holding == _MOST_HELD
        if kept == most or (is_last and not gives_up):
            return kept, kept
        # The rest are taken to be like this round. That decides the time, never the result.
        share, left, wanted = (kept - before + 1) / (count + 1), left - count, 4 * wanted
        ahead = lesser(2 * (most - kept) / share, float(left))
        if holding * len(boxes) < 2 * ahead * (1 - share) * _ROUND_COST and not gives_up:
            left, holding = _strike(held, holding, boxes, classes, floor, source.masks), 0
        else:
            gives_up |= ahead * (holding + ahead * share / 2) > (left + _FIRST_ROUND) * _GRID_COST


@Kernel
def _nms(
    boxes: Array, scores: Array, classes: Array, floor: Real, most: int, rows: Array
) -> tuple[int, int]:
    count, vectors = len(boxes), len(boxes) // LANES + 1
    slots, alive = min(count, _MOST_HELD) + LANES, new_buffer(vectors, np.int32)
    held = _Held(new_buffer(slots * FIELDS, boxes), new_buffer(slots, np.int64))
    for vector in range(vectors):
        alive[vector] = ALL_LANES
    source = Candidates(flat(scores), count, -math.inf, alive, 1)
    return _walk(boxes, source, classes, floor, most, new_top_k(count), held, flat(rows))

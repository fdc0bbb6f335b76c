"""Non-maximum suppression: greedy, by any metric, and soft."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arithmetic import ZERO, greater, lesser
from .._core.boxes import NO_OFFSET, area, box_at, four_at, has_nan, put_four
from .._core.overlaps import (
    SHAPE_FIELDS,
    Shape,
    SuppressArgs,
    can_overlap,
    hull_of,
    image_of,
    row_shape,
)
from .._core.suppression import GONE, Decay, decayed, first_score
from .._core.types import (
    FIELDS,
    INT64,
    LANES,
    NONE,
    Array,
    Box,
    Int64s,
    NumPyArray,
    OtherReals,
    Real,
    RealRows,
    Reals,
)
from .index.blocks import (
    clear_lane,
    get_lane,
    lanes_reaching,
    lanes_touching,
    positive_ious,
    put_lane,
    tile_ious,
)
from .overlaps import RUN, RUN_SIZE, HullIndex, hull_index, listed_overlaps, touching
from .runtime.buffers import count_bits, flat, lowest_bit, new_buffer, part, prefetch, unsigned
from .runtime.compile import allocator, helper
from .runtime.launch import Kernel
from .runtime.simd import (
    ALL_LANES,
    at_least,
    equal_lanes,
    highest,
    lane_of,
    load_boxes,
    load_flat,
    spread,
    where_set,
)
from .select import (
    Candidates,
    Sorter,
    TopK,
    by_class,
    descending_key,
    new_sorter,
    new_top_k,
    next_best,
    nth_best,
    sort_items,
)
from .suppression_grid import kept_rows

# The boxes that a walk over candidates has kept: for each class, a chain of blocks.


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


# Non-maximum suppression, from the best box down, in rounds that each sort only the next few.
#
# A box is tested against the kept ones. Where those are few and suppress much, as around a
# detector's objects, they strike out the rest unsorted. Where they are many, a grid takes over.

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
    boxes, scores, classes = empty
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
    boxes: RealRows, scores: OtherReals, classes: Int64s, floor: Real, most: int, rows: Int64s
) -> tuple[int, int]:
    count, vectors = len(boxes), len(boxes) // LANES + 1
    slots, alive = min(count, _MOST_HELD) + LANES, new_buffer(vectors, np.int32)
    held = _Held(new_buffer(slots * FIELDS, boxes), new_buffer(slots, np.int64))
    for vector in range(vectors):
        alive[vector] = ALL_LANES
    source = Candidates(flat(scores), count, -math.inf, alive, 1)
    return _walk(boxes, source, classes, floor, most, new_top_k(count), held, flat(rows))


# NMS by any metric. A kept box meets the boxes whose hulls it touches, and takes them out.

_AHEAD = 4


class _Scratch(NamedTuple):
    offsets: Array  # of each class's slots
    slots: Array  # of each row
    queue: Array
    rivals: Array
    values: Array
    run: Array


def nms_by_metric(job: SuppressArgs) -> NumPyArray:
    """The kept rows, best first."""
    members, offsets = by_class(job.classes, len(job.scores))
    kept = np.empty(len(job.scores), INT64)
    index = hull_index(np.asarray(job.shapes), offsets, members)
    return kept[: _suppress(job, index, offsets, kept, types=(job.shapes.dtype, job.scores.dtype))]


def nms_merge(job: SuppressArgs, kept: Array, hulls: Array) -> None:
    """`nms_by_metric` has filled `job.group`."""
    _merge(job.shapes, job.group, kept, hulls, types=hulls.dtype)


@helper
def _take(job: SuppressArgs, index: HullIndex, scratch: _Scratch, row: int, group: int) -> None:
    slot, flat(job.group)[row] = scratch.slots[row], group
    flat(index.gone)[slot // LANES] |= 1 << (slot & LANES - 1)


@helper
def _fetch(job: SuppressArgs, index: HullIndex, scratch: _Scratch, soon: int, later: int) -> None:
    """Score order jumps about in memory, so what two coming rows will need is fetched now."""
    prefetch(job.shapes, later * SHAPE_FIELDS)
    prefetch(job.group, later)
    prefetch(scratch.slots, later)
    leaf = scratch.slots[soon] // LANES
    prefetch(index.rows, leaf * LANES)
    for block in (leaf, (len(job.scores) + LANES - 1) // LANES + leaf // LANES):
        for field in range(FIELDS):
            prefetch(index.blocks, (block * FIELDS + field) * LANES)


@helper
def _strike_touching(
    job: SuppressArgs, index: HullIndex, scratch: _Scratch, row: int, shape: Shape
) -> None:
    rivals, offsets = scratch.rivals, scratch.offsets
    own = image_of(offsets, scratch.slots[row])
    listed = touching(index, job, shape, offsets[own], offsets[own + 1], scratch.queue, rivals)
    for i in range(listed):
        rivals[i] = flat(index.rows)[rivals[i]]
    for first in range(0, listed, RUN):
        rows, size = part(rivals, first), min(RUN, listed - first)
        listed_overlaps(
            job.metric, shape, flat(job.shapes), rows, size, scratch.run, scratch.values
        )
        for i in range(size):
            if scratch.values[i] >= job.floor:
                _take(job, index, scratch, rows[i], flat(job.group)[row])


@Kernel
def _suppress(job: SuppressArgs, index: HullIndex, offsets: Int64s, kept: Int64s) -> int:
    count, sorter, ranked, total = len(job.scores), new_sorter(len(job.scores)), 0, 0
    scratch = _Scratch(
        offsets,
        new_buffer(count, np.int32),
        new_buffer(len(index.blocks) + LANES, np.int32),
        new_buffer(count + LANES, np.int32),
        new_buffer(RUN, job.shapes),
        new_buffer(RUN_SIZE, job.shapes),
    )
    for slot in range(count):
        scratch.slots[flat(index.rows)[slot]] = slot
    for row in range(count):
        score, flat(job.group)[row] = flat(job.scores)[row], NONE
        if score != score or has_nan(row_shape(flat(job.shapes), row).hull):
            _take(job, index, scratch, row, NONE)
        else:
            sorter.items[ranked], sorter.keys[row], ranked = row, descending_key(score), ranked + 1
    sort_items(sorter, ranked)
    for nth in range(ranked):
        row, last = sorter.items[nth], ranked - 1
        soon, later = min(nth + _AHEAD, last), min(nth + 2 * _AHEAD, last)
        _fetch(job, index, scratch, sorter.items[soon], sorter.items[later])
        if flat(job.group)[row] == NONE and total < job.most:
            _take(job, index, scratch, row, total)
            flat(kept)[total], total, shape = row, total + 1, row_shape(flat(job.shapes), row)
            if can_overlap(shape):
                _strike_touching(job, index, scratch, row, shape)
    return total


@Kernel
def _merge(shapes: Reals, group: Int64s, kept: Int64s, hulls: RealRows) -> None:
    for nth in range(len(kept)):
        put_four(flat(hulls), nth, row_shape(flat(shapes), kept[nth]).hull)
    for row in range(len(group)):
        if group[row] != NONE:
            own, box = four_at(flat(hulls), group[row]), row_shape(flat(shapes), row).hull
            put_four(flat(hulls), group[row], hull_of(own, box))


# Soft-NMS, pruned by position.
#
# Nearby boxes share a block. A box that is taken meets only the blocks whose hulls it touches, and
# the next best is found among the blocks' best scores. Each class has a run of its own.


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
def _soft_nms(decay: Decay, members: Int64s, offsets: Int64s, taken: Int64s, scores: Reals) -> int:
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

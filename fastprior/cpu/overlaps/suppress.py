"""NMS by any metric. A kept box meets the boxes whose hulls it touches, and takes them out."""

from typing import NamedTuple

import numpy as np

from ..._core.boxes.geometry import four_at, has_nan, put_four
from ..._core.boxes.metrics import SHAPE_FIELDS, Shape, can_overlap, hull_of, row_shape
from ..._core.boxes.records import SuppressArgs, image_of
from ..._core.types import FIELDS, INT64, LANES, NONE, Array, NumPyArray
from ..runtime.buffers import flat, new_buffer, part, prefetch
from ..runtime.compile import helper
from ..runtime.launch import Kernel
from ..select.sort import by_class, descending_key, new_sorter, sort_items
from .runs import RUN, RUN_SIZE, listed_overlaps
from .search import STACK, HullIndex, hull_index, touching

_AHEAD = 4


class _Scratch(NamedTuple):
    offsets: Array  # of each class's slots
    slots: Array  # of each row
    stack: Array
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
def _strike(job: SuppressArgs, index: HullIndex, scratch: _Scratch, row: int, shape: Shape) -> None:
    rivals, offsets = scratch.rivals, scratch.offsets
    own = image_of(offsets, scratch.slots[row])
    listed = touching(index, job, shape, offsets[own], offsets[own + 1], scratch.stack, rivals)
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
def _suppress(job: SuppressArgs, index: HullIndex, offsets: Array, kept: Array) -> int:
    count, sorter, ranked, total = len(job.scores), new_sorter(len(job.scores)), 0, 0
    scratch = _Scratch(
        offsets,
        new_buffer(count, np.int32),
        new_buffer(STACK, np.int64),
        new_buffer(count, np.int32),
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
                _strike(job, index, scratch, row, shape)
    return total


@Kernel
def _merge(shapes: Array, group: Array, kept: Array, hulls: Array) -> None:
    for nth in range(len(kept)):
        put_four(flat(hulls), nth, row_shape(flat(shapes), kept[nth]).hull)
    for row in range(len(group)):
        if group[row] != NONE:
            own, box = four_at(flat(hulls), group[row]), row_shape(flat(shapes), row).hull
            put_four(flat(hulls), group[row], hull_of(own, box))

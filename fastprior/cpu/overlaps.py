"""Overlaps by any metric: as a matrix, and as the pairs above a threshold."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._core import overlaps as metrics
from .._core.arithmetic import HALF, ONE, ZERO, greater, lesser, mul
from .._core.boxes import NO_OFFSET, overlap_sides, put_four
from .._core.overlaps import (
    PROBIOU,
    ROTATED_IOU,
    SHAPE_FIELDS,
    UNION,
    MatrixArgs,
    Metric,
    PairRows,
    SearchArgs,
    Shape,
    can_overlap,
    candidates_of,
    may_pair,
    put_shape,
    row_shape,
    shape_at,
    sort_pairs,
)
from .._core.types import (
    AREA,
    FIELDS,
    INT64,
    LANES,
    Array,
    Box,
    Int32s,
    Int64s,
    NumPyArray,
    Real,
    RealBlocks,
    RealRows,
    Reals,
)
from .index.blocks import block_corners, lanes_touching, put_lane
from .index.tree import Tree, plant, tree_order
from .runtime.buffers import flat, new_buffer, part
from .runtime.compile import allocator, helper
from .runtime.launch import Kernel, ParallelKernel
from .runtime.pool import Queue, items, ranges
from .runtime.simd import append_lanes, at_least, first_lanes, load

# One shape against a run of others, which lie field by field so that the metric vectorises.

RUN = 512
STEP = RUN + LANES  # The padding keeps the fields out of each other's cache sets.
RUN_SIZE = SHAPE_FIELDS * STEP
_VECTOR = 8


@helper
def _loop(formula: int, metric: Metric, shape: Shape, run: Array, count: int, out: Array) -> None:
    for i in range(count):
        out[i] = metrics.overlap(formula, metric, shape, shape_at(run, i, STEP))


@allocator
def overlaps(metric: Metric, shape: Shape, run: Array, count: int, out: Array) -> None:
    if metric.formula == metrics.IOU:
        _loop(metrics.IOU, metric, shape, run, count, out)
    elif metric.formula == metrics.GIOU:
        _loop(metrics.GIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.DIOU:
        _loop(metrics.DIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.CIOU:
        _loop(metrics.CIOU, metric, shape, run, count, out)
    elif metric.formula == metrics.ROTATED_IOU:
        _loop(metrics.ROTATED_IOU, metric, shape, run, count, out)
    else:
        _loop(metrics.PROBIOU, metric, shape, run, count, out)


@helper
def listed_overlaps(
    metric: Metric, shape: Shape, table: Array, rows: Array, count: int, run: Array, out: Array
) -> None:
    """With `count` rows of a table, up to RUN. The last vector is padded with what lies there."""
    for i in range(count):
        put_shape(run, i, STEP, row_shape(table, rows[i]))
    if count:
        overlaps(metric, shape, run, (count + _VECTOR - 1) & -_VECTOR, out)


# Shapes, and their overlaps: every one with every other, or row by row.

_BAND = 64  # rows that share the laying out of a run
_EVERYWHERE = -math.inf, -math.inf, math.inf, math.inf


def overlap_matrix(job: MatrixArgs, out: Array) -> None:
    cost = 8 if job.metric.formula >= ROTATED_IOU else 2
    _matrix(job, out, work=cost * out.size, types=out.dtype)


@helper
def _list_touching(hulls: Array, count: int, hull: Box, first: int, rows: Array) -> int:
    listed = 0
    for start in range(0, count, LANES):
        mask = lanes_touching(hulls, start // LANES, hull) & first_lanes(count - start)
        listed = append_lanes(rows, listed, mask, first + start)
    return listed


@ParallelKernel
def _matrix(queue: Queue, job: MatrixArgs, out: Reals) -> None:
    """Where few rotated boxes' hulls touch, only those are computed."""
    run, few, values = new_buffer(RUN_SIZE, out), new_buffer(RUN_SIZE, out), new_buffer(RUN, out)
    hulls, listed = new_buffer(RUN * FIELDS, out), new_buffer(RUN + LANES, np.int32)
    strips, bands = (job.columns + RUN - 1) // RUN, (job.rows + _BAND - 1) // _BAND
    for item in items(queue, job.images * bands * strips):
        image, top = item // strips // bands, item // strips % bands * _BAND
        left = item % strips * RUN
        count = min(RUN, job.columns - left)
        table = part(job.second, (image * job.second_step + left) * SHAPE_FIELDS)
        for i in range(count):
            shape = row_shape(table, i)
            put_shape(run, i, STEP, shape)
            put_lane(hulls, i, shape.hull, ZERO)
            if not can_overlap(shape):  # Its overlap may be NaN, or 0 / 0.
                put_lane(hulls, i, _EVERYWHERE, ZERO)
        for row in range(top, min(top + _BAND, job.rows)):
            shape, found = row_shape(flat(job.first), image * job.first_step + row), count
            line = part(out, (image * job.rows + row) * job.columns + left)
            if job.metric.formula >= ROTATED_IOU and can_overlap(shape):
                found = _list_touching(hulls, count, shape.hull, 0, listed)
            if 2 * found > count:
                overlaps(job.metric, shape, run, count, line)
                continue
            listed_overlaps(job.metric, shape, table, listed, found, few, values)
            for i in range(count):
                line[i] = ZERO
            for i in range(found):
                line[listed[i]] = values[i]


# Finds the shapes whose hulls touch a hull, through the tree of `cpu/index`.
#
# One tree holds all images or classes, one after the other, and a search keeps to its own's slots.

_LANE_BITS = 4
_SAMPLES, _ALIKE, _SLACK = 33, 8, np.float32(0.99)
_NOWHERE = math.inf, math.inf, -math.inf, -math.inf


class HullIndex(NamedTuple):
    blocks: RealBlocks
    rows: Int32s  # of each slot
    gone: Int32s  # as in a Tree
    starts: Int64s  # each level's first block, from the leaves up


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
def _hulls(table: Reals, hulls: RealRows, stand_ins: RealRows) -> None:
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
def _plant(tree: Tree, hulls: RealRows, rows: Int32s, table: Reals) -> None:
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
    index: HullIndex, job: Any, shape: Shape, start: int, stop: int, queue: Array, slots: Array
) -> int:
    """List the slots from `start` to `stop` that may reach the job's floor, and count them.

    It goes breadth first, so that neighbouring steps are independent, and none branches on a test.
    """
    queue[0], head, tail, found = 0, 0, int(start < stop), 0
    for level in range(len(index.starts) - 1, -1, -1):
        level_end, shift = tail, level * _LANE_BITS
        while head < level_end:
            block, first = flat(index.starts)[level] + queue[head], queue[head] * LANES
            mask = lanes_touching(index.blocks, block, shape.hull) & ~flat(index.gone)[block]
            mask &= first_lanes(((stop - 1) >> shift) - first + 1)
            mask &= ~first_lanes(max((start >> shift) - first, 0))
            if level:
                tail = append_lanes(queue, tail, mask, first)
            else:
                mask &= _may_reach(index.blocks, block, job.metric, shape, job.floor)
                found = append_lanes(slots, found, mask, first)
            head += 1
    return found


# The pairs above a threshold. They are counted and then written, so memory follows the result.

_FEW = 8  # The count keeps the pairs of a box that has no more, to spare a second search.
_ROW_WORK, _SAMPLED_ROWS = 200, 256


class Counted(NamedTuple):
    starts: NumPyArray  # of each searched box's pairs, then their total
    few: PairRows


class _Scratch(NamedTuple):
    queue: Array
    seconds: Array
    overlaps: Array
    run: Array


def pairs_index(job: SearchArgs) -> HullIndex:
    return hull_index(np.asarray(job.second), np.asarray(job.second_offsets))


def pairs_count(job: SearchArgs, index: HullIndex) -> tuple[int, Counted]:
    starts, dtype, size = np.zeros(job.rows + 1, INT64), job.first.dtype, job.rows * _FEW
    few = PairRows(starts, starts, np.empty(size, INT64), np.empty(size, dtype))
    _search(job, index, starts, few, few, False, work=job.rows * _ROW_WORK, types=job.first.dtype)
    np.cumsum(starts, out=starts)
    return int(starts[-1]), Counted(starts, few)


def pairs_at_least(job: SearchArgs, index: HullIndex) -> int:
    """A low estimate: half of what a sample suggests, without its busiest eighth."""
    step = -(-job.rows // _SAMPLED_ROWS)
    starts = pairs_count(job._replace(rows=job.rows // step, step=step), index)[1].starts
    return int(np.sort(np.diff(starts))[: -_SAMPLED_ROWS // 8].sum()) * step // 2


def pairs_write(job: SearchArgs, index: HullIndex, counted: Counted, out: PairRows) -> None:
    work = _FEW * (job.rows + len(out.first))
    _search(job, index, *counted, out, True, work=work, types=job.first.dtype)
    out.offsets[:] = counted.starts[np.asarray(job.first_offsets)]


@helper
def _find(job: SearchArgs, index: HullIndex, row: int, scratch: _Scratch) -> int:
    """Leaves one box's pairs in the scratch, in no order."""
    shape, (queue, seconds, values, run) = row_shape(flat(job.first), row), scratch
    start, stop = candidates_of(job, row)
    found = touching(
        index, job, shape, start, stop if can_overlap(shape) else start, queue, seconds
    )
    listed = count = 0
    for i in range(found):
        seconds[listed] = second = flat(index.rows)[seconds[i]]
        listed += may_pair(job, row, second)
    for first in range(0, listed, RUN):
        rows, size = part(seconds, first), min(RUN, listed - first)
        listed_overlaps(job.metric, shape, flat(job.second), rows, size, run, part(values, first))
    for i in range(listed):
        seconds[count], values[count] = seconds[i], values[i]
        count += values[i] >= job.floor
    return count


@ParallelKernel
def _search(
    queue: Queue,
    job: SearchArgs,
    index: HullIndex,
    starts: Int64s,
    few: PairRows,
    out: PairRows,
    writes: bool,
) -> None:
    most = len(job.second) // SHAPE_FIELDS + RUN
    scratch = _Scratch(
        new_buffer(len(index.blocks) + LANES, np.int32),
        new_buffer(most, np.int32),
        new_buffer(most, job.first),
        new_buffer(RUN_SIZE, job.first),
    )
    for start, stop in ranges(queue, job.rows):
        for nth in range(start, stop):
            at, seconds, values = nth * _FEW, scratch.seconds, scratch.overlaps
            count = flat(starts)[nth + 1] - flat(starts)[nth] if writes else 0
            if writes and count <= _FEW:
                for i in range(count):
                    seconds[i], values[i] = flat(few.second)[at + i], flat(few.overlap)[at + i]
            else:
                count = _find(job, index, nth * job.step, scratch)
            if writes:
                sort_pairs(seconds, values, 0, count)
                at = flat(starts)[nth]
                for i in range(count):
                    flat(out.first)[at + i] = nth
            else:
                flat(starts)[nth + 1] = count
            for i in range(count if writes or count <= _FEW else 0):
                flat(out.second)[at + i], flat(out.overlap)[at + i] = seconds[i], values[i]

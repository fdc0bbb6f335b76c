"""Overlaps by any metric: as a matrix, and as the pairs above a threshold."""

import math
from typing import NamedTuple

import numpy as np

from .._core.arithmetic import HALF, ZERO, greater, lesser, mul
from .._core.boxes import four_at, put_four
from .._core.elementary import bits_of, from_bits
from .._core.overlaps import (
    ROTATED_IOU,
    SHAPE_FIELDS,
    MatrixArgs,
    PairRows,
    SearchArgs,
    can_overlap,
    candidates_of,
    hull_of,
    hulls_touch,
    image_of,
    may_pair,
    overlap,
    row_shape,
    sort_pairs,
)
from .._core.types import INT64, Array, Real
from .boxes import offsets_from_counts
from .runtime.blocks import each_in_grid, split
from .runtime.driver import View
from .runtime.language import device, int64, kernel, steps
from .runtime.launcher import Launcher, blocks_for
from .select import ranked_rows

# Shapes, and their overlaps: every one with every other, or row by row.

_ROWS = 16  # that a thread computes against its column


def overlap_matrix(launcher: Launcher, job: MatrixArgs, out: Array) -> None:
    bands = blocks_for(job.rows, _ROWS)
    launcher.launch(_matrix, blocks_for(job.images * bands * job.columns), job, bands, out)


@kernel()
def _matrix(job: MatrixArgs, bands: int, out: Array) -> None:
    metric = job.metric
    for task in each_in_grid(job.images * bands * job.columns):
        line, column = split(task, job.columns)
        image, band = split(line, bands)
        b = row_shape(job.second, image * job.second_step + column)
        may_skip = (metric.formula >= ROTATED_IOU) & can_overlap(b)
        for row in steps(band * _ROWS, min((band + 1) * _ROWS, job.rows), 1):
            a, at = row_shape(job.first, image * job.first_step + row), image * job.rows + row
            misses = may_skip and can_overlap(a) and not hulls_touch(a.hull, b.hull)
            out[at * job.columns + column] = (
                ZERO if misses else overlap(metric.formula, metric, a, b)
            )


# The pairs above a threshold, through a bounding-volume hierarchy that is built on the device.
#
# The second boxes are sorted by image, by size and along a Z-order curve. Node n of a level holds
# nodes 8n to 8n + 7 of the one below, so a thread walks the tree without a stack.

_FAN_BITS, _SIZE_BITS, _MOST_POSITION_BITS = 3, 7, 24
_FAN = 1 << _FAN_BITS
_INFINITY, _FAR = np.float32(math.inf), np.float32(1e18)
_NOWHERE = _INFINITY, _INFINITY, -_INFINITY, -_INFINITY


class Hierarchy(NamedTuple):
    rows: Array  # of each leaf
    hulls: Array  # of the leaves, then of each level above
    levels: int  # above the leaves


def pairs_index(launcher: Launcher, job: SearchArgs) -> Hierarchy:
    count, images = len(job.second) // SHAPE_FIELDS, len(job.second_offsets) - 1
    bits = min((62 - _SIZE_BITS - images.bit_length()) // 2, _MOST_POSITION_BITS)
    keys, sizes = launcher.scratch((count,), INT64), [count]
    launcher.launch(_keys, blocks_for(count), job, bits, keys)
    while sizes[-1] > 1:
        sizes.append(blocks_for(sizes[-1], _FAN))
    hulls = launcher.scratch((4 * sum(sizes),), job.second.dtype)
    tree = Hierarchy(ranked_rows(launcher, keys), hulls, len(sizes) - 1)
    launcher.launch(_leaves, blocks_for(count), job.second, tree)
    for level in range(tree.levels):
        launcher.launch(
            _level, blocks_for(sizes[level + 1]), hulls, sum(sizes[:level]), sizes[level]
        )
    return tree


def pairs_count(launcher: Launcher, job: SearchArgs, index: Hierarchy) -> tuple[int, View]:
    counts, starts = (launcher.scratch((job.rows + more,), INT64) for more in (0, 1))
    launcher.launch(_search, blocks_for(job.rows), job, index, counts, _no_rows(job, counts), False)
    offsets_from_counts(launcher, counts, starts)
    last = View(starts.address + job.rows * INT64.itemsize, (1,), None, INT64)
    return int(launcher.download(last)[0]), starts


def pairs_write(
    launcher: Launcher, job: SearchArgs, index: Hierarchy, counted: View, out: PairRows
) -> None:
    launcher.launch(
        _search, blocks_for(max(job.rows, len(out.offsets))), job, index, counted, out, True
    )


def _no_rows(job: SearchArgs, integers: Array) -> PairRows:
    """Arrays of the right types, for a pass that writes none."""
    return PairRows(integers, integers, integers, job.first)


@device
def _cell(low: Real, high: Real, per_unit: Real) -> int:
    position = mul(np.float32(mul(low, HALF) + mul(high, HALF)), per_unit)
    return int64(lesser(greater(position, -_FAR), _FAR))


@kernel()
def _keys(job: SearchArgs, bits: int, keys: Array) -> None:
    """Negated, as the sort puts the highest first. They decide the time, never a result."""
    for row in each_in_grid(len(keys)):
        x1, y1, x2, y2 = row_shape(job.second, row).hull
        size = (bits_of(greater(x2 - x1, y2 - y1)) >> 24) & ((1 << _SIZE_BITS) - 1)  # two octaves
        per_unit = from_bits((255 - 2 * max(size, 1)) << 23)
        x, y = _cell(x1, x2, per_unit), _cell(y1, y2, per_unit)
        key = image_of(job.second_offsets, row) << _SIZE_BITS | size
        for nth in steps(0, bits, 1):
            bit = bits - 1 - nth
            key = key << 2 | (y >> bit & 1) << 1 | x >> bit & 1
        keys[row] = -key


@kernel()
def _leaves(table: Array, tree: Hierarchy) -> None:
    for leaf in each_in_grid(len(tree.rows)):
        shape = row_shape(table, tree.rows[leaf])
        if can_overlap(shape):
            put_four(tree.hulls, leaf, shape.hull)
        else:
            put_four(tree.hulls, leaf, _NOWHERE)


@kernel()
def _level(hulls: Array, first: int, count: int) -> None:
    """From the `count` nodes below it, which start at `first`."""
    for node in each_in_grid((count + _FAN - 1) >> _FAN_BITS):
        hull = four_at(hulls, first + node * _FAN)
        for child in steps(node * _FAN + 1, min((node + 1) * _FAN, count), 1):
            hull = hull_of(hull, four_at(hulls, first + child))
        put_four(hulls, first + count + node, hull)


@device
def _find(job: SearchArgs, tree: Hierarchy, row: int, out: PairRows, at: int, writes: bool) -> int:
    """Returns `at` plus the number of one box's pairs."""
    shape, last = row_shape(job.first, row), len(tree.rows) - 1
    leaf, stop = candidates_of(job, row)
    level, start = tree.levels, (len(tree.hulls) >> 2) - 1  # where that level's nodes start
    while leaf < stop and can_overlap(shape):
        node = leaf >> level * _FAN_BITS
        is_hit = hulls_touch(shape.hull, four_at(tree.hulls, start + node))
        if is_hit and level:
            level -= 1
            start -= (last >> level * _FAN_BITS) + 1
            continue
        if is_hit and may_pair(job, row, tree.rows[leaf]):
            other = row_shape(job.second, tree.rows[leaf])
            value = overlap(job.metric.formula, job.metric, shape, other)
            if value >= job.floor:
                if writes:
                    out.first[at], out.second[at], out.overlap[at] = row, tree.rows[leaf], value
                at += 1
        node += 1
        leaf = node << level * _FAN_BITS
        while node & (_FAN - 1) == 0:
            start += (last >> level * _FAN_BITS) + 1
            level, node = level + 1, node >> _FAN_BITS
    return at


@kernel()
def _search(job: SearchArgs, tree: Hierarchy, starts: Array, out: PairRows, writes: bool) -> None:
    """Unless it `writes`, it fills `starts` with counts."""
    for nth in each_in_grid(job.rows):
        start = starts[nth] if writes else 0
        stop = _find(job, tree, nth * job.step, out, start, writes)
        if writes:
            sort_pairs(out.second, out.overlap, start, stop)
        else:
            starts[nth] = stop
    for image in each_in_grid(len(out.offsets) if writes else 0):
        out.offsets[image] = starts[job.first_offsets[image]]

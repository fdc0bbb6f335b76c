"""Shapes, and their overlaps: every one with every other, or row by row."""

import math

import numpy as np

from ..._core.boxes.metrics import (
    ROTATED_IOU,
    SHAPE_FIELDS,
    Metric,
    can_overlap,
    overlap,
    prepare,
    put_shape,
    row_shape,
)
from ..._core.boxes.records import MatrixArgs
from ..._core.math.arithmetic import ZERO
from ..._core.types import FIELDS, LANES, Array, Box
from ..index.blocks import lanes_touching, put_lane
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items, ranges
from ..runtime.simd import first_lanes
from ..runtime.simd_memory import append_lanes
from .runs import RUN, RUN_SIZE, STEP, listed_overlaps, overlaps

_BAND = 64  # rows that share the laying out of a run
_EVERYWHERE = -math.inf, -math.inf, math.inf, math.inf


def box_shapes(metric: Metric, boxes: Array, out: Array) -> None:
    _shapes(metric, boxes, out, work=out.size, types=out.dtype)


def overlap_matrix(job: MatrixArgs, out: Array) -> None:
    cost = 8 if job.metric.formula >= ROTATED_IOU else 2
    _matrix(job, out, work=cost * out.size, types=out.dtype)


def overlap_aligned(job: MatrixArgs, out: Array) -> None:
    _aligned(job, out, work=SHAPE_FIELDS * out.size, types=out.dtype)


@ParallelKernel
def _shapes(queue: Queue, metric: Metric, boxes: Array, out: Array) -> None:
    for start, stop in ranges(queue, len(boxes)):
        for row in range(start, stop):
            prepare(metric, boxes, row, flat(out))


@helper
def _list_touching(hulls: Array, count: int, hull: Box, first: int, rows: Array) -> int:
    listed = 0
    for start in range(0, count, LANES):
        mask = lanes_touching(hulls, start // LANES, hull) & first_lanes(count - start)
        listed = append_lanes(rows, listed, mask, first + start)
    return listed


@ParallelKernel
def _matrix(queue: Queue, job: MatrixArgs, out: Array) -> None:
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


@ParallelKernel
def _aligned(queue: Queue, job: MatrixArgs, out: Array) -> None:
    for start, stop in ranges(queue, len(out)):
        for index in range(start, stop):
            a = row_shape(flat(job.first), index if job.first_step else index % job.rows)
            b = row_shape(flat(job.second), index if job.second_step else index % job.rows)
            flat(out)[index] = overlap(job.metric.formula, job.metric, a, b)

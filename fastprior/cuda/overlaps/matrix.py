"""Shapes, and their overlaps: every one with every other, or row by row."""

from ..._core.boxes.metrics import (
    ROTATED_IOU,
    Metric,
    can_overlap,
    hulls_touch,
    overlap,
    prepare,
    row_shape,
)
from ..._core.boxes.records import MatrixArgs
from ..._core.math.arithmetic import ZERO
from ..._core.types import Array
from ..runtime.blocks import each_in_grid, split
from ..runtime.language import kernel, steps
from ..runtime.launcher import Launcher, blocks_for

_ROWS = 16  # that a thread computes against its column


def box_shapes(launcher: Launcher, metric: Metric, boxes: Array, out: Array) -> None:
    launcher.launch(_shapes, blocks_for(len(boxes)), metric, boxes, out)


def overlap_matrix(launcher: Launcher, job: MatrixArgs, out: Array) -> None:
    bands = blocks_for(job.rows, _ROWS)
    launcher.launch(_matrix, blocks_for(job.images * bands * job.columns), job, bands, out)


def overlap_aligned(launcher: Launcher, job: MatrixArgs, out: Array) -> None:
    launcher.launch(_aligned, blocks_for(out.size), job, out)


@kernel()
def _shapes(metric: Metric, boxes: Array, out: Array) -> None:
    for row in each_in_grid(len(boxes)):
        prepare(metric, boxes, row, out)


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


@kernel()
def _aligned(job: MatrixArgs, out: Array) -> None:
    for index in each_in_grid(job.images * job.rows):
        image, row = split(index, job.rows)
        a = row_shape(job.first, image * job.first_step + row)
        b = row_shape(job.second, image * job.second_step + row)
        out[index] = overlap(job.metric.formula, job.metric, a, b)

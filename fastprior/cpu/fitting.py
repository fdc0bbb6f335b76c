"""A box's best IoU with one shape on a grid, in closed form.

The overlap along an axis only falls as the centres part, so the nearest cell is the best one, and
the distance to it is all that a box need keep of its place.
"""

import numpy as np

from .._core.arithmetic import HALF, ZERO, greater, lesser
from .._core.types import FloatRows, Floats, Int64s, NumPyArray, Real
from .runtime.compile import helper
from .runtime.launch import Kernel, ParallelKernel
from .runtime.pool import Queue, items

# IoUs are summed as integers, which vectorises and gives the same sum on every machine.
SCALE = np.float32(2**20)


def grid_ious(sides: NumPyArray, gaps: NumPyArray, shape: NumPyArray, out: NumPyArray) -> None:
    """`sides` and `gaps` are (2, N): across, then down. A gap is from the nearest cell's centre."""
    _grid_ious(sides, gaps, shape, out)


def try_shapes(
    sides: NumPyArray, gaps: NumPyArray, rest: NumPyArray, shapes: NumPyArray
) -> NumPyArray:
    """For each of the (K, 2) shapes, the sum of each box's IoU with it, or `rest` if higher."""
    sums = np.empty(len(shapes), np.int64)
    _try_shapes(sides, gaps, rest, shapes, sums, work=len(rest) * len(shapes))
    return sums


@helper
def _overlap(side: Real, other: Real, gap: Real) -> Real:
    return greater(lesser((side + other) * HALF - gap, lesser(side, other)), ZERO)


@helper
def _iou(sides: FloatRows, gaps: FloatRows, box: int, width: Real, height: Real) -> Real:
    overlap = _overlap(sides[0, box], width, gaps[0, box]) * _overlap(
        sides[1, box], height, gaps[1, box]
    )
    return overlap / (sides[0, box] * sides[1, box] + width * height - overlap)


@Kernel
def _grid_ious(sides: FloatRows, gaps: FloatRows, shape: Floats, out: Floats) -> None:
    width, height = shape[0], shape[1]
    for box in range(len(out)):
        out[box] = _iou(sides, gaps, box, width, height)


@ParallelKernel
def _try_shapes(
    queue: Queue,
    sides: FloatRows,
    gaps: FloatRows,
    rest: Floats,
    shapes: FloatRows,
    sums: Int64s,
) -> None:
    for shape in items(queue, len(shapes)):
        width, height, total = shapes[shape, 0], shapes[shape, 1], 0
        for box in range(len(rest)):
            total += int(
                np.int32(greater(_iou(sides, gaps, box, width, height), rest[box]) * SCALE)
            )
        sums[shape] = total

"""BigDL's two prior loop nests and Paddle's IoU loop, untuned: one row per task."""

import math

import numpy as np
from numba import prange

from .._core.arithmetic import ONE, ZERO, greater, lesser
from .._core.geometry import NO_OFFSET, area, box_at, iou, put_four
from .._core.grids import corners
from .._core.records import Array, Axis, Nest
from .runtime.helpers import signed
from .runtime.launch import Kernel


def mirror_prior_box(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    kernel = _float_priors if out.dtype == np.float32 else _double_priors
    boxes, variances = out[: out.size // 2], out[out.size // 2 :]
    kernel(x, y, nest, boxes, work=out.size)
    if nest.clip:
        _clip(boxes, work=out.size)
    _repeat(nest.variances, variances, work=out.size)


def mirror_box_iou(boxes1: Array, boxes2: Array, out: Array) -> None:
    _box_iou(boxes1, boxes2, out, work=2 * out.size)


@Kernel
def _float_priors(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for task in prange(y.cells):
        row = signed(task)
        prior = row * x.cells * nest.per_cell
        for column in range(x.cells):
            for size in range(len(nest.min_sizes)):
                whole = np.int64(nest.min_sizes[size])
                side = np.float32(whole)
                put_four(out, prior, corners(x, y, column, row, side, side))
                prior += 1
                if len(nest.max_sizes) > 0:
                    product = whole * np.int64(nest.max_sizes[size])
                    mean = np.float32(math.sqrt(np.float64(product)))
                    put_four(out, prior, corners(x, y, column, row, mean, mean))
                    prior += 1
                for ratio in nest.ratios[1:]:
                    root = np.float32(math.sqrt(ratio))
                    put_four(out, prior, corners(x, y, column, row, side * root, side / root))
                    prior += 1


@Kernel
def _double_priors(tasks: int, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    # The sizes keep their fractions. The arithmetic is still float32, widened on store.
    for task in prange(y.cells):
        row = signed(task)
        prior = row * x.cells * nest.per_cell
        for column in range(x.cells):
            for size in range(len(nest.min_sizes)):
                side = nest.min_sizes[size]
                put_four(out, prior, corners(x, y, column, row, side, side))
                prior += 1
                if len(nest.max_sizes) > 0:
                    mean = np.float32(math.sqrt(side * nest.max_sizes[size]))
                    put_four(out, prior, corners(x, y, column, row, mean, mean))
                    prior += 1
                for ratio in nest.ratios[1:]:
                    root = np.float32(math.sqrt(ratio))
                    put_four(out, prior, corners(x, y, column, row, side * root, side / root))
                    prior += 1


@Kernel
def _clip(tasks: int, boxes: Array) -> None:
    for i in prange(boxes.size):
        boxes[i] = lesser(ONE, greater(ZERO, boxes[i]))


@Kernel
def _repeat(tasks: int, variances: Array, out: Array) -> None:
    for prior in prange(out.size // 4):
        put_four(out, signed(prior), (variances[0], variances[1], variances[2], variances[3]))


@Kernel
def _box_iou(tasks: int, boxes1: Array, boxes2: Array, out: Array) -> None:
    for row in prange(len(boxes1)):
        for column in range(len(boxes2)):
            a, b = box_at(boxes1, row), box_at(boxes2, column)
            out[row, column] = iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))

"""BigDL's two prior loop nests, a thread per cell, and Paddle's IoU loop, a thread per row."""

import math

import numpy as np

from .._core.arithmetic import ONE, ZERO, greater, lesser, mul
from .._core.geometry import NO_OFFSET, area, box_at, iou, put_four
from .._core.grids import corners
from .._core.records import Array, Axis, Nest
from .runtime.blocks import each_in_grid, split
from .runtime.language import kernel
from .runtime.launcher import Launcher, blocks_for


def mirror_prior_box(launcher: Launcher, x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    loops = _float_priors if out.dtype == np.float32 else _double_priors
    nest = Nest._make([*map(launcher.upload, nest[:4]), *nest[4:]])
    launcher.launch(loops, blocks_for(x.cells * y.cells), x, y, nest, out)
    if nest.clip:
        launcher.launch(_clip, blocks_for(out.size // 2), out)
    launcher.launch(_repeat, blocks_for(out.size // 2), nest.variances, out)


def mirror_box_iou(launcher: Launcher, boxes1: Array, boxes2: Array, out: Array) -> None:
    launcher.launch(_box_iou, blocks_for(len(boxes1)), boxes1, boxes2, out)


@kernel()
def _float_priors(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        prior = cell * nest.per_cell
        for size in range(len(nest.min_sizes)):
            whole = np.int64(nest.min_sizes[size])
            side = np.float32(whole)
            put_four(out, prior, corners(x, y, column, row, side, side))
            prior += 1
            if len(nest.max_sizes) > 0:
                # The one float64 step of any float32 kernel: BigDL's root of the exact product.
                product = whole * np.int64(nest.max_sizes[size])
                mean = np.float32(math.sqrt(np.float64(product)))
                put_four(out, prior, corners(x, y, column, row, mean, mean))
                prior += 1
            for ratio in range(1, len(nest.ratios)):
                root = np.float32(math.sqrt(nest.ratios[ratio]))
                put_four(out, prior, corners(x, y, column, row, mul(side, root), side / root))
                prior += 1


@kernel()
def _double_priors(x: Axis, y: Axis, nest: Nest, out: Array) -> None:
    # The sizes keep their fractions. The arithmetic is still float32, widened on store.
    for cell in each_in_grid(x.cells * y.cells):
        row, column = split(cell, x.cells)
        prior = cell * nest.per_cell
        for size in range(len(nest.min_sizes)):
            side = nest.min_sizes[size]
            put_four(out, prior, corners(x, y, column, row, side, side))
            prior += 1
            if len(nest.max_sizes) > 0:
                mean = np.float32(math.sqrt(mul(side, nest.max_sizes[size])))
                put_four(out, prior, corners(x, y, column, row, mean, mean))
                prior += 1
            for ratio in range(1, len(nest.ratios)):
                root = np.float32(math.sqrt(nest.ratios[ratio]))
                put_four(out, prior, corners(x, y, column, row, mul(side, root), side / root))
                prior += 1


@kernel()
def _clip(out: Array) -> None:
    for i in each_in_grid(out.size // 2):
        out[i] = lesser(ONE, greater(ZERO, out[i]))


@kernel()
def _repeat(variances: Array, out: Array) -> None:
    for i in each_in_grid(out.size // 2):
        out[out.size // 2 + i] = variances[i & 3]


@kernel()
def _box_iou(boxes1: Array, boxes2: Array, out: Array) -> None:
    for row in each_in_grid(len(boxes1)):
        for column in range(len(boxes2)):
            a, b = box_at(boxes1, row), box_at(boxes2, column)
            out[row, column] = iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))

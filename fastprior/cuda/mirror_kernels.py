"""The originals' loop nests as plain CUDA kernels: a thread for each cell, or each row of IoUs.

The arguments are those of cpu/mirror_kernels.py. `mul` is a product that the assembler may not
fuse with a sum, which would round otherwise than the originals.
"""

import math

import numpy as np
from numba import cuda

from .._core.arithmetic import mul
from .._core.types import Array, Real
from .runtime.language import device

Pair = tuple[Real, Real]
# A Python float would turn float32 arithmetic into float64.
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@device
def put_prior(cell: Array, k: int, centre: Pair, width: Real, height: Real, size: Pair) -> int:
    half_width, half_height = mul(width, HALF), mul(height, HALF)
    cell[k, 0] = (centre[0] - half_width) / size[1]
    cell[k, 1] = (centre[1] - half_height) / size[0]
    cell[k, 2] = (centre[0] + half_width) / size[1]
    cell[k, 3] = (centre[1] + half_height) / size[0]
    return k + 1


@cuda.jit
def bigdl_float(
    min_sizes: Array,
    max_sizes: Array,
    ratios: Array,
    step: Pair,
    offset: Real,
    image: Pair,
    out: Array,
) -> None:
    """BigDL's float nest. Sizes are cut to integers, and min x max is an integer product."""
    rows, columns = out.shape[0], out.shape[1]
    for index in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
        row, column = index // columns, index % columns
        centre = mul(np.float32(column) + offset, step[1]), mul(np.float32(row) + offset, step[0])
        cell, k = out[row, column], 0
        for i in range(len(min_sizes)):
            whole = np.int64(min_sizes[i])
            side = np.float32(whole)
            k = put_prior(cell, k, centre, side, side, image)
            if len(max_sizes) > 0:
                mean = np.float32(math.sqrt(np.float64(whole * np.int64(max_sizes[i]))))
                k = put_prior(cell, k, centre, mean, mean, image)
            for j in range(len(ratios)):
                root = np.float32(math.sqrt(ratios[j]))
                k = put_prior(cell, k, centre, mul(side, root), side / root, image)


@cuda.jit
def bigdl_double(
    min_sizes: Array,
    max_sizes: Array,
    ratios: Array,
    step: Pair,
    offset: Real,
    image: Pair,
    out: Array,
) -> None:
    """BigDL's double nest. Sizes keep their fractions, but the arithmetic is still float32."""
    rows, columns = out.shape[0], out.shape[1]
    for index in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
        row, column = index // columns, index % columns
        centre = mul(np.float32(column) + offset, step[1]), mul(np.float32(row) + offset, step[0])
        cell, k = out[row, column], 0
        for i in range(len(min_sizes)):
            side = min_sizes[i]
            k = put_prior(cell, k, centre, side, side, image)
            if len(max_sizes) > 0:
                mean = np.float32(math.sqrt(mul(side, max_sizes[i])))
                k = put_prior(cell, k, centre, mean, mean, image)
            for j in range(len(ratios)):
                root = np.float32(math.sqrt(ratios[j]))
                k = put_prior(cell, k, centre, mul(side, root), side / root, image)


@cuda.jit
def mindspore(
    min_sizes: Array,
    max_sizes: Array,
    ratios: Array,
    step: Pair,
    offset: Real,
    cells: Pair,
    out: Array,
) -> None:
    """MindSpore Lite's nest. Lengths are turned into cells, and divided by the map's size."""
    rows, columns = out.shape[0], out.shape[1]
    for index in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
        row, column = index // columns, index % columns
        centre = np.float32(column) + offset, np.float32(row) + offset
        cell, k = out[row, column], 0
        for i in range(len(min_sizes)):
            side = min_sizes[i]
            k = put_prior(cell, k, centre, side / step[1], side / step[0], cells)
            if len(max_sizes) > 0:
                mean = np.float32(math.sqrt(mul(side, max_sizes[i])))
                k = put_prior(cell, k, centre, mean / step[1], mean / step[0], cells)
            for j in range(len(ratios)):
                root = np.float32(math.sqrt(ratios[j]))
                width, height = mul(side, root), side / root
                k = put_prior(cell, k, centre, width / step[1], height / step[0], cells)


@cuda.jit
def bolt(
    min_sizes: Array,
    max_sizes: Array,
    ratios: Array,
    flip: bool,
    step: Pair,
    offset: Real,
    image: Pair,
    out: Array,
) -> None:
    """Bolt's nest. A flip swaps the sides, which rounds otherwise than the root of 1 / ratio."""
    rows, columns = out.shape[0], out.shape[1]
    for index in range(cuda.grid(1), rows * columns, cuda.gridsize(1)):
        row, column = index // columns, index % columns
        centre = mul(np.float32(column) + offset, step[1]), mul(np.float32(row) + offset, step[0])
        cell, k = out[row, column], 0
        for i in range(len(min_sizes)):
            side = min_sizes[i]
            k = put_prior(cell, k, centre, side, side, image)
            if len(max_sizes) > 0:
                mean = np.float32(math.sqrt(mul(side, max_sizes[i])))
                k = put_prior(cell, k, centre, mean, mean, image)
            for j in range(len(ratios)):
                root = np.float32(math.sqrt(ratios[j]))
                width, height = mul(side, root), side / root
                k = put_prior(cell, k, centre, width, height, image)
                if flip:
                    k = put_prior(cell, k, centre, height, width, image)


@cuda.jit
def clip(boxes: Array) -> None:
    for i in range(cuda.grid(1), len(boxes), cuda.gridsize(1)):
        for side in range(4):
            value = boxes[i, side]
            boxes[i, side] = ZERO if value < ZERO else ONE if value > ONE else value


@cuda.jit
def repeat_variances(variances: Array, out: Array) -> None:
    for i in range(cuda.grid(1), len(out), cuda.gridsize(1)):
        for side in range(4):
            out[i, side] = variances[side]


@cuda.jit
def paddle_iou(boxes1: Array, boxes2: Array, out: Array) -> None:
    """Paddle's IoU similarity. It has no epsilon, so 0 / 0 is NaN."""
    for i in range(cuda.grid(1), len(boxes1), cuda.gridsize(1)):
        x1, y1, x2, y2 = boxes1[i, 0], boxes1[i, 1], boxes1[i, 2], boxes1[i, 3]
        for j in range(len(boxes2)):
            u1, v1, u2, v2 = boxes2[j, 0], boxes2[j, 1], boxes2[j, 2], boxes2[j, 3]
            area1, area2 = mul(x2 - x1, y2 - y1), mul(u2 - u1, v2 - v1)
            width = (x2 if x2 < u2 else u2) - (x1 if x1 > u1 else u1)
            height = (y2 if y2 < v2 else v2) - (y1 if y1 > v1 else v1)
            overlap = mul(width if width > 0 else ZERO, height if height > 0 else ZERO)
            out[i, j] = overlap / ((area1 + area2) - overlap)

"""The originals' loop nests, in their order and with their rounding, as plain Numba.

A nest fills `out`, of shape (rows, columns, priors of a cell, 4). Its other arguments are float32,
and pairs are (height, width). `ratios` lacks the leading 1, and has the flips except for Bolt.
"""

import math
from typing import Annotated

import numpy as np
from numba import njit, prange

from .._core.types import Array, Float, Floats, NumPyArray, Real, RealCells, RealRows

Pair = tuple[Real, Real]
# A Python float would turn float32 arithmetic into float64.
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


@njit(inline="always")
def put_prior(cell: NumPyArray, k: int, centre: Pair, width: Real, height: Real, size: Pair) -> int:
    half_width, half_height = width * HALF, height * HALF
    cell[k, 0] = (centre[0] - half_width) / size[1]
    cell[k, 1] = (centre[1] - half_height) / size[0]
    cell[k, 2] = (centre[0] + half_width) / size[1]
    cell[k, 3] = (centre[1] + half_height) / size[0]
    return k + 1


@njit(parallel=True)
def bigdl_float(
    min_sizes: Floats,
    max_sizes: Floats,
    ratios: Floats,
    step: tuple[Float, Float],
    offset: Float,
    image: tuple[Float, Float],
    out: Annotated[Array, "float32", 4],
) -> None:
    """BigDL's float nest. Sizes are cut to integers, and min x max is an integer product."""
    for row in prange(out.shape[0]):
        for column in range(out.shape[1]):
            centre = (np.float32(column) + offset) * step[1], (np.float32(row) + offset) * step[0]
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
                    k = put_prior(cell, k, centre, side * root, side / root, image)


@njit(parallel=True)
def bigdl_double(
    min_sizes: Floats,
    max_sizes: Floats,
    ratios: Floats,
    step: tuple[Float, Float],
    offset: Float,
    image: tuple[Float, Float],
    out: Annotated[Array, "float64", 4],
) -> None:
    """BigDL's double nest. Sizes keep their fractions, but the arithmetic is still float32."""
    for row in prange(out.shape[0]):
        for column in range(out.shape[1]):
            centre = (np.float32(column) + offset) * step[1], (np.float32(row) + offset) * step[0]
            cell, k = out[row, column], 0
            for i in range(len(min_sizes)):
                side = min_sizes[i]
                k = put_prior(cell, k, centre, side, side, image)
                if len(max_sizes) > 0:
                    mean = np.float32(math.sqrt(side * max_sizes[i]))
                    k = put_prior(cell, k, centre, mean, mean, image)
                for j in range(len(ratios)):
                    root = np.float32(math.sqrt(ratios[j]))
                    k = put_prior(cell, k, centre, side * root, side / root, image)


@njit(parallel=True)
def mindspore(
    min_sizes: Floats,
    max_sizes: Floats,
    ratios: Floats,
    step: tuple[Float, Float],
    offset: Float,
    cells: tuple[Float, Float],
    out: RealCells,
) -> None:
    """MindSpore Lite's nest. Lengths are turned into cells, and divided by the map's size."""
    for row in prange(out.shape[0]):
        for column in range(out.shape[1]):
            centre = np.float32(column) + offset, np.float32(row) + offset
            cell, k = out[row, column], 0
            for i in range(len(min_sizes)):
                side = min_sizes[i]
                k = put_prior(cell, k, centre, side / step[1], side / step[0], cells)
                if len(max_sizes) > 0:
                    mean = np.float32(math.sqrt(side * max_sizes[i]))
                    k = put_prior(cell, k, centre, mean / step[1], mean / step[0], cells)
                for j in range(len(ratios)):
                    root = np.float32(math.sqrt(ratios[j]))
                    width, height = side * root, side / root
                    k = put_prior(cell, k, centre, width / step[1], height / step[0], cells)


@njit(parallel=True)
def bolt(
    min_sizes: Floats,
    max_sizes: Floats,
    ratios: Floats,
    flip: bool,
    step: tuple[Float, Float],
    offset: Float,
    image: tuple[Float, Float],
    out: RealCells,
) -> None:
    """Bolt's nest. A flip swaps the sides, which rounds otherwise than the root of 1 / ratio."""
    for row in prange(out.shape[0]):
        for column in range(out.shape[1]):
            centre = (np.float32(column) + offset) * step[1], (np.float32(row) + offset) * step[0]
            cell, k = out[row, column], 0
            for i in range(len(min_sizes)):
                side = min_sizes[i]
                k = put_prior(cell, k, centre, side, side, image)
                if len(max_sizes) > 0:
                    mean = np.float32(math.sqrt(side * max_sizes[i]))
                    k = put_prior(cell, k, centre, mean, mean, image)
                for j in range(len(ratios)):
                    root = np.float32(math.sqrt(ratios[j]))
                    width, height = side * root, side / root
                    k = put_prior(cell, k, centre, width, height, image)
                    if flip:
                        k = put_prior(cell, k, centre, height, width, image)


@njit(parallel=True)
def clip(boxes: RealRows) -> None:
    for i in prange(len(boxes)):
        for side in range(4):
            value = boxes[i, side]
            boxes[i, side] = ZERO if value < ZERO else ONE if value > ONE else value


@njit(parallel=True)
def repeat_variances(variances: Floats, out: RealRows) -> None:
    for i in prange(len(out)):
        for side in range(4):
            out[i, side] = variances[side]


@njit(parallel=True, error_model="numpy")
def paddle_iou(boxes1: RealRows, boxes2: RealRows, out: RealRows) -> None:
    """Paddle's IoU similarity. It has no epsilon, so 0 / 0 is NaN."""
    for i in prange(len(boxes1)):
        x1, y1, x2, y2 = boxes1[i, 0], boxes1[i, 1], boxes1[i, 2], boxes1[i, 3]
        for j in range(len(boxes2)):
            u1, v1, u2, v2 = boxes2[j, 0], boxes2[j, 1], boxes2[j, 2], boxes2[j, 3]
            area1, area2 = (x2 - x1) * (y2 - y1), (u2 - u1) * (v2 - v1)
            width = (x2 if x2 < u2 else u2) - (x1 if x1 > u1 else u1)
            height = (y2 if y2 < v2 else v2) - (y1 if y1 > v1 else v1)
            overlap = (width if width > 0 else ZERO) * (height if height > 0 else ZERO)
            out[i, j] = overlap / ((area1 + area2) - overlap)

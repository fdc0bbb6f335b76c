"""The originals' loops over one cell's priors, in their order and with their rounding.

Each is written out whole, so that it can be read beside its original.
"""

import math

import numpy as np

from .arithmetic import HALF, mul, shared
from .geometry import put_four
from .grids import centre
from .records import Array, Axis, Box, Nest, Real


@shared
def bigdl_float_cell(x: Axis, y: Axis, nest: Nest, row: int, column: int, out: Array) -> None:
    prior = (row * x.cells + column) * nest.per_cell
    for size in range(len(nest.min_sizes)):
        whole = np.int64(nest.min_sizes[size])
        side = np.float32(whole)
        put_four(out, prior, _via_pixels(x, y, row, column, side, side))
        prior += 1
        if len(nest.max_sizes) > 0:
            # The one float64 step of any float32 kernel: the root of an exact product.
            mean = np.float32(math.sqrt(np.float64(whole * np.int64(nest.max_sizes[size]))))
            put_four(out, prior, _via_pixels(x, y, row, column, mean, mean))
            prior += 1
        for ratio in range(len(nest.ratios)):
            root = np.float32(math.sqrt(nest.ratios[ratio]))
            put_four(out, prior, _via_pixels(x, y, row, column, mul(side, root), side / root))
            prior += 1


@shared
def bigdl_double_cell(x: Axis, y: Axis, nest: Nest, row: int, column: int, out: Array) -> None:
    """The sizes keep their fractions. The arithmetic is still float32, widened on store."""
    prior = (row * x.cells + column) * nest.per_cell
    for size in range(len(nest.min_sizes)):
        side = nest.min_sizes[size]
        put_four(out, prior, _via_pixels(x, y, row, column, side, side))
        prior += 1
        if len(nest.max_sizes) > 0:
            mean = np.float32(math.sqrt(mul(side, nest.max_sizes[size])))
            put_four(out, prior, _via_pixels(x, y, row, column, mean, mean))
            prior += 1
        for ratio in range(len(nest.ratios)):
            root = np.float32(math.sqrt(nest.ratios[ratio]))
            put_four(out, prior, _via_pixels(x, y, row, column, mul(side, root), side / root))
            prior += 1


@shared
def mindspore_cell(x: Axis, y: Axis, nest: Nest, row: int, column: int, out: Array) -> None:
    """Lengths are turned into cells, and divided by the feature map's size, not the image's."""
    prior = (row * x.cells + column) * nest.per_cell
    for size in range(len(nest.min_sizes)):
        side = nest.min_sizes[size]
        put_four(out, prior, _via_cells(x, y, row, column, side, side))
        prior += 1
        if len(nest.max_sizes) > 0:
            mean = np.float32(math.sqrt(mul(side, nest.max_sizes[size])))
            put_four(out, prior, _via_cells(x, y, row, column, mean, mean))
            prior += 1
        for ratio in range(len(nest.ratios)):
            root = np.float32(math.sqrt(nest.ratios[ratio]))
            put_four(out, prior, _via_cells(x, y, row, column, mul(side, root), side / root))
            prior += 1


@shared
def bolt_cell(x: Axis, y: Axis, nest: Nest, row: int, column: int, out: Array) -> None:
    """A flip swaps the sides, which rounds otherwise than the root of 1 / ratio."""
    prior = (row * x.cells + column) * nest.per_cell
    for size in range(len(nest.min_sizes)):
        side = nest.min_sizes[size]
        put_four(out, prior, _via_pixels(x, y, row, column, side, side))
        prior += 1
        if len(nest.max_sizes) > 0:
            mean = np.float32(math.sqrt(mul(side, nest.max_sizes[size])))
            put_four(out, prior, _via_pixels(x, y, row, column, mean, mean))
            prior += 1
        for ratio in range(len(nest.ratios)):
            root = np.float32(math.sqrt(nest.ratios[ratio]))
            width, height = mul(side, root), side / root
            put_four(out, prior, _via_pixels(x, y, row, column, width, height))
            prior += 1
            if nest.flip:
                put_four(out, prior, _via_pixels(x, y, row, column, height, width))
                prior += 1


@shared
def _via_pixels(x: Axis, y: Axis, row: int, column: int, width: Real, height: Real) -> Box:
    return _corners(x, y, centre(x, column), centre(y, row), width, height)


@shared
def _via_cells(x: Axis, y: Axis, row: int, column: int, width: Real, height: Real) -> Box:
    centre_x, centre_y = np.float32(column) + x.offset, np.float32(row) + y.offset
    return _corners(x, y, centre_x, centre_y, width / x.step, height / y.step)


@shared
def _corners(x: Axis, y: Axis, centre_x: Real, centre_y: Real, width: Real, height: Real) -> Box:
    half_width, half_height = mul(width, HALF), mul(height, HALF)
    return (
        (centre_x - half_width) / x.divisor,
        (centre_y - half_height) / y.divisor,
        (centre_x + half_width) / x.divisor,
        (centre_y + half_height) / y.divisor,
    )

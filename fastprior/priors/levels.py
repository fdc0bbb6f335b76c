"""One feature map's share of a PriorSet, before its boxes are written."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.priors import Axis
from .._core.types import FLOAT32, NumPyArray
from .._inputs.backend import HOST

# Up to this many priors in a set, NumPy takes microseconds, where the kernel takes a compilation.
_FEW_PRIORS = 2**15


class Grid(NamedTuple):
    """How one level of a PriorSet is laid out: row by row, then cell by cell. In pixels.

    Attributes:
        cells: Rows and columns.
        step: From cell to cell, down and across.
        sides: (priors per cell, 2). Width and height, before corners are clipped.
        offset: Of a cell's centre, in steps.

    >>> level = preset("ssd300").levels[0]
    >>> level.cells, level.step, len(level.sides), level.size
    ((38, 38), (8.0, 8.0), 4, 5776)
    """

    cells: tuple[int, int]
    step: tuple[float, float]
    sides: NumPyArray
    offset: float = 0.5

    @property
    def size(self) -> int:
        """The number of priors."""
        return self.cells[0] * self.cells[1] * len(self.sides)


class Level(NamedTuple):
    grid: Grid
    write: Callable[[NumPyArray], None]  # fills its rows of the set's float32 host array


def write_on_axes(x: Axis, y: Axis, half_sides: NumPyArray, out: NumPyArray) -> None:
    """The boxes that the kernel `prior_box` writes, bit for bit."""
    if out.base is not None and len(out.base) > _FEW_PRIORS:
        HOST.kernels.prior_box(x, y, half_sides, np.empty(0, FLOAT32), out.ravel())
        return
    with np.errstate(all="ignore"):  # The PriorSet refuses what is not finite.
        xs, ys = _edges(x, half_sides), _edges(y, half_sides)
    xs[:, 1::2] = ys[:, ::2] = -0.0  # x + -0.0 is x
    np.add(xs, ys[:, None], out=out.reshape(y.cells, x.cells, -1))


def _edges(axis: Axis, half_sides: NumPyArray) -> NumPyArray:
    centres = (np.arange(axis.cells, dtype=FLOAT32) + axis.offset) * axis.step
    edges: NumPyArray = (centres[:, None] + half_sides) / axis.divisor
    if axis.low > -np.inf:
        edges[edges < axis.low], edges[edges > axis.high] = axis.low, axis.high
    return edges


def write_centred(
    xs: NumPyArray, ys: NumPyArray, sides: NumPyArray, scale: tuple[int, int], out: NumPyArray
) -> None:
    """(centre -/+ side / 2) * scale in float32, as PyTorch models turn centres into corners.

    `xs` is (columns, 1 or priors per cell), `ys` likewise for rows, `scale` is (height, width).
    """
    cells = out.reshape(len(ys), len(xs), len(sides), 4)
    half = sides.astype(FLOAT32) * np.float32(0.5)
    for corner, sign in ((0, -1), (2, 1)):
        cells[..., corner] = (xs.astype(FLOAT32) + sign * half[:, 0]) * scale[1]
        cells[..., corner + 1] = ((ys.astype(FLOAT32) + sign * half[:, 1]) * scale[0])[:, None]

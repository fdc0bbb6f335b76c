"""One feature map's share of a PriorSet, before its boxes are written."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.records import Array
from .._inputs.arrays import FLOAT32


class Grid(NamedTuple):
    """How a level is laid out: row by row, cell by cell. Lengths are pixels."""

    cells: tuple[int, int]  # rows, columns
    step: tuple[float, float]  # down, across
    sides: Array  # (priors per cell, 2): width, height, before corners are clipped
    offset: float = 0.5  # of a cell's centre, in steps

    @property
    def size(self) -> int:
        return self.cells[0] * self.cells[1] * len(self.sides)


class Level(NamedTuple):
    grid: Grid
    write: Callable[[Array], None]  # fills a (grid.size, 4) float32 host array


def write_centred(xs: Array, ys: Array, sides: Array, scale: tuple[int, int], out: Array) -> None:
    """(centre -/+ side / 2) * scale in float32, as PyTorch models turn centres into corners.

    `xs` is (columns, 1 or priors per cell), `ys` likewise for rows, `scale` is (height, width).
    """
    cells = out.reshape(len(ys), len(xs), len(sides), 4)
    half = sides.astype(FLOAT32) * np.float32(0.5)
    for corner, sign in ((0, -1), (2, 1)):
        cells[..., corner] = (xs.astype(FLOAT32) + sign * half[:, 0]) * scale[1]
        cells[..., corner + 1] = ((ys.astype(FLOAT32) + sign * half[:, 1]) * scale[0])[:, None]

"""Points on grids: which cells lie in a box, without looking at any that do not."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..math.arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..math.elementary import from_bits
from ..types import Box, NumPyArray, Real
from .records import PointGrid

Window = tuple[int, int, int, int]  # top, bottom, left, right; the second of each is past the end


class Level(NamedTuple):
    """The point of a cell is (column + offset) * step_x, (row + offset) * step_y."""

    first: int
    rows: int
    columns: int
    step_y: Real
    step_x: Real
    offset: Real
    side: Real  # the width of its priors


_FIELDS = len(Level._fields)


def level_table(levels: Iterable[Level]) -> NumPyArray:
    """int32, with the floats as their bits."""
    rows = list(levels)
    table = np.empty((len(rows), _FIELDS), np.int32)
    for row, level in zip(table, rows, strict=True):
        row[:3], row[3:].view(np.float32)[:] = level[:3], level[3:]
    return table.ravel()


@shared
def level_at(grid: PointGrid, index: int) -> Level:
    table, at = grid.table, index * _FIELDS
    return Level(
        np.int64(table[at]),  # type: ignore[arg-type]
        np.int64(table[at + 1]),  # type: ignore[arg-type]
        np.int64(table[at + 2]),  # type: ignore[arg-type]
        from_bits(table[at + 3]),
        from_bits(table[at + 4]),
        from_bits(table[at + 5]),
        from_bits(table[at + 6]),
    )


@shared
def level_of(grid: PointGrid, prior: int) -> Level:
    index = 0
    while index + 1 < grid.levels and grid.table[(index + 1) * _FIELDS] <= prior:
        index += 1
    return level_at(grid, index)


@shared
def x_of(level: Level, column: int) -> Real:
    return mul(np.float32(np.int32(column)) + level.offset, level.step_x)


@shared
def y_of(level: Level, row: int) -> Real:
    return mul(np.float32(np.int32(row)) + level.offset, level.step_y)


@shared
def point_of(level: Level, prior: int) -> tuple[Real, Real]:
    cell, columns = np.uint32(prior - level.first), np.uint32(level.columns)
    row = np.uint32(cell // columns)
    return x_of(level, cell - row * columns), y_of(level, row)  # type: ignore[arg-type]


@shared
def centre_of(box: Box) -> tuple[Real, Real]:
    return mul(box[0] + box[2], HALF), mul(box[1] + box[3], HALF)


@shared
def around(x: Real, y: Real, half_width: Real, half_height: Real) -> Box:
    return x - half_width, y - half_height, x + half_width, y + half_height


@shared
def margin(x: Real, y: Real, box: Box) -> Real:
    """The distance from a point to the box's nearest side; negative outside."""
    return lesser(lesser(x - box[0], y - box[1]), lesser(box[2] - x, box[3] - y))


@shared
def _span(
    low: Real, high: Real, gap: Real, step: Real, offset: Real, cells: int
) -> tuple[int, int]:
    """A guess that is a little too wide, narrowed by the very test that it stands for."""
    last = np.float32(np.int32(cells))
    start = int(np.int32(lesser(greater(low / step - offset, ZERO), last)))
    stop = int(np.int32(lesser(greater((high / step - offset) + (ONE + HALF), ZERO), last)))
    while start < stop and not mul(np.float32(np.int32(start)) + offset, step) - low > gap:
        start += 1
    while start < stop and not high - mul(np.float32(np.int32(stop - 1)) + offset, step) > gap:
        stop -= 1
    return start, stop


@shared
def window(level: Level, box: Box, gap: Real) -> Window:
    """Exactly the cells whose point's margin is above `gap`, which is 0 or more."""
    top, bottom = _span(box[1], box[3], gap, level.step_y, level.offset, level.rows)
    left, right = _span(box[0], box[2], gap, level.step_x, level.offset, level.columns)
    return top, bottom, left, right

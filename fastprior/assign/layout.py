"""An assigner's own priors as its kernels need them, and the checks of its settings."""

from typing import Any, NamedTuple

import numpy as np

from .._backends.host import HOST
from .._core.assign.point_grid import Level, level_table
from .._core.assign.top_k import LONGEST_LIST
from .._core.types import FLOAT32, NumPyArray, Real
from .._util import checks
from ..priors.points import write_level
from ..priors.prior_set import PriorSet, checked_priors

_MOST_CELLS = 2**22  # along one side, so that float32 tells neighbouring points apart


class Layout(NamedTuple):
    priors: Any = None  # as given
    boxes: NumPyArray | None = None  # float32
    table: NumPyArray = level_table([])
    levels: int = 0
    variances: tuple[Real, ...] = (np.float32(1),) * 4

    def check_coding(self, coding: str, call_may_bring_priors: bool) -> None:
        if coding == "distances" and not self.levels:
            raise ValueError("coding='distances' needs priors with levels, such as a point_grid")
        if coding == "deltas" and self.priors is None and not call_may_bring_priors:
            raise ValueError("coding='deltas' needs priors, and this assigner has none")


def any_priors(priors: Any) -> Layout:
    """A PriorSet, a (P, 4) array or None."""
    if priors is None:
        return Layout()
    if not isinstance(priors, PriorSet):
        boxes = checked_priors("priors", priors)
        return Layout(boxes, HOST.convert(boxes, FLOAT32))
    height, width = priors.image_size if priors.normalized else (1, 1)
    levels = [
        Level(first, *grid.cells, grid.step[0] / height, grid.step[1] / width, grid.offset, side)
        for grid, first in zip(priors.levels, priors.level_offsets, strict=False)
        for side in [grid.sides[0, 0] / width]
    ]
    boxes, variances = HOST.convert(priors.boxes, FLOAT32), tuple(map(np.float32, priors.variances))
    return Layout(priors, boxes, level_table(levels), len(levels), variances)


def points(priors: Any) -> Layout:
    """For the matchers that find a cell by arithmetic, and never search the priors."""
    if not isinstance(priors, PriorSet) or not priors.levels:
        raise ValueError("priors has no levels; make it with point_grid(image_size, strides)")
    if priors.normalized:
        raise ValueError("priors must be in pixels, like those of point_grid; they are normalized")
    for i, (grid, first) in enumerate(zip(priors.levels, priors.level_offsets, strict=False)):
        if len(grid.sides) != 1:
            raise ValueError(f"priors must have one per cell; level {i} has {len(grid.sides)}")
        if max(grid.cells) > _MOST_CELLS or min(grid.step) <= 0:
            raise ValueError(f"priors: level {i} has {grid.cells} cells at a step of {grid.step}")
        expected = np.empty((grid.size, 4), FLOAT32)
        write_level(grid, expected)
        if np.abs(priors.boxes[first : first + grid.size] - expected).max() > 0.01 * min(grid.step):
            raise ValueError(f"priors: level {i} is clipped, or not centred on its cells")
    return any_priors(priors)


def list_length(name: str, value: Any, most: int = LONGEST_LIST) -> int:
    length = checks.integer(name, value)
    if not 1 <= length <= most:
        raise ValueError(f"{name} must be from 1 to {most}; got {value!r}")
    return length


def not_negative(name: str, value: Any, most: float = np.inf) -> float:
    result = checks.finite(name, value)
    if not 0 <= result <= most:
        limits = "0 or more" if most == np.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be {limits}; got {value!r}")
    return result


def above_zero(name: str, value: Any) -> float:
    return checks.positive(name, [value])[0]

"""The points of anchor-free detectors, each held as a square prior."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.types import FLOAT32, NumPyArray
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import Numbers, Size
from .generators import maps_at
from .levels import Grid, Level, write_centred
from .prior_set import PriorSet, assemble


@uncompiled
def point_grid(
    image_size: Size,
    strides: Iterable[int],
    *,
    offset: float = 0.5,
    scale: float = 1,
    variances: Numbers = 1,
) -> PriorSet:
    """One square for each cell of each feature map, in pixels.

    Args:
        image_size: (height, width), or one number for both.
        strides: One for each level. Its map is image_size / stride, rounded up.
        offset: A square is centred on (index + offset) * stride.
        scale: Its side is scale * stride.
        variances: One or four values, by which an assigner divides deltas, and `decode` multiplies.

    Returns:
        The priors, level by level and then row by row.

    >>> len(point_grid(640, (8, 16, 32)))
    8400
    """
    image = checks.size("image_size", image_size)
    steps = checked_strides(strides)
    offset, (scale,) = checks.finite("offset", offset), checks.positive("scale", [scale])
    grids = [
        Grid(cells, (step, step), np.full((1, 2), scale * step), offset)
        for cells, step in zip(maps_at(image, steps), steps, strict=True)
    ]
    return one_per_cell(grids, image, variances)


def checked_strides(strides: Any) -> tuple[int, ...]:
    steps = tuple(checks.integer("strides", step) for step in checks.positive("strides", strides))
    if not steps:
        raise ValueError("strides must have at least one value")
    return steps


def one_per_cell(grids: Iterable[Grid], image_size: Size, variances: Numbers = 1) -> PriorSet:
    levels = [Level(grid, functools.partial(write_level, grid)) for grid in grids]
    return assemble(levels, image_size=image_size, normalized=False, variances=variances)


def write_level(grid: Grid, out: NumPyArray) -> None:
    ys, xs = (
        (np.arange(cells, dtype=FLOAT32) + np.float32(grid.offset)) * np.float32(step)
        for cells, step in zip(grid.cells, grid.step, strict=True)
    )
    write_centred(xs[:, None], ys[:, None], grid.sides, (1, 1), out)

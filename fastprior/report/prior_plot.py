"""A picture of each level's priors over the image."""

from typing import Any, BinaryIO

import numpy as np

from .._util.checks import require
from ..priors.levels import Grid
from ..priors.prior_set import PriorSet, in_pixels

_COLUMNS = 4
_MOST_DOTS = 64  # along an axis; more would be a grey wash


def plot_levels(priors: PriorSet, title: str, file: BinaryIO, kind: str) -> None:
    levels = len(priors.levels)
    if not levels:
        raise ValueError(f"{title} cannot be plotted: the grids of its levels are not known")
    rows = -(-levels // _COLUMNS)
    columns = -(-levels // rows)
    figure = require("matplotlib.figure", "plot").Figure(
        (3.6 * columns, 3.8 * rows + 0.5), layout="constrained"
    )
    height, width = priors.image_size
    figure.suptitle(
        f"{title}: {len(priors):,} priors on a {height}x{width} image\n"
        "the boxes of each level's middle cell; dots are cell centres",
        parse_math=False,
    )
    for level, grid in enumerate(priors.levels):
        boxes = in_pixels(priors, priors.boxes[slice(*priors.level_offsets[level : level + 2])])
        axes = figure.add_subplot(rows, columns, level + 1)
        axes.set_title("level {}: {}x{} cells, {} each".format(level, *grid.cells, len(grid.sides)))
        _draw(axes, grid, boxes.reshape(*grid.cells, -1, 4), height, width)
    figure.savefig(file, format=kind, dpi=110)


def _draw(axes: Any, grid: Grid, cells: Any, height: int, width: int) -> None:
    from matplotlib.patches import Rectangle

    axes.add_patch(Rectangle((0, 0), width, height, facecolor="0.94", edgecolor="0.5"))
    middle = cells[grid.cells[0] // 2, grid.cells[1] // 2]
    shapes = [tuple(sides) for sides in grid.sides.tolist()]
    for (x1, y1, x2, y2), shape in zip(middle, shapes, strict=True):
        colour = f"C{list(dict.fromkeys(shapes)).index(shape) % 10}"
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, zorder=3))
    every = -(-max(grid.cells) // _MOST_DOTS)
    ys, xs = (
        (np.arange(0, count, every) + grid.offset) * step
        for count, step in zip(grid.cells, grid.step, strict=True)
    )
    axes.scatter(*np.meshgrid(xs, ys), s=np.clip(60 / max(len(xs), len(ys)), 1, 12), c="0.6", lw=0)
    if every > 1:
        axes.set_xlabel(f"one centre in {every} along each axis")
    axes.set_aspect("equal")
    axes.invert_yaxis()

"""`fastprior priors`."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .._util.atomic import refuse_same_file, replacing
from ..priors.levels import Grid
from ..priors.prior_set import PriorSet, write_priors
from ..report.prior_plot import plot_levels
from .options import PRIORS_HELP, ImageSize, Units, Variances, priors_named
from .terminal import print_facts, print_table


def priors(
    source: Annotated[str, typer.Argument(metavar="NAME|FILE", help=PRIORS_HELP)],
    image_size: ImageSize = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.npy", help="Write the (P, 4) boxes."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw each level's boxes.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write a priors file, with the levels.")
    ] = None,
    units: Units = None,
    variances: Variances = None,
) -> None:
    """Show a model's priors, level by level."""
    refuse_same_file([Path(source)], [output, plot, save])
    prior_set = priors_named(source, image_size, units, variances, needs_variances=bool(save))
    with contextlib.ExitStack() as files:
        if output:
            np.save(files.enter_context(replacing(output)), prior_set.boxes)
        if save:
            write_priors(files.enter_context(replacing(save)), prior_set)
        if plot:
            kind = plot.suffix.lower().lstrip(".") or "png"
            plot_levels(prior_set, Path(source).name, files.enter_context(replacing(plot)), kind)
    _print_levels(source, prior_set)


def _print_levels(source: str, priors: PriorSet) -> None:
    print_facts(
        {
            "priors": f"{len(priors):,} ({source})",
            "image": "{}x{} (height x width)".format(*priors.image_size),
            "units": "fractions of the image" if priors.normalized else "pixels",
            "variances": ", ".join(f"{variance:g}" for variance in priors.variances),
        }
    )
    if not priors.levels:
        return
    print()
    print_table(
        ["level", "grid", "step", "per cell", "count", "box shapes (height x width, pixels)"],
        [_row(level, grid) for level, grid in enumerate(priors.levels)],
    )


def _row(level: int, grid: Grid) -> list[str]:
    shapes = Counter(_size(height, width) for width, height in grid.sides.tolist())
    return [
        str(level),
        _size(*grid.cells),
        _size(*grid.step),
        str(len(grid.sides)),
        f"{grid.size:,}",
        ", ".join(shape if n == 1 else f"{shape} ({n} times)" for shape, n in shapes.items()),
    ]


def _size(height: float, width: float) -> str:
    return f"{round(height, 1):g}x{round(width, 1):g}"

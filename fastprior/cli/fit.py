"""`fastprior fit`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, get_args

import typer

from .._inputs.backend import HOST
from .._util import checks
from .._util.atomic import refuse_same_file, replacing
from .._util.kinds import Resize
from ..assign.assigner import Assigner, best_ious
from ..io.annotations import Annotations, resized
from ..jobs.fitting import checked_layout, fit_priors
from ..priors.generators import usual_shapes
from ..priors.prior_set import PriorSet, write_priors
from ..report.coverage import coverage, summary_of
from ..report.page import Report, render_page
from ..report.snippets import snippets
from . import options
from .options import priors_named
from .terminal import noted_warnings, print_facts, print_line, print_table, progress_bar


@options.with_reading_options
def fit(
    reading: options.Reading,
    annotations: Annotated[Path | None, typer.Argument(help=options.ANNOTATIONS_HELP)] = None,
    image_size: Annotated[str, typer.Option(metavar="HxW", help="The network's input.")] = "640",
    strides: Annotated[str, typer.Option(metavar="S,S,...", help="One a level.")] = "8,16,32",
    per_cell: Annotated[int, typer.Option(help="Shapes of each level.")] = 3,
    resize: Annotated[
        str, typer.Option(metavar="stretch|letterbox", help="How an image is brought to the input.")
    ] = "letterbox",
    seed: Annotated[int, typer.Option(help="The same seed gives the same priors.")] = 0,
    priors: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The priors to compare with; else the usual ones."),
    ] = None,
    units: options.Units = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the priors file.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a report of before and after.")
    ] = None,
    as_json: options.AsJson = False,
    variances: Annotated[
        str, typer.Option(metavar="V[,V,V,V]", help="Those that the fitted priors carry.")
    ] = "1",
) -> None:
    """Find the prior shapes that overlap a data set's boxes best."""
    size = options.parse_size("--image-size", image_size)
    how: Resize = checks.choice("resize", resize, get_args(Resize))
    fitted_variances = checks.four_variances(options.parse_numbers("--variances", variances))
    steps, per_cell = checked_layout(options.parse_numbers("--strides", strides), per_cell)
    refuse_same_file(
        [annotations, reading.classes, Path(priors) if priors else None], [output, html]
    )
    if priors:
        name, before = priors, priors_named(priors, image_size, units)
    else:
        name, before = usual_shapes(steps, per_cell, image_size=size)
    with contextlib.ExitStack() as files:
        priors_file, page = (
            path and files.enter_context(replacing(path)) for path in (output, html)
        )
        with noted_warnings() as caught:
            source, data = reading.with_units(units, [priors], [annotations]).read(
                annotations, how, "cpu"
            )
            with progress_bar() as stage:
                after = fit_priors(
                    data,
                    image_size=size,
                    strides=steps,
                    per_cell=per_cell,
                    resize=how,
                    seed=seed,
                    progress=stage("Fitting"),
                    variances=fitted_variances,
                )
        notes = list(map(str, caught))
        ious = {
            label: _best_ious(data, each, how)
            for label, each in ((name, before), ("fitted", after))
        }
        if priors_file:
            write_priors(priors_file, after)
        if page:
            results = (coverage(data, each, resize=how) for each in (before, after))
            labels = f"before ({name})", "after (fitted)"
            reports = [
                Report(label, r, summary_of(r, caught))
                for label, r in zip(labels, results, strict=True)
            ]
            page.write(render_page(source, reports, notes, snippets(after)).encode())
    summary = {
        "shapes": [level.sides.tolist() for level in after.levels],
        "mean_best_iou": ious["fitted"][0],
        "mean_best_iou_before": ious[name][0],
        "before": name,
        "strides": steps,
        "image_size": size,
        "resize": how,
        "boxes": ious["fitted"][1],
        "synthetic": not annotations,
        "output": output and str(output),
        "notes": notes,
    }
    if as_json:
        print(json.dumps(summary))
        return
    print_facts(
        {
            "data": f"{source}: {summary['boxes']:,} boxes, {how} to {size[0]}x{size[1]}",
            "mean best IoU": f"{summary['mean_best_iou']:.3f} "
            f"({name}: {summary['mean_best_iou_before']:.3f})",
            "output": output or "not written; pass -o FILE.npz",
        }
    )
    print_line("")
    print_table(
        ["stride", "shapes (width x height, pixels)"],
        [
            [str(step), ", ".join(f"{width:g}x{height:g}" for width, height in level.sides)]
            for step, level in zip(steps, after.levels, strict=True)
        ],
    )


def _best_ious(data: Annotations, priors: PriorSet, resize: Resize) -> tuple[float, int]:
    """Their mean, as `coverage` finds it, and the number of boxes."""
    ious = best_ious(Assigner(priors), HOST, resized(data, priors, resize).boxes)
    return float(ious.mean(dtype=float)), len(ious)

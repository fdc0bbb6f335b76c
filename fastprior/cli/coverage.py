"""`fastprior coverage`."""

import contextlib
import json
import textwrap
from pathlib import Path
from typing import Annotated, Any

import typer

from .._inputs.devices import named_backend
from .._util.atomic import refuse_same_file, replacing
from .._util.kinds import Resize
from ..assign.assigner import thresholds
from ..jobs.batches import check_priors
from ..priors.prior_set import resize_for
from ..report.coverage import IOU_BINS, OUTCOMES, Figures, percent, summary_of
from ..report.coverage import coverage as measure
from ..report.page import Report, data_facts, groups_side_by_side, render_page
from . import options
from .options import priors_named
from .terminal import noted_warnings, print_line, print_table

_CLASSES_SHOWN, _IMAGES_SHOWN = 10, 5
_COLUMNS = ["boxes", "reach", "rescued", "no prior", "median IoU", "positives per box", "per level"]


@options.with_reading_options
def coverage(
    reading: options.Reading,
    annotations: Annotated[Path | None, typer.Argument(help=options.ANNOTATIONS_HELP)] = None,
    priors: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help=f"{options.PRIORS_HELP} Repeat it to compare."),
    ] = None,
    image_size: options.ImageSize = None,
    rule: options.Rule = "ssd",
    positive: Annotated[float, typer.Option(help="The IoU threshold.")] = 0.5,
    device: options.Device = "cpu",
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the full report.")
    ] = None,
    as_json: options.AsJson = False,
    resize: options.Resize = None,
    units: options.Units = None,
) -> None:
    """Show which objects the priors will fail to learn."""
    rule_name, where = options.rule_and_device(rule, device)
    named_backend(where)  # Refuses a missing GPU before any file is read.
    thresholds("ssd", positive, None)
    names = priors or ["ssd300"]
    refuse_same_file([annotations, reading.classes, *map(Path, names)], [html])
    prior_sets = [priors_named(name, image_size, units) for name in names]
    for prior_set in prior_sets:
        check_priors(prior_set, rule_name)
    with replacing(html) if html else contextlib.nullcontext() as page:
        hows = [resize_for(prior_set, resize) for prior_set in prior_sets]
        strictest: Resize = "letterbox" if "letterbox" in hows else "stretch"
        reading = reading.with_units(units, names, [annotations])
        with noted_warnings() as caught:
            source, data = reading.read(annotations, strictest, device)
        reports, notes = [], list(map(str, caught))
        for name, prior_set, how in zip(names, prior_sets, hows, strict=True):
            result = measure(
                data, prior_set, rule=rule_name, positive=positive, device=where, resize=how
            )
            reports.append(Report(name, result, summary_of(result, caught)))
        if page:
            page.write(render_page(source, reports, notes).encode())
    if as_json:
        each = [{"name": report.name, **report.summary} for report in reports]
        print(
            json.dumps(
                {
                    **reports[0].summary,
                    "synthetic": not annotations,
                    "notes": notes,
                    "reports": each,
                }
            )
        )
    else:
        _print(source, reports)


def _print(source: str, reports: list[Report]) -> None:
    for report in reports:
        for line in textwrap.wrap(f"{report.name}: {report.summary['finding']}", 100):
            print_line(line)
    print_line(f"Data: {source}; {data_facts(reports[0].summary)}.")
    if not reports[0].summary["boxes"]:
        return
    print()
    pairs = range(0, IOU_BINS, 2)
    print_table(
        ["best IoU", *(report.name for report in reports)],
        [
            [f"{i / IOU_BINS:.1f} to {(i + 2) / IOU_BINS:.1f}", *(_bar(r, i) for r in reports)]
            for i in pairs
        ],
    )
    _print_groups("size", groups_side_by_side(reports, "by_size"), reports)
    by_class = groups_side_by_side(reports, "by_class")
    title = (
        f"worst {_CLASSES_SHOWN} of {len(by_class)} classes"
        if by_class[_CLASSES_SHOWN:]
        else "class"
    )
    _print_groups(title, by_class[:_CLASSES_SHOWN], reports)
    for report in reports:
        if images := report.summary["worst_images"][:_IMAGES_SHOWN]:
            print()
            header = [f"worst images, {report.name}", "boxes", "rescued", "no prior"]
            print_table(header, [list(map(str, image.values())) for image in images])


def _bar(report: Report, first_bin: int) -> str:
    count = sum(report.summary["iou_histogram"][first_bin : first_bin + 2])
    share = percent({"boxes": report.summary["boxes"], "here": count}, "here")
    return f"{share:>6} {'#' * round(40 * count / report.summary['boxes'])}"


def _print_groups(title: str, groups: list[Any], reports: list[Report]) -> None:
    rows = [
        [first["name"] if i == 0 else "", reports[i].name, *_cells(group)]
        for first, *each in groups
        for i, group in enumerate(each)
        if group
    ]
    table = [[title, "priors", *_COLUMNS], *rows]
    if len(reports) == 1:
        table = [[row[0], *row[2:]] for row in table]
    print()
    print_table(table[0], table[1:])


def _cells(group: Figures) -> list[str]:
    return [
        f"{group['boxes']:,}",
        *(percent(group, name) for name in OUTCOMES),
        f"{group['median_iou']:.2f}",
        f"{group['positives_per_box']:.1f}",
        " ".join(f"{count / group['boxes']:.1f}" for count in group["positives_per_level"]),
    ]

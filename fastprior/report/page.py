"""The report as one HTML page that loads nothing and runs no script."""

import html
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from ..io.folders import visible
from ..jobs.batches import WITHOUT_THRESHOLD
from .charts import iou_chart, shape_chart, share_bar, small_bars
from .coverage import OUTCOMES, Coverage, Figures, Group, Summary, percent
from .snippets import Snippet

Grouping = Literal["by_size", "by_class"]

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 24px auto;
  max-width: 1360px; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 0 8px } h2 { font-size: 18px; margin: 28px 0 4px }
h3 { font-size: 15px; margin: 10px 0 2px } p { margin: 6px 0; max-width: 66em }
.finding { font-size: 17px } .aside { color: #566173; font-size: 14px }
.columns { display: flex; flex-wrap: wrap; gap: 0 32px }
.columns > * { flex: 0 1 460px; min-width: 0 }
pre { background: #f3f5f8; padding: 10px; max-height: 15em; overflow: auto; user-select: all }
.wide { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 7px; text-align: right; border-bottom: 1px solid #e3e7ec }
td { white-space: nowrap }
th { font-size: 13px; vertical-align: bottom; white-space: normal; overflow-wrap: normal }
tr > :first-child { text-align: left; white-space: normal; min-width: 8.5em; max-width: 22em }
th[colspan] { text-align: center; font-size: 15px; border-left: 12px solid #fff }
td svg { vertical-align: middle } .chart { width: 100% }
.chart text { font-size: 12px; fill: #3c4656 }
.reached { fill: #2b78b8; color: #2b78b8 } .rescued { fill: #eda32b; color: #eda32b }
.unmatched { fill: #b3202c; color: #b3202c } .plain { fill: #6b7788 }
.grid { stroke: #e3e7ec } .threshold { stroke: #1c2430; stroke-dasharray: 4 3 }
.prior { fill: #fff; stroke: #000; stroke-width: 1.3 }
"""
_LEGEND = (
    '<p class="aside"><span class="reached">&#9632;</span> reach the threshold &emsp;'
    '<span class="rescued">&#9632;</span> only rescued: given their best prior although it is '
    'below the threshold &emsp;<span class="unmatched">&#9632;</span> get no prior: they overlap '
    "none, or other boxes took theirs. Circles are the priors' shapes; a square has the colour of "
    "most boxes in it, and is stronger where they are many.</p>"
)
_NO_THRESHOLD = '<p class="aside">This rule has no threshold: a box reaches it with any prior.</p>'
_COLUMNS = (
    "",
    "reach",
    "only rescued",
    "no prior",
    "best IoU, 0 to 1",
    "median",
    "positives per box",
    "by level",
)


class Report(NamedTuple):
    name: str
    result: Coverage
    summary: Summary


def _text(value: object) -> str:
    return html.escape(visible(str(value)))


def data_facts(summary: Summary) -> str:
    reasons = ", ".join(f"{n:,} {why}" for why, n in summary["skipped_by_reason"].items())
    skipped = f"{summary['skipped']:,} skipped" + (f" ({reasons})" if reasons else "")
    used = f"{summary['images']:,} images, {summary['boxes']:,} boxes"
    return f"{used}, {skipped}; rule {summary['rule']}"


def groups_side_by_side(reports: Sequence[Report], key: Grouping) -> list[list[Any]]:
    """A row for each group, with each report's figures for it.

    Classes come worst first, and sizes end with a row for all boxes.
    """
    tables = []
    for report in reports:
        table: dict[tuple[str, int], Group] = {}
        seen: Counter[str] = Counter()  # Two classes may have one name.
        for group in report.summary[key]:
            seen[group["name"]] += 1
            table[group["name"], seen[group["name"]]] = group
        tables.append(table)
    merged = {name: group for table in reversed(tables) for name, group in table.items()}
    names = list(dict.fromkeys(name for table in tables for name in table))
    if key == "by_class":
        names.sort(key=lambda n: (merged[n]["reached"] / merged[n]["boxes"], -merged[n]["boxes"]))
    rows: list[list[Any]] = [
        [merged[name], *(table.get(name) for table in tables)] for name in names
    ]
    if key == "by_size":
        rows.append([{**reports[0].summary, "name": "all"}, *(r.summary for r in reports)])
    return rows


def render_page(
    source: str, reports: Sequence[Report], notes: Sequence[str], settings: Sequence[Snippet] = ()
) -> str:
    words = {"stretch": "stretched", "letterbox": "letterboxed"}
    how = words[reports[0].summary["resize"]]
    if len({report.summary["resize"] for report in reports}) > 1:
        how = " and ".join(f"{words[r.summary['resize']]} for {_text(r.name)}" for r in reports)
    body = [
        f"<h1>Do these priors fit {_text(source)}?</h1>",
        *(
            f'<p class="finding"><b>{_text(r.name)}.</b> {_text(r.summary["finding"])}</p>'
            for r in reports
        ),
        f'<p class="aside">{data_facts(reports[0].summary)}. Each image is {how} to the '
        "priors' image. An object's size is the root of its area, in its own image.</p>",
        *(f"<p><b>Note:</b> {_text(note)}.</p>" for note in notes),
        "<h2>Each box's best IoU, and its shape</h2>",
        _LEGEND,
        *([_NO_THRESHOLD] if reports[0].summary["rule"] in WITHOUT_THRESHOLD else []),
        _charts(reports),
        *(["<h2>The fitted priors, ready to paste</h2>"] if settings else []),
        *(
            f'<h3>{title}</h3><p class="aside">{_text(caveat)}</p><pre>{html.escape(text)}</pre>'
            for title, caveat, text in settings
        ),
        "<h2>By object size</h2>",
        _group_table(reports, "by_size", "size"),
        "<h2>Worst images</h2>",
        _columns(_heading(report) + _worst_images(report) for report in reports),
        "<h2>By class, worst first</h2>",
        _group_table(reports, "by_class", "class"),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
        "style-src 'unsafe-inline'\">"
        f"<title>Prior coverage: {_text(source)}</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )


def _charts(reports: Sequence[Report]) -> str:
    ious = [_heading(report) + iou_chart(report.result) for report in reports]
    shapes = [shape_chart(report.result) for report in reports]
    levels = [_levels(report) for report in reports]
    if len(reports) == 1:
        return _columns([ious[0] + levels[0], shapes[0]])
    return _columns(map("".join, zip(ious, shapes, levels, strict=True)))


def _heading(report: Report) -> str:
    height, width = report.result.priors.image_size
    facts = f"{report.summary['priors']:,} priors at {height}x{width}"
    mean = f"mean best IoU {report.summary['mean_best_iou']:.3f}"
    return f"<h3>{_text(report.name)}: {facts}, {mean}</h3>"


def _columns(blocks: Iterable[str]) -> str:
    return f'<div class="columns">{"".join(f"<div>{block}</div>" for block in blocks)}</div>'


def _table(header: Iterable[str], rows: Iterable[Iterable[object]], above: str = "") -> str:
    lines = ["".join(f"<th>{name}</th>" for name in header)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="wide"><table>{above}{body}</table></div>'


def _levels(report: Report) -> str:
    priors = report.result.priors
    sizes = [stop - start for start, stop in itertools.pairwise(priors.level_offsets)]
    grids = ["{}x{}".format(*grid.cells) for grid in priors.levels] or ["unknown"] * len(sizes)
    rows = zip(grids, sizes, report.summary["positives_per_level"], strict=True)
    boxes = max(report.summary["boxes"], 1)
    return _table(
        ("level", "grid", "priors", "positives", "per box"),
        (
            (level, grid, f"{size:,}", f"{count:,}", f"{count / boxes:.2f}")
            for level, (grid, size, count) in enumerate(rows)
        ),
    )


def _cells(group: Figures | None) -> list[str]:
    if group is None:
        return [""] * len(_COLUMNS)
    return [
        share_bar([group[name] for name in OUTCOMES]),
        *(percent(group, name) for name in OUTCOMES),
        small_bars(group["iou_histogram"], 3),
        f"{group['median_iou']:.2f}",
        f"{group['positives_per_box']:.1f}",
        small_bars(group["positives_per_level"], 7),
    ]


def _group_table(reports: Sequence[Report], key: Grouping, title: str) -> str:
    rows = (
        [
            _text(first["name"]),
            f"{first['boxes']:,}",
            *(cell for one in each for cell in _cells(one)),
        ]
        for first, *each in groups_side_by_side(reports, key)
        if first
    )
    names = "".join(f'<th colspan="{len(_COLUMNS)}">{_text(r.name)}</th>' for r in reports)
    return _table(
        (title, "boxes", *_COLUMNS * len(reports)), rows, f"<tr><th></th><th></th>{names}</tr>"
    )


def _worst_images(report: Report) -> str:
    images = report.summary["worst_images"]
    rows = ((_text(i["name"]), i["boxes"], i["rescued"], i["unmatched"]) for i in images)
    table = _table(("image", "boxes", "only rescued", "no prior"), rows)
    return table if images else "<p>None: every box reaches the threshold.</p>"

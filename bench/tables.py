"""Rewrites the tables of times in the README and docs/ from one run's JSON, for `make figures`.

python -m bench.tables RUN.json

A table lies between `<!-- times: JOBS ; COLUMN ; ... -->` and `<!-- end -->`. JOBS is a regular
expression for whole titles, whose group, if it has one, names the row. A column is a side's name,
or `Heading=>NAME`. NAME may also be `first`, `others` (without a column) or `closest` (the peer).
`<!-- peaks: ... -->` is the same for peak memory, and `<!-- counts: ... -->` for operations.
"""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(
    r"(<!-- (times|peaks|counts|machine):? ?(.*?) -->\n)"
    r"(?:\n|\|.*\n|\*\*Hardware.*\n)*(<!-- end -->)?"
)
_NO_PEER = re.compile(r"fastprior|floor|mirror|a copy")
# For each kind of table: its heading, the figure that a benchmark has noted, and its factor.
_KINDS = {
    "times": ("Milliseconds", "seconds", 1e3),
    "peaks": ("Peak megabytes", "megabytes", 1),
    "counts": ("PyTorch's operations", "operations", 1),
}


def figures_in(run, kind):
    """For each job, each side's figure: the median of its rounds."""
    rounds, (_, name, factor) = defaultdict(lambda: defaultdict(list)), _KINDS[kind]
    for entry in run["benchmarks"]:
        if value := entry["extra_info"].get(name):
            rounds[entry["group"]][entry["name"]].append(factor * value)
    return {job: {side: median(ms) for side, ms in sides.items()} for job, sides in rounds.items()}


def rounded(value, digits=2):
    value = float(f"{value:.{digits}g}")
    return f"{value:,.0f}" if value >= 10 else f"{value:#.{digits}g}"


def cell(name, sides, named):
    """Ratios are to the first column. Peers allocate, so `first` prefers our side that does."""
    first = next(side for side in ["fastprior, allocating", *sides] if side in sides)
    first = named[0] if named[0] in sides else first
    base = sides[first]

    def time(side):
        ratio = "" if side == first else f" ({rounded(sides[side] / base)}x)"
        return rounded(sides[side], 2 + (sides[side] >= 1)) + ratio

    if name == "others":
        return ", ".join(f"{side} {time(side)}" for side in sides if side not in (first, *named))
    if name == "closest":
        peers = [side for side in sides if not _NO_PEER.match(side)]
        return f"{(side := min(peers, key=sides.get))} {time(side)}" if peers else ""
    side = first if name == "first" else name
    return time(side) if side in sides else ""


def table(description, run, kind):
    pattern, *columns = (part.strip() for part in description.split(" ; "))
    headings = [column.partition("=>")[0] for column in columns]
    names = [column.rpartition("=>")[2] for column in columns]
    aligned = ["---" if name in ("others", "closest") else "--:" for name in names]
    rows = []
    jobs = list(figures_in(run, kind).items())
    if "(" not in pattern:  # A plain list of titles also gives their order.
        jobs.sort(key=lambda job: [not re.fullmatch(own, job[0]) for own in pattern.split("|")])
    for job, sides in jobs:
        if found := re.fullmatch(pattern, job):
            if "fastprior=>first" in columns and not next(iter(sides)).startswith("fastprior"):
                raise ValueError(f"the run's first side of {job!r} is not fastprior")
            label = next(filter(None, found.groups()), job).strip()
            rows.append([label, *(cell(name, sides, names) for name in names)])
    for i, name in enumerate(names, 1):
        if not any(row[i] for row in rows):
            raise ValueError(f"the run has no time for {name!r} of {pattern!r}")
    lines = [[_KINDS[kind][0], *headings], ["---", *aligned], *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def machine(run):
    info = run["machine_info"]
    processor, flags = info["cpu"]["brand_raw"], info["cpu"].get("flags", [])
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else info["machine"]
    return f"**Hardware.** {info['cpu']['count']} cores of an {processor} ({vectors}).\n"


def rewritten(page, run):
    def block(found):
        if not found[4]:
            raise ValueError(f"only a table may lie between {found[1]!r} and <!-- end -->")
        text = machine(run) if found[2] == "machine" else table(found[3], run, found[2])
        return f"{found[1]}\n{text}\n{found[4]}"

    return _BLOCK.sub(block, page)


if __name__ == "__main__":
    run = json.loads(Path(sys.argv[1]).read_bytes())
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    texts = [
        rewritten(page.read_text("utf-8"), run) for page in pages
    ]  # All, before any is written.
    for page, text in zip(pages, texts, strict=True):
        page.write_text(text, "utf-8")

"""`fastprior encode`."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from .._inputs.devices import named_backend
from .._util.atomic import refuse_same_file
from ..jobs import encoding, shards
from ..jobs.batches import check_priors
from ..jobs.shards import as_shards, shard_names
from ..priors.prior_set import resize_for
from . import options
from .options import priors_named
from .terminal import note, print_facts, progress_bar, report

_COUNTS = ("images", "boxes", "skipped", "positives", "ignored", "unmatched")


@options.with_reading_options
def encode(
    reading: options.Reading,
    annotations: Annotated[
        list[Path] | None,
        typer.Argument(help=options.ANNOTATIONS_HELP),
    ] = None,
    priors: Annotated[str, typer.Option(metavar="NAME|FILE", help=options.PRIORS_HELP)] = "ssd300",
    image_size: options.ImageSize = None,
    rule: options.Rule = "ssd",
    device: options.Device = "cpu",
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="PATH", help="The .npz file, or a folder for one shard each."
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    as_json: options.AsJson = False,
    resize: options.Resize = None,
    units: options.Units = None,
    variances: options.Variances = None,
) -> None:
    """Match every image's boxes to the priors and write the sparse targets."""
    rule_name, where = options.rule_and_device(rule, device)
    if not scheduler:
        named_backend(device)  # Refuses a missing GPU before any file is read.
    sources = annotations or []
    for source in sources:
        source.stat()
    folder = _shard_folder(sources, output)
    targets: list[Path | None] = [Path(output) if output else None] * max(len(sources), 1)
    if folder:
        names = shard_names(sources) or ["synthetic.npz"]
        targets = [folder / name for name in names]
    refuse_same_file([*sources, Path(priors), reading.classes], targets)
    prior_set = priors_named(priors, image_size, units, variances, needs_variances=True)
    check_priors(prior_set, rule_name)
    how = resize_for(prior_set, resize)
    told = reading.with_units(units, [priors], sources).options(how)

    def job(source: Path | None, target: Path | None) -> encoding.EncodeJob:
        if scheduler:  # Workers have working folders of their own.
            source, target = (path and path.absolute() for path in (source, target))
        reuse = bool(source and (folder or scheduler))
        return encoding.EncodeJob(
            source, target, prior_set, rule_name, where, reading.format, told, reuse, how
        )

    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    jobs = list(map(job, sources, targets)) or [job(None, targets[0])]
    if folder:
        jobs = as_shards(jobs)
    summary = {
        **_totals(jobs, _run(jobs, scheduler)),
        "priors": len(prior_set),
        "rule": rule,
        "resize": how,
        "device": device,
        "synthetic": not sources,
        "output": output,
    }
    if not sources:
        note("No annotation file was given, so this ran on the built-in synthetic data set.")
    if as_json:
        print(json.dumps(summary))
    else:
        _print_summary(summary, sources, priors)


def _shard_folder(sources: list[Path], output: str | None) -> Path | None:
    if not output:
        return None
    path = Path(output)
    if len(sources) > 1 and not path.is_dir() and (path.exists() or path.suffix == ".npz"):
        raise ValueError(f"{len(sources)} files make {len(sources)} shards: -o must be a folder")
    return path if len(sources) > 1 or path.is_dir() or output.endswith(("/", os.sep)) else None


def _run(jobs: list[encoding.EncodeJob], scheduler: str | None) -> list[dict[str, Any]]:
    outcomes = {}
    with progress_bar() as stage:
        if len(jobs) == 1 and not scheduler:
            outcomes[0] = encoding.run(jobs[0], stage)
        else:
            progress, positions = (
                stage("Encoding files"),
                {id(job): i for i, job in enumerate(jobs)},
            )
            progress(0, len(jobs))
            ran = shards.run_on_cluster(jobs, scheduler) if scheduler else shards.run_here(jobs)
            for done, (job, outcome) in enumerate(ran, 1):
                if isinstance(outcome, Exception):
                    report(outcome)
                else:
                    outcomes[positions[id(job)]] = outcome
                progress(done, len(jobs))
    shards.agree_on_labels([(jobs[i], outcomes[i]["class_names"]) for i in sorted(outcomes)])
    if len(outcomes) < len(jobs):
        raise typer.Exit(1)
    return [outcomes[i] for i in range(len(jobs))]


def _totals(jobs: list[encoding.EncodeJob], parts: list[dict[str, Any]]) -> dict[str, Any]:
    seconds = sum(part["seconds"] for part in parts)
    matched_now = sum(part["images"] for part in parts if not part["reused"])
    return {
        **{name: sum(part[name] for part in parts) for name in _COUNTS},
        "skipped_by_reason": sum((Counter(part["skipped_by_reason"]) for part in parts), Counter()),
        "images_per_second": round(matched_now / seconds, 1) if seconds > 0 else 0.0,
        "shards": [str(job.output) for job in jobs if job.output],
        "reused": sum(part["reused"] for part in parts),
    }


def _print_summary(summary: dict[str, Any], sources: list[Path], priors: str) -> None:
    reasons = ", ".join(f"{n:,} {why}" for why, n in summary["skipped_by_reason"].items())
    per_image = summary["positives"] / max(summary["images"], 1)
    speed, output = summary["images_per_second"], summary["output"]
    if summary["reused"] or len(summary["shards"]) > 1:
        fresh = len(summary["shards"]) - summary["reused"]
        output += f" ({fresh} written, {summary['reused']} already up to date)"
    print_facts(
        {
            "data": f"{len(sources)} files" if sources[1:] else [*sources, "synthetic"][0],
            "priors": f"{summary['priors']:,} ({priors}), rule {summary['rule']}",
            "resize": summary["resize"],
            "images": f"{summary['images']:,}",
            "boxes": f"{summary['boxes']:,}",
            "skipped": f"{summary['skipped']:,}" + (f" ({reasons})" if reasons else ""),
            "positives": f"{summary['positives']:,} ({per_image:.1f} per image)",
            "unmatched": f"{summary['unmatched']:,} boxes got no prior",
            "speed": f"{speed:,.{0 if speed > 99 else 1}f} images per second "
            f"(without reading and writing, on {summary['device']})",
            "output": output or "not written; pass -o FILE.npz",
        }
    )

"""`fastprior encode`."""

import contextlib
import json
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numba.core import event
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._arrays import Place, named_place
from .._cuda_status import cuda_status
from .._rules import RULES
from ..assign import Assigner
from ..io.annotations import Annotations, stretched
from ..io.atomic import refuse_same_file, replacing
from ..io.reading import read_annotations
from ..io.synthetic import synthetic_annotations
from ..io.target_file import write_targets
from ..targets import SparseTargets
from .options import PRIORS_HELP, ImageSize, load_priors
from .terminal import note, print_facts

_BATCH = 256
_DEMO_IMAGES, _SIMULATED_DEMO_IMAGES = 512, 4


def encode(
    annotations: Annotated[
        Path | None,
        typer.Argument(help="A COCO instances file. Without one: built-in synthetic data."),
    ] = None,
    priors: Annotated[str, typer.Option(metavar="NAME|FILE", help=PRIORS_HELP)] = "ssd300",
    image_size: ImageSize = None,
    rule: Annotated[str, typer.Option(metavar="|".join(RULES), help="How to match.")] = "ssd",
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Where to match.")] = "cpu",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The .npz target file to write."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Match every image's boxes to the priors and write the sparse targets."""
    place = named_place(device)
    refuse_same_file([annotations, Path(priors)], [output])
    with replacing(output) if output else contextlib.nullcontext() as file:
        source = read_annotations(annotations) if annotations else None
        prior_set = load_priors(priors, image_size)
        assigner = Assigner(prior_set, rule=rule)
        data = stretched(source or _demo_data(device), prior_set)
        sparse, seconds = _match_all(assigner, data, place)
        if file:
            write_targets(file, sparse, prior_set, assigner._settings, data)
    summary = {
        **_figures(data, sparse),
        "priors": len(prior_set),
        "images_per_second": round(len(data.counts) / seconds, 1),
        "rule": rule,
        "device": device,
        "synthetic": annotations is None,
        "output": output and str(output),
    }
    if as_json:
        print(json.dumps(summary))
    else:
        _print_summary(summary, annotations or "built-in synthetic data", priors)


def _demo_data(device: str) -> Annotations:
    note("No annotation file given: using the built-in synthetic data set.")
    simulated = device == "cuda" and cuda_status().state == "simulated"
    return synthetic_annotations(_SIMULATED_DEMO_IMAGES if simulated else _DEMO_IMAGES)


def _match_all(assigner: Assigner, data: Annotations, place: Place) -> tuple[SparseTargets, float]:
    """The targets of all images, and the seconds that took once the kernels were loaded."""
    images, offsets = len(data.counts), data.offsets

    def match_batch(first: int) -> list[Any]:
        rows = slice(offsets[first], offsets[min(first + _BATCH, images)])
        boxes, labels = place.upload(data.boxes[rows]), place.upload(data.labels[rows])
        batch = assigner.sparse(boxes, labels, data.counts[first : first + _BATCH])
        return [place.download(part) for part in vars(batch).values()]

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    batches, loading = [], event.TimingListener()
    # Numba holds this lock while it compiles a kernel or loads one from its cache.
    with place, progress, event.install_listener("numba:compiler_lock", loading):
        task = progress.add_task("Loading kernels (the first run compiles them)", total=images)
        start = time.perf_counter()
        for first in range(0, max(images, 1), _BATCH):
            batches.append(match_batch(first))
            progress.update(task, description="Matching", completed=min(first + _BATCH, images))
        seconds = time.perf_counter() - start - (loading.duration if loading.done else 0)
    batch_offsets, *parts = zip(*batches, strict=True)
    counts = np.concatenate([[0], *map(np.diff, batch_offsets)])
    return SparseTargets(np.cumsum(counts, dtype=np.int64), *map(np.concatenate, parts)), seconds


def _figures(data: Annotations, sparse: SparseTargets) -> dict[str, Any]:
    positive = sparse.matched >= 0
    box_rows = np.repeat(data.offsets[:-1], sparse.counts)[positive] + sparse.matched[positive]
    return {
        "images": len(data.counts),
        "boxes": len(data.boxes),
        "skipped": sum(data.skipped.values()),
        "skipped_by_reason": data.skipped,
        "positives": int(positive.sum()),
        "ignored": int((~positive).sum()),
        "unmatched": int((np.bincount(box_rows, minlength=len(data.boxes)) == 0).sum()),
    }


def _print_summary(summary: dict[str, Any], source: object, priors: str) -> None:
    reasons = ", ".join(f"{n:,} {why}" for why, n in summary["skipped_by_reason"].items())
    per_image = summary["positives"] / max(summary["images"], 1)
    print_facts(
        {
            "data": source,
            "priors": f"{summary['priors']:,} ({priors}), rule {summary['rule']}",
            "images": f"{summary['images']:,}",
            "boxes": f"{summary['boxes']:,}",
            "skipped": f"{summary['skipped']:,}" + (f" ({reasons})" if reasons else ""),
            "positives": f"{summary['positives']:,} ({per_image:.1f} per image)",
            "unmatched": f"{summary['unmatched']:,} boxes got no prior",
            "speed": f"{summary['images_per_second']:,} images per second "
            f"(matching alone, on {summary['device']})",
            "output": summary["output"] or "not written; pass -o FILE.npz",
        }
    )

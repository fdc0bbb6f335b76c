"""One annotation file to one target file: the unit of work of `fastprior encode`."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from .._arrays import Place, named_place
from .._cuda_status import cuda_status
from .._version import __version__
from ..assign import Assigner
from ..priors.prior_set import PriorSet
from ..targets import SparseTargets
from .annotations import Annotations, stretched
from .atomic import replacing
from .reading import read_annotations
from .synthetic import synthetic_annotations
from .target_file import TargetFile, load_targets, write_targets

_BATCH = 256
_DEMO_IMAGES, _SIMULATED_DEMO_IMAGES = 512, 4

# Called with the images done and the images in all.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Job:
    source: Path | None  # None for the synthetic data
    output: Path | None
    priors: PriorSet
    rule: str
    device: str
    class_names: tuple[str, ...] | None
    reuse: bool  # keep an output that was written from the same input and settings


def run(job: Job, progress: Progress = lambda done, total: None) -> dict[str, Any]:
    """Do the job and return its figures."""
    fingerprint = _fingerprint(job)
    if job.reuse and job.output and fingerprint:
        with contextlib.suppress(OSError, ValueError):  # Missing or damaged: write it anew.
            earlier = load_targets(job.output)
            if earlier._fingerprint == fingerprint:
                return {**_figures(earlier), "seconds": 0.0, "reused": True}
    with replacing(job.output) if job.output else contextlib.nullcontext() as file:
        data = stretched(_read(job), job.priors)
        assigner = Assigner(job.priors, rule=job.rule)
        sparse, seconds = _match_all(assigner, data, named_place(job.device), progress)
        targets = TargetFile(
            sparse=sparse,
            priors=job.priors,
            settings=assigner._settings,
            image_ids=data.image_ids,
            image_sizes=data.image_sizes,
            class_names=data.class_names,
            boxes=data.boxes,
            box_labels=data.labels,
            box_counts=data.counts,
            skipped=data.skipped,
            _fingerprint=fingerprint,
        )
        if file:
            write_targets(file, targets)
    return {**_figures(targets), "seconds": seconds, "reused": False}


def _fingerprint(job: Job) -> str:
    """Of all that decides the targets. The device does not."""
    if job.source is None or not job.source.is_file():  # A pipe can be read only once.
        return ""
    digest = hashlib.sha256(repr((__version__, job.priors, job.rule, job.class_names)).encode())
    digest.update(job.priors.boxes)
    with job.source.open("rb") as file:
        digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _read(job: Job) -> Annotations:
    if job.source:
        return read_annotations(job.source, class_names=job.class_names)
    simulated = job.device == "cuda" and cuda_status().state == "simulated"
    return synthetic_annotations(_SIMULATED_DEMO_IMAGES if simulated else _DEMO_IMAGES)


def _match_all(
    assigner: Assigner, data: Annotations, place: Place, progress: Progress
) -> tuple[SparseTargets, float]:
    """The targets of all images, and the seconds that took once the kernels were loaded."""
    images, offsets = len(data.counts), data.offsets
    batches, loading = [], event.TimingListener()
    # Numba holds this lock while it compiles a kernel or loads one from its cache.
    with place, event.install_listener("numba:compiler_lock", loading):
        start = time.perf_counter()
        for first in range(0, max(images, 1), _BATCH):
            progress(first, images)
            rows = slice(offsets[first], offsets[min(first + _BATCH, images)])
            boxes, labels = place.upload(data.boxes[rows]), place.upload(data.labels[rows])
            batch = assigner.sparse(boxes, labels, data.counts[first : first + _BATCH])
            batches.append([place.download(part) for part in vars(batch).values()])
        seconds = time.perf_counter() - start - (loading.duration if loading.done else 0)
    batch_offsets, *parts = zip(*batches, strict=True)
    counts = np.concatenate([[0], *map(np.diff, batch_offsets)])
    return SparseTargets(np.cumsum(counts, dtype=np.int64), *map(np.concatenate, parts)), seconds


def _figures(targets: TargetFile) -> dict[str, Any]:
    sparse, counts = targets.sparse, targets.box_counts
    positive = sparse.matched >= 0
    box_rows = (np.repeat(np.cumsum(counts) - counts, sparse.counts) + sparse.matched)[positive]
    return {
        "images": len(targets),
        "boxes": len(targets.boxes),
        "skipped": sum(targets.skipped.values()),
        "positives": int(positive.sum()),
        "ignored": int((~positive).sum()),
        "unmatched": int((np.bincount(box_rows, minlength=len(targets.boxes)) == 0).sum()),
        "skipped_by_reason": targets.skipped,
        "class_names": targets.class_names,
    }

"""One annotation file to one target file: the unit of work of `fastprior encode`."""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from .._backends.base import Backend
from .._backends.choose import named_backend
from .._core.types import NumPyArray
from .._util.atomic import remove_partials, replacing
from .._util.kinds import DataRule, Device, Resize
from .._version import __version__
from ..io.annotations import Annotations, Options, resized
from ..io.reading import identify, read
from ..io.synthetic import demo_annotations
from ..io.target_file import TargetFile, load_targets, read_provenance, source_key, write_targets
from ..priors.prior_set import PriorSet
from ..targets import SparseTargets
from .batches import Matcher

# Called with the images done and the images in all.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class EncodeJob:
    source: Path | None  # None for the synthetic data
    output: Path | None
    priors: PriorSet
    rule: DataRule
    device: Device
    format: str | None
    reading: Options
    reuse: bool  # keep an output that was written from the same input and settings
    resize: Resize
    is_shard: bool = False  # The user did not choose its name, so it replaces no other input's.


def run(job: EncodeJob, progress: Progress = lambda done, total: None) -> dict[str, Any]:
    """Do the job and return its figures."""
    read_once = reader_for(job)
    fingerprint = fingerprint_of(job, read_once) if job.output else ""
    if job.reuse and job.output:
        with contextlib.suppress(OSError, ValueError):  # Missing or damaged: write it anew.
            earlier = load_targets(job.output)
            if earlier.fingerprint == fingerprint:
                remove_partials(job.output)
                return {**_figures(earlier), "seconds": 0.0, "reused": True}
    _refuse_anothers_shard(job, fingerprint, read_once)
    with replacing(job.output) if job.output else contextlib.nullcontext() as file:
        data = resized(read_once(), job.priors, job.resize)
        matcher = Matcher(job.priors, job.rule)
        sparse, quality, seconds = _match_all(matcher, data, named_backend(job.device), progress)
        targets = TargetFile(
            sparse=sparse,
            priors=job.priors,
            settings=matcher.settings,
            image_ids=data.image_ids,
            image_sizes=data.image_sizes,
            class_names=data.class_names,
            boxes=data.boxes,
            box_labels=data.labels,
            box_counts=data.counts,
            skipped=data.skipped,
            fingerprint=fingerprint,
            resize=job.resize,
            quality=quality,
        )
        if file:
            # Another command may have come in between.
            _refuse_anothers_shard(job, fingerprint, read_once)
            write_targets(file, targets, _source_key(job))
    return {**_figures(targets), "seconds": seconds, "reused": False}


def _source_key(job: EncodeJob) -> str | None:
    return (
        source_key(job.source, job.output) if job.is_shard and job.source and job.output else None
    )


def _refuse_anothers_shard(
    job: EncodeJob, fingerprint: str, read_once: Callable[[], Annotations]
) -> None:
    if job.is_shard and job.source and job.output and (there := read_provenance(job.output)):
        own = Path(os.path.realpath(job.source))
        if there.source != own and there.fingerprint != fingerprint:
            if there.is_orphan and holds(job.output, read_once()):
                return
            origin = there.source or "another input, or from this one before it changed"
            raise ValueError(
                f"{job.source}: {job.output} was written from {origin}; delete it or choose "
                "another folder"
            )


def holds(shard: Path, data: Annotations) -> bool:
    """Whether a shard was made from these boxes, with whatever settings and version."""
    earlier = load_targets(shard)
    used = resized(data, earlier.priors, earlier.resize)
    ours = used.image_ids, used.counts, used.boxes, used.labels
    theirs = earlier.image_ids, earlier.box_counts, earlier.boxes, earlier.box_labels
    return all(map(np.array_equal, ours, theirs))


def fingerprint_of(job: EncodeJob, read_once: Callable[[], Annotations]) -> str:
    """Of all that decides the targets, with the version, as a reader may have been mended."""
    reading = job.reading._replace(names_doubt=None)  # It quotes a path.
    digest = hashlib.sha256(repr((__version__, job.priors, job.rule, job.resize, reading)).encode())
    digest.update(job.priors.boxes.data)
    if job.source and job.source.is_file() and identify(job.source, job.format)[1] == "coco":
        with job.source.open("rb") as file:  # Far quicker than parsing it.
            digest.update(hashlib.file_digest(file, "sha256").digest())
    else:  # Which other files matter is known only from reading.
        for part in (getattr(read_once(), field.name) for field in fields(Annotations)):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()


def reader_for(job: EncodeJob) -> Callable[[], Annotations]:
    """It reads the input when it is first called."""
    if job.source is None:
        return functools.cache(functools.partial(demo_annotations, job.device))
    return functools.cache(functools.partial(read, job.source, job.format, job.reading))


def _match_all(
    matcher: Matcher, data: Annotations, backend: Backend, progress: Progress
) -> tuple[SparseTargets, NumPyArray | None, float]:
    """All images' targets and quality, and the seconds that took once the kernels were loaded."""
    batches, qualities, loading = [], [], event.TimingListener()
    # Numba holds this lock while it compiles a kernel or loads one from its cache.
    with backend, event.install_listener("numba:compiler_lock", loading):
        start = time.perf_counter()
        for done, batch, quality in matcher.batches(data, backend):
            qualities += [] if quality is None else [quality]
            batches.append(vars(batch).values())
            progress(done, len(data.counts))
        seconds = time.perf_counter() - start - (loading.duration if loading.done else 0)
    batch_offsets, *parts = zip(*batches, strict=True)
    counts = np.concatenate([[0], *map(np.diff, batch_offsets)])
    sparse = SparseTargets(np.cumsum(counts, dtype=np.int64), *map(np.concatenate, parts))
    return sparse, np.concatenate(qualities) if qualities else None, seconds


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

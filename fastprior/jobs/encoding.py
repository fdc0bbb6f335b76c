"""One annotation file to one target file: the unit of work of `fastprior encode`."""

import contextlib
import functools
import hashlib
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numba.core import event

from .._util.atomic import remove_partials, replacing
from .._util.kinds import DataRule, Device, Progress, Resize
from .._version import __version__
from ..io.annotations import Annotations, resized
from ..io.options import Options
from ..io.reading import identify, read
from ..io.synthetic import demo_annotations
from ..io.target_file import TargetFile, load_targets, read_provenance, source_key, write_targets
from ..priors.prior_set import PriorSet, priors_arrays
from .batches import encode_dataset

# It is given the name of a stage, and returns what is told of that stage's progress.
Stages: TypeAlias = Callable[[str], Progress | None]
_HASHED_AT_ONCE = 1 << 24  # bytes. Between blocks the thread waits for the reader to let it run.
_COUNTED_AT_ONCE = 4096  # images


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


def run(job: EncodeJob, stage: Stages = lambda name: None) -> dict[str, Any]:
    """Do the job and return its figures. A second thread hashes and counts meanwhile."""
    read_once = reader_for(job, stage)
    hash_once = functools.cache(functools.partial(fingerprint_of, job, read_once))
    if job.reuse and job.output and (there := read_provenance(job.output)):
        if there.fingerprint == hash_once():
            with contextlib.suppress(OSError, ValueError):  # If it is damaged, write it anew.
                figures = _figures(load_targets(job.output))
                remove_partials(job.output)
                return {**figures, "seconds": 0.0, "reused": True}
        _refuse_anothers_shard(job, hash_once(), read_once)
    output = replacing(job.output) if job.output else contextlib.nullcontext()
    with ThreadPoolExecutor(1) as beside, output as file:
        if not _is_hashed_as_a_file(job):
            read_once()  # Here, so that its warnings and its progress are this thread's.
        hashing = beside.submit(hash_once if file else str)
        targets, seconds = _timed_encoding(job, read_once(), stage("Matching images"))
        counting = beside.submit(_figures, targets)
        if file:
            stage("Writing")
            # Another command may have come in between.
            _refuse_anothers_shard(job, hashing.result(), read_once)
            write_targets(file, replace(targets, fingerprint=hashing.result()), _source_key(job))
    return {**counting.result(), "seconds": seconds, "reused": False}


def _timed_encoding(
    job: EncodeJob, data: Annotations, progress: Progress | None
) -> tuple[TargetFile, float]:
    """And the seconds that it took once the kernels were loaded."""
    start, loading = time.perf_counter(), event.TimingListener()
    # Numba holds this lock while it compiles a kernel or loads one from its cache.
    with event.install_listener("numba:compiler_lock", loading):
        targets = encode_dataset(
            data, job.priors, rule=job.rule, resize=job.resize, device=job.device, progress=progress
        )
    return targets, time.perf_counter() - start - (loading.duration if loading.done else 0)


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
    parts: list[Any] = [
        __version__,
        job.rule,
        job.resize,
        reading,
        *priors_arrays(job.priors).values(),
    ]
    digest = hashlib.sha256()
    if job.source and _is_hashed_as_a_file(job):
        with job.source.open("rb") as file:
            while block := file.read(_HASHED_AT_ONCE):
                digest.update(block)
    else:
        data = read_once()
        parts += [data.boxes, data.labels, data.counts, data.image_ids, data.image_sizes]
        parts += [data.class_names, data.skipped]
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ravel(part).view(np.uint8).data if is_array else json.dumps(part).encode())
    return digest.hexdigest()


def _is_hashed_as_a_file(job: EncodeJob) -> bool:
    """That is far quicker than parsing COCO. Of other formats only reading shows what matters."""
    return bool(
        job.source and job.source.is_file() and identify(job.source, job.format)[1] == "coco"
    )


def reader_for(job: EncodeJob, stage: Stages = lambda name: None) -> Callable[[], Annotations]:
    """It reads the input when it is first called."""

    @functools.cache
    def read_once() -> Annotations:
        if job.source is None:
            return demo_annotations(job.device)
        return read(job.source, job.format, job.reading, stage("Reading"))

    return read_once


def _figures(targets: TargetFile) -> dict[str, Any]:
    sparse, positives, matched_boxes = targets.sparse, 0, 0
    for first in range(0, len(targets), _COUNTED_AT_ONCE):
        counts = targets.box_counts[first : first + _COUNTED_AT_ONCE]
        offsets = sparse.offsets[first : first + _COUNTED_AT_ONCE + 1]
        matched = sparse.matched[offsets[0] : offsets[-1]]
        rows = (np.repeat(np.cumsum(counts) - counts, np.diff(offsets)) + matched)[matched >= 0]
        positives += len(rows)
        matched_boxes += int(np.count_nonzero(np.bincount(rows)))
    return {
        "images": len(targets),
        "boxes": len(targets.boxes),
        "skipped": sum(targets.skipped.values()),
        "positives": positives,
        "ignored": len(sparse.matched) - positives,
        "unmatched": len(targets.boxes) - matched_boxes,
        "skipped_by_reason": targets.skipped,
        "class_names": targets.class_names,
    }

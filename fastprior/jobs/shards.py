"""Many jobs, in this process or on a Dask cluster."""

import contextlib
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._util.atomic import remove_partials, replacing
from .._util.extras import require
from .._version import __version__
from ..io.target_file import load_targets, source_key, stored_class_names, write_targets
from .encoding import EncodeJob, run
from .worker_warnings import collected

# What a command reports in one line, without a traceback.
USER_ERRORS = (ImportError, MemoryError, OSError, ValueError)
_CONNECT_SECONDS, _PATIENT_SECONDS = 10, 3
Outcome = tuple[EncodeJob, dict[str, Any] | Exception]


def _attempt(job: EncodeJob) -> dict[str, Any] | Exception:
    """One bad file does not stop the others."""
    try:
        return run(job)
    except USER_ERRORS as error:
        return error


def _attempt_on_worker(job: EncodeJob) -> tuple[dict[str, Any] | Exception, list[str]]:
    with collected() as texts:
        return _attempt(job), texts


def run_here(jobs: Sequence[EncodeJob]) -> Iterator[Outcome]:
    for job in jobs:
        yield job, _attempt(job)


def run_on_cluster(jobs: Sequence[EncodeJob], address: str) -> Iterator[Outcome]:
    """Workers read and write the jobs' paths themselves. Dask repeats the job of one that dies."""
    distributed = require("distributed", "dask")
    try:
        distributed.comm.get_address_host_port(address)  # Client takes 20 s to refuse a bad one.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        _check_versions(client, address)
        futures = {client.submit(_attempt_on_worker, job, pure=False): job for job in jobs}
        for future in _as_completed(distributed, client, set(futures), address):
            try:
                outcome, texts = future.result()
            except Exception as error:  # Such as workers that keep dying, or lack fastprior.
                outcome = ValueError(f"{futures[future].source} failed on the cluster: {error!r}")
            else:
                for text in texts:
                    warnings.warn(text, stacklevel=2)
            yield futures[future], outcome
    for job in jobs:  # A job whose worker was killed may have had no second try.
        if job.output:
            remove_partials(job.output)


def _check_versions(client: Any, address: str) -> None:
    """The scheduler unpickles each job too, and says nothing to the client if it cannot."""
    question = pkgutil.resolve_name, "fastprior:__version__"
    try:
        found = {"scheduler": client.run_on_scheduler(*question)}
    except ImportError:
        found = {"scheduler": None}
    found |= {f"worker {at}": v for at, v in client.run(*question, on_error="return").items()}
    for name, version in found.items():
        if version != __version__:
            has = f"fastprior {version}" if isinstance(version, str) else "no fastprior"
            raise ValueError(
                f"the {name} of the cluster at {address} has {has}; "
                f"install fastprior {__version__} on the scheduler and on every worker"
            )


def _as_completed(distributed: Any, client: Any, pending: set[Any], address: str) -> Iterator[Any]:
    """A cluster that scales may have no worker yet, so that is a warning."""
    had_workers = True
    while pending:
        has_workers = bool(client.nthreads())
        if had_workers and not has_workers:
            warnings.warn(
                f"the scheduler at {address} has no worker; waiting for one "
                f"(start it with: dask worker {address})",
                stacklevel=2,
            )
        had_workers = has_workers
        with contextlib.suppress(TimeoutError), client.as_current():
            distributed.wait(pending, _PATIENT_SECONDS, "FIRST_COMPLETED")
        done = {future for future in pending if future.done()}
        pending -= done
        yield from done


def agree_on_labels(written: Sequence[tuple[EncodeJob, tuple[str, ...]]]) -> None:
    """Each input numbers its own classes. Shards whose labels would disagree get one list of all.

    Earlier shards in the folder that share a class with these stay as they are, and come first.
    """
    own = {job.output: names for job, names in written if job.is_shard and job.output}
    if not own or written[0][0].reading.class_names:
        return
    every = {name for names in own.values() for name in names}
    others = (path for path in sorted(next(iter(own)).parent.glob("*.npz")) if path not in own)
    earlier = [names for names in map(stored_class_names, others) if every.intersection(names)]
    start = max(earlier, key=len, default=())
    start = max(
        [start, *(names for names in own.values() if names[: len(start)] == start)], key=len
    )
    merged = (*start, *sorted(every.difference(start)))
    differing = [job for job, names in written if names != merged[: len(names)]]
    for job in differing:
        _relabel(job, merged)
    if differing:
        warnings.warn(
            "the files list different classes, so their shards were given one list of all; "
            "pass --classes to choose it",
            stacklevel=2,
        )


def _relabel(job: EncodeJob, class_names: tuple[str, ...]) -> None:
    assert job.source
    assert job.output
    shard = load_targets(job.output)
    labels = np.array([0, *(class_names.index(name) + 1 for name in shard.class_names)], np.int64)
    is_box = shard.sparse.labels > 0
    shard.sparse.labels[is_box] = labels[shard.sparse.labels[is_box]]
    shard = replace(shard, class_names=class_names, box_labels=labels[shard.box_labels])
    with replacing(job.output) as file:
        write_targets(file, shard, source_key(job.source, job.output))

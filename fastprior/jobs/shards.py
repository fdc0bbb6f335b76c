"""Many jobs, in this process or on a Dask cluster."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._inputs.atomic import remove_partials
from .._inputs.extras import require
from .encoding import Job, run

# What a command reports in one line, without a traceback.
USER_ERRORS = (ImportError, MemoryError, OSError, ValueError)
_CONNECT_SECONDS = 10
Outcome = tuple[Job, dict[str, Any] | Exception]


def shard_names(sources: Sequence[Path]) -> list[str]:
    """A file's stem or a folder's name; where those repeat, its path below their common folder."""
    paths = [Path(os.path.abspath(source)) for source in sources]
    names = [path.name if path.is_dir() else path.stem for path in paths]
    if len({name.casefold() for name in names}) < len(names):
        common = os.path.commonpath([path.parent for path in paths])
        names = [
            "-".join([*path.parent.relative_to(common).parts, name])
            for path, name in zip(paths, names, strict=True)
        ]
    owners: dict[str, Path] = {}
    for name, source in zip(names, sources, strict=True):
        if name.casefold() in owners:
            raise ValueError(f"{owners[name.casefold()]} and {source} would both write {name}.npz")
        owners[name.casefold()] = source
    return [f"{name}.npz" for name in names]


def _attempt(job: Job) -> dict[str, Any] | Exception:
    """One bad file does not stop the others."""
    try:
        return run(job)
    except USER_ERRORS as error:
        return error


def run_here(jobs: Sequence[Job]) -> Iterator[Outcome]:
    for job in jobs:
        yield job, _attempt(job)
        _tidy([job])


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Workers read and write the jobs' paths themselves. Dask repeats the job of one that dies."""
    distributed = require("distributed", "dask")
    try:
        distributed.comm.get_address_host_port(address)  # Client takes 20 s to refuse a bad one.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        futures = {client.submit(_attempt, job, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # Such as workers that keep dying, or lack fastprior.
                outcome = ValueError(f"{futures[future].source} failed on the cluster: {error!r}")
            yield futures[future], outcome
    _tidy(jobs)


def _tidy(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.output:
            remove_partials(job.output)

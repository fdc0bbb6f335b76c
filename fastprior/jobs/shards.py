"""Many jobs, in this process or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from .._inputs.atomic import remove_partials
from .._inputs.extras import require
from .encoding import Job, run
from .worker_warnings import collected

# What a command reports in one line, without a traceback.
USER_ERRORS = (ImportError, MemoryError, OSError, ValueError)
_CONNECT_SECONDS = 10
Outcome = tuple[Job, dict[str, Any] | Exception]


def _attempt(job: Job) -> dict[str, Any] | Exception:
    """One bad file does not stop the others."""
    try:
        return run(job)
    except USER_ERRORS as error:
        return error


def _attempt_on_worker(job: Job) -> tuple[dict[str, Any] | Exception, list[str]]:
    with collected() as texts:
        return _attempt(job), texts


def run_here(jobs: Sequence[Job]) -> Iterator[Outcome]:
    for job in jobs:
        yield job, _attempt(job)


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Workers read and write the jobs' paths themselves. Dask repeats the job of one that dies."""
    distributed = require("distributed", "dask")
    try:
        distributed.comm.get_address_host_port(address)  # Client takes 20 s to refuse a bad one.
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        futures = {client.submit(_attempt_on_worker, job, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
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

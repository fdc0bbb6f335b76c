"""Many jobs, in this process or on a Dask cluster."""

import contextlib
import pkgutil
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from .._util.atomic import remove_partials
from .._util.extras import require
from .._version import __version__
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

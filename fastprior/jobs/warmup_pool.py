"""Shares the warm-up's jobs among processes: within one, Numba compiles one function at a time."""

import multiprocessing
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import numba
from numba.core import event

from .._inputs.devices import named_backend
from ..cpu.runtime.launch import start_pool
from .assigner_warmup import warm_assigners
from .loss_warmup import warm_losses
from .warmup import JOBS, warm

# The longest first, so that the processes end together.
_FLOAT32_JOBS = {"assigners": warm_assigners, "losses": warm_losses}
JOB_NAMES = (*_FLOAT32_JOBS, *reversed(JOBS))
_MOST_ON_A_GPU = 4  # Each process takes some hundred megabytes of its memory.


def warm_all(jobs: Collection[str], dtypes: Collection[str], device: str) -> Iterator[bool]:
    """For each step as it ends, whether it compiled anything."""
    steps = [
        (job, dtype, device)
        for job in JOB_NAMES
        if job in jobs
        for dtype in (dtypes if job in JOBS else ["float32"])
    ]
    most = len(steps) if named_backend(device).is_host else min(len(steps), _MOST_ON_A_GPU)
    processes = min(most, numba.config.NUMBA_NUM_THREADS)
    if processes == 1:
        yield from (_step(*step) for step in steps)
        return
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        for done in as_completed([pool.submit(_step, *step) for step in steps]):
            yield done.result()
    except BrokenProcessPool:
        raise OSError(
            f"one of {processes} compiling processes was killed, perhaps for lack of memory; "
            "set NUMBA_NUM_THREADS to use fewer"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _step(job: str, dtype: str, device: str) -> bool:
    backend = named_backend(device)
    with event.install_recorder("numba:compile") as compiled:
        if backend.is_host:
            start_pool()  # It has a kernel too.
        if job in JOBS:
            warm(job, backend, dtype)
        else:
            _FLOAT32_JOBS[job](backend)
    return bool(compiled.buffer)

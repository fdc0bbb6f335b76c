"""Compiles kernels ahead, in several processes: within one, Numba compiles one at a time."""

import functools
import importlib
import itertools
import logging
import multiprocessing
import os
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import NamedTuple

from numba.core import event

from .._core.arithmetic import ROW_WISE
from .._inputs.devices import named_backend
from .._util import kernel_cache
from .._util.kinds import Progress
from ..cpu.runtime import tiers
from ..cpu.runtime.compile import WHY_PUBLIC, variant_name
from ..cpu.runtime.launch import KERNELS, Kernel, most_threads, row_kernel
from ..cpu.runtime.signatures import PRECISIONS, Signature

# Each job, and the modules whose kernels it needs. The slowest come first, to end together.
JOBS = {
    "postprocessing": "cpu.postprocess.walk cpu.postprocess.masks cpu.postprocess.rotated "
    "cpu.suppression cpu.suppression_grid cpu.overlaps cpu.select cpu.index.tree cpu.priors",
    "assigners": "cpu.matchers.run cpu.matchers.atss cpu.matchers.dynamic_k cpu.matchers.fcos "
    "cpu.matchers.hungarian cpu.matchers.max_iou cpu.matchers.task_aligned cpu.priors cpu.boxes",
    "losses": "cpu.losses cpu.matchers.run cpu.matchers.hungarian cpu.matchers.task_aligned "
    "cpu.priors cpu.boxes",
    "assignment": "cpu.anchor cpu.matchers.run cpu.index.tiles cpu.index.tree cpu.priors cpu.boxes",
    "inference": "cpu.decoding cpu.postprocess.walk cpu.suppression cpu.suppression_grid "
    "cpu.overlaps cpu.select cpu.index.tree cpu.priors _core.overlaps",
    "overlaps": "cpu.overlaps cpu.suppression cpu.select cpu.index.tree cpu.boxes _core.overlaps "
    "_core.rotated",
    "augmentation": "_core.views cpu.matchers.run cpu.boxes",
    "tiling": "cpu.tiling cpu.overlaps cpu.select cpu.index.tree cpu.matchers.run cpu.boxes "
    "_core.overlaps _core.views",
    "boxes": "cpu.boxes _core.boxes _core.overlaps _core.rotated",
    "priors": "cpu.priors cpu.fitting cpu.mirror",
}
FLOAT32_JOBS = ("assigners", "losses")  # They compute in float32 whatever they are given.
_MOST_ON_A_GPU = 4  # Each process takes some hundred megabytes of its memory.


class Variant(NamedTuple):
    kernel: Kernel
    signature: Signature

    def file(self, targets: Sequence[str]) -> Path | None:
        """The one with its code for the first of the targets that has any."""
        name = variant_name(self.kernel.function, self.signature)
        return next(filter(None, (kernel_cache.find(f"{name}.{t}")[1] for t in targets)), None)


@functools.cache
def variants(
    jobs: tuple[str, ...] = (*JOBS,), dtypes: tuple[str, ...] = PRECISIONS
) -> list[Variant]:
    """All the declared signatures of the CPU kernels that the jobs need."""
    names = [*" ".join(map(JOBS.__getitem__, jobs)).split(), "cpu.runtime.launch"]
    modules = [importlib.import_module(f"fastprior.{name}").__name__ for name in names]
    for function in ROW_WISE:
        row_kernel(function)
    # Callers in float64 use the float32 kernels of the postprocessors and the priors too.
    precisions = dict.fromkeys(("float32", *dtypes))
    found = []
    for module in dict.fromkeys(modules):
        for kernel in KERNELS:
            if kernel.function.__module__.removesuffix("_kernels") == module:
                found += [Variant(kernel, each) for each in kernel.signatures(precisions)]
    return found


def census() -> Counter[str]:
    """How many of the CPU's kernels are "shipped", "cached" and still "to compile"."""
    files = [variant.file(tiers.loadable_targets()) for variant in variants()]
    states = {kernel_cache.SHIPPED: "shipped", None: "to compile"}
    return Counter(states.get(file and file.parent, "cached") for file in files)


def usual_tier() -> str | None:
    """None where the code must be this processor's own: only the private names load another's."""
    is_chosen = WHY_PUBLIC or os.environ.get("NUMBA_CPU_NAME")
    return None if is_chosen else next(iter(tiers.runnable_tiers()), None)


def warm_cpu(
    jobs: tuple[str, ...], dtypes: tuple[str, ...], tier: str | None, progress: Progress
) -> int:
    """Returns how many kernels it had to compile."""
    targets = [tier or tiers.own_target()]
    steps = [
        functools.partial(_compile, jobs, dtypes, nth)
        for nth, variant in enumerate(variants(jobs, dtypes))
        if not variant.file(targets)
    ]
    # Numba reads its target as it is imported, so the processes must be started with it.
    before = dict(os.environ)
    os.environ.update(tiers.environment_for(tier) if tier else {})
    try:
        return _in_processes(steps, most_threads(), progress)
    finally:
        os.environ.clear()
        os.environ.update(before)


def warm_cuda(jobs: Collection[str], dtypes: Collection[str], progress: Progress) -> int:
    named_backend("cuda")  # Refuses a missing GPU here.
    steps = [
        functools.partial(_launch_samples, job, dtype)
        for job in jobs
        for dtype in (["float32"] if job in FLOAT32_JOBS else dtypes)
    ]
    return _in_processes(steps, min(most_threads(), _MOST_ON_A_GPU), progress)


def _compile(jobs: tuple[str, ...], dtypes: tuple[str, ...], nth: int) -> None:
    kernel, signature = variants(jobs, dtypes)[nth]
    kernel.code(signature, [tiers.own_target()])


def _launch_samples(job: str, dtype: str) -> None:
    from .cuda_samples import launch_all  # It imports nearly all of the package.

    launch_all(job, named_backend("cuda"), dtype)


def _kernels_written(step: Callable[[], None]) -> int:
    logging.getLogger("fastprior").disabled = True  # It would advise to run this very command.
    warnings.simplefilter("error", kernel_cache.NothingKeptWarning)
    try:
        with event.install_recorder("numba:compile") as compiled:
            step()
    except kernel_cache.NothingKeptWarning as warning:
        raise OSError(str(warning)) from None
    # A kernel's helpers start and end within it.
    depths = itertools.accumulate(1 if each.is_start else -1 for _, each in compiled.buffer)
    return list(depths).count(0)


def _in_processes(steps: Sequence[Callable[[], None]], most: int, progress: Progress) -> int:
    processes = max(min(len(steps), most), 1)
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        futures = [pool.submit(_kernels_written, step) for step in steps]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            progress(done, len(steps))
        return sum(future.result() for future in futures)
    except BrokenProcessPool:
        raise OSError(
            f"one of {processes} compiling processes was killed, perhaps for lack of memory; "
            "set NUMBA_NUM_THREADS to use fewer"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)

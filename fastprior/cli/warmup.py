"""`fastprior warmup`."""

import time
from collections.abc import Sequence
from typing import Annotated

import typer

from .._util import checks
from ..cpu.runtime.compile import WHY_PUBLIC
from ..cpu.runtime.signatures import PRECISIONS
from ..cpu.runtime.tiers import TIERS
from ..jobs.warmup import JOBS, usual_tier, warm_cpu, warm_cuda
from .terminal import print_facts, progress_bar


def warmup(
    jobs: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(sorted(JOBS))}. By default all.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="|".join(PRECISIONS), help="Only this precision.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Whose kernels.")] = "cpu",
    tiers: Annotated[
        str | None,
        typer.Option(
            metavar="all|TIER,...",
            help=f"Any of {', '.join(TIERS)}. By default the best that this processor runs.",
        ),
    ] = None,
) -> None:
    """Compile the kernels into the disk cache, on all cores, as when building a container."""
    names = tuple(checks.choice("a job", job, sorted(JOBS)) for job in jobs or JOBS)
    dtypes = PRECISIONS if dtype is None else (checks.choice("--dtype", dtype, PRECISIONS),)
    is_cuda = checks.choice("device", device, ("cpu", "cuda")) == "cuda"
    if tiers and (is_cuda or WHY_PUBLIC):
        raise ValueError(f"--tiers needs the CPU and Numba's private names: {WHY_PUBLIC or device}")
    listed = TIERS if tiers == "all" else (tiers or "").replace(",", " ").split()
    targets: Sequence[str | None] = [checks.choice("a tier", tier, TIERS) for tier in listed]
    targets = targets or [usual_tier()]
    start, compiled = time.perf_counter(), 0
    with progress_bar() as stage:
        for tier in [None] if is_cuda else targets:
            progress = stage(f"Compiling for {tier or device}")
            if is_cuda:
                compiled += warm_cuda(names, dtypes, progress)
            else:
                compiled += warm_cpu(names, dtypes, tier, progress)
    where = device if is_cuda else ", ".join(tier or "this processor" for tier in targets)
    print_facts(
        {
            "ready": f"{', '.join(dtypes)} kernels for {where}",
            "compiled": f"{compiled}, in {time.perf_counter() - start:.1f} s",
        }
    )

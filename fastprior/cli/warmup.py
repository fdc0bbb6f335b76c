"""`fastprior warmup`."""

import contextlib
import time
from typing import Annotated

import typer

from .._inputs import checks
from .._inputs.places import named_place
from ..cpu.runtime.launch import compiling_both_twins
from ..jobs.assigner_warmup import warm_assigners
from ..jobs.warmup import JOBS, warm
from .terminal import print_facts

_DTYPES = ("float32", "float64")


def warmup(
    dtype: Annotated[
        str | None, typer.Option(metavar="|".join(_DTYPES), help="Only this precision.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Whose kernels.")] = "cpu",
    assigners: Annotated[
        bool, typer.Option("--assigners", help="Also task-aligned, Hungarian and the others.")
    ] = False,
) -> None:
    """Compile the kernels into the disk cache, as when building a container."""
    dtypes = _DTYPES if dtype is None else [checks.choice("--dtype", dtype, _DTYPES)]
    start, place = time.perf_counter(), named_place(device)
    with compiling_both_twins() if place.is_host else contextlib.nullcontext():
        for name in dtypes:
            for job in JOBS:
                warm(job, place, name)
        if assigners:
            warm_assigners(place)
    print_facts({"ready": f"{', '.join(dtypes)} kernels, in {time.perf_counter() - start:.1f} s"})

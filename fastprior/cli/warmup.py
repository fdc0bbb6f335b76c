"""`fastprior warmup`."""

import time
from typing import Annotated

import typer

from .._util import checks
from ..jobs.warmup_pool import JOB_NAMES, warm_all
from .terminal import note_compiling, print_facts

_DTYPES = ("float32", "float64")


def warmup(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {', '.join(sorted(JOB_NAMES))}. By default all."),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="|".join(_DTYPES), help="Only this precision.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="Whose kernels.")] = "cpu",
) -> None:
    """Compile the kernels into the disk cache, on all cores, as when building a container."""
    names = [checks.choice("a job", job, sorted(JOB_NAMES)) for job in jobs or JOB_NAMES]
    dtypes = _DTYPES if dtype is None else [checks.choice("--dtype", dtype, _DTYPES)]
    start = time.perf_counter()
    for compiled in warm_all(names, dtypes, device):
        if compiled:
            note_compiling()
    print_facts({"ready": f"{', '.join(dtypes)} kernels, in {time.perf_counter() - start:.1f} s"})

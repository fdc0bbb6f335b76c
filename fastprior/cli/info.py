"""`fastprior info`."""

import platform
from importlib import metadata

from .._inputs.devices import cuda_status
from .._version import __version__
from ..cpu.runtime.compile import WHY_PUBLIC
from ..cpu.runtime.launch import most_threads
from ..cpu.runtime.tiers import own_target, runnable_tiers
from ..jobs.warmup import census
from .terminal import print_facts


def info() -> None:
    """Show versions, threads, the state of the kernels, and whether CUDA is usable."""
    status = cuda_status()
    print_facts(
        {
            "fastprior": __version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in ("numpy", "numba", "numba-cuda")},
            "threads": f"{most_threads()} (set NUMBA_NUM_THREADS to cap)",
            "compiler": f"Numba's public names ({WHY_PUBLIC})"
            if WHY_PUBLIC
            else "Numba's private names (set FASTPRIOR_PUBLIC_NUMBA=1 to do without)",
            "tier": next(iter(runnable_tiers()), "none") + f" (new kernels are for {own_target()})",
            "kernels": "in Numba's own cache"
            if WHY_PUBLIC
            else ", ".join(f"{count} {state}" for state, count in sorted(census().items())),
            "cuda": f"{status.state}: {status.detail}",
        }
    )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"

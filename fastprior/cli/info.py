"""`fastprior info`."""

import platform
from importlib import metadata

import numba

from .._inputs.cuda_status import cuda_status
from .._version import __version__
from .terminal import print_facts


def info() -> None:
    """Show versions, threads, and whether CUDA is real, simulated or missing."""
    threads = numba.get_num_threads()  # Starts the pool, so that the layer is known.
    status = cuda_status()
    print_facts(
        {
            "fastprior": __version__,
            "python": platform.python_version(),
            **{name: _version(name) for name in ("numpy", "numba", "numba-cuda")},
            "threads": f"{threads} ({numba.threading_layer()} layer; set NUMBA_NUM_THREADS to cap)",
            "cuda": f"{status.state}: {status.detail}",
        }
    )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"

"""Whether CUDA is real, simulated or missing, and why."""

import functools
import importlib.util
from typing import Literal, NamedTuple

import numba

from .extras import install_hint

_INSTALL = install_hint("cuda13") + " (or cuda12, to match your PyTorch)"


class CudaStatus(NamedTuple):
    state: Literal["real", "simulated", "missing"]
    detail: str


@functools.cache
def cuda_status() -> CudaStatus:
    if numba.config.ENABLE_CUDASIM:
        return CudaStatus("simulated", "NUMBA_ENABLE_CUDASIM is set: kernels run slowly in Python")
    if importlib.util.find_spec("numba_cuda") is None:
        return CudaStatus("missing", f"numba-cuda is not installed; {_INSTALL}")
    try:
        return _ask_driver()
    except Exception as error:  # A broken driver or toolkit raises many kinds.
        return CudaStatus("missing", f"CUDA does not load: {' '.join(str(error).split())}")


def _ask_driver() -> CudaStatus:
    from numba import cuda

    if not cuda.is_available():
        if error := cuda.cuda_error():
            first_sentence = " ".join(str(error).split()).split(". ")[0]
            return CudaStatus("missing", f"no usable GPU driver ({first_sentence})")
        return CudaStatus("missing", f"no GPU driver, or no CUDA compiler library; {_INSTALL}")
    names = [gpu.name.decode() if isinstance(gpu.name, bytes) else gpu.name for gpu in cuda.gpus]
    return CudaStatus("real", ", ".join(names)) if names else CudaStatus("missing", "no GPU found")


def require_cuda() -> None:
    status = cuda_status()
    if status.state == "missing":
        raise ValueError(f"device 'cuda' is not available: {status.detail}")

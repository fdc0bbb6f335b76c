"""Whether CUDA is real, simulated or missing, and why."""

import functools
import importlib.util
from typing import Literal, NamedTuple

import numba

from .._util.extras import install_hint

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
    from cuda.bindings import driver as api
    from numba import cuda

    if not cuda.is_available():
        if error := cuda.cuda_error():
            first_sentence = " ".join(str(error).split()).split(". ")[0]
            return CudaStatus("missing", f"no usable GPU driver ({first_sentence})")
        return CudaStatus("missing", f"no GPU driver, or no CUDA compiler library; {_INSTALL}")
    driver, toolkit = api.cuDriverGetVersion()[1], cuda.runtime.get_version()[0]
    if driver // 1000 < toolkit:
        return CudaStatus(
            "missing",
            f"the driver is for CUDA {driver // 1000}.{driver % 1000 // 10}, and the packages for "
            f"CUDA {toolkit}; update the driver, or {install_hint('cuda12')}",
        )
    found = [(gpu.name, _why_unusable(gpu.compute_capability, toolkit)) for gpu in cuda.gpus]
    names = [f"{name.decode() if isinstance(name, bytes) else name}{why}" for name, why in found]
    is_usable = not all(why for _, why in found)
    return CudaStatus("real" if is_usable else "missing", ", ".join(names) or "no GPU found")


def _why_unusable(capability: tuple[int, int], toolkit: int) -> str:
    from ..cuda.runtime.numba_internals import check_capability

    try:
        check_capability(*capability)
    except Exception:  # Its errors have no common class.
        cure = install_hint("cuda12") if capability < (7, 5) else "update numba-cuda's packages"
        return (
            f" has compute capability {capability[0]}.{capability[1]}, for which CUDA {toolkit} "
            f"does not compile; {cure}"
        )
    return ""


def require_cuda() -> None:
    status = cuda_status()
    if status.state == "missing":
        raise ValueError(f"device 'cuda' is not available: {status.detail}")

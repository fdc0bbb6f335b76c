"""Chooses the backend of a call: the host, or the GPU on which its arrays lie.

It also says whether CUDA is real, simulated or missing, and why.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numba
import numpy as np

from .._core.types import NumPyArray
from .._util import checks
from .._util.checks import install_hint
from .._util.kinds import AnyArray
from .._util.torch_compat import uncompiled
from .backend import HOST, TORCH_HOST, Backend, goes_anywhere, is_tensor

_INSTALL = install_hint("cuda13") + " (or cuda12, to match your PyTorch)"
# Callers give a backend only the views that it made, which types cannot say.
_HOST: Backend[Any] = HOST
_TORCH_HOST: Backend[Any] = TORCH_HOST


def backend_for(named_arrays: Iterable[tuple[str, Any]]) -> Backend:
    """The backend of a call with these arrays. The first that is not NumPy's sets the kind."""
    first_name = device = ""
    library, leader, on_gpu = "numpy", None, None
    for name, value in named_arrays:
        # A backend checks by itself that its library's arrays are all on one GPU.
        if value is None or (type(value) is on_gpu and (library != "torch" or value.is_cuda)):
            continue
        kind, where = ("numpy", "cpu") if type(value) is np.ndarray else _origin(name, value)
        if not where:
            continue
        if not device or (device == "cuda" and where != "cpu"):
            first_name, device = name, where
        elif where != device and not (where == "cuda" and device != "cpu"):
            raise ValueError(f"{name} is on {where}, but {first_name} is on {device}")
        if library == "numpy":
            library, leader, on_gpu = kind, value, None if where == "cpu" else type(value)
    if device in ("", "cpu"):
        return _TORCH_HOST if library == "torch" else _HOST
    return _device_backends()[library](leader)


def _origin(name: str, value: Any) -> tuple[str, str]:
    """The library and the device of an array, or no device if it may go to any."""
    if is_tensor(value):
        if not (value.is_cuda or value.is_cpu):
            raise ValueError(f"{name} is on {value.device}; fastprior runs on cpu and cuda")
        return "torch", f"cuda:{value.get_device()}" if value.is_cuda else "cpu"
    if goes_anywhere(value):
        return "numpy", ""
    if isinstance(value, (np.ndarray, list, tuple)):
        return "numpy", "cpu"
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        return "cupy", f"cuda:{value.device.id}"
    if hasattr(value, "__cuda_ndarray__") or hasattr(value, "__cuda_array_interface__"):
        return "numba", "cuda"  # It does not say which GPU: that is the current one.
    return "numpy", "cpu"


@uncompiled
def synchronize(array: AnyArray) -> None:
    """Wait for a GPU, and raise any error that an assigner or a loss has found there.

    Calls that do not wait report bad input late, as a later call ends. Use this where no call
    follows: after the last step, or after the replays of a CUDA graph.

    Args:
        array: Any array on that GPU, such as a result. For one on the host nothing happens.

    >>> synchronize(Assigner(preset("ssd300"), invalid="skip")([[0.1, 0.2, 0.5, 0.6]]).labels)
    """
    with backend_for([("array", array)]) as backend:
        backend.synchronize()


def is_on_host(name: str, value: Any) -> bool:
    if type(value) in (np.ndarray, list):
        return True
    return not getattr(value, "is_cuda", False) and backend_for([(name, value)]).is_host


def named_backend(device: Any) -> Backend:
    """The backend of a call without arrays."""
    if checks.choice("device", device, ("cpu", "cuda")) == "cpu":
        return _HOST
    return _device_backends()["numba"](None)


@functools.cache
def _device_backends() -> dict[str, Callable[[Any], Backend[Any]]]:
    require_cuda()
    from .cuda_arrays import CudaBackend, CupyBackend, TorchCudaBackend

    return {"numba": CudaBackend, "torch": TorchCudaBackend, "cupy": CupyBackend}


def to_host(name: str, value: Any) -> NumPyArray:
    if type(value) in (np.ndarray, list):
        return HOST.view(name, value)
    with backend_for([(name, value)]) as backend:
        return backend.download(backend.view(name, value))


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

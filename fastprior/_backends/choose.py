"""Chooses the backend of a call: the host, or the GPU on which its arrays lie."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray
from .base import Backend
from .cuda_status import require_cuda
from .host import HOST, TORCH_HOST
from .libraries import goes_anywhere, numeric, origin

# Callers give a backend only the views that it made, which types cannot say.
_HOST: Backend[Any] = HOST
_TORCH_HOST: Backend[Any] = TORCH_HOST


def backend_for(named_arrays: Iterable[tuple[str, Any]]) -> Backend:
    """The backend of a call with these arrays. The first that is not NumPy's sets the kind."""
    first_name = device = ""
    library, leader, on_gpu = "numpy", None, None
    for name, value in named_arrays:
        # A backend checks by itself that its library's arrays are all on one GPU.
        if type(value) is on_gpu and (library != "torch" or value.is_cuda):
            continue
        if type(value) is np.ndarray:
            if device == "cpu":
                continue
        elif value is None or goes_anywhere(value):
            continue
        kind, where = origin(value)
        if where != "cpu" and not where.startswith("cuda"):
            raise ValueError(f"{name} is on {where}; fastprior runs on cpu and cuda")
        if not device or (device == "cuda" and where != "cpu"):
            first_name, device = name, where
        elif where != device and not (where == "cuda" and device != "cpu"):
            raise ValueError(f"{name} is on {where}, but {first_name} is on {device}")
        if library == "numpy":
            library, leader, on_gpu = kind, value, None if where == "cpu" else type(value)
    if device in ("", "cpu"):
        return _TORCH_HOST if library == "torch" else _HOST
    return _device_backend(library, leader)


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
    return _device_backend("numba", None)


def _device_backend(library: str, leader: Any) -> Backend:
    return _device_backends()[library](leader)


@functools.cache
def _device_backends() -> dict[str, Callable[[Any], Backend[Any]]]:
    require_cuda()
    from .cuda import CudaBackend
    from .cupy_cuda import CupyBackend
    from .torch_cuda import TorchCudaBackend

    return {"numba": CudaBackend, "torch": TorchCudaBackend, "cupy": CupyBackend}


def to_host(name: str, value: Any) -> NumPyArray:
    if type(value) is np.ndarray:
        return numeric(name, value)
    if type(value) is list:
        return HOST.view(name, value)
    with backend_for([(name, value)]) as backend:
        return backend.download(backend.view(name, value))

"""Chooses the place of a call: the host, or the GPU on which its arrays lie."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core.records import Array
from . import checks
from .arrays import HOST, TORCH_HOST, Place, goes_anywhere, numeric, origin
from .cuda_status import require_cuda


def locate(named_arrays: Iterable[tuple[str, Any]]) -> Place:
    """The place of a call with these arrays. The first that is not NumPy's sets the kind."""
    first_name = device = ""
    library, leader, on_gpu = "numpy", None, None
    for name, value in named_arrays:
        # A place checks by itself that its library's arrays are all on one GPU.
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
        return TORCH_HOST if library == "torch" else HOST
    return _device_place(library, leader)


def is_on_host(name: str, value: Any) -> bool:
    if type(value) in (np.ndarray, list):
        return True
    return not getattr(value, "is_cuda", False) and locate([(name, value)]).is_host


def named_place(device: Any) -> Place:
    """The place of a call without arrays."""
    if checks.choice("device", device, ("cpu", "cuda")) == "cpu":
        return HOST
    return _device_place("numba", None)


def _device_place(library: str, leader: Any) -> Place:
    return _device_places()[library](leader)


@functools.cache
def _device_places() -> dict[str, Callable[[Any], Place]]:
    require_cuda()
    from .devices import PLACES

    return PLACES


def to_host(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return numeric(name, value)
    if type(value) is list:
        return HOST.view(name, value)
    with locate([(name, value)]) as place:
        return place.download(place.view(name, value))

"""Checks that many calls share: boxes, predictions, whole numbers and counts."""

import sys
from typing import Any

import numpy as np

from .._backends.base import HOST, Backend, is_tensor, may_be_fractional
from .._backends.choose import to_host
from .._core.kernels import V
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray
from .._util.memory import check_memory
from ..cpu.boxes import fill_offsets


def box_view(
    backend: Backend[V], name: str, value: Any, columns: int = 4, batched: bool = False
) -> V:
    """`batched` allows any leading axes."""
    view = backend.view(name, value)
    if view.shape[1:] != (columns,) and not (batched and view.shape[1:][-1:] == (columns,)):
        if view.shape != (0,):
            raise ValueError(
                f"{name} must have shape ({'..., ' * batched}N, {columns}); got {tuple(view.shape)}"
            )
        dtype = FLOAT32 if isinstance(value, list) else view.dtype
        view = backend.upload(np.empty((0, columns), dtype))
    if view.dtype.kind == "b":
        raise TypeError(f"{name} must hold real numbers; got dtype bool")
    return view


def real_view(backend: Backend[Any], name: str, value: Any) -> Array:
    """Of floating-point numbers. It is no copy, not even of bfloat16 on the host."""
    if backend.is_host:
        if is_tensor(value) and value.dtype == (torch := sys.modules["torch"]).bfloat16:
            return HOST.view(name, value.detach().view(torch.int16)).view(BFLOAT16)
        if type(value) is np.ndarray and value.dtype == BFLOAT16:
            return value
    view: Array = backend.view(name, value)
    if view.dtype.kind != "f" and view.dtype != BFLOAT16:
        raise TypeError(f"{name} must hold floating-point numbers; got dtype {view.dtype}")
    return view


def precision(*views: Array) -> DType:
    """float32 if every array is float32 or narrower, else float64."""
    for view in views:
        dtype = view.dtype
        if not ((dtype.kind == "f" and dtype.itemsize <= 4) or dtype == BFLOAT16):
            return FLOAT64
    return FLOAT32


def whole_numbers(name: str, host: NumPyArray) -> NumPyArray:
    """Classes or counts as int64. Floats pass if they are whole, as in a column of a table."""
    whole = HOST.convert(host, INT64)
    if may_be_fractional(host.dtype):
        for row in np.flatnonzero((whole == 0) & (host != 0)):
            raise ValueError(
                f"{name} must be whole numbers within int64; got {host[row]} in row {row}"
            )
    return whole


def check_count_layout(view: Array) -> None:
    if view.ndim != 1:
        raise ValueError(f"counts must have one entry per image; got shape {view.shape}")
    if view.dtype.kind not in "iu" and view.size:
        raise TypeError(f"counts must be integers; got dtype {view.dtype}")


def host_offsets(counts: Any) -> NumPyArray:
    whole = to_host("counts", counts)
    if not (whole.dtype is INT64 and whole.strides == (8,)):
        check_count_layout(whole)
        check_memory(len(whole), 24, "counts")
        whole = np.array(whole_numbers("counts", whole))
    offsets = np.empty(len(whole) + 1, INT64)
    if (image := fill_offsets(whole, offsets, types=INT64)) >= 0:
        problem = "must not be negative" if whole[image] < 0 else "must sum to less than 2**63"
        raise ValueError(f"counts {problem}; got {whole[image]} for image {image}")
    return offsets

"""Any array that a user passes becomes a host or device view, and results are of the same kind."""

from typing import Any

import numpy as np

from .._backends.host import HOST, Backend
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType
from ..cpu.runtime.launch import read_only

UINT64 = np.dtype(np.uint64)


def box_view(backend: Backend, name: str, value: Any) -> Array:
    view = backend.view(name, value)
    if view.shape[1:] != (4,):
        if view.shape != (0,):
            raise ValueError(f"{name} must have shape (N, 4); got {tuple(view.shape)}")
        view = backend.upload(np.empty((0, 4), FLOAT32 if isinstance(value, list) else view.dtype))
    if view.dtype.kind == "b":
        raise TypeError(f"{name} must hold real numbers; got dtype bool")
    return view


def precision(*views: Array) -> DType:
    """float32 if every array is float32 or narrower, else float64."""
    for view in views:
        dtype = view.dtype
        if not ((dtype.kind == "f" and dtype.itemsize <= 4) or dtype == BFLOAT16):
            return FLOAT64
    return FLOAT32


def whole_numbers(name: str, host: Array, otherwise: int | None = None) -> Array:
    """Labels or counts as int64. Floats pass if they are whole, as in a column of a table."""
    if not may_be_fractional(host.dtype):
        return HOST.convert(host, INT64)
    with np.errstate(invalid="ignore"):
        whole = host.astype(INT64)
    wrong = np.flatnonzero((whole != host) | ((whole < 0) & (host > 0)))
    if len(wrong) and otherwise is None:
        raise ValueError(
            f"{name} must be whole numbers within int64; got {host[wrong[0]]} in row {wrong[0]}"
        )
    whole[wrong] = otherwise or 0
    return read_only(whole)


def may_be_fractional(dtype: DType) -> bool:
    """Or too large for int64."""
    return dtype.kind in "fV" or dtype == UINT64  # bfloat16 is of kind V.

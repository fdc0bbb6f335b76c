"""Checks that many calls share: an array of boxes, its precision, and whole numbers."""

from typing import Any

import numpy as np

from .._backends.base import Backend
from .._backends.host import HOST
from .._backends.libraries import may_be_fractional
from .._core.kernels import V
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, NumPyArray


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

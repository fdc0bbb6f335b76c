"""Which library an array is of, without importing any."""

import sys
from typing import Any

import numpy as np

from .._core.types import DType, NumPyArray


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def note_writing(tensor: Any) -> None:
    """So that autograd refuses a graph that saved the buffer's old values."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def plain_tensor(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_complex():
        raise TypeError(f"{name} must be a dense, real tensor; got {tensor.layout}, {tensor.dtype}")
    tensor = tensor.detach()
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def origin(value: Any) -> tuple[str, str]:
    """The library and the device of an array. Sequences count as NumPy's."""
    if isinstance(value, (np.ndarray, list, tuple)):
        return "numpy", "cpu"
    if hasattr(value, "__cuda_ndarray__"):
        return "numba", "cuda"  # It does not say which GPU: that is the current one.
    if is_tensor(value):
        return "torch", str(value.device)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(value, cupy.ndarray):
        return "cupy", f"cuda:{value.device.id}"
    if hasattr(value, "__cuda_array_interface__"):
        return "numba", "cuda"
    return "numpy", "cpu"


def goes_anywhere(value: Any) -> bool:
    """An empty list or a PriorSet, which says nothing about where a call runs."""
    return not value if isinstance(value, (list, tuple)) else hasattr(value, "level_offsets")


def numeric(name: str, view: NumPyArray) -> NumPyArray:
    if view.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers; got dtype {view.dtype}")
    return view


def may_be_fractional(dtype: DType) -> bool:
    """Or too large for int64."""
    return dtype.kind in ("fVu" if dtype.itemsize == 8 else "fV")  # bfloat16 is of kind V.

"""A PyTorch CUDA tensor as a view."""

import functools
import sys
from typing import Any

from .._core.strided import KINDS
from .._core.types import BFLOAT16
from .._util.private_torch import stream_reader
from ..cuda.runtime.views import View


class _Torch:
    """What each call needs of PyTorch, looked up once."""

    def __init__(self) -> None:
        self.module = torch = sys.modules["torch"]
        self.tensor, self.strided = torch.Tensor, torch.strided
        names = {dtype: "bfloat16" if dtype == BFLOAT16 else dtype.name for dtype in KINDS}
        self.theirs = {
            dtype: getattr(torch, name) for dtype, name in names.items() if hasattr(torch, name)
        }
        self.ours = {theirs: dtype for dtype, theirs in self.theirs.items()}
        self.stream = stream_reader(torch)


torch_names = functools.cache(_Torch)


def tensor_view(name: str, tensor: Any) -> View:
    torch = torch_names()
    dtype = torch.ours.get(tensor.dtype)
    if dtype is None or tensor.layout is not torch.strided:
        raise TypeError(f"{name} must be a dense, real tensor; got {tensor.layout}, {tensor.dtype}")
    strides = None
    if not tensor.is_contiguous():
        strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    return View(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, tensor)

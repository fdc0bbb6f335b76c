"""PyTorch's CUDA tensors, with its allocator and its current stream."""

import functools
import sys
from typing import Any

from .._core.types import DType, Shape
from ..cuda.runtime.driver import LEGACY_STREAM
from ..cuda.runtime.launcher import Allocate
from ..cuda.runtime.views import View
from .cuda import CudaBackend, misaligned
from .cuda_tensors import tensor_view, torch_names
from .libraries import note_writing


@functools.cache
def _torch_allocator(index: int) -> Allocate:
    def allocate(size: int) -> tuple[int, Any]:
        torch = sys.modules["torch"]
        owner = torch.empty(size, dtype=torch.uint8, device=index)
        return owner.data_ptr(), owner

    return allocate


class TorchCudaBackend(CudaBackend):
    _graphs_own_memory = True

    def __init__(self, leader: Any) -> None:
        self._leader, self._torch = leader, torch_names()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if exception[0] is MemoryError:  # Trainers catch PyTorch's, and try a smaller batch.
            raise self._torch.module.cuda.OutOfMemoryError(f"CUDA out of memory: {exception[1]}")

    def _device_index(self) -> int:
        return int(self._leader.get_device())

    def _stream(self) -> int:
        return self._torch.stream(self._index or 0) or LEGACY_STREAM

    def _allocator(self) -> Allocate:
        return _torch_allocator(self._index)

    def _is_capturing(self) -> bool:
        return bool(self._torch.module.cuda.is_current_stream_capturing())

    def view(self, name: str, value: Any) -> View:
        if not isinstance(value, self._torch.tensor):
            return super().view(name, value)
        if value.get_device() != self._index:
            raise ValueError(f"{name} is on {value.device}, not on {self._leader.device}")
        view = tensor_view(name, value)
        if not view.is_aligned:
            raise misaligned(name)
        return view

    def _is_own_buffer(self, out: Any) -> bool:
        return isinstance(out, self._torch.tensor) and not out.requires_grad

    def _note_writing(self, out: Any) -> None:
        note_writing(out)

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, View]:
        torch = self._torch
        result = torch.module.empty(shape, dtype=torch.theirs[dtype], device=self._index)
        return result, View(result.data_ptr(), shape, None, dtype, result)

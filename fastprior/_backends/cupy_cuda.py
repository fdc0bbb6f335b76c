"""CuPy's arrays, with its allocator and its current stream."""

import sys
from typing import Any

import numpy as np

from .._core.types import DType, Shape
from ..cuda.runtime.driver import LEGACY_STREAM
from ..cuda.runtime.launcher import Allocate
from ..cuda.runtime.views import View
from .cuda import CudaBackend


def _cupy_allocate(size: int) -> tuple[int, Any]:
    owner = sys.modules["cupy"].empty(size, np.uint8)
    return owner.data.ptr, owner


class CupyBackend(CudaBackend):
    """CuPy allocates on the driver's current device, which the backend has made the leader's."""

    def _device_index(self) -> int:
        return int(self._leader.device.id)

    def _current_stream(self) -> Any:
        return sys.modules["cupy"].cuda.get_current_stream(self._index)

    def _stream(self) -> int:
        return int(self._current_stream().ptr or LEGACY_STREAM)

    def _allocator(self) -> Allocate:
        return _cupy_allocate

    def _is_capturing(self) -> bool:
        stream = self._current_stream()
        return bool(stream.ptr and stream.is_capturing())

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, View]:
        result = sys.modules["cupy"].empty(shape, dtype)
        return result, View(result.data.ptr, shape, None, dtype, result)

"""The places on a GPU: Numba's, PyTorch's and CuPy's arrays, allocators and streams."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import cuda as cuda_kernels
from .._core.records import Array
from ..cuda import _launch
from ..cuda._copy import copy_rows
from ..cuda._runtime import SIMULATED, cuda
from .arrays import HOST, DType, Place, Shape, goes_anywhere, is_tensor, numeric, plain_tensor


class _NumbaDevice(Place):
    """`leader` is the input whose device and stream the call uses."""

    kernels = cuda_kernels

    def __init__(self, leader: Any) -> None:
        self._leader = leader

    def __enter__(self) -> Place:
        with contextlib.ExitStack() as stack:
            gpu = self._gpu()
            if gpu is not None:
                stack.enter_context(cuda.gpus[gpu])
            self.device = "cuda" if SIMULATED else f"cuda:{cuda.get_current_device().id}"
            self._own_stream = self._stream()
            # Given the number 0 for a stream, Numba's copies wait for the device.
            stream = self._own_stream or (0 if SIMULATED else self._default_stream())
            self._queue = _launch.Queue(stream, lambda *layout: self.empty(*layout)[1])
            stack.callback(_launch.current.reset, _launch.current.set(self._queue))
            self._leave = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leave.close()

    def _gpu(self) -> int | None:
        return None

    def _stream(self) -> Any:
        return self._leader.stream if hasattr(self._leader, "__cuda_ndarray__") else 0

    def _default_stream(self) -> Any:
        # PyTorch's and CuPy's default is the legacy stream, whatever Numba's is set to be.
        return cuda.default_stream() if type(self) is _NumbaDevice else cuda.legacy_default_stream()

    def view(self, name: str, value: Any) -> Array:
        if goes_anywhere(value):
            return self.upload(HOST.view(name, value))
        if hasattr(value, "__cuda_ndarray__"):
            both = value.stream and self._own_stream and not SIMULATED
            if both and int(value.stream) != int(self._own_stream):
                raise ValueError(f"{name} is on another stream than the first array; bind() it")
        else:
            plain = plain_tensor(name, value) if is_tensor(value) else value
            # The leader's library has queued its work on the stream that this call uses.
            foreign = type(self) is _NumbaDevice or type(value) is not type(self._leader)
            value = cuda.as_cuda_array(plain, sync=foreign)
        return numeric(name, value)

    def convert(self, view: Array, dtype: DType) -> Array:
        if view.dtype == dtype and view.is_c_contiguous():
            return view
        return self.concatenate([view], dtype)

    def concatenate(self, views: Sequence[Array], dtype: DType) -> Array:
        _, joined = self.empty((sum(map(len, views)), *views[0].shape[1:]), dtype)
        first_row = 0
        for view in views:
            copy_rows(view, joined, first_row)
            first_row += len(view)
        return joined

    def upload(self, host: Array) -> Array:
        return _launch.upload(host)

    def download(self, view: Array) -> Array:
        return _launch.download(self.convert(view, view.dtype) if view.ndim else view)

    def result(self, host: Array) -> Any:
        result, view = self.empty(host.shape, host.dtype)
        view.copy_to_device(np.ascontiguousarray(host), stream=self._queue.stream)
        return result

    def result_of(self, view: Array) -> Any:
        result, target = self.empty(view.shape, view.dtype)
        copy_rows(view, target, 0)
        return result

    def flat(self, view: Array) -> Array:
        return view.reshape(view.size) if view.size else self.empty((0,), view.dtype)[1]

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, Array]:
        try:
            result = cuda.device_array(shape, dtype, stream=self._own_stream)
        except Exception as error:  # The driver's errors have no public class.
            if not (isinstance(error, MemoryError) or "OUT_OF_MEMORY" in str(error)):
                raise
            size = math.prod(shape) * dtype.itemsize / 1e9
            raise ValueError(
                f"an array of shape {shape} needs {size:,.1f} GB, more than the GPU has free"
            ) from None
        return result, result

    def is_writable_block(self, value: Any, view: Array) -> tuple[bool, bool]:
        read_only = _interface(view if SIMULATED else value)["data"][1]
        return not read_only, view.size == 0 or view.is_c_contiguous()

    def overlaps(self, view: Array, others: Sequence[Array]) -> bool:
        start, stop = _extent(view)
        extents = (_extent(other) for other in others if other.size and view.size)
        return any(start < other_stop and other_start < stop for other_start, other_stop in extents)


def _interface(array: Any) -> Any:
    return array.__array_interface__ if SIMULATED else array.__cuda_array_interface__


def _extent(view: Array) -> tuple[int, int]:
    start = _interface(view)["data"][0]
    spans = [(side - 1) * stride for side, stride in zip(view.shape, view.strides, strict=True)]
    below, above = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
    return start + below, start + above + view.dtype.itemsize


def _external_stream(pointer: int) -> Any:
    return cuda.external_stream(pointer) if pointer else 0


class _TorchDevice(_NumbaDevice):
    def _gpu(self) -> int:
        return int(self._leader.device.index)

    def _stream(self) -> Any:
        torch = sys.modules["torch"]
        if torch.cuda.is_current_stream_capturing():
            # A replay would copy small tables from host memory that has been freed.
            raise ValueError("fastprior cannot be called while a CUDA graph is being captured")
        return _external_stream(torch.cuda.current_stream(self._leader.device).cuda_stream)

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, Array]:
        torch = sys.modules["torch"]
        result = torch.empty(shape, dtype=getattr(torch, dtype.name), device=self._leader.device)
        return result, cuda.as_cuda_array(result, sync=False)


class _CupyDevice(_NumbaDevice):
    def _gpu(self) -> int:
        return int(self._leader.device.id)

    def _stream(self) -> Any:
        with self._leader.device:
            return _external_stream(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, Array]:
        with self._leader.device:
            result = sys.modules["cupy"].empty(shape, np.dtype(dtype))
            return result, cuda.as_cuda_array(result, sync=False)


PLACES: dict[str, Callable[[Any], Place]] = {
    "numba": _NumbaDevice,
    "torch": _TorchDevice,
    "cupy": _CupyDevice,
}

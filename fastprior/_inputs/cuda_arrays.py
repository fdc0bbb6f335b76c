"""The backends on a GPU: for Numba's arrays, and with their own allocators and streams, PyTorch's
and CuPy's."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .._core.strided import KINDS
from .._core.types import BFLOAT16, INT64, DType, NumPyArray, Shape
from .._util.faults import announce
from .._util.torch_compat import stream_reader
from ..cuda import CudaKernels, copy
from ..cuda.runtime.driver import LEGACY_STREAM, Strided, View
from ..cuda.runtime.launcher import Allocate, FaultLog, Launcher, driver_for
from .backend import HOST, Backend, claim_tensor, goes_anywhere, is_tensor


def _misaligned(name: str) -> ValueError:
    return ValueError(f"{name} is not aligned to its dtype, so a GPU cannot read it")


class CudaBackend(Backend[View]):
    """`leader` is the input whose device and stream the call uses. Its views are `View`s."""

    is_host = False
    _graphs_own_memory = False
    _launcher: Launcher
    _log: FaultLog | None = None  # if this call reports to it

    def __init__(self, leader: Any) -> None:
        self._leader = leader

    def __enter__(self) -> Self:
        self._index = self._device_index()
        self._driver = driver = driver_for(self._index)
        self._other_streams: set[int] = set()
        settings = self._stream(), self._allocator(), self._is_capturing()
        self.kernels = self._launcher = CudaKernels.borrow(driver, *settings)
        self._must_leave = driver.enter()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for stream in self._other_streams:
                self._driver.order(self._launcher.stream, stream)
            word = self._launcher.poll(self._log) if self._log and exception[0] is None else 0
            self._launcher.release(self._graphs_own_memory)
        finally:
            if self._must_leave:
                self._driver.leave()
        if word:
            announce(word, is_late=True)

    def synchronize(self) -> None:
        self._driver.wait(self._launcher.stream)
        self._log = self._launcher.fault_log()
        self._log.due = 0

    def _device_index(self) -> int | None:
        return None

    def _stream(self) -> int:
        return self._driver.stream_of(self._numba_stream())

    def _numba_stream(self) -> Any:
        return self._leader.stream if hasattr(self._leader, "__cuda_ndarray__") else 0

    def _allocator(self) -> Allocate:
        return self._driver.allocate

    def _is_capturing(self) -> bool:
        return False

    def view(self, name: str, value: Any) -> View:
        if hasattr(value, "__cuda_ndarray__"):
            view = self._driver.view_of(value)
            self._follow_default_or(value.stream and self._driver.stream_of(value.stream))
            self._check_device(name, view)
        elif goes_anywhere(value):
            host = HOST.view(name, value)
            return self.resident(value.boxes) if host.size else self.upload(host)
        elif not self._driver.takes_other_libraries:
            raise TypeError(
                f"{name} must be a Numba device array while NUMBA_ENABLE_CUDASIM is set"
            )
        else:
            view = self._foreign_view(name, value)
            self._check_device(name, view)
        if view.dtype not in KINDS:
            raise TypeError(f"{name} must hold real numbers; got dtype {view.dtype}")
        if not view.is_aligned:
            raise _misaligned(name)
        return view

    def _foreign_view(self, name: str, value: Any) -> View:
        if is_tensor(value):
            self._follow(_torch().stream(value.get_device()) or LEGACY_STREAM)
            return _torch().view(name, value)
        described = value.__cuda_array_interface__
        if described.get("mask") is not None:
            raise ValueError(f"{name} has masked entries; fill them or leave them out")
        self._follow_default_or(described.get("stream"))
        strides, dtype = described.get("strides"), np.dtype(described["typestr"])
        address, shape = described["data"][0] or 0, tuple(described["shape"])
        return View(address, shape, strides and tuple(strides), dtype, value)

    def _check_device(self, name: str, view: View) -> None:
        """Numba's arrays and foreign ones do not say which GPU they are on."""
        if view.size and (other := self._driver.other_device(view.address)) is not None:
            raise ValueError(
                f"{name} is on cuda:{other}, but the call runs on cuda:{self._driver.index}; put "
                f"all its arrays on one GPU, and make that current (with numba.cuda.gpus[{other}])"
            )

    def _follow_default_or(self, stream: int | None) -> None:
        """PyTorch's side streams do not wait for the default one. A graph cannot."""
        if stream or not self._is_capturing():
            self._follow(stream or self._driver.stream_of(0))

    def _follow(self, stream: int) -> None:
        """The call runs after what another stream has queued, and that stream then after it."""
        if stream != self._launcher.stream and stream not in self._other_streams:
            self._other_streams.add(stream)
            self._driver.order(stream, self._launcher.stream)

    def convert(self, view: View, dtype: DType, otherwise: int = 0) -> View:
        if view.dtype == dtype and view.is_contiguous:
            return view
        converted = self.scratch(view.shape, dtype)
        copy.copy(self._launcher, view, converted, otherwise)
        return converted

    def reshape(self, view: View, *shape: int) -> View:
        return view.prefix(*shape)

    def by_prior(self, view: View, dtype: DType) -> Any:
        images = view.merged_axes(slice(-2))
        if view.dtype != dtype or len(images) > 1:
            view = self.convert(view, dtype)
            images = view.merged_axes(slice(-2))
        image, (prior, column), size = (
            images[0][1] if images else 0,
            view.strides[-2:],
            dtype.itemsize,
        )
        return Strided(view, image // size, prior // size, column // size)

    def fault_reports(self, waits: bool) -> View:
        if waits:
            return self._launcher.zeros((2,), INT64)
        self._log = self._launcher.fault_log()
        return self._log.view

    def scratch(self, shape: Shape, dtype: DType) -> View:
        return self._launcher.scratch(shape, dtype)

    def upload(self, host: NumPyArray) -> View:
        return self._launcher.upload(host)

    def resident(self, host: NumPyArray) -> View:
        return self._launcher.resident(host)

    def address(self, view: View) -> int:
        return int(view.address)

    def download(self, view: View) -> NumPyArray:
        return self._launcher.download(view)

    def result(self, host: NumPyArray) -> Any:
        result, view = self.empty(host.shape, host.dtype)
        self._launcher.write(view, host)
        return result

    def result_of(self, view: View) -> Any:
        result, target = self.empty(view.shape, view.dtype)
        if view.size:
            size = view.stop - view.start
            self._driver.copy(self._launcher.stream, target.address, view.address, size)
        return result

    def flat(self, view: View) -> View:
        return view  # A kernel can index any contiguous view flat.

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, View]:
        try:
            result = self._driver.new_array(shape, dtype, self._numba_stream())
        except MemoryError:
            size = math.prod(shape) * dtype.itemsize / 1e9
            raise ValueError(
                f"an array of shape {shape} needs {size:,.1f} GB, more than the GPU has free"
            ) from None
        return result, self._driver.view_of(result)

    def zeros(self, shape: Shape, dtype: DType) -> tuple[Any, View]:
        result, view = self.empty(shape, dtype)
        return result, self._launcher.clear(view)

    def buffer(self, name: str, out: Any) -> View:
        if is_tensor(out):
            claim_tensor(name, out)
        elif not hasattr(out, "__cuda_ndarray__"):
            if not hasattr(out, "__cuda_array_interface__"):
                raise TypeError(f"{name} must be an array; got {type(out).__name__}")
            if out.__cuda_array_interface__["data"][1]:
                raise ValueError(f"{name} is read-only")
        return self.view(name, out)

    def is_block(self, view: View) -> bool:
        return view.is_contiguous

    def overlaps(self, view: View, others: Sequence[View]) -> bool:
        start, stop = view.start, view.stop
        for other in others:
            if start < other.stop and other.start < stop and view.size and other.size:
                return True
        return False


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

    def view(self, name: str, tensor: Any) -> View:
        dtype = self.ours.get(tensor.dtype)
        if dtype is None or tensor.layout is not self.strided:
            found = f"{tensor.layout}, {tensor.dtype}"
            raise TypeError(f"{name} must be a dense, real tensor; got {found}")
        strides = None
        if not tensor.is_contiguous():
            strides = tuple([step * dtype.itemsize for step in tensor.stride()])
        view = View(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, tensor)
        if not view.is_aligned:
            raise _misaligned(name)
        return view


_torch = functools.cache(_Torch)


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
        self._leader, self._torch = leader, _torch()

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
        return self._torch.view(name, value)

    def buffer(self, name: str, out: Any) -> View:
        if not isinstance(out, self._torch.tensor):
            return super().buffer(name, out)
        claim_tensor(name, out)
        return self.view(name, out)

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, View]:
        torch = self._torch
        result = torch.module.empty(shape, dtype=torch.theirs[dtype], device=self._index)
        return result, View(result.data_ptr(), shape, None, dtype, result)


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

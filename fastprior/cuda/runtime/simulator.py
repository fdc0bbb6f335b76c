"""Numba's simulator as a device. Its memory is the host's, and all work is done at once."""

import ctypes
import threading
import warnings
from typing import Any

import numpy as np
from numba import cuda

from ..._core.types import DType, NumPyArray, Shape
from .driver import SPAN, Driver, View
from .language import Kernel, SimulatedSpan, host_memory, simulate

_lock = threading.Lock()


class Simulator(Driver):
    takes_other_libraries = False  # Their addresses are a real GPU's.
    # It starts an operating-system thread for each CUDA thread.
    blocks, threads = 2, 2
    seconds_between_polls = 0

    def enter(self) -> bool:
        return False

    def leave(self) -> None:
        pass

    def view_of(self, array: Any) -> View:
        address = array.__array_interface__["data"][0]
        return View(address, tuple(array.shape), array.strides, array.dtype, array)

    def stream_of(self, stream: Any) -> int:
        return 0

    def new_stream(self) -> int:
        return 0

    def new_array(self, shape: Shape, dtype: DType, stream: Any) -> Any:
        return cuda.device_array(shape, dtype, stream=stream)

    def allocate(self, size: int) -> tuple[int, Any]:
        owner = np.full(size + 16, 0x7F, np.uint8)  # Huge both as an index and as a float.
        return owner.ctypes.data + -owner.ctypes.data % 16, owner

    def launch(self, stream: int, kernel: Kernel, blocks: int, args: tuple[Any, ...]) -> None:
        # It runs one launch at a time, in NumPy, which warns where a GPU gives NaN.
        with _lock, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            simulate(kernel.function, min(blocks, self.blocks), self.threads, _spans(args))

    def launch_plain(
        self, stream: int, dispatcher: Any, blocks: int, args: tuple[Any, ...]
    ) -> None:
        arrays = [_spans(a).values.reshape(a.shape) if type(a) is View else a for a in args]
        with _lock, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            dispatcher[min(blocks, self.blocks), self.threads](*arrays)

    def write(self, stream: int, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def read(self, stream: int, address: int, host: NumPyArray) -> None:
        ctypes.memmove(host.ctypes.data, address, host.nbytes)

    def copy(self, stream: int, address: int, source: int, size: int) -> None:
        ctypes.memmove(address, source, size)

    def clear(self, stream: int, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def wait(self, stream: int) -> None:
        pass

    def order(self, earlier: int, later: int) -> None:
        pass


def _spans(arg: Any) -> Any:
    if type(arg) is View:
        values = host_memory(arg.start, arg.stop, arg.dtype) if arg.size else np.empty(0, arg.dtype)
        return SimulatedSpan(
            values, (arg.address - arg.start) // arg.dtype.itemsize, *SPAN.unpack(arg.span)[1:]
        )
    if isinstance(arg, tuple):
        return tuple.__new__(type(arg), map(_spans, arg))
    return arg

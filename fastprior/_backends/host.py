"""The backends on the CPU: for NumPy arrays, and for PyTorch's, which differ in their results."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import cpu
from .._core.kernels import Kernels
from .._core.types import INT64, DType, NumPyArray, Shape
from .._util.memory import check_fits, check_memory
from ..cpu.runtime.launch import read_only
from .base import Backend
from .libraries import is_tensor, may_be_fractional, numeric, plain_tensor

_first_byte: Callable[[Any], Any] = ctypes.c_char.from_buffer


class HostBackend(Backend[NumPyArray]):
    kernels: Kernels[NumPyArray] = cpu
    is_host = True

    def view(self, name: str, value: Any) -> NumPyArray:
        if type(value) is np.ndarray:
            array = value
        elif is_tensor(value):
            array = plain_tensor(name, value).numpy()
        elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; fill them or leave them out")
        else:
            try:
                array = np.asarray(value)
            except (ValueError, TypeError, RuntimeError) as error:
                raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
        return numeric(name, array)

    def convert(self, view: NumPyArray, dtype: DType, otherwise: int = 0) -> NumPyArray:
        flags = view.flags
        if view.dtype == dtype and flags.c_contiguous and flags.aligned:
            return read_only(view)
        check_fits(view.shape, dtype)
        with np.errstate(all="ignore"):  # Callers refuse or skip what became infinite.
            converted = np.array(view, dtype, order="C")
        if dtype.kind == "i" and may_be_fractional(view.dtype):
            converted[(converted != view) | ((converted < 0) & (view > 0))] = otherwise
        return read_only(converted)

    def reshape(self, view: NumPyArray, *shape: int) -> NumPyArray:
        return view.reshape(shape)

    def by_prior(self, view: NumPyArray, dtype: DType) -> Any:
        return self.convert(view, dtype).ravel()

    def fault_reports(self, waits: bool) -> NumPyArray:
        return np.zeros(2, INT64)

    def check_memory(self, rows: int, bytes_each: int, what: str) -> None:
        check_memory(rows, bytes_each, what)

    def scratch(self, shape: Shape, dtype: DType) -> NumPyArray:
        check_fits(shape, dtype)
        return np.empty(shape, dtype)

    def upload(self, host: NumPyArray) -> NumPyArray:
        return host

    def resident(self, host: NumPyArray) -> NumPyArray:
        return host

    def address(self, view: NumPyArray) -> int:
        try:  # A third of the time of `ctypes.data`, and some models have twelve outputs.
            return ctypes.addressof(_first_byte(view))
        except (TypeError, ValueError):  # It is read-only, strided or empty.
            return int(view.ctypes.data)

    def download(self, view: NumPyArray) -> NumPyArray:
        return view

    def filled(self, host: NumPyArray) -> tuple[Any, NumPyArray]:
        result, view = self.empty(host.shape, host.dtype)
        view[...] = host
        return result, view

    def result_of(self, view: NumPyArray) -> Any:
        return view

    def flat(self, view: NumPyArray) -> NumPyArray:
        return view.ravel()

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, NumPyArray]:
        check_fits(shape, dtype)
        result = np.empty(shape, dtype)
        return result, result

    def zeros(self, shape: Shape, dtype: DType) -> tuple[Any, NumPyArray]:
        check_fits(shape, dtype)
        view = np.zeros(shape, dtype)  # Pages that are never touched cost nothing.
        return self.result_of(view), view

    def is_writable_block(self, value: Any, view: NumPyArray) -> tuple[bool, bool]:
        flags = view.flags
        return flags.writeable, flags.c_contiguous and flags.aligned

    def overlaps(self, view: NumPyArray, others: Sequence[NumPyArray]) -> bool:
        for other in others:
            base = other if other.base is None else other.base
            # Two arrays that each own their memory cannot share any.
            both_own = view.base is None and type(base) is np.ndarray and base.base is None
            if (base is view or not both_own) and np.may_share_memory(view, other):
                return True
        return False


class _TorchHost(HostBackend):
    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, NumPyArray]:
        check_fits(shape, dtype)
        torch = sys.modules["torch"]
        result = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu")
        return result, result.numpy()

    def result_of(self, view: NumPyArray) -> Any:
        return sys.modules["torch"].from_numpy(view)


HOST, TORCH_HOST = HostBackend(), _TorchHost()

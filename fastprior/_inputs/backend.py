"""What a public call needs of the device on which it runs, and how the host provides that.

No array library is imported here. If a program has not imported one, it has none of its arrays.
"""

import ctypes
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, Generic, Self

import numpy as np

from .._core.kernels import Kernels, V
from .._core.types import INT64, DType, NumPyArray, Shape
from .._util.kinds import AnyArray
from .._util.memory import check_fits, check_memory
from ..cpu import CpuKernels

_first_byte: Callable[[Any], Any] = ctypes.c_char.from_buffer


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _plain_tensor(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_complex():
        raise TypeError(f"{name} must be a dense, real tensor; got {tensor.layout}, {tensor.dtype}")
    tensor = tensor.detach()
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def goes_anywhere(value: Any) -> bool:
    """An empty list or a PriorSet, which says nothing about where a call runs."""
    return not value if isinstance(value, (list, tuple)) else hasattr(value, "level_offsets")


def may_be_fractional(dtype: DType) -> bool:
    """Or too large for int64."""
    return dtype.kind in ("fVu" if dtype.itemsize == 8 else "fV")  # bfloat16 is of kind V.


class Backend(ABC, Generic[V]):
    """Where a call runs, and the kind of array that it returns. Use it in a `with` block.

    A *view*, of type V, is an array as the backend's kernels take it.
    """

    kernels: Kernels[V]
    is_host: bool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    @abstractmethod
    def view(self, name: str, value: Any) -> V:
        """The value with its own dtype and strides, copied only if it is no array."""

    @abstractmethod
    def convert(self, view: V, dtype: DType, otherwise: int = 0) -> V:
        """A kernel input: contiguous and of `dtype`. It is copied only if it is not.

        A number that an integer `dtype` cannot hold becomes `otherwise`.
        """

    @abstractmethod
    def reshape(self, view: V, *shape: int) -> V:
        """Of a contiguous view."""

    @abstractmethod
    def by_prior(self, view: V, dtype: DType) -> Any:
        """A (..., P, C) input as the kernels read it: here flat, and on a GPU where it lies."""

    @abstractmethod
    def fault_reports(self, waits: bool) -> V:
        """Where kernels report bad input (see `_core/faults.py`).

        A call that `waits` gets two int64 zeros of its own, and reads the first. Any other call on
        a GPU gets the device's log, which the backend looks at as calls end.
        """

    @abstractmethod
    def scratch(self, shape: Shape, dtype: DType) -> V:
        """Memory until the call ends."""

    @abstractmethod
    def upload(self, host: NumPyArray) -> V:
        """A view of a host array, until the call ends."""

    @abstractmethod
    def resident(self, host: NumPyArray) -> V:
        """A view of a host array that never changes. A GPU keeps its copy while the array lives."""

    @abstractmethod
    def address(self, view: V) -> int:
        """Of its first element."""

    @abstractmethod
    def download(self, view: V) -> NumPyArray: ...

    @abstractmethod
    def result(self, host: NumPyArray) -> Any:
        """A result with the values of a host array."""

    @abstractmethod
    def result_of(self, view: V) -> Any:
        """A result with the values of a vector that a kernel returned."""

    @abstractmethod
    def flat(self, view: V) -> V: ...

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, V]:
        """A new result, and its view."""

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DType) -> tuple[Any, V]: ...

    @abstractmethod
    def buffer(self, name: str, out: Any) -> V:
        """The view of an array that will be written, so never a copy."""

    @abstractmethod
    def is_block(self, view: V) -> bool:
        """Whether it is C-contiguous and aligned."""

    @abstractmethod
    def overlaps(self, view: V, others: Sequence[V]) -> bool: ...

    def synchronize(self) -> None:
        """Wait for the call's stream, and have the call end with any fault that is in the log."""

    def check_memory(self, rows: int, bytes_each: int, what: str) -> None:
        """Refuse work that cannot fit. A GPU does that by itself, when it allocates."""

    def output(
        self, out: Any, shape: Shape, dtype: DType, inputs: Sequence[V] = ()
    ) -> tuple[AnyArray, V]:
        """The result and its view: `out` once it has passed every check, or a new array."""
        if out is None:
            return self.empty(shape, dtype)
        return out, self.checked_output("out", out, shape, dtype, inputs)

    def outputs(
        self,
        layouts: Sequence[tuple[Shape, DType]],
        buffers: Sequence[tuple[str, Any]],
        inputs: Sequence[V],
    ) -> tuple[list[Any], list[V]]:
        """As `output` for several, which may not overlap each other. The views are flat."""
        if not buffers:
            return self.new_outputs(layouts)
        results, views, taken = [], [], [*inputs]
        for (shape, dtype), (name, out) in zip(layouts, buffers, strict=False):
            taken.append(view := self.checked_output(name, out, shape, dtype, taken))
            results.append(out)
            views.append(self.flat(view))
        return results, views

    def new_outputs(self, layouts: Sequence[tuple[Shape, DType]]) -> tuple[list[Any], list[V]]:
        pairs = [self.empty(shape, dtype) for shape, dtype in layouts]
        return [pair[0] for pair in pairs], [self.flat(pair[1]) for pair in pairs]

    def checked_output(
        self, name: str, out: Any, shape: Shape, dtype: DType, inputs: Sequence[V]
    ) -> V:
        view = self.buffer(name, out)
        if view.shape != shape:
            raise ValueError(f"{name} must have shape {shape}; got {tuple(view.shape)}")
        if view.dtype != dtype:
            raise TypeError(f"{name} must have dtype {dtype}; got {view.dtype}")
        if not self.is_block(view):
            raise ValueError(f"{name} must be C-contiguous and aligned; got strides {view.strides}")
        if self.overlaps(view, inputs):
            raise ValueError(f"{name} overlaps an input or another output")
        return view


def claim_tensor(name: str, out: Any) -> None:
    """Before it is written, so that autograd refuses a graph that saved its old values."""
    torch = sys.modules["torch"]
    if out.requires_grad:
        raise ValueError(f"{name} requires a gradient, and results carry none")
    if out.dtype is torch.bfloat16:
        raise TypeError(f"{name} cannot have dtype bfloat16")
    torch.autograd.graph.increment_version(out)


def _check_total(layouts: Sequence[tuple[Shape, DType]]) -> None:
    """Each by itself may seem to fit, since memory is taken only when it is written."""
    size = 0
    for shape, dtype in layouts:
        size += math.prod(shape) * dtype.itemsize
    check_memory(size, 1, "bytes of results")


class HostBackend(Backend[NumPyArray]):
    kernels: Kernels[NumPyArray] = CpuKernels()
    is_host = True
    check_memory = staticmethod(check_memory)

    def view(self, name: str, value: Any) -> NumPyArray:
        if type(value) is np.ndarray:
            array = value
        elif is_tensor(value):
            array = _plain_tensor(name, value).numpy()
        elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries; fill them or leave them out")
        else:
            try:
                array = np.asarray(value)
            except (ValueError, TypeError, RuntimeError) as error:
                raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{name} must hold real numbers; got dtype {array.dtype}")
        return array

    def convert(self, view: NumPyArray, dtype: DType, otherwise: int = 0) -> NumPyArray:
        flags = view.flags
        if view.dtype == dtype and flags.c_contiguous and flags.aligned:
            return view
        check_fits(view.shape, dtype)
        with np.errstate(all="ignore"):  # Callers refuse or skip what became infinite.
            converted = np.array(view, dtype, order="C")
        if dtype.kind == "i" and may_be_fractional(view.dtype):
            converted[(converted != view) | ((converted < 0) & (view > 0))] = otherwise
        return converted

    def reshape(self, view: NumPyArray, *shape: int) -> NumPyArray:
        return view.reshape(shape)

    def by_prior(self, view: NumPyArray, dtype: DType) -> Any:
        return self.convert(view, dtype).ravel()

    def fault_reports(self, waits: bool) -> NumPyArray:
        return np.zeros(2, INT64)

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

    def result(self, host: NumPyArray) -> Any:
        result, view = self.empty(host.shape, host.dtype)
        view[...] = host
        return result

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

    def new_outputs(
        self, layouts: Sequence[tuple[Shape, DType]]
    ) -> tuple[list[Any], list[NumPyArray]]:
        _check_total(layouts)
        results = list(starmap(np.empty, layouts))
        return results, list(map(np.ndarray.ravel, results))

    def buffer(self, name: str, out: Any) -> NumPyArray:
        if not isinstance(out, np.ndarray):
            if not is_tensor(out):
                raise TypeError(f"{name} must be an array; got {type(out).__name__}")
            claim_tensor(name, out)
        view = self.view(name, out)
        if not view.flags.writeable:
            raise ValueError(f"{name} is read-only")
        return view

    def is_block(self, view: NumPyArray) -> bool:
        flags = view.flags
        return flags.c_contiguous and flags.aligned

    def overlaps(self, view: NumPyArray, others: Sequence[NumPyArray]) -> bool:
        owns = view.base is None
        for other in others:
            base = other if other.base is None else other.base
            # Two arrays that each own their memory cannot share any.
            both_own = owns and type(base) is np.ndarray and base.base is None
            if (base is view or not both_own) and np.may_share_memory(view, other):
                return True
        return False


class _TorchHost(HostBackend):
    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, NumPyArray]:
        check_fits(shape, dtype)
        torch = sys.modules["torch"]
        result = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu")
        return result, result.numpy()

    def new_outputs(
        self, layouts: Sequence[tuple[Shape, DType]]
    ) -> tuple[list[Any], list[NumPyArray]]:
        _check_total(layouts)
        return Backend.new_outputs(self, layouts)

    def result_of(self, view: NumPyArray) -> Any:
        return sys.modules["torch"].from_numpy(view)


HOST, TORCH_HOST = HostBackend(), _TorchHost()

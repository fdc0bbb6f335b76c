"""Where a call runs. The base is NumPy on the host; PyTorch's CPU tensors differ in results."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import cpu
from .._core.kernels import Kernels
from .._core.types import INT64, Array, DType, Shape
from .._util.kinds import AnyArray
from .._util.memory import check_fits, check_memory
from ..cpu.runtime.launch import read_only
from .libraries import is_tensor, may_be_fractional, note_writing, numeric, origin, plain_tensor

_first_byte = ctypes.c_char.from_buffer


class Backend:
    """Where a call runs, and the kind of array that it returns. This one is NumPy on the host.

    Use it in a `with` block. A *view* is an array as the backend's kernels take it.
    """

    kernels: Kernels = cpu
    is_host = True

    def __enter__(self) -> "Backend":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def view(self, name: str, value: Any) -> Array:
        """The value with its own dtype and strides, copied only if it is no array."""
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

    def convert(self, view: Array, dtype: DType, otherwise: int = 0) -> Array:
        """A kernel input: contiguous and of `dtype`. It is copied only if it is not.

        A number that an integer `dtype` cannot hold becomes `otherwise`.
        """
        flags = view.flags
        if view.dtype == dtype and flags.c_contiguous and flags.aligned:
            return read_only(view)
        check_fits(view.shape, dtype)
        with np.errstate(all="ignore"):  # Callers refuse or skip what became infinite.
            converted = np.array(view, dtype, order="C")
        if dtype.kind == "i" and may_be_fractional(view.dtype):
            converted[(converted != view) | ((converted < 0) & (view > 0))] = otherwise
        return read_only(converted)

    def concatenate(self, views: Sequence[Array], dtype: DType, otherwise: int = 0) -> Array:
        if dtype.kind == "i" and any(map(may_be_fractional, {v.dtype for v in views if len(v)})):
            views = [self.convert(view, dtype, otherwise) for view in views]
        with np.errstate(over="ignore"):
            joined = np.concatenate(views, dtype=dtype, casting="unsafe")
        return read_only(np.ascontiguousarray(joined))

    def reshape(self, view: Array, *shape: int) -> Array:
        """Of a contiguous view."""
        return view.reshape(shape)

    def hide_padding(self, labels: Array, present: Array, label: int) -> Array:
        """A padded batch's flat labels, with `label` where a mask or counts leave a row out."""
        if present.ndim == 1:
            present = np.arange(len(labels) // max(len(present), 1)) < present[:, None]
        return read_only(np.where(present.ravel(), labels, labels.dtype.type(label)))

    def by_prior(self, view: Array, dtype: DType) -> Array:
        """A (..., P, C) input as the kernels read it: here flat, and on a GPU where it lies."""
        return self.convert(view, dtype).ravel()

    def ones(self, count: int) -> Array:
        return read_only(np.ones(count, INT64))

    def offsets_of(self, counts: Array, rows: int) -> Array:
        """Of counts on a GPU, without waiting. All are NONE if the counts do not fit `rows`."""
        raise NotImplementedError

    def check_memory(self, rows: int, bytes_each: int, what: str) -> None:
        """A GPU refuses an allocation at once by itself."""
        if self.is_host:
            check_memory(rows, bytes_each, what)

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        """Memory until the call ends."""
        check_fits(shape, dtype)
        return np.empty(shape, dtype)

    def upload(self, host: Array) -> Array:
        """A view of a host array, until the call ends."""
        return host

    def resident(self, host: Array) -> Array:
        """A view of a host array that never changes. A GPU keeps its copy while the array lives."""
        return host

    def address(self, view: Array) -> int:
        """Of its first element."""
        try:  # A third of the time of `ctypes.data`, and some models have twelve outputs.
            return ctypes.addressof(_first_byte(view))
        except (TypeError, ValueError):  # It is read-only, strided or empty.
            return int(view.ctypes.data)

    def download(self, view: Array) -> Array:
        return view

    def result(self, host: Array) -> Any:
        """A result with the values of a host array."""
        return self.filled(host)[0]

    def filled(self, host: Array) -> tuple[Any, Array]:
        result, view = self.empty(host.shape, host.dtype)
        view[...] = host
        return result, view

    def result_of(self, view: Array) -> Any:
        """A result with the values of a vector that a kernel returned."""
        return view

    def flat(self, view: Array) -> Array:
        return view.ravel()

    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, Array]:
        """A new result, and its view."""
        check_fits(shape, dtype)
        result = np.empty(shape, dtype)
        return result, result

    def is_writable_block(self, value: Any, view: Array) -> tuple[bool, bool]:
        """Whether a buffer is writable, and whether it is C-contiguous."""
        flags = view.flags
        return flags.writeable, flags.c_contiguous and flags.aligned

    def overlaps(self, view: Array, others: Sequence[Array]) -> bool:
        for other in others:
            base = other if other.base is None else other.base
            # Two arrays that each own their memory cannot share any.
            both_own = view.base is None and type(base) is np.ndarray and base.base is None
            if (base is view or not both_own) and np.may_share_memory(view, other):
                return True
        return False

    def output(
        self, out: Any, shape: Shape, dtype: DType, inputs: Sequence[Array] = ()
    ) -> tuple[AnyArray, Array]:
        """The result and its view: `out` once it has passed every check, or a new array."""
        if out is None:
            return self.empty(shape, dtype)
        return self.checked_output("out", out, shape, dtype, inputs)

    def outputs(
        self,
        layouts: Sequence[tuple[Shape, DType]],
        buffers: Sequence[tuple[str, Any]],
        inputs: Sequence[Array],
    ) -> tuple[list[Any], list[Array]]:
        """As `output` for several, which may not overlap each other. The views are flat."""
        results, views, taken = [], [], [*inputs]
        for i, (shape, dtype) in enumerate(layouts):
            if buffers:
                name, out = buffers[i]
                result, view = self.checked_output(name, out, shape, dtype, taken)
                taken.append(view)
            else:
                result, view = self.empty(shape, dtype)
            results.append(result)
            views.append(self.flat(view))
        return results, views

    def checked_output(
        self, name: str, out: Any, shape: Shape, dtype: DType, inputs: Sequence[Array]
    ) -> tuple[Any, Array]:
        view = self.buffer(name, out)
        if view.shape != shape:
            raise ValueError(f"{name} must have shape {shape}; got {tuple(view.shape)}")
        if view.dtype != dtype:
            raise TypeError(f"{name} must have dtype {dtype}; got {view.dtype}")
        writable, contiguous = self.is_writable_block(out, view)
        if not writable:
            raise ValueError(f"{name} is read-only")
        if not contiguous:
            raise ValueError(f"{name} must be C-contiguous and aligned; got strides {view.strides}")
        if self.overlaps(view, inputs):
            raise ValueError(f"{name} overlaps an input or another output")
        if out is not view and is_tensor(out):
            note_writing(out)
        return out, view

    def buffer(self, name: str, out: Any) -> Array:
        """The view of an array that will be written, so never a copy."""
        if not isinstance(out, np.ndarray):
            if is_tensor(out):
                if out.requires_grad:
                    raise ValueError(f"{name} requires a gradient, and results carry none")
                if out.dtype == sys.modules["torch"].bfloat16:
                    raise TypeError(f"{name} cannot have dtype bfloat16")
            elif origin(out)[0] == "numpy":
                raise TypeError(f"{name} must be an array; got {type(out).__name__}")
        return self.view(name, out)


class _TorchHost(Backend):
    def empty(self, shape: Shape, dtype: DType) -> tuple[Any, Array]:
        check_fits(shape, dtype)
        torch = sys.modules["torch"]
        result = torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu")
        return result, result.numpy()

    def result_of(self, view: Array) -> Any:
        return sys.modules["torch"].from_numpy(view)


HOST, TORCH_HOST = Backend(), _TorchHost()

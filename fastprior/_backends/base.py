"""What a public call needs of the device on which it runs, and the checks of `out=`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, Self

import numpy as np

from .._core.kernels import Kernels, V
from .._core.types import DType, NumPyArray, Shape
from .._util.kinds import AnyArray
from .libraries import is_tensor, note_writing, origin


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
        """Where kernels report bad input (see `_core/assign/faults.py`).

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
    def filled(self, host: NumPyArray) -> tuple[Any, V]: ...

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
    def is_writable_block(self, value: Any, view: V) -> tuple[bool, bool]:
        """Whether a buffer is writable, and whether it is C-contiguous."""

    @abstractmethod
    def overlaps(self, view: V, others: Sequence[V]) -> bool: ...

    def synchronize(self) -> None:
        """Wait for the call's stream, and have the call end with any fault that is in the log."""

    def check_memory(self, rows: int, bytes_each: int, what: str) -> None:
        """Refuse work that cannot fit. A GPU does that by itself, when it allocates."""

    def result(self, host: NumPyArray) -> Any:
        """A result with the values of a host array."""
        return self.filled(host)[0]

    def output(
        self, out: Any, shape: Shape, dtype: DType, inputs: Sequence[V] = ()
    ) -> tuple[AnyArray, V]:
        """The result and its view: `out` once it has passed every check, or a new array."""
        if out is None:
            return self.empty(shape, dtype)
        return self.checked_output("out", out, shape, dtype, inputs)

    def outputs(
        self,
        layouts: Sequence[tuple[Shape, DType]],
        buffers: Sequence[tuple[str, Any]],
        inputs: Sequence[V],
    ) -> tuple[list[Any], list[V]]:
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
        self, name: str, out: Any, shape: Shape, dtype: DType, inputs: Sequence[V]
    ) -> tuple[Any, V]:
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

    def buffer(self, name: str, out: Any) -> V:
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

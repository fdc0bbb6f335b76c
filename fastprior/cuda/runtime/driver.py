"""Views of device memory, and the interface of a device."""

import abc
import functools
import math
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core.types import Array, DType, NumPyArray, Shape
from .language import Kernel

# Device memory as the host sees it: an address, a shape and strides.
#
# Numba's own device arrays are never made or indexed for this. Their slices get the strides of
# transposed, broadcast and reversed arrays wrong, and every shape is cached for ever.

SPAN = struct.Struct("<3q")  # an address, a length and a width
_pack_span = SPAN.pack


class _Layout(NamedTuple):
    strides: Shape
    size: int
    below: int  # the bytes that it touches, counted from the first element
    above: int
    is_contiguous: bool
    is_aligned: bool  # its strides, to its dtype
    edges: tuple[int, int]  # the first side, and the product of the others


@functools.lru_cache(1024)
def _layout(shape: Shape, strides: Shape | None, itemsize: int) -> _Layout:
    packed = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    size, edges = math.prod(shape), (math.prod(shape[:1]), math.prod(shape[1:]))
    if strides is not None and size:
        # The stride of a side of 1 means nothing, and libraries leave any number there.
        strides = tuple(s if n > 1 else p for n, s, p in zip(shape, strides, packed, strict=True))
        spans = [(side - 1) * stride for side, stride in zip(shape, strides, strict=True)]
        below, above = sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)
        is_aligned = not any(stride % itemsize for stride in strides)
        return _Layout(strides, size, below, above + itemsize, strides == packed, is_aligned, edges)
    return _Layout(packed, size, 0, size * itemsize, True, True, edges)


class View:
    """Strides are in bytes; without any it is C-contiguous. `owner` keeps the memory alive."""

    __slots__ = (
        "address", "dtype", "is_aligned", "is_contiguous", "owner", "shape", "size", "span",
        "start", "stop", "strides",
    )  # fmt: skip

    def __init__(
        self, address: int, shape: Shape, strides: Shape | None, dtype: DType, owner: Any = None
    ) -> None:
        self.address, self.shape, self.dtype, self.owner = address, shape, dtype, owner
        layout = _layout(shape, strides, dtype.itemsize)
        self.strides, self.size, below, above, self.is_contiguous, aligned, (length, width) = layout
        self.is_aligned = aligned and not address % dtype.itemsize
        self.start, self.stop = address + below, address + above
        self.span = _pack_span(address, length, width)  # as a kernel's parameters

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    if TYPE_CHECKING:  # Only a kernel may index it, and there it is a span.

        def __getitem__(self, index: Any, /) -> Any: ...

        def __setitem__(self, index: Any, value: Any, /) -> None: ...

    def prefix(self, *shape: int) -> "View":
        """The first elements of a contiguous view, in another shape."""
        return View(self.address, shape, None, self.dtype, self.owner)

    def merged_axes(self, axes: slice = slice(None)) -> list[tuple[int, int]]:
        """(side, stride) pairs, as few as give the same order of elements."""
        merged: list[tuple[int, int]] = []
        for side, stride in zip(self.shape[axes], self.strides[axes], strict=True):
            if merged and merged[-1][1] == side * stride:
                merged[-1] = merged[-1][0] * side, stride
            elif side != 1:
                merged.append((side, stride))
        return merged


def empty_view(dtype: DType) -> View:
    return View(0, (0,), None, dtype)


class Strided(NamedTuple):
    """A (B, P, C) input that kernels read where it lies. The steps count elements."""

    values: Array
    image_step: int
    prior_step: int
    column_step: int


# What a launcher needs of a device. A GPU and the simulator each provide it.

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2  # The same handle is another stream in each thread.


class Driver(abc.ABC):
    """Streams are the CUDA driver's handles. Nothing here waits unless it says so."""

    takes_other_libraries = True
    index = 0
    seconds_between_polls = 0.1  # of the log of faults

    def __init__(self) -> None:
        self.resident: dict[int, tuple[Any, Any]] = {}
        self.idle: dict[Any, list[Any]] = {}  # launchers, by stream

    @abc.abstractmethod
    def enter(self) -> bool:
        """Make this the thread's device. If that changed anything, `leave` must follow."""

    @abc.abstractmethod
    def leave(self) -> None: ...

    def other_device(self, address: int) -> int | None:
        """The GPU that holds this memory, if that is not this one."""
        return None

    @abc.abstractmethod
    def view_of(self, array: Any) -> View:
        """Of a Numba device array."""

    @abc.abstractmethod
    def stream_of(self, stream: Any) -> int:
        """The handle of one of Numba's streams, or for 0 that of its default."""

    @abc.abstractmethod
    def new_stream(self) -> int:
        """One that waits for no other."""

    @abc.abstractmethod
    def new_array(self, shape: Shape, dtype: DType, stream: Any) -> Any:
        """A Numba device array. `stream` is Numba's own object, or 0."""

    @abc.abstractmethod
    def allocate(self, size: int) -> tuple[int, Any]:
        """An address, and an owner whose end frees it once the device has finished with it."""

    @abc.abstractmethod
    def launch(self, stream: int, kernel: Kernel, blocks: int, args: tuple[Any, ...]) -> None: ...

    @abc.abstractmethod
    def launch_plain(
        self, stream: int, dispatcher: Any, blocks: int, args: tuple[Any, ...]
    ) -> None: ...

    @abc.abstractmethod
    def write(self, stream: int, address: int, data: bytes) -> None: ...

    @abc.abstractmethod
    def read(self, stream: int, address: int, host: NumPyArray) -> None:
        """It waits for the stream."""

    @abc.abstractmethod
    def copy(self, stream: int, address: int, source: int, size: int) -> None: ...

    @abc.abstractmethod
    def clear(self, stream: int, address: int, size: int) -> None: ...

    @abc.abstractmethod
    def wait(self, stream: int) -> None: ...

    @abc.abstractmethod
    def order(self, earlier: int, later: int) -> None:
        """What `later` is given from now on runs after what `earlier` has been given so far."""

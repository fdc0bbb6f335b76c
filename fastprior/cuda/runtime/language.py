"""What CUDA kernels are written with, as Numba's simulator runs it."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import config, cuda

from ..._core.arithmetic import Function
from ..._core.types import Array, Box, NumPyArray, Real

# Device memory in the simulator: the host's, with every index checked.


class SimulatedSpan:
    """`values` is all the memory that it may touch, and `origin` the index of its first element."""

    def __init__(self, values: NumPyArray, origin: int, length: int, width: int) -> None:
        self.values, self.origin, self.length, self.width = values, origin, length, width
        self.dtype, self.size = values.dtype, length * width
        self.address: int = values.ctypes.data + origin * values.itemsize

    def _position(self, index: Any) -> int:
        flat = index[0] * self.width + index[1] if type(index) is tuple else index
        if (position := self.origin + int(flat)) < 0:
            raise IndexError(f"index {index} is out of bounds")
        return position

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        value = self.values[self._position(index)]
        # Compiled integer arithmetic is 64-bit, whatever was loaded.
        return value if self.dtype.kind == "f" else int(value)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[self._position(index)] = value


def host_memory(start: int, stop: int, dtype: Any) -> NumPyArray:
    return np.frombuffer(memoryview((ctypes.c_char * (stop - start)).from_address(start)), dtype)


# What CUDA kernels are written with.
#
# The bodies here are what Numba's simulator runs; `lowering.py` says what each becomes on a GPU.
# Kernels use these in place of the name `cuda`, which the simulator swaps file by file, so that its
# threads race when a call crosses files.
#
# An array argument arrives as a *span*: `span[i]` counts elements from its first, `span[row,
# column]` indexes a contiguous matrix, and `len(span)` and `span.size` are as for an array. A
# negative index does not wrap.

SIMULATED = bool(config.ENABLE_CUDASIM)
# The simulator has no warp operations. With warps of one thread, none is ever reached.
WARP = 1 if SIMULATED else 32
THREADS = 256
WIDE = 16  # bytes of the widest access

DEVICE_FUNCTIONS: list[Callable[..., Any]] = []


class Kernel(NamedTuple):
    """It must stride over its grid and its block, so that any launch shape gives one result."""

    function: Callable[..., None]
    threads: int
    resident: int | None


def kernel(
    threads: int = THREADS, resident: int | None = None
) -> Callable[[Callable[..., None]], Kernel]:
    """Stands for `@cuda.jit`, which a driver applies when the kernel is first launched.

    `resident` blocks must fit on a multiprocessor at once, which caps the kernel's registers. That
    pays where threads mostly wait for memory.
    """
    return lambda function: Kernel(function, threads, resident)


def device(function: Function) -> Function:
    """A function that only kernels call. It is inlined into them."""
    DEVICE_FUNCTIONS.append(function)
    return function


_block_memory: dict[tuple[Any, int], SimulatedSpan] = {}


def simulate(function: Callable[..., None], blocks: int, threads: int, args: Iterable[Any]) -> None:
    def run() -> None:  # In this file, so that `cuda` is the launch's own here.
        function(*args)

    _block_memory.clear()
    cuda.jit(run)[blocks, threads]()


def thread() -> int:
    return int(cuda.threadIdx.x)


def block() -> int:
    return int(cuda.blockIdx.x)


def block_size() -> int:
    return int(cuda.blockDim.x)


def grid_size() -> int:
    """In blocks."""
    return int(cuda.gridDim.x)


def barrier() -> None:
    cuda.syncthreads()


def any_in_block(condition: Any) -> bool:
    """A barrier too."""
    return bool(cuda.syncthreads_or(condition))


def shuffle(value: Real, lane: int) -> Real:
    """What another thread of the warp holds. The whole warp must call it."""
    return value


def ballot(condition: Any) -> int:
    """A bit for each thread of the warp. The whole warp must call it."""
    return int(condition)


def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit among 32."""
    return (bits & -bits).bit_length() - 1


def int32(value: Any) -> int:
    return int(value)


def int64(value: Any) -> int:
    return int(value)


def steps(start: int, stop: int, step: int) -> Iterable[int]:
    """`range` with a positive step, without the 64-bit division by which Numba's counts."""
    return range(start, stop, step)


def quotient(a: int, b: int) -> int:
    """Of numbers that are not negative, without the corrections of Python's floor division."""
    return a // b


def block_memory(length: int, width: int, like: Any) -> Array:
    """Shared memory, aligned for `load_four`. The sides are constants; `like` is a type or span."""
    caller = sys._getframe(1)
    dtype = like.dtype if isinstance(like, SimulatedSpan) else like
    fresh = SimulatedSpan(np.full(length * width, 99, dtype), 0, length, width)
    return cast(Array, _block_memory.setdefault((caller.f_code, caller.f_lasti), fresh))


def atomic_add(span: Array, index: int, value: int) -> int:
    """Like the other atomic operations it takes integers, and returns the old value."""
    return int(cuda.atomic.add(span, index, value))


def atomic_max(span: Array, index: int, value: int) -> int:
    return int(cuda.atomic.max(span, index, value))


def atomic_xor(span: Array, index: int, value: int) -> int:
    return int(cuda.atomic.xor(span, index, value))


def item_bytes(span: Array) -> int:
    return int(span.dtype.itemsize)


def holds_integers(span: Array) -> bool:
    return bool(span.dtype.kind != "f")


def address_of(span: Array) -> int:
    return cast(SimulatedSpan, span).address


def read(address: int, kind: Any) -> Real:
    """The number of a NumPy type that lies at an address. float16 comes as float32."""
    value = host_memory(address, address + np.dtype(kind).itemsize, kind)[0]
    return np.float32(value) if kind is np.float16 else value


def _check_wide(span: Array, index: int, values: int) -> None:
    size = item_bytes(span)
    if (address_of(span) + index * size) % min(WIDE, values * size):
        raise ValueError(f"a wide access at index {index} is misaligned")


def load_four(span: Array, row: int) -> Box:
    """Elements 4 * row onwards in one access. The span must be aligned."""
    _check_wide(span, 4 * row, 4)
    return span[4 * row], span[4 * row + 1], span[4 * row + 2], span[4 * row + 3]


def store_four(span: Array, row: int, values: Box) -> None:
    _check_wide(span, 4 * row, 4)
    span[4 * row], span[4 * row + 1], span[4 * row + 2], span[4 * row + 3] = values


def store_wide(span: Array, index: int, source: Array, start: int) -> None:
    """Copy WIDE bytes of `source` to an aligned address, in one store."""
    _check_wide(span, index, WIDE)
    for i in range(WIDE // item_bytes(span)):
        span[index + i] = source[start + i]


def float_from_bits(bits: int) -> Real:
    return np.uint32(bits).view(np.float32)

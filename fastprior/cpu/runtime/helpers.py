"""What kernels are written with."""

from typing import Any, cast

import numba

from ..._core.arithmetic import Function

# Helpers allocate nothing, so they can drop reference counting, whose atomic operations on
# shared arrays would make the threads wait for each other.
HELPER_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Function) -> Function:
    """A function that only kernels call. It is inlined into them.

    One that returns an array may be called by helpers alone: a kernel would release a
    reference that the helper never took.
    """
    options = {**HELPER_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(function, **options))


def allocator(function: Function) -> Function:
    """A function that makes a kernel's scratch arrays."""
    return cast(Function, numba.njit(function))


@helper
def signed(index: int) -> int:
    """prange's index is unsigned, and with a signed integer it would make a float."""
    return int(numba.int64(index))


# Numba checks a signed index for wrapping round; this makes an int32 one unsigned.
unsigned: Any = numba.uint32


@helper
def share(task: int, tasks: int, count: int) -> tuple[int, int]:
    """The start and stop of one task's part of range(count)."""
    return count * signed(task) // tasks, count * (signed(task) + 1) // tasks

"""What kernels are written with."""

from collections.abc import Callable
from typing import Any, cast

import numba

from ..._core.arithmetic import Function
from . import twins

HELPER_OPTIONS = twins.HELPER_OPTIONS


def helper(function: Function) -> Function:
    """A function that only kernels call. It is inlined into them.

    One that returns an array may be called by helpers alone: a kernel would release a
    reference that the helper never took.
    """
    return cast(Function, twins.new_inner(function, HELPER_OPTIONS))


def allocator(function: Function) -> Function:
    """A function that makes a kernel's scratch arrays."""
    return cast(Function, twins.new_inner(function, twins.ALLOCATOR_OPTIONS))


# Under `parallel=True` prange's index is unsigned, and with a signed integer it would make a float.
signed: Callable[[Any], int] = numba.int64
# Numba checks a signed index for wrapping round; this makes an int32 one unsigned.
unsigned: Any = numba.uint32


@helper
def share(task: int, tasks: int, count: int) -> tuple[int, int]:
    """The start and stop of one task's part of range(count)."""
    return count * signed(task) // tasks, count * (signed(task) + 1) // tasks

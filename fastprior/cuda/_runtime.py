"""The only import of Numba's CUDA target, and `_core`'s arithmetic for it."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import config, cuda

from .._core import arithmetic
from .._core.records import Array, Real

__all__ = ["SIMULATED", "cuda", "memory", "simulated_launch"]

SIMULATED = bool(config.ENABLE_CUDASIM)


def _divide(a: Real, b: Real) -> Real:
    # A numerator of 0 sends the whole warp through the slow path of IEEE division.
    trivial = (a == arithmetic.ZERO) & (b > arithmetic.ZERO)
    quotient = (arithmetic.ONE if trivial else a) / b
    return a if trivial else quotient


def _register() -> None:
    from numba.cuda import libdevice, types
    from numba.cuda.extending import overload

    # The assembler fuses a plain product into a following sum, but never these.
    @overload(arithmetic.mul, target="cuda")
    def mul(a, b):  # type: ignore[no-untyped-def]
        rounded: Any = libdevice.dmul_rn if types.float64 in (a, b) else libdevice.fmul_rn
        return lambda a, b: rounded(a, b)

    arithmetic.register(overload, arithmetic.divide, _divide, target="cuda")
    for function in (arithmetic.greater, arithmetic.lesser, *arithmetic._shared):
        arithmetic.register(overload, function, function, target="cuda")


_simulator_lock = threading.Lock()
_simulated_arrays: dict[tuple[Any, int], Array] = {}


@contextlib.contextmanager
def simulated_launch() -> Iterator[None]:
    # The simulator runs one launch at a time, in NumPy, which warns where a GPU gives NaN.
    with _simulator_lock, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        _simulated_arrays.clear()
        yield


def _simulated_shared_array(shape: Any, dtype: Any) -> Array:
    """The simulator's own can race, and hand two threads of a block different arrays."""
    caller = sys._getframe(1)
    return _simulated_arrays.setdefault((caller.f_code, caller.f_lineno), np.full(shape, 99, dtype))


# Kernels call memory.shared.array. Numba compiles that call only as an attribute of its module.
memory: Any = cuda
if SIMULATED:
    memory = SimpleNamespace(shared=SimpleNamespace(array=_simulated_shared_array))
else:
    _register()

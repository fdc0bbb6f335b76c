"""The only import of Numba's CUDA target, and `_scalar`'s arithmetic for it."""

from typing import Any

from numba import config, cuda

from .. import _scalar
from .._records import Real

__all__ = ["SIMULATED", "cuda"]

SIMULATED = bool(config.ENABLE_CUDASIM)


def _divide(a: Real, b: Real) -> Real:
    # A numerator of 0 sends the whole warp through the slow path of IEEE division.
    trivial = (a == _scalar.ZERO) & (b > _scalar.ZERO)
    quotient = (_scalar.ONE if trivial else a) / b
    return a if trivial else quotient


def _register() -> None:
    from numba.cuda import libdevice, types
    from numba.cuda.extending import overload

    # The assembler fuses a plain product into a following sum, but never these.
    @overload(_scalar.mul, target="cuda")
    def mul(a, b):  # type: ignore[no-untyped-def]
        rounded: Any = libdevice.dmul_rn if types.float64 in (a, b) else libdevice.fmul_rn
        return lambda a, b: rounded(a, b)

    _scalar.register(overload, _scalar.divide, _divide, target="cuda")
    for function in (_scalar.greater, _scalar.lesser, *_scalar.SHARED):
        _scalar.register(overload, function, function, target="cuda")


if not SIMULATED:
    _register()

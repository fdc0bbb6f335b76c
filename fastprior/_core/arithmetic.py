"""What the shared functions are written with. Both back ends compile all of `_core`.

Constants are float32: they are exact there and in float64, and a Python float would widen
float32 arithmetic when compiled.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from .types import Real

Function = TypeVar("Function", bound=Callable[..., Any])

ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)

ROW_WISE: list[Callable[..., Any]] = []
_shared: list[Callable[..., Any]] = []
_back_ends: list[Callable[[Any], None]] = []


def shared(function: Function) -> Function:
    """Leave the function plain: through @njit the simulator would get Python floats back."""
    _shared.append(function)
    for register_with in _back_ends:
        register_with(function)
    return function


def row_wise(function: Function) -> Function:
    """A whole operator: a shared function of a row and then of arrays, for `Kernels.for_rows`."""
    ROW_WISE.append(function)
    return shared(function)


def for_each_shared(register_with: Callable[[Any], None]) -> None:
    """Show a back end every shared function, also those of modules that are imported later."""
    _back_ends.append(register_with)
    for function in _shared:
        register_with(function)


def specialised(template: Function, source: Any, **names: Any) -> Function:
    """A copy of a function that sees other values for some global names, and is named as `source`.

    A closure would do the same, but Numba compiles it more slowly and does not cache it.
    """
    copy = FunctionType(template.__code__, template.__globals__ | names, source.__name__)
    copy.__module__, copy.__qualname__ = source.__module__, source.__qualname__
    return cast(Function, copy)


def register(overload: Any, function: Function, body: Any, **options: Any) -> None:
    """Make one back end's kernels run `body` where they call `function`.

    A dict has a body for each class of record that the first argument may be.
    """
    overload(function, strict=False, **options)(
        lambda *types: body[types[0].instance_class] if isinstance(body, dict) else body
    )


# Each back end has its own implementation of these.


def mul(a: Real, b: Real) -> Real:
    """A product that is rounded, never fused into a following sum."""
    return a * b


def divide(a: Real, b: Real) -> Real:
    """A quotient whose numerator is usually 0."""
    return a / b


def greater(a: Real, b: Real) -> Real:
    return a if a > b else b


def lesser(a: Real, b: Real) -> Real:
    return a if a < b else b


def quick_max(a: Real, b: Real) -> Real:
    """`greater` in one instruction on a GPU. With a NaN `b`, or two zeros, it may give either."""
    return a if a > b else b


def quick_min(a: Real, b: Real) -> Real:
    return a if a < b else b


def rounded(value: Any, like: Real) -> Real:
    """As float32 if `like` is one, else as float64."""
    return np.float32(value) if isinstance(like, np.float32) else np.float64(value)

"""Checks of plain arguments. Each error names the argument and the value found."""

import math
import numbers
import reprlib
from collections.abc import Collection, Iterable, Sized
from typing import Any, TypeVar, cast

import numpy as np
import numpy.ma  # NumPy would import it during a call, outside the lock that forks wait for.

from .process import import_late

Choice = TypeVar("Choice", bound=str)

_LONGEST_SETTING = 1_000_000
_FLOAT32_TINY, _FLOAT32_MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def choice(name: str, value: Any, options: Collection[Choice]) -> Choice:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return cast(Choice, value)


def instance(name: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}; got {type(value).__name__}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def number(name: str, value: Any) -> float:
    if isinstance(value, str | bytes | bool) or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be a number; got {reprlib.repr(value)}")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be a number; got {reprlib.repr(value)}") from None


def finite(name: str, value: Any) -> float:
    result = number(name, value)
    if not abs(result) <= _FLOAT32_MAX:
        raise ValueError(f"{name} must be finite in float32; got {value!r}")
    return result


def not_negative(name: str, value: Any, most: float = math.inf) -> float:
    result = finite(name, value)
    if not 0 <= result <= most:
        limits = "0 or more" if most == math.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be {limits}; got {value!r}")
    return result


def above_zero(name: str, value: Any) -> float:
    return positive(name, [value])[0]


def integer(name: str, value: Any) -> int:
    result = number(name, value)
    if not (math.isfinite(result) and result.is_integer()):
        raise ValueError(f"{name} must be a whole number; got {value!r}")
    return int(value)


def label(name: str, value: Any) -> int:
    result = integer(name, value)
    if not -(2**63) <= result < 2**63:
        raise ValueError(f"{name} must fit int64; got {value!r}")
    return result


def count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    result = integer(name, value)
    if not least <= result <= most:
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {limits}; got {value!r}")
    return result


def is_list(value: Any) -> bool:
    return (
        isinstance(value, Iterable)
        and not isinstance(value, (str, bytes))  # PyTorch 2.6 cannot trace `str | bytes`.
        and getattr(value, "ndim", 1) > 0
    )


def floats(name: str, values: Any) -> tuple[float, ...]:
    """One number or several, as a tuple."""
    if isinstance(values, Sized) and is_list(values) and len(values) > _LONGEST_SETTING:
        raise ValueError(
            f"{name} has {len(values):,} values; it takes {_LONGEST_SETTING:,} at most"
        )
    return tuple(number(name, value) for value in (values if is_list(values) else [values]))


def positive(name: str, values: Any) -> tuple[float, ...]:
    result = floats(name, values)
    for value in result:
        if not _FLOAT32_TINY <= value <= _FLOAT32_MAX:
            raise ValueError(f"{name} must be positive and finite in float32; got {value!r}")
    return result


def pair(name: str, value: Any) -> tuple[float, float]:
    sides = floats(name, value)
    if len(sides) != (2 if is_list(value) else 1):
        raise ValueError(f"{name} must be a number or (height, width); got {reprlib.repr(value)}")
    return sides[0], sides[-1]


def size(name: str, value: Any) -> tuple[int, int]:
    height, width = value if type(value) is tuple and len(value) == 2 else (value, value)
    if type(height) is type(width) is int and 0 < height < 2**31 and 0 < width < 2**31:
        return height, width
    height, width = pair(name, value)
    if not all(0 < side < 2**31 and side.is_integer() for side in (height, width)):
        raise ValueError(f"{name} must be whole, positive and below 2**31; got {value!r}")
    return int(height), int(width)


def four_variances(values: Any) -> tuple[float, float, float, float]:
    result = positive("variances", values)
    if len(result) not in (1, 4):
        raise ValueError(f"variances must be 1 or 4 values; got {len(result)}: {result}")
    x, y, width, height = result * (4 // len(result))
    return x, y, width, height


def dtype(name: str, value: Any) -> np.dtype[Any]:
    try:
        # PyTorch's dtypes print as NumPy's names behind a prefix.
        is_torch = type(value).__module__ == "torch"
        return np.dtype(str(value).removeprefix("torch.") if is_torch else value)
    except TypeError:
        raise TypeError(f"{name} must be a NumPy dtype; got {value!r}") from None


# Optional dependencies.


def require(module: str, extra: str) -> Any:
    try:
        return import_late(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"this needs {module}; {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    return f"install the {extra} extra: pip install '.[{extra}]' in fastprior's folder"

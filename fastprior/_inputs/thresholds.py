"""Thresholds of overlap. Users say what it must exceed, and kernels test what it must reach."""

import functools
from typing import Any

from .._core.types import DType, Real
from .._util import checks
from .._util.subnormals import flushes_subnormals, next_above


def checked_threshold(name: str, value: Any) -> float:
    threshold = value if type(value) is float else checks.number(name, value)
    if not 0 <= threshold <= 1:
        raise ValueError(f"{name} must be from 0 to 1; got {value!r}")
    return threshold


def least_above(threshold: float, dtype: DType) -> Real:
    """The least number of `dtype` above a float64 threshold."""
    return _least_above(threshold, dtype, flushes_subnormals())


@functools.lru_cache(64)
def _least_above(threshold: float, dtype: DType, flushes: bool) -> Real:
    nearest = dtype.type(threshold)
    return nearest if float(nearest) > threshold else next_above(nearest, flushes)

"""Thresholds just above 0, in a thread that takes subnormal numbers for 0.

`torch.set_flush_denormal(True)` sets that mode, and so does loading some libraries.
"""

from typing import Any

import numpy as np

_SUBNORMAL = [5e-324]  # In a list, so that Python cannot work out the comparison beforehand.


def flushes_subnormals() -> bool:
    return not _SUBNORMAL[0] > 0


def least_positive(dtype: np.dtype[Any], flushes: bool) -> Any:
    limits = np.finfo(dtype)
    return limits.smallest_normal if flushes else limits.smallest_subnormal


def next_above(value: Any, flushes: bool) -> Any:
    """The least number of its dtype that compares as greater."""
    if value == 0:
        return least_positive(value.dtype, flushes)
    return np.nextafter(value, value.dtype.type(np.inf))

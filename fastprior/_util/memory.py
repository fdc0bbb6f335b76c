"""Refuses at once what cannot fit in memory, and keeps freed memory at hand."""

import math

import numpy as np

from .._core.types import DType, Shape
from .limits import free_memory

# To ask the system takes some tens of microseconds, which is nothing only beside a call this large.
_LEAST_CHECKED = 64 << 20
_LEAST_MAPPED, _MOST_KEPT = 128 << 10, 31 << 20  # glibc's bounds, in bytes


def check_fits(shape: Shape, dtype: DType) -> None:
    if (size := math.prod(shape) * dtype.itemsize) > _LEAST_CHECKED:
        _check_size(f"an array of shape {shape}", size)


def check_memory(rows: int, bytes_each: int, what: str) -> None:
    """For the working memory of a call, whose input may be broadcast and so take none."""
    if rows * bytes_each > _LEAST_CHECKED:
        _check_size(f"a call with {rows:,} {what}", rows * bytes_each)


def keep_when_freed(size: int) -> None:
    """Have malloc keep a call's several arrays for the next, which spares it their page faults.

    glibc returns free memory to the system beyond twice the largest block that was ever freed. So
    this frees a block of their total size, which tells it as much as one such array would.
    """
    if _LEAST_MAPPED < size <= _MOST_KEPT:
        np.empty(size, np.uint8)  # It is never touched.


def _check_size(what: str, size: int) -> None:
    """The system may grant more than it has, and then kill the process that writes to it."""
    free, limit = free_memory()
    if size > free:
        raise ValueError(
            f"{what} needs {size / 1e9:,.1f} GB, and {limit} has {max(free, 0) / 1e9:,.1f} GB free"
        )

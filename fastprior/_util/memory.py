"""Refuses at once what cannot fit in the machine's memory, and keeps freed memory at hand."""

import functools
import math
import os
from typing import NoReturn

import numpy as np

from .._core.types import DType, Shape

_LEAST_MAPPED, _MOST_KEPT = 128 << 10, 31 << 20  # glibc's bounds, in bytes


@functools.cache
def _memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_fits(shape: Shape, dtype: DType) -> None:
    if (size := math.prod(shape) * dtype.itemsize) > _memory():
        _refuse_size(f"an array of shape {shape}", size)


def check_memory(rows: int, bytes_each: int, what: str) -> None:
    """For the working memory of a call, whose input may be broadcast and so take none."""
    if rows * bytes_each > _memory():
        _refuse_size(f"a call with {rows:,} {what}", rows * bytes_each)


def keep_when_freed(size: int) -> None:
    """Have malloc keep a call's several arrays for the next, which spares it their page faults.

    glibc returns free memory to the system beyond twice the largest block that was ever freed. So
    this frees a block of their total size, which tells it as much as one such array would.
    """
    if _LEAST_MAPPED < size <= _MOST_KEPT:
        np.empty(size, np.uint8)  # It is never touched.


def _refuse_size(what: str, size: int) -> NoReturn:
    """The system may grant more than it has, and then kill the process that writes to it."""
    raise ValueError(
        f"{what} needs {size / 1e9:,.1f} GB, and this machine has {_memory() / 1e9:,.1f} GB"
    )

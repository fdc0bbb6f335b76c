"""Refuses at once what cannot fit in the machine's memory."""

import functools
import math
import os
from typing import NoReturn

from .._core.types import DType, Shape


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


def _refuse_size(what: str, size: int) -> NoReturn:
    """The system may grant more than it has, and then kill the process that writes to it."""
    raise ValueError(
        f"{what} needs {size / 1e9:,.1f} GB, and this machine has {_memory() / 1e9:,.1f} GB"
    )

"""Boxes per image: their checks, and their offsets on the host."""

from typing import Any

import numpy as np

from .._backends.choose import to_host
from .._core.types import INT64, Array, NumPyArray
from .._util.memory import check_memory
from ..cpu.boxes import fill_offsets
from .arrays import whole_numbers


def check_count_layout(view: Array) -> None:
    if view.ndim != 1:
        raise ValueError(f"counts must have one entry per image; got shape {view.shape}")
    if view.dtype.kind not in "iu" and view.size:
        raise TypeError(f"counts must be integers; got dtype {view.dtype}")


def host_offsets(counts: Any) -> NumPyArray:
    whole = to_host("counts", counts)
    if not (whole.dtype is INT64 and whole.strides == (8,)):
        check_count_layout(whole)
        check_memory(len(whole), 24, "counts")
        whole = np.array(whole_numbers("counts", whole))
    offsets = np.empty(len(whole) + 1, INT64)
    if (image := fill_offsets(whole, offsets, types=INT64)) >= 0:
        problem = "must not be negative" if whole[image] < 0 else "must sum to less than 2**63"
        raise ValueError(f"counts {problem}; got {whole[image]} for image {image}")
    return offsets

"""Boxes per image: checked on the host, wherever they came from."""

from typing import Any

import numpy as np

from .. import cpu
from .._core.records import Array
from ..cpu.survey import first_bad_count
from .arrays import INT64, to_host, whole_numbers


def checked_counts(counts: Any) -> Array:
    host = to_host("counts", counts)
    if host.ndim != 1:
        raise ValueError(f"counts must have one entry per image; got shape {host.shape}")
    if host.dtype.kind not in "iu" and host.size:
        raise TypeError(f"counts must be integers; got dtype {host.dtype}")
    whole = whole_numbers("counts", host)
    if (image := first_bad_count(whole)) >= 0:
        problem = "must not be negative" if whole[image] < 0 else "must sum to less than 2**63"
        raise ValueError(f"counts {problem}; got {whole[image]} for image {image}")
    return whole


def host_offsets(counts: Any) -> Array:
    checked = checked_counts(counts)
    offsets = np.empty(len(checked) + 1, INT64)
    cpu.offsets_from_counts(checked, offsets)
    return offsets

"""Single passes over host inputs that find what the public modules report."""

from typing import Any

import numpy as np

from .._core.geometry import COORDINATE_LIMIT, four_at
from .._core.matching import is_usable
from .._core.records import Array, Batch, Rule, Survey
from .runtime.buffers import flat
from .runtime.launch import Kernel, read_only


def batch_types(batch: Batch) -> tuple[Any, Any]:
    """These two decide the types of all arguments of the assignment kernels."""
    return batch.boxes.dtype, batch.labels.dtype


def survey_batch(batch: Batch, rule: Rule) -> Survey:
    row, looks_like_pixels = _survey_boxes(batch, rule, types=batch_types(batch))
    return Survey(row >= 0, looks_like_pixels)


def first_bad_box(batch: Batch, rule: Rule) -> int:
    return int(_survey_boxes(batch, rule, types=batch_types(batch))[0])


@Kernel
def fill_offsets(counts: Array, offsets: Array) -> int:
    """Returns the first count that is negative or overflows the int64 sum, or -1."""
    total = flat(offsets)[0] = 0
    for image in range(len(counts)):
        count = flat(counts)[image]
        if count < 0 or count > 0x7FFF_FFFF_FFFF_FFFF - total:
            return image
        total = flat(offsets)[image + 1] = total + count
    return -1


@Kernel
def _survey_boxes(batch: Batch, rule: Rule) -> tuple[int, bool]:
    """The first unusable row or -1, and whether there are usable boxes but none within [-1, 2]."""
    first_bad, usable, normalized = -1, False, False
    for row in range(len(batch.boxes)):
        box = four_at(flat(batch.boxes), row)
        if is_usable(box, flat(batch.labels)[row], rule):
            usable = True
            normalized |= (box[0] >= -1) & (box[1] >= -1) & (box[2] <= 2) & (box[3] <= 2)
        elif first_bad < 0:
            first_bad = row
    return first_bad, usable and not normalized


def first_bad_prior(boxes: Array) -> int:
    """The first prior that is inverted or past the limit, or -1. Zero area is allowed."""
    flags = np.empty(len(boxes), np.int8)
    _flag_priors(read_only(boxes), flags, types=boxes.dtype)
    row = int(flags.view(bool).argmax()) if len(boxes) else 0
    return row if flags[row : row + 1].any() else -1


@Kernel
def _flag_priors(boxes: Array, flags: Array) -> None:
    for row in range(len(boxes)):  # Without an early end, so that it vectorises.
        x1, y1, x2, y2 = four_at(flat(boxes), row)
        in_x = (x1 >= -COORDINATE_LIMIT) & (x1 <= x2) & (x2 <= COORDINATE_LIMIT)
        in_y = (y1 >= -COORDINATE_LIMIT) & (y1 <= y2) & (y2 <= COORDINATE_LIMIT)
        flat(flags)[row] = 0 if in_x & in_y else 1

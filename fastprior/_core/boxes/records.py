"""What the kernels of overlaps take. Tables of shapes are flat (see metrics.py)."""

from typing import NamedTuple

from ..math.arithmetic import shared
from ..types import Array, Real
from .metrics import Metric


class MatrixArgs(NamedTuple):
    """`images` matrices, or vectors if `aligned`. A step of 0 gives all of them the same boxes."""

    metric: Metric
    first: Array
    second: Array
    images: int
    rows: int
    columns: int
    first_step: int
    second_step: int


class SearchArgs(NamedTuple):
    """A search for the pairs that reach `floor`, from every `step`-th of the first boxes."""

    metric: Metric
    floor: Real
    first: Array
    second: Array
    first_offsets: Array
    second_offsets: Array
    first_classes: Array  # Both may be empty.
    second_classes: Array
    is_one_set: bool  # Then only pairs with first < second count.
    rows: int  # that are searched from
    step: int


class PairRows(NamedTuple):
    offsets: Array
    first: Array
    second: Array
    overlap: Array


class SuppressArgs(NamedTuple):
    """NMS by any metric. The kept box is the first of a pair."""

    metric: Metric
    floor: Real
    shapes: Array
    scores: Array
    classes: Array  # may be empty
    most: int
    group: Array  # (N,) int64, for each box's place among the kept, or its suppressor's


@shared
def image_of(offsets: Array, row: int) -> int:
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if offsets[middle] <= row else (low, middle)
    return low


@shared
def candidates_of(job: SearchArgs, row: int) -> tuple[int, int]:
    """The start and stop of the second boxes that are in this box's image."""
    image = image_of(job.first_offsets, row)
    return job.second_offsets[image], job.second_offsets[image + 1]


@shared
def may_pair(job: SearchArgs, first: int, second: int) -> bool:
    if len(job.first_classes) and job.first_classes[first] != job.second_classes[second]:
        return False
    return not job.is_one_set or second > first


@shared
def sort_pairs(seconds: Array, overlaps: Array, start: int, stop: int) -> None:
    """Shell's sort, by `seconds`. It needs no memory, and is insertion for a few."""
    gap = 0
    while 9 * gap < stop - start:
        gap = 2 * gap + (gap >> 2) + 1
    while gap:
        for i in range(start + gap, stop):
            second, overlap, at = seconds[i], overlaps[i], i
            while at - gap >= start and seconds[at - gap] > second:
                seconds[at], overlaps[at] = seconds[at - gap], overlaps[at - gap]
                at -= gap
            seconds[at], overlaps[at] = second, overlap
        gap = max(gap * 7 >> 4, min(gap - 1, 1))

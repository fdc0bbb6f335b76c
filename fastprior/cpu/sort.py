"""A stable sort by integer keys. For a few thousand it is several times quicker than comparing."""

from typing import NamedTuple

import numpy as np

from .._records import NONE, Array, Real
from ._lanes import float_bits, lowest_bit
from ._launch import allocator, helper, index

_DIGIT_BITS = 11
BUCKETS = 1 << _DIGIT_BITS
_FEW = 192


class Sorter(NamedTuple):
    """`items` are sorted by keys[item]. The rest is room to work in."""

    keys: Array
    items: Array
    spare: Array
    buckets: Array


@allocator
def new_sorter(count: int) -> Sorter:
    items, spare = np.empty(count, np.int32), np.empty(count, np.int32)
    return Sorter(
        np.empty(count, np.int64),
        items,
        spare,
        np.empty(BUCKETS if count > _FEW else count, np.int64),
    )


@helper
def descending_key(score: Real) -> int:
    """An integer that is lower for a higher score, and equal for 0.0 and -0.0."""
    magnitude = float_bits(abs(score))
    return int(magnitude if score < 0 else -magnitude)


@helper
def sort_items(sorter: Sorter, count: int) -> None:
    if count <= _FEW:
        _sort_by_counting(sorter, count)
    else:
        _sort_by_digits(sorter, count)


@helper
def _sort_by_counting(sorter: Sorter, count: int) -> None:
    keys, items, spare, in_order = sorter
    for i in range(count):
        spare[i], in_order[i], items[i] = items[i], keys[index(items[i])], NONE
    for i in range(count):
        key, place = in_order[i], 0
        for other in range(count):
            place += in_order[other] < key
        while items[index(place)] != NONE:  # Equal keys take the next free places.
            place += 1
        items[index(place)] = spare[i]


@helper
def _sort_by_digits(sorter: Sorter, count: int) -> None:
    keys, items, spare, buckets = sorter
    lowest = keys[items[0]]
    for i in range(count):
        lowest = min(lowest, keys[index(items[i])])
    varying = 0
    for i in range(count):
        varying |= keys[index(items[i])] - lowest
    source, target = items, spare
    swapped = False
    while varying:
        shift = lowest_bit(varying)
        varying &= ~((BUCKETS - 1) << shift)
        for bucket in range(BUCKETS):
            buckets[bucket] = 0
        for i in range(count):
            buckets[_digit(keys[index(source[i])] - lowest, shift)] += 1
        total = 0
        for bucket in range(BUCKETS):
            buckets[bucket], total = total, total + buckets[bucket]
        for i in range(count):
            digit = _digit(keys[index(source[i])] - lowest, shift)
            target[index(buckets[digit])] = source[i]
            buckets[digit] += 1
        source, target, swapped = target, source, not swapped
    for i in range(count if swapped else 0):
        items[i] = spare[i]


@helper
def _digit(key: int, shift: int) -> Real:
    # Unsigned: a difference of keys can pass 2^63, and such an index needs no check for wrapping.
    return (np.uint64(key) >> np.uint64(shift)) & np.uint64(BUCKETS - 1)

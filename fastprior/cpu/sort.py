"""A stable sort by integer keys. For a few thousand it is several times quicker than comparing."""

from typing import NamedTuple

import numpy as np

from .._core.records import Array, Real
from .runtime.bits import float_bits, lowest_bit
from .runtime.helpers import allocator, helper, signed, unsigned

BUCKETS = 1 << 11
_FEW, _FEW_BUCKETS = 192, 128


class Sorter(NamedTuple):
    """`items` are sorted by keys[item]. The rest is room to work in."""

    keys: Array
    items: Array
    spare: Array
    buckets: Array


@allocator
def new_sorter(count: int) -> Sorter:
    items, spare = np.empty(count, np.int32), np.empty(count, np.int32)
    buckets = np.empty(BUCKETS if count > _FEW else _FEW_BUCKETS, np.int32)
    return Sorter(np.empty(count, np.int64), items, spare, buckets)


@helper
def descending_key(score: Real) -> int:
    """An integer that is lower for a higher score, and equal for 0.0 and -0.0."""
    magnitude = float_bits(abs(score))
    return int(magnitude if score < 0 else -magnitude)


@helper
def sort_items(sorter: Sorter, count: int) -> None:
    keys, items = sorter.keys, sorter.items
    lowest, varying = keys[items[0]] if count else signed(0), signed(0)
    for i in range(count):
        lowest = min(lowest, keys[unsigned(items[i])])
    for i in range(count):
        varying |= keys[unsigned(items[i])] - lowest
    if count <= _FEW:
        _sort_by_top_digit(sorter, count, lowest, varying)
    else:
        _sort_by_all_digits(sorter, count, lowest, varying)


@helper
def _sort_by_top_digit(sorter: Sorter, count: int, lowest: int, varying: int) -> None:
    """That leaves little for an insertion sort to do."""
    keys, items, spare, buckets = sorter
    shift = signed(0)
    while np.uint64(varying) >> np.uint64(shift) >= np.uint64(_FEW_BUCKETS):
        shift += 1
    _spread(keys, lowest, shift, buckets[:_FEW_BUCKETS], items[:count], spare)
    for i in range(count):
        key, place = keys[unsigned(spare[i])], i
        while place > 0 and keys[unsigned(items[unsigned(place - 1)])] > key:
            items[unsigned(place)] = items[unsigned(place - 1)]
            place -= 1
        items[unsigned(place)] = spare[i]


@helper
def _sort_by_all_digits(sorter: Sorter, count: int, lowest: int, varying: int) -> None:
    keys, items, spare, buckets = sorter
    source, target, swapped = items, spare, False
    while varying:
        shift = lowest_bit(varying)
        varying &= ~((BUCKETS - 1) << shift)
        _spread(keys, lowest, shift, buckets[:BUCKETS], source[:count], target)
        source, target, swapped = target, source, not swapped
    for i in range(count if swapped else 0):
        items[i] = spare[i]


@helper
def _spread(
    keys: Array, lowest: int, shift: int, buckets: Array, source: Array, target: Array
) -> None:
    """A stable sort by one digit. The number of buckets is a power of two."""
    for bucket in range(len(buckets)):
        buckets[bucket] = 0
    for i in range(len(source)):
        buckets[_digit(keys[unsigned(source[i])] - lowest, shift, len(buckets))] += 1
    total = 0
    for bucket in range(len(buckets)):
        buckets[bucket], total = total, total + buckets[bucket]
    for i in range(len(source)):
        digit = _digit(keys[unsigned(source[i])] - lowest, shift, len(buckets))
        target[unsigned(buckets[digit])] = source[i]
        buckets[digit] += 1


@helper
def _digit(key: int, shift: int, base: int) -> Real:
    # Unsigned: a difference of keys can pass 2^63, and such an index needs no check for wrapping.
    return (np.uint64(key) >> np.uint64(shift)) & np.uint64(base - 1)


@helper
def keep_highest(keys: Array, count: int, wanted: int) -> int:
    """Move the `wanted` highest of distinct keys to the front, and return the least of those."""
    low, high = 0, count
    while True:
        # A scrambled place: scores rise and fall in patterns that defeat a fixed one.
        place = low + (high * 40503 + low * 9973 + 7919) % 65537 % (high - low)
        pivot, keys[place], split = keys[place], keys[high - 1], low
        for i in range(low, high - 1):
            key, keys[unsigned(i)] = keys[unsigned(i)], keys[unsigned(split)]
            keys[unsigned(split)] = key
            split += key > pivot
        keys[high - 1] = keys[split]
        keys[split] = pivot
        if split == wanted - 1:
            return int(pivot)
        low, high = (split + 1, high) if split < wanted else (low, split)

"""A stable sort by integer keys. For a few thousand it is several times quicker than comparing.

Two or three counting passes order the items by the leading bits in which their keys differ. The few
runs that those bits leave equal are then sorted in the same way, or if short by insertion.
"""

from typing import NamedTuple

import numpy as np

from ..._core.types import NONE, Array, NumPyArray, Real
from ..runtime.bits import bit_length, float_bits
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import allocator, helper
from ..runtime.launch import Kernel, read_only

_DIGIT_BITS, _MOST_BITS = 11, 31
_SHORT, _MANY = 12, 16384
_ITEM = (1 << 32) - 1


class Sorter(NamedTuple):
    """`items` are sorted by keys[item]. The other arrays are scratch."""

    keys: Array
    items: Array
    words: Array  # the digits above an item
    spare: Array
    buckets: Array


@allocator
def new_sorter(count: int) -> Sorter:
    # One block: malloc would hand several smaller ones back to the system after each call.
    keys = new_buffer(3 * count, np.int64)
    words, spare = part(keys, count), part(keys, 2 * count)
    buckets = new_buffer(min(2 * count, 1 << _DIGIT_BITS), np.int32)
    return Sorter(keys, new_buffer(count, np.int32), words, spare, buckets)


def sorted_rows(rows: Array, keys: Array) -> Array:
    """The rows, in the order of keys[row]."""
    out = np.empty_like(rows)
    _sort_rows(rows, keys, out)
    return out


def by_class(classes: Array, count: int) -> tuple[NumPyArray | None, NumPyArray]:
    """The rows class by class, and where each class starts. Without classes: None, and one run."""
    if not len(classes):
        return None, np.array([0, count])
    labels = np.asarray(classes)
    members = np.asarray(sorted_rows(np.arange(count), read_only(labels)))
    return members, np.r_[0, np.flatnonzero(np.diff(labels[members])) + 1, count]


@Kernel
def _sort_rows(rows: Array, keys: Array, out: Array) -> None:
    sorter, given = new_sorter(len(rows)), flat(rows)
    for i in range(len(rows)):
        sorter.items[i], sorter.keys[i] = i, flat(keys)[given[i]]
    sort_items(sorter, len(rows))
    for i in range(len(rows)):
        flat(out)[i] = given[sorter.items[i]]


@helper
def descending_key(score: Real) -> int:
    """An integer that is lower for a higher score, and equal for 0.0 and -0.0."""
    magnitude = float_bits(abs(score))
    return int(magnitude if score < 0 else -magnitude)


@helper
def sort_items(sorter: Sorter, count: int) -> None:
    keys, items, words, spare, _ = sorter
    # A run that waits its turn holds its end, and the start of the next, in its part of `spare`.
    first, last, waiting = 0, count, NONE
    while True:
        if last - first <= _SHORT:
            for i in range(first + 1, last):
                item, position = items[i], i
                key = keys[item]
                while position > first and keys[items[position - 1]] > key:
                    items[position] = items[position - 1]
                    position -= 1
                items[position] = item
        elif _sort_by_leading_bits(sorter, first, last):
            for i in range(first + 1, last + 1):
                if i == last or words[i] ^ words[first] > _ITEM:
                    if i > first + 1:
                        spare[first], spare[first + 1] = i, waiting
                        waiting = first
                    first = i
        if waiting == NONE:
            return
        first, last, waiting = waiting, spare[waiting], spare[waiting + 1]


@helper
def _sort_by_leading_bits(sorter: Sorter, first: int, last: int) -> bool:
    """Returns whether bits are left; then `words` shows the runs."""
    keys, items, words, spare, buckets = sorter
    lowest = highest = keys[items[first]]
    for i in range(first, last):
        words[i] = key = keys[items[i]]
        lowest, highest = key if key < lowest else lowest, key if key > highest else highest
    # Unsigned, since a difference of keys can pass 2^63.
    width = bit_length(np.uint64(highest) - np.uint64(lowest))
    bits = min(min(bit_length(last - first), _DIGIT_BITS), max(width, 1))
    shift = max(width - (2 * bits if last - first < _MANY else _MOST_BITS), 0)
    passes, base = (width - shift + bits - 1) // bits, 1 << bits
    source, target = (spare, words) if passes & 1 else (words, spare)
    for i in range(first, last):
        digits = np.int64((np.uint64(words[i]) - np.uint64(lowest)) >> np.uint64(shift))
        source[i] = digits << 32 | items[i]
    for nth in range(passes):
        position = 32 + nth * bits
        for bucket in range(base):
            buckets[bucket] = 0
        for i in range(first, last):
            buckets[source[i] >> position & base - 1] += 1
        total = first
        for bucket in range(base):
            buckets[bucket], total = total, total + buckets[bucket]
        for i in range(first, last):
            word = source[i]
            digit = word >> position & base - 1
            slot = buckets[digit]
            target[slot], buckets[digit] = word, slot + 1
        source, target = target, source
    for i in range(first, last):
        items[i] = words[i] & _ITEM
    return bool(shift > 0)


@helper
def keep_highest(keys: Array, count: int, wanted: int) -> int:
    """Move the `wanted` highest of distinct keys to the front, and return the least of those."""
    low, high = 0, count
    while True:
        # A scrambled place: scores rise and fall in patterns that defeat a fixed one.
        position = low + (high * 40503 + low * 9973 + 7919) % 65537 % (high - low)
        pivot, keys[position], split = keys[position], keys[high - 1], low
        for i in range(low, high - 1):
            key, keys[i] = keys[i], keys[split]
            keys[split] = key
            split += key > pivot
        keys[high - 1] = keys[split]
        keys[split] = pivot
        if split == wanted - 1:
            return int(pivot)
        low, high = (split + 1, high) if split < wanted else (low, split)

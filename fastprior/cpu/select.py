"""Sorting: stably by integer keys, and only the best few of many scores."""

import math
from typing import NamedTuple

import numpy as np

from .._core.arithmetic import greater
from .._core.select import wins
from .._core.types import LANES, NONE, Array, Int64s, NumPyArray, Real
from .runtime.buffers import (
    bit_length,
    count_bits,
    flat,
    float_bits,
    lowest_bit,
    new_buffer,
    part,
    prefetch,
)
from .runtime.compile import allocator, helper
from .runtime.launch import Kernel
from .runtime.simd import ALL_LANES, at_least, lane_of, load_flat, spread, where_set

# A stable sort by integer keys. For a few thousand it is several times quicker than comparing.
#
# Two or three counting passes order the items by the leading bits in which their keys differ. The
# few runs that those bits leave equal are then sorted in the same way, or if short by insertion.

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
    members = np.asarray(sorted_rows(np.arange(count), labels))
    return members, np.r_[0, np.flatnonzero(np.diff(labels[members])) + 1, count]


@Kernel
def _sort_rows(rows: Int64s, keys: Int64s, out: Int64s) -> None:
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


# Partial sorting: the next few of many scores, best first, in one pass over them.

_AHEAD = 512  # scores
_PER_SAMPLE = round(LANES * math.log(2))  # see `sampled_threshold`


class Candidates(NamedTuple):
    """A candidate's id is its row, and the lower id wins a tie."""

    scores: Array
    size: int
    least: float
    masks: Array  # the lanes that count in each vector of LANES scores
    mask_step: int  # 1, or 0 if one mask serves all vectors


class TopK(NamedTuple):
    capacity: int  # a round gives at most so many candidates, and a vector's more
    ids: Array
    sorter: Sorter


@allocator
def new_top_k(capacity: int) -> TopK:
    return TopK(capacity, new_buffer(capacity + LANES, np.int64), new_sorter(capacity + LANES))


@helper
def nth_best(pool: TopK, nth: int) -> int:
    """An id of the last round."""
    return pool.ids[pool.sorter.items[nth]]  # type: ignore[no-any-return]


@helper
def sampled_threshold(candidates: Candidates, ceiling: float, wanted: int) -> float:
    """Estimate from a sample the score that `wanted` candidates below the ceiling reach.

    Each lane takes its maximum over every nth vector, and the median of the lanes is the estimate.
    If m scores reach it, a lane misses them all with probability exp(-m / (LANES n)), which is a
    half for m = LANES n ln 2. Where there are few candidates it is `least`.
    """
    scores, floor, nth = candidates.scores, candidates.least, wanted // _PER_SAMPLE | 1
    if candidates.size < 2 * wanted + LANES:
        return floor
    maxima = spread(-math.inf, scores)
    for vector in range(nth // 2, candidates.size // LANES, nth):
        values = load_flat(scores, vector * LANES)
        mask = candidates.masks[vector * candidates.mask_step] & ~at_least(values, ceiling)
        maxima = greater(where_set(mask, values, -math.inf), maxima)
    for lane in range(LANES):
        maximum = np.float64(lane_of(maxima, lane))
        if (maximum > floor) & (count_bits(at_least(maxima, maximum)) >= LANES // 2):
            floor = maximum
    return floor


@helper
def _next_hits(candidates: Candidates, floor: float, vector: int) -> tuple[int, int]:
    """From this vector on, the first with lanes that may reach the floor, and those lanes."""
    scores, masks, step = candidates.scores, candidates.masks, candidates.mask_step
    while vector < candidates.size // LANES:
        prefetch(scores, vector * LANES + _AHEAD)
        mask = at_least(load_flat(scores, vector * LANES), floor) & masks[vector * step]
        if mask:
            return vector, mask
        vector += 1
    return vector, masks[vector * step] & (1 << candidates.size % LANES) - 1


@helper
def next_best(candidates: Candidates, after: int, wanted: int, pool: TopK) -> tuple[int, bool]:
    """Put in order, for `nth_best`, roughly `wanted` of the candidates that follow an id or NONE.

    Returns their number, and whether no more follow.
    """
    scores, ids, capacity = candidates.scores, pool.ids, min(4 * wanted, pool.capacity)
    keys, items, words, spare, _ = pool.sorter
    ceiling = math.inf if after == NONE else np.float64(scores[after])
    floor, floor_id = sampled_threshold(candidates, ceiling, wanted), candidates.size
    vector = count = 0
    while True:
        while vector <= candidates.size // LANES and count <= capacity:
            vector, mask = _next_hits(candidates, floor, vector)
            if mask == ALL_LANES:  # as when `nms` sorts all that are left
                values = load_flat(scores, vector * LANES)
                if not at_least(values, ceiling) | at_least(floor, values):
                    for lane in range(LANES):
                        keys[count + lane] = descending_key(scores[vector * LANES + lane])
                    for lane in range(LANES):
                        ids[count + lane] = vector * LANES + lane
                    mask, count = 0, count + LANES
            while mask:
                entry = vector * LANES + lowest_bit(mask)
                mask &= mask - 1
                score = scores[entry]
                wide = np.float64(score)
                if floor < wide < ceiling or (
                    wins(wide, entry, floor, floor_id, False)
                    & wins(ceiling, after, wide, entry, False)
                ):
                    ids[count], keys[count] = entry, descending_key(score)
                    count += 1
            vector += 1
        for i in range(count):
            items[i] = i
        sort_items(pool.sorter, count)  # It is stable, and the ids were met in order.
        if vector > candidates.size // LANES:
            return count, (floor == candidates.least) & (floor_id == candidates.size)
        # The guess was too low, or many scores are equal: go on with the better half.
        count = capacity // 2 + 1
        for i in range(count):
            words[i], spare[i] = nth_best(pool, i), keys[items[i]]
        for i in range(count):
            ids[i], keys[i] = words[i], spare[i]
        floor, floor_id = np.float64(scores[ids[count - 1]]), ids[count - 1]

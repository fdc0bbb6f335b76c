"""The next best few of many scores, in order, for one read of them."""

import math
from typing import NamedTuple

import numpy as np

from .._core.arithmetic import greater
from .._core.matching import wins
from .._core.records import LANES, NONE, Array
from .runtime.bits import lowest_bit
from .runtime.helpers import allocator, helper, signed, unsigned
from .runtime.lanes import at_least, lane_of, load_flat
from .runtime.masks import count_bits, where_set
from .sort import Sorter, descending_key, new_sorter, sort_items


class Candidates(NamedTuple):
    """A candidate's id is its class * rows + its row, and the lower id wins a tie."""

    scores: Array  # (rows, classes), flat
    classes: int
    least: float
    masks: Array  # the lanes that count in each vector of LANES scores; it repeats if it is shorter


class Pool(NamedTuple):
    ids: Array
    sorter: Sorter


@allocator
def new_pool(room: int) -> Pool:
    """A round gives at most `room` candidates, and a vector's more."""
    return Pool(np.empty(room + LANES, np.int64), new_sorter(room + LANES))


@helper
def nth_best(pool: Pool, nth: int) -> int:
    """An id of the last round."""
    return pool.ids[unsigned(pool.sorter.items[unsigned(nth)])]  # type: ignore[no-any-return]


@helper
def split(number: int, base: int) -> tuple[int, int]:
    """divmod, without its care for signs."""
    major = np.int64(np.uint64(number) // np.uint64(base))
    return major, number - major * base  # type: ignore[return-value]


@helper
def _score_of(source: Candidates, name: int) -> float:
    label, row = split(name, len(source.scores) // source.classes)
    return np.float64(source.scores[row * source.classes + label])


@helper
def _likely_floor(source: Candidates, ceiling: float, wanted: int) -> float:
    """A score that about `wanted` candidates below the ceiling reach, or the least.

    It is the median of the lanes' peaks over every nth vector. Some LANES * log(2) * n reach that.
    """
    scores, floor, nth = source.scores, source.least, wanted // 11 | 1
    if len(scores) < 2 * wanted + LANES:
        return floor
    peaks = where_set(0, load_flat(scores, 0), -math.inf)
    for vector in range(nth // 2, len(scores) // LANES, nth):
        values = load_flat(scores, vector * LANES)
        mask = source.masks[split(vector, len(source.masks))[1]] & ~at_least(values, ceiling)
        peaks = greater(where_set(mask, values, -math.inf), peaks)
    for lane in range(LANES):
        peak = np.float64(lane_of(peaks, lane))
        if (peak > floor) & (count_bits(at_least(peaks, peak)) >= LANES // 2):
            floor = peak
    return floor


@helper
def _next_hits(source: Candidates, floor: float, vector: int, turn: int) -> tuple[int, int, int]:
    """From this vector on, the first with lanes that may reach the floor, and those lanes.

    `turn` is the place in the masks, and comes back moved on. This loop is the read of the scores.
    """
    scores, masks = source.scores, source.masks
    while vector < len(scores) // LANES:
        mask = at_least(load_flat(scores, vector * LANES), floor) & masks[unsigned(turn)]
        turn = turn + 1 if turn + 1 < len(masks) else 0
        if mask:
            return vector, turn, mask
        vector += 1
    return vector, turn, masks[unsigned(turn)] & (1 << len(scores) % LANES) - 1


@helper
def next_best(source: Candidates, after: int, wanted: int, pool: Pool) -> tuple[int, bool]:
    """Put in order, for `nth_best`, roughly `wanted` of the candidates that follow an id or NONE.

    Returns their number, and whether no more follow.
    """
    scores, classes, (ids, (keys, items, words, spare, buckets)) = (
        source.scores,
        source.classes,
        pool,
    )
    rows, room = len(scores) // classes, min(4 * wanted, len(ids) - LANES)
    ceiling = math.inf if after == NONE else _score_of(source, after)
    floor, floor_id = _likely_floor(source, ceiling, wanted), len(scores)
    vector = turn = count = signed(0)
    while True:
        while vector <= len(scores) // LANES and count <= room:
            vector, turn, mask = _next_hits(source, floor, vector, turn)
            while mask:
                name = vector * LANES + lowest_bit(mask)
                mask &= mask - 1
                score = scores[np.uint64(name)]
                if classes > 1:
                    row, label = split(name, classes)
                    name = label * rows + row
                wide = np.float64(score)
                if floor < wide < ceiling or (
                    wins(wide, name, floor, floor_id, False)
                    & wins(ceiling, after, wide, name, False)
                ):
                    ids[unsigned(count)], keys[unsigned(count)] = name, descending_key(score)
                    count += 1
            vector += 1
        for i in range(count):
            items[i] = i
        for nth in range(classes == 1, 2):  # With one class the ids were met in order.
            sort_items(Sorter(keys if nth else ids, items, words, spare, buckets), count)
        if vector > len(scores) // LANES:
            return count, (floor == source.least) & (floor_id == len(scores))
        # The guess was too low, or many scores are equal: go on with the better half.
        count = room // 2 + 1
        for i in range(count):
            words[i], spare[i] = nth_best(pool, i), keys[unsigned(items[i])]
        for i in range(count):
            ids[i], keys[i] = words[i], spare[i]
        floor, floor_id = _score_of(source, ids[count - 1]), ids[count - 1]

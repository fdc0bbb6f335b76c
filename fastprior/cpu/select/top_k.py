"""Partial sorting: the next few of many scores, best first, in one pass over them."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.math.arithmetic import greater
from ..._core.math.sort_keys import wins
from ..._core.types import LANES, NONE, Array
from ..runtime.bits import count_bits, lowest_bit
from ..runtime.buffers import new_buffer, prefetch
from ..runtime.compile import allocator, helper
from ..runtime.simd import ALL_LANES, at_least, lane_of, spread, where_set
from ..runtime.simd_memory import load_flat
from .sort import Sorter, descending_key, new_sorter, sort_items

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

"""What the threads of a warp or a block do together. All of them must make each call."""

from collections.abc import Iterable

import numpy as np

from ..._core.arithmetic import quick_max
from ..._core.boxes import put_four
from ..._core.select import wins
from ..._core.types import Array, Box, Real
from .language import (
    WARP,
    WIDE,
    address_of,
    barrier,
    block,
    block_memory,
    block_size,
    device,
    grid_size,
    int32,
    int64,
    item_bytes,
    quotient,
    shuffle,
    steps,
    store_four,
    store_wide,
    thread,
)

_MOST_WARPS = 32
_ROUNDS = WARP.bit_length() - 1


@device
def lane() -> int:
    return thread() & (WARP - 1)


@device
def warp() -> int:
    return thread() >> _ROUNDS


@device
def warps() -> int:
    return block_size() >> _ROUNDS


@device
def each_in_warp(count: int) -> Iterable[int]:
    """This thread's share of range(count). Neighbouring threads get neighbouring numbers."""
    return steps(lane(), count, WARP)


@device
def each_in_block(count: int) -> Iterable[int]:
    return steps(thread(), count, block_size())


@device
def each_in_grid(count: int) -> Iterable[int]:
    return steps(block() * block_size() + thread(), count, grid_size() * block_size())


@device
def each_block(count: int) -> Iterable[int]:
    """This block's share of range(count), the same for all its threads."""
    return steps(block(), count, grid_size())


@device
def each_warp(count: int) -> Iterable[int]:
    return steps(block() * warps() + warp(), count, grid_size() * warps())


@device
def split(number: int, divisor: int) -> tuple[int, int]:
    """divmod"""
    whole = quotient(number, divisor)
    return whole, number - whole * divisor


@device
def warp_best(score: Real, index: int, last_wins: bool) -> tuple[Real, int]:
    """The highest score of the warp, and its int32 index. Ties go by index."""
    best = int32(index)
    for level in range(_ROUNDS):
        partner = lane() ^ (1 << level)
        other_score, other = shuffle(score, partner), shuffle(best, partner)
        if wins(other_score, other, score, best, last_wins):
            score, best = other_score, other
    return score, int64(best)


@device
def block_best(score: Real, index: int, last_wins: bool, like: Array) -> tuple[Real, int]:
    """As `warp_best`. `like` is a span of the scores' type."""
    scores, indices = block_memory(_MOST_WARPS, 1, like), block_memory(_MOST_WARPS, 1, np.int32)
    score, index = warp_best(score, index, last_wins)
    if lane() == 0:
        scores[warp()], indices[warp()] = score, index
    barrier()
    for other in each_in_warp(warps()):
        if wins(scores[other], indices[other], score, index, last_wins):
            score, index = scores[other], indices[other]
    barrier()
    return warp_best(score, index, last_wins)


@device
def warp_max(value: Real) -> Real:
    for level in range(_ROUNDS):
        value = quick_max(value, shuffle(value, lane() ^ (1 << level)))
    return value


@device
def warp_sum(value: int) -> int:
    for level in range(_ROUNDS):
        value += shuffle(value, lane() ^ (1 << level))
    return value


@device
def block_scan(value: int) -> tuple[int, int]:
    """The sum of the earlier threads' values, and the sum of all."""
    sums = block_memory(_MOST_WARPS, 1, np.int64)
    through = int64(value)
    for level in range(_ROUNDS):
        earlier = shuffle(through, (lane() - (1 << level)) & (WARP - 1))
        through += earlier if lane() >= 1 << level else 0
    if lane() == WARP - 1:
        sums[warp()] = through
    barrier()
    before = total = 0
    for other in each_in_warp(warps()):
        before += sums[other] if other < warp() else 0
        total += sums[other]
    barrier()
    return warp_sum(before) + through - value, warp_sum(total)


@device
def is_aligned(span: Array) -> bool:
    """For `load_four` and `store_four`. A contiguous array need not be."""
    return address_of(span) & (WIDE - 1) == 0


@device
def write_four(span: Array, row: int, values: Box) -> None:
    if is_aligned(span):
        store_four(span, row, values)
    else:
        put_four(span, row, values)


@device
def write_run(out: Array, first: int, source: Array, count: int, repeats: bool) -> None:
    """out[first : first + count] = source[:count], in wide stores but for the two ends.

    A source that `repeats` one value needs to be only WIDE bytes long.
    """
    size = item_bytes(out)
    per_store = WIDE // size
    skew = ((address_of(out) + first * size) & (WIDE - 1)) // size
    for start in steps(thread() * per_store - skew, count, block_size() * per_store):
        if (start >= 0) & (start + per_store <= count):
            store_wide(out, first + start, source, 0 if repeats else start)
        else:
            for i in range(per_store):
                if 0 <= start + i < count:
                    out[first + start + i] = source[0 if repeats else start + i]

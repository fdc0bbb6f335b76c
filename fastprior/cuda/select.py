"""Puts scores in order, best first. Equal scores go to the lower id, so the order is strict."""

import math
from typing import NamedTuple

import numpy as np

from .._core.select import wins
from .._core.types import INT32, Array, Real
from .runtime.blocks import each_block, each_in_block, each_in_grid
from .runtime.language import barrier, block_memory, device, kernel, quotient, steps
from .runtime.launcher import Launcher, blocks_for

_RUN = 1024  # that a block sorts in shared memory
_WAYS = 8  # runs that a launch merges into one
_LAST = np.float32(-math.inf)


class Ranking(NamedTuple):
    scores: Array
    ids: Array


def ranked_rows(launcher: Launcher, scores: Array) -> Array:
    """A NaN counts as the lowest score."""
    count, run = len(scores), _RUN
    ranking, spare = (
        Ranking(launcher.scratch((count,), scores.dtype), launcher.scratch((count,), INT32))
        for _ in range(2)
    )
    launcher.launch(_sort_runs, blocks_for(count, _RUN), scores, ranking)
    while run < count:
        launcher.launch(_merge_runs, blocks_for(count), ranking, run, spare)
        ranking, spare, run = spare, ranking, run * _WAYS
    return ranking.ids


@device
def sort_in_block(ranking: Ranking, count: int) -> None:
    """A bitonic sort whose every exchange points one way, so it needs no padding."""
    scores, ids = ranking
    span = 2
    while span < 2 * count:
        partner_bits, half = span - 1, span >> 1
        while half:
            for pair in each_in_block(count):
                i = pair + (pair & -half)
                j = i ^ partner_bits
                if i >= count:
                    break
                if j < count and wins(scores[j], ids[j], scores[i], ids[i], False):
                    scores[i], scores[j], ids[i], ids[j] = scores[j], scores[i], ids[j], ids[i]
            barrier()
            partner_bits = half = half >> 1
        span *= 2


@device
def count_better(ranking: Ranking, first: int, last: int, score: Real, rival: int) -> int:
    """How many of a sorted run come before a score with the id `rival`."""
    low = first
    while low < last:
        middle = (low + last) >> 1
        if wins(ranking.scores[middle], ranking.ids[middle], score, rival, False):
            low = middle + 1
        else:
            last = middle
    return low - first


@kernel(_RUN // 2)
def _sort_runs(scores: Array, out: Ranking) -> None:
    run = Ranking(block_memory(_RUN, 1, scores), block_memory(_RUN, 1, np.int32))
    for task in each_block(quotient(len(scores) + _RUN - 1, _RUN)):
        first = task * _RUN
        size = min(_RUN, len(scores) - first)
        for i in each_in_block(size):
            run.scores[i], run.ids[i] = scores[first + i], first + i
            if run.scores[i] != run.scores[i]:
                run.scores[i] = _LAST
        barrier()
        sort_in_block(run, size)
        for i in each_in_block(size):
            out.scores[first + i], out.ids[first + i] = run.scores[i], run.ids[i]


@kernel()
def _merge_runs(source: Ranking, run: int, out: Ranking) -> None:
    """A score's place among the merged runs is the sum of its places in each."""
    count = len(source.ids)
    for i in each_in_grid(count):
        score, row = source.scores[i], source.ids[i]
        first = position = quotient(i, run * _WAYS) * run * _WAYS
        for start in steps(first, min(first + run * _WAYS, count), run):
            position += count_better(source, start, min(start + run, count), score, row)
        out.scores[position], out.ids[position] = score, row

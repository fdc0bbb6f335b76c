"""Gathers the sort keys of an image's next candidates, for a round of `walk.py`."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import greater
from ..._core.postprocess.records import (
    FIRST,
    OBJECTNESS,
    SCOPE_CLASS,
    SCORES,
    STOP,
    BestScores,
    Field,
    PostprocessArgs,
    field,
    level_entry,
    offset_of,
)
from ..._core.postprocess.scores import (
    BEFORE_ALL,
    best_key,
    class_key,
    least_best_score,
    least_class_raw,
    least_raw_at,
    quota_of,
)
from ..._core.select import least_key, score_of
from ..._core.types import LANES, Array, Real
from ..runtime.buffers import lowest_bit, part
from ..runtime.compile import helper
from ..runtime.simd import append_lanes, at_least, first_lanes, load_flat
from ..select import Candidates, keep_highest, sampled_threshold
from .scores import is_packed, lanes_at

LISTED = 512


class Gathering(NamedTuple):
    keys: Array
    seen: Array  # for each quota of top_k, how many candidates have been met
    all_lanes: Array  # the masks of a `Candidates`
    listed: Array  # LISTED priors


class _Window(NamedTuple):
    """The keys from `floor` to below `after`. The floor rises if there are twice `wanted`."""

    after: int
    wanted: int
    floor: int
    least_raw: Real  # what a class's output needs to reach the floor
    found: int


@helper
def next_candidates(
    job: PostprocessArgs, best: BestScores, image: int, after: int, wanted: int, into: Gathering
) -> tuple[int, int]:
    """Gather, in no order, all keys from some floor to below `after`: under twice `wanted`.

    Returns their number, and that floor.
    """
    rule, base = job.selection, image * job.head.priors
    floor = _sampled_floor(job, part(best.scores, base), after, wanted, into.all_lanes)
    window = _Window(after, wanted, floor, least_class_raw(job, floor), base - base)
    for level in range(job.head.levels):
        if rule.scope != SCOPE_CLASS and into.seen[quota_of(job, level, 0)] >= rule.top_k:
            continue
        if rule.multi_label:
            window = _offer_pairs(job, best, image, level, window, into)
        else:
            window = _offer_best(job, best, image, level, window, into)
    return window.found, window.floor


@helper
def _sampled_floor(
    job: PostprocessArgs, best: Array, after: int, wanted: int, all_lanes: Array
) -> int:
    """Estimate from a sample the key that the next `wanted` priors reach, to read only those."""
    count, least = job.head.priors, np.float64(job.selection.least_score)
    ceiling = math.inf if after == BEFORE_ALL else np.float64(score_of(after))
    own = Candidates(best, count, least, all_lanes, 0)
    floor = sampled_threshold(own, ceiling, min(wanted, max(count // 2 - LANES, LANES)))
    return least_key(np.float32(floor))


@helper
def _offer(job: PostprocessArgs, window: _Window, keys: Array, key: int) -> _Window:
    after, wanted, floor, least_raw, found = window
    keys[found] = key
    found += (floor <= key) & (key < after)
    if found == 2 * wanted:
        found, floor = wanted, keep_highest(keys, found, wanted)
        least_raw = least_class_raw(job, floor)
    return _Window(after, wanted, floor, least_raw, found)


@helper
def _offer_best(
    job: PostprocessArgs, best: BestScores, image: int, level: int, window: _Window, into: Gathering
) -> _Window:
    """Each prior's best class. To list the priors first spares a branch for each."""
    scores, listed = part(best.scores, image * job.head.priors), into.listed
    start, stop = level_entry(job, level, FIRST), level_entry(job, level, STOP)
    while start < stop:
        least, count = least_best_score(window.floor), 0
        while start < stop and count <= LISTED - 2 * LANES:
            mask = at_least(load_flat(scores, start), least)
            if mask:
                count = append_lanes(listed, count, mask & first_lanes(stop - start), start)
            start += LANES
        for i in range(count):
            window = _offer(job, window, into.keys, best_key(job, best, image, listed[i]))
    return window


@helper
def _offer_pairs(
    job: PostprocessArgs, best: BestScores, image: int, level: int, window: _Window, into: Gathering
) -> _Window:
    """Every class of each prior whose best one reaches the floor."""
    scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
    start, stop = level_entry(job, level, FIRST) - LANES, level_entry(job, level, STOP)
    # A vector holds one class of LANES priors if they lie side by side, else LANES classes. Under a
    # softmax each prior has a floor of its own.
    across = is_packed(scores, scores.row_step) and not job.selection.softmax
    while start < stop:
        least = least_best_score(window.floor)
        start, mask = _next_best_scores(best.scores, image * job.head.priors, start, stop, least)
        while mask:
            prior, priors = start + lowest_bit(mask), 0
            if across and stop - start >= LANES:
                prior, priors, mask = start, mask, 0
            window = _offer_classes(
                job, best, scores, gates, image, level, prior, priors, window, into
            )
            mask &= mask - 1
    return window


@helper
def _offer_classes(
    job: PostprocessArgs,
    best: BestScores,
    scores: Field,
    gates: Field,
    image: int,
    level: int,
    first: int,
    priors: int,
    window: _Window,
    into: Gathering,
) -> _Window:
    """All classes of the `priors` from `first` whose bits are set, or without any of `first`."""
    classes, offset, column = job.head.classes, offset_of(scores, image, first), 0
    least = least_raw_at(job, best, image * job.head.priors + first, window.floor, window.least_raw)
    while column < classes:
        least = greater(window.least_raw, least)
        column, hits = _next_classes(scores, offset, column, classes, priors, least)
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            prior, label = (first + lane, column) if priors else (first, column + lane)
            if into.seen[quota_of(job, level, label)] < job.selection.top_k:
                key = class_key(job, best, scores, gates, image, prior, label, least)
                window = _offer(job, window, into.keys, key)
        column += 1 if priors else LANES
    return window


@helper
def _next_classes(
    ref: Field, offset: int, column: int, classes: int, priors: int, floor: Real
) -> tuple[int, int]:
    """From this class on, the first whose vector may reach the floor, and those lanes; or none.

    A vector holds one class of the `priors` whose bits are set, or without any, LANES classes.
    """
    if not (priors or (classes >= LANES and is_packed(ref, ref.column_step))):
        return column, first_lanes(max(classes - column, 0))
    last, step, lanes = (classes, 1, priors) if priors else (classes - LANES, LANES, -1)
    while column < classes:
        first = min(column, last)
        mask = at_least(lanes_at(ref, offset + first * ref.column_step), floor) & lanes
        if mask >> column - first:
            return column, mask >> column - first
        column += step
    return column, 0


@helper
def _next_best_scores(
    scores: Array, base: int, start: int, stop: int, floor: Real
) -> tuple[int, int]:
    """The next vector in which priors reach the floor, and their lanes; or none."""
    for first in range(start + LANES, stop, LANES):
        mask = at_least(load_flat(scores, base + first), floor)
        if mask:
            return first, mask & first_lanes(stop - first)
    return stop, 0

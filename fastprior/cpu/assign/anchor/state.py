"""One thread's state of the priors while it matches an image: each prior's best box so far."""

from typing import NamedTuple

import numpy as np

from ...._core.assign.anchor import PriorIndex, Rule
from ...._core.math.arithmetic import ZERO
from ...._core.math.sort_keys import wins
from ...._core.types import IGNORED, NONE, Array, Real
from ...index.search import Search, hit_at
from ...runtime.bits import count_bits, lowest_bit, pick
from ...runtime.buffers import new_buffer
from ...runtime.compile import allocator, helper

# In place of an IoU: the rule has given the prior to its box, whatever their IoU.
HELD = np.float32(2)


class MatchState(NamedTuple):
    """`iou` and `box` hold only where `touched`. All arrays are buffers."""

    touched: Array  # a bit for each prior that is not background
    iou: Array
    box: Array
    words: int  # of `touched`
    busy: Array  # scratch: a list of those that are not 0
    listed: Array  # scratch: room for all that `drain` writes of one image


@allocator
def new_match_state(priors: PriorIndex) -> MatchState:
    count = len(priors.boxes)
    words = (count + 63) >> 6
    touched = new_buffer(words, np.int64)
    for word in range(words):
        touched[word] = 0
    iou, box = new_buffer(count, priors.boxes), new_buffer(count, np.int32)
    busy, listed = new_buffer(words, np.int32), new_buffer(2 * count, np.int32)
    return MatchState(touched, iou, box, words, busy, listed)


@helper
def touch(state: MatchState, prior: int) -> Real:
    """Take a prior out of the background. Returns its IoU so far, or 0."""
    word, bit = state.touched[prior >> 6], 1 << (prior & 63)
    state.touched[prior >> 6] = word | bit
    return pick((word & bit) != 0, state.iou[prior], ZERO)


@helper
def hold(state: MatchState, prior: int, row: int) -> bool:
    """Give a prior to a box. Returns whether another held it."""
    was_held: bool = touch(state, prior) == HELD
    state.iou[prior], state.box[prior] = HELD, row
    return was_held


@helper
def claim_hits(
    state: MatchState, rule: Rule, search: Search, found: int, row: int
) -> tuple[int, Real]:
    """Offer a box to the priors found for it. Returns its best prior or NONE, and their IoU."""
    best_iou, best_prior = ZERO, NONE
    for nth in range(found):
        prior, score = hit_at(search, nth)
        better = wins(score, prior, best_iou, best_prior, rule.last_wins)
        best_iou, best_prior = pick(better, score, best_iou), pick(better, prior, best_prior)
        if score >= rule.negative:
            iou, box = touch(state, prior), state.box[prior]
            better = wins(score, row, iou, box, rule.last_wins)
            state.iou[prior], state.box[prior] = pick(better, score, iou), pick(better, row, box)
    return best_prior, best_iou


@helper
def count_rows(state: MatchState) -> int:
    """The number of priors that are not background. It readies `drain`."""
    listed = rows = 0
    for word in range(state.words):
        state.busy[listed] = word
        listed += state.touched[word] != 0
        rows += count_bits(state.touched[word])
    return rows


@helper
def drain(
    state: MatchState,
    rule: Rule,
    rows: int,
    start: int,
    capacity: int,
    found: Array,
) -> None:
    """Write the rows in prior order from `start` on, as far as there is room, and forget them.

    A row of `found` is two numbers: the prior, and its box or IGNORED.
    """
    nth = 0
    for row in range(start, start + rows):
        word = state.busy[nth]
        mask = state.touched[word]
        prior = 64 * word + lowest_bit(mask)
        state.touched[word] = mask = mask & (mask - 1)
        nth += mask == 0
        if row < capacity:
            found[2 * row] = prior
            found[2 * row + 1] = pick(state.iou[prior] >= rule.positive, state.box[prior], IGNORED)

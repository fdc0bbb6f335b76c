"""One thread's state of the priors while it matches an image: each prior's best box so far."""

from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ZERO
from .._core.matching import wins
from .._core.records import IGNORED, NONE, Array, Priors, Real, Rule
from .runtime.bits import count_bits, lowest_bit, pick
from .runtime.buffers import new_buffer
from .runtime.compile import allocator, helper
from .search import Search, hit_at

# In place of an IoU: the rule has given the prior to its box, whatever their IoU.
HELD = np.float32(2)


class Claims(NamedTuple):
    """`iou` and `box` hold only where `touched`. All arrays are buffers."""

    touched: Array  # a bit for each prior that is not background
    iou: Array
    box: Array
    words: int  # of `touched`
    busy: Array  # room to list those that are not 0


@allocator
def new_claims(priors: Priors) -> Claims:
    count = len(priors.boxes)
    words = (count + 63) >> 6
    touched = new_buffer(words, np.int64)
    for word in range(words):
        touched[word] = 0
    iou, box = new_buffer(count, priors.boxes), new_buffer(count, np.int32)
    return Claims(touched, iou, box, words, new_buffer(words, np.int32))


@helper
def touch(claims: Claims, prior: int) -> Real:
    """Take a prior out of the background. Returns its IoU so far, or 0."""
    word, bit = claims.touched[prior >> 6], 1 << (prior & 63)
    claims.touched[prior >> 6] = word | bit
    return pick((word & bit) != 0, claims.iou[prior], ZERO)


@helper
def hold(claims: Claims, prior: int, row: int) -> bool:
    """Give a prior to a box. Returns whether another held it."""
    was_held: bool = touch(claims, prior) == HELD
    claims.iou[prior], claims.box[prior] = HELD, row
    return was_held


@helper
def claim_hits(
    claims: Claims, rule: Rule, search: Search, found: int, row: int
) -> tuple[int, Real]:
    """Offer a box to the priors found for it. Returns its best prior or NONE, and their IoU."""
    best_iou, best_prior = ZERO, NONE
    for nth in range(found):
        prior, score = hit_at(search, nth)
        better = wins(score, prior, best_iou, best_prior, rule.last_wins)
        best_iou, best_prior = pick(better, score, best_iou), pick(better, prior, best_prior)
        if score >= rule.negative:
            iou, box = touch(claims, prior), claims.box[prior]
            better = wins(score, row, iou, box, rule.last_wins)
            claims.iou[prior], claims.box[prior] = pick(better, score, iou), pick(better, row, box)
    return best_prior, best_iou


@helper
def count_rows(claims: Claims) -> int:
    """The number of priors that are not background. It readies `drain`."""
    listed = rows = 0
    for word in range(claims.words):
        claims.busy[listed] = word
        listed += claims.touched[word] != 0
        rows += count_bits(claims.touched[word])
    return rows


@helper
def drain(
    claims: Claims, rule: Rule, rows: int, start: int, room: int, priors: Array, matched: Array
) -> None:
    """Write the rows in prior order from `start` on, as far as there is room, and forget them."""
    nth = 0
    for row in range(start, start + rows):
        word = claims.busy[nth]
        mask = claims.touched[word]
        prior = 64 * word + lowest_bit(mask)
        claims.touched[word] = mask = mask & (mask - 1)
        nth += mask == 0
        if row < room:
            priors[row] = prior
            matched[row] = pick(claims.iou[prior] >= rule.positive, claims.box[prior], IGNORED)

"""Matches one image: priors take their best box, then the rule gives each box its best prior."""

from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ZERO, greater, lesser
from .._core.geometry import box_at
from .._core.matching import is_usable, wins
from .._core.records import (
    ALL_TIED,
    BIPARTITE,
    IGNORED,
    LAST_BOX,
    NONE,
    Array,
    Batch,
    Priors,
    Real,
    Rule,
)
from .runtime.bits import lowest_bit
from .runtime.helpers import allocator, helper
from .search import Hits, collect, probe
from .tree import Tree, best_member, has_bit, new_tree, plant, set_bit


class Rivals(NamedTuple):
    """One thread's state of an image's boxes."""

    rows: Array  # the usable ones
    tree: Tree  # over `rows`, for the rules that ask for a prior's best box
    wanted: Array  # each box's best prior among those that were free when it last looked
    wanted_iou: Array
    settled: Array  # a bit for each box
    chain: Array


class Claims(NamedTuple):
    """One thread's state of the priors. `iou`, `box` and `holder` hold only where `touched`."""

    touched: Array  # a bit for each prior
    iou: Array  # with `box`
    box: Array  # the best box so far, if one reaches `negative`
    holder: Array  # the box that the rule gives the prior to, whatever their IoU
    taken: Array  # a bit for each prior
    gone: Array  # see `Tree`
    rivals: Rivals


@allocator
def new_claims(priors: Priors, boxes: int) -> Claims:
    count, real = len(priors.boxes), priors.boxes.dtype
    lists, bits = np.empty((3, boxes), np.int32), np.empty((2, (count + 63) // 64), np.int64)
    tree, settled = new_tree(boxes, real), np.empty((boxes + 63) // 64, np.int64)
    return Claims(
        bits[0],
        np.empty(count, real),
        np.empty(count, np.int32),
        np.empty(count, np.int32),
        bits[1],
        np.empty(len(priors.blocks), np.int32),
        Rivals(lists[0], tree, lists[1], np.empty(boxes, real), settled, lists[2]),
    )


@helper
def _touch(claims: Claims, prior: int) -> int:
    """Start a prior's state. Returns 1 the first time, else 0."""
    if has_bit(claims.touched, prior):
        return 0
    set_bit(claims.touched, prior)
    claims.iou[prior], claims.box[prior], claims.holder[prior] = ZERO, NONE, NONE
    return 1


@helper
def _clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0


@helper
def match_image(
    priors: Priors, rule: Rule, image: Batch, order: Array, hits: Hits, claims: Claims
) -> int:
    """Fill `claims`, and return the number of priors that are not background.

    `order` is the image's `tree_order`, or empty. LAST_BOX needs the boxes' own order.
    """
    rivals, usable, rows, contested = claims.rivals, 0, 0, False
    for i in range(len(image.boxes)):
        row = order[i] if len(order) else i
        rivals.rows[usable] = row
        usable += is_usable(box_at(image.boxes, row), image.labels[row], rule)
    if usable and rule.rescue != LAST_BOX:
        plant(rivals.tree, image.boxes, rivals.rows[:usable])
        _clear(rivals.settled[: (len(image.boxes) + 63) // 64])
    for i in range(usable):
        row = rivals.rows[i]
        box = box_at(image.boxes, row)
        floor = greater(lesser(probe(priors, box), rule.negative), rule.least)
        found = collect(priors, box, floor, rule.negative, hits)
        best_iou, best_prior = ZERO, NONE
        for hit in range(found):
            prior, score = hits.prior[hit], hits.iou[hit]
            if wins(score, prior, best_iou, best_prior, rule.last_wins):
                best_iou, best_prior = score, prior
            if score >= rule.negative:
                rows += _touch(claims, prior)
                if wins(score, row, claims.iou[prior], claims.box[prior], rule.last_wins):
                    claims.iou[prior], claims.box[prior] = score, row
        rivals.wanted[row], rivals.wanted_iou[row] = best_prior, best_iou
        if rule.rescue == ALL_TIED:
            if best_iou < rule.positive:  # Or else the tied priors have their own best box already.
                rows += _rescue_tied(priors, best_iou, found, hits, claims)
        elif found:
            rows += _touch(claims, best_prior)
            contested |= claims.holder[best_prior] != NONE
            claims.holder[best_prior] = row
    if contested and rule.rescue == BIPARTITE:
        rows += _pair_off(priors, rule, image, usable, hits, claims)
    return rows


@helper
def _rescue_tied(priors: Priors, best_iou: Real, found: int, hits: Hits, claims: Claims) -> int:
    """Give each prior that ties for a box its own best box: that pair may have been pruned."""
    boxes, settled, rows = claims.rivals.tree, claims.rivals.settled, 0
    for hit in range(found):
        if hits.iou[hit] == best_iou:
            prior = hits.prior[hit]
            rows += _touch(claims, prior)
            if claims.holder[prior] == NONE:
                corners = box_at(priors.boxes, prior)
                claims.holder[prior] = best_member(boxes, settled, corners, best_iou)[0]
    return rows


@helper
def _pair_off(
    priors: Priors, rule: Rule, image: Batch, usable: int, hits: Hits, claims: Claims
) -> int:
    """Caffe's highest-IoU-first loop, in at most four searches a box.

    That loop joins a box and a prior that are each other's best, whatever else it does. To find
    two such, go from a box to its best prior and on to that prior's best box, until one repeats.
    A box's first choice ends up with some box, so each holder so far is overwritten.
    """
    rivals, rows = claims.rivals, 0
    free = Tree(priors.blocks, priors.children, priors.levels, claims.gone, hits.queue, hits.peaks)
    _clear(claims.taken)
    _clear(claims.gone)
    for i in range(usable):
        rivals.chain[0] = rivals.rows[i]
        length = 1 - has_bit(rivals.settled, rivals.rows[i])
        while length:
            row = rivals.chain[length - 1]
            prior, score = rivals.wanted[row], rivals.wanted_iou[row]
            if prior != NONE and has_bit(claims.taken, prior):
                prior, score = best_member(free, claims.taken, box_at(image.boxes, row), rule.least)
                rivals.wanted[row], rivals.wanted_iou[row] = prior, score
            if prior != NONE:
                corners = box_at(priors.boxes, prior)
                rival = best_member(rivals.tree, rivals.settled, corners, score)[0]
                if rival != row:
                    rivals.chain[length] = rival
                    length += 1
                    continue
                rows += _touch(claims, prior)
                claims.holder[prior] = row
                set_bit(claims.taken, prior)
            set_bit(rivals.settled, row)
            length -= 1
    return rows


@helper
def drain(rule: Rule, claims: Claims, priors_out: Array, matched_out: Array) -> None:
    """Write an image's rows in prior order, as far as there is room, and clear `claims`."""
    row = 0
    for word in range(len(claims.touched)):
        mask = claims.touched[word]
        while mask and row < len(priors_out):
            prior = 64 * word + lowest_bit(mask)
            mask &= mask - 1
            own = claims.box[prior] if claims.iou[prior] >= rule.positive else IGNORED
            priors_out[row] = prior
            matched_out[row] = own if claims.holder[prior] == NONE else claims.holder[prior]
            row += 1
        claims.touched[word] = 0

"""Matches one image: priors take their best box, then the rule gives each box its best prior."""

from typing import NamedTuple

from .._core.arithmetic import HALF, ZERO, greater, lesser
from .._core.geometry import NO_OFFSET, area, box_at, iou, overlap_sides
from .._core.matching import is_usable, wins
from .._core.records import ALL_TIED, BIPARTITE, IGNORED, NONE, Array, Batch, Priors, Real, Rule
from .runtime.bits import lowest_bit
from .runtime.helpers import helper
from .search import Hits, collect, probe


class Claims(NamedTuple):
    """One thread's state of the priors. Only entries whose `touched` bit is set mean anything."""

    touched: Array
    iou: Array  # with `box`
    box: Array  # the best box so far, if one reaches `negative`
    holder: Array  # the box that the rule gives the prior to, whatever their IoU
    held_iou: Array  # per box, with the prior that it holds
    rivals: Array  # room for a list of boxes


@helper
def _touch(claims: Claims, prior: int) -> int:
    """Start a prior's state. Returns 1 the first time, else 0."""
    bit = 1 << (prior & 63)
    if claims.touched[prior >> 6] & bit:
        return 0
    claims.touched[prior >> 6] |= bit
    claims.iou[prior], claims.box[prior], claims.holder[prior] = ZERO, NONE, NONE
    return 1


@helper
def match_image(priors: Priors, rule: Rule, image: Batch, hits: Hits, claims: Claims) -> int:
    """Fill `claims`, and return the number of priors that are not background."""
    rows = 0
    for row in range(len(image.boxes)):
        box = box_at(image.boxes, row)
        if not is_usable(box, image.labels[row], rule):
            continue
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
        if found == 0:
            continue
        if rule.rescue == ALL_TIED:
            if best_iou < rule.positive:  # Or else the tied priors have their own best box already.
                rows += _rescue_tied(priors, rule, image, best_iou, found, hits, claims)
        elif rule.rescue == BIPARTITE:
            rows += _settle(priors, rule, image, row, best_prior, best_iou, hits, claims)
        else:
            rows += _touch(claims, best_prior)
            claims.holder[best_prior] = row
    return rows


@helper
def _rescue_tied(
    priors: Priors, rule: Rule, image: Batch, best_iou: Real, found: int, hits: Hits, claims: Claims
) -> int:
    """Give each prior that ties for a box its own best box: that pair may have been pruned."""
    tied = 0
    for hit in range(found):
        if hits.iou[hit] == best_iou:
            hits.prior[tied] = hits.prior[hit]
            tied += 1
    left, top, right, bottom = box_at(priors.boxes, hits.prior[0])
    for hit in range(1, tied):
        x1, y1, x2, y2 = box_at(priors.boxes, hits.prior[hit])
        left, top = lesser(left, x1), lesser(top, y1)
        right, bottom = greater(right, x2), greater(bottom, y2)
    rivals = 0
    for row in range(len(image.boxes)):
        box = box_at(image.boxes, row)
        width, height = overlap_sides(box, (left, top, right, bottom), NO_OFFSET)
        if lesser(width, height) > ZERO and is_usable(box, image.labels[row], rule):
            claims.rivals[rivals] = row
            rivals += 1
    rows = 0
    for hit in range(tied):
        prior = hits.prior[hit]
        rows += _touch(claims, prior)
        if claims.holder[prior] == NONE:
            claims.holder[prior] = _best_box(priors, image, prior, claims.rivals[:rivals])
    return rows


@helper
def _best_box(priors: Priors, image: Batch, prior: int, candidates: Array) -> int:
    corners = box_at(priors.boxes, prior)
    best_iou, best_row = ZERO, candidates[0]
    if len(candidates) > 1:
        for i in range(len(candidates)):
            box = box_at(image.boxes, candidates[i])
            score = iou(box, area(box, NO_OFFSET), corners, area(corners, NO_OFFSET))
            if score > best_iou:
                best_iou, best_row = score, candidates[i]
    return int(best_row)


@helper
def _can_take(claims: Claims, row: int, prior: int, score: Real) -> bool:
    if not claims.touched[prior >> 6] & (1 << (prior & 63)) or claims.holder[prior] == NONE:
        return True
    holder = claims.holder[prior]
    return bool(wins(score, row, claims.held_iou[holder], holder, False))


@helper
def _settle(
    priors: Priors,
    rule: Rule,
    image: Batch,
    row: int,
    prior: int,
    score: Real,
    hits: Hits,
    claims: Claims,
) -> int:
    """Deferred acceptance: a box takes the best prior that it can, and one it ousts looks again.

    Boxes and priors rank pairs alike, so this ends where Caffe's highest-IoU-first loop does.
    """
    while True:
        if not _can_take(claims, row, prior, score):
            prior, score = _next_prior(priors, rule, image, row, score, hits, claims)
            if prior == NONE:
                return 0
        rows = _touch(claims, prior)
        ousted = claims.holder[prior]
        claims.holder[prior], claims.held_iou[row] = row, score
        if ousted == NONE:
            return rows
        row, score = ousted, claims.held_iou[ousted]


@helper
def _next_prior(
    priors: Priors, rule: Rule, image: Batch, row: int, lost_iou: Real, hits: Hits, claims: Claims
) -> tuple[int, Real]:
    """The best prior that a box can still take, looking ever further below the one it lost."""
    box = box_at(image.boxes, row)
    best_iou, best_prior, floor = ZERO, NONE, lost_iou
    while True:
        for hit in range(collect(priors, box, floor, floor, hits)):
            prior, score = hits.prior[hit], hits.iou[hit]
            better = wins(score, prior, best_iou, best_prior, False)
            if better and _can_take(claims, row, prior, score):
                best_iou, best_prior = score, prior
        if best_prior != NONE or floor <= rule.least:
            return best_prior, best_iou
        floor = greater(floor * HALF, rule.least)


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

"""The rules that ask for a prior's best box: `retinanet`'s rescue of ties, and `caffe`'s pairs."""

from typing import NamedTuple

import numpy as np

from ...._core.assign.anchor import ALL_TIED, PriorIndex, Rule
from ...._core.boxes.geometry import box_at
from ...._core.types import NONE, Array, Real
from ...index.search import Search, find, hit_at
from ...index.tree import Tree, best_member, has_bit, new_tree, plant, set_bit
from ...runtime.bits import signed
from ...runtime.compile import allocator, helper
from .state import HELD, MatchState, claim_hits, hold, touch


class Rivals(NamedTuple):
    """One thread's state of an image's boxes."""

    order: Array  # the batch's `tree_order`, or empty
    rows: Array  # in that order
    tree: Tree  # over `rows`
    wanted: Array  # each box's best prior among those that were free when it last looked
    wanted_iou: Array
    settled: Array  # a bit for each box
    chain: Array
    free: Tree  # the index of the priors
    taken: Array  # a bit for each prior


@allocator
def new_rivals(priors: PriorIndex, boxes: int, order: Array) -> Rivals:
    real, blocks = priors.boxes.dtype, len(priors.blocks)
    gone, pending = np.empty(blocks, np.int32), np.empty(blocks, np.int32)
    return Rivals(
        order,
        np.empty(boxes, np.int32),
        new_tree(boxes, real),
        np.empty(boxes, np.int32),
        np.empty(boxes, real),
        np.empty((boxes + 63) // 64, np.int64),
        np.empty(boxes, np.int32),
        Tree(priors.blocks, priors.children, priors.levels, gone, pending, np.empty(blocks, real)),
        np.empty((len(priors.boxes) + 63) // 64, np.int64),
    )


@helper
def _clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0


@helper
def _plant(rivals: Rivals, boxes: Array) -> None:
    plant(rivals.tree, boxes, rivals.rows[: len(boxes)])
    _clear(rivals.settled[: (len(boxes) + 63) // 64])


@helper
def match_among_rivals(
    priors: PriorIndex,
    rule: Rule,
    all_boxes: Array,
    first: int,
    last: int,
    search: Search,
    state: MatchState,
    rivals: Rivals,
) -> None:
    boxes, planted, contested = all_boxes[first:last], False, False
    for i in range(len(boxes)):
        rivals.rows[i] = rivals.order[first + i] if len(rivals.order) else i
    for i in range(len(boxes)):
        row = signed(rivals.rows[i])
        found = find(search, box_at(boxes, row), rule.least, rule.negative)
        prior, iou = claim_hits(state, rule, search, found, row)
        rivals.wanted[row], rivals.wanted_iou[row] = prior, iou
        if found and rule.rescue != ALL_TIED:
            contested |= hold(state, prior, row)
        elif found and iou < rule.positive:  # Or else the tied priors have their own best box.
            if not planted:
                _plant(rivals, boxes)
                planted = True
            _rescue_tied(priors, iou, found, search, state, rivals)
    if contested:
        _plant(rivals, boxes)
        _pair_off(priors, rule, boxes, state, rivals)


@helper
def _rescue_tied(
    priors: PriorIndex,
    best_iou: Real,
    found: int,
    search: Search,
    state: MatchState,
    rivals: Rivals,
) -> None:
    """Give each prior that ties for a box its own best box: that pair may have been pruned."""
    for nth in range(found):
        prior, score = hit_at(search, nth)
        if score == best_iou and touch(state, prior) != HELD:
            corners = box_at(priors.boxes, prior)
            hold(state, prior, best_member(rivals.tree, rivals.settled, corners, best_iou)[0])


@helper
def _pair_off(
    priors: PriorIndex, rule: Rule, boxes: Array, state: MatchState, rivals: Rivals
) -> None:
    """Caffe's highest-IoU-first loop, in at most four searches a box.

    That loop joins a box and a prior that are each other's best, whatever else it does. To find
    two such, go from a box to its best prior and on to that prior's best box, until one repeats.
    A box's first choice ends up with some box, so each holder so far is overwritten.
    """
    _clear(rivals.taken)
    _clear(rivals.free.gone)
    for i in range(len(boxes)):
        rivals.chain[0] = rivals.rows[i]
        length = 1 - has_bit(rivals.settled, rivals.rows[i])
        while length:
            row = rivals.chain[length - 1]
            prior, score = rivals.wanted[row], rivals.wanted_iou[row]
            if prior != NONE and has_bit(rivals.taken, prior):
                prior, score = best_member(
                    rivals.free, rivals.taken, box_at(boxes, row), rule.least
                )
                rivals.wanted[row], rivals.wanted_iou[row] = prior, score
            if prior != NONE:
                corners = box_at(priors.boxes, prior)
                rival = best_member(rivals.tree, rivals.settled, corners, score)[0]
                if rival != row:
                    rivals.chain[length] = rival
                    length += 1
                    continue
                hold(state, prior, row)
                set_bit(rivals.taken, prior)
            set_bit(rivals.settled, row)
            length -= 1

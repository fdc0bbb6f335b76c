"""The kernels of `Assigner`, which match boxes to fixed priors through their index."""

from typing import NamedTuple

import numpy as np

from .._core.anchor import (
    ALL_TIED,
    LAST_BOX,
    ROWS_PER_BOX,
    AnchorOutputs,
    PriorIndex,
    Rule,
    SparseMatches,
)
from .._core.arithmetic import ONE, ZERO
from .._core.batch import GroundTruth
from .._core.boxes import box_at, encode, four_at, put_four
from .._core.select import wins
from .._core.types import (
    BACKGROUND,
    FLOAT32,
    FLOAT64,
    IGNORED,
    INT32,
    INT64,
    NONE,
    Array,
    Int32s,
    Int64s,
    NumPyArray,
    Real,
    RealRows,
    Reals,
    record,
)
from .index.blocks import Search, find, hit_at, new_search
from .index.tree import Tree, best_member, has_bit, new_tree, plant, set_bit, tree_order
from .matchers.common import fill
from .runtime.buffers import count_bits, fetch_add, flat, lowest_bit, new_buffer, part, pick, signed
from .runtime.compile import allocator, helper
from .runtime.launch import ParallelKernel
from .runtime.pool import Queue, items, ranges

# One thread's state of the priors while it matches an image: each prior's best box so far.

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


# The rules that ask for a prior's best box: `retinanet`'s rescue of ties, and `caffe`'s pairs.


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
def _plant(rivals: Rivals, boxes: Array) -> None:
    plant(rivals.tree, boxes, rivals.rows[: len(boxes)])
    fill(rivals.settled, 0, (len(boxes) + 63) // 64, 0)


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
    fill(rivals.taken, 0, len(rivals.taken), 0)
    fill(rivals.free.gone, 0, len(rivals.free.gone), 0)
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


# Target assignment. A thread matches an image, and lists the priors that are not background.
#
# The dense form is written from that list at once. The sparse form waits until all images are
# listed, since its size must be known before it is allocated.

# What a box, and a row of sparse output, cost beside writing one value.
_BOX_WORK = 3000
_ROW_WORK = 100
# Up to here an image's boxes are searched as quickly in any order.
_FEW_BOXES = 128
_ANY_ORDER = np.empty(0, np.int32)


class MatchRows(NamedTuple):
    """The sparse rows of a batch, image by image in the order in which those were finished."""

    spans: Int64s  # each image's first row, and its number of rows
    rows: Int32s  # as `drain` writes them
    totals: Int64s  # Its second number counts the rows, which may be more than there is room for.


# One kernel serves both forms. It is given these in place of the other form's arrays.
_NO_ROWS = MatchRows(np.empty(0, INT64), np.empty(0, INT32), np.empty(0, INT64))
_NO_OUTPUTS = {
    dtype: AnchorOutputs(np.empty(0, INT32), np.empty(0, INT64), np.empty(0, dtype))
    for dtype in (FLOAT32, FLOAT64)
}


def anchor_dense(priors: PriorIndex, rule: Rule, gt: GroundTruth, out: AnchorOutputs) -> None:
    _match_images(priors, rule, gt, _NO_ROWS, out)


def anchor_match(
    priors: PriorIndex, rule: Rule, gt: GroundTruth, faults: NumPyArray
) -> SparseMatches:
    images = len(gt.starts)
    capacity = min(images * len(priors.boxes), len(gt.labels) * ROWS_PER_BOX)
    while True:
        spans, listed = np.empty(2 * images, INT64), np.empty(2 * capacity, INT32)
        found = record(MatchRows, (spans, listed, faults))
        _match_images(priors, rule, gt, found, _NO_OUTPUTS[gt.boxes.dtype])
        fault, rows = faults.tolist()
        if rows <= capacity:
            return SparseMatches(found, rows, fault)
        capacity, faults[1] = rows, 0


def _match_images(
    priors: PriorIndex, rule: Rule, gt: GroundTruth, found: MatchRows, out: AnchorOutputs
) -> None:
    count, types = len(gt.labels), (out.deltas.dtype, out.labels.dtype)
    work = count * _BOX_WORK + 7 * out.matched.size if len(gt.starts) > 1 else 0
    if rule.rescue == LAST_BOX:  # A kernel of its own, which compiles in a third of the time.
        return _match(priors, rule, gt, found, out, work=work, types=types)
    boxes, starts = gt.boxes[: 4 * count].reshape(count, 4), np.asarray(gt.starts)
    is_crowded = count > _FEW_BOXES and (np.asarray(gt.stops) - starts).max() > _FEW_BOXES
    order = tree_order(boxes, np.append(starts, count)) if is_crowded else _ANY_ORDER
    return _match_among_rivals(priors, rule, gt, found, out, boxes, order, work=work, types=types)


def anchor_best_ious(priors: PriorIndex, rule: Rule, gt: GroundTruth) -> NumPyArray:
    best = np.empty(len(gt.labels), gt.boxes.dtype)
    _best_ious(priors, rule.least, gt.boxes, best, work=len(best) * _BOX_WORK)
    return best


def anchor_write_sparse(
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    matched: SparseMatches,
    offsets: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    args = priors.boxes, priors.variances, rule.ignore, gt, matched.found, offsets, prior_out, out
    work = matched.rows * _ROW_WORK if len(offsets) > 2 else 0
    _write_sparse(*args, work=work, types=(out.deltas.dtype, out.labels.dtype))


@helper
def _write_row(
    priors: Array,
    variances: Array,
    ignore: int,
    gt: GroundTruth,
    image: int,
    listed: Array,
    out: AnchorOutputs,
    row: int,
) -> None:
    """`listed` starts with a prior and its box, which counts only the image's valid boxes."""
    matched, label, deltas = listed[1], ignore, (ZERO, ZERO, ZERO, ZERO)
    if matched >= 0:
        slot = flat(gt.starts)[image] + matched
        matched, label = flat(gt.rows)[slot], flat(gt.labels)[slot]
        prior = four_at(flat(priors), listed[0])
        deltas = encode(four_at(flat(gt.boxes), slot), prior, flat(variances))
    flat(out.matched)[row], flat(out.labels)[row] = matched, label
    put_four(flat(out.deltas), row, deltas)


@helper
def _finish_image(
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    state: MatchState,
    found: MatchRows,
    out: AnchorOutputs,
    image: int,
) -> None:
    rows = count_rows(state)
    start, capacity, listed = 0, rows, state.listed
    if len(found.spans):
        start, capacity = fetch_add(found.totals, 1, rows), len(found.rows) >> 1
        flat(found.spans)[2 * image], flat(found.spans)[2 * image + 1] = start, rows
        listed = flat(found.rows)
    drain(state, rule, rows, start, capacity, listed)
    if len(out.matched):
        first, count = image * len(priors.boxes), len(priors.boxes)
        fill(out.matched, first, count, BACKGROUND)
        if rule.background == 0:  # A constant makes it a memset, which need not read the lines.
            fill(out.labels, first, count, 0)
        else:
            fill(out.labels, first, count, rule.background)
        fill(out.deltas, 4 * first, 4 * count, ZERO)
        for nth in range(rows):
            own, row = part(listed, 2 * nth), first + listed[2 * nth]
            _write_row(priors.boxes, priors.variances, rule.ignore, gt, image, own, out, row)


@ParallelKernel
def _match(
    queue: Queue,
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    found: MatchRows,
    out: AnchorOutputs,
) -> None:
    search, state = new_search(priors), new_match_state(priors)
    for image in items(queue, len(gt.starts)):
        first = flat(gt.starts)[image]
        for nth in range(flat(gt.stops)[image] - first):
            hits = find(search, four_at(flat(gt.boxes), first + nth), rule.least, rule.negative)
            if hits:
                hold(state, claim_hits(state, rule, search, hits, nth)[0], nth)
        _finish_image(priors, rule, gt, state, found, out, image)


@ParallelKernel
def _match_among_rivals(
    queue: Queue,
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    found: MatchRows,
    out: AnchorOutputs,
    boxes: RealRows,
    order: Int32s,
) -> None:
    search, state = new_search(priors), new_match_state(priors)
    rivals = new_rivals(priors, len(boxes), order)
    for image in items(queue, len(gt.starts)):
        first, last = flat(gt.starts)[image], flat(gt.stops)[image]
        match_among_rivals(priors, rule, boxes, first, last, search, state, rivals)
        _finish_image(priors, rule, gt, state, found, out, image)


@ParallelKernel
def _best_ious(queue: Queue, priors: PriorIndex, least: Real, boxes: Reals, out: Reals) -> None:
    search = new_search(priors)
    for first, last in ranges(queue, len(out)):
        for row in range(first, last):
            found = find(search, four_at(flat(boxes), row), least, ONE)
            out[row] = hit_at(search, 0)[1] if found else ZERO


@ParallelKernel
def _write_sparse(
    queue: Queue,
    priors: RealRows,
    variances: Reals,
    ignore: int,
    gt: GroundTruth,
    found: MatchRows,
    offsets: Int64s,
    prior_out: Int32s,
    out: AnchorOutputs,
) -> None:
    # Each thread sums the counts for itself, which is quicker than a launch for that.
    spans, starts = flat(found.spans), new_buffer(len(offsets), np.int64)
    starts[0] = 0
    for image in range(len(gt.starts)):
        starts[image + 1] = starts[image] + spans[2 * image + 1]
    for image in items(queue, len(offsets)):
        flat(offsets)[image] = first = starts[image]
        for nth in range(spans[2 * image + 1] if image < len(gt.starts) else 0):
            own = part(found.rows, 2 * (spans[2 * image] + nth))
            flat(prior_out)[first + nth] = own[0]
            _write_row(priors, variances, ignore, gt, image, own, out, first + nth)

"""Target assignment. A thread matches an image, and lists the priors that are not background.

The dense form is written from that list at once. The sparse form waits until all images are
listed, since its size must be known before it is allocated.
"""

from typing import NamedTuple

import numpy as np

from ...._core.assign.anchor import (
    LAST_BOX,
    ROWS_PER_BOX,
    AnchorOutputs,
    PriorIndex,
    Rule,
    SparseMatches,
)
from ...._core.assign.records import GroundTruth
from ...._core.boxes.coding import encode
from ...._core.boxes.geometry import four_at, put_four
from ...._core.math.arithmetic import ONE, ZERO
from ...._core.types import (
    BACKGROUND,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    NumPyArray,
    Real,
    record,
)
from ...index.search import find, hit_at, new_search
from ...index.tree import tree_order
from ...runtime.buffers import fetch_add, flat, new_buffer, part
from ...runtime.compile import helper
from ...runtime.launch import ParallelKernel
from ...runtime.pool import Queue, items, ranges
from .rules import match_among_rivals, new_rivals
from .state import MatchState, claim_hits, count_rows, drain, hold, new_match_state

# What a box, and a row of sparse output, cost beside writing one value.
_BOX_WORK = 3000
_ROW_WORK = 100
# Up to here an image's boxes are searched as quickly in any order.
_FEW_BOXES = 128
_ANY_ORDER = np.empty(0, np.int32)


class MatchRows(NamedTuple):
    """The sparse rows of a batch, image by image in the order in which those were finished."""

    spans: Array  # each image's first row, and its number of rows
    rows: Array  # as `drain` writes them
    totals: Array  # Its second number counts the rows, which may be more than there is room for.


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
def _fill(out: Array, start: int, stop: int, value: Real) -> None:
    for i in range(start, stop):
        out[i] = value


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
        first, last = image * len(priors.boxes), (image + 1) * len(priors.boxes)
        _fill(flat(out.matched), first, last, BACKGROUND)
        if rule.background == 0:  # A constant makes it a memset, which need not read the lines.
            _fill(flat(out.labels), first, last, 0)
        else:
            _fill(flat(out.labels), first, last, rule.background)
        _fill(flat(out.deltas), 4 * first, 4 * last, ZERO)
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
    boxes: Array,
    order: Array,
) -> None:
    search, state = new_search(priors), new_match_state(priors)
    rivals = new_rivals(priors, len(boxes), order)
    for image in items(queue, len(gt.starts)):
        first, last = flat(gt.starts)[image], flat(gt.stops)[image]
        match_among_rivals(priors, rule, boxes, first, last, search, state, rivals)
        _finish_image(priors, rule, gt, state, found, out, image)


@ParallelKernel
def _best_ious(queue: Queue, priors: PriorIndex, least: Real, boxes: Array, out: Array) -> None:
    search = new_search(priors)
    for first, last in ranges(queue, len(out)):
        for row in range(first, last):
            found = find(search, four_at(flat(boxes), row), least, ONE)
            out[row] = hit_at(search, 0)[1] if found else ZERO


@ParallelKernel
def _write_sparse(
    queue: Queue,
    priors: Array,
    variances: Array,
    ignore: int,
    gt: GroundTruth,
    found: MatchRows,
    offsets: Array,
    prior_out: Array,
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

"""Target assignment: match a batch into rows, then write the dense or the sparse form."""

import numpy as np

from ...._core.assign.anchor import (
    LAST_BOX,
    ROWS_PER_BOX,
    AnchorOutputs,
    Batch,
    MatchRows,
    PriorIndex,
    Rule,
    SparseMatches,
    is_usable,
)
from ...._core.boxes.coding import encode
from ...._core.boxes.geometry import four_at, put_four
from ...._core.math.arithmetic import ONE, ZERO
from ...._core.types import BACKGROUND, INT32, INT64, Array, NumPyArray, Real
from ...boxes import fill_offsets
from ...index.search import find, hit_at, new_search
from ...index.tree import tree_order
from ...runtime.buffers import fetch_add, flat
from ...runtime.compile import helper
from ...runtime.launch import ParallelKernel
from ...runtime.pool import Queue, items, ranges
from ..validate import anchor_validate, batch_types
from .rules import match_among_rivals, new_rivals
from .state import MatchState, claim_hits, count_rows, drain, hold, new_match_state

# What a box, and a row of output, cost beside writing one value.
_BOX_WORK = 3000
_ROW_WORK = 100
# Up to here an image's boxes are searched as quickly in any order.
_FEW_BOXES = 128
_ANY_ORDER = np.empty(0, np.int32)


def anchor_dense(priors: PriorIndex, rule: Rule, batch: Batch, out: AnchorOutputs) -> None:
    found = _find(priors, rule, batch)
    work = 7 * out.matched.size if len(found.counts) > 1 else 0
    args = priors.boxes, priors.variances, rule.background, rule.ignore, batch, found, out
    _write_dense(*args, work=work, types=batch_types(batch))


def anchor_match(priors: PriorIndex, rule: Rule, batch: Batch) -> SparseMatches:
    found, row_offsets = _find(priors, rule, batch), np.empty(len(batch.offsets), INT64)
    fill_offsets(found.counts, row_offsets, types=INT64)
    return SparseMatches(found, row_offsets, row_offsets.item(-1), anchor_validate(batch, rule))


def _find(priors: PriorIndex, rule: Rule, batch: Batch) -> MatchRows:
    images, boxes = len(batch.offsets) - 1, len(batch.boxes)
    capacity = min(images * len(priors.boxes), boxes * ROWS_PER_BOX)
    starts, counts = np.empty(images, INT64), np.empty(images, INT64)
    work = boxes * _BOX_WORK if images > 1 else 0
    order: tuple[Array, ...]
    if rule.rescue == LAST_BOX:  # A kernel of its own, which compiles in a third of the time.
        kernel, order = _match, ()
    elif boxes > _FEW_BOXES and (batch.offsets[1:] - batch.offsets[:-1]).max() > _FEW_BOXES:
        kernel, order = _match_among_rivals, (tree_order(batch.boxes, batch.offsets),)
    else:
        kernel, order = _match_among_rivals, (_ANY_ORDER,)
    while True:
        found = MatchRows(starts, counts, np.empty(capacity, INT32), np.empty(capacity, INT32))
        rows = np.zeros(1, INT64)
        kernel(priors, rule, batch, found, rows, *order, work=work, types=batch_types(batch))
        if rows.item() <= capacity:
            return found
        capacity = rows.item()


def anchor_best_ious(priors: PriorIndex, rule: Rule, batch: Batch) -> NumPyArray:
    best = np.empty(len(batch.boxes), batch.boxes.dtype)
    _best_ious(priors, rule.least, batch.boxes, best, work=len(best) * _BOX_WORK)
    return best


def anchor_write_sparse(
    priors: PriorIndex,
    rule: Rule,
    batch: Batch,
    matched: SparseMatches,
    offsets: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    offsets[:] = matched.row_offsets
    args = priors.boxes, priors.variances, rule.ignore, batch, matched.found
    work = prior_out.size * _ROW_WORK
    _write_sparse(*args, matched.row_offsets, prior_out, out, work=work, types=batch_types(batch))


@helper
def _finish_image(
    rule: Rule, state: MatchState, found: MatchRows, total: Array, image: int
) -> None:
    rows = count_rows(state)
    start = fetch_add(total, 0, rows)
    flat(found.starts)[image], flat(found.counts)[image] = start, rows
    drain(state, rule, rows, start, len(found.prior), flat(found.prior), flat(found.matched))


@ParallelKernel
def _match(
    queue: Queue, priors: PriorIndex, rule: Rule, batch: Batch, found: MatchRows, total: Array
) -> None:
    """`total` counts the rows, which may be more than `found` has room for."""
    search, state = new_search(priors), new_match_state(priors)
    boxes, labels, offsets = flat(batch.boxes), flat(batch.labels), flat(batch.offsets)
    for image in items(queue, len(found.counts)):
        first = offsets[image]
        for row in range(offsets[image + 1] - first):
            box = four_at(boxes, first + row)
            if is_usable(box, labels[first + row], rule):
                hits = find(search, box, rule.least, rule.negative)
                if hits:
                    hold(state, claim_hits(state, rule, search, hits, row)[0], row)
        _finish_image(rule, state, found, total, image)


@ParallelKernel
def _match_among_rivals(
    queue: Queue,
    priors: PriorIndex,
    rule: Rule,
    batch: Batch,
    found: MatchRows,
    total: Array,
    order: Array,
) -> None:
    search, state = new_search(priors), new_match_state(priors)
    rivals = new_rivals(priors, len(batch.boxes), order)
    for image in items(queue, len(found.counts)):
        match_among_rivals(priors, rule, batch, image, search, state, rivals)
        _finish_image(rule, state, found, total, image)


@ParallelKernel
def _best_ious(queue: Queue, priors: PriorIndex, least: Real, boxes: Array, out: Array) -> None:
    search = new_search(priors)
    for first, last in ranges(queue, len(boxes)):
        for row in range(first, last):
            found = find(search, four_at(flat(boxes), row), least, ONE)
            out[row] = hit_at(search, 0)[1] if found else ZERO


@helper
def _write_rows(
    priors: Array,
    variances: Array,
    ignore: int,
    batch: Batch,
    found: MatchRows,
    image: int,
    out: AnchorOutputs,
    first: int,
    is_dense: bool,
) -> None:
    """An image's rows, at their priors' places from `first` on, or else one after another."""
    start, first_box = flat(found.starts)[image], flat(batch.offsets)[image]
    for nth in range(flat(found.counts)[image]):
        prior, matched = flat(found.prior)[start + nth], flat(found.matched)[start + nth]
        row, label, deltas = first + (prior if is_dense else nth), ignore, (ZERO, ZERO, ZERO, ZERO)
        if matched >= 0:
            box = four_at(flat(batch.boxes), first_box + matched)
            label = flat(batch.labels)[first_box + matched]
            deltas = encode(box, four_at(flat(priors), prior), flat(variances))
        flat(out.matched)[row], flat(out.labels)[row] = matched, label
        put_four(flat(out.deltas), row, deltas)


@helper
def _fill(out: Array, start: int, stop: int, value: Real) -> None:
    for i in range(start, stop):
        out[i] = value


@ParallelKernel
def _write_dense(
    queue: Queue,
    priors: Array,
    variances: Array,
    background: int,
    ignore: int,
    batch: Batch,
    found: MatchRows,
    out: AnchorOutputs,
) -> None:
    for image in items(queue, len(found.counts)):
        first, last = image * len(priors), (image + 1) * len(priors)
        _fill(flat(out.matched), first, last, BACKGROUND)
        if background == 0:  # A constant makes it a memset, which need not read the lines first.
            _fill(flat(out.labels), first, last, 0)
        else:
            _fill(flat(out.labels), first, last, background)
        _fill(flat(out.deltas), 4 * first, 4 * last, ZERO)
        _write_rows(priors, variances, ignore, batch, found, image, out, first, True)


@ParallelKernel
def _write_sparse(
    queue: Queue,
    priors: Array,
    variances: Array,
    ignore: int,
    batch: Batch,
    found: MatchRows,
    starts: Array,
    prior_out: Array,
    out: AnchorOutputs,
) -> None:
    for image in items(queue, len(found.counts)):
        first, start = flat(starts)[image], flat(found.starts)[image]
        for nth in range(flat(found.counts)[image]):
            flat(prior_out)[first + nth] = flat(found.prior)[start + nth]
        _write_rows(priors, variances, ignore, batch, found, image, out, first, False)

"""Target assignment: match a batch into rows, then write the dense or the sparse form."""

import numpy as np

from .._core.arithmetic import ONE, ZERO
from .._core.coding import encode
from .._core.geometry import four_at, put_four
from .._core.matching import is_usable
from .._core.records import (
    BACKGROUND,
    INT32,
    INT64,
    LAST_BOX,
    ROWS_PER_BOX,
    Array,
    Batch,
    Matched,
    Matches,
    Outputs,
    Priors,
    Real,
    Rule,
)
from .claims import Claims, claim_hits, count_rows, drain, hold, new_claims
from .rules import match_among_rivals, new_rivals
from .runtime.bits import fetch_add
from .runtime.buffers import flat
from .runtime.compile import helper
from .runtime.launch import ParallelKernel
from .runtime.pool import Queue, items, ranges
from .search import find, hit_at, new_search
from .survey import batch_types, fill_offsets, survey_batch
from .tree import tree_order

# What a box, and a row of output, cost beside writing one value.
_BOX_WORK = 3000
_ROW_WORK = 100
# Up to here an image's boxes are searched as quickly in any order.
_FEW_BOXES = 128
_ANY_ORDER = np.empty(0, np.int32)


def assign_dense(priors: Priors, rule: Rule, batch: Batch, out: Outputs) -> None:
    found = _find(priors, rule, batch)
    work = 7 * out.matched.size if len(found.counts) > 1 else 0
    args = priors.boxes, priors.variances, rule.background, rule.ignore, batch, found, out
    _write_dense(*args, work=work, types=batch_types(batch))


def match(priors: Priors, rule: Rule, batch: Batch) -> Matched:
    found, places = _find(priors, rule, batch), np.empty(len(batch.offsets), INT64)
    fill_offsets(found.counts, places, types=INT64)
    return Matched(found, places, places.item(-1), survey_batch(batch, rule))


def _find(priors: Priors, rule: Rule, batch: Batch) -> Matches:
    images, boxes = len(batch.offsets) - 1, len(batch.boxes)
    room = min(images * len(priors.boxes), boxes * ROWS_PER_BOX)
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
        found = Matches(starts, counts, np.empty(room, INT32), np.empty(room, INT32))
        rows = np.zeros(1, INT64)
        kernel(priors, rule, batch, found, rows, *order, work=work, types=batch_types(batch))
        if rows.item() <= room:
            return found
        room = rows.item()


def best_ious(priors: Priors, rule: Rule, batch: Batch) -> Array:
    best = np.empty(len(batch.boxes), batch.boxes.dtype)
    _best_ious(priors, rule.least, batch.boxes, best, work=len(best) * _BOX_WORK)
    return best


def write_sparse(
    priors: Priors,
    rule: Rule,
    batch: Batch,
    matched: Matched,
    offsets: Array,
    prior_out: Array,
    out: Outputs,
) -> None:
    offsets[:] = matched.places
    args = priors.boxes, priors.variances, rule.ignore, batch, matched.found
    work = prior_out.size * _ROW_WORK
    _write_sparse(*args, matched.places, prior_out, out, work=work, types=batch_types(batch))


@helper
def _finish_image(rule: Rule, claims: Claims, found: Matches, total: Array, image: int) -> None:
    rows = count_rows(claims)
    start = fetch_add(total, 0, rows)
    flat(found.starts)[image], flat(found.counts)[image] = start, rows
    drain(claims, rule, rows, start, len(found.prior), flat(found.prior), flat(found.matched))


@ParallelKernel
def _match(
    queue: Queue, priors: Priors, rule: Rule, batch: Batch, found: Matches, total: Array
) -> None:
    """`total` counts the rows, which may be more than `found` has room for."""
    search, claims = new_search(priors), new_claims(priors)
    boxes, labels, offsets = flat(batch.boxes), flat(batch.labels), flat(batch.offsets)
    for image in items(queue, len(found.counts)):
        first = offsets[image]
        for row in range(offsets[image + 1] - first):
            box = four_at(boxes, first + row)
            if is_usable(box, labels[first + row], rule):
                hits = find(search, box, rule.least, rule.negative)
                if hits:
                    hold(claims, claim_hits(claims, rule, search, hits, row)[0], row)
        _finish_image(rule, claims, found, total, image)


@ParallelKernel
def _match_among_rivals(
    queue: Queue,
    priors: Priors,
    rule: Rule,
    batch: Batch,
    found: Matches,
    total: Array,
    order: Array,
) -> None:
    search, claims = new_search(priors), new_claims(priors)
    rivals = new_rivals(priors, len(batch.boxes), order)
    for image in items(queue, len(found.counts)):
        match_among_rivals(priors, rule, batch, image, search, claims, rivals)
        _finish_image(rule, claims, found, total, image)


@ParallelKernel
def _best_ious(queue: Queue, priors: Priors, least: Real, boxes: Array, out: Array) -> None:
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
    found: Matches,
    image: int,
    out: Outputs,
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
    found: Matches,
    out: Outputs,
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
    found: Matches,
    starts: Array,
    prior_out: Array,
    out: Outputs,
) -> None:
    for image in items(queue, len(found.counts)):
        first, start = flat(starts)[image], flat(found.starts)[image]
        for nth in range(flat(found.counts)[image]):
            flat(prior_out)[first + nth] = flat(found.prior)[start + nth]
        _write_rows(priors, variances, ignore, batch, found, image, out, first, False)

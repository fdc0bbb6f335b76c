"""Target assignment: match a batch into rows, then write the dense or the sparse form."""

import numpy as np
from numba import prange

from .._core.arithmetic import ZERO
from .._core.coding import encode
from .._core.geometry import box_at, put_four
from .._core.records import (
    BACKGROUND,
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
from .boxes import offsets_from_counts
from .rules import Claims, drain, match_image, new_claims
from .runtime.bits import fetch_add
from .runtime.helpers import helper, share, signed
from .runtime.launch import Kernel, read_only
from .search import Hits, best_iou, new_hits
from .survey import batch_types, survey_batch
from .tree import tree_order

# What a box, and a row of output, cost beside writing one value.
_BOX_WORK = 3000
_ROW_WORK = 100
_NEXT_IMAGE, _NEXT_ROW = 0, 8  # counters, a cache line apart
# Up to here an image's boxes are searched as quickly in any order.
_FEW_BOXES = 128
_ANY_ORDER = np.empty(0, np.int32)


def assign_dense(priors: Priors, rule: Rule, batch: Batch, out: Outputs) -> None:
    found = _find(priors, rule, batch)
    work = 7 * out.matched.size if len(found.counts) > 1 else 0
    _write_dense(priors, rule, batch, found, out, work=work, types=batch_types(batch))


def match(priors: Priors, rule: Rule, batch: Batch) -> Matched:
    found, places = _find(priors, rule, batch), np.empty(len(batch.offsets), np.int64)
    offsets_from_counts(read_only(found.counts), places)
    return Matched(found, places, int(places[-1]), survey_batch(batch, rule))


def _find(priors: Priors, rule: Rule, batch: Batch) -> Matches:
    images, boxes = len(batch.offsets) - 1, len(batch.boxes)
    room = min(images * len(priors.boxes), boxes * ROWS_PER_BOX)
    starts, counts = np.empty(images, np.int64), np.empty(images, np.int64)
    work = boxes * _BOX_WORK if images > 1 else 0
    crowded = (
        rule.rescue != LAST_BOX and boxes > _FEW_BOXES and np.diff(batch.offsets).max() > _FEW_BOXES
    )
    order = tree_order(batch.boxes, batch.offsets) if crowded else _ANY_ORDER
    while True:
        found = Matches(starts, counts, np.empty(room, np.int32), np.empty(room, np.int32))
        rows = _match(priors, rule, batch, order, found, work=work, types=batch_types(batch))
        if rows <= room:
            return found
        room = rows


def best_ious(priors: Priors, rule: Rule, batch: Batch) -> Array:
    best = np.empty(len(batch.boxes), batch.boxes.dtype)
    _best_ious(priors, rule, batch.boxes, best, work=len(best) * _BOX_WORK)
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
    args = priors, rule, batch, matched.found, matched.places, prior_out, out
    _write_sparse(*args, work=prior_out.size * _ROW_WORK, types=batch_types(batch))


@helper
def _image(batch: Batch, image: int) -> Batch:
    first, last = batch.offsets[image], batch.offsets[image + 1]
    return Batch(batch.boxes[first:last], batch.labels[first:last], batch.offsets)


@helper
def _match_images(
    priors: Priors,
    rule: Rule,
    batch: Batch,
    order: Array,
    found: Matches,
    counters: Array,
    hits: Hits,
    claims: Claims,
) -> None:
    for word in range(len(claims.touched)):
        claims.touched[word] = 0
    # Images differ widely in cost, so each thread takes the next one when it is free.
    while True:
        image = fetch_add(counters, _NEXT_IMAGE, 1)
        if image >= len(found.counts):
            return
        own_order = order[batch.offsets[image] : batch.offsets[image + 1]]
        rows = match_image(priors, rule, _image(batch, image), own_order, hits, claims)
        start = fetch_add(counters, _NEXT_ROW, rows)
        found.starts[image], found.counts[image] = start, rows
        drain(rule, claims, found.prior[start : start + rows], found.matched[start : start + rows])


@Kernel
def _match(
    tasks: int, priors: Priors, rule: Rule, batch: Batch, order: Array, found: Matches
) -> int:
    """Returns the number of rows, which may be more than `found` has room for."""
    counters = np.zeros(_NEXT_ROW + 1, np.int64)
    for _ in prange(tasks):
        hits, claims = new_hits(priors), new_claims(priors, len(batch.boxes))
        _match_images(priors, rule, batch, order, found, counters, hits, claims)
    return int(counters[_NEXT_ROW])


@Kernel
def _best_ious(tasks: int, priors: Priors, rule: Rule, boxes: Array, out: Array) -> None:
    for task in prange(tasks):
        hits = new_hits(priors)
        first, last = share(task, tasks, len(boxes))
        for row in range(first, last):
            out[row] = best_iou(priors, box_at(boxes, row), rule.least, hits)


@helper
def _write_row(
    priors: Priors, rule: Rule, image: Batch, prior: int, matched: int, out: Outputs, row: int
) -> None:
    out.matched[row] = matched
    if matched >= 0:
        out.labels[row] = image.labels[matched]
        deltas = encode(box_at(image.boxes, matched), box_at(priors.boxes, prior), priors.variances)
        put_four(out.deltas, row, deltas)
    else:
        out.labels[row] = rule.ignore
        put_four(out.deltas, row, (ZERO, ZERO, ZERO, ZERO))


@helper
def _fill(out: Array, value: Real) -> None:
    for i in range(len(out)):
        out[i] = value


@helper
def _dense_image(
    priors: Priors, rule: Rule, batch: Batch, found: Matches, out: Outputs, image: int
) -> None:
    first, last = image * len(priors.boxes), (image + 1) * len(priors.boxes)
    _fill(out.matched[first:last], BACKGROUND)
    if rule.background == 0:  # A constant makes it a memset, which need not read the lines first.
        _fill(out.labels[first:last], 0)
    else:
        _fill(out.labels[first:last], rule.background)
    _fill(out.deltas[4 * first : 4 * last], ZERO)
    boxes = _image(batch, image)
    for i in range(found.starts[image], found.starts[image] + found.counts[image]):
        prior = found.prior[i]
        _write_row(priors, rule, boxes, prior, found.matched[i], out, first + prior)


@Kernel
def _write_dense(
    tasks: int, priors: Priors, rule: Rule, batch: Batch, found: Matches, out: Outputs
) -> None:
    for image in prange(len(found.counts)):
        _dense_image(priors, rule, batch, found, out, signed(image))


@helper
def _sparse_image(
    priors: Priors,
    rule: Rule,
    batch: Batch,
    found: Matches,
    first: int,
    prior_out: Array,
    out: Outputs,
    image: int,
) -> None:
    boxes = _image(batch, image)
    for i in range(found.counts[image]):
        prior, matched = (
            found.prior[found.starts[image] + i],
            found.matched[found.starts[image] + i],
        )
        prior_out[first + i] = prior
        _write_row(priors, rule, boxes, prior, matched, out, first + i)


@Kernel
def _write_sparse(
    tasks: int,
    priors: Priors,
    rule: Rule,
    batch: Batch,
    found: Matches,
    starts: Array,
    prior_out: Array,
    out: Outputs,
) -> None:
    for image in prange(len(found.counts)):
        _sparse_image(priors, rule, batch, found, starts[image], prior_out, out, signed(image))

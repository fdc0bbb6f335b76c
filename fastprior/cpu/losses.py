"""The losses' kernels: loops over rows, over runs of logits, and over YOLO's boxes."""

from typing import Any, NamedTuple

import numpy as np

from .._core.arithmetic import ZERO, divide, greater, mul
from .._core.elementary import INFINITY, TWO, exp_of_negative, log1p_of_fraction
from .._core.losses import multibox
from .._core.losses import terms as rules
from .._core.losses import yolo as yolo_rules
from .._core.losses.rows import GRADIENT_OF, TERMS_OF, put_row_gradient, row_terms
from .._core.losses.sums import (
    BCE,
    FOCAL,
    FOLD,
    NO_TERMS,
    RUN,
    TERMS,
    WIDTH,
    ClassArgs,
    ClassRule,
    Gradients,
    Matches,
    MultiBoxArgs,
    PairArgs,
    Points,
    Rows,
    SetArgs,
    Totals,
    Upstream,
    YoloArgs,
    conclude,
    factor_of,
    folded,
    lane_terms,
    parts_of,
    put_terms,
)
from .._core.losses.terms import label_at
from .._core.postprocess.scores import BEFORE_ALL, add_weight, softmax_weight
from .._core.strided import (
    KIND_ABSENT,
    KIND_BFLOAT16,
    KIND_FLOAT16,
    KIND_FLOAT32,
    StridedRef,
    put_real,
    real_at,
    row_offset,
    store_int16,
)
from .._core.types import LANES, Array, Floats, Int64s, Real
from .runtime.buffers import flat, new_buffer, part, prefetch
from .runtime.compile import allocator, helper, register_overload
from .runtime.launch import ONE_VARIANT, Kernel, ParallelKernel
from .runtime.pool import Queue, items
from .runtime.simd import first_lanes, highest, load_flat, spread, store_flat, where_set
from .select import keep_highest

# Copies a run of a user's array to float32 and back, so that the arithmetic is compiled once.

# With constants for the kind and the step, a loop vectorises. These are too long to inline.


@allocator
def load_run(address: int, kind: int, step: int, count: int, values: Array) -> None:
    if kind == KIND_FLOAT32 and step == 4:
        for i in range(count):
            values[i] = real_at(address, KIND_FLOAT32, 4 * i)
    elif kind == KIND_BFLOAT16 and step == 2:
        for i in range(count):
            values[i] = real_at(address, KIND_BFLOAT16, 2 * i)
    elif kind == KIND_FLOAT16 and step == 2:
        for i in range(count):
            values[i] = real_at(address, KIND_FLOAT16, 2 * i)
    else:
        for i in range(count):
            values[i] = real_at(address, kind, step * i)


@allocator
def store_run(address: int, kind: int, count: int, values: Array) -> None:
    """To elements that follow each other."""
    if kind == KIND_FLOAT32:
        for i in range(count):
            put_real(address, KIND_FLOAT32, 4 * i, values[i])
    elif kind == KIND_BFLOAT16:
        for i in range(count):
            put_real(address, KIND_BFLOAT16, 2 * i, values[i])
    elif kind == KIND_FLOAT16:
        for i in range(count):
            put_real(address, KIND_FLOAT16, 2 * i, values[i])
    else:
        for i in range(count):
            put_real(address, kind, 8 * i, values[i])


@helper
def prefetch_run(address: int, step: int, count: int) -> None:
    """Start to load a run whose elements follow each other. The address need not be valid."""
    for offset in range(0, count * step if step <= 8 else 0, 64):
        prefetch(address, offset)


# The loops over a loss's rows, and the sums of their parts.


register_overload(row_terms, TERMS_OF)
register_overload(put_row_gradient, GRADIENT_OF)


def row_sums(job: tuple[Any, ...], rows: Rows, faults: Array, parts: Array) -> None:
    _row_sums(job, rows, faults, parts, work=_work(rows), types=type(job))


def row_gradient(job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients) -> None:
    _row_gradient(job, rows, upstream, out, work=_work(rows), types=type(job))


def loss_totals(job: Totals) -> None:
    _totals(job, types=ONE_VARIANT)


def _work(rows: Rows) -> int:
    return rows.groups * rows.images * rows.width * rows.cost


@allocator
def fold(lanes: Array, terms: int, out: Array, part: int) -> None:
    for term in range(terms):
        for lane in range(term * WIDTH, term * WIDTH + FOLD):
            lanes[lane] = folded(lanes, lane, FOLD)
        out[part * terms + term] = folded(lanes, term * WIDTH, 1)


@ParallelKernel
def _row_sums(
    queue: Queue,
    job: ClassArgs | Matches | MultiBoxArgs | PairArgs | Points,
    rows: Rows,
    faults: Int64s,
    parts: Floats,
) -> None:
    lanes, size = new_buffer(TERMS * WIDTH, np.float32), rows.images * rows.width
    each = parts_of(size, WIDTH)
    for task in items(queue, rows.groups * each):
        group, first = task // each, task % each * WIDTH
        image, row = group * rows.images + first // rows.width, first % rows.width
        for lane in range(WIDTH):
            is_row = first + lane < size
            terms = row_terms(job, group, image, row, flat(faults)) if is_row else NO_TERMS
            put_terms(lanes, lane, terms)
            image, row = (image, row + 1) if row + 1 < rows.width else (image + 1, 0)
        fold(lanes, TERMS, flat(parts), task)


@ParallelKernel
def _row_gradient(
    queue: Queue, job: PairArgs | SetArgs, rows: Rows, upstream: Upstream, out: Gradients
) -> None:
    each = parts_of(rows.width, WIDTH)
    for task in items(queue, rows.groups * rows.images * each):
        image, first = task // each, task % each * WIDTH
        group = image // rows.images
        for row in range(first, min(first + WIDTH, rows.width)):
            put_row_gradient(job, group, image, row, upstream, out)


@Kernel
def _totals(job: Totals) -> None:
    lanes, totals = new_buffer(TERMS * WIDTH, np.float32), np.empty(TERMS, np.float32)
    for group in range(job.rows.groups):
        for lane in range(WIDTH):
            put_terms(lanes, lane, lane_terms(job, group, lane))
        fold(lanes, TERMS, flat(totals), 0)
        conclude(job, group, (totals[0], totals[1], totals[2], totals[3]))


# Losses on sigmoids. All of a run's logits are taken for negatives, and the few others mended.

# Where two more arrays follow a run's values. The gaps keep them out of each other's cache sets.
_SMALL, _TAIL, _SCRATCH = RUN + 80, 2 * RUN + 160, 3 * RUN + 160
_PIECE = 256  # logits


def class_sums(job: ClassArgs, parts: Array) -> None:
    _class_sums(job, parts, work=job.images * job.width * job.classes, types=ONE_VARIANT)


def class_gradient(job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
    """An image's elements of `out` follow each other, in the order of `job.by_class`."""
    _class_gradient(
        job, upstream, out, work=job.images * job.width * job.classes, types=ONE_VARIANT
    )


@allocator
def _load(job: ClassArgs, image: int, start: int, count: int, values: Array) -> None:
    ref, length = job.logits, rules.line_length(job)
    step = ref.row_step if job.by_class else ref.column_step
    line_step = ref.column_step if job.by_class else ref.row_step
    line, first, done = start // length, start % length, 0
    while done < count:
        size = count if line_step == length * step else min(length - first, count - done)
        address = ref.address + image * ref.image_step + line * line_step + first * step
        load_run(address, ref.kind, step, size, part(values, done))
        line, first, done = line + 1, 0, done + size


@helper
def _either(pair: tuple[Real, Real], is_slope: bool) -> Real:
    return pair[1] if is_slope else pair[0]


@helper
def _negatives(
    kind: int, rule: ClassRule, gamma: Real, values: Array, count: int, is_slope: bool
) -> None:
    for i in range(count):
        given = values[i], values[_SMALL + i], values[_TAIL + i]
        values[i] = _either(rules.negative_loss(*given, kind, rule, gamma), is_slope)


@helper
def _as_negatives(rule: ClassRule, values: Array, count: int, is_slope: bool) -> None:
    """In short loops, since a processor overlaps the rounds of a long one poorly."""
    for i in range(count):
        values[_SMALL + i] = rules.lesser_odds(values[i])
    for i in range(0 if is_slope and rule.kind == BCE else count):
        values[_TAIL + i] = log1p_of_fraction(values[_SMALL + i])
    if rule.kind == BCE:
        _negatives(BCE, rule, TWO, values, count, is_slope)
    elif rules.has_usual_gamma(rule):
        _negatives(FOCAL, rule, TWO, values, count, is_slope)
    else:
        _negatives(FOCAL, rule, rule.gamma, values, count, is_slope)


@helper
def _list_foreground(job: ClassArgs, image: int, listed: Array) -> None:
    """The image, the count, and then the priors whose label is not the background's."""
    count = 0
    for prior in range(job.width):
        listed[2 + count] = prior
        count += rules.label_at(job.targets, image, prior) != job.background
    listed[0], listed[1] = image, count


@helper
def _first_listed(listed: Array, prior: int) -> int:
    """The place of the first from `prior` on."""
    low, high = 2, 2 + listed[1]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if listed[middle] < prior else (low, middle)
    return low


@allocator
def _exact(job: ClassArgs, image: int, prior: int, column: int, is_slope: bool) -> Real:
    return _either(rules.logit_loss(job, image, prior, column), is_slope)


@allocator
def _mend(
    job: ClassArgs, listed: Array, start: int, count: int, values: Array, is_slope: bool
) -> None:
    image, length, stop = listed[0], rules.line_length(job), start + count
    lines = start // length, (stop - 1) // length + 1
    if job.by_class:
        for column in range(*lines):
            first = column * length
            for at in range(
                _first_listed(listed, start - first), _first_listed(listed, stop - first)
            ):
                prior = listed[at]
                if not rules.is_negative(job, rules.label_at(job.targets, image, prior), column):
                    values[first + prior - start] = _exact(job, image, prior, column, is_slope)
        return
    for at in range(_first_listed(listed, lines[0]), _first_listed(listed, lines[1])):
        prior = listed[at]
        first, label = prior * length, rules.label_at(job.targets, image, prior)
        for column in range(max(start - first, 0), min(stop - first, length)):
            if not rules.is_negative(job, label, column):
                exact = ZERO if label == job.ignore else _exact(job, image, prior, column, is_slope)
                values[first + column - start] = exact


@allocator
def _weigh(job: ClassArgs, start: int, count: int, values: Array) -> None:
    length = rules.line_length(job)
    line, first, done = start // length, start % length, 0
    while done < count:
        size, own = min(length - first, count - done), part(values, done)
        if job.by_class:
            weight = rules.class_weight(job, line)
            for i in range(size):
                own[i] = mul(own[i], weight)
        else:
            for i in range(size):
                own[i] = mul(own[i], rules.class_weight(job, first + i))
        line, first, done = line + 1, 0, done + size


@helper
def _compute(
    job: ClassArgs, listed: Array, image: int, start: int, count: int, values: Array, is_slope: bool
) -> None:
    """A run's losses or their slopes. `listed` is kept from the thread's last run."""
    if listed[0] != image:
        _list_foreground(job, image, listed)
    _load(job, image, start, count, values)
    # The next run comes from memory meanwhile, a few lines at a time.
    ref = job.logits
    step = ref.row_step if job.by_class else ref.column_step
    following = ref.address + image * ref.image_step + (start + count) * step
    for first in range(0, count, _PIECE):
        prefetch_run(following + first * step, step, _PIECE)
        _as_negatives(job.rule, part(values, first), min(_PIECE, count - first), is_slope)
    _mend(job, listed, start, count, values, is_slope)
    if job.weights.kind != KIND_ABSENT:
        _weigh(job, start, count, values)


@ParallelKernel
def _class_sums(queue: Queue, job: ClassArgs, parts: Floats) -> None:
    values, listed = new_buffer(_SCRATCH, np.float32), new_buffer(2 + job.width, np.int64)
    size, listed[0] = job.width * job.classes, -1
    runs = parts_of(size, RUN)
    for task in items(queue, job.images * runs):
        image, start = task // runs, task % runs * RUN
        count = min(RUN, size - start)
        _compute(job, listed, image, start, count, values, False)
        for i in range(count, RUN):
            values[i] = ZERO
        for lane in range(WIDTH):
            total = ZERO
            for nth in range(RUN // WIDTH):
                total += values[lane + nth * WIDTH]
            values[lane] = total
        fold(values, 1, flat(parts), task)


@ParallelKernel
def _class_gradient(queue: Queue, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
    values, listed = new_buffer(_SCRATCH, np.float32), new_buffer(2 + job.width, np.int64)
    size, listed[0] = job.width * job.classes, -1
    runs, step = parts_of(size, RUN), out.row_step if job.by_class else out.column_step
    for task in items(queue, job.images * runs):
        image, start = task // runs, task % runs * RUN
        count = min(RUN, size - start)
        _compute(job, listed, image, start, count, values, True)
        factor = factor_of(upstream, image // job.group_size, upstream.class_column)
        for i in range(count):
            values[i] = mul(values[i], factor)
        store_run(out.address + image * out.image_step + start * step, out.kind, count, values)


# YOLO's boxes and their terms. Decoding takes a run of points bin by bin, to vectorise.

_POINTS = 33 * LANES  # of a run. With a power of two, the bins would share their cache sets.


def _yolo_work(job: YoloArgs) -> int:
    return 4 * job.images * job.width * job.bins


def yolo_decode(job: YoloArgs, boxes: Array) -> None:
    _decode(job, boxes, work=_yolo_work(job), types=ONE_VARIANT)


def yolo_gradient(job: YoloArgs, rows: Rows, upstream: Upstream, out: Gradients) -> None:
    """As `row_gradient`, but it fills whole columns, whose points must follow each other."""
    _yolo_gradient(job, upstream, out.boxes, work=_yolo_work(job), types=ONE_VARIANT)


@helper
def _means(scratch: Array, bins: int, count: int, ref: StridedRef, following: int) -> None:
    """Leaves the softmaxes' means in place of the first bin's logits.

    Meanwhile it has the next run loaded, whose first bin lies at the address `following`.
    """
    stop = bins * _POINTS
    for first in range(0, count, LANES):
        highest = load_flat(scratch, first)
        for at in range(first + _POINTS, stop, _POINTS):
            highest = greater(load_flat(scratch, at), highest)
        for at in range(first, stop, _POINTS):
            store_flat(scratch, at, load_flat(scratch, at) - highest)
    for index in range(bins):
        logits = part(scratch, index * _POINTS)
        prefetch_run(following + index * ref.column_step, ref.row_step, _POINTS)
        for i in range(count):
            logits[i] = exp_of_negative(logits[i])
    for first in range(0, count, LANES):
        total = moment = spread(ZERO, scratch)
        for index in range(bins):
            share = load_flat(scratch, first + index * _POINTS)
            total, moment = total + share, moment + mul(share, yolo_rules.bin_value(index))
        store_flat(scratch, first, divide(moment, total))


@ParallelKernel
def _decode(queue: Queue, job: YoloArgs, boxes: Floats) -> None:
    scratch, ref = new_buffer(job.bins * _POINTS, np.float32), job.distances
    for task in items(queue, 4 * job.images):
        image, side = task >> 2, task & 3
        for first in range(0, job.width, _POINTS):
            count, start = min(_POINTS, job.width - first), row_offset(ref, image, first)
            start += ref.address + side * job.bins * ref.column_step
            for index in range(job.bins):
                address = start + index * ref.column_step
                logits = part(scratch, index * _POINTS)
                load_run(address, ref.kind, ref.row_step, count, logits)
            if job.bins > 1:
                _means(scratch, job.bins, count, ref, start + count * ref.row_step)
            out = part(boxes, task * job.width + first)
            for i in range(count):
                corner = yolo_rules.corner_of(job, first + i, side, scratch[i])
                out[i] = mul(corner, yolo_rules.stride_of(job, first + i))


@ParallelKernel
def _yolo_gradient(queue: Queue, job: YoloArgs, upstream: Upstream, out: StridedRef) -> None:
    blank, slope = new_buffer(job.width, np.float32), yolo_rules.background_slope(upstream)
    for point in range(job.width):
        blank[point] = slope
    for image in items(queue, job.images):
        for column in range(4 * job.bins):
            address = out.address + image * out.image_step + column * out.column_step
            store_run(address, out.kind, job.width, blank)
        for point in range(job.width):
            if label_at(job.targets, image, point) >= 0:
                yolo_rules.put_positive_gradient(job, image, point, upstream, out)


# SSD's hard negatives, and its gradient, which is 0 for all but a few priors.

_PRIORS = 2 * LANES  # of a run, which has to stay in the cache


def multibox_mine(job: MultiBoxArgs) -> None:
    _mine(job, work=job.chosen.size * job.predictions.classes, types=ONE_VARIANT)


def multibox_gradient(job: MultiBoxArgs, rows: Rows, upstream: Upstream, out: Gradients) -> None:
    """The logits' gradient is contiguous."""
    work = job.chosen.size * job.predictions.classes
    _multibox_gradient(job, rows, upstream, out, work=work, types=ONE_VARIANT)


class _Softmaxes(NamedTuple):
    """Scratch for a run of priors. The first three have an entry for each logit."""

    logits: Array
    gaps: Array  # from each prior's highest
    weights: Array
    totals: Array
    entropies: Array


@allocator
def _new_softmaxes(classes: int) -> _Softmaxes:
    size = _PRIORS * classes + LANES
    logits, gaps = new_buffer(size, np.float32), new_buffer(size, np.float32)
    totals, entropies = new_buffer(_PRIORS, np.int64), new_buffer(_PRIORS, np.float32)
    return _Softmaxes(logits, gaps, new_buffer(size, np.int32), totals, entropies)


@helper
def _background_entropies(job: MultiBoxArgs, address: int, count: int, run: _Softmaxes) -> None:
    """One long loop takes the weights of all `count` priors, since short ones overlap poorly."""
    ref, classes = job.predictions.scores, job.predictions.classes
    logits, gaps, weights, totals, entropies = run
    lines = 1 if ref.row_step == classes * ref.column_step else count
    for i in range(lines):
        line, length = part(logits, i * classes), count * classes // lines
        load_run(address + i * ref.row_step, ref.kind, ref.column_step, length, line)
    for i in range(count):
        prefetch_run(address + (count + i) * ref.row_step, ref.column_step, classes)
        start, stop, peaks = i * classes, (i + 1) * classes, spread(-INFINITY, logits)
        for at in range(start, stop, LANES):
            own = where_set(first_lanes(stop - at), load_flat(logits, at), -INFINITY)
            peaks = greater(own, peaks)
        peak = highest(peaks)
        for at in range(start, stop, LANES):  # The next prior overwrites what is too much.
            store_flat(gaps, at, load_flat(logits, at) - peak)
    for at in range(count * classes):
        weights[at] = softmax_weight(gaps[at])
    for i in range(count):
        total = 0
        for at in range(i * classes, (i + 1) * classes):
            total = add_weight(total, weights[at])
        totals[i], entropies[i] = total, gaps[i * classes + job.background]
    for i in range(count):
        entropies[i] = multibox.cross_entropy(entropies[i], totals[i])


@ParallelKernel
def _mine(queue: Queue, job: MultiBoxArgs) -> None:
    ref, run = job.predictions.scores, _new_softmaxes(job.predictions.classes)
    keys = new_buffer(job.width, np.int64)  # of the image's priors that are not ignored
    for image in items(queue, len(job.floors)):
        count = negatives = 0
        for first in range(0, job.width, _PRIORS):
            size = min(_PRIORS, job.width - first)
            _background_entropies(job, ref.address + row_offset(ref, image, first), size, run)
            for prior in range(first, first + size):
                key = multibox.first_key(job, image, prior, run.entropies[prior - first])
                keys[count] = flat(job.chosen)[image * job.width + prior] = key
                count, negatives = count + (key >= multibox.LEAST_KEY), negatives + (key >= 0)
        wanted = multibox.count_mined(job, count - negatives, negatives)
        flat(job.floors)[image] = keep_highest(keys, count, wanted) if wanted else BEFORE_ALL


@ParallelKernel
def _multibox_gradient(
    queue: Queue, job: MultiBoxArgs, rows: Rows, upstream: Upstream, out: Gradients
) -> None:
    each = parts_of(rows.width, WIDTH)
    for task in items(queue, rows.images * each):
        image, first = task // each, task % each * WIDTH
        stop, start = min(first + WIDTH, rows.width), row_offset(out.logits, image, first)
        for i in range((stop - first) * job.predictions.classes * out.logits.column_step // 2):
            store_int16(out.logits.address + start, 2 * i, 0)
        for prior in range(first, stop):
            multibox.put_prior_gradient(job, 0, image, prior, upstream, out)

"""Losses on sigmoids. All of a run's logits are taken for negatives, and the few others mended."""

import numpy as np

from ..._core.losses import classes as rules
from ..._core.losses.records import BCE, FOCAL, ClassArgs, ClassRule, Upstream
from ..._core.losses.sums import RUN, WIDTH, factor_of, parts_of
from ..._core.math.arithmetic import ZERO, mul
from ..._core.math.elementary import TWO, log1p_of_fraction
from ..._core.strided import KIND_ABSENT, StridedRef
from ..._core.types import Array, Real
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import allocator, helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .rows import ONE_VARIANT, fold
from .runs import load_run, prefetch_run, store_run

# Where two more arrays follow a run's values. The gaps keep them out of each other's cache sets.
_SMALL, _TAIL, _SCRATCH = RUN + 80, 2 * RUN + 160, 3 * RUN + 160
_PIECE = 256  # logits


def class_sums(job: ClassArgs, parts: Array) -> None:
    _sums(job, parts, work=job.images * job.width * job.classes, types=ONE_VARIANT)


def class_gradient(job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
    """An image's elements of `out` follow each other, in the order of `job.by_class`."""
    _gradient(job, upstream, out, work=job.images * job.width * job.classes, types=ONE_VARIANT)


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
def _sums(queue: Queue, job: ClassArgs, parts: Array) -> None:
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
def _gradient(queue: Queue, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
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

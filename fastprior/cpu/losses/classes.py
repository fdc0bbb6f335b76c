"""Losses on sigmoids. All of a run's logits are taken for negatives, and the few others mended."""

import numpy as np

from ..._core.losses import classes as rules
from ..._core.losses.records import BCE, FOCAL, ClassArgs, ClassRule, Upstream
from ..._core.losses.sums import RUN, WIDTH, factor_of, parts_of
from ..._core.math.arithmetic import ZERO, mul
from ..._core.math.elementary import TWO
from ..._core.strided import KIND_ABSENT, StridedRef
from ..._core.types import Array, Real
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import allocator, helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .runs import load_run, store_run
from .sums import ONE_VARIANT, fold

_SCAN = 64  # labels that are tested at once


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
def _as_negatives(rule: ClassRule, values: Array, count: int, is_slope: bool) -> None:
    if rule.kind == BCE:
        for i in range(count):
            values[i] = _either(rules.negative_loss(values[i], BCE, rule, TWO), is_slope)
    elif rules.has_usual_gamma(rule):
        for i in range(count):
            values[i] = _either(rules.negative_loss(values[i], FOCAL, rule, TWO), is_slope)
    else:
        for i in range(count):
            values[i] = _either(rules.negative_loss(values[i], FOCAL, rule, rule.gamma), is_slope)


@allocator
def _exact(job: ClassArgs, image: int, prior: int, column: int, is_slope: bool) -> Real:
    return _either(rules.logit_loss(job, image, prior, column), is_slope)


@helper
def _mend_class(
    job: ClassArgs, image: int, column: int, first: int, size: int, line: Array, is_slope: bool
) -> None:
    for start in range(0, size, _SCAN):
        stop, are_negative = min(start + _SCAN, size), True
        for i in range(start, stop):
            label = rules.label_at(job.targets, image, first + i)
            are_negative &= rules.is_negative(job, label, column)
        for i in range(stop if are_negative else start, stop):
            if not rules.is_negative(job, rules.label_at(job.targets, image, first + i), column):
                line[i] = _exact(job, image, first + i, column, is_slope)
    if job.weights.kind != KIND_ABSENT:
        weight = rules.class_weight(job, column)
        for i in range(size):
            line[i] = mul(line[i], weight)


@helper
def _mend_prior(
    job: ClassArgs, image: int, prior: int, first: int, size: int, line: Array, is_slope: bool
) -> None:
    label = rules.label_at(job.targets, image, prior)
    for i in range(0 if label == job.background else size):
        if not rules.is_negative(job, label, first + i):
            line[i] = (
                ZERO if label == job.ignore else _exact(job, image, prior, first + i, is_slope)
            )
    for i in range(0 if job.weights.kind == KIND_ABSENT else size):
        line[i] = mul(line[i], rules.class_weight(job, first + i))


@allocator
def _mend(
    job: ClassArgs, image: int, start: int, count: int, values: Array, is_slope: bool
) -> None:
    """It also applies the classes' weights."""
    length = rules.line_length(job)
    line, first, done = start // length, start % length, 0
    while done < count:
        size = min(length - first, count - done)
        if job.by_class:
            _mend_class(job, image, line, first, size, part(values, done), is_slope)
        else:
            _mend_prior(job, image, line, first, size, part(values, done), is_slope)
        line, first, done = line + 1, 0, done + size


@ParallelKernel
def _sums(queue: Queue, job: ClassArgs, parts: Array) -> None:
    values, size = new_buffer(RUN, np.float32), job.width * job.classes
    runs = parts_of(size, RUN)
    for task in items(queue, job.images * runs):
        image, start = task // runs, task % runs * RUN
        count = min(RUN, size - start)
        _load(job, image, start, count, values)
        _as_negatives(job.rule, values, count, False)
        _mend(job, image, start, count, values, False)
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
    values, size = new_buffer(RUN, np.float32), job.width * job.classes
    runs, step = parts_of(size, RUN), out.row_step if job.by_class else out.column_step
    for task in items(queue, job.images * runs):
        image, start = task // runs, task % runs * RUN
        count = min(RUN, size - start)
        _load(job, image, start, count, values)
        _as_negatives(job.rule, values, count, True)
        _mend(job, image, start, count, values, True)
        factor = factor_of(upstream, image // job.group_size, upstream.class_column)
        for i in range(count):
            values[i] = mul(values[i], factor)
        store_run(out.address + image * out.image_step + start * step, out.kind, count, values)

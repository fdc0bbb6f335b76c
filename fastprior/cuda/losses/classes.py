"""Losses on sigmoids. A block has a run of logits, and neighbouring threads read neighbours."""

import numpy as np

from ..._core.losses.classes import class_weight, line_length, logit_loss
from ..._core.losses.records import ClassArgs, Upstream
from ..._core.losses.sums import RUN, WIDTH, factor_of, parts_of
from ..._core.math.arithmetic import ZERO, mul
from ..._core.strided import StridedRef, put_real_in
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, split
from ..runtime.language import block_memory, device, kernel, quotient, steps
from ..runtime.launcher import Launcher
from .rows import fold


def class_sums(launcher: Launcher, job: ClassArgs, parts: Array) -> None:
    runs = parts_of(job.width * job.classes, RUN)
    launcher.launch(_sums, job.images * runs, job, runs, parts)


def class_gradient(launcher: Launcher, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None:
    runs = parts_of(job.width * job.classes, RUN)
    launcher.launch(_gradient, job.images * runs, job, runs, upstream, out)


@device
def _position(job: ClassArgs, index: int) -> tuple[int, int]:
    """The prior and the class of an image's n-th logit in memory."""
    line, nth = split(index, line_length(job))
    return (nth, line) if job.by_class else (line, nth)


@device
def _moved(job: ClassArgs, prior: int, column: int, by: tuple[int, int]) -> tuple[int, int]:
    """A carry in place of a division for each logit."""
    prior, column = prior + by[0], column + by[1]
    if job.by_class:
        return (prior - job.width, column + 1) if prior >= job.width else (prior, column)
    return (prior + 1, column - job.classes) if column >= job.classes else (prior, column)


@kernel(WIDTH, resident=6)
def _sums(job: ClassArgs, runs: int, parts: Array) -> None:
    lanes, step = block_memory(WIDTH, 1, np.float32), _position(job, WIDTH)
    for task in each_block(job.images * runs):
        image, run = split(task, runs)
        start, stop = run * RUN, min((run + 1) * RUN, job.width * job.classes)
        for lane in each_in_block(WIDTH):
            total, (prior, column) = ZERO, _position(job, start + lane)
            for _ in steps(start + lane, stop, WIDTH):
                total += mul(logit_loss(job, image, prior, column)[0], class_weight(job, column))
                prior, column = _moved(job, prior, column, step)
            lanes[lane] = total
        fold(lanes, 1, parts, task)


@kernel(WIDTH, resident=6)
def _gradient(job: ClassArgs, runs: int, upstream: Upstream, out: StridedRef) -> None:
    step = _position(job, WIDTH)
    for task in each_block(job.images * runs):
        image, run = split(task, runs)
        start, stop = run * RUN, min((run + 1) * RUN, job.width * job.classes)
        factor = factor_of(upstream, quotient(image, job.group_size), upstream.class_column)
        for lane in each_in_block(WIDTH):
            prior, column = _position(job, start + lane)
            for _ in steps(start + lane, stop, WIDTH):
                slope = mul(logit_loss(job, image, prior, column)[1], class_weight(job, column))
                put_real_in(out, image, prior, column, mul(slope, factor))
                prior, column = _moved(job, prior, column, step)

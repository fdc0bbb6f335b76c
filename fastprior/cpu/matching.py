"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

from typing import Any

import numpy as np

from .._core.arithmetic import ZERO
from .._core.matchers.atss import ATSS
from .._core.matchers.dynamic_k import DynamicK
from .._core.matchers.fcos import FCOS
from .._core.matchers.hungarian import Hungarian
from .._core.matchers.max_iou import MaxIoU
from .._core.matchers.records import NO_TARGETS, Job, Source, Truth, Writer
from .._core.matchers.task_aligned import TaskAligned
from .._core.matchers.truth import (
    is_present,
    is_valid,
    keep,
    row_at,
    row_count,
    score_sample,
    truth_layouts,
)
from .._core.matchers.writing import count_matches, write_matches, write_row
from .._core.records import BACKGROUND, NONE, Array
from .._core.score_range import SAMPLES
from .matchers import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned
from .matchers.images import fill, next_unlike
from .runtime.compile import helper
from .runtime.launch import Kernel, ParallelKernel
from .runtime.pool import Queue, items

_MATCHERS: dict[type, ParallelKernel] = {
    ATSS: atss.match_images,
    DynamicK: dynamic_k.match_images,
    FCOS: fcos.match_images,
    Hungarian: hungarian.match_images,
    MaxIoU: max_iou.match_images,
    TaskAligned: task_aligned.match_images,
}

_BOX_WORK = 3000  # what a box costs beside writing one value
_ONE_VARIANT = "the records' types never change"


def first_invalid(source: Source) -> tuple[int, int, int]:
    """The image of the first invalid box or NONE, its row there, and its row in the tables."""
    return _survey(source, types=_ONE_VARIANT)[2:]  # type: ignore[no-any-return]


def find_flaws(source: Source) -> tuple[bool, int]:
    _, tally, image, _, _ = _survey(source, types=_ONE_VARIANT)
    return image != NONE, tally


def run_matcher(source: Source, job: Job, rule: tuple[Any, ...]) -> Truth:
    slots = source.rows if source.joined else _survey(source, types=_ONE_VARIANT)[0]
    truth = Truth(*[np.empty(*layout) for layout in truth_layouts(slots, job.images)])
    _gather(source, truth, types=_ONE_VARIANT)
    values = 2 * job.images * job.width if job.images > 1 else 0
    work = values and values + slots * _BOX_WORK
    _MATCHERS[type(rule)](job, truth, rule, work=work, types=_ONE_VARIANT)
    if job.dense:
        _write_dense(job, truth, work=values, types=_ONE_VARIANT)
    return truth


def count_matched(job: Job) -> Array:
    """Sparse rows, on the host, for each image and each of its parts."""
    counts = np.empty((job.images, 1), np.int64)
    _count(job, counts, types=_ONE_VARIANT)
    return counts


def write_matched(job: Job, truth: Truth, starts: Array, priors: Array, out: Writer) -> None:
    """`starts` is the first row of each part that `count_matched` counted."""
    _write_sparse(job, truth, starts, priors, out, types=_ONE_VARIANT)


@Kernel
def _survey(source: Source) -> tuple[int, int, int, int, int]:
    """How many boxes are valid, the scores' tally, then what `first_invalid` returns."""
    valid, first, invalid, tally = 0, 0, (NONE, NONE, NONE), 0
    for nth in range(SAMPLES):
        tally += score_sample(source, nth)
    for image in range(source.images):
        count = row_count(source, image, first)
        for nth in range(count):
            if is_present(source, image, nth):
                if is_valid(source, *row_at(source, image, first + nth)):
                    valid += 1
                elif invalid[0] == NONE:
                    invalid = image, nth, first + nth
        first += count if source.joined else 0
    return valid, tally, invalid[0], invalid[1], invalid[2]


@Kernel
def _gather(source: Source, truth: Truth) -> None:
    slot, first = 0, 0
    for image in range(source.images):
        count, truth.starts[image] = row_count(source, image, first), slot
        for nth in range(count):
            # The room was counted earlier, and another thread may have changed the arrays since.
            if is_present(source, image, nth) and slot < len(truth.labels):
                box, label = row_at(source, image, first + nth)
                if is_valid(source, box, label):
                    keep(truth, slot, image, nth, box, label)
                    slot += 1
        truth.stops[image] = slot
        first += count if source.joined else 0


@helper
def _dense_image(job: Job, truth: Truth, image: int) -> None:
    out, base = job.out, image * job.width
    fill(out.labels, base, job.width, out.background)
    if out.coding != NO_TARGETS:
        fill(out.targets, 4 * base, 4 * job.width, ZERO)
    stop = base + job.width
    row = next_unlike(out.matched, base, stop, BACKGROUND)
    while row < stop:
        write_row(job, truth, image, row - base, out.matched[row], out, row)
        row = next_unlike(out.matched, row + 1, stop, BACKGROUND)


@ParallelKernel
def _write_dense(queue: Queue, job: Job, truth: Truth) -> None:
    for image in items(queue, job.images):
        _dense_image(job, truth, image)


@Kernel
def _count(job: Job, counts: Array) -> None:
    for image in range(job.images):
        counts[image, 0] = count_matches(job, image, 0, job.width)


@Kernel
def _write_sparse(job: Job, truth: Truth, starts: Array, priors: Array, out: Writer) -> None:
    for image in range(job.images):
        write_matches(job, truth, image, 0, job.width, priors, out, starts[image])

"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

from typing import Any

import numpy as np

from ..._core.assign.ground_truth import (
    angle_at,
    gt_layouts,
    is_present,
    is_valid,
    keep,
    row_at,
    row_count,
)
from ..._core.assign.matchers.atss import ATSS
from ..._core.assign.matchers.dynamic_k import DynamicK
from ..._core.assign.matchers.fcos import FCOS
from ..._core.assign.matchers.hungarian import Hungarian
from ..._core.assign.matchers.max_iou import MaxIoU
from ..._core.assign.matchers.task_aligned import TaskAligned
from ..._core.assign.records import NO_TARGETS, AssignArgs, AssignOutputs, GroundTruth, RawBatch
from ..._core.assign.writing import count_matches, write_matches, write_row
from ..._core.math.arithmetic import ZERO
from ..._core.types import BACKGROUND, Array, NumPyArray
from ..runtime.compile import helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, items
from .matchers import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned
from .matchers.images import fill, next_unlike
from .validate import count_valid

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


def matcher_gather(batch: RawBatch, layers: int = 1) -> GroundTruth:
    slots = batch.rows if batch.joined else count_valid(batch)
    layouts = gt_layouts(layers * slots, layers * batch.images)
    gt = GroundTruth(*[np.empty(*layout) for layout in layouts])
    _gather(batch, gt, types=_ONE_VARIANT)
    return gt


def matcher_run(batch: RawBatch, job: AssignArgs, rule: tuple[Any, ...]) -> GroundTruth:
    gt = matcher_gather(batch, job.images // max(batch.images, 1))
    values = 2 * job.images * job.width if job.images > 1 else 0
    work = values and values + len(gt.labels) * _BOX_WORK
    _MATCHERS[type(rule)](job, gt, rule, work=work, types=_ONE_VARIANT)
    if job.dense:
        _write_dense(job, gt, work=values, types=_ONE_VARIANT)
    return gt


def matcher_count(job: AssignArgs) -> NumPyArray:
    """Sparse rows, on the host, for each image and each of its parts."""
    counts = np.empty((job.images, 1), np.int64)
    _count(job, counts, types=_ONE_VARIANT)
    return counts


def matcher_write_sparse(
    job: AssignArgs, gt: GroundTruth, starts: Array, priors: Array, out: AssignOutputs
) -> None:
    """`starts` is the first row of each part that `matcher_count` counted."""
    _write_sparse(job, gt, starts, priors, out, types=_ONE_VARIANT)


@Kernel
def _gather(batch: RawBatch, gt: GroundTruth) -> None:
    slot, first = 0, 0
    for copy in range(len(gt.starts)):
        image = copy % batch.images
        first = first if image else 0
        count, gt.starts[copy] = row_count(batch, image, first), slot
        for nth in range(count):
            # The slots were counted earlier, and another thread may have changed the arrays since.
            if is_present(batch, image, nth) and slot < len(gt.labels):
                box, label = row_at(batch, image, first + nth)
                if is_valid(batch, box, label):
                    keep(gt, slot, copy, nth, box, label)
                    gt.angles[slot] = angle_at(batch, image, first + nth)
                    slot += 1
        gt.stops[copy] = slot
        first += count if batch.joined else 0


@helper
def _dense_image(job: AssignArgs, gt: GroundTruth, image: int) -> None:
    out, base = job.out, image * job.width
    fill(out.labels, base, job.width, out.background)
    if out.coding != NO_TARGETS:
        fill(out.targets, 4 * base, 4 * job.width, ZERO)
    stop = base + job.width
    row = next_unlike(out.matched, base, stop, BACKGROUND)
    while row < stop:
        write_row(job, gt, image, row - base, out.matched[row], out, row)
        row = next_unlike(out.matched, row + 1, stop, BACKGROUND)


@ParallelKernel
def _write_dense(queue: Queue, job: AssignArgs, gt: GroundTruth) -> None:
    for image in items(queue, job.images):
        _dense_image(job, gt, image)


@Kernel
def _count(job: AssignArgs, counts: Array) -> None:
    for image in range(job.images):
        counts[image, 0] = count_matches(job, image, 0, job.width)


@Kernel
def _write_sparse(
    job: AssignArgs, gt: GroundTruth, starts: Array, priors: Array, out: AssignOutputs
) -> None:
    for image in range(job.images):
        write_matches(job, gt, image, 0, job.width, priors, out, starts[image])

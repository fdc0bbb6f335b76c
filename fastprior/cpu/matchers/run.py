"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

import itertools
from typing import Any

import numpy as np

from ..._core import batch as steps
from ..._core.arithmetic import ZERO
from ..._core.batch import (
    NO_TARGETS,
    AssignArgs,
    AssignOutputs,
    GroundTruth,
    Predictions,
    RaggedRef,
    RawBatch,
    Validity,
)
from ..._core.faults import BAD_COUNTS, ROW_ERROR, SAMPLES, report
from ..._core.matchers.atss import ATSS
from ..._core.matchers.common import count_matches, write_matches, write_row
from ..._core.matchers.dynamic_k import DynamicK
from ..._core.matchers.fcos import FCOS
from ..._core.matchers.hungarian import Hungarian
from ..._core.matchers.max_iou import MaxIoU
from ..._core.matchers.task_aligned import TaskAligned
from ..._core.types import (
    BACKGROUND,
    Array,
    Int32s,
    Int64Rows,
    Int64s,
    NumPyArray,
    Single,
    record,
)
from ..runtime.buffers import flat
from ..runtime.compile import helper
from ..runtime.launch import ONE_VARIANT, Kernel, ParallelKernel
from ..runtime.pool import Queue, items
from . import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned
from .common import fill, next_unlike

_MATCHERS: dict[type, ParallelKernel] = {
    ATSS: atss.match_images,
    DynamicK: dynamic_k.match_images,
    FCOS: fcos.match_images,
    Hungarian: hungarian.match_images,
    MaxIoU: max_iou.match_images,
    TaskAligned: task_aligned.match_images,
}

_BOX_WORK = 3000  # what a box costs beside writing one value


def gather_boxes(
    batch: RawBatch, valid: Validity, faults: Array, job: AssignArgs | None, may_write: bool
) -> GroundTruth:
    layers, units, dtype = 1, valid.units, valid.zero.dtype
    if job and batch.images:
        layers, predictions = job.images // batch.images, job.predictions
        if job.width and (valid.scores or units == steps.AS_IN_THE_CALL):
            given = valid, predictions, job.priors, job.images, job.width, faults
            units = _check_predictions(*given, types=ONE_VARIANT)
    layouts = steps.gt_layouts(layers * batch.rows, layers * batch.images, dtype)
    gt: GroundTruth = record(GroundTruth, itertools.starmap(np.empty, layouts))
    used = _gather(batch, valid, units, gt, faults, types=dtype)
    # The matchers size their scratch by the labels, and padding needs none.
    return gt if used == layers * batch.rows else gt._replace(labels=gt.labels[:used])


def matcher_run(job: AssignArgs, gt: GroundTruth, rule: tuple[Any, ...]) -> None:
    values = 2 * job.images * job.width if job.images > 1 else 0
    work = values and values + len(gt.labels) * _BOX_WORK
    _MATCHERS[type(rule)](job, gt, rule, work=work, types=ONE_VARIANT)
    if job.dense:
        _write_dense(job, gt, work=values, types=ONE_VARIANT)


def matcher_count(job: AssignArgs) -> NumPyArray:
    """Sparse rows, on the host, for each image and each of its parts."""
    counts = np.empty((job.images, 1), np.int64)
    _count(job, counts, types=ONE_VARIANT)
    return counts


def matcher_write_sparse(
    job: AssignArgs, gt: GroundTruth, starts: Array, priors: Array, out: AssignOutputs
) -> None:
    """`starts` is the first row of each part that `matcher_count` counted."""
    _write_sparse(job, gt, starts, priors, out, types=ONE_VARIANT)


@Kernel
def _check_predictions(
    valid: Single[Validity],
    predictions: Predictions,
    priors: RaggedRef,
    images: int,
    width: int,
    faults: Int64s,
) -> int:
    """Returns the units that the boxes must have."""
    if valid.scores and predictions.classes:
        tally = 0
        for nth in range(SAMPLES):
            tally += steps.score_sample(predictions, images, width, nth)
        steps.check_scores(valid, tally, images * width * predictions.classes, faults)
        for image in range(images):
            steps.check_divergence(valid, predictions, width, image, faults)
    return steps.units_in(valid, predictions, priors)


@Kernel
def _gather(batch: RawBatch, valid: Validity, units: int, gt: GroundTruth, faults: Int64s) -> int:
    """Returns how many slots it has used. They have no gaps between them."""
    slots = GroundTruth(
        flat(gt.boxes),
        flat(gt.angles),
        flat(gt.labels),
        flat(gt.rows),
        flat(gt.images),
        flat(gt.starts),
        flat(gt.stops),
    )
    slot, first, miscounted = 0, 0, False
    for copy in range(len(gt.starts)):
        image, verdict = copy % batch.images, steps.UNDECIDED
        first = first if image else 0
        count, slots.starts[copy] = steps.row_count(batch, image, first), slot
        for nth in range(count):
            if steps.is_present(batch, image, nth):
                box, angle, label = steps.row_at(batch, valid, image, first + nth)
                if steps.is_kept(valid, box, angle, label, flat(faults), image, nth):
                    steps.keep(slots, slot, copy, nth, box, angle, label)
                    verdict = max(verdict, steps.units_verdict(box, valid.box_format, units))
                    slot += 1
        slots.stops[copy] = slot
        first += count if batch.joined else 0
        miscounted |= steps.is_miscounted(batch, image, count)
        if verdict == steps.WRONG_UNITS:
            steps.report_units(flat(faults), units, image)
    if miscounted or (batch.joined and first != batch.rows):
        report(flat(faults), ROW_ERROR, BAD_COUNTS, 0, 0)
    return slot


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
def _write_dense(queue: Queue, job: AssignArgs, gt: Single[GroundTruth]) -> None:
    for image in items(queue, job.images):
        _dense_image(job, gt, image)


@Kernel
def _count(job: AssignArgs, counts: Int64Rows) -> None:
    for image in range(job.images):
        counts[image, 0] = count_matches(job, image, 0, job.width)


@Kernel
def _write_sparse(
    job: AssignArgs, gt: Single[GroundTruth], starts: Int64s, priors: Int32s, out: AssignOutputs
) -> None:
    for image in range(job.images):
        write_matches(job, gt, image, 0, job.width, priors, out, starts[image])

"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

from collections.abc import Callable
from typing import Any

from ..._core import batch as truth
from ..._core.batch import (
    NO_LISTS,
    NO_PREDICTIONS,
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
from ..._core.matchers.common import count_matches, write_matches
from ..._core.matchers.dynamic_k import DynamicK
from ..._core.matchers.fcos import FCOS
from ..._core.matchers.hungarian import Hungarian
from ..._core.matchers.max_iou import MaxIoU
from ..._core.matchers.task_aligned import TaskAligned
from ..._core.types import BACKGROUND, INT32, INT64, NONE, Array, NumPyArray
from ..runtime.blocks import block_scan, each_block, each_in_block, each_in_grid, split
from ..runtime.driver import empty_view
from ..runtime.language import (
    any_in_block,
    block,
    block_size,
    device,
    grid_size,
    int64,
    kernel,
    quotient,
    steps,
    thread,
)
from ..runtime.launcher import Launcher, blocks_for
from . import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned

_MATCHERS: dict[type, Callable[[Launcher, AssignArgs, GroundTruth, Any], None]] = {
    ATSS: atss.match,
    DynamicK: dynamic_k.match,
    FCOS: fcos.match,
    Hungarian: hungarian.match,
    MaxIoU: max_iou.match,
    TaskAligned: task_aligned.match,
}
_PART = 4096  # priors whose sparse rows one block counts and writes
_NO_CLAIMS: tuple[Array, Array] = empty_view(INT32), empty_view(INT64)


def gather_boxes(
    launcher: Launcher,
    batch: RawBatch,
    valid: Validity,
    faults: Array,
    job: AssignArgs | None,
    may_write: bool,
) -> GroundTruth:
    """With `may_write` it also readies the job's outputs for its matcher, to save a launch."""
    images, predictions, priors = batch.images, NO_PREDICTIONS, NO_LISTS
    width, claims, size = 0, _NO_CLAIMS, 0
    if job:
        images, predictions, priors = job.images, job.predictions, job.priors
        width = job.width if valid.scores and predictions.classes else 0
        if may_write:
            claims, size = (job.out.matched, job.out.labels), images * job.width
    slots = batch.rows * images // max(batch.images, 1)
    gt = launcher.scratch_record(GroundTruth, truth.gt_layouts, slots, images, valid.zero.dtype)
    blocks = max(images, blocks_for(size, 1024)) if size else images
    inputs = batch, valid, predictions, priors, width
    launcher.launch(_gather, blocks, *inputs, gt, faults, claims, size)
    return gt


def matcher_run(
    launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: tuple[Any, ...]
) -> None:
    if job.images * job.width:
        _MATCHERS[type(rule)](launcher, job, gt, rule)


def matcher_count(launcher: Launcher, job: AssignArgs) -> NumPyArray:
    """Sparse rows, on the host, for each image and each of its parts."""
    counts = launcher.scratch((job.images, _parts(job)), INT64)
    launcher.launch(_count, counts.size, job, _parts(job), counts)
    return launcher.download(counts)


def matcher_write_sparse(
    launcher: Launcher,
    job: AssignArgs,
    gt: GroundTruth,
    starts: NumPyArray,
    priors: Array,
    out: AssignOutputs,
) -> None:
    """`starts` is the first row of each part that `matcher_count` counted."""
    arguments = job, gt, _parts(job), launcher.upload(starts), priors, out
    launcher.launch(_write_sparse, job.images * _parts(job), *arguments)


def _parts(job: AssignArgs) -> int:
    return max(blocks_for(job.width, _PART), 1)


@device
def _rows_of(batch: RawBatch, image: int) -> tuple[int, int, int]:
    """The rows of all earlier images, this one's first row in the arrays, and its count."""
    earlier = 0
    for other in each_in_block(image):
        earlier += truth.row_count(batch, other, 0)
    earlier = min(block_scan(earlier)[1], batch.rows)
    first = earlier if batch.joined else 0
    return earlier, first, truth.row_count(batch, image, first)


@device
def _check_predictions(
    valid: Validity, predictions: Predictions, images: int, width: int, faults: Array
) -> None:
    """A whole block calls it."""
    tally = 0
    for nth in each_in_block(SAMPLES):
        tally += truth.score_sample(predictions, images, width, nth)
    tally = block_scan(tally)[1]
    if thread() == 0:
        truth.check_scores(valid, tally, images * width * predictions.classes, faults)
    for image in each_in_block(images):
        truth.check_divergence(valid, predictions, width, image, faults)


@kernel()
def _gather(
    batch: RawBatch,
    valid: Validity,
    predictions: Predictions,
    priors: RaggedRef,
    width: int,
    gt: GroundTruth,
    faults: Array,
    claims: tuple[Array, Array],
    size: int,
) -> None:
    """A block takes an image. An image's slots start where they would if every row were valid.

    It checks `width` predictions for each image, and clears `size` of the matchers' claims.
    """
    for index in each_in_grid(size):
        claims[0][index], claims[1][index] = BACKGROUND, 0
    if width and block() == grid_size() - 1:  # The last block most often has no image.
        _check_predictions(valid, predictions, len(gt.starts), width, faults)
    for copy in each_block(len(gt.starts)):
        layer, image = split(copy, batch.images)
        start, first, count = _rows_of(batch, image)
        stop = start = start + layer * batch.rows
        units, verdict = truth.units_in(valid, predictions, priors), truth.UNDECIDED
        for chunk in steps(0, count, block_size()):
            nth = chunk + thread()
            box, angle, label = truth.row_at(batch, valid, image, first + min(nth, count - 1))
            is_kept = (
                nth < count
                and truth.is_present(batch, image, nth)
                and truth.is_kept(valid, box, angle, label, faults, image, nth)
            )
            before, total = block_scan(int64(is_kept))
            if is_kept:
                truth.keep(gt, stop + before, copy, nth, box, angle, label)
                verdict = max(verdict, truth.units_verdict(box, valid.box_format, units))
            stop += total
        is_last = image == batch.images - 1
        end = (layer + 1) * batch.rows if is_last else start + count
        for slot in steps(stop + thread(), end, block_size()):
            gt.images[slot] = NONE
        fits = any_in_block(verdict == truth.RIGHT_UNITS)
        if verdict == truth.WRONG_UNITS and not fits:
            truth.report_units(faults, units, image)
        if thread() == 0:
            gt.starts[copy], gt.stops[copy] = start, stop
            # A graph has a fixed number of rows, so where rows may be skipped some may be spare.
            has_spare_rows = is_last and batch.joined and first + count != batch.rows
            if truth.is_miscounted(batch, image, count) or (has_spare_rows and not valid.skips):
                report(faults, ROW_ERROR, BAD_COUNTS, 0, 0)


@device
def _share(part: int) -> tuple[int, int]:
    """This thread's priors. They are neighbours, so that its rows are too."""
    start, stop = thread() * _PART, (thread() + 1) * _PART
    return part * _PART + quotient(start, block_size()), part * _PART + quotient(stop, block_size())


@kernel()
def _count(job: AssignArgs, parts: int, counts: Array) -> None:
    for task in each_block(job.images * parts):
        image, part = split(task, parts)
        start, stop = _share(part)
        total = block_scan(count_matches(job, image, start, stop))[1]
        if thread() == 0:
            counts[task] = total


@kernel()
def _write_sparse(
    job: AssignArgs, gt: GroundTruth, parts: int, starts: Array, priors: Array, out: AssignOutputs
) -> None:
    for task in each_block(job.images * parts):
        image, part = split(task, parts)
        start, stop = _share(part)
        row = starts[task] + block_scan(count_matches(job, image, start, stop))[0]
        write_matches(job, gt, image, start, stop, priors, out, row)

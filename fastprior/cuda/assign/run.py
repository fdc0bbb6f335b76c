"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

from collections.abc import Callable
from typing import Any

from ..._core.assign.ground_truth import angle_at, gt_layouts, is_present, is_valid, keep, row_at
from ..._core.assign.matchers.atss import ATSS
from ..._core.assign.matchers.dynamic_k import DynamicK
from ..._core.assign.matchers.fcos import FCOS
from ..._core.assign.matchers.hungarian import Hungarian
from ..._core.assign.matchers.max_iou import MaxIoU
from ..._core.assign.matchers.task_aligned import TaskAligned
from ..._core.assign.records import AssignArgs, AssignOutputs, GroundTruth, RawBatch
from ..._core.assign.writing import count_matches, write_matches
from ..._core.math.arithmetic import ZERO
from ..._core.types import BACKGROUND, INT64, NONE, Array, NumPyArray
from ..runtime.blocks import block_scan, each_block, each_in_grid, split
from ..runtime.language import block_size, device, int64, kernel, quotient, steps, thread
from ..runtime.launcher import Launcher, blocks_for
from .matchers import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned
from .validate import rows_of

_MATCHERS: dict[type, Callable[[Launcher, AssignArgs, GroundTruth, Any], None]] = {
    ATSS: atss.match,
    DynamicK: dynamic_k.match,
    FCOS: fcos.match,
    Hungarian: hungarian.match,
    MaxIoU: max_iou.match,
    TaskAligned: task_aligned.match,
}
_PART = 4096  # priors whose sparse rows one block counts and writes


def _gt_scratch(launcher: Launcher, batch: RawBatch, layers: int) -> GroundTruth:
    layouts = gt_layouts(layers * batch.rows, layers * batch.images)
    return GroundTruth(*[launcher.scratch(*layout) for layout in layouts])


def matcher_gather(launcher: Launcher, batch: RawBatch) -> GroundTruth:
    gt = _gt_scratch(launcher, batch, 1)
    launcher.launch(_gather, batch.images, batch, gt, gt.rows, gt.labels, 0)  # Nothing to clear.
    return gt


def matcher_run(
    launcher: Launcher, batch: RawBatch, job: AssignArgs, rule: tuple[Any, ...]
) -> GroundTruth:
    gt = _gt_scratch(launcher, batch, job.images // max(batch.images, 1))
    if size := job.images * job.width:
        blocks = max(job.images, blocks_for(size, 1024))
        launcher.launch(_gather, blocks, batch, gt, job.out.matched, job.out.labels, size)
        _MATCHERS[type(rule)](launcher, job, gt, rule)
    return gt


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


@kernel()
def _gather(batch: RawBatch, gt: GroundTruth, takers: Array, state: Array, size: int) -> None:
    """It also clears the outputs that the matchers keep their claims in."""
    for index in each_in_grid(size):
        takers[index], state[index] = BACKGROUND, 0
    for copy in each_block(len(gt.starts)):
        layer, image = split(copy, batch.images)
        start, first, count = rows_of(batch, image)
        stop = start = start + layer * batch.rows
        for chunk in steps(0, count, block_size()):
            nth, box, label = chunk + thread(), (ZERO, ZERO, ZERO, ZERO), int64(NONE)
            if nth < count and is_present(batch, image, nth):
                box, label = row_at(batch, image, first + nth)
            valid = is_valid(batch, box, label)
            before, total = block_scan(int64(valid))
            if valid:
                keep(gt, stop + before, copy, nth, box, label)
                gt.angles[stop + before] = angle_at(batch, image, first + nth)
            stop += total
        end = (layer + 1) * batch.rows if image == batch.images - 1 else start + count
        for slot in steps(stop + thread(), end, block_size()):
            gt.images[slot] = NONE
        if thread() == 0:
            gt.starts[copy], gt.stops[copy] = start, stop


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

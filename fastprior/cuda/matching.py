"""The shared call: gather the valid boxes, run a rule's matcher, write dense or sparse targets."""

from collections.abc import Callable
from typing import Any

from .._core.arithmetic import ZERO
from .._core.matchers.atss import ATSS
from .._core.matchers.dynamic_k import DynamicK
from .._core.matchers.fcos import FCOS
from .._core.matchers.hungarian import Hungarian
from .._core.matchers.max_iou import MaxIoU
from .._core.matchers.records import Job, Source, Truth, Writer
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
from .._core.matchers.writing import count_matches, write_matches
from .._core.records import BACKGROUND, INT32, INT64, NONE, Array
from .._core.score_range import SAMPLES
from .._core.tables import ABSENT, whole_in
from .matchers import atss, dynamic_k, fcos, hungarian, max_iou, task_aligned
from .runtime.blocks import block_scan, each_block, each_in_block, each_in_grid, split
from .runtime.language import (
    atomic_add,
    atomic_max,
    block_size,
    device,
    int64,
    kernel,
    quotient,
    steps,
    thread,
)
from .runtime.launcher import Launcher, blocks_for

_MATCHERS: dict[type, Callable[[Launcher, Job, Truth, Any], None]] = {
    ATSS: atss.match,
    DynamicK: dynamic_k.match,
    FCOS: fcos.match,
    Hungarian: hungarian.match,
    MaxIoU: max_iou.match,
    TaskAligned: task_aligned.match,
}
_PART = 4096  # priors whose sparse rows one block counts and writes


def find_flaws(launcher: Launcher, source: Source) -> tuple[bool, int]:
    """Whether a box is invalid or the counts do not fit the rows; the scores' tally. It waits."""
    if not source.images:
        return source.rows > 0, 0
    verdict = launcher.zeros((2,), INT32)
    launcher.launch(_survey, source.images, source, verdict)
    is_flawed, tally = launcher.download(verdict).tolist()
    return bool(is_flawed), tally


def run_matcher(launcher: Launcher, source: Source, job: Job, rule: tuple[Any, ...]) -> Truth:
    truth = Truth(*[launcher.scratch(*layout) for layout in truth_layouts(source.rows, job.images)])
    if size := job.images * job.width:
        blocks = max(job.images, blocks_for(size, 1024))
        launcher.launch(_gather, blocks, source, truth, job.out.matched, job.out.labels, size)
        _MATCHERS[type(rule)](launcher, job, truth, rule)
    return truth


def count_matched(launcher: Launcher, job: Job) -> Array:
    """Sparse rows, on the host, for each image and each of its parts."""
    counts = launcher.scratch((job.images, _parts(job)), INT64)
    launcher.launch(_count, counts.size, job, _parts(job), counts)
    return launcher.download(counts)


def write_matched(
    launcher: Launcher, job: Job, truth: Truth, starts: Array, priors: Array, out: Writer
) -> None:
    """`starts` is the first row of each part that `count_matched` counted."""
    arguments = job, truth, _parts(job), launcher.upload(starts), priors, out
    launcher.launch(_write_sparse, job.images * _parts(job), *arguments)


def _parts(job: Job) -> int:
    return max(blocks_for(job.width, _PART), 1)


@device
def _rows_of(source: Source, image: int) -> tuple[int, int, int]:
    """The rows of all earlier images, this one's first row in the tables, and its count."""
    earlier = 0
    for other in each_in_block(image):
        earlier += row_count(source, other, 0)
    earlier = min(block_scan(earlier)[1], source.rows)
    first = earlier if source.joined else 0
    return earlier, first, row_count(source, image, first)


@kernel()
def _survey(source: Source, verdict: Array) -> None:
    for nth in each_in_grid(SAMPLES):
        atomic_add(verdict, 1, score_sample(source, nth))
    for image in each_block(source.images):
        _, first, count = _rows_of(source, image)
        flawed = source.joined and image == source.images - 1 and first + count != source.rows
        flawed |= source.counts.kind != ABSENT and whole_in(source.counts, 0, image) != count
        for nth in each_in_block(count):
            if is_present(source, image, nth):
                box, label = row_at(source, image, first + nth)
                flawed |= not is_valid(source, box, label)
        if flawed:
            atomic_max(verdict, 0, 1)


@kernel()
def _gather(source: Source, truth: Truth, takers: Array, claims: Array, size: int) -> None:
    """It also clears the outputs that the matchers keep their claims in."""
    for index in each_in_grid(size):
        takers[index], claims[index] = BACKGROUND, 0
    for image in each_block(source.images):
        start, first, count = _rows_of(source, image)
        stop = start
        for chunk in steps(0, count, block_size()):
            nth, box, label = chunk + thread(), (ZERO, ZERO, ZERO, ZERO), int64(NONE)
            if nth < count and is_present(source, image, nth):
                box, label = row_at(source, image, first + nth)
            valid = is_valid(source, box, label)
            before, total = block_scan(int64(valid))
            if valid:
                keep(truth, stop + before, image, nth, box, label)
            stop += total
        end = source.rows if image == source.images - 1 else start + count
        for slot in steps(stop + thread(), end, block_size()):
            truth.images[slot] = NONE
        if thread() == 0:
            truth.starts[image], truth.stops[image] = start, stop


@device
def _share(part: int) -> tuple[int, int]:
    """This thread's priors. They are neighbours, so that its rows are too."""
    start, stop = thread() * _PART, (thread() + 1) * _PART
    return part * _PART + quotient(start, block_size()), part * _PART + quotient(stop, block_size())


@kernel()
def _count(job: Job, parts: int, counts: Array) -> None:
    for task in each_block(job.images * parts):
        image, part = split(task, parts)
        start, stop = _share(part)
        total = block_scan(count_matches(job, image, start, stop))[1]
        if thread() == 0:
            counts[task] = total


@kernel()
def _write_sparse(
    job: Job, truth: Truth, parts: int, starts: Array, priors: Array, out: Writer
) -> None:
    for task in each_block(job.images * parts):
        image, part = split(task, parts)
        start, stop = _share(part)
        row = starts[task] + block_scan(count_matches(job, image, start, stop))[0]
        write_matches(job, truth, image, start, stop, priors, out, row)

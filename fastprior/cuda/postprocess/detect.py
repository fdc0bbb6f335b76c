"""Detections: a block for each class of each image does NMS, and the survivors are merged.

Most candidates never reach the best `max_detections`. So a histogram of the scores gives each image
a cut that leaves a few times as many, and only an image that keeps too few of those takes a second
pass over the rest. The cut decides how much work is done, never a result.
"""

from typing import NamedTuple

import numpy as np

from ..._core.boxes.coding import Decoding, clipped_box
from ..._core.boxes.geometry import NO_OFFSET, area, has_nan, iou
from ..._core.math.sort_keys import wins
from ..._core.postprocess.detect import DetectArgs, DetectionRows, Picks
from ..._core.types import INT32, NONE, Array, Box, Real
from ..runtime.blocks import (
    each_block,
    each_in_block,
    each_in_warp,
    lane,
    split,
    warp,
    warp_sum,
    warps,
    write_four,
)
from ..runtime.language import (
    atomic_add,
    barrier,
    block_memory,
    block_size,
    device,
    int32,
    kernel,
    load_four,
    steps,
    store_four,
    thread,
)
from ..runtime.launcher import Launcher
from ..select.sort import Ranking, sort_in_block
from .decode import deltas_at, value_at
from .screening import Candidates, collect, is_in_pass, new_candidates, wants_pass

_THREADS = 128
_ROUND = 256  # candidates of a class that are sorted and decoded at a time
_POOL = 2 * _ROUND


class _Kept(NamedTuple):
    """A task is one class of one image, and has `capacity` rows, best first."""

    capacity: int
    counts: Array  # for each task
    seen: Array  # for each task, how many of its top_k have been met
    scores: Array
    prior: Array
    boxes: Array


def detect_pick(launcher: Launcher, coding: Decoding, job: DetectArgs, picks: Picks) -> None:
    images, most = picks.prior.shape
    tasks, capacity = images * job.classes, min(most, job.top_k)
    kept = _Kept(
        capacity,
        launcher.scratch((tasks,), INT32),
        launcher.scratch((tasks,), INT32),
        launcher.scratch((tasks * capacity,), job.scores.values.dtype),
        launcher.scratch((tasks * capacity,), INT32),
        launcher.scratch((tasks * capacity, 4), coding.priors.dtype),
    )
    candidates = new_candidates(launcher, job, images, len(coding.priors), most)
    for is_second in (False, True):
        collect(launcher, job, candidates, is_second)
        launcher.launch(_suppress, tasks, coding, job, candidates, is_second, kept)
    launcher.launch(_merge, tasks, job.classes, most, kept, picks)


def detect_write(
    launcher: Launcher,
    coding: Decoding,
    job: DetectArgs,
    picks: Picks,
    offsets: Array,
    out: DetectionRows,
) -> None:
    launcher.launch(_write_detections, len(picks.counts), coding, job, picks, offsets, out)


@device
def _box(coding: Decoding, job: DetectArgs, image: int, prior: int) -> Box:
    return clipped_box(coding, job.limits, image, prior, deltas_at(job.deltas, image, prior))


@device
def _suppresses(job: DetectArgs, better: Box, box: Box) -> bool:
    return bool(iou(better, area(better, NO_OFFSET), box, area(box, NO_OFFSET)) >= job.least_iou)


@device
def _select(
    job: DetectArgs,
    candidates: Candidates,
    task: int,
    is_second: bool,
    after: tuple[Real, int],
    pool: Ranking,
) -> int:
    """Put in order the best _ROUND candidates that come after a given one, if there is one."""
    filled = block_memory(1, 1, np.int32)
    image, label = split(task, job.classes)
    # A class with more candidates than its list holds is read from the scores again.
    is_listed = candidates.counts[task] <= candidates.capacity
    size = candidates.counts[task] if is_listed else candidates.priors
    floor, floor_id, count = job.least_score, candidates.priors, 0
    if thread() == 0:
        filled[0] = 0
    for start in steps(0, size, _ROUND):
        barrier()
        for i in steps(start + thread(), min(start + _ROUND, size), block_size()):
            prior = candidates.lists[task, i] if is_listed else i
            score = value_at(job.scores, image, prior, label)
            is_new = after[1] == NONE or wins(after[0], after[1], score, prior, False)
            is_wanted = is_new and is_in_pass(candidates, image, score, is_second)
            if is_wanted and wins(score, prior, floor, floor_id, False):
                slot = atomic_add(filled, 0, 1)
                pool.scores[slot], pool.ids[slot] = score, prior
        barrier()
        count = filled[0]
        if count > _ROUND or start + _ROUND >= size:
            sort_in_block(pool, count)
        if count > _ROUND:
            count, floor, floor_id = _ROUND, pool.scores[_ROUND - 1], pool.ids[_ROUND - 1]
            if thread() == 0:
                filled[0] = _ROUND
    return count


@device
def _keep_best(
    coding: Decoding, job: DetectArgs, task: int, pool: Ranking, count: int, kept: _Kept, found: int
) -> int:
    """NMS of the pool, after the `found` boxes that the task has. Returns how many it then has."""
    boxes, is_alive = block_memory(_ROUND, 4, kept.boxes), block_memory(_ROUND, 1, np.int32)
    first = task * kept.capacity
    for i in each_in_block(count):
        box = _box(coding, job, split(task, job.classes)[0], pool.ids[i])
        alive, row = not has_nan(box), first
        while alive and row < first + found:
            alive, row = not _suppresses(job, load_four(kept.boxes, row), box), row + 1
        store_four(boxes, i, box)
        is_alive[i] = alive
    barrier()
    for i in steps(0, count, 1):
        if is_alive[i] and found < kept.capacity:
            box = load_four(boxes, i)
            if thread() == 0:
                kept.scores[first + found], kept.prior[first + found] = pool.scores[i], pool.ids[i]
                store_four(kept.boxes, first + found, box)
            found += 1
            for later in steps(i + 1 + thread(), count, block_size()):
                if is_alive[later] and _suppresses(job, box, load_four(boxes, later)):
                    is_alive[later] = False
            barrier()
    return found


@kernel(_THREADS)
def _suppress(
    coding: Decoding, job: DetectArgs, candidates: Candidates, is_second: bool, kept: _Kept
) -> None:
    pool = Ranking(block_memory(_POOL, 1, kept.scores), block_memory(_POOL, 1, np.int32))
    for task in each_block(len(kept.counts)):
        image = split(task, job.classes)[0]
        if not wants_pass(candidates, image, is_second):
            continue
        found, seen = (kept.counts[task], kept.seen[task]) if is_second else (int32(0), int32(0))
        count, after_score, after_id = (
            _ROUND if candidates.counts[task] else 0,
            job.least_score,
            NONE,
        )
        while count == _ROUND and found < kept.capacity and seen < job.top_k:
            count = _select(job, candidates, task, is_second, (after_score, after_id), pool)
            if count:
                after_score, after_id = pool.scores[count - 1], pool.ids[count - 1]
            count = min(count, job.top_k - seen)
            found, seen = _keep_best(coding, job, task, pool, count, kept, found), seen + count
        barrier()
        if thread() == 0:
            kept.counts[task], kept.seen[task], candidates.counts[task] = found, seen, 0
            if not is_second:
                atomic_add(candidates.kept, image, found)


@device
def _count_before(kept: _Kept, task: int, score: Real, wins_ties: bool) -> int:
    low = first = task * kept.capacity
    high = first + kept.counts[task]
    while low < high:
        middle = (low + high) >> 1
        if kept.scores[middle] > score or (wins_ties and kept.scores[middle] == score):
            low = middle + 1
        else:
            high = middle
    return low - first


@kernel(_THREADS)
def _merge(classes: int, most: int, kept: _Kept, picks: Picks) -> None:
    """A warp finds a kept box's place in its image: the sum of its places in every class."""
    for task in each_block(len(kept.counts)):
        image, label = split(task, classes)
        if label == 0 and warp() == 0:
            total = 0
            for other in each_in_warp(classes):
                total += kept.counts[task + other]
            total = warp_sum(total)
            if lane() == 0:
                picks.counts[image] = min(total, most)
        for i in steps(warp(), kept.counts[task], warps()):
            score, position = kept.scores[task * kept.capacity + i], 0
            for other in each_in_warp(classes):
                if other != label:
                    position += _count_before(kept, task - label + other, score, other < label)
            position = warp_sum(position) + i
            if position >= most:
                break
            if lane() == 0:
                picks.labels[image, position] = label
                picks.prior[image, position] = kept.prior[task * kept.capacity + i]


@kernel()
def _write_detections(
    coding: Decoding, job: DetectArgs, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    for image in each_block(len(picks.counts)):
        for i in each_in_block(picks.counts[image]):
            label, prior, row = picks.labels[image, i], picks.prior[image, i], offsets[image] + i
            write_four(out.boxes, row, _box(coding, job, image, prior))
            out.scores[row] = value_at(job.scores, image, prior, label)
            out.labels[row], out.prior[row] = label, prior

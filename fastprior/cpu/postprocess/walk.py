"""A Postprocessor's detections: each image's candidates, best first, until enough are kept.

Each round gathers the next candidates, sorts them and runs greedy NMS on them. It reads only the
priors whose best score can still reach the round, so most are never read again, sorted or decoded.
An image that keeps very many boxes goes to `crowds.py`.
"""

from typing import NamedTuple

import numpy as np

from ..._core.math.arithmetic import ONE, ZERO, greater, mul
from ..._core.math.elementary import INFINITY, exp
from ..._core.postprocess.decode import (
    SUMS_BEFORE_POINTS,
    add_to_row,
    candidate_from,
    has_finite_extras,
    plain_numbers,
    start_row,
    write_result,
)
from ..._core.postprocess.records import (
    BOX,
    SCORES,
    BestScores,
    Found,
    PostprocessArgs,
    Results,
    field,
    level_of,
)
from ..._core.postprocess.scores import (
    BEFORE_ALL,
    count_quotas,
    group_of,
    last_key,
    prior_and_column,
    quota_of,
    softmax_best,
)
from ..._core.postprocess.signature import SAMPLES, sample_signature
from ..._core.strided import StridedRef, real_in
from ..._core.types import FLOAT32, INT32, INT64, LANES, NONE, Array, Box
from ..._util.memory import check_memory
from ..nms.kept import Kept, keep, new_kept, suppressor
from ..runtime.buffers import flat, new_buffer
from ..runtime.compile import allocator, helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, items, ranges
from ..runtime.simd import ALL_LANES
from ..select.sort import Sorter, new_sorter, sort_items
from .best_scores import find_best_scores, new_running
from .crowds import suppress_crowds
from .gather import Gathering, next_candidates

_LEAST_ROUND, _LARGEST_ROUND = 1024, 8192
# With so many kept, and room for so many, an index is quicker than to meet every kept box.
_MOST_KEPT, _CROWD = 1024, 4096
_CROWD_BYTES = 200  # for each candidate
_EVERY_IMAGE = np.empty(0, INT64)
_LEAST_PART = 4096  # priors: the prefetcher needs long runs of each class
_WALK_WORK = 50_000  # of one image


class _Scratch(NamedTuple):
    sorter: Sorter
    kept: Kept
    rows: Array  # for each slot of `kept`, its row of the Found
    quotas: int
    weights: Array  # of a box's bins
    gathering: Gathering


def postprocess_find(job: PostprocessArgs) -> Found:
    images, head = job.images, job.head
    # Objectness spares reading most scores, but itself may take a cache line for each prior.
    reads = head.priors * (min(head.classes, LANES) if head.has_objectness else head.classes)
    best_scores = BestScores(
        np.empty(images * head.priors + LANES, FLOAT32), np.empty(images * head.priors, INT32)
    )
    scan = _find_softmax_scores if job.selection.softmax_columns else _find_best_scores
    scan(job, best_scores, work=images * reads // 4, types=PostprocessArgs)
    found = _walk_all(job, best_scores, _EVERY_IMAGE)
    if job.suppression.most > _CROWD and NONE in np.asarray(found.counts).tolist():
        most = job.suppression.candidates
        listing = job.suppression._replace(is_greedy=False, weighted=False, most=most)
        check_memory(most, _CROWD_BYTES, "candidates in an image")
        listed = _walk_all(job._replace(suppression=listing), best_scores, found.counts)
        suppress_crowds(job, listed, found)
    return found


def _walk_all(job: PostprocessArgs, best_scores: BestScores, counts: Array) -> Found:
    """Given earlier `counts`, only the images that have NONE there."""
    images, rows = job.images, job.images * job.suppression.most
    sums = np.empty((rows, SUMS_BEFORE_POINTS + job.head.coordinates), FLOAT32)
    found = Found(np.empty(2 * images, INT64), np.empty(rows, INT64), sums)
    work = (images > 1) * images * _WALK_WORK
    _walk_images(
        job, best_scores, count_quotas(job), counts, found, work=work, types=PostprocessArgs
    )
    return found


def postprocess_write(job: PostprocessArgs, found: Found, out: Results) -> None:
    _write_results(job, found, out, types=PostprocessArgs)


@helper
def _mean_bins(ref: StridedRef, image: int, prior: int, bins: int, weights: Array) -> Box:
    """As `decode.py` finds them, but with all the exponentials in one loop, which vectorises."""
    flaws = ZERO
    for side in range(4):
        maximum = -INFINITY
        for i in range(side * bins, (side + 1) * bins):
            weights[i] = raw = real_in(ref, image, prior, i)
            maximum, flaws = greater(raw, maximum), flaws + (raw - raw)
        for i in range(side * bins, (side + 1) * bins):
            weights[i] -= maximum
    for i in range(4 * bins):
        weights[i] = exp(weights[i])
    a = b = c = d = ZERO
    for side in range(4):
        total = moment = position = ZERO
        for i in range(side * bins, (side + 1) * bins):
            weight = weights[i]
            total, moment, position = total + weight, moment + mul(weight, position), position + ONE
        a, b, c, d = b, c, d, moment / total + flaws
    return a, b, c, d


@helper
def _walk(
    job: PostprocessArgs, best_scores: BestScores, image: int, scratch: _Scratch, found: Found
) -> tuple[int, int]:
    """The number of detections or NONE for a crowd, and the best candidate's key or NONE."""
    rule, sorter, kept, seen = job.suppression, scratch.sorter, scratch.kept, scratch.gathering.seen
    for i in range(scratch.quotas):
        seen[i], kept.last_slot[i] = 0, NONE
    total, blocks, after, best = 0, 0, BEFORE_ALL, NONE
    wanted = min(max(4 * rule.most, _LEAST_ROUND), _LARGEST_ROUND)
    while after > last_key(job):
        count, floor = next_candidates(job, best_scores, image, after, wanted, scratch.gathering)
        for i in range(count):
            sorter.items[i] = i
        sort_items(sorter, count)
        for i in range(count):
            key = sorter.keys[sorter.items[count - 1 - i]]
            best, (prior, column) = max(best, key), prior_and_column(job, key)
            level, group = level_of(job, prior), group_of(job, image, prior, column)
            seen[quota_of(job, level, column)] += 1
            if seen[quota_of(job, level, column)] > job.selection.top_k:
                continue
            ref, bins = field(job, level, BOX), job.coding.bins
            if bins == 1:
                numbers = plain_numbers(job, ref, image, prior)
            else:
                numbers = _mean_bins(ref, image, prior, bins, scratch.weights)
            box, compared, is_sound = candidate_from(job, image, level, prior, group, numbers)
            if not is_sound:
                continue
            slot = NONE
            if rule.is_greedy:
                slot = suppressor(kept, group, compared, rule.least_iou, rule.weighted)
            is_used = total < rule.most if slot == NONE else rule.weighted
            if not (is_used and has_finite_extras(job, image, level, prior)):
                continue
            if slot == NONE:
                if total == _MOST_KEPT and rule.is_greedy and rule.most > _CROWD:
                    return NONE, best
                blocks = keep(kept, group, compared, blocks)
                slot = kept.last_slot[group]
                scratch.rows[slot], total = image * rule.most + total, total + 1
                start_row(found, scratch.rows[slot], key)
            add_to_row(job, found, scratch.rows[slot], image, key, box)
            if total == rule.most and not rule.weighted:
                return total, best
        after, wanted = floor, min(2 * wanted, _LARGEST_ROUND)
    return total, best


@allocator
def _new_scratch(job: PostprocessArgs, quotas: int) -> _Scratch:
    sorter = new_sorter(2 * _LARGEST_ROUND)
    kept = new_kept(job.suppression.most, quotas, job.priors)  # No fewer than the classes.
    rows, seen = new_buffer(kept.slots, np.int64), new_buffer(quotas, np.int64)
    weights, all_lanes = new_buffer(4 * job.coding.bins, np.float32), new_buffer(1, np.int32)
    all_lanes[0] = ALL_LANES
    return _Scratch(sorter, kept, rows, quotas, weights, Gathering(sorter.keys, seen, all_lanes))


@ParallelKernel
def _find_best_scores(queue: Queue, job: PostprocessArgs, best_scores: BestScores) -> None:
    running, out = new_running(), BestScores(flat(best_scores.scores), flat(best_scores.classes))
    total = job.images * job.head.priors
    parts = max(total // _LEAST_PART // queue.threads, 1) * queue.threads
    for nth in items(queue, parts):
        find_best_scores(job, total * nth // parts, total * (nth + 1) // parts, running, out)


@ParallelKernel
def _find_softmax_scores(queue: Queue, job: PostprocessArgs, out: BestScores) -> None:
    for start, stop in ranges(queue, job.images * job.head.priors):
        for i in range(start, stop):
            image, prior = divmod(i, job.head.priors)
            scores = field(job, level_of(job, prior), SCORES)
            flat(out.scores)[i], flat(out.classes)[i] = softmax_best(job, scores, image, prior)


@ParallelKernel
def _walk_images(
    queue: Queue,
    job: PostprocessArgs,
    best_scores: BestScores,
    quotas: int,
    earlier: Array,
    found: Found,
) -> None:
    scratch, own = (
        _new_scratch(job, quotas),
        BestScores(flat(best_scores.scores), flat(best_scores.classes)),
    )
    for image in items(queue, job.images):
        if len(earlier) and flat(earlier)[image] != NONE:
            continue
        found.counts[image], best = _walk(job, own, image, scratch, found)
        signature = 0
        for nth in range(SAMPLES):
            signature |= sample_signature(job, image, nth, best)
        found.counts[job.images + image] = signature


@Kernel
def _write_results(job: PostprocessArgs, found: Found, out: Results) -> None:
    out.offsets[0] = 0
    for image in range(job.images):
        first = out.offsets[image]
        out.offsets[image + 1] = first + found.counts[image]
        for nth in range(found.counts[image]):
            write_result(job, found, image, nth, first + nth, out)

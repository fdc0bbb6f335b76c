"""A Postprocessor's detections: selection and suppression of each image's candidates."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ONE, ZERO, greater, mul
from ..._core.boxes import NO_OFFSET, four_at, put_four
from ..._core.elementary import INFINITY, UPRIGHT, exp
from ..._core.overlaps import IOU, SHAPE_FIELDS, UNION, Metric, SuppressArgs, put_shape, shape_of
from ..._core.postprocess.decode import (
    SUMS_BEFORE_POINTS,
    add_to_row,
    candidate,
    candidate_from,
    has_finite_extras,
    plain_numbers,
    start_row,
    write_result,
)
from ..._core.postprocess.flaws import SAMPLES, TRAITS, row_traits, sample_traits, summary_of
from ..._core.postprocess.records import (
    BOX,
    BestScores,
    Field,
    Found,
    PostprocessArgs,
    Results,
    field,
    level_of,
    value_in,
)
from ..._core.postprocess.scores import (
    BEFORE_ALL,
    count_quotas,
    group_of,
    last_key,
    prior_and_column,
    quota_of,
)
from ..._core.types import FLOAT32, INT64, LANES, NONE, Array, Box, Floats, Int64s, Single
from ..._util.memory import check_memory
from ..runtime.buffers import flat, lowest_bit, new_buffer, part, signed
from ..runtime.compile import allocator, helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, add, items
from ..runtime.simd import ALL_LANES
from ..select import Sorter, new_sorter, sort_items
from ..suppression import Kept, keep, new_kept, nms_by_metric, suppressor
from .candidates import LISTED, Gathering, next_candidates
from .scores import find_best_scores, new_running

# What all of the CPU's postprocessing kernels do with a job and its `Found`.


@helper
def buffered(job: PostprocessArgs) -> PostprocessArgs:
    """With buffers for its arrays, which are quicker both to index and to compile."""
    call, priors, levels, wanted, images, head, coding, bounds, selection, suppression = job
    a, b, c, d = flat(call), flat(priors), flat(levels), flat(wanted)
    return PostprocessArgs(a, b, c, d, images, head, coding, bounds, selection, suppression)


@helper
def buffers_of(found: Found) -> Found:
    return Found(flat(found.counts), flat(found.keys), flat(found.sums))


@helper
def _add(counts: Array, first: int, traits: int, times: int) -> None:
    while traits:
        counts[first + lowest_bit(traits)] += times
        traits &= traits - 1


@helper
def report(
    job: PostprocessArgs, found: Found, image: int, total: int, best_key: int, counts: Array
) -> None:
    """Note the image's count, and the summary of its traits. `counts` is scratch."""
    for i in range(2 * TRAITS):
        counts[i] = 0
    for nth in range(SAMPLES):
        _add(counts, 0, sample_traits(job, image, nth, best_key), 1)
    last, run = 0, 0
    for nth in range(total):  # Nearly all rows have the same traits, so runs of them are counted.
        traits = row_traits(job, found, image, nth)
        if traits != last:
            _add(counts, TRAITS, last, run)
            last, run = traits, 0
        run += 1
    _add(counts, TRAITS, last, run)
    found.counts[image], found.counts[job.images + image] = total, summary_of(counts)


@Kernel
def close_gaps(found: Found, images: int, rows: int, most: int) -> None:
    """Of each image's `rows`, keep the first `most` whose keys are not NONE."""
    keys, sums, width = flat(found.keys), flat(found.sums), found.sums.shape[1]
    for image in range(images):
        first = target = image * rows
        for source in range(first, first + flat(found.counts)[image]):
            if keys[source] != NONE and target < first + most:
                keys[target] = keys[source]
                for i in range(width):
                    sums[target * width + i] = sums[source * width + i]
                target += 1
        flat(found.counts)[image] = target - first


# A Postprocessor's detections: each image's candidates, best first, until enough are kept.
#
# Each round gathers the next candidates, sorts them and runs greedy NMS on them. It reads only the
# priors whose best score can still reach the round, so most are never read again, sorted or
# decoded. An image that keeps very many boxes goes to `suppress_crowds`.

_LEAST_ROUND, _LARGEST_ROUND = 1024, 8192
# With so many kept, and room for so many, an index is quicker than to meet every kept box.
_MOST_KEPT, _CROWD = 1024, 4096
_CHUNK = 16  # candidates that are decoded at a time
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
    boxes: Array  # for each candidate of a chunk: its box, then the one that is compared
    groups: Array
    gathering: Gathering


def postprocess_find(job: PostprocessArgs) -> Found:
    found = _walk_all(job, _EVERY_IMAGE)
    if job.suppression.most > _CROWD and NONE in np.asarray(found.counts).tolist():
        most = job.suppression.candidates
        listing = job.suppression._replace(is_greedy=False, weighted=False, most=most)
        check_memory(most, _CROWD_BYTES, "candidates in an image")
        suppress_crowds(job, _walk_all(job._replace(suppression=listing), found.counts), found)
    return found


def _walk_all(job: PostprocessArgs, counts: Array) -> Found:
    """Given earlier `counts`, only the images that have NONE there."""
    images, head, rows = job.images, job.head, job.images * job.suppression.most
    best_scores = np.empty(3 * images * head.priors + LANES, FLOAT32)
    sums = np.empty((rows, SUMS_BEFORE_POINTS + head.coordinates), FLOAT32)
    found = Found(np.zeros(2 * images, INT64), np.empty(rows, INT64), sums)
    # Objectness spares reading most scores, but itself may take a cache line for each prior.
    reads = head.priors * (min(head.classes, LANES) if head.has_objectness else head.classes)
    work = images * reads // 4 + (images > 1) * images * _WALK_WORK
    _find(job, best_scores, counts, found, work=work, types=PostprocessArgs)
    return found


def postprocess_write(job: PostprocessArgs, found: Found, out: Results) -> None:
    _write_results(job, found, out, types=PostprocessArgs)


@helper
def _mean_bins(ref: Field, image: int, prior: int, bins: int, weights: Array) -> Box:
    """As `decode.py` finds them, but with all the exponentials in one loop, which vectorises."""
    flaws = ZERO
    for side in range(4):
        maximum = -INFINITY
        for i in range(side * bins, (side + 1) * bins):
            weights[i] = raw = value_in(ref, image, prior, i)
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
def _decode(job: PostprocessArgs, image: int, key: int, nth: int, scratch: _Scratch) -> None:
    """Into the n-th place of a chunk. One past its quota, or not finite, gets the group NONE."""
    (prior, column), seen = prior_and_column(job, key), scratch.gathering.seen
    level, group = level_of(job, prior), group_of(job, image, prior, column)
    seen[quota_of(job, level, column)] += 1
    scratch.groups[nth] = NONE
    if seen[quota_of(job, level, column)] > job.selection.top_k:
        return
    ref, bins = field(job, level, BOX), job.coding.bins
    if bins == 1:
        numbers = plain_numbers(job, ref, image, prior)
    else:
        numbers = _mean_bins(ref, image, prior, bins, scratch.weights)
    box, compared, is_sound = candidate_from(job, image, level, prior, group, numbers)
    put_four(scratch.boxes, 2 * nth, box)
    put_four(scratch.boxes, 2 * nth + 1, compared)
    scratch.groups[nth] = group if is_sound else NONE


@helper
def _walk(
    job: PostprocessArgs, best_scores: BestScores, image: int, scratch: _Scratch, found: Found
) -> tuple[int, int]:
    """The number of detections or NONE for a crowd, and the best candidate's key or NONE."""
    rule, sorter, kept = job.suppression, scratch.sorter, scratch.kept
    for i in range(scratch.quotas):
        scratch.gathering.seen[i], kept.last_slot[i] = 0, NONE
    total, blocks, after, best = 0, 0, BEFORE_ALL, NONE
    wanted = min(max(4 * rule.most, _LEAST_ROUND), _LARGEST_ROUND)
    while after > last_key(job):
        count, floor = next_candidates(job, best_scores, image, after, wanted, scratch.gathering)
        for i in range(count):
            sorter.items[i] = i
        sort_items(sorter, count)
        for i in range(count):
            nth, key = i % _CHUNK, sorter.keys[sorter.items[count - 1 - i]]
            # Decoding has no branch that is hard to predict, so a chunk's loads and sums overlap.
            for ahead in range(0 if nth else min(_CHUNK, count - i)):
                _decode(
                    job, image, sorter.keys[sorter.items[count - 1 - i - ahead]], ahead, scratch
                )
            best, group, slot = max(best, key), scratch.groups[nth], NONE
            if group == NONE:
                continue
            compared = four_at(scratch.boxes, 2 * nth + 1)
            if rule.is_greedy:
                slot = suppressor(kept, group, compared, rule.least_iou, rule.weighted)
            if not (total < rule.most if slot == NONE else rule.weighted):
                continue
            prior = prior_and_column(job, key)[0]
            if job.head.extras and not has_finite_extras(job, image, level_of(job, prior), prior):
                continue
            if slot == NONE:
                if total == _MOST_KEPT and rule.is_greedy and rule.most > _CROWD:
                    return NONE, best
                blocks = keep(kept, group, compared, blocks)
                slot = kept.last_slot[group]
                scratch.rows[slot], total = image * rule.most + total, total + 1
                start_row(job, found, scratch.rows[slot], key)
            add_to_row(job, found, scratch.rows[slot], image, key, four_at(scratch.boxes, 2 * nth))
            if total == rule.most and not rule.weighted:
                return total, best
        after, wanted = floor, min(2 * wanted, _LARGEST_ROUND)
    return total, best


@allocator
def _new_scratch(job: PostprocessArgs) -> _Scratch:
    sorter, quotas = new_sorter(2 * _LARGEST_ROUND), count_quotas(job)
    kept = new_kept(job.suppression.most, quotas, job.priors)  # No fewer than the classes.
    rows, seen = new_buffer(kept.slots, np.int64), new_buffer(quotas, np.int64)
    weights, all_lanes = new_buffer(4 * job.coding.bins, np.float32), new_buffer(1, np.int32)
    all_lanes[0] = ALL_LANES
    gathering = Gathering(sorter.keys, seen, all_lanes, new_buffer(LISTED, np.int32))
    boxes, groups = new_buffer(8 * _CHUNK, np.float32), new_buffer(_CHUNK, np.int32)
    return _Scratch(sorter, kept, rows, quotas, weights, boxes, groups, gathering)


@ParallelKernel
def _find(
    queue: Queue, given: PostprocessArgs, memory: Floats, earlier: Int64s, out: Found
) -> None:
    """Threads share the parts of each image's scores. Whoever ends its last part walks it."""
    job, found = buffered(given), buffers_of(out)
    priors, size = job.head.priors, job.images * job.head.priors
    best_scores = BestScores(flat(memory), part(memory, size), part(memory, 2 * size))
    running, scratch = new_running(job), _new_scratch(job)
    parts = max(priors // _LEAST_PART, -(-queue.threads // max(job.images, 1)))
    for item in items(queue, job.images * parts):
        image, nth = divmod(item, parts)
        if len(earlier) and flat(earlier)[image] != NONE:
            continue
        start, stop = priors * nth // parts, priors * (nth + 1) // parts
        find_best_scores(job, image, start, stop, running, best_scores)
        # Until the walk, an image's count is that of its finished parts.
        counter = signed(out.counts.ctypes.data) + 8 * image  # type: ignore[attr-defined]
        if add(counter, 1) == parts - 1:
            count, best = _walk(job, best_scores, image, scratch, found)
            report(job, found, image, count, best, scratch.sorter.keys)


@Kernel
def _write_results(given: PostprocessArgs, rows: Found, parts: Results) -> None:
    job, found, (offsets, a, b, c, d, e, f) = buffered(given), buffers_of(rows), parts
    out = Results(flat(offsets), flat(a), flat(b), flat(c), flat(d), flat(e), flat(f))
    out.offsets[0] = 0
    for image in range(job.images):
        first = out.offsets[image]
        out.offsets[image + 1] = first + found.counts[image]
        for nth in range(found.counts[image]):
            write_result(job, found, image, nth, first + nth, out)


# Suppression for an image that keeps very many boxes, through the tree of `nms_by_metric`.

_IOU = Metric(IOU, UNION, UPRIGHT, NO_OFFSET, ZERO, ONE)


def suppress_crowds(job: PostprocessArgs, listed: Found, found: Found) -> None:
    """For each image whose count is NONE. `listed` has all candidates, best first."""
    rule = job.suppression
    for image in np.flatnonzero(np.asarray(found.counts)[: job.images] == NONE).tolist():
        count = int(listed.counts[image])
        shapes, (groups, owners) = (
            np.empty(count * SHAPE_FIELDS, FLOAT32),
            np.empty((2, count), INT64),
        )
        _compared_shapes(job, _IOU, listed, image, shapes, groups)
        scores = np.zeros(count, FLOAT32)  # Ties go by row.
        args = SuppressArgs(_IOU, rule.least_iou, shapes, scores, groups, rule.most, owners)
        nms_by_metric(args)
        _add_members(job, listed, image, owners, found)


@Kernel
def _compared_shapes(
    given: PostprocessArgs,
    metric: Single[Metric],
    listed: Found,
    image: int,
    shapes: Floats,
    groups: Int64s,
) -> None:
    job = buffered(given)
    keys = part(listed.keys, image * job.suppression.candidates)
    for i in range(len(groups)):
        prior, column = prior_and_column(job, keys[i])
        flat(groups)[i] = group = group_of(job, image, prior, column)
        compared = candidate(job, image, level_of(job, prior), prior, group)[1]
        put_shape(flat(shapes), i * SHAPE_FIELDS, 1, shape_of(metric, compared, ZERO))


@Kernel
def _add_members(
    given: PostprocessArgs, listed: Found, image: int, owners: Int64s, out: Found
) -> None:
    """`owners` has each candidate's row, or its suppressor's. A row's first member is its own."""
    job, found, rule, total = buffered(given), buffers_of(out), given.suppression, 0
    for i in range(len(owners)):
        source, owner = image * rule.candidates + i, flat(owners)[i]
        key, row = flat(listed.keys)[source], image * rule.most + owner
        if owner == total:
            start_row(job, found, row, key)
            total += 1
        elif owner == NONE or not rule.weighted:
            continue
        box = four_at(part(listed.sums, source * listed.sums.shape[1] + 1), 0)
        add_to_row(job, found, row, image, key, box)
    report(
        job,
        found,
        image,
        total,
        flat(listed.keys)[image * rule.candidates],
        new_buffer(2 * TRAITS, np.int64),
    )

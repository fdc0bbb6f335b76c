"""A Postprocessor's detections: each image's candidates, best first, until enough are kept.

A round selects the next candidates from the priors whose peaks can still reach them, so most are
never read again, sorted or decoded.
"""

import math
from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ONE, ZERO, greater, mul
from .._core.elementary import INFINITY, bits_of, exp
from .._core.head_boxes import (
    SUMS_BEFORE_POINTS,
    add_to_row,
    candidate_from,
    plain_numbers,
    start_row,
    write_result,
)
from .._core.head_traits import SAMPLES, sample_traits
from .._core.heads import (
    BEFORE_ALL,
    BOX,
    CLASS,
    FIRST,
    OBJECTNESS,
    SCORES,
    STOP,
    Found,
    Job,
    Peaks,
    Results,
    class_key,
    count_quotas,
    field,
    key_of,
    last_key,
    least_class_raw,
    least_peak,
    level_of,
    prior_and_column,
    quota_of,
    score_in,
)
from .._core.records import FLOAT32, INT32, INT64, LANES, NONE, Array, Box, Real
from .._core.tables import Table, real_in, row_offset
from .kept import Kept, keep, new_kept, suppressor
from .peaks import find_peaks, new_running
from .rounds import Candidates, likely_floor
from .runtime.bits import lowest_bit
from .runtime.buffers import flat, new_buffer
from .runtime.compile import allocator, helper
from .runtime.lanes import at_least, load_flat
from .runtime.launch import Kernel, ParallelKernel
from .runtime.masks import ALL_LANES
from .runtime.parts import part
from .runtime.pool import Queue, items, ranges
from .sort import Sorter, keep_highest, new_sorter, sort_items
from .table_lanes import first_lanes, is_packed, lanes_at

_LEAST_ROUND, _LARGEST_ROUND = 1024, 8192
_WALK_WORK = 50_000  # of one image


class _Room(NamedTuple):
    sorter: Sorter
    kept: Kept
    rows: Array  # for each slot of `kept`, its row of the Found
    quotas: int
    seen: Array  # for each quota, how many candidates have been met
    weights: Array  # of a box's bins
    all_lanes: Array  # the masks of a `Candidates`


def find_detections(job: Job) -> Found:
    images, head = job.images, job.head
    rows, width = images * job.suppression.most, SUMS_BEFORE_POINTS + head.coordinates
    found = Found(
        np.empty(2 * images, INT64), np.empty(rows, INT64), np.empty((rows, width), FLOAT32)
    )
    # Objectness spares reading most scores, but itself may take a cache line for each prior.
    reads = head.priors * (min(head.classes, LANES) if head.has_objectness else head.classes)
    peaks = Peaks(
        np.empty(images * head.priors + LANES, FLOAT32), np.empty(images * head.priors, INT32)
    )
    _find_peaks(job, peaks, work=images * reads // 4, types=Job)
    _walk_images(
        job, peaks, count_quotas(job), found, work=(images > 1) * images * _WALK_WORK, types=Job
    )
    return found


def write_results(job: Job, found: Found, out: Results) -> None:
    _write_results(job, found, out, types=Job)


@helper
def _next_classes(
    table: Table, offset: int, column: int, classes: int, priors: int, floor: Real
) -> tuple[int, int]:
    """From this class on, the first whose vector may reach the floor, and those lanes; or none.

    A vector holds one class of the `priors` whose bits are set, or without any, LANES classes.
    """
    if not (priors or (classes >= LANES and is_packed(table, table.column_step))):
        return column, first_lanes(max(classes - column, 0))
    last, step, lanes = (classes, 1, priors) if priors else (classes - LANES, LANES, -1)
    while column < classes:
        first = min(column, last)
        mask = at_least(lanes_at(table, offset + first * table.column_step), floor) & lanes
        if mask >> column - first:
            return column, mask >> column - first
        column += step
    return column, 0


@helper
def _next_peaks(scores: Array, base: int, start: int, stop: int, floor: Real) -> tuple[int, int]:
    """The first vector after this one with peaks that reach the floor, and their lanes; or none."""
    for first in range(start + LANES, stop, LANES):
        mask = at_least(load_flat(scores, base + first), floor)
        if mask:
            return first, mask & first_lanes(stop - first)
    return stop, 0


@helper
def _first_floor(job: Job, peaks: Peaks, image: int, after: int, wanted: int, room: _Room) -> int:
    """A key that the peaks of about so many more priors reach. The rest need not be read again."""
    count, least = job.head.priors, np.float64(job.selection.least_score)
    own = Candidates(part(peaks.scores, image * count), count, 1, least, room.all_lanes, 1)
    ceiling = math.inf if after == BEFORE_ALL else np.float64(score_in(after))
    floor = likely_floor(own, ceiling, min(wanted, max(count // 2 - LANES, LANES)))
    return int(bits_of(np.float32(floor)) << 32)


@helper
def _select(
    job: Job, peaks: Peaks, image: int, after: int, wanted: int, room: _Room
) -> tuple[int, int]:
    """Gather, in no order, all keys from some floor to below `after`: under twice `wanted`.

    Returns their number, and that floor.
    """
    keys, rule, base, count = room.sorter.keys, job.selection, image * job.head.priors, 0
    classes, floor = job.head.classes, _first_floor(job, peaks, image, after, wanted, room)
    low = least_class_raw(job, floor)
    for level in range(len(job.levels)):
        if rule.scope != CLASS and room.seen[quota_of(job, level, 0)] >= rule.top_k:
            continue
        scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
        stop, is_by_class = job.levels[level, STOP], is_packed(scores, scores.row_step)
        start = job.levels[level, FIRST] - LANES
        while True:
            start, mask = _next_peaks(peaks.scores, base, start, stop, least_peak(floor))
            if not mask:
                break
            # A vector holds one class of these priors, or several classes of one.
            of_priors = not rule.multi_label or (is_by_class and stop - start >= LANES)
            while mask:
                priors = mask if of_priors else 0
                first, column = start if of_priors else start + lowest_bit(mask), 0
                mask = 0 if of_priors else mask & mask - 1
                while column < (classes if rule.multi_label else 1):
                    hits = priors
                    if rule.multi_label:
                        offset = row_offset(scores, image, first)
                        column, hits = _next_classes(scores, offset, column, classes, priors, low)
                    while hits:
                        lane = lowest_bit(hits)
                        hits &= hits - 1
                        prior = first + lane * of_priors
                        if rule.multi_label:
                            label = column + lane * (not of_priors)
                            if room.seen[quota_of(job, level, label)] >= rule.top_k:
                                continue
                            key = class_key(job, scores, gates, image, prior, label, low)
                        else:
                            place = base + prior
                            key = key_of(job, peaks.scores[place], prior, peaks.classes[place])
                        keys[count] = key
                        count += (floor <= key) & (key < after)
                        if count == 2 * wanted:
                            count, floor = wanted, keep_highest(keys, count, wanted)
                            low = least_class_raw(job, floor)
                    column += 1 if of_priors else LANES
    return count, floor


@helper
def _mean_bins(table: Table, image: int, prior: int, bins: int, weights: Array) -> Box:
    """As `candidate` finds them, but with all the exponentials in one loop, which vectorises."""
    flaws = ZERO
    for side in range(4):
        peak = -INFINITY
        for i in range(side * bins, (side + 1) * bins):
            weights[i] = raw = real_in(table, image, prior, i)
            peak, flaws = greater(raw, peak), flaws + (raw - raw)
        for i in range(side * bins, (side + 1) * bins):
            weights[i] -= peak
    for i in range(4 * bins):
        weights[i] = exp(weights[i])
    a = b = c = d = ZERO
    for side in range(4):
        total = moment = place = ZERO
        for i in range(side * bins, (side + 1) * bins):
            weight = weights[i]
            total, moment, place = total + weight, moment + mul(weight, place), place + ONE
        a, b, c, d = b, c, d, moment / total + flaws
    return a, b, c, d


@helper
def _walk(job: Job, peaks: Peaks, image: int, room: _Room, found: Found) -> tuple[int, int]:
    """Returns the number of detections, and the best candidate's key or NONE."""
    rule, sorter, kept = job.suppression, room.sorter, room.kept
    for i in range(room.quotas):
        room.seen[i], kept.last_slot[i] = 0, NONE
    total, blocks, after, best = 0, 0, BEFORE_ALL, NONE
    wanted = min(max(4 * rule.most, _LEAST_ROUND), _LARGEST_ROUND)
    while after > last_key(job):
        count, floor = _select(job, peaks, image, after, wanted, room)
        for i in range(count):
            sorter.items[i] = i
        sort_items(sorter, count)
        for i in range(count):
            key = sorter.keys[sorter.items[count - 1 - i]]
            best, (prior, column) = max(best, key), prior_and_column(job, key)
            level, group = level_of(job, prior), 0 if rule.agnostic else column
            room.seen[quota_of(job, level, column)] += 1
            if room.seen[quota_of(job, level, column)] > job.selection.top_k:
                continue
            table, bins = field(job, level, BOX), job.coding.bins
            if bins == 1:
                numbers = plain_numbers(job, table, image, prior)
            else:
                numbers = _mean_bins(table, image, prior, bins, room.weights)
            box, compared, is_sound = candidate_from(job, image, level, prior, column, numbers)
            if not is_sound:
                continue
            slot = suppressor(kept, group, compared, rule.least_iou, rule.weighted)
            if slot == NONE and total < rule.most:
                blocks = keep(kept, group, compared, blocks)
                slot = kept.last_slot[group]
                room.rows[slot], total = image * rule.most + total, total + 1
                start_row(found, room.rows[slot], key)
            elif slot == NONE or not rule.weighted:
                continue
            add_to_row(job, found, room.rows[slot], image, key, box)
            if total == rule.most and not rule.weighted:
                return total, best
        after, wanted = floor, min(2 * wanted, _LARGEST_ROUND)
    return total, best


@allocator
def _new_room(job: Job, quotas: int) -> _Room:
    sorter = new_sorter(2 * _LARGEST_ROUND)
    kept = new_kept(job.suppression.most, quotas, job.priors)  # No fewer than the classes.
    rows, seen = new_buffer(kept.slots, np.int64), new_buffer(quotas, np.int64)
    weights, all_lanes = new_buffer(4 * job.coding.bins, np.float32), new_buffer(1, np.int32)
    all_lanes[0] = ALL_LANES
    return _Room(sorter, kept, rows, quotas, seen, weights, all_lanes)


@ParallelKernel
def _find_peaks(queue: Queue, job: Job, peaks: Peaks) -> None:
    running, out = new_running(), Peaks(flat(peaks.scores), flat(peaks.classes))
    for start, stop in ranges(queue, job.images * job.head.priors):
        find_peaks(job, start, stop, running, out)


@ParallelKernel
def _walk_images(queue: Queue, job: Job, peaks: Peaks, quotas: int, found: Found) -> None:
    room, own = _new_room(job, quotas), Peaks(flat(peaks.scores), flat(peaks.classes))
    for image in items(queue, job.images):
        found.counts[image], best = _walk(job, own, image, room, found)
        traits = 0
        for nth in range(SAMPLES):
            traits |= sample_traits(job, image, nth, best)
        found.counts[job.images + image] = traits


@Kernel
def _write_results(job: Job, found: Found, out: Results) -> None:
    out.offsets[0] = 0
    for image in range(job.images):
        first = out.offsets[image]
        out.offsets[image + 1] = first + found.counts[image]
        for nth in range(found.counts[image]):
            write_result(job, found, image, nth, first + nth, out)

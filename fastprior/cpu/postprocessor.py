"""A Postprocessor's detections: each image's candidates, best first, until enough are kept.

A round selects the next candidates from the priors whose peaks can still reach them, so most are
never read again, sorted or decoded.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from .._core.arithmetic import ONE, ZERO, greater, mul
from .._core.elementary import INFINITY, exp
from .._core.head_boxes import (
    SUMS_BEFORE_POINTS,
    add_to_row,
    candidate_from,
    plain_numbers,
    start_row,
    write_result,
)
from .._core.heads import (
    BEFORE_ALL,
    BOX,
    CLASS,
    FIRST,
    OBJECTNESS,
    SCORES,
    STOP,
    Coding,
    Found,
    Head,
    Job,
    Peaks,
    Results,
    Selection,
    Suppression,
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
)
from .._core.records import LANES, NONE, Array, Box, Real
from .._core.tables import Table, real_in, row_offset
from .kept import Kept, keep, new_kept, suppressor
from .peaks import Running, find_peaks, new_running
from .rounds import split
from .runtime.bits import lowest_bit
from .runtime.handover import count_done
from .runtime.helpers import helper, share, signed
from .runtime.lanes import at_least, load_flat
from .runtime.launch import Kernel
from .sort import Sorter, keep_highest, new_sorter, sort_items
from .table_lanes import first_lanes, is_packed, lanes_at

_LEAST_ROUND, _LARGEST_ROUND = 1024, 8192
_WALK_WORK = 30_000  # of one image


class _Room(NamedTuple):
    running: Running
    sorter: Sorter
    kept: Kept
    rows: Array  # for each slot of `kept`, its row of the Found
    seen: Array  # for each quota, how many candidates have been met
    weights: Array  # of a box's bins


def find_detections(job: Job) -> Found:
    rows, width = job.images * job.suppression.most, SUMS_BEFORE_POINTS + job.head.coordinates
    found = Found(
        np.empty(job.images, np.int64),
        np.empty(rows, np.int64),
        np.empty((rows, width), np.float32),
    )
    head = job.head
    # Objectness spares reading most scores, but itself may take a cache line for each prior.
    reads = head.priors * (min(head.classes, LANES) if head.has_objectness else head.classes)
    work = job.images * reads // 4 + (job.images - 1) * _WALK_WORK
    _find_detections(job[:6], *job[6:], count_quotas(job), found, work=work, types=Job)
    return found


def write_results(job: Job, found: Found, out: Results) -> None:
    _write_results(job, found, out, types=Job)


@helper
def _reaching(
    table: Table, image: int, prior: int, column: int, classes: int, of_priors: bool, floor: Real
) -> int:
    """A bit for each of LANES priors, or classes, from these on that may reach the floor."""
    if not (of_priors or (classes >= LANES and is_packed(table, table.column_step))):
        return -1
    first = column if of_priors else min(column, classes - LANES)
    raws = lanes_at(table, row_offset(table, image, prior) + first * table.column_step)
    return int(at_least(raws, floor) >> (column - first))


@helper
def _next_peaks(scores: Array, base: int, start: int, stop: int, floor: Real) -> tuple[int, int]:
    """The first vector after this one with peaks that reach the floor, and their lanes; or none."""
    for first in range(start + LANES, stop, LANES):
        mask = at_least(load_flat(scores, base + first), floor)
        if mask:
            return first, mask & first_lanes(stop - first)
    return stop, 0


@helper
def _select(
    job: Job,
    peaks: Peaks,
    image: int,
    after: int,
    floor: int,
    wanted: int,
    every_class: bool,
    room: _Room,
) -> tuple[int, int]:
    """Gather the best `wanted` keys from `floor` to below `after`, in no order.

    Returns their number, and the floor, which has risen if any were left out.
    """
    keys, rule, base, count = room.sorter.keys, job.selection, image * job.head.priors, signed(0)
    classes, low = job.head.classes, least_class_raw(job, floor)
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
            of_priors = not every_class or (is_by_class and stop - start >= LANES)
            while mask:
                priors = mask if of_priors else mask & -mask
                mask ^= priors
                first, column = start if of_priors else start + lowest_bit(priors), signed(0)
                while column < (classes if every_class else 1):
                    hits = priors if of_priors else first_lanes(classes - column)
                    if every_class:
                        hits &= _reaching(scores, image, first, column, classes, of_priors, low)
                    while hits:
                        lane = lowest_bit(hits)
                        hits &= hits - 1
                        prior = first + lane * of_priors
                        if every_class:
                            label = column + lane * (not of_priors)
                            key = class_key(job, scores, gates, image, prior, label, low)
                            if room.seen[quota_of(job, level, label)] >= rule.top_k:
                                continue
                        else:
                            best = peaks.classes[base + prior]
                            key = key_of(job, peaks.scores[base + prior], prior, best)
                        keys[count] = key
                        count += (floor <= key) & (key < after)
                        if count == 2 * wanted:
                            count, floor = wanted, keep_highest(keys, count, wanted)
                            low = least_class_raw(job, floor)
                    column += 1 if of_priors else LANES
    if count > wanted:
        count, floor = wanted, keep_highest(keys, count, wanted)
    return count, floor


@helper
def _mean_bins(table: Table, image: int, prior: int, weights: Array) -> Box:
    """As `candidate` finds them, but with all the exponentials in one loop, which vectorises."""
    bins, flaws = len(weights) // 4, ZERO
    for side in range(4):
        peak = -INFINITY
        for i in range(side * bins, (side + 1) * bins):
            weights[np.uint64(i)] = raw = real_in(table, image, prior, i)
            peak, flaws = greater(raw, peak), flaws + (raw - raw)
        for i in range(side * bins, (side + 1) * bins):
            weights[np.uint64(i)] -= peak
    for i in range(len(weights)):
        weights[i] = exp(weights[i])
    a = b = c = d = ZERO
    for side in range(4):
        total = moment = place = ZERO
        for i in range(side * bins, (side + 1) * bins):
            weight = weights[np.uint64(i)]
            total, moment, place = total + weight, moment + mul(weight, place), place + ONE
        a, b, c, d = b, c, d, moment / total + flaws
    return a, b, c, d


@helper
def _walk(job: Job, peaks: Peaks, image: int, room: _Room, found: Found) -> int:
    rule, sorter, kept = job.suppression, room.sorter, room.kept
    for i in range(len(room.seen)):
        room.seen[i] = 0
    for i in range(job.head.classes):
        kept.last_slot[i] = NONE
    total, blocks, after = signed(0), signed(0), signed(BEFORE_ALL)
    wanted = min(max(4 * rule.most, _LEAST_ROUND), _LARGEST_ROUND)
    while after > last_key(job):
        # The peaks alone give a floor that spares reading most priors' other classes.
        count, floor = signed(0), last_key(job)
        for attempt in range(2 if job.selection.multi_label else 1):
            count, floor = _select(job, peaks, image, after, floor, wanted, attempt > 0, room)
        for i in range(count):
            sorter.items[i] = i
        sort_items(sorter, count)
        for i in range(count):
            key = sorter.keys[sorter.items[count - 1 - i]]
            prior, column = prior_and_column(job, key)
            level, group = level_of(job, prior), signed(0) if rule.agnostic else column
            room.seen[quota_of(job, level, column)] += 1
            if room.seen[quota_of(job, level, column)] > job.selection.top_k:
                continue
            if job.coding.bins == 1:
                numbers = plain_numbers(job, field(job, level, BOX), image, prior)
            else:
                numbers = _mean_bins(field(job, level, BOX), image, prior, room.weights)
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
                return total
        after, wanted = floor, min(4 * wanted, _LARGEST_ROUND)
    return total


@helper
def _take_share(
    job: Job, start: int, stop: int, peaks: Peaks, done: Array, room: _Room, found: Found
) -> None:
    """Read these priors of the batch. The thread that reads the last of an image walks it."""
    priors = job.head.priors
    while start < stop:
        image, first = split(start, priors)
        count = min(priors - first, stop - start)
        find_peaks(job, image, first, first + count, room.running, peaks)
        if count_done(done, image, count) == priors:
            found.counts[image] = _walk(job, peaks, image, room, found)
        start += count


@Kernel
def _find_detections(
    tasks: int,
    flat: Array,
    head: Head,
    coding: Coding,
    selection: Selection,
    rule: Suppression,
    quotas: int,
    found: Found,
) -> None:
    """The Job comes in parts, since Numba cannot hand a tuple of tuples to its threads."""
    count = len(found.counts) * head.priors
    peaks = Peaks(np.empty(count + LANES, np.float32), np.empty(count, np.int32))
    done = np.empty(len(found.counts), np.int64)
    for image in range(len(done)):
        done[image] = 0
    for task in prange(tasks):
        addresses, frames, levels, priors, strides, images = flat
        job = Job(addresses, frames, levels, priors, strides, images, head, coding, selection, rule)
        kept = new_kept(rule.most, head.classes, priors)
        rows, seen = np.empty(len(kept.blocks) * LANES, np.int64), np.empty(quotas, np.int64)
        weights = np.empty(4 * coding.bins, np.float32)
        room = _Room(new_running(), new_sorter(2 * _LARGEST_ROUND), kept, rows, seen, weights)
        start, stop = share(task, tasks, count)
        _take_share(job, start, stop, peaks, done, room, found)


@Kernel
def _write_results(tasks: int, job: Job, found: Found, out: Results) -> None:
    out.offsets[0] = 0
    for image in range(job.images):
        first = out.offsets[image]
        out.offsets[image + 1] = first + found.counts[image]
        for nth in range(found.counts[image]):
            write_result(job, found, image, nth, first + nth, out)

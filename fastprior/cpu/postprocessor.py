"""A Postprocessor's detections: each image's candidates, best first, until enough are kept.

A round selects the next candidates from the priors whose peaks can still reach them, so most are
never read again, sorted or decoded.
"""

from typing import NamedTuple

import numpy as np

from .._core.head_boxes import SUMS_BEFORE_POINTS, add_to_row, candidate, start_row, write_result
from .._core.heads import (
    BEFORE_ALL,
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
)
from .._core.records import LANES, NONE, Array, Real
from .._core.tables import Table, row_offset
from .kept import Kept, keep, new_kept, suppressor
from .peaks import find_peaks
from .runtime.bits import lowest_bit
from .runtime.helpers import helper, signed
from .runtime.lanes import at_least, load_flat
from .runtime.launch import Kernel
from .sort import Sorter, keep_highest, new_sorter, sort_items
from .table_lanes import first_lanes, is_packed, lanes_at

_LEAST_ROUND, _LARGEST_ROUND = 256, 8192


class _Room(NamedTuple):
    sorter: Sorter
    kept: Kept
    rows: Array  # for each slot of `kept`, its row of the Found
    seen: Array  # for each quota, how many candidates have been met


def find_detections(job: Job) -> Found:
    rows, width = job.images * job.suppression.most, SUMS_BEFORE_POINTS + job.head.coordinates
    found = Found(
        np.empty(job.images, np.int64),
        np.empty(rows, np.int64),
        np.empty((rows, width), np.float32),
    )
    _find_detections(job, find_peaks(job), count_quotas(job), found, types=Job)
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
        for start in range(job.levels[level, FIRST], stop, LANES):
            mask = at_least(load_flat(peaks.scores, base + start), least_peak(floor))
            mask &= first_lanes(stop - start)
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
            box, compared, is_sound = candidate(job, image, level, prior, column)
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
        after, wanted = floor, min(2 * wanted, _LARGEST_ROUND)
    return total


@Kernel
def _find_detections(tasks: int, job: Job, peaks: Peaks, quotas: int, found: Found) -> None:
    """Always serial: the peaks take most of the time, and a twin would double the compilation."""
    kept = new_kept(job.suppression.most, job.head.classes, job.priors)
    rows, seen = np.empty(len(kept.blocks) * LANES, np.int64), np.empty(quotas, np.int64)
    room = _Room(new_sorter(2 * _LARGEST_ROUND), kept, rows, seen)
    for image in range(job.images):
        found.counts[image] = _walk(job, peaks, image, room, found)


@Kernel
def _write_results(tasks: int, job: Job, found: Found, out: Results) -> None:
    out.offsets[0] = 0
    for image in range(job.images):
        first = out.offsets[image]
        out.offsets[image + 1] = first + found.counts[image]
        for nth in range(found.counts[image]):
            write_result(job, found, image, nth, first + nth, out)

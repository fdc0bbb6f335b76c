"""Each prior's best score. This is the one pass over all the scores, in the order they lie in."""

from typing import NamedTuple

import numpy as np
from numba import prange

from .._core.arithmetic import ZERO, greater
from .._core.elementary import INFINITY
from .._core.heads import (
    FIRST,
    NO_SCORE,
    OBJECTNESS,
    SCORES,
    STOP,
    Coding,
    Head,
    Job,
    Peaks,
    Selection,
    Suppression,
    best_class,
    field,
    least_raw,
    objectness_in,
    score_from,
)
from .._core.records import LANES, Array, Real
from .._core.tables import FLOAT32, Table, row_offset
from .runtime.bits import lowest_bit
from .runtime.helpers import helper, share
from .runtime.lanes import at_least, highest, load_flat, store_flat, where_above
from .runtime.launch import Kernel
from .runtime.loads import load_floats
from .table_lanes import first_lanes, has_row_lanes, is_packed, lanes_at, row_lanes

_RUN = 2048  # priors whose running peaks stay in the nearest cache
_STREAMS = 8  # classes that are read side by side: few enough for the prefetcher


class _Running(NamedTuple):
    raws: Array
    classes: Array  # as floats, to share the vectors' type


def find_peaks(job: Job) -> Peaks:
    count, head = job.images * job.head.priors, job.head
    peaks = Peaks(np.empty(count + LANES, np.float32), np.empty(count, np.int32))
    # Objectness spares reading most scores. A million take less time than waking threads may.
    reads = count * (min(head.classes, LANES) if head.has_objectness else head.classes)
    _find_peaks(job[:6], *job[6:], peaks, work=reads // 10, types=Job)
    return peaks


@helper
def _scan_group(
    table: Table, image: int, first: int, count: int, group: int, running: _Running
) -> None:
    """The usual case, without a branch: _STREAMS classes of packed float32."""
    offset = row_offset(table, image, first) + group * table.column_step
    for start in range(0, count, LANES):
        i = min(start, count - LANES)
        peaks, best = load_flat(running.raws, i), load_flat(running.classes, i)
        for nth in range(_STREAMS):
            raws = load_floats(table.address, offset + 4 * i + nth * table.column_step)
            best = where_above(raws, peaks, np.float32(group + nth), best)
            peaks = greater(raws, peaks)
        store_flat(running.raws, i, peaks)
        store_flat(running.classes, i, best)


@helper
def _scan_classes(
    table: Table, image: int, first: int, count: int, classes: int, running: _Running
) -> None:
    """For a run of LANES priors or more. The last vector overlaps."""
    for i in range(count):
        running.raws[i], running.classes[i] = -INFINITY, ZERO
    is_plain = table.kind == FLOAT32 and table.row_step == 4
    for group in range(0, classes, _STREAMS):
        if is_plain and classes >= _STREAMS:
            _scan_group(table, image, first, count, min(group, classes - _STREAMS), running)
            continue
        for start in range(0, count, LANES):
            i = min(start, count - LANES)
            peaks, best = load_flat(running.raws, i), load_flat(running.classes, i)
            number = np.float32(group)
            for column in range(group, min(group + _STREAMS, classes)):
                raws = row_lanes(table, image, first + i, column)
                best, peaks = where_above(raws, peaks, number, best), greater(raws, peaks)
                number += np.float32(1)
            store_flat(running.raws, i, peaks)
            store_flat(running.classes, i, best)


@helper
def _scan_prior(job: Job, table: Table, image: int, prior: int, floor: Real) -> tuple[Real, int]:
    """As `best_class`, for LANES classes or more that lie side by side."""
    offset, step = row_offset(table, image, prior), table.column_step
    last = job.head.classes - LANES
    peaks = greater(lanes_at(table, offset + last * step), -INFINITY)
    for start in range(0, last, LANES):
        peaks = greater(lanes_at(table, offset + start * step), peaks)
    if not at_least(peaks, floor):
        return -INFINITY, 0
    peak = highest(peaks)
    for start in range(0, 0 if job.selection.multi_label else job.head.classes, LANES):
        mask = at_least(lanes_at(table, offset + min(start, last) * step), peak)
        if mask:
            return peak, min(start, last) + lowest_bit(mask)
    return peak, 0


@helper
def _any_reaches(table: Table, image: int, first: int, floor: Real) -> bool:
    """Of LANES priors whose scores are one unbroken run."""
    offset, step = row_offset(table, image, first), LANES * table.column_step
    peaks, end = greater(lanes_at(table, offset), -INFINITY), offset + LANES * table.row_step
    while offset + step < end:
        offset += step
        peaks = greater(lanes_at(table, offset), peaks)
    return bool(at_least(peaks, floor))


@helper
def _scan_run(
    job: Job, image: int, level: int, first: int, count: int, running: _Running, out: Peaks
) -> None:
    scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
    floor, classes = least_raw(job.selection, job.selection.least_score), job.head.classes
    by_prior = classes >= LANES and is_packed(scores, scores.column_step)
    by_class = count >= LANES and has_row_lanes(scores) and not by_prior
    is_unbroken = by_prior and scores.row_step == classes * scores.column_step
    if by_class and job.head.has_objectness:  # Where it rules most priors out, read only the rest.
        open_gates = 0
        for i in range(0, count, 7):
            open_gates += objectness_in(job, gates, image, first + i) >= floor
        by_class = open_gates * 64 > count
    if by_class:
        _scan_classes(scores, image, first, count, classes, running)
    base = image * job.head.priors + first
    own = out.scores[base : base + count]
    for i in range(count):
        own[i] = NO_SCORE
    for start in range(0, count, LANES):
        mask = first_lanes(count - start)
        if by_class:
            mask &= at_least(load_flat(running.raws, start), floor)
        elif count - start >= LANES:
            if has_row_lanes(gates):
                mask &= at_least(row_lanes(gates, image, first + start, 0), floor)
            if mask and is_unbroken and not _any_reaches(scores, image, first + start, floor):
                mask = 0
        while mask:
            i = start + lowest_bit(mask)
            mask &= mask - 1
            objectness = objectness_in(job, gates, image, first + i)
            if not objectness >= floor:
                continue
            if by_class:
                raw, column = running.raws[i], int(running.classes[i])
            elif by_prior:
                raw, column = _scan_prior(job, scores, image, first + i, floor)
            else:
                raw, column = best_class(scores, image, first + i, 0, classes, 1)
            if raw >= floor:
                own[i], out.classes[base + i] = score_from(job, raw, objectness), column


@helper
def _scan_share(
    flat: Array,
    head: Head,
    coding: Coding,
    selection: Selection,
    rule: Suppression,
    own: tuple[int, int],
    running: _Running,
    out: Peaks,
) -> None:
    addresses, frames, levels, priors, strides, images = flat
    job = Job(addresses, frames, levels, priors, strides, images, head, coding, selection, rule)
    for image in range(own[0] // head.priors, (own[1] + head.priors - 1) // head.priors):
        start, stop = own[0] - image * head.priors, own[1] - image * head.priors
        for level in range(len(levels)):
            last = min(levels[level, STOP], stop)
            for first in range(max(levels[level, FIRST], start), last, _RUN):
                _scan_run(job, image, level, first, min(_RUN, last - first), running, out)


@Kernel
def _find_peaks(
    tasks: int,
    flat: Array,
    head: Head,
    coding: Coding,
    selection: Selection,
    rule: Suppression,
    out: Peaks,
) -> None:
    """The Job comes in parts, since Numba cannot hand a tuple of tuples to its threads."""
    for task in prange(tasks):
        running = _Running(np.empty(_RUN, np.float32), np.empty(_RUN, np.float32))
        own = share(task, tasks, len(out.classes))
        _scan_share(flat, head, coding, selection, rule, own, running, out)

"""Each prior's best score. This is the one pass over all the scores, in the order they lie in."""

from typing import NamedTuple

import numpy as np

from ..._core.math.arithmetic import ZERO, greater
from ..._core.math.elementary import INFINITY
from ..._core.postprocess.records import (
    FIRST,
    OBJECTNESS,
    SCORES,
    STOP,
    BestScores,
    PostprocessArgs,
    field,
)
from ..._core.postprocess.scores import NO_SCORE, best_class, least_raw, objectness_in, score_from
from ..._core.strided import KIND_FLOAT32, StridedRef, row_offset
from ..._core.types import LANES, Array, Real
from ..runtime.bits import lowest_bit, signed
from ..runtime.buffers import new_buffer, part, prefetch
from ..runtime.compile import allocator, helper
from ..runtime.simd import at_least, first_lanes, highest, spread, where_above
from ..runtime.simd_memory import load_flat, load_floats, store_flat
from .strided_lanes import has_row_lanes, is_packed, lanes_at, row_lanes

_RUN = 8192  # priors that are read class by class
_AHEAD = 2048  # bytes
_STREAMS = 8  # classes that are read side by side: few enough for the prefetcher


class Running(NamedTuple):
    """For each prior of a run; then from the front, for those that may pass."""

    raws: Array
    classes: Array  # as floats, to share the vectors' type
    objectness: Array
    passed: Array


@allocator
def new_running() -> Running:
    raws, classes = new_buffer(_RUN, np.float32), new_buffer(_RUN, np.float32)
    return Running(raws, classes, new_buffer(_RUN, np.float32), new_buffer(_RUN, np.int32))


@helper
def _scan_group(
    ref: StridedRef, offset: int, count: int, group: int, floor: Real, running: Running
) -> None:
    """The usual case: _STREAMS classes of packed float32, of which few reach the floor."""
    offset += group * ref.column_step
    for start in range(0, count, LANES):
        i = min(start, count - LANES)
        maxima = greater(load_floats(ref.address, offset + 4 * i), -INFINITY)
        for nth in range(1, _STREAMS):
            raws = load_floats(ref.address, offset + 4 * i + nth * ref.column_step)
            maxima = greater(raws, maxima)
        if not at_least(maxima, floor):
            continue
        maxima, best = load_flat(running.raws, i), load_flat(running.classes, i)
        for nth in range(_STREAMS):
            raws = load_floats(ref.address, offset + 4 * i + nth * ref.column_step)
            best = where_above(raws, maxima, np.float32(group + nth), best)
            maxima = greater(raws, maxima)
        store_flat(running.raws, i, maxima)
        store_flat(running.classes, i, best)


@helper
def _scan_classes(
    ref: StridedRef, image: int, first: int, count: int, classes: int, floor: Real, running: Running
) -> None:
    """For a run of LANES priors or more. The last vector overlaps."""
    for i in range(count):
        running.raws[i], running.classes[i] = -INFINITY, ZERO
    is_plain = ref.kind == KIND_FLOAT32 and ref.row_step == 4
    for group in range(0, classes, _STREAMS):
        if is_plain and classes >= _STREAMS:
            offset = row_offset(ref, image, first)
            _scan_group(ref, offset, count, min(group, classes - _STREAMS), floor, running)
            continue
        for start in range(0, count, LANES):
            i = min(start, count - LANES)
            maxima, best = load_flat(running.raws, i), load_flat(running.classes, i)
            number = np.float32(group)
            for column in range(group, min(group + _STREAMS, classes)):
                raws = row_lanes(ref, image, first + i, column)
                best, maxima = where_above(raws, maxima, number, best), greater(raws, maxima)
                number += np.float32(1)
            store_flat(running.raws, i, maxima)
            store_flat(running.classes, i, best)


@helper
def _scan_prior(
    job: PostprocessArgs, ref: StridedRef, image: int, prior: int, floor: Real
) -> tuple[Real, int]:
    """As `best_class`, for LANES classes or more that lie side by side."""
    offset, step = row_offset(ref, image, prior), ref.column_step
    last = job.head.classes - LANES
    maxima = greater(lanes_at(ref, offset + last * step), -INFINITY)
    for start in range(0, last, LANES):
        maxima = greater(lanes_at(ref, offset + start * step), maxima)
    if not at_least(maxima, floor):
        return -INFINITY, 0
    maximum = highest(maxima)
    for start in range(0, 0 if job.selection.multi_label else job.head.classes, LANES):
        mask = at_least(lanes_at(ref, offset + min(start, last) * step), maximum)
        if mask:
            return maximum, min(start, last) + lowest_bit(mask)
    return maximum, 0


@helper
def _reaching_priors(ref: StridedRef, image: int, first: int, classes: int, floor: Real) -> int:
    """A bit for each of LANES priors, if any of its packed float32 classes reaches the floor."""
    offset, last, mask = row_offset(ref, image, first), 4 * (classes - LANES), 0
    for lane in range(LANES):
        maxima, start = spread(-INFINITY, np.float32), 0
        while start < last:
            prefetch(ref.address, offset + start + _AHEAD)
            maxima = greater(load_floats(ref.address, offset + start), maxima)
            start += 4 * LANES
        prefetch(ref.address, offset + last + _AHEAD)
        maxima = greater(load_floats(ref.address, offset + last), maxima)
        mask |= (at_least(maxima, floor) != 0) << lane
        offset += ref.row_step
    return mask


@helper
def _scan_run(
    job: PostprocessArgs,
    image: int,
    level: int,
    first: int,
    count: int,
    running: Running,
    out: BestScores,
) -> None:
    scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
    floor, classes = least_raw(job.selection, job.selection.least_score), job.head.classes
    by_prior = classes >= LANES and is_packed(scores, scores.column_step)
    by_class = count >= LANES and classes > 1 and has_row_lanes(scores) and not by_prior
    is_plain = by_prior and scores.kind == KIND_FLOAT32 and not job.head.has_objectness
    screen = scores if classes == 1 else gates  # One column that has to reach the floor.
    if by_class and job.head.has_objectness:  # Where it rules most priors out, read only the rest.
        open_gates = 0
        for i in range(0, count, 7):
            open_gates += objectness_in(job, gates, image, first + i) >= floor
        by_class = open_gates * 64 > count
    if by_class:
        _scan_classes(scores, image, first, count, classes, floor, running)
    base, passed = image * job.head.priors + first, 0
    for start in range(0, count, LANES):
        mask = first_lanes(count - start)
        if by_class:
            mask &= at_least(load_flat(running.raws, start), floor)
        elif count - start >= LANES:
            if has_row_lanes(screen):
                mask = at_least(row_lanes(screen, image, first + start, 0), floor)
            elif is_plain:
                mask = _reaching_priors(scores, image, first + start, classes, floor)
        while mask:
            i = start + lowest_bit(mask)
            mask &= mask - 1
            objectness = objectness_in(job, gates, image, first + i)
            if not objectness >= floor:
                continue
            if by_class:
                raw, column = running.raws[i], signed(running.classes[i])
            elif by_prior:
                raw, column = _scan_prior(job, scores, image, first + i, floor)
            else:
                raw, column = best_class(scores, image, first + i, 0, classes, 1)
            if raw >= floor:
                # Vectors take its sigmoid even if it is absent, and that of infinity is slow.
                running.objectness[passed] = objectness if job.head.has_objectness else ZERO
                running.raws[passed] = raw
                running.passed[passed], out.classes[base + i] = i, column
                passed += 1
    for i in range(passed):  # A loop of its own, which vectorises.
        running.raws[i] = score_from(job, running.raws[i], running.objectness[i])
    own = part(out.scores, base)
    for i in range(count):
        own[i] = NO_SCORE
    for i in range(passed):
        own[running.passed[i]] = running.raws[i]


@helper
def find_best_scores(
    job: PostprocessArgs, start: int, stop: int, running: Running, out: BestScores
) -> None:
    """Of these priors, counted through the batch."""
    priors = job.head.priors
    for image in range(start // priors, (stop + priors - 1) // priors):
        for level in range(len(job.levels)):
            first = max(job.levels[level, FIRST], start - image * priors)
            last = min(job.levels[level, STOP], stop - image * priors)
            while first < last:
                _scan_run(job, image, level, first, min(_RUN, last - first), running, out)
                first += _RUN

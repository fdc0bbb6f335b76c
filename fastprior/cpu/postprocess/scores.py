"""Reads a network's scores a vector at a time, and finds each prior's best."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._core.arithmetic import ZERO, greater, mul
from ..._core.elementary import INFINITY
from ..._core.postprocess.records import (
    FIRST,
    OBJECTNESS,
    SCORES,
    STOP,
    BestScores,
    Field,
    PostprocessArgs,
    field,
    level_entry,
    offset_of,
    sign_bit,
    value_at,
    value_in,
)
from ..._core.postprocess.scores import (
    NO_SCORE,
    add_weight,
    best_class,
    least_gap,
    least_raw,
    objectness_in,
    score_from,
    softmax_columns,
    softmax_share,
    softmax_weight,
)
from ..._core.strided import KIND_FLOAT16, KIND_FLOAT32, KIND_FLOAT64
from ..._core.types import LANES, Array, Real
from ..runtime.buffers import lowest_bit, new_buffer, part, prefetch, signed
from ..runtime.compile import allocator, helper
from ..runtime.simd import (
    Lanes,
    at_least,
    first_lanes,
    gather_floats,
    highest,
    load_flat,
    load_floats,
    load_halves,
    splat,
    spread,
    store_flat,
    where_above,
)

# LANES elements of a Field at a time, where its type and steps allow.


@intrinsic  # type: ignore[untyped-decorator]
def _load_bytes(context: Any, address: Any, flipped: Any) -> Any:
    """As unsigned numbers, after some of their bits are flipped."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), LANES)
        given = builder.load(builder.inttoptr(args[0], kind.as_pointer()), align=1)
        whole = builder.xor(given, splat(builder, builder.trunc(args[1], kind.element)))
        return builder.uitofp(whole, ir.VectorType(ir.FloatType(), LANES))

    return Lanes(types.float32)(types.int64, types.int64), lower


@helper
def is_packed(ref: Field, step: int) -> bool:
    if ref.kind > KIND_FLOAT64:
        return step == 1
    return (ref.kind == KIND_FLOAT32 and step == 4) or (ref.kind == KIND_FLOAT16 and step == 2)


@helper
def lanes_at(ref: Field, offset: int) -> Real:
    if ref.kind == KIND_FLOAT32:
        return load_floats(ref.address, offset)
    if ref.kind == KIND_FLOAT16:
        return load_halves(ref.address, offset)
    return mul(_load_bytes(ref.address + offset, sign_bit(ref)) - ref.zero_point, ref.scale)


@helper
def has_row_lanes(ref: Field) -> bool:
    return ref.kind == KIND_FLOAT32 or is_packed(ref, ref.row_step)


@helper
def row_lanes(ref: Field, image: int, row: int, column: int) -> Real:
    """One column of LANES rows."""
    offset = offset_of(ref, image, row) + column * ref.column_step
    if is_packed(ref, ref.row_step):
        return lanes_at(ref, offset)
    return gather_floats(ref.address, offset, ref.row_step)


# Each prior's best score. This is the one pass over all the scores, in the order they lie in.

_RUN = 8192  # priors that are read class by class
_SOFTMAX_RUN = 512  # A softmax reads them twice, so they have to stay in the cache.
_BATCH = 1024  # outputs of a softmax that are weighed at a time
_AHEAD = 2048  # bytes
_STREAMS = 8  # classes that are read side by side: few enough for the prefetcher


class Running(NamedTuple):
    """For the priors of a run that may pass."""

    passed: Array  # their places in it
    raws: Array
    others: Array  # their objectness, or the total of their softmax
    gaps: Array  # of a few priors' softmax: each output less the highest
    weights: Array  # and its weight


@allocator
def new_running(job: PostprocessArgs) -> Running:
    raws, others = new_buffer(_RUN, np.float32), new_buffer(_RUN, np.float32)
    size = _BATCH + job.head.classes + 2 * LANES if job.selection.softmax else 0
    gaps, weights = new_buffer(size, np.float32), new_buffer(size, np.int32)
    return Running(new_buffer(_RUN, np.int32), raws, others, gaps, weights)


@helper
def _scan_group(
    ref: Field, offset: int, count: int, group: int, floor: Real, own: BestScores
) -> None:
    """The usual case: _STREAMS classes whose priors lie side by side, and few reach the floor."""
    offset += group * ref.column_step
    for start in range(0, count, LANES):
        i = min(start, count - LANES)
        maxima, at = spread(-INFINITY, np.float32), offset + i * ref.row_step
        for nth in range(_STREAMS):
            maxima = greater(lanes_at(ref, at + nth * ref.column_step), maxima)
        if not at_least(maxima, floor):
            continue
        maxima, best = load_flat(own.scores, i), load_flat(own.classes, i)
        for nth in range(_STREAMS):
            raws = lanes_at(ref, at + nth * ref.column_step)
            best = where_above(raws, maxima, np.float32(group + nth), best)
            maxima = greater(raws, maxima)
        store_flat(own.scores, i, maxima)
        store_flat(own.classes, i, best)


@helper
def _scan_classes(
    ref: Field, image: int, first: int, count: int, classes: int, floor: Real, own: BestScores
) -> None:
    """For a run of LANES priors or more. The last vector overlaps."""
    for start in range(0, count, LANES):
        i = min(start, count - LANES)
        store_flat(own.scores, i, greater(row_lanes(ref, image, first + i, 0), -INFINITY))
        store_flat(own.classes, i, spread(ZERO, np.float32))
    for group in range(1, classes, _STREAMS):
        if is_packed(ref, ref.row_step) and classes >= _STREAMS:
            offset, last = offset_of(ref, image, first), min(group, classes - _STREAMS)
            if ref.kind == KIND_FLOAT32:  # With these constants, its loop tests nothing.
                plain = Field(ref.address, KIND_FLOAT32, 0, 4, ref.column_step, ZERO, ZERO)
                _scan_group(plain, offset, count, last, floor, own)
            else:
                _scan_group(ref, offset, count, last, floor, own)
            continue
        for start in range(0, count, LANES):
            i = min(start, count - LANES)
            maxima, best = load_flat(own.scores, i), load_flat(own.classes, i)
            for column in range(group, min(group + _STREAMS, classes)):
                raws = row_lanes(ref, image, first + i, column)
                best = where_above(raws, maxima, np.float32(column), best)
                maxima = greater(raws, maxima)
            store_flat(own.scores, i, maxima)
            store_flat(own.classes, i, best)


@helper
def _highest_class(ref: Field, offset: int, classes: int) -> Real:
    """Of LANES classes or more that lie side by side."""
    last = (classes - LANES) * ref.column_step
    maxima = greater(lanes_at(ref, offset + last), -INFINITY)
    for start in range(0, classes - LANES, LANES):
        maxima = greater(lanes_at(ref, offset + start * ref.column_step), maxima)
    return highest(maxima)


@helper
def _scan_priors(ref: Field, offset: int, count: int, classes: int, raws: Array) -> None:
    """`_highest_class` for a run of priors, in the usual case of float32."""
    last = 4 * (classes - LANES)
    for i in range(count):
        maxima, start = spread(-INFINITY, np.float32), 0
        while start < last:
            prefetch(ref.address, offset + start + _AHEAD)
            maxima = greater(load_floats(ref.address, offset + start), maxima)
            start += 4 * LANES
        prefetch(ref.address, offset + last + _AHEAD)
        raws[i] = highest(greater(load_floats(ref.address, offset + last), maxima))
        offset += ref.row_step


@helper
def _class_of(ref: Field, offset: int, classes: int, raw: Real) -> int:
    """The first of those same classes that has the highest output."""
    for start in range(0, classes, LANES):
        first = min(start, classes - LANES)
        mask = at_least(lanes_at(ref, offset + first * ref.column_step), raw)
        if mask:
            return first + signed(lowest_bit(mask))
    return 0


@helper
def _put_gaps(ref: Field, offset: int, columns: int, peak: Real, gaps: Array) -> None:
    if columns >= LANES and is_packed(ref, ref.column_step):
        for start in range(0, columns, LANES):
            first = min(start, columns - LANES)
            store_flat(gaps, first, lanes_at(ref, offset + first * ref.column_step) - peak)
    else:
        for column in range(columns):
            gaps[column] = value_at(ref, offset + column * ref.column_step) - peak


@helper
def _softmax_scores(
    job: PostprocessArgs, ref: Field, offset: int, count: int, running: Running
) -> None:
    """From the passing priors' raws, in place. One long loop takes several priors' weights."""
    (start, stop), raws, gaps = softmax_columns(job), running.raws, running.gaps
    columns, background = stop - start, job.head.background * ref.column_step
    each = _BATCH // columns + 1
    for first in range(0, count, each):
        size = min(each, count - first)
        for nth in range(size):
            at = offset + running.passed[first + nth] * ref.row_step
            peak = greater(value_at(ref, at + background), raws[first + nth])
            raws[first + nth] -= peak
            _put_gaps(ref, at + start * ref.column_step, columns, peak, part(gaps, nth * columns))
        for i in range(size * columns):
            running.weights[i] = softmax_weight(gaps[i])
        for nth in range(size):
            total, weights = 0, part(running.weights, nth * columns)
            for i in range(columns):
                total = add_weight(total, weights[i])
            running.others[first + nth] = np.float32(total)
    for i in range(count):
        raws[i] = softmax_share(raws[i], running.others[i])


@helper
def _scan_run(
    job: PostprocessArgs,
    image: int,
    level: int,
    first: int,
    count: int,
    running: Running,
    own: BestScores,
) -> None:
    """`own` starts at this run."""
    scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
    rule, classes, has_objectness = job.selection, job.head.classes, job.head.has_objectness
    floor, offset = least_raw(rule, rule.least_score), offset_of(scores, image, first)
    by_prior = classes >= LANES and is_packed(scores, scores.column_step)
    by_class = count >= LANES and has_row_lanes(scores) and not by_prior
    is_plain = by_prior and scores.kind == KIND_FLOAT32 and not has_objectness
    if by_class and has_objectness and classes > 1:
        # Where the objectness rules most priors out, read only the rest.
        open_gates = 0
        for i in range(0, count, 7):
            open_gates += objectness_in(job, gates, image, first + i) >= floor
        by_class = open_gates * 64 > count
    if by_class:
        _scan_classes(scores, image, first, count, classes, floor, own)
    elif is_plain:
        _scan_priors(scores, offset, count, classes, own.scores)
    are_scores = not (has_objectness or rule.logits or rule.softmax or rule.root)
    if are_scores and (by_class or (is_plain and rule.multi_label)):
        return
    passed, gap = 0, least_gap(rule.least_score)
    for start in range(0, count, LANES):
        mask = first_lanes(count - start)
        if count - start >= LANES:  # Memory past the run may be another thread's.
            if by_class or is_plain:
                maxima = load_flat(own.scores, start)
                mask = at_least(maxima, floor)
                if rule.softmax:  # Most priors are too far behind their background.
                    peaks = row_lanes(scores, image, first + start, job.head.background)
                    mask &= at_least(maxima - greater(peaks, maxima), gap)
            elif has_objectness and has_row_lanes(gates):
                mask = at_least(row_lanes(gates, image, first + start, 0), floor)
        while mask:
            i = start + lowest_bit(mask)
            mask &= mask - 1
            # Vectors take its sigmoid even if it is absent, and that of infinity is slow.
            objectness = value_in(gates, image, first + i, 0) if has_objectness else ZERO
            if has_objectness and not objectness >= floor:
                continue
            raw, at = own.scores[i], offset + i * scores.row_step
            if by_prior:
                raw = raw if is_plain else _highest_class(scores, at, classes)
                if raw >= floor and not rule.multi_label:
                    own.classes[i] = np.float32(_class_of(scores, at, classes, raw))
            elif not by_class:
                raw, column = best_class(scores, image, first + i, 0, classes, 1)
                own.classes[i] = np.float32(column)
            passes = raw >= floor
            if rule.softmax:
                peak = greater(value_at(scores, at + job.head.background * scores.column_step), raw)
                own.raws[i], passes = raw, raw - peak >= gap
            running.passed[passed], running.raws[passed], running.others[passed] = (
                i,
                raw,
                objectness,
            )
            passed += passes
    if rule.softmax:
        _softmax_scores(job, scores, offset, passed, running)
    else:
        for i in range(passed):  # A loop of its own, which vectorises.
            running.raws[i] = score_from(job, running.raws[i], running.others[i])
    for i in range(count):
        own.scores[i] = NO_SCORE
    for i in range(passed):
        own.scores[running.passed[i]] = running.raws[i]


@helper
def find_best_scores(
    job: PostprocessArgs, image: int, start: int, stop: int, running: Running, out: BestScores
) -> None:
    """Of these priors."""
    run = _SOFTMAX_RUN if job.selection.softmax else _RUN
    for level in range(job.head.levels):
        first, last = (
            max(level_entry(job, level, FIRST), start),
            min(level_entry(job, level, STOP), stop),
        )
        while first < last:
            at = image * job.head.priors + first
            own = BestScores(part(out.scores, at), part(out.classes, at), part(out.raws, at))
            _scan_run(job, image, level, first, min(run, last - first), running, own)
            first += run

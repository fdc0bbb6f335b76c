"""A Postprocessor's detections. A block walks one image's candidates in rounds, best first."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.boxes import NO_OFFSET, area, iou
from ..._core.postprocess.decode import (
    SUMS_BEFORE_POINTS,
    add_to_row,
    candidate,
    start_row,
    write_result,
)
from ..._core.postprocess.flaws import SAMPLES, TRAITS, row_traits, sample_traits, summary_of
from ..._core.postprocess.records import (
    OBJECTNESS,
    SCOPE_CLASS,
    SCOPE_IMAGE,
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
    best_key,
    class_key,
    count_quotas,
    group_of,
    last_key,
    least_best_score,
    least_class_raw,
    prior_and_column,
    quota_of,
)
from ..._core.types import INT32, INT64, NONE, Array, Box, Real
from ..runtime.blocks import block_scan, each_block, each_in_block, lane, split, warp, warps
from ..runtime.language import (
    WARP,
    atomic_add,
    ballot,
    barrier,
    block_memory,
    block_size,
    device,
    int64,
    kernel,
    load_four,
    lowest_bit,
    quotient,
    steps,
    store_four,
    thread,
)
from ..runtime.launcher import Launcher, blocks_for
from ..select import Ranking, sort_in_block
from .candidates import Shortlist, make_shortlist
from .scores import find_best_scores

_ROUND = 512  # candidates that are sorted and decoded at a time
_POOL = 4 * _ROUND
_SLICE = 2048  # priors whose best scores are screened at a time
_TILE = (1 << WARP) - 1
_COUNTS = 2 * TRAITS
_FIRST_ROW = blocks_for(SAMPLES, WARP) * WARP  # No warp has to take both samples and rows.
_ALIVE, _VOID = -1, -2  # in place of the row that a candidate is added to


class _Scratch(NamedTuple):
    seen: Array  # (B, quotas): how many candidates have been met
    boxes: Array  # a round's, for each image
    compared: Array  # for each row of the Found, the box that suppression compares
    groups: Array  # and the class that it suppresses


class _Round(NamedTuple):
    """In block memory."""

    keys: Array
    compared: Array
    groups: Array
    rows: Array


def postprocess_find(launcher: Launcher, job: PostprocessArgs) -> Found:
    rows, real = job.images * job.suppression.most, job.priors.dtype
    found = Found(
        launcher.scratch((2 * job.images,), INT64),
        launcher.scratch((rows,), INT64),
        launcher.scratch((rows, SUMS_BEFORE_POINTS + job.head.coordinates), real),
    )
    capacity = _Scratch(
        launcher.scratch((job.images, count_quotas(job)), INT64),
        launcher.scratch((job.images * _ROUND, 4), real),
        launcher.scratch((rows, 4), real),
        launcher.scratch((rows,), INT32),
    )
    best_scores = find_best_scores(launcher, job)
    shortlist = make_shortlist(launcher, job, best_scores)
    launcher.launch(_find_detections, job.images, job, best_scores, shortlist, capacity, found)
    return found


def postprocess_write(launcher: Launcher, job: PostprocessArgs, found: Found, out: Results) -> None:
    launcher.launch(_write_results, job.images + 1, job, found, out)


@device
def _open_key(
    job: PostprocessArgs,
    best: BestScores,
    image: int,
    prior: int,
    column: int,
    raw_floor: Real,
    capacity: _Scratch,
) -> int:
    level = level_of(job, prior)
    if capacity.seen[image, quota_of(job, level, column)] >= job.selection.top_k:
        return NONE
    scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
    return class_key(job, best, scores, gates, image, prior, column, raw_floor)


@device
def _select(
    job: PostprocessArgs,
    best_scores: BestScores,
    image: int,
    after: int,
    floor: int,
    every_class: bool,
    capacity: _Scratch,
    keys: Array,
) -> tuple[int, int]:
    """Put in order the best _ROUND keys from `floor` to below `after`.

    Returns their number, and the floor, which has risen if any were left out.
    """
    listed = block_memory(_SLICE, 1, np.int32)
    pooled, ever_listed = block_memory(1, 1, np.int32), block_memory(1, 1, np.int32)
    priors, rule, count, done = job.head.priors, job.selection, 0, 0
    base, width = image * priors, job.head.classes if every_class else 1
    if thread() == 0:
        pooled[0] = ever_listed[0] = 0
    barrier()
    for start in steps(0, priors, _SLICE):
        for prior in steps(start + thread(), min(start + _SLICE, priors), block_size()):
            if best_scores.scores[base + prior] >= least_best_score(floor):
                seen = capacity.seen[image, quota_of(job, level_of(job, prior), 0)]
                if rule.scope == SCOPE_CLASS or seen < rule.top_k:
                    listed[atomic_add(ever_listed, 0, 1) - done] = prior
        barrier()
        items, done = (ever_listed[0] - done) * width, ever_listed[0]
        for first in steps(0, max(items, 1), _ROUND):
            raw_floor = least_class_raw(job, floor)
            for item in steps(first + thread(), min(first + _ROUND, items), block_size()):
                nth, column = split(item, width)
                prior = listed[nth]
                if every_class:
                    key = _open_key(job, best_scores, image, prior, column, raw_floor, capacity)
                else:
                    key = best_key(job, best_scores, image, prior)
                if floor <= key < after:
                    keys[atomic_add(pooled, 0, 1)] = key
            barrier()
            count = pooled[0]
            if count > _POOL - _ROUND or (start + _SLICE >= priors and first + _ROUND >= items):
                sort_in_block(Ranking(keys, keys), count)  # Keys never tie.
                if count > _ROUND:
                    count, floor = _ROUND, keys[_ROUND - 1]
                    if thread() == 0:
                        pooled[0] = _ROUND
            barrier()
    return count, floor


@device
def _take_listed(
    job: PostprocessArgs,
    shortlist: Shortlist,
    image: int,
    start: int,
    capacity: _Scratch,
    keys: Array,
) -> tuple[int, int]:
    """As `_select`, from the next _ROUND keys of the list."""
    listed, count = shortlist.sizes[image, 0], 0
    stop = min(start + _ROUND, listed)
    for first in steps(start, stop, block_size()):
        key = shortlist.keys[image, min(first + thread(), stop - 1)]
        prior, column = prior_and_column(job, key)
        seen = capacity.seen[image, quota_of(job, level_of(job, prior), column)]
        is_open = first + thread() < stop and seen < job.selection.top_k
        before, added = block_scan(1 if is_open else 0)
        if is_open:
            keys[count + before] = key
        count += added
    barrier()
    is_last = stop == shortlist.sizes[image, 1]
    return count, shortlist.sizes[image, 2] if is_last else shortlist.keys[image, stop - 1]


@device
def _suppresses(job: PostprocessArgs, better: Box, box: Box) -> bool:
    overlap = iou(better, area(better, NO_OFFSET), box, area(box, NO_OFFSET))
    return bool(overlap >= job.suppression.least_iou)


@device
def _decode(
    job: PostprocessArgs, image: int, count: int, total: int, capacity: _Scratch, own: _Round
) -> None:
    """Hold a round's candidates to their quotas, and test them against earlier rounds' boxes."""
    quotas, rule = block_memory(_ROUND, 1, np.int32), job.suppression
    for i in each_in_block(count):
        prior, column = prior_and_column(job, own.keys[i])
        quotas[i] = quota_of(job, level_of(job, prior), column)
        atomic_add(capacity.seen, image * quotient(capacity.seen.size, job.images) + quotas[i], 1)
    barrier()
    for i in each_in_block(count):
        prior, column = prior_and_column(job, own.keys[i])
        rank = capacity.seen[image, quotas[i]] - 1  # of the round's last in this quota
        if job.selection.scope == SCOPE_IMAGE:
            rank -= count - 1 - i
        elif rank >= job.selection.top_k:
            for later in steps(i + 1, count, 1):
                rank -= 1 if quotas[later] == quotas[i] else 0
        group = group_of(job, image, prior, column)
        box, compared, is_sound = candidate(job, image, level_of(job, prior), prior, group)
        owner, row = _ALIVE if is_sound and rank < job.selection.top_k else _VOID, 0
        while owner == _ALIVE and row < total and rule.is_greedy:
            kept = image * rule.most + row
            if capacity.groups[kept] == group and _suppresses(
                job, load_four(capacity.compared, kept), compared
            ):
                owner = row if rule.weighted else _VOID
            row += 1
        own.groups[i], own.rows[i] = group, owner
        store_four(own.compared, i, compared)
        store_four(capacity.boxes, image * _ROUND + i, box)
    barrier()


@device
def _is_rival(job: PostprocessArgs, own: _Round, better: int, i: int) -> bool:
    if own.groups[better] != own.groups[i]:
        return False
    return _suppresses(job, load_four(own.compared, better), load_four(own.compared, i))


@device
def _kept_in_tile(job: PostprocessArgs, own: _Round, first: int, alive: int, room: int) -> int:
    """Of WARP candidates, a bit for each of the `alive` that NMS keeps, up to `room` of them."""
    beaten = block_memory(WARP, 1, np.int64)  # for each, a bit for those that it suppresses
    for nth in steps(warp(), WARP, warps()):
        if alive >> nth & 1:
            is_later = lane() > nth and alive >> lane() & 1
            bits = ballot(is_later and _is_rival(job, own, first + nth, first + lane()))
            if lane() == 0:
                beaten[nth] = int64(bits)
    barrier()
    kept = 0
    while alive and room:
        nth = lowest_bit(alive)
        kept, alive, room = kept | 1 << nth, alive & (alive - 1) & ~beaten[nth], room - 1
    return kept


@device
def _suppress(
    job: PostprocessArgs,
    image: int,
    count: int,
    total: int,
    capacity: _Scratch,
    own: _Round,
    found: Found,
) -> int:
    """Settle WARP candidates at a time. Returns how many rows the image has after this round."""
    rule = job.suppression
    for first in steps(0, count, WARP):
        alive = int64(ballot(first + lane() < count and own.rows[first + lane()] == _ALIVE)) & _TILE
        if not alive or total == rule.most:
            continue
        kept, before = _kept_in_tile(job, own, first, alive, rule.most - total), total
        for i in steps(first + thread(), count, block_size()):
            rest, row = kept if own.rows[i] == _ALIVE else 0, before
            while rest:
                leader = first + lowest_bit(rest)
                if leader == i:
                    own.rows[i], at = row, image * rule.most + row
                    capacity.groups[at] = own.groups[i]
                    store_four(capacity.compared, at, load_four(own.compared, i))
                    start_row(job, found, at, own.keys[i])
                    break
                if _is_rival(job, own, leader, i):
                    own.rows[i] = row if rule.weighted else _VOID
                    break
                rest, row = rest & (rest - 1), row + 1
        while kept:
            kept, total = kept & (kept - 1), total + 1
        barrier()
    barrier()
    return total


@device
def _keep_all(
    job: PostprocessArgs, image: int, count: int, total: int, own: _Round, found: Found
) -> int:
    """As `_suppress`, for a walk that suppresses nothing."""
    most = job.suppression.most
    for first in steps(0, count, block_size()):
        i = first + thread()
        is_alive = i < count and own.rows[i] == _ALIVE
        before, added = block_scan(1 if is_alive else 0)
        if is_alive and total + before < most:
            own.rows[i] = total + before
            start_row(job, found, image * most + total + before, own.keys[i])
        total = min(total + added, most)
    barrier()
    return total


@device
def _add_members(
    job: PostprocessArgs, image: int, count: int, capacity: _Scratch, own: _Round, found: Found
) -> None:
    """The thread of a row's first member adds them all, so the sums round as on the CPU."""
    rule = job.suppression
    for i in each_in_block(count):
        row, is_first = own.rows[i], own.rows[i] >= 0
        for earlier in steps(0, i if is_first and rule.weighted else 0, 1):
            is_first &= own.rows[earlier] != row
        for member in steps(i, (count if rule.weighted else i + 1) if is_first else i, 1):
            if own.rows[member] == row:
                box = load_four(capacity.boxes, image * _ROUND + member)
                add_to_row(job, found, image * rule.most + row, image, own.keys[member], box)


@device
def _report(job: PostprocessArgs, image: int, total: int, best: int, found: Found) -> None:
    """The image's count, and the summary of its traits."""
    counts = block_memory(_COUNTS, 1, np.int32)
    for i in each_in_block(_COUNTS):
        counts[i] = 0
    barrier()
    for nth in each_in_block(_FIRST_ROW + total):
        traits, first = sample_traits(job, image, nth, best) if nth < SAMPLES else 0, 0
        if nth >= _FIRST_ROW:
            traits, first = row_traits(job, found, image, nth - _FIRST_ROW), TRAITS
        while traits:
            atomic_add(counts, first + lowest_bit(traits), 1)
            traits &= traits - 1
    barrier()
    if thread() == 0:
        found.counts[image], found.counts[job.images + image] = total, summary_of(counts)


@kernel(_ROUND)
def _find_detections(
    job: PostprocessArgs,
    best_scores: BestScores,
    shortlist: Shortlist,
    capacity: _Scratch,
    found: Found,
) -> None:
    own = _Round(
        block_memory(_POOL, 1, np.int64),
        block_memory(_ROUND, 4, np.float32),
        block_memory(_ROUND, 1, np.int32),
        block_memory(_ROUND, 1, np.int32),
    )
    for image in each_block(job.images):
        for quota in each_in_block(quotient(capacity.seen.size, job.images)):
            capacity.seen[image, quota] = 0
        barrier()
        total, after, start, best = 0, BEFORE_ALL, 0, NONE
        listed = shortlist.sizes[image, 0] if len(shortlist.sizes) else 0
        while after > last_key(job) and (total < job.suppression.most or job.suppression.weighted):
            if start < listed:
                count, floor = _take_listed(job, shortlist, image, start, capacity, own.keys)
                start += _ROUND
            else:
                # Best scores alone give a floor that spares reading most priors' other classes.
                count, floor = 0, last_key(job)
                for turn in steps(0, 2 if job.selection.multi_label else 1, 1):
                    count, floor = _select(
                        job, best_scores, image, after, floor, turn > 0, capacity, own.keys
                    )
            best = max(best, own.keys[0]) if count else best
            _decode(job, image, count, total, capacity, own)
            if job.suppression.is_greedy:
                total = _suppress(job, image, count, total, capacity, own, found)
            else:
                total = _keep_all(job, image, count, total, own, found)
            after = floor
            _add_members(job, image, count, capacity, own, found)
        _report(job, image, total, best, found)


@kernel()
def _write_results(job: PostprocessArgs, found: Found, out: Results) -> None:
    for image in each_block(job.images + 1):
        before = 0
        for earlier in each_in_block(image):
            before += found.counts[earlier]
        first = block_scan(before)[1]
        if thread() == 0:
            out.offsets[image] = first
        for nth in each_in_block(found.counts[image] if image < job.images else 0):
            write_result(job, found, image, nth, first + nth, out)


# Takes rows out of a `Found`, for the steps that follow the walk.


@kernel()
def close_gaps(found: Found, images: int, rows: int, most: int) -> None:
    """Of each image's `rows`, keep the first `most` whose keys are not NONE."""
    width = quotient(found.sums.size, len(found.sums))
    for image in each_block(images):
        count, total = found.counts[image], 0
        for first in steps(0, count, block_size()):
            source = image * rows + first + thread()
            key = found.keys[source] if first + thread() < count else NONE
            before, added = block_scan(1 if key != NONE else 0)
            target, moves = image * rows + total + before, key != NONE and total + before < most
            if moves:
                found.keys[target] = key
            for i in steps(0, width, 1):
                value = found.sums[source, i] if moves else ZERO
                barrier()  # One thread's target is another's source.
                if moves:
                    found.sums[target, i] = value
            total = min(total + added, most)
        barrier()
        if thread() == 0:
            found.counts[image] = total

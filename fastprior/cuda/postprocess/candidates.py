"""Each image's best candidates in order, for a Postprocessor that takes several classes of a prior.

One block would need milliseconds to read all those classes, and again for each of its rounds. So
a floor is set that a few thousand priors reach. The whole card counts those priors' candidates into
bins of scores, lists the best bins that fit, and ranks each key within its bin. The list decides
how much work is done, never a result.
"""

from typing import NamedTuple

import numpy as np

from ..._core.postprocess.records import (
    OBJECTNESS,
    SCORES,
    BestScores,
    Field,
    PostprocessArgs,
    field,
    level_of,
    offset_of,
    value_at,
)
from ..._core.postprocess.scores import (
    class_key,
    last_key,
    least_best_score,
    least_class_raw,
    least_raw_at,
)
from ..._core.select import least_key
from ..._core.types import INT64, Array, Real
from ..runtime.blocks import block_scan, each_block, each_in_block, each_in_grid, split
from ..runtime.driver import empty_view
from ..runtime.language import (
    THREADS,
    atomic_add,
    atomic_max,
    barrier,
    block_memory,
    block_size,
    device,
    kernel,
    lowest_bit,
    quotient,
    steps,
    thread,
)
from ..runtime.launcher import Launcher, blocks_for

_BINS = 1024
_CAPACITY = 8192  # keys of an image
_LEAST_PRIORS, _PRIORS_PER_ROW = 2048, 8  # that reach the floor
_CLASSES = 32  # that one thread reads
_ONE_BITS = int(np.float32(1).view(np.int32))


class Shortlist(NamedTuple):
    sizes: Array  # (B, 3): how many candidates are listed, how many reach the floor, and its key
    keys: Array  # (B, capacity), best first


class _Bins(NamedTuple):
    """Bin 0 has the highest scores."""

    shift: int
    counts: Array  # (B, 2 * _BINS): each bin's candidates, then how many of them are placed
    starts: Array  # (B, _BINS): each bin's place in the list
    keys: Array  # as the Shortlist's, but in any order within a bin


_NO_LIST = Shortlist(empty_view(INT64), empty_view(INT64))


def make_shortlist(launcher: Launcher, job: PostprocessArgs, best_scores: BestScores) -> Shortlist:
    """It is empty if each prior has one candidate, since `best_scores` then holds them all."""
    if not job.selection.multi_label:
        return _NO_LIST
    images, head = job.images, job.head
    rows = images, min(_CAPACITY, head.priors * head.classes)
    out = Shortlist(launcher.scratch((images, 3), INT64), launcher.scratch(rows, INT64))
    # Bins run from the threshold to 1, evenly in a float's bits.
    least_bits = int(np.float32(min(max(job.selection.least_score, 2**-20), 1)).view(np.int32))
    bins = _Bins(
        ((_ONE_BITS - least_bits) // _BINS).bit_length(),
        launcher.scratch((images, 2 * _BINS), INT64),
        launcher.scratch((images, _BINS), INT64),
        launcher.scratch(rows, INT64),
    )
    # The best scores say nothing of the wanted classes, if only some are.
    wanted = max(_PRIORS_PER_ROW * job.suppression.most, _LEAST_PRIORS)
    wanted = head.priors + 1 if head.last_wanted else wanted
    launcher.launch(_set_floors, images, job, best_scores, wanted, bins, out)
    tasks = images * blocks_for(head.priors)
    for is_placing in (False, True):
        launcher.launch(_bin_candidates, tasks, job, best_scores, tasks, is_placing, bins, out)
    launcher.launch(_rank_in_bins, blocks_for(out.keys.size), bins, out)
    return out


@device
def _bin(bins: _Bins, key: int) -> int:
    return min(max((_ONE_BITS - (key >> 32)) >> bins.shift, 0), _BINS - 1)


@kernel(_BINS)
def _set_floors(
    job: PostprocessArgs, best_scores: BestScores, wanted: int, bins: _Bins, out: Shortlist
) -> None:
    """The bottom of the bin that holds the `wanted`-th best prior. It clears the counts too."""
    table, priors = block_memory(_BINS, 1, np.int32), job.head.priors
    for image in each_block(job.images):
        for i in each_in_block(_BINS):
            table[i] = bins.counts[image, i] = bins.counts[image, _BINS + i] = 0
        if thread() == 0:
            out.sizes[image, 0], out.sizes[image, 1], out.sizes[image, 2] = 0, 0, last_key(job)
        barrier()
        for prior in each_in_block(priors if wanted < priors else 0):
            score = best_scores.scores[image * priors + prior]
            if score >= job.selection.least_score:
                atomic_add(table, _bin(bins, least_key(abs(score))), 1)
        barrier()
        above = 0
        for first in steps(0, _BINS, block_size()):
            i = first + thread()
            own = table[i] if i < _BINS - 1 else 0
            before, added = block_scan(own)
            if above + before < wanted <= above + before + own:
                bottom = (_ONE_BITS - ((i + 1) << bins.shift) + 1) << 32
                out.sizes[image, 2] = max(bottom, last_key(job))
            above += added


@device
def _find_ends(bins: _Bins, image: int, ends: Array) -> int:
    """Fill in where each bin ends in the list, or that it does not fit. Returns their total."""
    run = quotient(_BINS + block_size() - 1, block_size())
    first, last, own = thread() * run, min((thread() + 1) * run, _BINS), 0
    for i in steps(first, last, 1):
        own += bins.counts[image, i]
    end, total = block_scan(own)
    for i in steps(first, last, 1):
        end += bins.counts[image, i]
        ends[i] = min(end, _CAPACITY + 1)
    return total


@device
def _place(bins: _Bins, image: int, key: int, ends: Array, out: Shortlist) -> None:
    own, capacity = _bin(bins, key), quotient(out.keys.size, len(out.keys))
    if ends[own] <= capacity:
        start = ends[own - 1] if own else 0
        nth = atomic_add(bins.counts, (2 * image + 1) * _BINS + own, 1)
        bins.keys[image, start + nth] = key
        if nth == 0:
            bins.starts[image, own] = start
            atomic_max(out.sizes, 3 * image, ends[own])


@device
def _reaching(ref: Field, image: int, prior: int, first: int, count: int, floor: Real) -> int:
    """A bit for each of `count` classes. No load waits for the one before it."""
    offset, bits = offset_of(ref, image, prior) + first * ref.column_step, 0
    for nth in steps(0, count, 1):
        bits |= (1 if value_at(ref, offset + nth * ref.column_step) >= floor else 0) << nth
    return bits


@kernel(resident=3)
def _bin_candidates(
    job: PostprocessArgs,
    best_scores: BestScores,
    tasks: int,
    is_placing: bool,
    bins: _Bins,
    out: Shortlist,
) -> None:
    """Count them, or place them. A task is THREADS priors of one image, of which few matter."""
    table, priors, classes = block_memory(_BINS, 1, np.int32), job.head.priors, job.head.classes
    listed = block_memory(THREADS, 1, np.int32)
    for task in each_block(tasks):
        image, tile = split(task, quotient(priors + THREADS - 1, THREADS))
        floor, count = out.sizes[image, 2], 0
        for first in steps(tile * THREADS, min((tile + 1) * THREADS, priors), block_size()):
            prior = min(first + thread(), priors - 1)
            is_open = best_scores.scores[image * priors + prior] >= least_best_score(floor)
            is_open &= first + thread() < priors
            before, added = block_scan(1 if is_open else 0)
            if is_open:
                listed[count + before] = prior
            count += added
        if not count:
            continue
        if is_placing:
            total = _find_ends(bins, image, table)
            if thread() == 0:
                atomic_max(out.sizes, 3 * image + 1, total)
        else:
            for i in each_in_block(_BINS):
                table[i] = 0
        barrier()
        for item in each_in_block(count * quotient(classes + _CLASSES - 1, _CLASSES)):
            part, nth = split(item, count)
            prior, first = listed[nth], part * _CLASSES
            level, least = level_of(job, prior), least_class_raw(job, floor)
            scores, gates = field(job, level, SCORES), field(job, level, OBJECTNESS)
            raw_floor = least_raw_at(job, best_scores, image * priors + prior, floor, least)
            bits = _reaching(scores, image, prior, first, min(_CLASSES, classes - first), raw_floor)
            while bits:
                column, bits = first + lowest_bit(bits), bits & (bits - 1)
                key = class_key(job, best_scores, scores, gates, image, prior, column, raw_floor)
                if key >= floor and is_placing:
                    _place(bins, image, key, table, out)
                elif key >= floor:
                    atomic_add(table, _bin(bins, key), 1)
        barrier()
        for i in each_in_block(0 if is_placing else _BINS):
            if table[i]:
                atomic_add(bins.counts, 2 * image * _BINS + i, table[i])


@kernel()
def _rank_in_bins(bins: _Bins, out: Shortlist) -> None:
    for index in each_in_grid(out.keys.size):
        image, slot = split(index, quotient(out.keys.size, len(out.keys)))
        if slot < out.sizes[image, 0]:
            key = bins.keys[index]
            start = position = bins.starts[image, _bin(bins, key)]
            for other in steps(start, start + bins.counts[image, _bin(bins, key)], 1):
                position += 1 if bins.keys[image, other] > key else 0
            out.keys[image, position] = key

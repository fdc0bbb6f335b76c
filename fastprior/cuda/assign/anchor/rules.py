"""Matches one chunk of priors to one image's boxes, once each box knows its own best prior.

The boxes that can matter to the chunk are staged in shared memory, and a thread takes a prior.
Among many, each warp first picks those that can matter to its own few priors.
Global atomics would not serve: one key cannot hold a float64 IoU, or all the priors that tie.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...._core.assign.anchor import ALL_TIED, PriorIndex, Rule
from ...._core.assign.records import GroundTruth
from ...._core.boxes.geometry import NO_OFFSET, area, overlap_and_union
from ...._core.math.arithmetic import ONE, ZERO, quick_max, quick_min
from ...._core.math.sort_keys import wins
from ...._core.types import BACKGROUND, IGNORED, NONE, Array, NumPyArray, Real
from ...index.search import BestPriors
from ...index.summaries import GROUP_BITS, bound_of, run_summaries, split_summaries
from ...runtime.blocks import block_best, each_in_block, lane
from ...runtime.language import (
    WARP,
    any_in_block,
    atomic_add,
    atomic_max,
    ballot,
    barrier,
    block_memory,
    block_size,
    device,
    load_four,
    lowest_bit,
    steps,
    store_four,
    thread,
)
from ...runtime.views import View

CHUNK = 512  # priors
_STAGE = 256  # boxes
_FEW = 3  # staged boxes, which are quicker to try than to bound


class ChunkArgs(NamedTuple):
    boxes: Array  # of the priors
    variances: Array
    chunks: Array  # a summary of each run of CHUNK priors
    groups: Array  # two of each run of 32
    rule: Rule
    gt: GroundTruth


class _Claims(NamedTuple):
    """For each prior of the chunk."""

    iou: Array
    box: Array  # its best so far
    holder: Array  # the box that the rule gives it to, whatever their IoU


class _Stage(NamedTuple):
    corners: Array
    best_iou: Array  # of the box, with any prior
    row: Array  # among the image's valid boxes


def on_device(upload: Callable[[NumPyArray], View], priors: PriorIndex) -> tuple[PriorIndex, Any]:
    """The index, and the first fields of a `ChunkArgs`."""
    host = [np.asarray(table) for table in priors]
    index, summaries = (
        PriorIndex(*map(upload, host)),
        (run_summaries(host[0], CHUNK), split_summaries(host[0])),
    )
    return index, (index.boxes, index.variances, *map(upload, summaries))


@device
def is_background(job: ChunkArgs, found: BestPriors, image: int, chunk: int) -> bool:
    """Whether no box can matter to the chunk. A whole block calls it, and it is a barrier.

    That holds for most chunks of an ordinary image. In a crowd it is not worth asking.
    """
    first, last = job.gt.starts[image], job.gt.stops[image]
    row, matters = first + thread(), last - first > block_size()
    if row < last and not matters:
        own, box = found.prior[row], load_four(job.gt.boxes, row)
        floor = job.rule.negative
        if job.rule.rescue == ALL_TIED and own >= 0:
            floor = quick_min(floor, found.iou[row])
        is_near = bound_of(job.chunks, chunk, box) >= floor
        matters = is_near | (0 <= own - chunk * CHUNK < CHUNK)
    return not any_in_block(matters)


@device
def _floor(job: ChunkArgs, found: BestPriors, chunk: int, first: int, last: int) -> Real:
    """No lower IoU can change the chunk's matches.

    Under ALL_TIED a rescued prior keeps its own best box, which is at least as good as the
    rescuer, however weak that is.
    """
    floor = job.rule.negative
    if job.rule.rescue != ALL_TIED:
        return floor
    for row in steps(first + thread(), last, block_size()):
        best = found.iou[row]
        if (
            ZERO < best < floor
            and bound_of(job.chunks, chunk, load_four(job.gt.boxes, row)) >= best
        ):
            floor = best
    if any_in_block(floor < job.rule.negative):
        floor = -block_best(-floor, 0, False, job.boxes)[0]
    return floor


@device
def _worth_trying(
    job: ChunkArgs, prior: int, stage: _Stage, first: int, staged: int, floor: Real
) -> int:
    """A bit for each of a warp's worth of staged boxes that can matter to the prior's group."""
    i, group = first + lane(), 2 * (prior >> GROUP_BITS)
    can_matter = i < staged
    if can_matter and staged > _FEW:
        box = load_four(stage.corners, i)
        can_matter = (
            quick_max(bound_of(job.groups, group, box), bound_of(job.groups, group + 1, box))
            >= floor
        )
    return ballot(can_matter)


@device
def _claim(
    job: ChunkArgs, prior: int, stage: _Stage, staged: int, floor: Real, state: _Claims, slot: int
) -> None:
    rule, corners = job.rule, load_four(job.boxes, prior)
    prior_area = area(corners, NO_OFFSET)
    best_iou, best_row = state.iou[slot], state.box[slot]
    for first in steps(0, staged, WARP):
        bits = _worth_trying(job, prior, stage, first, staged, floor)
        while bits:
            i, bits = first + lowest_bit(bits), bits & (bits - 1)
            box = load_four(stage.corners, i)
            overlap, union = overlap_and_union(
                box, area(box, NO_OFFSET), corners, prior_area, NO_OFFSET
            )
            if overlap > ZERO:
                score = overlap / union
                is_rival = score >= quick_max(best_iou, rule.least)
                if is_rival and wins(score, stage.row[i], best_iou, best_row, rule.last_wins):
                    best_iou, best_row = score, stage.row[i]
                if score == stage.best_iou[i]:
                    state.holder[slot] = stage.row[i]
    state.iou[slot], state.box[slot] = best_iou, best_row


@device
def match_chunk(job: ChunkArgs, found: BestPriors, image: int, chunk: int, matched: Array) -> int:
    """Fill shared `matched` for the chunk's priors, and return how many it has.

    A whole block calls it. Each thread writes the slots that `each_in_block` gives it.
    """
    state = _Claims(block_memory(CHUNK, 1, job.boxes), matched, block_memory(CHUNK, 1, np.int32))
    stage = _Stage(
        block_memory(_STAGE, 4, job.boxes),
        block_memory(_STAGE, 1, job.boxes),
        block_memory(_STAGE, 1, np.int32),
    )
    count = block_memory(1, 1, np.int32)
    rule, size = job.rule, min(CHUNK, len(job.boxes) - chunk * CHUNK)
    first, last = job.gt.starts[image], job.gt.stops[image]
    keeps_own_box = rule.rescue == ALL_TIED

    slots = (size + WARP - 1) & -WARP  # Whole warps claim: the spare threads repeat the last prior.
    for slot in each_in_block(slots):
        state.iou[slot], state.box[slot], state.holder[slot] = ZERO, NONE, NONE
    if thread() == 0:
        count[0] = 0
    floor, staged_before = _floor(job, found, chunk, first, last), 0
    for start in steps(first, last, _STAGE):
        barrier()
        for row in steps(start + thread(), min(start + _STAGE, last), block_size()):
            own = found.prior[row]
            if not keeps_own_box and 0 <= own - chunk * CHUNK < size:
                atomic_max(state.holder, own - chunk * CHUNK, row - first)
            # A box with no prior of its own may still have lost them all to others.
            box = load_four(job.gt.boxes, row)
            if bound_of(job.chunks, chunk, box) >= floor:
                i = atomic_add(count, 0, 1) - staged_before
                store_four(stage.corners, i, box)
                stage.best_iou[i] = found.iou[row] if keeps_own_box and own != NONE else -ONE
                stage.row[i] = row - first
        barrier()
        staged, staged_before = count[0] - staged_before, count[0]
        for slot in each_in_block(slots if staged else 0):
            _claim(job, chunk * CHUNK + min(slot, size - 1), stage, staged, floor, state, slot)
    for slot in each_in_block(size):
        if state.holder[slot] != NONE:
            if not keeps_own_box:
                matched[slot] = state.holder[slot]
        elif state.iou[slot] < rule.positive:
            matched[slot] = IGNORED if state.iou[slot] >= rule.negative else BACKGROUND
    return size

"""Task-aligned assignment. Until the last kernel, the outputs hold the points' claims."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, GroundTruth, ThreadTile
from ..._core.elementary import bits_of, from_bits
from ..._core.matchers import task_aligned as rules
from ..._core.matchers.common import level_at, put_match, x_of, y_of
from ..._core.matchers.task_aligned import GtBox, MatchState, TaskAligned
from ..._core.select import raise_to
from ..._core.types import BACKGROUND, FLOAT32, INT64, NONE, Array
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_memory, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher
from .common import (
    BOX_THREADS,
    KEYS,
    box_blocks,
    merge_lists,
    prior_blocks,
    start_lists,
    thread_tile,
)


class Scales(NamedTuple):
    """The parts of each box's Scale."""

    metric: Array
    overlap: Array
    cutoff: Array


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: TaskAligned) -> None:
    scales = Scales(*[launcher.scratch(gt.labels.shape, t) for t in (FLOAT32, FLOAT32, INT64)])
    launcher.launch(_take, box_blocks(gt), job, gt, rule)
    launcher.launch(_settle, box_blocks(gt), job, gt, rule, scales)
    launcher.launch(_finish, prior_blocks(job), job, gt, rule, scales)


@device
def _claims(job: AssignArgs, gt: GroundTruth, image: int) -> MatchState:
    return MatchState(job.out.matched, job.out.labels, image * job.width, gt.starts[image])


@device
def _rank(
    job: AssignArgs, rule: TaskAligned, own: GtBox, state: MatchState, tile: ThreadTile, keys: Array
) -> None:
    at, least = thread() * rule.top_k, ZERO
    for nth in range(job.grid.levels):
        level = level_at(job.grid, job.grid.levels - 1 - nth)
        top, bottom, left, right = rules.candidates(level, own)
        for row in steps(top + tile.row, bottom, tile.rows):
            first = level.first + row * level.columns
            for point in steps(first + left + tile.column, first + right, tile.columns):
                if not rules.is_inside(own, x_of(level, point - first), y_of(level, row)):
                    continue
                overlap = rules.overlap_at(job.predictions, own, point)
                rules.bid(own, point, overlap, state)
                if overlap > least:
                    score = rules.score_at(job.predictions, own, point)
                    rules.consider(rule, point, score, overlap, keys, at, rule.top_k)
                    least = rules.least_overlap(rule, keys[at + rule.top_k - 1])


@kernel(BOX_THREADS)
def _take(job: AssignArgs, gt: GroundTruth, rule: TaskAligned) -> None:
    keys = block_memory(KEYS, 1, np.int64)
    tile, members = thread_tile(rule.top_k)
    for slot in each_block(len(gt.labels)):
        image = int64(gt.images[slot])
        if image != NONE:
            own, state = rules.gt_box_at(gt, rule, image, slot), _claims(job, gt, image)
            start_lists(keys, rule.top_k, members, 0)
            _rank(job, rule, own, state, tile, keys)
            merge_lists(keys, rule.top_k, members)
            if thread() == 0:
                rules.take_ranked(job.grid, job.predictions, rule, own, job.width, keys, state)


@device
def _rank_owned(
    job: AssignArgs,
    rule: TaskAligned,
    own: GtBox,
    state: MatchState,
    tile: ThreadTile,
    keys: Array,
    highest: Array,
) -> None:
    size = max(rule.final_k, 1)
    for index in range(job.grid.levels):
        level = level_at(job.grid, index)
        top, bottom, left, right = rules.candidates(level, own)
        for row in steps(top + tile.row, bottom, tile.rows):
            first = level.first + row * level.columns
            for point in steps(first + left + tile.column, first + right, tile.columns):
                if rules.owner(state, point) == own.slot:
                    overlap = rules.owned_overlap(job.predictions, own, point, state)
                    score = rules.score_at(job.predictions, own, point)
                    rules.consider(rule, point, score, overlap, keys, thread() * size, size)
                    raise_to(highest, 0, bits_of(overlap))


@kernel(BOX_THREADS)
def _settle(job: AssignArgs, gt: GroundTruth, rule: TaskAligned, scales: Scales) -> None:
    keys, highest = block_memory(KEYS, 1, np.int64), block_memory(1, 1, np.int32)
    size = max(rule.final_k, 1)
    tile, members = thread_tile(size)
    for slot in each_block(len(gt.labels)):
        image = int64(gt.images[slot])
        if image != NONE:
            own, state = rules.gt_box_at(gt, rule, image, slot), _claims(job, gt, image)
            if thread() == 0:
                highest[0] = 0
            start_lists(keys, size, members, 0)
            _rank_owned(job, rule, own, state, tile, keys, highest)
            merge_lists(keys, size, members)
            if thread() == 0:
                overlap = from_bits(highest[0])
                scale = rules.settle(job.predictions, rule, own, job.width, state, keys, overlap)
                scales.metric[slot], scales.overlap[slot], scales.cutoff[slot] = scale


@kernel()
def _finish(job: AssignArgs, gt: GroundTruth, rule: TaskAligned, scales: Scales) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        state = _claims(job, gt, image)
        slot, quality = rules.owner(state, point), ZERO
        if slot != BACKGROUND:
            own = rules.gt_box_at(gt, rule, image, slot)
            scale = scales.metric[slot], scales.overlap[slot], scales.cutoff[slot]
            slot, quality = rules.verdict(job.predictions, rule, own, point, state, scale)
        put_match(job, gt, image, point, slot, quality)

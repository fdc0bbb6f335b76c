"""Task-aligned assignment. Until the last kernel, the outputs hold the points' claims."""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO
from ..._core.elementary import bits_of, from_bits
from ..._core.matchers import task_aligned as rules
from ..._core.matchers.lattice import level_at
from ..._core.matchers.ranking import raise_to
from ..._core.matchers.records import Job, Team, Truth
from ..._core.matchers.task_aligned import Claims, Subject, TaskAligned
from ..._core.matchers.writing import put_match
from ..._core.records import BACKGROUND, FLOAT32, INT64, NONE, Array
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_memory, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher
from .teams import KEYS, TEAM_THREADS, box_blocks, merge_lists, prior_blocks, start_lists, team_for


class Scales(NamedTuple):
    """The parts of each box's Scale."""

    metric: Array
    overlap: Array
    cutoff: Array


def match(launcher: Launcher, job: Job, truth: Truth, rule: TaskAligned) -> None:
    scales = Scales(*[launcher.scratch(truth.labels.shape, t) for t in (FLOAT32, FLOAT32, INT64)])
    launcher.launch(_take, box_blocks(truth), job, truth, rule)
    launcher.launch(_settle, box_blocks(truth), job, truth, rule, scales)
    launcher.launch(_finish, prior_blocks(job), job, truth, rule, scales)


@device
def _claims(job: Job, truth: Truth, image: int) -> Claims:
    return Claims(job.out.matched, job.out.labels, image * job.width, truth.starts[image])


@device
def _rank(
    job: Job, rule: TaskAligned, own: Subject, claims: Claims, team: Team, keys: Array
) -> None:
    at, least = thread() * rule.top_k, ZERO
    for nth in range(job.lattice.levels):
        level = level_at(job.lattice, job.lattice.levels - 1 - nth)
        top, bottom, left, right = rules.candidates(level, own)
        for row in steps(top + team.row, bottom, team.rows):
            first = level.first + row * level.columns
            for point in steps(first + left + team.column, first + right, team.columns):
                overlap = rules.overlap_at(job.predictions, own, point)
                rules.bid(own, point, overlap, claims)
                if overlap > least:
                    score = rules.score_at(job.predictions, own, point)
                    rules.consider(rule, point, score, overlap, keys, at, rule.top_k)
                    least = rules.least_overlap(rule, keys[at + rule.top_k - 1])


@kernel(TEAM_THREADS)
def _take(job: Job, truth: Truth, rule: TaskAligned) -> None:
    keys = block_memory(KEYS, 1, np.int64)
    team, members = team_for(rule.top_k)
    for slot in each_block(len(truth.labels)):
        image = int64(truth.images[slot])
        if image != NONE:
            own, claims = rules.subject_at(truth, rule, image, slot), _claims(job, truth, image)
            start_lists(keys, rule.top_k, members, 0)
            _rank(job, rule, own, claims, team, keys)
            merge_lists(keys, rule.top_k, members)
            if thread() == 0:
                rules.take_ranked(job.lattice, job.predictions, rule, own, job.width, keys, claims)


@device
def _rank_owned(
    job: Job,
    rule: TaskAligned,
    own: Subject,
    claims: Claims,
    team: Team,
    keys: Array,
    highest: Array,
) -> None:
    size = max(rule.final_k, 1)
    for index in range(job.lattice.levels):
        level = level_at(job.lattice, index)
        top, bottom, left, right = rules.candidates(level, own)
        for row in steps(top + team.row, bottom, team.rows):
            first = level.first + row * level.columns
            for point in steps(first + left + team.column, first + right, team.columns):
                if rules.owner(claims, point) == own.slot:
                    overlap = rules.owned_overlap(job.predictions, own, point, claims)
                    score = rules.score_at(job.predictions, own, point)
                    rules.consider(rule, point, score, overlap, keys, thread() * size, size)
                    raise_to(highest, 0, bits_of(overlap))


@kernel(TEAM_THREADS)
def _settle(job: Job, truth: Truth, rule: TaskAligned, scales: Scales) -> None:
    keys, highest = block_memory(KEYS, 1, np.int64), block_memory(1, 1, np.int32)
    size = max(rule.final_k, 1)
    team, members = team_for(size)
    for slot in each_block(len(truth.labels)):
        image = int64(truth.images[slot])
        if image != NONE:
            own, claims = rules.subject_at(truth, rule, image, slot), _claims(job, truth, image)
            if thread() == 0:
                highest[0] = 0
            start_lists(keys, size, members, 0)
            _rank_owned(job, rule, own, claims, team, keys, highest)
            merge_lists(keys, size, members)
            if thread() == 0:
                overlap = from_bits(highest[0])
                scale = rules.settle(job.predictions, rule, own, job.width, claims, keys, overlap)
                scales.metric[slot], scales.overlap[slot], scales.cutoff[slot] = scale


@kernel()
def _finish(job: Job, truth: Truth, rule: TaskAligned, scales: Scales) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        claims = _claims(job, truth, image)
        slot, quality = rules.owner(claims, point), ZERO
        if slot != BACKGROUND:
            own = rules.subject_at(truth, rule, image, slot)
            scale = scales.metric[slot], scales.overlap[slot], scales.cutoff[slot]
            slot, quality = rules.verdict(job.predictions, rule, own, point, claims, scale)
        put_match(job, truth, image, point, slot, quality)

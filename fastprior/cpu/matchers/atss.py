"""ATSS."""

import numpy as np

from ..._core.batch import AssignArgs, GroundTruth, part_of
from ..._core.boxes import four_at
from ..._core.matchers import atss as rules
from ..._core.matchers.atss import ATSS
from ..._core.matchers.common import level_at
from ..._core.select import index_of, score_of
from ..._core.types import Array, Single
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .common import next_unlike, start_as_background


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: ATSS) -> None:
    best, keys = np.zeros(job.width, np.int64), np.empty(job.grid.levels * rule.top_k, np.int64)
    for image in items(queue, job.images):
        start_as_background(job, image)
        if gt.starts[image] < gt.stops[image]:
            _match(job, gt, rule, image, best, keys)


@helper
def _match(
    job: AssignArgs, gt: GroundTruth, rule: ATSS, image: int, best: Array, keys: Array
) -> None:
    for prior in range(job.width if part_of(job.regions, image)[1] else 0):
        rules.mark_if_ignored(job, rule, image, prior)
    for slot in range(gt.starts[image], gt.stops[image]):
        box = four_at(gt.boxes, slot)
        for index in range(job.grid.levels):
            level = level_at(job.grid, index)
            rules.rank_nearest(job, level, rule, image, box, keys, index * rule.top_k)
        rules.claim_above_threshold(job.priors.ref, box, slot, keys, len(keys), best, 0)
    base, prior = image * job.width, next_unlike(best, 0, job.width, 0)
    while prior < job.width:
        key, best[prior] = best[prior], 0
        job.out.matched[base + prior], job.out.quality[base + prior] = index_of(key), score_of(key)
        prior = next_unlike(best, prior + 1, job.width, 0)

"""FCOS."""

import numpy as np

from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import four_at
from ..._core.matchers import fcos as rules
from ..._core.matchers.fcos import FCOS
from ..._core.types import Array, Single
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .common import next_unlike, one_thread, start_as_background


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: FCOS) -> None:
    best = np.zeros(job.width, np.int64)
    for image in items(queue, job.images):
        start_as_background(job, image)
        _match(job, gt, rule, image, best)


@helper
def _match(job: AssignArgs, gt: GroundTruth, rule: FCOS, image: int, best: Array) -> None:
    for slot in range(gt.starts[image], gt.stops[image]):
        rules.claim_centre(job, rule, four_at(gt.boxes, slot), slot, one_thread(), best, 0)
    base = image * job.width
    point = next_unlike(best, 0, job.width, 0)
    while point < job.width:
        found = rules.verdict(job.grid, gt, point, best[point])
        job.out.matched[base + point], job.out.quality[base + point] = found
        best[point] = 0
        point = next_unlike(best, point + 1, job.width, 0)

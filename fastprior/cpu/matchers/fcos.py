"""FCOS."""

import numpy as np

from ..._core.geometry import four_at
from ..._core.matchers import fcos as rules
from ..._core.matchers.fcos import FCOS
from ..._core.matchers.records import Job, Truth
from ..._core.records import Array
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .images import alone, next_unlike, start_as_background


@ParallelKernel
def match_images(queue: Queue, job: Job, truth: Truth, rule: FCOS) -> None:
    best = np.zeros(job.width, np.int64)
    for image in items(queue, job.images):
        start_as_background(job, image)
        _match(job, truth, rule, image, best)


@helper
def _match(job: Job, truth: Truth, rule: FCOS, image: int, best: Array) -> None:
    for slot in range(truth.starts[image], truth.stops[image]):
        rules.claim_centre(job, rule, four_at(truth.boxes, slot), slot, alone(), best, 0)
    base = image * job.width
    point = next_unlike(best, 0, job.width, 0)
    while point < job.width:
        found = rules.verdict(job.lattice, truth, point, best[point])
        job.out.matched[base + point], job.out.quality[base + point] = found
        best[point] = 0
        point = next_unlike(best, point + 1, job.width, 0)

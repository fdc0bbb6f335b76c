"""DETR's terms, query by query."""

import numpy as np

from ..._core.losses.records import Matches, SetArgs, Upstream
from ..._core.losses.sets import put_query_gradient, query_terms
from ..._core.losses.sums import NO_TERMS, TERMS, WIDTH, parts_of, put_terms
from ..._core.strided import StridedRef
from ..._core.types import Array
from ..runtime.buffers import flat, new_buffer
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .sums import ONE_VARIANT, fold


def _work(job: SetArgs) -> int:
    return job.images * job.width * (4 * job.predictions.classes if job.softmax else 16)


def query_sums(job: SetArgs, matches: Matches, parts: Array) -> None:
    _sums(job, matches, parts, work=_work(job), types=ONE_VARIANT)


def query_gradient(job: SetArgs, upstream: Upstream, logits: StridedRef, boxes: StridedRef) -> None:
    _gradient(job, upstream, logits, boxes, work=_work(job), types=ONE_VARIANT)


@ParallelKernel
def _sums(queue: Queue, job: SetArgs, matches: Matches, parts: Array) -> None:
    lanes, each = new_buffer(TERMS * WIDTH, np.float32), parts_of(job.width, WIDTH)
    for task in items(queue, job.images * each):
        image, first = task // each, task % each * WIDTH
        layer = image // job.group_size
        for lane in range(WIDTH):
            query, terms = first + lane, NO_TERMS
            if query < job.width:
                terms = query_terms(job, matches, layer, image, query)
            put_terms(lanes, lane, terms)
        fold(lanes, TERMS, flat(parts), task)


@ParallelKernel
def _gradient(
    queue: Queue, job: SetArgs, upstream: Upstream, logits: StridedRef, boxes: StridedRef
) -> None:
    for image in items(queue, job.images):
        layer = image // job.group_size
        for query in range(job.width):
            put_query_gradient(job, layer, image, query, upstream, logits, boxes)

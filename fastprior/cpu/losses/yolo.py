"""YOLO's boxes and their terms. Decoding takes a run of points bin by bin, to vectorise."""

import numpy as np

from ..._core.losses import yolo as rules
from ..._core.losses.classes import label_at
from ..._core.losses.records import Gradients, Rows, Upstream, YoloArgs
from ..._core.math.arithmetic import ZERO, divide, greater, mul
from ..._core.math.elementary import exp_of_negative
from ..._core.strided import StridedRef, row_offset
from ..._core.types import LANES, Array
from ..runtime.buffers import new_buffer, part
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from ..runtime.simd import spread
from ..runtime.simd_memory import load_flat, store_flat
from .rows import ONE_VARIANT
from .runs import load_run, prefetch_run, store_run

_POINTS = 33 * LANES  # of a run. With a power of two, the bins would share their cache sets.


def _work(job: YoloArgs) -> int:
    return 4 * job.images * job.width * job.bins


def yolo_decode(job: YoloArgs, boxes: Array) -> None:
    _decode(job, boxes, work=_work(job), types=ONE_VARIANT)


def yolo_gradient(job: YoloArgs, rows: Rows, upstream: Upstream, out: Gradients) -> None:
    """As `row_gradient`, but it fills whole columns, whose points must follow each other."""
    _gradient(job, upstream, out.boxes, work=_work(job), types=ONE_VARIANT)


@helper
def _means(scratch: Array, bins: int, count: int, ref: StridedRef, following: int) -> None:
    """Leaves the softmaxes' means in place of the first bin's logits.

    Meanwhile it has the next run loaded, whose first bin lies at the address `following`.
    """
    stop = bins * _POINTS
    for first in range(0, count, LANES):
        highest = load_flat(scratch, first)
        for at in range(first + _POINTS, stop, _POINTS):
            highest = greater(load_flat(scratch, at), highest)
        for at in range(first, stop, _POINTS):
            store_flat(scratch, at, load_flat(scratch, at) - highest)
    for index in range(bins):
        logits = part(scratch, index * _POINTS)
        prefetch_run(following + index * ref.column_step, ref.row_step, _POINTS)
        for i in range(count):
            logits[i] = exp_of_negative(logits[i])
    for first in range(0, count, LANES):
        total = moment = spread(ZERO, scratch)
        for index in range(bins):
            share = load_flat(scratch, first + index * _POINTS)
            total, moment = total + share, moment + mul(share, rules.bin_value(index))
        store_flat(scratch, first, divide(moment, total))


@ParallelKernel
def _decode(queue: Queue, job: YoloArgs, boxes: Array) -> None:
    scratch, ref = new_buffer(job.bins * _POINTS, np.float32), job.distances
    for task in items(queue, 4 * job.images):
        image, side = task >> 2, task & 3
        for first in range(0, job.width, _POINTS):
            count, start = min(_POINTS, job.width - first), row_offset(ref, image, first)
            start += ref.address + side * job.bins * ref.column_step
            for index in range(job.bins):
                address = start + index * ref.column_step
                logits = part(scratch, index * _POINTS)
                load_run(address, ref.kind, ref.row_step, count, logits)
            if job.bins > 1:
                _means(scratch, job.bins, count, ref, start + count * ref.row_step)
            out = part(boxes, task * job.width + first)
            for i in range(count):
                corner = rules.corner_of(job, first + i, side, scratch[i])
                out[i] = mul(corner, rules.stride_of(job, first + i))


@ParallelKernel
def _gradient(queue: Queue, job: YoloArgs, upstream: Upstream, out: StridedRef) -> None:
    blank, slope = new_buffer(job.width, np.float32), rules.background_slope(upstream)
    for point in range(job.width):
        blank[point] = slope
    for image in items(queue, job.images):
        for column in range(4 * job.bins):
            address = out.address + image * out.image_step + column * out.column_step
            store_run(address, out.kind, job.width, blank)
        for point in range(job.width):
            if label_at(job.targets, image, point) >= 0:
                rules.put_positive_gradient(job, image, point, upstream, out)

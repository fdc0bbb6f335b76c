"""YOLO's boxes and their terms. Neighbouring threads have neighbouring points."""

import numpy as np

from ..._core.losses import yolo as rules
from ..._core.losses.classes import label_at
from ..._core.losses.records import Upstream, YoloArgs
from ..._core.losses.sums import NO_TERMS, TERMS, WIDTH, parts_of, put_terms
from ..._core.strided import StridedRef, put_real_in
from ..._core.types import Array
from ..runtime.blocks import each_block, each_in_block, each_in_grid, split
from ..runtime.language import block_memory, kernel
from ..runtime.launcher import Launcher, blocks_for
from .sums import fold


def yolo_decode(launcher: Launcher, job: YoloArgs, boxes: Array) -> None:
    launcher.launch(_decode, blocks_for(boxes.size), job, boxes)


def yolo_sums(launcher: Launcher, job: YoloArgs, boxes: Array, parts: Array) -> None:
    each = parts_of(job.width, WIDTH)
    launcher.launch(_sums, job.images * each, job, boxes, each, parts)


def yolo_gradient(launcher: Launcher, job: YoloArgs, upstream: Upstream, out: StridedRef) -> None:
    launcher.launch(_gradient, blocks_for(job.images * job.width), job, upstream, out)


@kernel()
def _decode(job: YoloArgs, boxes: Array) -> None:
    for index in each_in_grid(4 * job.images * job.width):
        line, point = split(index, job.width)
        boxes[index] = rules.decoded_corner(job, line >> 2, point, line & 3)


@kernel(WIDTH)
def _sums(job: YoloArgs, boxes: Array, each: int, parts: Array) -> None:
    lanes = block_memory(TERMS, WIDTH, np.float32)
    for task in each_block(job.images * each):
        image, nth = split(task, each)
        for lane in each_in_block(WIDTH):
            point, terms = nth * WIDTH + lane, NO_TERMS
            if point < job.width:
                terms = rules.point_terms(job, boxes, image, point)
            put_terms(lanes, lane, terms)
        fold(lanes, TERMS, parts, task)


@kernel()
def _gradient(job: YoloArgs, upstream: Upstream, out: StridedRef) -> None:
    slope = rules.background_slope(upstream)
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        if label_at(job.targets, image, point) >= 0:
            rules.put_point_gradient(job, image, point, upstream, out)
        else:
            for column in range(4 * job.bins):
                put_real_in(out, image, point, column, slope)

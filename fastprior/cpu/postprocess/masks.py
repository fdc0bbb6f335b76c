"""Masks, computed only inside their boxes. A thread takes a detection, row by row.

Each row of the prototypes is summed and stretched to the box's width once. Three such rows are
kept, and a row of the mask is one vector loop over them.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO, mul
from ..._core.overlaps import image_of
from ..._core.postprocess.masks import TAPS, Axis, blend, mask_axes, taps
from ..._core.postprocess.records import (
    EXTRAS,
    PROTOTYPES,
    Found,
    MaskArgs,
    PostprocessArgs,
    field,
    level_of,
    offset_of,
    value_at,
    value_in,
)
from ..._core.postprocess.scores import prior_and_column
from ..._core.strided import KIND_FLOAT32, load_float32
from ..._core.types import INT64, NONE, UINT8, Array, Bytes, Int64s, NumPyArray
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import allocator, helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .walk import buffered, buffers_of, close_gaps

_TEST_WORK = 10_000  # of a mask, until its first pixel


class _Scratch(NamedTuple):
    coefficients: Array
    sums: Array  # a row of the prototypes'
    firsts: Array  # for each column of the box, its first sample
    weights: Array  # and TAPS weights
    stretched: Array  # TAPS rows as wide as the box; the prototypes' row i is at i % TAPS


def postprocess_drop_empty(job: PostprocessArgs, masks: MaskArgs, found: Found) -> None:
    offsets = np.zeros(job.images + 1, INT64)
    np.cumsum(np.asarray(found.counts)[: job.images], out=offsets[1:])
    work = int(offsets[-1]) * _TEST_WORK
    _paint_masks(job, masks, found, offsets, np.empty(0, UINT8), work=work, types=PostprocessArgs)
    close_gaps(found, job.images, job.suppression.most, job.suppression.most, types=Found)


def postprocess_write_masks(
    job: PostprocessArgs, masks: MaskArgs, found: Found, offsets: NumPyArray, out: NumPyArray
) -> None:
    """`out` holds zeros."""
    pixels = out.view(UINT8).ravel()
    _paint_masks(job, masks, found, offsets, pixels, work=out.size // 16, types=PostprocessArgs)


@helper
def _sum_row(job: PostprocessArgs, image: int, first: int, count: int, scratch: _Scratch) -> bool:
    """Of so many pixels of the prototypes. Returns whether any sum is above 0."""
    ref, sums, any_above = field(job, 0, PROTOTYPES), scratch.sums, False
    for i in range(count):
        sums[i] = ZERO
    for channel in range(job.head.extras):
        offset = offset_of(ref, image, first) + channel * ref.column_step
        coefficient = scratch.coefficients[channel]
        if ref.kind == KIND_FLOAT32 and ref.row_step == 4:
            for i in range(count):
                sums[i] += mul(coefficient, load_float32(ref.address, offset + 4 * i))
        else:
            for i in range(count):
                sums[i] += mul(coefficient, value_at(ref, offset + i * ref.row_step))
    for i in range(count):
        any_above |= sums[i] > ZERO
    for i in range(count, count + TAPS):
        sums[i] = ZERO
    return any_above


@helper
def _paint(
    job: PostprocessArgs,
    image: int,
    across: Axis,
    down: Axis,
    scratch: _Scratch,
    out: Array,
    stride: int,
) -> bool:
    """Returns whether any pixel is set. With a `stride` of 0 it stops at the first."""
    width, sums, weights = across.stop - across.first, scratch.sums, scratch.weights
    left = taps(across, across.first)[0]
    for x in range(width):
        first, weights[TAPS * x], weights[TAPS * x + 1], weights[TAPS * x + 2] = taps(
            across, across.first + x
        )
        scratch.firsts[x] = first - left
    count = min(scratch.firsts[width - 1] + TAPS, across.samples - left)
    ready, last_above, any_set = 0, NONE, False
    for y in range(down.first, down.stop):
        first, a, b, c = taps(down, y)
        for row in range(max(ready, first), first + TAPS):
            start = min(row, down.samples - 1) * across.samples + left
            if _sum_row(job, image, start, count, scratch):
                last_above = row
            line = part(scratch.stretched, row % TAPS * width)
            for x in range(width):
                own, near = part(weights, TAPS * x), part(sums, scratch.firsts[x])
                line[x] = blend(own[0], own[1], own[2], near[0], near[1], near[2])
        ready = first + TAPS
        if last_above < first:
            continue
        top = part(scratch.stretched, first % TAPS * width)
        middle = part(scratch.stretched, (first + 1) % TAPS * width)
        bottom = part(scratch.stretched, (first + 2) % TAPS * width)
        pixels = part(out, y * stride + across.first)
        for x in range(width):
            is_set = blend(a, b, c, top[x], middle[x], bottom[x]) > ZERO
            pixels[x], any_set = np.uint8(is_set), any_set | is_set
        if any_set and not stride:
            break
    return any_set


@allocator
def _new_scratch(job: PostprocessArgs, masks: MaskArgs) -> _Scratch:
    return _Scratch(
        new_buffer(job.head.extras, np.float32),
        new_buffer(masks.columns + TAPS, np.float32),
        new_buffer(masks.width, np.int32),
        new_buffer(TAPS * masks.width, np.float32),
        new_buffer(TAPS * masks.width, np.float32),
    )


@ParallelKernel
def _paint_masks(
    queue: Queue, given: PostprocessArgs, masks: MaskArgs, rows: Found, offsets: Int64s, out: Bytes
) -> None:
    """Without any `out`, it sets the keys of empty masks to NONE."""
    job, found = buffered(given), buffers_of(rows)
    scratch, spare_row = _new_scratch(job, masks), new_buffer(masks.width, np.uint8)
    for row in items(queue, flat(offsets)[job.images]):
        image = image_of(offsets, row)
        source = image * job.suppression.most + row - flat(offsets)[image]
        prior = prior_and_column(job, found.keys[source])[0]
        coefficients = field(job, level_of(job, prior), EXTRAS)
        for i in range(job.head.extras):
            scratch.coefficients[i] = value_in(coefficients, image, prior, i)
        across, down = mask_axes(job, masks, found, image, source)
        own, stride = part(spare_row, 0), 0
        if len(out):
            own, stride = part(out, row * masks.height * masks.width), masks.width
        if across.first >= across.stop or not _paint(
            job, image, across, down, scratch, own, stride
        ):
            found.keys[source] = NONE

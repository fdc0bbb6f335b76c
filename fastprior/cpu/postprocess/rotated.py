"""Fast NMS of rotated boxes (Bolya et al., 2019): a box goes if any better one overlaps it.

A candidate meets the earlier ones of its class, LANES hulls at a time, until one suppresses it.
"""

import numpy as np

from ..._core.overlaps import image_of
from ..._core.postprocess.records import FastNms, Found, PostprocessArgs, Results
from ..._core.postprocess.rotated import (
    FRAME_FIELDS,
    compared_frame,
    frame_at,
    put_frame,
    suppresses,
    write_rotated,
)
from ..._core.rotated import Frame, loose_hull
from ..._core.types import LANES, NONE, Array, Box, Floats
from ..index.blocks import lanes_touching
from ..runtime.buffers import flat, lowest_bit, new_buffer
from ..runtime.compile import helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, items
from ..runtime.simd import ALL_LANES, first_lanes
from ..suppression import Kept, keep, new_kept
from .walk import buffered, close_gaps

_WORK = 50_000  # of one image


def postprocess_fast_nms(job: PostprocessArgs, rule: FastNms, found: Found) -> None:
    _suppress(job, rule, found, work=(job.images > 1) * job.images * _WORK, types=PostprocessArgs)
    close_gaps(found, job.images, job.suppression.most, rule.most, types=Found)


def postprocess_write_rotated(job: PostprocessArgs, out: Results, rotated: Array) -> None:
    _write_rotated(job, out, rotated, types=PostprocessArgs)


@helper
def _is_suppressed(
    job: PostprocessArgs, earlier: Kept, frames: Array, group: int, frame: Frame, hull: Box
) -> bool:
    last = earlier.last_slot[group]
    block, lanes = last // LANES, first_lanes(last % LANES + 1)
    while block != NONE:
        mask = lanes_touching(earlier.blocks, block, hull) & lanes
        while mask:
            if suppresses(job, frame_at(frames, block * LANES + lowest_bit(mask)), frame):
                return True
            mask &= mask - 1
        block, lanes = earlier.previous[block], ALL_LANES
    return False


@ParallelKernel
def _suppress(queue: Queue, given: PostprocessArgs, rule: FastNms, found: Found) -> None:
    job = buffered(given)
    keys, rows, groups = flat(found.keys), job.suppression.most, job.suppression.groups
    earlier = new_kept(rows, groups, job.priors)
    frames = new_buffer(earlier.slots * FRAME_FIELDS, np.float32)
    for image in items(queue, job.images):
        for group in range(groups):
            earlier.last_slot[group] = NONE
        blocks, total = 0, 0
        for row in range(image * rows, image * rows + flat(found.counts)[image]):
            if total == rule.most:
                break
            frame, group = compared_frame(job, image, keys[row])
            hull = loose_hull(frame, rule.reach)
            if _is_suppressed(job, earlier, frames, group, frame, hull):
                keys[row] = NONE
            else:
                total += 1
            blocks = keep(earlier, group, hull, blocks)
            put_frame(frames, earlier.last_slot[group], frame)


@Kernel
def _write_rotated(job: PostprocessArgs, out: Results, rotated: Floats) -> None:
    for row in range(len(out.scores)):
        write_rotated(buffered(job), image_of(out.offsets, row), row, out, flat(rotated))

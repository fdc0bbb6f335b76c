"""Fast NMS of rotated boxes. No verdict depends on another, so each candidate has its own warp."""

from typing import NamedTuple

from ..._core.overlaps import hulls_touch, image_of
from ..._core.postprocess.records import FastNms, Found, PostprocessArgs, Results
from ..._core.postprocess.rotated import (
    FRAME_FIELDS,
    compared_frame,
    frame_at,
    put_frame,
    suppresses,
    write_rotated,
)
from ..._core.rotated import loose_hull
from ..._core.types import FLOAT32, INT32, NONE, Array
from ..runtime.blocks import each_in_grid, each_warp, lane, split
from ..runtime.language import THREADS, WARP, ballot, kernel, load_four, steps, store_four
from ..runtime.launcher import Launcher, blocks_for
from .walk import close_gaps

_MOST_BLOCKS = 2048  # Most rows of a Found are not in use.


class _Shapes(NamedTuple):
    """For each row of the Found."""

    frames: Array
    hulls: Array
    groups: Array


def postprocess_fast_nms(
    launcher: Launcher, job: PostprocessArgs, rule: FastNms, found: Found
) -> None:
    rows = len(found.keys)
    shapes = _Shapes(
        launcher.scratch((rows * FRAME_FIELDS,), FLOAT32),
        launcher.scratch((rows, 4), FLOAT32),
        launcher.scratch((rows,), INT32),
    )
    launcher.launch(_prepare, min(blocks_for(rows), _MOST_BLOCKS), job, rule, found, shapes)
    blocks = min(blocks_for(rows, THREADS // WARP), _MOST_BLOCKS)
    launcher.launch(_suppress, blocks, job, shapes, found)
    launcher.launch(close_gaps, job.images, found, job.images, job.suppression.most, rule.most)


def postprocess_write_rotated(
    launcher: Launcher, job: PostprocessArgs, out: Results, rotated: Array
) -> None:
    launcher.launch(_write_rotated, blocks_for(len(out.scores)), job, out, rotated)


@kernel()
def _prepare(job: PostprocessArgs, rule: FastNms, found: Found, shapes: _Shapes) -> None:
    for row in each_in_grid(len(found.keys)):
        image, nth = split(row, job.suppression.most)
        if nth < found.counts[image]:
            frame, shapes.groups[row] = compared_frame(job, image, found.keys[row])
            put_frame(shapes.frames, row, frame)
            store_four(shapes.hulls, row, loose_hull(frame, rule.reach))


@kernel()
def _suppress(job: PostprocessArgs, shapes: _Shapes, found: Found) -> None:
    for row in each_warp(len(found.keys)):
        image, nth = split(row, job.suppression.most)
        if nth >= found.counts[image]:
            continue
        hull, group = load_four(shapes.hulls, row), shapes.groups[row]
        for first in steps(row - nth, row, WARP):
            other = first + lane()
            goes = other < row and shapes.groups[other] == group
            if goes and hulls_touch(load_four(shapes.hulls, other), hull):
                goes = suppresses(job, frame_at(shapes.frames, other), frame_at(shapes.frames, row))
            else:
                goes = False
            if ballot(goes):
                if lane() == 0:
                    found.keys[row] = NONE
                break


@kernel()
def _write_rotated(job: PostprocessArgs, out: Results, rotated: Array) -> None:
    for row in each_in_grid(len(out.scores)):
        write_rotated(job, image_of(out.offsets, row), row, out, rotated)

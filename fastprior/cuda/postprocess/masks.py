"""Masks, computed only inside their boxes.

A block sums a tile of the prototypes into its own memory, and paints the pixels that start there.
"""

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
    value_in,
)
from ..._core.postprocess.scores import prior_and_column
from ..._core.types import NONE, UINT8, Array, Real
from ..runtime.blocks import each_block, each_in_block, lane, split, warp, warps
from ..runtime.driver import View, empty_view
from ..runtime.language import (
    WARP,
    any_in_block,
    barrier,
    block_memory,
    device,
    kernel,
    quotient,
    steps,
    thread,
)
from ..runtime.launcher import Launcher, blocks_for
from .walk import close_gaps

_SIDE = 32  # of the sums in block memory
_SUMS, _TILE = _SIDE * _SIDE, _SIDE - TAPS + 1
_MOST_BLOCKS = 2048  # Most rows of a Found are not in use.


def postprocess_drop_empty(
    launcher: Launcher, job: PostprocessArgs, masks: MaskArgs, found: Found
) -> None:
    blocks, rows = min(len(found.keys), _MOST_BLOCKS), job.suppression.most
    launcher.launch(_mark_empty, blocks, job, masks, found, empty_view(UINT8))
    launcher.launch(close_gaps, job.images, found, job.images, rows, rows)


def postprocess_write_masks(
    launcher: Launcher,
    job: PostprocessArgs,
    masks: MaskArgs,
    found: Found,
    offsets: View,
    out: View,
) -> None:
    """`out` holds zeros."""
    tasks = len(out) * blocks_for(masks.rows, _TILE) * blocks_for(masks.columns, _TILE)
    pixels = View(out.address, out.shape, None, UINT8)
    launcher.launch(_write_masks, tasks, job, masks, found, offsets, pixels)


@device
def _count_tiles(masks: MaskArgs) -> int:
    return quotient(masks.rows + _TILE - 1, _TILE) * quotient(masks.columns + _TILE - 1, _TILE)


@device
def _first_pixel(axis: Axis, sample: int) -> int:
    """The first in the box whose taps start at this sample or later."""
    low, high = axis.first, axis.stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if taps(axis, middle)[0] >= sample else (middle + 1, high)
    return low


@device
def _stretched(sums: Array, at: int, a: Real, b: Real, c: Real) -> Real:
    return blend(a, b, c, sums[at], sums[at + 1], sums[at + 2])


@device
def _paint_tile(
    job: PostprocessArgs,
    masks: MaskArgs,
    found: Found,
    source: int,
    tile: int,
    out: Array,
    start: int,
) -> bool:
    """Returns whether any pixel is set. An empty `out` is not written."""
    sums, image = block_memory(_SUMS, 1, np.float32), quotient(source, job.suppression.most)
    across, down = mask_axes(job, masks, found, image, source)
    top, left = split(tile, quotient(masks.columns + _TILE - 1, _TILE))
    top, left = top * _TILE, left * _TILE
    first_x, stop_x = _first_pixel(across, left), _first_pixel(across, left + _TILE)
    first_y, stop_y = _first_pixel(down, top), _first_pixel(down, top + _TILE)
    if first_x >= stop_x or first_y >= stop_y:
        return False
    prior = prior_and_column(job, found.keys[source])[0]
    coefficients, prototypes = field(job, level_of(job, prior), EXTRAS), field(job, 0, PROTOTYPES)
    first_row, stop_row = taps(down, first_y)[0], taps(down, stop_y - 1)[0] + TAPS
    first_column = taps(across, first_x)[0]
    stop_column = min(taps(across, stop_x - 1)[0] + TAPS, masks.columns)
    for i in each_in_block(_SUMS):
        row, column, total = top + quotient(i, _SIDE), left + (i & _SIDE - 1), ZERO
        if first_row <= row < stop_row and first_column <= column < stop_column:
            pixel = min(row, masks.rows - 1) * masks.columns + column
            for channel in steps(0, job.head.extras, 1):
                coefficient = value_in(coefficients, image, prior, channel)
                total += mul(coefficient, value_in(prototypes, image, pixel, channel))
        sums[i] = total
    barrier()
    any_set = False
    for x in steps(first_x + lane(), stop_x, WARP):
        column, a, b, c = taps(across, x)
        for y in steps(first_y + warp(), stop_y, warps()):
            row, d, e, f = taps(down, y)
            at = (row - top) * _SIDE + column - left
            upper, middle = _stretched(sums, at, a, b, c), _stretched(sums, at + _SIDE, a, b, c)
            if blend(d, e, f, upper, middle, _stretched(sums, at + 2 * _SIDE, a, b, c)) > ZERO:
                any_set = True
                if len(out):
                    out[start + y * masks.width + x] = 1
    return any_in_block(any_set)


@kernel()
def _mark_empty(job: PostprocessArgs, masks: MaskArgs, found: Found, nowhere: Array) -> None:
    for source in each_block(len(found.keys)):
        image, nth = split(source, job.suppression.most)
        if nth < found.counts[image]:
            tile, tiles = 0, _count_tiles(masks)
            while tile < tiles and not _paint_tile(job, masks, found, source, tile, nowhere, 0):
                tile += 1
            if tile == tiles and thread() == 0:
                found.keys[source] = NONE


@kernel()
def _write_masks(
    job: PostprocessArgs, masks: MaskArgs, found: Found, offsets: Array, out: Array
) -> None:
    for task in each_block(len(out) * _count_tiles(masks)):
        row, tile = split(task, _count_tiles(masks))
        image = image_of(offsets, row)
        source = image * job.suppression.most + row - offsets[image]
        _paint_tile(job, masks, found, source, tile, out, row * masks.height * masks.width)

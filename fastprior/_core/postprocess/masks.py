"""A detection's mask: the prototypes' weighted sum, enlarged to the photo, within its box.

Ultralytics enlarges the sum bilinearly, cuts the padding off, and resizes the rest. Along an axis
the two steps together blend three neighbouring samples, so a pixel is computed straight from those.
"""

from typing import NamedTuple

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..types import Real
from .decode import result_box
from .records import Found, MaskArgs, PostprocessArgs

# Columns of MaskArgs.crops, each the first of a pair: x, then y. The prototypes are enlarged ZOOM
# times, and LENGTH samples from START on become the mask's SIDE.
ZOOM, START, LENGTH, SIDE, CROP_COLUMNS = range(0, 10, 2)
TAPS = 3


class Axis(NamedTuple):
    """Of one mask."""

    samples: int  # of a prototype
    start: int
    length: int
    zoom_step: Real
    pixel_step: Real
    first: int  # the pixels in the box
    stop: int


@shared
def _ceiling(value: Real, most: int) -> int:
    held = lesser(greater(value, ZERO), np.float32(most))
    whole = int(held)
    return min(whole + 1 if np.float32(whole) < held else whole, most)


@shared
def _axis(masks: MaskArgs, image: int, axis: int, low: Real, high: Real) -> Axis:
    crops, row = masks.crops, min(image, len(masks.crops) - 1)
    zoom, length, side = crops[row, ZOOM + axis], crops[row, LENGTH + axis], crops[row, SIDE + axis]
    samples, start = masks.rows if axis else masks.columns, crops[row, START + axis]
    zoom_step, pixel_step = ONE / np.float32(zoom), np.float32(length) / np.float32(side)
    first, stop = _ceiling(low, side), _ceiling(high, side)
    return Axis(samples, start, length, zoom_step, pixel_step, first, stop)


@shared
def mask_axes(
    job: PostprocessArgs, masks: MaskArgs, found: Found, image: int, source: int
) -> tuple[Axis, Axis]:
    """Across and down, for a row of `found`."""
    x1, y1, x2, y2 = result_box(job, found, image, source)
    return _axis(masks, image, 0, x1, x2), _axis(masks, image, 1, y1, y2)


@shared
def _between(index: int, step: Real, count: int) -> tuple[int, Real]:
    """Bilinear resizing, held to the edges: the sample before, and the share of the next."""
    position = greater(mul(np.float32(index) + HALF, step) - HALF, ZERO)
    before = min(int(position), count - 1)
    return before, position - np.float32(before) if before < count - 1 else ZERO


@shared
def taps(axis: Axis, pixel: int) -> tuple[int, Real, Real, Real]:
    """The first of a pixel's three samples, and their weights. Any past the last weigh 0."""
    enlarged, share = _between(pixel, axis.pixel_step, axis.length)
    first, early = _between(axis.start + enlarged, axis.zoom_step, axis.samples)
    second, late = _between(axis.start + enlarged + 1, axis.zoom_step, axis.samples)
    a, b = mul(ONE - share, ONE - early), mul(ONE - share, early)
    c, d = mul(share, ONE - late), mul(share, late)
    return (first, a + c, b + d, ZERO) if second == first else (first, a, b + c, d)


@shared
def blend(a: Real, b: Real, c: Real, first: Real, second: Real, third: Real) -> Real:
    return (mul(a, first) + mul(b, second)) + mul(c, third)

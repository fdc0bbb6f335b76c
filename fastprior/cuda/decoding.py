"""Boxes and landmarks from a network's deltas, which are read where they lie."""

import numpy as np

from .._core.boxes import (
    NO_OFFSET,
    Decoding,
    box_at,
    decode_box,
    decode_coordinate,
    is_valid_or_flat_box,
)
from .._core.types import Array, Box, Real
from .runtime.blocks import each_in_grid, split, write_four
from .runtime.driver import Strided
from .runtime.language import device, kernel
from .runtime.launcher import Launcher, blocks_for

_NAN = np.float32(np.nan)


def decode_boxes(launcher: Launcher, coding: Decoding, deltas: Strided, out: Array) -> None:
    """`out` is flat."""
    launcher.launch(_decode, blocks_for(out.size // 4), coding, deltas, out)


def decode_points(
    launcher: Launcher, coding: Decoding, deltas: Strided, width: int, out: Array
) -> None:
    """`width` is the number of values for each prior."""
    launcher.launch(_decode_points, blocks_for(out.size), coding, deltas, width, out)


@device
def value_at(source: Strided, image: int, prior: int, column: int) -> Real:
    return source.values[
        image * source.image_step + prior * source.prior_step + column * source.column_step
    ]


@device
def deltas_at(deltas: Strided, image: int, prior: int) -> Box:
    return (
        value_at(deltas, image, prior, 0),
        value_at(deltas, image, prior, 1),
        value_at(deltas, image, prior, 2),
        value_at(deltas, image, prior, 3),
    )


@device
def _flaw(coding: Decoding, prior: int) -> Real:
    """NaN for an inverted prior, as the host would have to wait to refuse one. Else nothing."""
    return NO_OFFSET if is_valid_or_flat_box(box_at(coding.priors, prior)) else _NAN


@kernel()
def _decode(coding: Decoding, deltas: Strided, out: Array) -> None:
    for row in each_in_grid(out.size >> 2):
        image, prior = split(row, len(coding.priors))
        x, y, width, height = deltas_at(deltas, image, prior)
        flaw = _flaw(coding, prior)
        box = decode_box(coding, box_at(coding.priors, prior), (x + flaw, y + flaw, width, height))
        write_four(out, row, box)


@kernel()
def _decode_points(coding: Decoding, deltas: Strided, width: int, out: Array) -> None:
    for i in each_in_grid(out.size):
        row, column = split(i, width)
        image, prior = split(row, len(coding.priors))
        axis, delta = column & 1, value_at(deltas, image, prior, column) + _flaw(coding, prior)
        low, high = coding.priors[prior, axis], coding.priors[prior, axis + 2]
        out[i] = decode_coordinate(low, high, delta, coding.variances[axis])

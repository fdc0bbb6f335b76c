"""Boxes and landmarks from a network's deltas, which are read where they lie."""

from ..._core.boxes.coding import Decoding, decode_box, decode_coordinate
from ..._core.types import Array, Box, Real
from ..runtime.blocks import each_in_grid, split, write_four
from ..runtime.language import device, kernel
from ..runtime.launcher import Launcher, blocks_for
from ..runtime.views import Strided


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


@kernel()
def _decode(coding: Decoding, deltas: Strided, out: Array) -> None:
    for row in each_in_grid(out.size >> 2):
        image, prior = split(row, len(coding.priors))
        write_four(out, row, decode_box(coding, prior, deltas_at(deltas, image, prior)))


@kernel()
def _decode_points(coding: Decoding, deltas: Strided, width: int, out: Array) -> None:
    for i in each_in_grid(out.size):
        row, column = split(i, width)
        image, prior = split(row, len(coding.priors))
        axis, delta = column & 1, value_at(deltas, image, prior, column)
        low, high = coding.priors[prior, axis], coding.priors[prior, axis + 2]
        out[i] = decode_coordinate(low, high, delta, coding.variances[axis])

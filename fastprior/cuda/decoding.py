"""Boxes and landmarks from a network's deltas."""

from .._core.coding import decode_box, decode_coordinate
from .._core.geometry import four_at, put_four
from .._core.records import Array, Decoding
from ._launch import blocks_for, launch
from ._runtime import cuda


def decode(coding: Decoding, deltas: Array, out: Array) -> None:
    """`deltas` and `out` are flat."""
    launch(_decode, blocks_for(out.size // 4), coding, deltas, out)


def decode_points(coding: Decoding, deltas: Array, width: int, out: Array) -> None:
    """`width` is the number of values for each prior."""
    launch(_decode_points, blocks_for(out.size), coding, deltas, width, out)


@cuda.jit
def _decode(coding: Decoding, deltas: Array, out: Array) -> None:
    for row in range(cuda.grid(1), out.size // 4, cuda.gridsize(1)):
        put_four(out, row, decode_box(coding, row % len(coding.priors), four_at(deltas, row)))


@cuda.jit
def _decode_points(coding: Decoding, deltas: Array, width: int, out: Array) -> None:
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        prior, axis = i // width % len(coding.priors), i & 1
        low, high = coding.priors[prior, axis], coding.priors[prior, axis + 2]
        out[i] = decode_coordinate(low, high, deltas[i], coding.variances[axis])

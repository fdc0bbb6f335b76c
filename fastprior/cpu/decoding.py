"""Boxes and landmarks from a network's deltas."""

from .._core.boxes import Decoding, box_at, decode_box, decode_coordinate, four_at, put_four
from .._core.types import Array, Reals
from .runtime.buffers import flat, part
from .runtime.launch import ParallelKernel
from .runtime.pool import Queue, ranges


def decode_boxes(coding: Decoding, deltas: Array, out: Array) -> None:
    """`deltas` and `out` are flat."""
    _decode(coding, deltas, out, work=4 * out.size)


def decode_points(coding: Decoding, deltas: Array, width: int, out: Array) -> None:
    """`width` is the number of values for each prior."""
    _decode_points(coding, deltas, width, out, work=2 * out.size)


@ParallelKernel
def _decode(queue: Queue, coding: Decoding, deltas: Reals, out: Reals) -> None:
    count = len(coding.priors)
    own = Decoding(flat(coding.priors), flat(coding.variances), coding.powers, coding.terms)
    for first, last in ranges(queue, out.size // 4):
        while first < last:  # Image by image, so that the inner loop vectorises.
            prior = first % count
            size = min(count - prior, last - first)
            priors, given = part(own.priors, 4 * prior), part(deltas, 4 * first)
            for i in range(size):
                box = decode_box(own, four_at(priors, i), four_at(given, i))
                put_four(part(out, 4 * first), i, box)
            first += size


@ParallelKernel
def _decode_points(queue: Queue, coding: Decoding, deltas: Reals, width: int, out: Reals) -> None:
    count = len(coding.priors)
    for first, last in ranges(queue, out.size // width):
        prior = first % count
        for row in range(first, last):
            x1, y1, x2, y2 = box_at(coding.priors, prior)
            for i in range(row * width, (row + 1) * width, 2):
                out[i] = decode_coordinate(x1, x2, deltas[i], coding.variances[0])
                out[i + 1] = decode_coordinate(y1, y2, deltas[i + 1], coding.variances[1])
            prior = prior + 1 if prior + 1 < count else 0

"""Prior boxes of one feature map."""

from typing import Any, NamedTuple

import numpy as np

from .._core.boxes import COORDINATE_LIMIT, four_at
from .._core.priors import Axis, centre, edge
from .._core.types import LANES, Bytes, Floats, NumPyArray, OtherReals, RealRows
from .runtime.buffers import flat, unsigned
from .runtime.compile import helper
from .runtime.launch import Kernel, ParallelKernel
from .runtime.pool import Queue, ranges
from .runtime.simd import STREAM_BYTES, aligned_part, finish_streaming, load_flat, stream_lanes


def prior_box(
    x: Axis, y: Axis, half_sides: NumPyArray, variances: NumPyArray, out: NumPyArray
) -> None:
    """Fill flat `out` with all boxes, then as many variances if there are any.

    `half_sides` is flat too: -w/2, -h/2, w/2, h/2 for each prior of a cell.
    """
    if out.itemsize == 2:  # Numba has no float16 on the CPU.
        wide = np.empty(out.shape, np.float32)
        prior_box(x, y, half_sides, variances, wide)
        with np.errstate(over="ignore"):
            out[:] = wide
    else:
        types = x.step.itemsize, out.itemsize
        _prior_box(x, y, half_sides, variances, out, work=out.size, types=types)


# A row is written in runs of about this many values, whose tables stay in the first-level cache.
_RUN = 1024


class _Tables(NamedTuple):
    xs: NumPyArray  # of a whole row
    ys: NumPyArray  # of one run
    variances: NumPyArray  # of one run


@helper
def _interleave(xs: NumPyArray, ys: NumPyArray, streams: bool, out: NumPyArray) -> None:
    """Each table holds -0.0 in the other's places, and x + -0.0 is x, bit for bit."""
    start, stop = aligned_part(out) if streams else (0, 0)
    for i in range(start):
        out[i] = xs[i] + ys[i]
    for i in range(start, stop, LANES):
        stream_lanes(out, i, load_flat(xs, i) + load_flat(ys, i))
    for i in range(unsigned(stop), unsigned(len(out))):
        out[i] = xs[i] + ys[i]


@helper
def _copy(source: NumPyArray, out: NumPyArray) -> None:
    for i in range(out.size):
        out[i] = source[i]


@helper
def _write_rows(y: Axis, half_sides: Any, tables: _Tables, first: int, last: int, out: Any) -> None:
    xs, ys, variances = tables
    cell, run, line = len(half_sides), len(ys), len(xs)
    streams = out.size * out.itemsize >= STREAM_BYTES
    for row in range(first, last):
        middle = centre(y, row)
        for i in range(0, cell, 2):
            ys[i] = -0.0
            ys[i + 1] = edge(y, middle, half_sides[i + 1])
        filled = cell
        while filled < run:
            _copy(ys, ys[filled : 2 * filled])
            filled *= 2
        boxes = out[row * line : (row + 1) * line]
        # Empty where there are no variances, as `out` then ends with the boxes.
        tail = out[(y.cells + row) * line : (y.cells + row + 1) * line]
        for start in range(0, line, run):
            # Streamed and ordinary stores by turns are quicker than either kind alone.
            _interleave(xs[start:], ys, streams, boxes[start : start + run])
            _copy(variances, tail[start : start + run])
    if streams:
        finish_streaming()


@ParallelKernel
def _prior_box(
    queue: Queue, x: Axis, y: Axis, half_sides: Floats, variances: Floats, out: OtherReals
) -> None:
    cell = half_sides.size
    run = min(x.cells, max(1, _RUN // cell)) * cell
    xs = np.empty(x.cells * cell, out.dtype)
    for column in range(x.cells):
        middle = centre(x, column)
        for i in range(0, cell, 2):
            xs[column * cell + i] = edge(x, middle, half_sides[i])
            xs[column * cell + i + 1] = -0.0
    repeated = np.empty(run if variances.size else 0, out.dtype)
    for i in range(repeated.size):
        repeated[i] = variances[i & 3]
    tables = _Tables(xs, np.empty(run, out.dtype), repeated)
    for first, last in ranges(queue, y.cells):
        _write_rows(y, half_sides, tables, first, last, out)


def first_bad_prior(boxes: NumPyArray) -> int:
    """The first prior that is inverted or past the limit, or -1. Zero area is allowed."""
    flags = np.empty(len(boxes), np.uint8)
    _flag_priors(boxes, flags, types=boxes.dtype)
    row = int(flags.view(bool).argmax()) if len(boxes) else 0
    return row if flags[row : row + 1].any() else -1


@Kernel
def _flag_priors(boxes: RealRows, flags: Bytes) -> None:
    for row in range(len(boxes)):  # Without an early end, so that it vectorises.
        x1, y1, x2, y2 = four_at(flat(boxes), row)
        in_x = (x1 >= -COORDINATE_LIMIT) & (x1 <= x2) & (x2 <= COORDINATE_LIMIT)
        in_y = (y1 >= -COORDINATE_LIMIT) & (y1 <= y2) & (y2 <= COORDINATE_LIMIT)
        flat(flags)[row] = 0 if in_x & in_y else 1

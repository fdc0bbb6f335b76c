"""Prior boxes of one feature map."""

import numpy as np
from numba import prange

from .._records import Array, Axis
from .._scalar import centre, edge
from ._launch import Kernel, helper, share
from ._stream import STREAM_BYTES, finish_streaming, stream


def prior_box(x: Axis, y: Axis, half_sides: Array, variances: Array, out: Array) -> None:
    """Fill flat `out` with all boxes, then as many variances if there are any.

    `half_sides` is flat too: -w/2, -h/2, w/2, h/2 for each prior of a cell.
    """
    if out.dtype == np.float16:  # Numba has no float16 on the CPU.
        wide = np.empty(out.shape, np.float32)
        prior_box(x, y, half_sides, variances, wide)
        with np.errstate(over="ignore"):
            out[:] = wide
    else:
        types = x.step.dtype, out.dtype
        _prior_box(x, y, half_sides, variances, out, work=out.size, types=types)


# A row is written in runs of about this many values, whose tables stay in the first-level cache.
_RUN = 1024


@helper
def _interleave(xs: Array, ys: Array, out: Array) -> None:
    for i in range(out.size):
        # Each table holds -0.0 in the other's places, and x + -0.0 is x, bit for bit.
        out[i] = xs[i] + ys[i]


@helper
def _copy(source: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = source[i]


@Kernel
def _prior_box(
    tasks: int, x: Axis, y: Axis, half_sides: Array, variances: Array, out: Array
) -> None:
    cell = half_sides.size
    line = x.cells * cell
    run = min(x.cells, max(1, _RUN // cell)) * cell
    streams = out.size * out.itemsize >= STREAM_BYTES
    xs = np.empty(line, out.dtype)
    for column in range(x.cells):
        middle = centre(x, column)
        for i in range(0, cell, 2):
            xs[column * cell + i] = edge(x, middle, half_sides[i])
            xs[column * cell + i + 1] = -0.0
    repeated = np.empty(run if variances.size else 0, out.dtype)
    for i in range(repeated.size):
        repeated[i] = variances[i & 3]

    for task in prange(tasks):
        ys, staged = np.empty(run, out.dtype), np.empty(run, out.dtype)
        first, last = share(task, tasks, y.cells)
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
            for start in range(0, line, run):
                part = boxes[start : start + run]
                _interleave(xs[start:], ys, staged[: len(part)] if streams else part)
                if streams:
                    stream(staged, part)
            # Empty where there are no variances, as `out` then ends with the boxes.
            tail = out[(y.cells + row) * line : (y.cells + row + 1) * line]
            for start in range(0, tail.size, run):
                if streams:
                    stream(repeated, tail[start : start + run])
                else:
                    _copy(repeated, tail[start : start + run])
        finish_streaming()

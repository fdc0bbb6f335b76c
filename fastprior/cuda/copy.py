"""Copies device arrays of any dtype and strides into a contiguous one.

The source's dtype is an argument, so there is one compiled variant for each dtype of the copy.
"""

import math

import numpy as np

from .._core import strided
from .._core.strided import INT64_LIMIT, KINDS
from .._core.types import Array, Real
from .runtime.blocks import each_in_grid, split
from .runtime.driver import View
from .runtime.language import device, float_from_bits, holds_integers, int64, kernel, read
from .runtime.launcher import Launcher, blocks_for

_AXES = 4


def copy(launcher: Launcher, source: View, out: View, otherwise: int) -> None:
    """Into integers, a number that is not whole or does not fit becomes `otherwise`."""
    axes = [(1, 0)] * _AXES + source.merged_axes()
    outer, (sides, strides) = axes[_AXES:-_AXES], zip(*axes[-_AXES:], strict=True)
    size = math.prod(sides)
    for part, index in enumerate(np.ndindex(*(side for side, _ in outer))):
        address = source.address + sum(
            i * stride for i, (_, stride) in zip(index, outer, strict=True)
        )
        args = address, KINDS[source.dtype], sides, strides, otherwise, out, part * size, size
        launcher.launch(_copy, blocks_for(size), *args)


@device
def _put_real(out: Array, index: int, value: Real, otherwise: int) -> None:
    if not holds_integers(out):
        out[index] = value
    elif -INT64_LIMIT <= value < INT64_LIMIT and math.floor(value) == value:
        out[index] = int64(value)
    else:
        out[index] = otherwise


@device
def _read_integer(address: int, kind: int) -> Real:
    if kind == strided.KIND_INT64:
        return read(address, np.int64)
    if kind == strided.KIND_INT32:
        return int64(read(address, np.int32))
    if kind == strided.KIND_INT16:
        return int64(read(address, np.int16))
    if kind == strided.KIND_INT8:
        return int64(read(address, np.int8))
    if kind == strided.KIND_UINT32:
        return int64(read(address, np.uint32))
    if kind == strided.KIND_UINT16:
        return int64(read(address, np.uint16))
    return int64(read(address, np.uint8))


@device
def _put(out: Array, index: int, address: int, kind: int, otherwise: int) -> None:
    if kind == strided.KIND_FLOAT32:
        _put_real(out, index, read(address, np.float32), otherwise)
    elif kind == strided.KIND_FLOAT64:
        _put_real(out, index, read(address, np.float64), otherwise)
    elif kind == strided.KIND_FLOAT16:
        _put_real(out, index, read(address, np.float16), otherwise)
    elif kind == strided.KIND_BFLOAT16:
        _put_real(out, index, float_from_bits(int64(read(address, np.uint16)) << 16), otherwise)
    elif kind != strided.KIND_UINT64:
        out[index] = _read_integer(address, kind)
    elif holds_integers(out) and read(address, np.int64) < 0:
        out[index] = otherwise
    else:
        out[index] = read(address, np.uint64)


@kernel()
def _copy(
    address: int,
    kind: int,
    sides: tuple[int, ...],
    strides: tuple[int, ...],
    otherwise: int,
    out: Array,
    first: int,
    size: int,
) -> None:
    for i in each_in_grid(size):
        rest, position = i, address
        for axis in range(_AXES):
            side, stride = sides[_AXES - 1 - axis], strides[_AXES - 1 - axis]
            if rest >= side:
                rest, index = split(rest, side)
            else:
                rest, index = 0, rest
            position += index * stride
        _put(out, first + i, position, kind, otherwise)

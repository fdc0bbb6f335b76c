"""Copies device arrays of any dtype and strides into a contiguous one.

The source's dtype is an argument, so there is one compiled variant for each dtype of the copy.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._core import strided
from .._core.strided import INT64_LIMIT, KINDS, StridedRef, whole_in
from .._core.types import Array, Real
from .runtime.blocks import each_in_grid, split
from .runtime.language import device, float_from_bits, holds_integers, int64, kernel, read
from .runtime.launcher import Launcher, blocks_for
from .runtime.views import View

_AXES = 4
_FIRST_ROW, _ADDRESS, _KIND, _ROW_STRIDE, _COLUMN_STRIDE = range(5)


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


def join(launcher: Launcher, sources: Sequence[View], out: View, otherwise: int) -> None:
    """Concatenate vectors, or matrices of one width, in one launch."""
    table: list[int] = []
    rows = 0
    for source in sources:
        if source.size:
            strides = source.strides
            table += rows, source.address, KINDS[source.dtype], strides[0], strides[-1]
            rows += source.shape[0]
    if rows:
        parts = launcher.upload(np.array(table, np.int64).reshape(-1, 5))
        launcher.launch(_join, blocks_for(out.size), parts, out.size // rows, otherwise, out)


def hide_padding(launcher: Launcher, labels: View, present: View, label: int, out: View) -> None:
    """`present` is a (B, N) mask or (B,) counts, of a dtype that `StridedRef` holds."""
    is_mask, width = present.ndim > 1, out.size // len(present)
    steps = present.strides[0], present.strides[-1] * is_mask, 0
    ref = StridedRef(present.address, KINDS[present.dtype], *steps)
    launcher.launch(_hide_padding, blocks_for(out.size), labels, ref, is_mask, width, label, out)


@kernel()
def _hide_padding(
    labels: Array, present: StridedRef, is_mask: bool, width: int, label: int, out: Array
) -> None:
    for i in each_in_grid(out.size):
        image, row = split(i, width)
        is_box = whole_in(present, image, row) > (0 if is_mask else row)
        out[i] = labels[i] if is_box else label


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


@kernel()
def _join(parts: Array, width: int, otherwise: int, out: Array) -> None:
    for i in each_in_grid(out.size):
        row, column = split(i, width)
        part, after = 0, len(parts)
        while after - part > 1:
            middle = (part + after) >> 1
            part, after = (middle, after) if parts[middle, _FIRST_ROW] <= row else (part, middle)
        position = (
            parts[part, _ADDRESS] + (row - parts[part, _FIRST_ROW]) * parts[part, _ROW_STRIDE]
        )
        _put(out, i, position + column * parts[part, _COLUMN_STRIDE], parts[part, _KIND], otherwise)

"""A user's array, read or written where it lies: any strides and any of the usual element types.

The type is a number that kernels test as they run, so one compiled variant serves them all.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import HALF, ZERO, mul, shared
from .elementary import bits_of, from_bits, is_finite
from .types import BFLOAT16, NOT_WHOLE, Box, Real

# The code of each dtype that fastprior reads. `StridedRef` holds those up to KIND_UINT8; a back end
# first converts the others.
_DTYPES: list[Any] = ["f4", "f2", BFLOAT16, "f8", "i8", "i4", "u1", "i2", "i1", "u8", "u4", "u2"]
KINDS = {np.dtype(dtype): kind for kind, dtype in enumerate(_DTYPES, 1)}
KIND_ABSENT = 0
KIND_FLOAT32, KIND_FLOAT16, KIND_BFLOAT16, KIND_FLOAT64 = range(1, 5)
KIND_INT64, KIND_INT32, KIND_UINT8 = range(5, 8)
KIND_INT16, KIND_INT8, KIND_UINT64, KIND_UINT32, KIND_UINT16 = range(8, 13)
KINDS[np.dtype(bool)] = KIND_UINT8
REALS = {dtype for dtype, kind in KINDS.items() if kind <= KIND_FLOAT64}
NUMBERS = {dtype for dtype, kind in KINDS.items() if kind <= KIND_UINT8}

_LEAST_HALF = np.float32(2.0**-24)
INT64_LIMIT = np.float32(2.0**63)


class StridedRef(NamedTuple):
    """An array of up to three axes: image, row and column. Steps are in bytes."""

    address: int
    kind: int
    image_step: int
    row_step: int
    column_step: int


NO_REF = StridedRef(0, KIND_ABSENT, 0, 0, 0)

# Each load and the type that it returns. A back end implements them all with one instruction.
LOADS: dict[Callable[[int, int], Any], str] = {}


def _load(dtype: str) -> Callable[[int, int], Any]:
    scalar, element = np.dtype(dtype).type, np.ctypeslib.as_ctypes_type(dtype)

    def load(address: int, offset: int) -> Any:
        return scalar(ctypes.cast(int(address + offset), ctypes.POINTER(element))[0])

    LOADS[load] = dtype
    return load


load_float32, load_float64, load_int64 = _load("float32"), _load("float64"), _load("int64")
load_int32, load_int16, load_byte = _load("int32"), _load("int16"), _load("uint8")

# Each store and the type that it writes, likewise.
STORES: dict[Callable[[int, int, Any], None], str] = {}


def _store(dtype: str) -> Callable[[int, int, Any], None]:
    element = np.ctypeslib.as_ctypes_type(dtype)

    def store(address: int, offset: int, value: Any) -> None:
        ctypes.cast(int(address + offset), ctypes.POINTER(element))[0] = value

    STORES[store] = dtype
    return store


store_float32, store_float64, store_int16 = _store("float32"), _store("float64"), _store("int16")


@shared
def whole_at(address: int, kind: int, offset: int) -> Any:
    if kind == KIND_INT64:
        return load_int64(address, offset)
    if kind == KIND_INT32:
        return np.int64(load_int32(address, offset))
    return np.int64(load_byte(address, offset))


@shared
def real_at(address: int, kind: int, offset: int) -> Real:
    """A floating-point element of any width, as float32."""
    if kind == KIND_FLOAT32:
        return load_float32(address, offset)
    if kind == KIND_FLOAT64:
        return np.float32(load_float64(address, offset))
    bits = np.int32(load_int16(address, offset))
    if kind == KIND_BFLOAT16:
        return from_bits(bits << 16)
    # By integers, since a thread may take a subnormal float32 for 0.
    size = bits & 0x7FFF
    normal = from_bits((size << 13) + ((224 if size >= 0x7C00 else 112) << 23))
    value = normal if size >= 0x400 else mul(np.float32(np.int32(size)), _LEAST_HALF)
    return -value if bits < 0 else value


@shared
def _half_bits(value: Real) -> Any:
    """The nearest float16, with ties to even."""
    bits = bits_of(value)
    size = bits & 0x7FFF_FFFF
    normal = (size + (0xFFF - (112 << 23)) + ((size >> 13) & 1)) >> 13
    # In a sum with 1/2, a float32's last bit is worth a subnormal float16's.
    subnormal = bits_of(from_bits(size) + HALF) - 0x3F00_0000
    special = 0x7E00 if size > 0x7F80_0000 else 0x7C00
    half = subnormal if size < 0x3880_0000 else normal if size < 0x4780_0000 else special
    return half | ((bits >> 16) & 0x8000)


@shared
def _bfloat_bits(value: Real) -> Any:
    bits = bits_of(value)
    return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16 if value == value else 0x7FC0


@shared
def put_real(address: int, kind: int, offset: int, value: Real) -> None:
    """Store a float32 as a floating-point element of any width."""
    if kind == KIND_FLOAT32:
        store_float32(address, offset, value)
    elif kind == KIND_FLOAT64:
        store_float64(address, offset, value)
    elif kind == KIND_BFLOAT16:
        store_int16(address, offset, _bfloat_bits(value))
    else:
        store_int16(address, offset, _half_bits(value))


@shared
def row_offset(ref: StridedRef, image: int, row: int) -> int:
    return image * ref.image_step + row * ref.row_step


@shared
def real_in(ref: StridedRef, image: int, row: int, column: int) -> Real:
    offset = row_offset(ref, image, row) + column * ref.column_step
    return real_at(ref.address, ref.kind, offset)


@shared
def put_real_in(ref: StridedRef, image: int, row: int, column: int, value: Real) -> None:
    put_real(ref.address, ref.kind, row_offset(ref, image, row) + column * ref.column_step, value)


@shared
def put_box_in(ref: StridedRef, image: int, row: int, box: Box) -> None:
    a, b, c, d = box
    for column in range(4):
        put_real_in(ref, image, row, column, a)
        a, b, c = b, c, d


@shared
def whole_in(ref: StridedRef, image: int, row: int) -> Any:
    return whole_at(ref.address, ref.kind, row_offset(ref, image, row))


@shared
def box_in(ref: StridedRef, image: int, row: int) -> Box:
    address, kind, step = ref.address, ref.kind, ref.column_step
    offset = row_offset(ref, image, row)
    if kind == KIND_FLOAT32:
        return (
            load_float32(address, offset),
            load_float32(address, offset + step),
            load_float32(address, offset + 2 * step),
            load_float32(address, offset + 3 * step),
        )
    # One loop where four calls would do: this is inlined wherever a box is read.
    a = b = c = d = ZERO
    for column in range(4):
        a, b, c, d = b, c, d, real_at(address, kind, offset + column * step)
    return a, b, c, d


@shared
def label_in(ref: StridedRef, image: int, row: int) -> Any:
    """NOT_WHOLE for a float that is no whole number."""
    if ref.kind >= KIND_INT64:
        return whole_in(ref, image, row)
    if ref.kind == KIND_FLOAT64:
        value = load_float64(ref.address, row_offset(ref, image, row))
    else:
        value = np.float64(real_in(ref, image, row, 0))
    if abs(value) < INT64_LIMIT and np.float64(np.int64(value)) == value:
        return np.int64(value)
    return np.int64(NOT_WHOLE)


@shared
def is_finite_box(box: Box) -> bool:
    return is_finite(box[0]) & is_finite(box[1]) & is_finite(box[2]) & is_finite(box[3])

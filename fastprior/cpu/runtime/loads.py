"""Loads from a plain address: the scalars of `_core/tables.py`, and vectors of float32 or 16."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._core import tables
from ..._core.records import LANES
from .compile import register_overload
from .lanes import Lanes

_FLOATS, _WORDS, _HALVES = (
    ir.VectorType(element, LANES) for element in (ir.FloatType(), ir.IntType(32), ir.IntType(16))
)


def _load(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    # An offset from a pointer, since LLVM vectorises no loop over summed addresses.
    byte = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [offset])
    return builder.load(builder.bitcast(byte, kind.as_pointer()), align=1)


def _define_load(function: Callable[[int, int], Any], dtype: str) -> None:
    element = getattr(types, dtype)

    @intrinsic
    def instruction(context: Any, address: Any, offset: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _load(builder, context.get_value_type(element), *args)

        return element(types.int64, types.int64), lower

    register_overload(function, lambda at, by: instruction(at, by), instruction)


for _load_and_type in tables.LOADS.items():
    _define_load(*_load_and_type)


@intrinsic
def load_floats(context: Any, address: Any, offset: Any) -> Any:
    signature = Lanes(types.float32)(types.int64, types.int64)
    return signature, lambda _, builder, __, args: _load(builder, _FLOATS, *args)


@intrinsic
def gather_floats(context: Any, address: Any, offset: Any, step: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, place = ir.Constant(_FLOATS, ir.Undefined), args[1]
        for lane in range(LANES):
            value = _load(builder, ir.FloatType(), args[0], place)
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
            place = builder.add(place, args[2])
        return vector

    return Lanes(types.float32)(types.int64, types.int64, types.int64), lower


@intrinsic
def load_halves(context: Any, address: Any, offset: Any) -> Any:
    """As float32. By integers: without F16C, LLVM's conversion calls a function that is absent."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(value: int) -> Any:
            return ir.Constant(_WORDS, [value] * LANES)

        bits = builder.zext(_load(builder, _HALVES, *args), _WORDS)
        size = builder.and_(bits, each(0x7FFF))
        is_special = builder.icmp_signed(">=", size, each(0x7C00))
        rebias = builder.select(is_special, each(224 << 23), each(112 << 23))
        normal = builder.add(builder.shl(size, each(13)), rebias)
        tiny = builder.fmul(builder.sitofp(size, _FLOATS), ir.Constant(_FLOATS, [2.0**-24] * LANES))
        is_tiny = builder.icmp_signed("<", size, each(0x400))
        magnitude = builder.select(is_tiny, builder.bitcast(tiny, _WORDS), normal)
        sign = builder.shl(builder.xor(bits, size), each(16))
        return builder.bitcast(builder.or_(magnitude, sign), _FLOATS)

    return Lanes(types.float32)(types.int64, types.int64), lower

"""Explicit SIMD for Numba: `Lanes` is a vector of LANES floats that `_core`'s functions accept.

LLVM vectorises long plain loops by itself, but not the search's steps: sixteen values, then a
bit mask or a maximum. The vector types are LLVM's own, so they suit any processor.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..._core import arithmetic
from ..._core.records import FIELDS, LANES
from .buffers import data_of
from .compile import helper, register_overload

Build = Callable[[Any, Any, Any], Any]
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _common_type(a: Any, b: Any) -> Any:
    if isinstance(a, Lanes) or isinstance(b, Lanes):
        return a if isinstance(a, Lanes) else b
    return types.float64 if types.float64 in (a, b) else types.float32


def _widen(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == target or not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    blank = ir.Constant(context.get_value_type(target), ir.Undefined)
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(_INDICES, [0] * LANES))


def _elementwise(build: Build) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        common = _common_type(*signature.args)
        a, b = (
            _widen(context, builder, value, source, common)
            for value, source in zip(args, signature.args, strict=True)
        )
        return build(builder, a, b)

    return lower


def _define_operator(function: Callable[..., Any], build: Build) -> None:
    def result_type(a: Any, b: Any) -> Any:
        return _common_type(a, b) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    type_callable(function)(lambda context: result_type)
    for operands in ((Lanes, Lanes), (Lanes, types.Float), (types.Float, Lanes)):
        lower_builtin(function, *operands)(_elementwise(build))


def _define_primitive(function: Callable[..., Any], build: Build) -> None:
    @intrinsic
    def instruction(context: Any, a: Any, b: Any) -> Any:
        return _common_type(a, b)(a, b), _elementwise(build)

    register_overload(function, lambda a, b: instruction(a, b), instruction)


def _select(comparison: str) -> Build:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_primitive(arithmetic.mul, ir.IRBuilder.fmul)
_define_primitive(arithmetic.divide, ir.IRBuilder.fdiv)
_define_primitive(arithmetic.greater, _select(">"))
_define_primitive(arithmetic.lesser, _select("<"))
_define_primitive(arithmetic.quick_max, _select(">"))
_define_primitive(arithmetic.quick_min, _select("<"))
arithmetic.for_each_shared(lambda shared: register_overload(shared, shared, helper(shared)))


def lanes_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    first = builder.gep(data_of(context, builder, array_type, array), [start])
    return builder.bitcast(first, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


@intrinsic
def load(context: Any, blocks: Any, block: Any, field: Any) -> Any:
    """blocks[block, field, :] as Lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Constant strides, where indexing would multiply by the array's shape.
        word = args[1].type
        row = builder.add(builder.mul(args[1], word(FIELDS)), args[2])
        start = builder.mul(row, word(LANES))
        return builder.load(lanes_pointer(context, builder, blocks, args[0], start), align=4)

    return Lanes(blocks.dtype)(blocks, types.intp, types.intp), lower


@intrinsic
def load_flat(context: Any, values: Any, start: Any) -> Any:
    """values[start : start + LANES] as Lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(lanes_pointer(context, builder, values, *args), align=4)

    return Lanes(values.dtype)(values, types.intp), lower


@intrinsic
def store_flat(context: Any, out: Any, start: Any, values: Any) -> Any:
    """out[start : start + LANES] = values"""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], lanes_pointer(context, builder, out, *args[:2]), align=4)

    return types.void(out, types.intp, values), lower


@intrinsic
def spread(context: Any, value: Any, like: Any) -> Any:
    """A scalar in every lane, in the precision of an array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, args[0], value, signature.return_type)

    return Lanes(like.dtype)(value, like), lower


@functools.cache
def _bit_positions() -> bytes:
    """For each byte, where its set bits are, padded to eight."""
    rows = (bytes(bit for bit in range(8) if byte >> bit & 1) for byte in range(256))
    return b"".join(row.ljust(8, b"\0") for row in rows)


@intrinsic
def append_lanes(context: Any, out: Any, count: Any, mask: Any, first: Any) -> Any:
    """Add `first + lane` to the `count` int32 of `out`, for each lane of the mask.

    Returns the new count. It has no branch, and may write up to LANES places from `count` on.
    """
    small, wide = (ir.VectorType(ir.IntType(bits), 8) for bits in (8, 32))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, (_, end, bits, base) = data_of(context, builder, out, args[0]), args
        table = builder.module.globals.get("bit_positions") or cgutils.global_constant(
            builder.module,
            "bit_positions",
            cgutils.make_bytearray(_bit_positions()),
            "linkonce_odr",
        )
        rows = builder.bitcast(table, small.as_pointer())
        base = builder.insert_element(
            wide(None), builder.trunc(base, wide.element), wide.element(0)
        )
        base = builder.shuffle_vector(base, base, wide(None))
        for lane in range(0, LANES, 8):
            byte = builder.and_(builder.lshr(bits, bits.type(lane)), bits.type(255))
            lanes = builder.zext(builder.load(builder.gep(rows, [byte]), align=1), wide)
            place = builder.bitcast(builder.gep(data, [end]), wide.as_pointer())
            builder.store(builder.add(lanes, builder.add(base, wide([lane] * 8))), place, align=4)
            end = builder.add(end, builder.ctpop(byte))
        return end

    return types.int64(out, types.int64, types.int64, types.int64), lower


@intrinsic
def gather_fours(context: Any, values: Any, rows: Any, first: Any, step: Any, start: Any) -> Any:
    """Four Lanes, whose lane i is values[start + step * rows[first + i] :][:4].

    `rows` are int32, and a negative one gives zeros.
    """
    result = types.UniTuple(Lanes(values.dtype), 4)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        four, word = ir.VectorType(context.get_value_type(values.dtype), 4), ir.IntType(64)
        data = builder.gep(data_of(context, builder, values, args[0]), [args[4]])
        own = builder.gep(data_of(context, builder, rows, args[1]), [args[2]])
        zeros = builder.bitcast(cgutils.alloca_once_value(builder, four(None)), data.type)
        parts = []
        for lane in range(LANES):
            row = builder.sext(builder.load(builder.gep(own, [word(lane)])), word)
            place = builder.gep(data, [builder.mul(row, args[3])])
            place = builder.select(builder.icmp_signed("<", row, word(0)), zeros, place)
            parts.append(builder.load(builder.bitcast(place, four.as_pointer()), align=4))
        while len(parts) > 2:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        fields = [_shuffle(builder, parts[0], parts[1], range(i, 4 * LANES, 4)) for i in range(4)]
        return context.make_tuple(builder, result, fields)

    return result(values, rows, types.int64, types.int64, types.int64), lower


def _shuffle(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


@intrinsic
def replace_lanes(context: Any, values: Any, mask: Any, other: Any) -> Any:
    """The scalar `other` in each lane of the mask."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.trunc(args[1], ir.IntType(LANES))
        chosen = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(chosen, _widen(context, builder, args[2], other, values), args[0])

    return values(values, types.int64, other), lower


@intrinsic
def at_least(context: Any, values: Any, floor: Any) -> Any:
    """An integer whose bit i says values[i] >= floor."""

    def mask(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, floor), _elementwise(mask)


@intrinsic
def where_above(context: Any, values: Any, others: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, the scalar `chosen` if values > others, else `otherwise`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = _widen(context, builder, args[2], chosen, otherwise)
        return builder.select(builder.fcmp_ordered(">", *args[:2]), wide, args[3])

    return otherwise(values, others, chosen, otherwise), lower


@intrinsic
def highest(context: Any, values: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, count = args[0], LANES
        while count > 1:
            count //= 2
            indices = ir.VectorType(ir.IntType(32), count)
            halves = [
                builder.shuffle_vector(vector, vector, ir.Constant(indices, list(part)))
                for part in (range(count), range(count, 2 * count))
            ]
            vector = _select(">")(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return values.dtype(values), lower


@intrinsic
def lane_of(context: Any, values: Any, lane: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return values.dtype(values, types.intp), lower

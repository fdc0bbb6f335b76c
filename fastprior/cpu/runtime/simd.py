"""Explicit SIMD for Numba: `Lanes` is a vector of LANES floats that `_core`'s functions accept.

LLVM vectorises long plain loops by itself, but not the search's steps: sixteen values, then a
bit mask or a maximum. The vector types are LLVM's own, so they suit any processor.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..._core import arithmetic, select, strided
from ..._core.types import FIELDS, LANES, Array, NumPyArray
from .buffers import data_of
from .compile import helper, register_overload

Build = Callable[[Any, Any, Any], Any]
ALL_LANES = (1 << LANES) - 1
WORDS = ir.VectorType(ir.IntType(32), LANES)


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


def shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """IR: a vector of these lanes of a and b laid end to end."""
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """IR: a vector with the scalar in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return shuffle(builder, first, blank, [0] * lanes)


def _lane_mask(builder: Any, mask: Any) -> Any:
    bits = builder.trunc(mask, ir.IntType(LANES))
    return builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))


def _widen(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == target or not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    return splat(builder, context.cast(builder, value, source, target.dtype))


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


@intrinsic
def _rounded(context: Any, value: Any, like: Any) -> Any:
    result = types.float32 if like == types.float32 else types.float64
    return result(value, like), lambda own, builder, _, args: own.cast(
        builder, args[0], value, result
    )


def _raise_to(array: Array, index: int, value: int) -> Any:
    old = array[np.uint64(index)]
    array[np.uint64(index)] = max(old, value)
    return old


register_overload(select.raise_to, _raise_to)
register_overload(arithmetic.rounded, lambda value, like: _rounded(value, like), _rounded)
arithmetic.for_each_shared(lambda shared: register_overload(shared, shared, helper(shared)))


@helper
def first_lanes(count: int) -> int:
    """The mask of the first `count` lanes."""
    return (1 << min(count, LANES)) - 1


@intrinsic
def spread(context: Any, value: Any, like: Any) -> Any:
    """A scalar in every lane, in the precision of an array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _widen(context, builder, args[0], value, signature.return_type)

    return Lanes(like.dtype)(value, like), lower


@intrinsic
def replace_lanes(context: Any, values: Any, mask: Any, other: Any) -> Any:
    """The scalar `other` in each lane of the mask."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide = _widen(context, builder, args[2], other, values)
        return builder.select(_lane_mask(builder, args[1]), wide, args[0])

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
            parts = range(count), range(count, 2 * count)
            halves = [shuffle(builder, vector, vector, part) for part in parts]
            vector = _select(">")(builder, *halves)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return values.dtype(values), lower


@intrinsic
def lane_of(context: Any, values: Any, lane: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return values.dtype(values, types.intp), lower


@intrinsic
def where_set(context: Any, mask: Any, values: Any, otherwise: Any) -> Any:
    """The values, with the scalar `otherwise` in the lanes whose bit is not set."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_lane_mask(builder, args[0]), args[1], splat(builder, args[2]))

    return values(types.int64, values, values.dtype), lower


@intrinsic
def whole_part(context: Any, values: Any) -> Any:
    """Of lanes that fit int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.fptosi(args[0], WORDS), args[0].type)

    return values(values), lower


# Vectors from and to memory: plain addresses, boxes, and stores that go past the cache.

_FLOATS, _HALVES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(16), LANES)


def _pointer(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    # An offset from a pointer, since LLVM vectorises no loop over summed addresses.
    byte = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [offset])
    return builder.bitcast(byte, kind.as_pointer())


def _load(builder: Any, kind: Any, address: Any, offset: Any) -> Any:
    return builder.load(_pointer(builder, kind, address, offset), align=1)


def _define_load(function: Callable[[int, int], Any], dtype: str) -> None:
    element = getattr(types, dtype)

    @intrinsic
    def instruction(context: Any, address: Any, offset: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return _load(builder, context.get_value_type(element), *args)

        return element(types.int64, types.int64), lower

    register_overload(function, lambda at, by: instruction(at, by), instruction)


def _define_store(function: Callable[[int, int, Any], None], dtype: str) -> None:
    element = getattr(types, dtype)

    @intrinsic
    def instruction(context: Any, address: Any, offset: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            stored = context.cast(builder, args[2], value, element)
            builder.store(stored, _pointer(builder, stored.type, *args[:2]), align=1)

        return types.void(types.int64, types.int64, value), lower

    register_overload(function, lambda at, by, value: instruction(at, by, value), instruction)


for _load_and_type in strided.LOADS.items():
    _define_load(*_load_and_type)
for _store_and_type in strided.STORES.items():
    _define_store(*_store_and_type)


@intrinsic
def load_floats(context: Any, address: Any, offset: Any) -> Any:
    signature = Lanes(types.float32)(types.int64, types.int64)
    return signature, lambda _, builder, __, args: _load(builder, _FLOATS, *args)


@intrinsic
def gather_floats(context: Any, address: Any, offset: Any, step: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, position = ir.Constant(_FLOATS, ir.Undefined), args[1]
        for lane in range(LANES):
            value = _load(builder, ir.FloatType(), args[0], position)
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
            position = builder.add(position, args[2])
        return vector

    return Lanes(types.float32)(types.int64, types.int64, types.int64), lower


@intrinsic
def load_halves(context: Any, address: Any, offset: Any) -> Any:
    """As float32. By integers: without F16C, LLVM's conversion calls a function that is absent."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def each(value: int) -> Any:
            return ir.Constant(WORDS, [value] * LANES)

        bits = builder.zext(_load(builder, _HALVES, *args), WORDS)
        size = builder.and_(bits, each(0x7FFF))
        is_special = builder.icmp_signed(">=", size, each(0x7C00))
        rebias = builder.select(is_special, each(224 << 23), each(112 << 23))
        normal = builder.add(builder.shl(size, each(13)), rebias)
        tiny = builder.fmul(builder.sitofp(size, _FLOATS), ir.Constant(_FLOATS, [2.0**-24] * LANES))
        is_tiny = builder.icmp_signed("<", size, each(0x400))
        magnitude = builder.select(is_tiny, builder.bitcast(tiny, WORDS), normal)
        sign = builder.shl(builder.xor(bits, size), each(16))
        return builder.bitcast(builder.or_(magnitude, sign), _FLOATS)

    return Lanes(types.float32)(types.int64, types.int64), lower


STREAM_BYTES = 32 << 20  # of the whole output
_LINE = 64


@intrinsic
def stream_lanes(context: Any, out: Any, start: Any, values: Any) -> Any:
    """out[start : start + LANES] = values, within `aligned_part(out)`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        store = builder.store(args[2], lanes_pointer(context, builder, out, *args[:2]), _LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(out, types.intp, values), lower


@intrinsic
def finish_streaming(context: Any) -> Any:
    """Streamed stores are unordered until a fence."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), lower


@helper
def aligned_part(out: NumPyArray) -> tuple[int, int]:
    """The start and stop of the whole vectors of `out` that begin on cache lines."""
    start = min(-types.int64(out.ctypes.data) % _LINE // out.itemsize, len(out))
    return start, start + (len(out) - start) // LANES * LANES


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
        base = splat(builder, builder.trunc(base, wide.element), 8)
        for lane in range(0, LANES, 8):
            byte = builder.and_(builder.lshr(bits, bits.type(lane)), bits.type(255))
            lanes = builder.zext(builder.load(builder.gep(rows, [byte]), align=1), wide)
            position = builder.bitcast(builder.gep(data, [end]), wide.as_pointer())
            builder.store(
                builder.add(lanes, builder.add(base, wide([lane] * 8))), position, align=4
            )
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
            position = builder.gep(data, [builder.mul(row, args[3])])
            position = builder.select(builder.icmp_signed("<", row, word(0)), zeros, position)
            parts.append(builder.load(builder.bitcast(position, four.as_pointer()), align=4))
        return _as_box(context, builder, result, parts)

    return result(values, rows, types.int64, types.int64, types.int64), lower


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int) -> Any:
    first = builder.gep(data_of(context, builder, kind, array), [start])
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.load(builder.bitcast(first, vector.as_pointer()), align=4)


@intrinsic
def equal_lanes(context: Any, labels: Any, start: Any, label: Any) -> Any:
    """An integer whose bit i says labels[start + i] == label."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _vector_at(context, builder, labels, args[0], args[1], LANES)
        equal = builder.icmp_signed("==", vector, splat(builder, args[2]))
        return builder.zext(builder.bitcast(equal, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(labels, types.intp, labels.dtype), lower


def _as_box(context: Any, builder: Any, kind: Any, rows: list[Any]) -> Any:
    """IR: four Lanes from vectors that hold LANES rows of four between them."""
    while len(rows) > 2:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    sides = [shuffle(builder, rows[0], rows[-1], range(side, 4 * LANES, 4)) for side in range(4)]
    return context.make_tuple(builder, kind, sides)


@intrinsic
def load_boxes(context: Any, boxes: Any, first: Any) -> Any:
    """LANES rows of a contiguous (N, 4) array, as one box of vectors."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.mul(args[1], args[1].type(4))
        rows = _vector_at(context, builder, boxes, args[0], start, 4 * LANES)
        return _as_box(context, builder, signature.return_type, [rows])

    return types.UniTuple(Lanes(boxes.dtype), 4)(boxes, types.intp), lower


@intrinsic
def gather_boxes(context: Any, boxes: Any, rows: Any, first: Any) -> Any:
    """As `load_boxes`, for the int32 rows[first : first + LANES]."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, parts = args[2].type, []
        numbers = builder.gep(data_of(context, builder, rows, args[1]), [args[2]])
        for lane in range(LANES):
            row = builder.zext(builder.load(builder.gep(numbers, [word(lane)])), word)
            parts.append(_vector_at(context, builder, boxes, args[0], builder.mul(row, word(4)), 4))
        return _as_box(context, builder, signature.return_type, parts)

    return types.UniTuple(Lanes(boxes.dtype), 4)(boxes, rows, types.intp), lower


@intrinsic
def store_whole(context: Any, out: Any, start: Any, values: Any) -> Any:
    """out[start : start + LANES] = values, for an int32 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.gep(data_of(context, builder, out, args[0]), [args[1]])
        words = builder.fptosi(args[2], WORDS)
        builder.store(words, builder.bitcast(first, WORDS.as_pointer()), align=4)

    return types.void(out, types.intp, values), lower

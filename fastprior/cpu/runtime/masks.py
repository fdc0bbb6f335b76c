"""Bit masks with one bit for each of LANES values, and whole boxes as vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._core.records import LANES
from .buffers import data_of
from .lanes import Lanes

ALL_LANES = (1 << LANES) - 1
_WORDS = ir.VectorType(ir.IntType(32), LANES)


def _vector_at(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: int) -> Any:
    first = builder.gep(data_of(context, builder, kind, array), [start])
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.load(builder.bitcast(first, vector.as_pointer()), align=4)


def _shuffled(builder: Any, vector: Any, places: list[int], second: Any = None) -> Any:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    return builder.shuffle_vector(vector, second or vector, indices)


def _each(builder: Any, like: Any, value: Any) -> Any:
    return _shuffled(builder, builder.insert_element(like, value, ir.IntType(32)(0)), [0] * LANES)


@intrinsic
def bit_length(context: Any, value: Any) -> Any:
    """Of the value taken as unsigned."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.uint64), lower


@intrinsic
def where_set(context: Any, mask: Any, values: Any, otherwise: Any) -> Any:
    """The values, with the scalar `otherwise` in the lanes whose bit is not set."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.trunc(args[0], ir.IntType(LANES))
        chosen = builder.bitcast(bits, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(chosen, args[1], _each(builder, args[1], args[2]))

    return values(types.int64, values, values.dtype), lower


@intrinsic
def equal_lanes(context: Any, labels: Any, start: Any, label: Any) -> Any:
    """An integer whose bit i says labels[start + i] == label."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _vector_at(context, builder, labels, args[0], args[1], LANES)
        equal = builder.icmp_signed("==", vector, _each(builder, vector, args[2]))
        return builder.zext(builder.bitcast(equal, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(labels, types.intp, labels.dtype), lower


def _as_box(context: Any, builder: Any, kind: Any, rows: Any) -> Any:
    sides = [_shuffled(builder, rows, list(range(side, 4 * LANES, 4))) for side in range(4)]
    return context.make_tuple(builder, kind, sides)


@intrinsic
def load_boxes(context: Any, boxes: Any, first: Any) -> Any:
    """LANES rows of a contiguous (N, 4) array, as one box of vectors."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.mul(args[1], args[1].type(4))
        rows = _vector_at(context, builder, boxes, args[0], start, 4 * LANES)
        return _as_box(context, builder, signature.return_type, rows)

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
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffled(builder, one, both, other) for one, other in pairs]
        return _as_box(context, builder, signature.return_type, parts[0])

    return types.UniTuple(Lanes(boxes.dtype), 4)(boxes, rows, types.intp), lower


@intrinsic
def whole_part(context: Any, values: Any) -> Any:
    """Of lanes that fit int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(builder.fptosi(args[0], _WORDS), args[0].type)

    return values(values), lower


@intrinsic
def store_whole(context: Any, out: Any, start: Any, values: Any) -> Any:
    """out[start : start + LANES] = values, for an int32 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.gep(data_of(context, builder, out, args[0]), [args[1]])
        words = builder.fptosi(args[2], _WORDS)
        builder.store(words, builder.bitcast(first, _WORDS.as_pointer()), align=4)

    return types.void(out, types.intp, values), lower

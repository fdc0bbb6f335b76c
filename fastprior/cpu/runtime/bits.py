"""Single instructions that Numba does not offer."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

signed: Callable[[Any], int] = types.int64
# Numba checks a signed index for wrapping round; this makes an int32 one unsigned.
unsigned: Callable[[Any], int] = types.uint32


@intrinsic
def float_bits(context: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(value.bitwidth)), ir.IntType(64))

    return types.int64(value), lower


@intrinsic
def lowest_bit(context: Any, mask: Any) -> Any:
    """The position of the lowest set bit of a mask that is not 0."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), lower


@intrinsic
def count_bits(context: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def pick(context: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`, where a branch would often be predicted wrongly."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        select = builder.select(*args)
        select.set_metadata("unpredictable", builder.module.add_metadata([]))
        return select

    kind = context.unify_types(types.unliteral(chosen), types.unliteral(otherwise))
    return kind(types.boolean, kind, kind), lower


@intrinsic
def bit_length(context: Any, value: Any) -> Any:
    """Of the value taken as unsigned."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.uint64), lower

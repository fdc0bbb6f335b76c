"""Single instructions that Numba does not offer."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .buffers import data_of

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
def fetch_add(context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to an int64 counter that threads share, and return what it held before."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = data_of(context, builder, counters, args[0])
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "monotonic")

    return types.int64(counters, types.intp, types.int64), lower


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of a contiguous array's element, counted as if it were flat."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = data_of(context, builder, array, args[0])
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, keep, as data

    return types.void(array, types.intp), lower

"""`Buffer`: a flat array with no shape, slices or negative indices.

Indexing one is a single instruction, where an array takes dozens that LLVM must clear away again.
That is most of what it costs to compile a search. Integers are read as int64, so that a helper
that gets them is compiled once.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_LINE = 64


class Buffer(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Buffer({dtype})")


@register_model(Buffer)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, buffer: Buffer) -> None:
        owner, data = types.MemInfoPointer(buffer.dtype), types.CPointer(buffer.dtype)
        super().__init__(manager, buffer, [("meminfo", owner), ("data", data)])


def data_of(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The pointer to the first element of a buffer or an array."""
    return context.data_model_manager[kind].get(builder, value, "data")


@intrinsic
def new_buffer(context: Any, count: Any, like: Any) -> Any:
    """`count` elements of the type of an array's, or of a NumPy type. Not for helpers."""
    kind = Buffer(like.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(kind.dtype)
        size = builder.mul(args[0], args[0].type(context.get_abi_sizeof(element)))
        owner = context.nrt.meminfo_alloc_aligned(builder, size, _LINE)
        data = builder.bitcast(context.nrt.meminfo_data(builder, owner), element.as_pointer())
        return cgutils.make_anonymous_struct(builder, [owner, data])

    return kind(types.int64, like), lower


@intrinsic
def flat(context: Any, array: Any) -> Any:
    """The elements of a contiguous array, which someone else must keep alive."""
    kind = Buffer(array.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = data_of(context, builder, array, args[0])
        return builder.insert_value(context.get_constant_null(kind), data, 1)

    return (kind(array), lower) if array.layout == "C" else None


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(data_of(context, builder, signature.args[0], args[0]), [index], True)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    def result(buffer: Any, index: Any) -> Any:
        if isinstance(buffer, Buffer):
            return types.int64 if isinstance(buffer.dtype, types.Integer) else buffer.dtype
        return None

    return result


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    return lambda buffer, index, value: types.void if isinstance(buffer, Buffer) else None


@lower_builtin(operator.getitem, Buffer, types.Integer)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value = builder.load(_element(context, builder, signature, args))
    return context.cast(builder, value, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, Buffer, types.Integer, types.Number)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> None:
    value = context.cast(builder, args[2], signature.args[2], signature.args[0].dtype)
    builder.store(value, _element(context, builder, signature, args))


@intrinsic
def part(context: Any, values: Any, start: Any) -> Any:
    """A buffer or a contiguous array from `start` on, flat. Someone else must keep it alive."""
    kind = Buffer(values.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(data_of(context, builder, values, args[0]), [args[1]], True)
        return builder.insert_value(context.get_constant_null(kind), data, 1)

    return (kind(values, types.int64), lower) if getattr(values, "layout", "C") == "C" else None


@intrinsic
def fetch_add(context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add to an int64 counter that threads share, and return what it held before."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = data_of(context, builder, counters, args[0])
        return builder.atomic_rmw("add", builder.gep(data, [args[1]]), args[2], "monotonic")

    return types.int64(counters, types.intp, types.int64), lower


@intrinsic
def prefetch(context: Any, base: Any, index: Any) -> Any:
    """Start to load a cache line: of a flat array's element, or `index` bytes past an address.

    It need not be a valid one.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        if isinstance(base, types.Integer):
            data = builder.inttoptr(args[0], pointer)
        else:
            data = data_of(context, builder, base, args[0])
        address = builder.bitcast(builder.gep(data, [args[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # to read, keep, as data

    return types.void(base, types.intp), lower


# Single instructions that Numba does not offer.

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

"""What the functions of `language.py` and `_core` become on a GPU. Imported only to compile."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, libdevice, types
from numba.cuda.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    overload_attribute,
    register_model,
)

from ..._core import arithmetic, strided
from ..._core import select as top_k
from ..._core.losses import rows
from ..._core.types import Real
from . import language
from .numba_internals import alias, define_iterator

_HALF, _WORD, _LONG = (ir.IntType(bits) for bits in (16, 32, 64))
_SHARED_SPACE = 3
_ALL = 0xFFFFFFFF  # threads of a warp
_registered: set[Any] = set()


class Span(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Span({dtype})")


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        sides = ("length", types.int64), ("width", types.int64)
        super().__init__(manager, span, [("data", types.CPointer(span.dtype)), *sides])


class _Stepper(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Stepper", types.int64)


class _Steps(types.SimpleIterableType):
    def __init__(self) -> None:
        super().__init__("Steps", _Stepper())


@register_model(_Steps)
@register_model(_Stepper)
class _StepsModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        start = types.int64 if isinstance(kind, _Steps) else types.EphemeralPointer(types.int64)
        super().__init__(
            manager, kind, [("start", start), ("stop", types.int64), ("step", types.int64)]
        )


def _register_overload(function: Any, body: Any) -> None:
    if function not in _registered:
        _registered.add(function)
        options = {"target": "cuda", "jit_options": {"forceinline": True}}
        arithmetic.register(overload, function, body, **options)


def register_device_functions() -> None:
    for function in language.DEVICE_FUNCTIONS:
        _register_overload(function, function)


def _instruction(function: Any) -> Callable[[Any], Any]:
    """Make calls of `function` an intrinsic. Typing it directly spares compiling a wrapper."""

    def define(definition: Any) -> Any:
        return alias(function, intrinsic(definition))

    return define


def _element(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
    """The pointer that a span and an index, the first two arguments, name."""
    span, index = args[:2]
    if isinstance(kinds[1], types.BaseTuple):
        row, column = (
            context.cast(builder, builder.extract_value(index, i), kinds[1][i], types.int64)
            for i in (0, 1)
        )
        index = builder.add(builder.mul(row, builder.extract_value(span, 2)), column)
    else:
        index = context.cast(builder, index, kinds[1], types.int64)
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


@intrinsic
def _load(context: Any, span: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, signature.args, args))

    return span.dtype(span, index), lower


@intrinsic
def _store(context: Any, span: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = context.cast(builder, args[2], value, span.dtype)
        builder.store(stored, _element(context, builder, signature.args, args))

    return types.void(span, index, value), lower


@intrinsic
def _length(context: Any, span: Any) -> Any:
    return types.int64(span), lambda _, builder, __, args: builder.extract_value(args[0], 1)


@intrinsic
def _size(context: Any, span: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.mul(*(builder.extract_value(args[0], side) for side in (1, 2)))

    return types.int64(span), lower


overload_attribute(Span, "size")(lambda span: lambda span: _size(span))


def _for_spans(operation: Any, body: Any) -> None:
    overload(operation, target="cuda", strict=False, jit_options={"forceinline": True})(
        lambda span, *more: body if isinstance(span, Span) else None
    )


_for_spans(operator.getitem, lambda span, index: _load(span, index))
_for_spans(operator.setitem, lambda span, index, value: _store(span, index, value))
_for_spans(len, lambda span: _length(span))

alias(language.int32, types.int32)
alias(language.int64, types.int64)
_register_overload(language.thread, lambda: cuda.threadIdx.x)
_register_overload(language.block, lambda: cuda.blockIdx.x)
_register_overload(language.block_size, lambda: cuda.blockDim.x)
_register_overload(language.grid_size, lambda: cuda.gridDim.x)
_register_overload(language.barrier, lambda: cuda.syncthreads())
_register_overload(
    language.any_in_block, lambda condition: cuda.syncthreads_or(types.int32(condition)) != 0
)
_register_overload(language.shuffle, lambda value, lane: cuda.shfl_sync(_ALL, value, lane))
_register_overload(language.ballot, lambda condition: cuda.ballot_sync(_ALL, condition) & _ALL)
_register_overload(language.lowest_bit, lambda bits: types.int64(cuda.ffs(types.int32(bits))) - 1)


@_instruction(language.steps)
def _steps(context: Any, start: Any, stop: Any, step: Any) -> Any:
    signature = _Steps()(types.int64, types.int64, types.int64)
    return signature, lambda _, builder, __, args: cgutils.make_anonymous_struct(builder, args)


@lower_builtin("getiter", _Steps)
def _start_steps(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    start, stop, step = (builder.extract_value(args[0], i) for i in range(3))
    cursor = cgutils.alloca_once(builder, _LONG)
    builder.store(start, cursor)
    return cgutils.make_anonymous_struct(builder, [cursor, stop, step])


def _next_step(builder: Any, steps: Any) -> tuple[Any, Any]:
    cursor, stop, step = (builder.extract_value(steps, i) for i in range(3))
    value = builder.load(cursor)
    builder.store(builder.add(value, step, flags=["nsw"]), cursor)
    return builder.icmp_signed("<", value, stop), value


define_iterator(_Stepper, _next_step)


@_instruction(language.quotient)
def _quotient(context: Any, a: Any, b: Any) -> Any:
    signature = types.int64(types.int64, types.int64)
    return signature, lambda _, builder, __, args: builder.udiv(*args)


@_instruction(language.block_memory)
def _block_memory(context: Any, length: Any, width: Any, like: Any) -> Any:
    if not isinstance(length, types.Literal):
        return None  # Numba then asks again, with the constants' values.
    dtype = like.dtype if isinstance(like, Span) else like.instance_type
    height, columns = length.literal_value, width.literal_value

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.get_data_type(dtype)
        layout = ir.ArrayType(element, height * columns)
        memory = cgutils.add_global_variable(builder.module, layout, "shared", _SHARED_SPACE)
        memory.linkage, memory.align = "internal", language.WIDE
        memory.initializer = ir.Constant(layout, ir.Undefined)
        data = builder.addrspacecast(memory, element.as_pointer())
        return cgutils.make_anonymous_struct(builder, [data, _LONG(height), _LONG(columns)])

    return Span(dtype)(length, width, like), lower


def _define_atomic(function: Any, operation: str) -> None:
    @_instruction(function)
    def atomic(context: Any, span: Any, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = _element(context, builder, signature.args, args)
            operand = context.cast(builder, args[2], value, span.dtype)
            name = "umax" if operation == "max" and not span.dtype.signed else operation
            return builder.atomic_rmw(name, pointer, operand, "monotonic")

        return span.dtype(span, index, value), lower


_define_atomic(language.atomic_add, "add")
_define_atomic(language.atomic_max, "max")
_define_atomic(language.atomic_xor, "xor")


@_instruction(language.item_bytes)
def _item_bytes(context: Any, span: Any) -> Any:
    return types.int64(span), lambda *_: _LONG(span.dtype.bitwidth // 8)


@_instruction(language.holds_integers)
def _holds_integers(context: Any, span: Any) -> Any:
    return types.boolean(span), lambda *_: ir.IntType(1)(isinstance(span.dtype, types.Integer))


@_instruction(language.address_of)
def _address_of(context: Any, span: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(args[0], 0), _LONG)

    return types.int64(span), lower


def _convert(builder: Any, value: Any, result: Any, code: str, constraints: str) -> Any:
    return builder.asm(ir.FunctionType(result, [value.type]), code, constraints, [value], False)


@_instruction(language.read)
def _read(context: Any, address: Any, kind: Any) -> Any:
    dtype = kind.instance_type
    is_half = dtype == types.float16

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = _HALF if is_half else context.get_data_type(dtype)
        value = builder.load(builder.inttoptr(args[0], element.as_pointer()))
        if is_half:
            return _convert(builder, value, ir.FloatType(), "cvt.f32.f16 $0, $1;", "=f,h")
        return value

    return (types.float32 if is_half else dtype)(types.int64, kind), lower


def _vector_at(builder: Any, span: Any, index: Any, count: int) -> tuple[Any, Any]:
    first = builder.gep(builder.extract_value(span, 0), [index], inbounds=True)
    vector = ir.VectorType(span.type.elements[0].pointee, count)
    return builder.bitcast(first, vector.as_pointer()), vector


def _store_vector(builder: Any, dtype: Any, span: Any, index: Any, values: list[Any]) -> None:
    pointer, vector = _vector_at(builder, span, index, len(values))
    packed = ir.Constant(vector, ir.Undefined)
    for lane, value in enumerate(values):
        packed = builder.insert_element(packed, value, _WORD(lane))
    builder.store(packed, pointer, align=min(language.WIDE, len(values) * dtype.bitwidth // 8))


@_instruction(language.load_four)
def _load_four(context: Any, span: Any, row: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, _ = _vector_at(builder, args[0], builder.mul(args[1], _LONG(4)), 4)
        packed = builder.load(pointer, align=language.WIDE)
        values = [builder.extract_element(packed, _WORD(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(span.dtype, 4)(span, types.int64), lower


@_instruction(language.store_four)
def _store_four(context: Any, span: Any, row: Any, values: Any) -> Any:
    def cast(context: Any, builder: Any, value: Any, kind: Any) -> Any:
        if span.dtype != types.float16:
            return context.cast(builder, value, kind, span.dtype)
        single = context.cast(builder, value, kind, types.float32)
        return _convert(builder, single, _HALF, "cvt.rn.f16.f32 $0, $1;", "=h,f")

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        parts = [
            cast(context, builder, builder.extract_value(args[2], i), values[i]) for i in range(4)
        ]
        _store_vector(builder, span.dtype, args[0], builder.mul(args[1], _LONG(4)), parts)

    return types.void(span, types.int64, values), lower


@_instruction(language.store_wide)
def _store_wide(context: Any, span: Any, index: Any, source: Any, start: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = _element(context, builder, signature.args[2:], args[2:])
        lanes = range(8 * language.WIDE // span.dtype.bitwidth)
        values = [builder.load(builder.gep(first, [_LONG(lane)], inbounds=True)) for lane in lanes]
        _store_vector(builder, span.dtype, args[0], args[1], values)

    return types.void(span, types.int64, source, types.int64), lower


@_instruction(language.float_bits)
def _float_bits(context: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(context.cast(builder, args[0], value, types.float32), _WORD)

    return types.int32(value), lower


@_instruction(language.float_from_bits)
def _float_from_bits(context: Any, bits: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.trunc(args[0], _WORD), ir.FloatType())

    return types.float32(types.int64), lower


@intrinsic
def _rounded(context: Any, value: Any, like: Any) -> Any:
    result = types.float32 if like == types.float32 else types.float64
    return result(value, like), lambda own, builder, _, args: own.cast(
        builder, args[0], value, result
    )


def _by_precision(function: Any, single: Any, double: Any) -> None:
    @overload(function, target="cuda", jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]
        chosen = double if types.float64 in (a, b) else single
        return lambda a, b: chosen(a, b)


@intrinsic
def _opaque(context: Any, value: Any) -> Any:
    """The value itself, through an instruction that the optimiser cannot see into."""
    move = ("mov.f32 $0, $1;", "=f,f") if value == types.float32 else ("mov.f64 $0, $1;", "=d,d")
    return value(value), lambda _, builder, __, args: _convert(
        builder, args[0], args[0].type, *move
    )


def _divide(a: Real, b: Real) -> Real:
    # A numerator of 0 sends the whole warp through the slow path of IEEE division. The optimiser
    # would put that numerator back, since the quotient is not used then.
    trivial = (a == arithmetic.ZERO) & (b > arithmetic.ZERO)
    quotient = _opaque(arithmetic.ONE if trivial else a) / b
    return a if trivial else quotient


def _define_load(function: Any, dtype: str) -> None:
    kind = getattr(types, dtype)
    _register_overload(function, lambda address, offset: language.read(address + offset, kind))


def _define_store(function: Any, dtype: str) -> None:
    element = getattr(types, dtype)

    @intrinsic
    def store(context: Any, address: Any, offset: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
            stored = context.cast(builder, args[2], value, element)
            builder.store(
                stored, builder.inttoptr(builder.add(*args[:2]), stored.type.as_pointer())
            )

        return types.void(types.int64, types.int64, value), lower

    _register_overload(function, lambda address, offset, value: store(address, offset, value))


for _load_and_type in strided.LOADS.items():
    _define_load(*_load_and_type)
for _store_and_type in strided.STORES.items():
    _define_store(*_store_and_type)
_register_overload(
    top_k.raise_to, lambda span, index, value: language.atomic_max(span, index, value)
)
_register_overload(rows.row_terms, rows.TERMS_OF)
_register_overload(rows.put_row_gradient, rows.GRADIENT_OF)

# The assembler fuses a plain product into a following sum, but never these.
_by_precision(arithmetic.mul, libdevice.fmul_rn, libdevice.dmul_rn)
_by_precision(arithmetic.quick_max, libdevice.fmaxf, libdevice.fmax)
_by_precision(arithmetic.quick_min, libdevice.fminf, libdevice.fmin)
_register_overload(arithmetic.rounded, lambda value, like: _rounded(value, like))
_register_overload(arithmetic.divide, _divide)
_register_overload(arithmetic.greater, arithmetic.greater)
_register_overload(arithmetic.lesser, arithmetic.lesser)
arithmetic.for_each_shared(lambda function: _register_overload(function, function))

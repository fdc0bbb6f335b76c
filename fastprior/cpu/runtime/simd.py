"""Explicit SIMD for Numba: `Lanes` is a vector of LANES floats that `_core`'s functions accept.

LLVM vectorises long plain loops by itself, but not the search's steps: sixteen values, then a
bit mask or a maximum. The vector types are LLVM's own, so they suit any processor.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..._core.math import arithmetic
from ..._core.types import LANES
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

"""LANES elements of a Field at a time, where its type and steps allow."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._core.math.arithmetic import mul
from ..._core.postprocess.records import Field, offset_of, sign_bit
from ..._core.strided import KIND_FLOAT16, KIND_FLOAT32, KIND_FLOAT64
from ..._core.types import LANES, Real
from ..runtime.compile import helper
from ..runtime.simd import Lanes, splat
from ..runtime.simd_memory import gather_floats, load_floats, load_halves


@intrinsic  # type: ignore[untyped-decorator]
def _load_bytes(context: Any, address: Any, flipped: Any) -> Any:
    """As unsigned numbers, after some of their bits are flipped."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), LANES)
        given = builder.load(builder.inttoptr(args[0], kind.as_pointer()), align=1)
        whole = builder.xor(given, splat(builder, builder.trunc(args[1], kind.element)))
        return builder.uitofp(whole, ir.VectorType(ir.FloatType(), LANES))

    return Lanes(types.float32)(types.int64, types.int64), lower


@helper
def is_packed(ref: Field, step: int) -> bool:
    if ref.kind > KIND_FLOAT64:
        return step == 1
    return (ref.kind == KIND_FLOAT32 and step == 4) or (ref.kind == KIND_FLOAT16 and step == 2)


@helper
def lanes_at(ref: Field, offset: int) -> Real:
    if ref.kind == KIND_FLOAT32:
        return load_floats(ref.address, offset)
    if ref.kind == KIND_FLOAT16:
        return load_halves(ref.address, offset)
    return mul(_load_bytes(ref.address + offset, sign_bit(ref)) - ref.zero_point, ref.scale)


@helper
def has_row_lanes(ref: Field) -> bool:
    return ref.kind == KIND_FLOAT32 or is_packed(ref, ref.row_step)


@helper
def row_lanes(ref: Field, image: int, row: int, column: int) -> Real:
    """One column of LANES rows."""
    offset = offset_of(ref, image, row) + column * ref.column_step
    if is_packed(ref, ref.row_step):
        return lanes_at(ref, offset)
    return gather_floats(ref.address, offset, ref.row_step)

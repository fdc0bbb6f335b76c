"""LANES elements of a StridedRef at a time, where its type and steps allow."""

from ..._core.strided import KIND_FLOAT16, KIND_FLOAT32, StridedRef, row_offset
from ..._core.types import Real
from ..runtime.compile import helper
from ..runtime.simd_memory import gather_floats, load_floats, load_halves


@helper
def is_packed(ref: StridedRef, step: int) -> bool:
    return (ref.kind == KIND_FLOAT32 and step == 4) or (ref.kind == KIND_FLOAT16 and step == 2)


@helper
def lanes_at(ref: StridedRef, offset: int) -> Real:
    if ref.kind == KIND_FLOAT32:
        return load_floats(ref.address, offset)
    return load_halves(ref.address, offset)


@helper
def has_row_lanes(ref: StridedRef) -> bool:
    return ref.kind == KIND_FLOAT32 or is_packed(ref, ref.row_step)


@helper
def row_lanes(ref: StridedRef, image: int, row: int, column: int) -> Real:
    """One column of LANES rows."""
    offset = row_offset(ref, image, row) + column * ref.column_step
    if is_packed(ref, ref.row_step):
        return lanes_at(ref, offset)
    return gather_floats(ref.address, offset, ref.row_step)

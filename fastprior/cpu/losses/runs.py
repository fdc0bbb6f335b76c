"""Copies a run of a user's array to float32 and back, so that the arithmetic is compiled once."""

from ..._core.strided import KIND_BFLOAT16, KIND_FLOAT16, KIND_FLOAT32, put_real, real_at
from ..._core.types import Array
from ..runtime.buffers import prefetch
from ..runtime.compile import allocator, helper

# With constants for the kind and the step, a loop vectorises. These are too long to inline.


@allocator
def load_run(address: int, kind: int, step: int, count: int, values: Array) -> None:
    if kind == KIND_FLOAT32 and step == 4:
        for i in range(count):
            values[i] = real_at(address, KIND_FLOAT32, 4 * i)
    elif kind == KIND_BFLOAT16 and step == 2:
        for i in range(count):
            values[i] = real_at(address, KIND_BFLOAT16, 2 * i)
    elif kind == KIND_FLOAT16 and step == 2:
        for i in range(count):
            values[i] = real_at(address, KIND_FLOAT16, 2 * i)
    else:
        for i in range(count):
            values[i] = real_at(address, kind, step * i)


@allocator
def store_run(address: int, kind: int, count: int, values: Array) -> None:
    """To elements that follow each other."""
    if kind == KIND_FLOAT32:
        for i in range(count):
            put_real(address, KIND_FLOAT32, 4 * i, values[i])
    elif kind == KIND_BFLOAT16:
        for i in range(count):
            put_real(address, KIND_BFLOAT16, 2 * i, values[i])
    elif kind == KIND_FLOAT16:
        for i in range(count):
            put_real(address, KIND_FLOAT16, 2 * i, values[i])
    else:
        for i in range(count):
            put_real(address, kind, 8 * i, values[i])


@helper
def prefetch_run(address: int, step: int, count: int) -> None:
    """Start to load a run whose elements follow each other. The address need not be valid."""
    for offset in range(0, count * step if step <= 8 else 0, 64):
        prefetch(address, offset)

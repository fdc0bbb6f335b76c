"""A part of a buffer, for a fraction of what it costs to compile a slice."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from .buffers import Buffer, data_of


@intrinsic
def part(context: Any, values: Any, start: Any) -> Any:
    """A buffer or a contiguous array from `start` on, flat. Someone else must keep it alive."""
    kind = Buffer(values.dtype)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = builder.gep(data_of(context, builder, values, args[0]), [args[1]], True)
        return builder.insert_value(context.get_constant_null(kind), data, 1)

    return (kind(values, types.int64), lower) if getattr(values, "layout", "C") == "C" else None

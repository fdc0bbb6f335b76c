"""Stores that go past the cache, for outputs too large to stay in it.

An ordinary store first reads the line that it is about to overwrite, which doubles the traffic.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._core.records import LANES, Array
from .compile import helper
from .lanes import lanes_pointer

STREAM_BYTES = 32 << 20  # of the whole output
_LINE = 64


@intrinsic
def stream_lanes(context: Any, out: Any, start: Any, values: Any) -> Any:
    """out[start : start + LANES] = values, within `aligned_part(out)`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        store = builder.store(args[2], lanes_pointer(context, builder, out, *args[:2]), _LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(out, types.intp, values), lower


@intrinsic
def finish_streaming(context: Any) -> Any:
    """Streamed stores are unordered until a fence."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), lower


@helper
def aligned_part(out: Array) -> tuple[int, int]:
    """The start and stop of the whole vectors of `out` that begin on cache lines."""
    start = min(-types.int64(out.ctypes.data) % _LINE // out.itemsize, len(out))
    return start, start + (len(out) - start) // LANES * LANES

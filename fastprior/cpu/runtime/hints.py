"""A hint to the processor about memory that kernels know only by its address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def fetch_soon(context: Any, address: Any) -> Any:
    """As `prefetch`, for a plain address. It need not be a valid one."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = builder.inttoptr(args[0], ir.IntType(8).as_pointer()), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, word(0), word(3), word(1)])

    return types.void(types.int64), lower

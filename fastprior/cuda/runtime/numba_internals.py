"""Every private name of numba-cuda that fastprior uses. They are why its version is capped."""

import contextlib
import importlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda.core.compiler_lock import global_compiler_lock

compiler_lock = global_compiler_lock
_MOST_SHAPES = 512


@contextlib.contextmanager
def row_stack_lent() -> Iterator[None]:
    """numba-cuda's compiler names np.row_stack as it is imported, and NumPy 2.5 removed that."""
    is_lent = not hasattr(np, "row_stack")
    if is_lent:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
        yield
    finally:
        if is_lent:
            del vars(np)["row_stack"]


def machine_code(dispatcher: Any, signature: Any) -> tuple[str, bytes]:
    """The kernel's entry name and its linked code, for the current GPU."""
    compiled = dispatcher.compile(signature)
    return compiled.entry_name, bytes(compiled.library.get_cubin().code)


def check_capability(major: int, minor: int) -> None:
    """Raises unless the installed compiler makes code for such a GPU."""
    from numba.cuda.cudadrv import nvrtc

    nvrtc.get_arch_option(major, minor, "a" if major >= 9 else "")


def alias(function: Any, instruction: Any) -> Any:
    """Make kernels take a plain function for an intrinsic or a cast."""
    from numba.cuda.descriptor import cuda_target

    context = cuda_target.typing_context
    context.refresh()
    context.insert_global(function, context.resolve_value_type(instruction))
    return instruction


def define_iterator(kind: Any, advance: Callable[[Any, Any], tuple[Any, Any]]) -> None:
    """`advance(builder, iterator)` gives whether there is a value, and the value."""
    from numba.cuda.core.imputils import RefType, iternext_impl
    from numba.cuda.extending import lower_builtin

    @lower_builtin("iternext", kind)
    @iternext_impl(RefType.UNTRACKED)
    def lower(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
        is_valid, value = advance(builder, args[0])
        result.set_valid(is_valid)
        result.yield_(value)


def on_context_reset(callback: Callable[[], None]) -> Any:
    """A reset of the context frees all that Numba allocated. Keep what this returns to be told."""
    canary = cuda.current_context().memalloc(1)
    weakref.finalize(canary.owner, callback).atexit = False
    return canary


def trim_shape_caches() -> None:
    """They would keep 4 kB for ever for each length that a ragged result has had."""
    for cached in (
        cuda.cudadrv.dummyarray.Array.from_desc,
        cuda.api_util._fill_stride_by_order,
    ):
        if cached.cache_info().currsize > _MOST_SHAPES:
            cached.cache_clear()

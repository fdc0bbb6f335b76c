"""Compiles one variant of a kernel, through Numba's disk cache."""

import contextlib
import functools
import hashlib
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys

# Only prange: Numba would also turn every array expression into a launch.
_NOT_PARALLEL = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil")


def _read_only_cache(locator: Any) -> Any:
    """Numba passes over a folder that it cannot write to, even one that holds the code."""
    tolerant = type("Locator", (locator,), {"ensure_cache_path": lambda self: None})
    layout = type("Layout", (caching.CompileResultCacheImpl,), {"_locator_classes": [tolerant]})
    return type("ReadOnlyCache", (caching.FunctionCache,), {"_impl_class": layout})


_IN_CACHE_DIR = _read_only_cache(caching.UserProvidedCacheLocator)
_IN_PACKAGE = _read_only_cache(caching.InTreeCacheLocator)


@functools.cache
def _source_digest() -> bytes:
    """Numba hashes only a kernel's own file, and would keep stale code when a helper changes."""
    package = Path(__file__).parents[2]
    files = [file for folder in ("_core", "cpu") for file in (package / folder).rglob("*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()


def compile_variant(function: FunctionType, parallel: bool, args: tuple[Any, ...]) -> Any:
    """Numba's compile result for arguments of these types."""
    signature = tuple(numba.typeof(arg) for arg in args)
    # The cache's key ignores `parallel`, and processes that save different signatures under one
    # name can spoil the entry. So each variant gets a name of its own.
    variant = hashlib.sha256(_source_digest() + repr((parallel, signature)).encode())
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{variant.hexdigest()[:16]}"
    loops = {"prange": True, **dict.fromkeys(_NOT_PARALLEL, False)} if parallel else False
    dispatcher = numba.njit(twin, parallel=loops, nogil=True, error_model="numpy")

    with contextlib.suppress(OSError, RuntimeError):
        # load_overload would first import all that Numba can compile, and SciPy's linear algebra,
        # which doubles the time to start. Finished code needs only the memory runtime.
        rtsys.initialize(dispatcher.targetctx)
        filled = _IN_CACHE_DIR if numba.config.CACHE_DIR else _IN_PACKAGE
        if loaded := filled(twin)._load_overload(signature, dispatcher.targetctx):
            return loaded
    # With no writable folder, or a full or unreadable one, every process compiles for itself.
    with contextlib.suppress(OSError, RuntimeError):
        dispatcher.enable_caching()
        dispatcher.compile(signature)
    if not dispatcher.overloads:
        dispatcher = numba.njit(twin, parallel=loops, nogil=True, error_model="numpy")
        dispatcher.compile(signature)
    return dispatcher.overloads[signature]

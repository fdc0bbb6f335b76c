"""How functions become machine code: the decorators of what kernels call, and the disk cache.

On the versions of Numba that CI has passed, its private names make that quicker (see
private_numba.py). On any other, or with FASTPRIOR_PUBLIC_NUMBA=1, only public ones are used.
"""

import functools
import os
import re
import threading
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from numba.core import event
from numba.extending import overload

from ..._core import arithmetic
from ..._core.arithmetic import Function
from ..._util import kernel_cache
from .signatures import Signature
from .tiers import loadable_targets, own_target

TESTED_NUMBA = ("0.61", "0.68")


def _why_public() -> str | None:
    if os.environ.get("FASTPRIOR_PUBLIC_NUMBA", "0") not in ("", "0"):
        return "FASTPRIOR_PUBLIC_NUMBA is set"
    if numba.config.DISABLE_JIT:
        return "NUMBA_DISABLE_JIT is set"
    if ".".join(numba.__version__.split(".")[:2]) not in TESTED_NUMBA:
        return f"the private ones are tested with Numba {' and '.join(TESTED_NUMBA)}"
    try:
        from . import private_numba

        private_numba.check_names()
    except (ImportError, AttributeError) as error:
        return f"a private one has moved: {error}"
    return None


WHY_PUBLIC = _why_public()
KERNEL_OPTIONS: dict[str, Any] = {"error_model": "numpy", "nogil": True}
ALLOCATOR_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
HELPER_OPTIONS: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
if WHY_PUBLIC:
    compiler_lock = threading.RLock()
else:
    from . import private_numba

    compiler_lock = private_numba.compiler_lock
    KERNEL_OPTIONS |= private_numba.KERNEL_OPTIONS
    ALLOCATOR_OPTIONS |= private_numba.INNER_OPTIONS
    HELPER_OPTIONS |= private_numba.INNER_OPTIONS | private_numba.UNCOUNTED


def helper(function: Function) -> Function:
    """A function that only kernels call. It is inlined into them, and allocates nothing.

    One that returns an array may be called by helpers alone: a kernel would release a
    reference that the helper never took.
    """
    return _inner(function, HELPER_OPTIONS)


def allocator(function: Function) -> Function:
    """A function that only kernels call, and that may make scratch arrays."""
    return _inner(function, ALLOCATOR_OPTIONS)


def _inner(function: Function, options: dict[str, Any]) -> Function:
    dispatcher = numba.njit(function, **options)
    if not WHY_PUBLIC:
        private_numba.ignore_literals(dispatcher)
    return cast(Function, dispatcher)


def register_overload(function: Any, body: Any, compiled: Any = None) -> None:
    """Make kernels run `body` where they call `function`. `compiled` does the same as `body`."""
    arithmetic.register(overload, function, body, target="cpu", jit_options=HELPER_OPTIONS)
    if compiled and not WHY_PUBLIC:
        private_numba.REPLACEMENTS[id(function)] = compiled


def variant_name(function: FunctionType, signature: Signature) -> str:
    """Its file in the cache is this name, a dot and the target that it was compiled for."""
    system = llvm.get_process_triple().rstrip("0123456789."), EXTENSION_SUFFIXES[0]
    details = repr(signature), system, WHY_PUBLIC is None
    return kernel_cache.variant_name(function, Path(__file__).parent, *details)


def compile_kernel(
    function: FunctionType, signature: Signature, name: str, targets: list[str] | None
) -> Callable[..., Any]:
    """The machine code for one signature. It does not check its arguments' types."""
    if numba.config.DISABLE_JIT:
        raise ValueError(
            "fastprior's kernels are vector code that Python cannot run, so they need Numba's "
            "compiler; unset NUMBA_DISABLE_JIT"
        )
    # With a name of its own, it has an entry of its own in Numba's cache too.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = re.sub(r"\W", "_", f"{name}_{own_target()}")
    jit = functools.partial(numba.njit, named, **KERNEL_OPTIONS)
    with compiler_lock, event.install_listener("numba:compile", _Announcer()):
        if not WHY_PUBLIC:
            files = [f"{name}.{target}" for target in targets or loadable_targets()]
            return _entry(private_numba.with_cache(jit(), files), signature)
        try:
            return _cached_entry(jit(cache=True), signature)
        except Exception:  # Without the cache, only a fault of the kernel's raises again.
            entry = _entry(jit(), signature)
            kernel_cache.warn_that_nothing_is_kept()
            return entry


class _Announcer(event.Listener):
    def on_start(self, compiling: Any) -> None:
        kernel_cache.announce_compiling()

    def on_end(self, compiling: Any) -> None:
        pass


def _cached_entry(dispatcher: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    try:
        return _entry(dispatcher, signature)
    except Exception:
        dispatcher.recompile()  # It empties the cache's entry, which may be damaged.
        return _entry(dispatcher, signature)


_dispatchers: list[Any] = []  # They own the machine code.


def _entry(dispatcher: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    _dispatchers.append(dispatcher)
    return cast(Callable[..., Any], dispatcher.compile(signature))

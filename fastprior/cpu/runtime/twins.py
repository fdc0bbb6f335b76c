"""Compiles a kernel, through Numba's disk cache.

One compilation serves any number of threads (see loops.py). A plain kernel takes a serial and a
`parallel=True` twin, and so does every kernel with Numba's public names alone.
"""

import functools
import hashlib
import threading
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.extending import overload

from ..._core import arithmetic

try:
    from . import private_numba
except (ImportError, AttributeError):  # A newer Numba has moved something.
    HAS_PRIVATE_NUMBA, compiler_lock = False, threading.RLock()
else:
    HAS_PRIVATE_NUMBA, compiler_lock = True, private_numba.compiler_lock

ALLOCATOR_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
HELPER_OPTIONS = {**ALLOCATOR_OPTIONS, "forceinline": True}
if HAS_PRIVATE_NUMBA:
    ALLOCATOR_OPTIONS |= private_numba.INNER_OPTIONS
    HELPER_OPTIONS |= private_numba.INNER_OPTIONS | private_numba.UNCOUNTED

# Only prange: Numba would also turn every array expression into a launch.
_NOT_PARALLEL = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil")


def new_inner(function: Any, options: dict[str, Any]) -> Any:
    """A function that only kernels call, and that is compiled as part of each."""
    dispatcher = numba.njit(function, **options)
    if HAS_PRIVATE_NUMBA:
        private_numba.ignore_literals(dispatcher)
    return dispatcher


def teach(function: Any, body: Any, stand_in: Any) -> None:
    """Make kernels run `body` where they call `function`. `stand_in` does the same, compiled."""
    arithmetic.register(overload, function, body, target="cpu", jit_options=HELPER_OPTIONS)
    if HAS_PRIVATE_NUMBA:
        private_numba.STAND_INS[id(function)] = stand_in


def new_twins(function: FunctionType, is_plain: bool) -> tuple[Any, Any]:
    """The serial and the parallel one. Call it, or have its `compile` give one signature's code."""
    if not HAS_PRIVATE_NUMBA:
        return _PublicTwin(function, False), _PublicTwin(function, True)
    if is_plain:
        return _cached(function, False), _cached(function, True)
    both = _cached(function, None, **private_numba.KERNEL_OPTIONS)
    return both, both


def _cached(function: FunctionType, parallel: bool | None, **options: Any) -> Any:
    dispatcher = _jit(_named(function, parallel), bool(parallel), **options)
    private_numba.cache_by_signature(dispatcher, functools.partial(_named, function, parallel))
    return dispatcher


def start_threads() -> None:
    numba.get_num_threads()
    if HAS_PRIVATE_NUMBA:
        private_numba.connect_pool()


class _PublicTwin:
    """Slower to load and to call, and its cache must lie in a writable folder."""

    def __init__(self, function: FunctionType, parallel: bool) -> None:
        self._function, self._parallel = function, parallel
        self._variants: dict[Any, Any] = {}

    def __call__(self, *args: Any) -> Any:
        return self.compile(tuple(map(numba.typeof, args)))(*args)

    def compile(self, signature: tuple[Any, ...]) -> Any:
        with compiler_lock:
            if signature not in self._variants:
                named = _named(self._function, self._parallel, signature)
                try:
                    variant = _jit(named, self._parallel, [signature], cache=True)
                except Exception:  # Without the cache, only a fault of the kernel's raises again.
                    variant = _jit(named, self._parallel, [signature])
                self._variants[signature] = variant
        return self._variants[signature]


def _jit(function: FunctionType, parallel: bool, *signatures: Any, **options: Any) -> Any:
    loops = {"prange": True, **dict.fromkeys(_NOT_PARALLEL, False)} if parallel else False
    jit = numba.njit(*signatures, parallel=loops, nogil=True, error_model="numpy", **options)
    return jit(function)


def _named(function: FunctionType, parallel: bool | None, signature: Any = None) -> FunctionType:
    """A copy with a name of its own.

    The cache's key ignores `parallel`, and processes that save different signatures under one
    name can spoil the entry.
    """
    variant = hashlib.sha256(_source_digest() + repr((parallel, signature)).encode())
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{variant.hexdigest()[:16]}"
    return copy


@functools.cache
def _source_digest() -> bytes:
    """Numba hashes only a kernel's own file, and would keep stale code when a helper changes."""
    package = Path(__file__).parents[2]
    files = [file for folder in ("_core", "cpu") for file in (package / folder).rglob("*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()

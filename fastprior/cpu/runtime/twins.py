"""Compiles a kernel's serial or parallel twin, through Numba's disk cache."""

import functools
import hashlib
import threading
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

try:
    from . import private_numba
except (ImportError, AttributeError):  # A newer Numba has moved something.
    HAS_PRIVATE_NUMBA, LEAN_OPTIONS, compiler_lock = False, {}, threading.RLock()
else:
    HAS_PRIVATE_NUMBA = True
    LEAN_OPTIONS, compiler_lock = private_numba.LEAN_OPTIONS, private_numba.compiler_lock

# Only prange: Numba would also turn every array expression into a launch.
_NOT_PARALLEL = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil")


def new_twin(function: FunctionType, parallel: bool) -> Any:
    """Call it, or have its `compile` give the code for one signature."""
    if not HAS_PRIVATE_NUMBA:
        return _PublicTwin(function, parallel)
    dispatcher = _jit(_named(function, parallel), parallel)
    private_numba.cache_by_signature(dispatcher, functools.partial(_named, function, parallel))
    return dispatcher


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


def _named(function: FunctionType, parallel: bool, signature: Any = None) -> FunctionType:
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

"""Every private name of Numba's CPU target that we use. `twins.py` can do without them all."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from typing import Any

from numba.core import caching, serialize
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.cpu import CPUTargetOptions
from numba.core.runtime import rtsys

__all__ = ["LEAN_OPTIONS", "cache_by_signature", "compiler_lock"]

# Helpers allocate nothing, so they can drop reference counting, whose atomic operations on
# shared arrays would make the threads wait for each other. Only kernels call them.
_LEAN = {"_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
LEAN_OPTIONS = {name: value for name, value in _LEAN.items() if hasattr(CPUTargetOptions, name)}


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code would unpickle well, and crash when it is run."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        data = serialize.dumps(super().reduce(result))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, data = payload
        if hashlib.sha256(data).digest() != checksum:
            return None
        return super().rebuild(context, pickle.loads(data))


class _InAnyFolder(_Checksummed):
    """Numba passes over a folder that it cannot write to, even one that holds the code."""

    _locator_classes = tuple(
        type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
        for locator in _Checksummed._locator_classes
    )


class _WritableEntry(caching.FunctionCache):
    _impl_class = _Checksummed


class _ReadOnlyEntry(caching.FunctionCache):
    _impl_class = _InAnyFolder


class _CacheBySignature(caching.NullCache):
    """An entry that cannot be read or written, for whatever reason, costs only a compilation."""

    def __init__(self, named_for: Callable[[Any], Any]) -> None:
        self._named_for = named_for

    def load_overload(self, signature: Any, context: Any) -> Any:
        for entry in (_ReadOnlyEntry, _WritableEntry):
            with contextlib.suppress(Exception):
                # load_overload would first import all that Numba can compile, and SciPy's linear
                # algebra, which doubles the time to start. Finished code needs only the runtime.
                rtsys.initialize(context)
                if loaded := entry(self._named_for(signature))._load_overload(signature, context):
                    return loaded
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            entry = _WritableEntry(self._named_for(signature))
            try:
                entry.save_overload(signature, result)
            except Exception:  # Saving reads the old index first, and that may be damaged.
                entry.flush()
                entry.save_overload(signature, result)


def cache_by_signature(dispatcher: Any, named_for: Callable[[Any], Any]) -> None:
    """Keep each signature's code on disk under the name of the function `named_for` gives."""
    dispatcher._cache = _CacheBySignature(named_for)

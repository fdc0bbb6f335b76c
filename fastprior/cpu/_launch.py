"""The one launcher of CPU kernels: safe under fork and threads, and cached on disk.

OpenMP kills a forked child that launches after its parent did, and Numba's workqueue aborts
when two threads launch at once. So a kernel has a serial and a parallel twin, and the parallel
one runs only where neither can happen.
"""

import contextlib
import functools
import hashlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
from numba._dispatcher import compute_fingerprint
from numba.core.compiler_lock import global_compiler_lock

from .._scalar import Function

# `work` counts output values, or their equivalent in time. Below this, threads cost more
# than they save.
PARALLEL_WORK = 100_000

_pool_lock = threading.Lock()
_pool_started = False
_forked = False


def _mark_forked() -> None:
    global _forked
    _forked = True
    global_compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=_mark_forked,
    )


def _start_pool() -> None:
    """Start Numba's threads, then undo what that does to PyTorch and multiprocessing."""
    global _pool_started
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else None
    start_method = multiprocessing.get_start_method(allow_none=True)
    numba.get_num_threads()
    if start_method is None:
        multiprocessing.set_start_method(None, force=True)
    if torch and torch.get_num_threads() != torch_threads:
        torch.set_num_threads(torch_threads)
    _pool_started = True


def _claim_pool() -> bool:
    if _forked or multiprocessing.parent_process() is not None:
        return False
    return _pool_lock.acquire(blocking=False)


def _pool_size() -> int:
    if not _pool_started:
        # Under the compiler's lock, so that no fork lands in the middle.
        with global_compiler_lock:
            _start_pool()
    return int(numba.get_num_threads())


@functools.cache
def _source_digest() -> bytes:
    """Numba hashes only a kernel's own file, and would keep stale code when a helper changes."""
    folder = Path(__file__).parent
    files = [folder.parent / "_records.py", folder.parent / "_scalar.py", *folder.glob("*.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).digest()


class Kernel:
    """A function whose first parameter, `tasks`, is the number of threads it runs on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = cast(FunctionType, function)
        self._compiled: dict[tuple[bool, bytes], Callable[..., Any]] = {}
        self._dispatchers: list[Any] = []  # They own the machine code.

    def __call__(self, *args: Any, work: int = 0) -> Any:
        if work >= PARALLEL_WORK and _claim_pool():
            try:
                threads = _pool_size()
                if threads > 1:
                    return self._run(True, (threads, *args))
            finally:
                _pool_lock.release()
        return self._run(False, (1, *args))

    def _run(self, parallel: bool, args: tuple[Any, ...]) -> Any:
        key = parallel, compute_fingerprint(args)
        compiled = self._compiled.get(key)
        if compiled is None:
            with global_compiler_lock:  # Threads that arrive together compile once.
                compiled = self._compiled.get(key) or self._compile(parallel, args)
                self._compiled[key] = compiled
        return compiled(*args)

    def _compile(self, parallel: bool, args: tuple[Any, ...]) -> Callable[..., Any]:
        signature = tuple(numba.typeof(arg) for arg in args)
        # The cache's key ignores `parallel`, and processes that save different signatures under
        # one name can spoil the entry. So each variant gets a name of its own.
        variant = hashlib.sha256(_source_digest() + repr((parallel, signature)).encode())
        twin = FunctionType(self._function.__code__, self._function.__globals__)
        twin.__qualname__ = f"{self._function.__name__}_{variant.hexdigest()[:16]}"
        # Only prange: Numba would also turn every array expression into a launch.
        loops = {"prange": True, **dict.fromkeys(_NOT_PARALLEL, False)} if parallel else False
        compiled = numba.njit(twin, parallel=loops, nogil=True, error_model="numpy")
        with contextlib.suppress(RuntimeError):  # No writable cache folder: compile each time.
            compiled.enable_caching()
        self._dispatchers.append(compiled)
        # The entry point itself: the fingerprint has already told the arguments' types.
        return cast(Callable[..., Any], compiled.compile(signature))


_NOT_PARALLEL = ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil")

# Helpers allocate nothing, so they can drop reference counting, whose atomic operations on
# shared arrays would make the threads wait for each other.
HELPER_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def helper(function: Function) -> Function:
    """A function that only kernels call. It is inlined into them.

    One that returns an array may be called by helpers alone: a kernel would release a
    reference that the helper never took.
    """
    options = {**HELPER_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(function, **options))


@helper
def signed(index: int) -> int:
    """prange's index is unsigned, and with a signed integer it would make a float."""
    return int(numba.int64(index))


@helper
def share(task: int, tasks: int, count: int) -> tuple[int, int]:
    """The start and stop of one task's part of range(count)."""
    return count * signed(task) // tasks, count * (signed(task) + 1) // tasks

"""The one launcher of CPU kernels: safe under fork and threads.

OpenMP kills a forked child that launches after its parent did, and Numba's workqueue aborts
when two threads launch at once. So a kernel uses Numba's threads only where neither can happen.
"""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from types import FunctionType
from typing import Any, cast

import numba

from ..._core.records import Array
from .twins import compiler_lock, new_twins, start_threads

# `work` counts output values, or their equivalent in time. Below this, threads cost more
# than they save.
PARALLEL_WORK = 100_000

_pool_lock = threading.Lock()
_pool_started = False
_forked = False
_both_twins = False


def _mark_forked() -> None:
    global _forked
    _forked = True
    compiler_lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that lock for ever.
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=_mark_forked,
    )


def _start_pool() -> None:
    """Start Numba's threads, then undo what that does to PyTorch and multiprocessing."""
    global _pool_started
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else None
    start_method = multiprocessing.get_start_method(allow_none=True)
    start_threads()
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
        with compiler_lock:
            _start_pool()
    return int(numba.get_num_threads())


@contextlib.contextmanager
def compiling_both_twins() -> Iterator[None]:
    """In this block a call compiles both twins, whatever its size and the number of cores."""
    global _both_twins
    _pool_size()
    _both_twins = True
    try:
        yield
    finally:
        _both_twins = False


class Kernel:
    """A function whose first parameter, `tasks`, is the number of threads it runs on."""

    _is_plain = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = cast(FunctionType, function)
        self._twins: tuple[Any, ...] = ()
        self._entries: dict[tuple[bool, Hashable], Any] = {}

    def __call__(self, *args: Any, work: int | None = None, types: Hashable = None) -> Any:
        """Without `work` the kernel is always serial.

        `types`, if given, must differ whenever the arguments' types do. It saves working them out,
        which takes as long as a small kernel runs.
        """
        if work is not None:
            if _both_twins:
                self.entry(args, True, types)
            elif work >= PARALLEL_WORK and _claim_pool():
                try:
                    if (threads := _pool_size()) > 1:
                        run = self.entry(args, True, types) if types else self._twin(True)
                        return run(threads, *args)
                finally:
                    _pool_lock.release()
        run = self.entry(args, False, types) if types else self._twin(False)
        return run(1, *args)

    def entry(self, args: tuple[Any, ...], parallel: bool = False, types: Hashable = None) -> Any:
        """A twin's machine code for arguments of exactly these types. It does not check them."""
        key = parallel, types or numba.typeof(args)
        if key not in self._entries:
            self._entries[key] = self._twin(parallel).compile(tuple(map(numba.typeof, (1, *args))))
        return self._entries[key]

    def _twin(self, parallel: bool) -> Any:
        if not self._twins:
            with compiler_lock:  # Threads that arrive together get the same ones, and compile once.
                self._twins = self._twins or new_twins(self._function, self._is_plain)
        return self._twins[parallel]


class PlainKernel(Kernel):
    """Numba compiles it as it is written, with `parallel=True`. That takes longer."""

    _is_plain = True


def read_only(array: Array) -> Array:
    """Numba compiles anew for a read-only array. With all inputs so, one variant serves."""
    view = array.view()
    view.setflags(write=False)
    return view

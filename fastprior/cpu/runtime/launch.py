"""Calls CPU kernels: finds the code for their arguments' types, and chooses their threads."""

import dis
import functools
import multiprocessing
import os
import threading
from collections.abc import Callable, Collection, Hashable
from types import FunctionType
from typing import Any, cast

import numba

from ..._core.arithmetic import specialised
from ..._util.memory import usable_cores
from ..._util.process import FORK_LOCKS, IMPORTED_BY, NUMBA_STARTED_BEFORE, numba_has_started
from ..._util.subnormals import flushes_subnormals
from . import simd  # noqa: F401  It lets every kernel call the functions of _core.
from .compile import allocator, compile_kernel, compiler_lock, variant_name
from .pool import Pool, Queue, c_function_of, counters_of, on_stack, ranges, reraise, run_job, serve
from .signatures import PRECISIONS, Signature, declared, quick_types, signature_of

# `work` counts output values, or their equivalent in time. A thread must get so much to pay.
WORK_PER_THREAD = 50_000
_FORK_SAFE_LAYERS = ("forksafe", "safe", "tbb", "workqueue")
_THREADS_ARE_SET = "NUMBA_NUM_THREADS" in os.environ

_threads_lock = threading.Lock()
# A new thread inherits whether subnormal numbers count as 0, so each mode has a pool.
_pools: dict[bool, Pool] = {}

FORK_LOCKS.append(compiler_lock)


def most_threads() -> int:
    """Numba's setting, if the user has changed it. Or else as many as the process may use.

    To ask for the setting would start Numba's pool, which `set_num_threads` does too.
    """
    chosen = numba.get_num_threads() if numba_has_started() else numba.config.NUMBA_NUM_THREADS
    if chosen != numba.config.NUMBA_DEFAULT_NUM_THREADS or _THREADS_ARE_SET:
        return int(chosen)
    return usable_cores(chosen)


def _may_use_threads(work: int) -> bool:
    """Processes of a loader or a cluster would compete for the cores, and so would two threads.

    Take the lock by `with`: after an `acquire`, Ctrl-C could leave it held for ever.
    """
    if work < 2 * WORK_PER_THREAD or os.getpid() != IMPORTED_BY:
        return False
    return multiprocessing.parent_process() is None and not _threads_lock.locked()


KERNELS: list["Kernel"] = []  # those of the modules that have been imported


ONE_VARIANT = "the records' types never change"  # for a call's `types`


class Kernel:
    """A function that Python calls. It runs on the caller's thread, without the GIL.

    Its annotations declare its signatures, with the types of `_core/types.py`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = cast(FunctionType, function)
        self._entries: dict[Hashable, Callable[..., Any]] = {}
        self._code: dict[Signature, Callable[..., Any]] = {}
        KERNELS.append(self)

    def __call__(self, *args: Any, types: Hashable = None) -> Any:
        """`types`, if given, must differ whenever the arguments' types do.

        It saves working them out, which takes as long as a small kernel runs.
        """
        return self.entry(args, types)(*args)

    def entry(self, args: tuple[Any, ...], types: Hashable = None) -> Callable[..., Any]:
        """The machine code for arguments of exactly these types. It does not check them."""
        key = types or quick_types(args)
        if found := self._entries.get(key):
            return found
        return self._entries.setdefault(key, self.code(signature_of(args)))

    def code(self, signature: Signature, targets: list[str] | None = None) -> Callable[..., Any]:
        """From the cache if it has code for one of the `targets`, and else compiled."""
        with compiler_lock:  # Threads that arrive together compile once.
            if signature not in self._code:
                name = variant_name(self.function, signature)
                self._code[signature] = compile_kernel(*self._outermost(signature), name, targets)
        return self._code[signature]

    def signatures(self, precisions: Collection[str] = PRECISIONS) -> list[Signature]:
        return declared(self.function, precisions)

    def _outermost(self, signature: Signature) -> tuple[FunctionType, Signature]:
        return self.function, signature


class ParallelKernel(Kernel):
    """A function that several threads run at once. Its first parameter is their `Queue`."""

    def __call__(self, *args: Any, work: int = 0, types: Hashable = None) -> None:
        launch = self.entry(args, types)
        if work and _may_use_threads(work):
            with _threads_lock:
                pool = _pools.get(flushes_subnormals()) or _start_pool()
                launch(pool.address, pool.grow(min(most_threads(), work // WORK_PER_THREAD)), args)
        else:
            launch(0, 1, args)

    def signatures(self, precisions: Collection[str] = PRECISIONS) -> list[Signature]:
        return declared(self.function, precisions, skipped=1)

    def _outermost(self, signature: Signature) -> tuple[FunctionType, Signature]:
        loops = [i for i in dis.get_instructions(self.function) if i.argval in ("items", "ranges")]
        if sum(i.opname == "LOAD_GLOBAL" for i in loops) != 1:  # A second would find all claimed.
            raise TypeError(f"{self.function.__name__} must loop once over items() or ranges()")
        # Under one name, two kernels of one signature could be linked to each other's code.
        run = specialised(_run, self.function, _body=allocator(self.function))
        launch = specialised(_launch, _launch, _c_function=c_function_of(allocator(run)))
        return cast(FunctionType, launch), (numba.int64, numba.int64, numba.types.Tuple(signature))


class RowKernel(ParallelKernel):
    """The loop around a `@row_wise` function. It takes the number of rows, and a tuple."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(specialised(_each_row, function, _body=function))
        self._row_function = function

    def signatures(self, precisions: Collection[str] = PRECISIONS) -> list[Signature]:
        own = declared(self._row_function, precisions, skipped=1)
        return [(numba.int64, numba.types.Tuple(each)) for each in own]


# Each kernel has its own copies of the functions below, in which these two stand for its own.
_body: Any = None
_c_function: Any = None


def _launch(pool: int, threads: int, args: tuple[Any, ...]) -> None:
    job = counters_of(pool, threads, on_stack(0)), threads, args
    reraise(run_job(pool, threads, _c_function(job), on_stack(job)))


def _run(job: tuple[int, int, tuple[Any, ...]], thread: int) -> None:
    _body(Queue(job[0], job[1], thread), *job[2])


def _each_row(queue: Queue, rows: int, args: tuple[Any, ...]) -> None:
    for start, stop in ranges(queue, rows):
        for row in range(start, stop):
            _body(row, *args)


row_kernel = functools.cache(RowKernel)
_c_serve = c_function_of(serve)


@Kernel
def _worker_address(pool: int, index: int) -> int:
    return _c_serve((pool, index))  # type: ignore[no-any-return]


def _start_pool() -> Pool:
    pool = Pool(numba.config.NUMBA_NUM_THREADS, _worker_address(0, 0))
    return _pools.setdefault(flushes_subnormals(), pool)


class MirrorKernel:
    """Runs an `@njit(parallel=True)` function where that harms nobody, and else a serial twin.

    Starting OpenMP would make the user's own parallel code kill their forked workers, a second
    launch in a forked child kills that, and Numba's workqueue aborts under two threads at once.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._serial = dispatcher if numba.config.DISABLE_JIT else Kernel(dispatcher.py_func)

    def __call__(self, *args: Any, work: int) -> None:
        was_started_here = numba_has_started() and not NUMBA_STARTED_BEFORE
        is_harmless = was_started_here or numba.config.THREADING_LAYER in _FORK_SAFE_LAYERS
        if is_harmless and _may_use_threads(work):
            with _threads_lock:
                self._dispatcher(*args)
        else:
            self._serial(*args)

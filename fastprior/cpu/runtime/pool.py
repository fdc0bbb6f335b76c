"""fastprior's own pool of threads, and the atomic operations that it is made of."""

import ctypes
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.extending import intrinsic

from .compile import helper

# What the thread pool needs that Numba lacks: atomic operations, and C function pointers.
#
# An address is an int64, and so is every value at one. All operations are sequentially consistent.

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_C_FUNCTION = ir.FunctionType(_WORD, [_WORD, _INT])
_ORDER = "seq_cst"


def _word_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


@intrinsic
def load(context: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_word_at(builder, args[0]), _ORDER, 8)

    return types.int64(types.int64), lower


def _read_modify_write(operation: str) -> Any:
    @intrinsic
    def instruction(context: Any, address: Any, value: Any) -> Any:
        """Returns the old value."""

        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.atomic_rmw(operation, _word_at(builder, args[0]), args[1], _ORDER)

        return types.int64(types.int64, types.int64), lower

    return instruction


add = _read_modify_write("add")
store = exchange = _read_modify_write("xchg")


@intrinsic
def compare_and_swap(context: Any, address: Any, expected: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        swapped = builder.cmpxchg(_word_at(builder, args[0]), args[1], args[2], _ORDER)
        return builder.extract_value(swapped, 1)

    return types.boolean(types.int64, types.int64, types.int64), lower


@intrinsic
def call(context: Any, function: Any, pointer: Any, number: Any) -> Any:
    """A C function of a pointer and an int. It may take fewer, and return less or nothing."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], _C_FUNCTION.as_pointer()), args[1:])

    return types.int64(types.int64, types.int64, types.int32), lower


@intrinsic
def on_stack(context: Any, value: Any) -> Any:
    """The address of a copy, until the function that calls this returns."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        borrowed = _borrowed(context, builder, signature.args[0], args[0])
        return builder.ptrtoint(cgutils.alloca_once_value(builder, borrowed), _WORD)

    return types.int64(types.unliteral(value)), lower


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """With arrays that have no owner, whose references the threads would count in turn."""
    if isinstance(kind, types.Array):
        field = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, value.type.elements[field](None), field)
    for i, inner in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        item = _borrowed(context, builder, inner, builder.extract_value(value, i))
        value = builder.insert_value(value, item, i)
    return value


@intrinsic
def reraise(context: Any, exception: Any) -> Any:
    """Raise what a C function of `c_function_of` returned, on any thread, unless that is 0."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, args[0])):
            pointer = builder.inttoptr(args[0], callconv.excinfo_ptr_t)
            status = SimpleNamespace(code=callconv.RETCODE_USEREXC, excinfoptr=pointer)
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(types.int64), lower


def c_function_of(dispatcher: Any) -> Any:
    """An intrinsic that takes a tuple, and gives the address of a C function.

    Given the address of such a tuple and an int, that calls the dispatcher's function with the
    two. It returns 0, or for `reraise` the address of the exception that the function raised.
    """

    @intrinsic
    def address(typing: Any, arguments: Any) -> Any:
        call = typing.resolve_function_type(
            types.Dispatcher(dispatcher), (arguments, types.int64), {}
        )
        compiled = dispatcher.overloads[call.args]

        def lower(context: Any, caller: Any, signature: Any, args: Any) -> Any:
            context.add_linking_libs([compiled.library])
            function = ir.Function(caller.module, _C_FUNCTION, caller.module.get_unique_name("job"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            builder = ir.IRBuilder(function.append_basic_block())
            given = builder.load(builder.inttoptr(function.args[0], args[0].type.as_pointer()))
            status, _ = context.call_internal_no_propagate(
                builder,
                compiled.fndesc,
                compiled.signature,
                [given, builder.sext(function.args[1], _WORD)],
            )
            exception = builder.ptrtoint(status.excinfoptr, _WORD)
            builder.ret(builder.select(status.is_user_exc, exception, _WORD(0)))
            return caller.ptrtoint(function, _WORD)

        return types.int64(arguments), lower

    return address


# fastprior's threads. They share a kernel's work with the caller, who never waits for one to come.
#
# Numba's own pool is GNU OpenMP on most installs. That waits for every thread, so it is several
# times slower than one thread beside a busy process, and it kills a forked child that uses it
# again. Here the caller opens a job, wakes the workers and runs the kernel itself. A worker that
# arrives in time runs it too, and all claim their work item by item. The threads and their locks
# are CPython's, through its C interface; they never run Python.

# Byte offsets in the pool's memory. _GATE has a cache line to itself.
_GATE, _FUNCTION, _ARGUMENTS, _THREADS, _FAILED = 0, 64, 72, 80, 88
_ACQUIRE, _RELEASE, _YIELD, _SLOTS = 96, 104, 112, 128
# And in each thread's slot. `serve` is given the first two. Slot 0 is the caller's.
_POOL, _INDEX, _LOCK, _ASLEEP, _CLAIMED, _SLOT_BYTES = 0, 8, 16, 24, 32, 64
# The gate holds the number of workers inside, whether more may enter, and the job's number.
_INSIDE, _OPEN, _NEXT_JOB = 0xFFFF, 1 << 16, 1 << 17

# Each is some tens of microseconds, about what it takes to wake a thread.
_WORKER_YIELDS, _CALLER_SPINS = 300, 150_000


class Queue(NamedTuple):
    """A parallel kernel's first argument. Loop once over `items` or `ranges` of it."""

    counters: int  # the address of the first thread's, which counts the items claimed of its share
    threads: int
    thread: int


@helper
def items(queue: Queue, count: int) -> Iterator[int]:
    """This thread's items of range(count): its own share, then what is left of the others'.

    So from call to call a core mostly writes the same memory, which is then in its own cache.
    """
    for turn in range(queue.thread, queue.thread + queue.threads):
        owner = turn - queue.threads if turn >= queue.threads else turn
        first, stop = count * owner // queue.threads, count * (owner + 1) // queue.threads
        while True:
            item = first + add(queue.counters + owner * _SLOT_BYTES, 1)
            if item >= stop:
                break
            yield item


@helper
def ranges(queue: Queue, count: int) -> Iterator[tuple[int, int]]:
    """As `items`, but in starts and stops, for many items that each cost little."""
    parts = min(count, 1 if queue.threads == 1 else 8 * queue.threads)
    for part in items(queue, parts):
        # The mask tells LLVM that no index is negative.
        yield count * part // parts & 0x7FFF_FFFF_FFFF_FFFF, count * (part + 1) // parts


@helper
def counters_of(pool: int, threads: int, spare: int) -> int:
    """A Queue's, at 0. A thread that runs alone needs no pool, and takes the spare one."""
    if threads == 1:
        return spare
    for thread in range(threads):
        store(pool + _SLOTS + _CLAIMED + thread * _SLOT_BYTES, 0)
    return pool + _SLOTS + _CLAIMED


@helper
def run_job(pool: int, threads: int, function: int, arguments: int) -> int:
    """Call a C function here, and on the workers that come in time. Returns 0, or a failure."""
    if threads == 1:
        return int(call(function, arguments, 0))
    store(pool + _FUNCTION, function)
    store(pool + _ARGUMENTS, arguments)
    store(pool + _THREADS, threads)
    add(pool + _GATE, _NEXT_JOB + _OPEN)
    _take_part(pool, 0)
    add(pool + _GATE, -_OPEN)
    spins, gate = 0, load(pool + _GATE)
    while gate & _INSIDE:
        if spins > _CALLER_SPINS:  # A worker may have lost its core, and can have this one.
            _sleep_unless_changed(pool, 0, gate)
        spins, gate = spins + 1, load(pool + _GATE)
    return int(exchange(pool + _FAILED, 0))


@helper
def serve(slot: tuple[int, int], unused: int) -> None:
    """A worker's whole life."""
    (pool, index), last_job, idle = slot, 0, 0
    while pool:  # For ever. Numba cannot type a function that never returns.
        gate = load(pool + _GATE)
        if gate & _OPEN and gate // _NEXT_JOB != last_job and index < load(pool + _THREADS):
            if compare_and_swap(pool + _GATE, gate, gate + 1):
                _take_part(pool, index)
                if add(pool + _GATE, -1) & (_OPEN | _INSIDE) == 1:  # the last out of a closed job
                    _wake(pool, 0)
                last_job, idle = gate // _NEXT_JOB, 0
        elif idle < _WORKER_YIELDS:  # The next kernel often follows at once.
            idle += 1
            call(load(pool + _YIELD), 0, 0)
        else:
            _sleep_unless_changed(pool, index, gate)
            idle = 0


@helper
def _take_part(pool: int, index: int) -> None:
    """Each thread wakes two more, so that the caller need not wake them all."""
    for child in range(2 * index + 1, min(2 * index + 3, load(pool + _THREADS))):
        _wake(pool, child)
    failure = call(load(pool + _FUNCTION), load(pool + _ARGUMENTS), index)
    if failure:
        store(pool + _FAILED, failure)


@helper
def _wake(pool: int, index: int) -> None:
    slot = pool + _SLOTS + index * _SLOT_BYTES
    if exchange(slot + _ASLEEP, 0):
        call(load(pool + _RELEASE), load(slot + _LOCK), 0)


@helper
def _sleep_unless_changed(pool: int, index: int, gate: int) -> None:
    """The thread that clears the sleep flag must release the lock, so that no wake-up is lost."""
    slot = pool + _SLOTS + index * _SLOT_BYTES
    store(slot + _ASLEEP, 1)
    if load(pool + _GATE) == gate or not exchange(slot + _ASLEEP, 0):
        call(load(pool + _ACQUIRE), load(slot + _LOCK), 1)


def _c_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Pool:
    """Its memory is never freed, as the workers outlive the interpreter's objects."""

    def __init__(self, size: int, worker: int) -> None:
        """`worker` is the address of `serve` as a C function."""
        word, pointer = ctypes.c_size_t, ctypes.c_void_p
        lines = _SLOTS // _SLOT_BYTES + size + 1  # One is spare, for alignment.
        memory = _c_function("PyMem_RawCalloc", pointer, word, word)(lines, _SLOT_BYTES)
        self.address = memory + -memory % _SLOT_BYTES
        self._size, self._worker, self._threads = size, worker, 0
        system: Any = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
        for offset, function in [
            (_ACQUIRE, ctypes.pythonapi.PyThread_acquire_lock),
            (_RELEASE, ctypes.pythonapi.PyThread_release_lock),
            (_YIELD, system.SwitchToThread if sys.platform == "win32" else system.sched_yield),
        ]:
            self._put(offset, ctypes.cast(function, pointer).value or 0)

    def grow(self, threads: int) -> int:
        """Start workers until there are so many threads with the caller. Returns their number."""
        pointer = ctypes.c_void_p
        while self._threads < min(threads, self._size):
            slot = _SLOTS + self._threads * _SLOT_BYTES
            lock = _c_function("PyThread_allocate_lock", pointer)()
            _c_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
            for offset, value in (_POOL, self.address), (_INDEX, self._threads), (_LOCK, lock):
                self._put(slot + offset, value)
            start = _c_function("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
            self._threads += 1  # First, so that Ctrl-C cannot leave a slot with two workers.
            if self._threads > 1 and start(self._worker, self.address + slot) == -1:
                self._size = self._threads = self._threads - 1  # The system allows no more.
        return min(threads, self._threads)

    def _put(self, offset: int, value: int) -> None:
        ctypes.c_int64.from_address(self.address + offset).value = value

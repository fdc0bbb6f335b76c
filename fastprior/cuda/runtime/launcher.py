"""One call's way to a device: its stream, its scratch memory and what stays resident."""

import functools
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, Self, TypeVar

import numpy as np

from ..._core.types import BFLOAT16, INT64, Array, DType, NumPyArray, Shape
from .driver import PER_THREAD_STREAM, Driver, View
from .language import SIMULATED, THREADS, Kernel
from .simulator import Simulator

Allocate = Callable[[int], tuple[int, Any]]
Layouts = Sequence[tuple[Shape, DType]]
Tables = TypeVar("Tables")
Record = TypeVar("Record", bound=tuple[Any, ...])

_MOST_BLOCKS = 1 << 20
_LEAST_BUFFER, _LARGEST_KEPT = 1 << 12, 1 << 26  # bytes
_MOST_STREAMS, _MOST_RECORDS = 64, 512
_idle_lock = threading.Lock()
_captured: dict[int, Any] = {}  # what a CUDA graph may use again at any time, by its id
_EMPTY_LOG = np.zeros(1, INT64)


@functools.cache
def _drivers() -> Callable[[int | None], Driver]:
    if SIMULATED:
        simulator = Simulator()
        return lambda index: simulator
    from .gpu import gpu  # It needs numba-cuda.

    return gpu


def driver_for(index: int | None) -> Driver:
    """The device of that number, or without one Numba's current device."""
    return _drivers()(index)


def blocks_for(items: int, per_block: int = THREADS) -> int:
    return -(-items // per_block)


class FaultLog:
    """One int64 on a device, in which kernels report bad input to a call that does not wait.

    The host reads it through a stream of its own, and so does not wait for any kernel. That still
    takes as long as a launch or two, so it does so only now and then.
    """

    def __init__(self, view: View, stream: int) -> None:
        self.view, self.stream, self.due = view, stream, 0.0


class Launcher:
    """Take one with `borrow`, and `release` it when all of the call's work is queued.

    A call's n-th scratch array reuses the n-th buffer of an earlier call on the same stream. The
    stream runs them in order, and calls that overlap in time each have a launcher of their own.
    """

    def __init__(self, driver: Driver, stream: int, allocate: Allocate, home: Any) -> None:
        self.driver, self.stream = driver, stream
        self._allocate, self._home = allocate, home
        self._buffers: list[tuple[int, int, Any]] = []  # size, address, owner
        self._latest: dict[int, View] = {}  # of each buffer
        self._carved: dict[Any, Any] = {}  # what `scratch_record` has made, by its arguments
        self._used = 0
        self._oversized: list[Any] = []

    @classmethod
    def borrow(cls, driver: Driver, stream: int, allocate: Allocate, capturing: bool) -> Self:
        """`allocate` must be equal from call to call, for buffers to be reused."""
        if capturing:
            return cls(driver, stream, allocate, None)
        key = allocate, stream, threading.get_ident() if stream == PER_THREAD_STREAM else 0
        try:
            return driver.idle[key].pop()  # type: ignore[no-any-return]
        except (KeyError, IndexError):
            pass
        with _idle_lock:
            driver.idle.setdefault(key, [])
            if len(driver.idle) > _MOST_STREAMS:  # The oldest stream has most likely ended.
                del driver.idle[next(iter(driver.idle))]
        return cls(driver, stream, allocate, key)

    def release(self, graphs_own_memory: bool) -> None:
        """PyTorch gives a graph its own pool, which keeps freed scratch while the graph lives."""
        if self._home is not None:
            self._used = 0
            self._oversized.clear()
            if (home := self.driver.idle.get(self._home)) is not None:
                home.append(self)
        elif not graphs_own_memory:
            _captured[id(self)] = self

    def launch(self, kernel: Kernel, blocks: int, *args: Any) -> None:
        if blocks:
            blocks = blocks if blocks < _MOST_BLOCKS else _MOST_BLOCKS
            self.driver.launch(self.stream, kernel, blocks, args)

    def launch_plain(self, dispatcher: Any, threads: int, *args: Any) -> None:
        """A `@cuda.jit` function with a grid-stride loop. Views arrive as ordinary arrays."""
        if threads:
            blocks = min(blocks_for(threads), _MOST_BLOCKS)
            self.driver.launch_plain(self.stream, dispatcher, blocks, args)

    def scratch(self, shape: Shape, dtype: DType) -> View:
        """Memory until the call ends, aligned for wide accesses."""
        slot = self._used
        latest = self._latest.get(slot)
        if latest is not None and latest.shape == shape and latest.dtype is dtype:
            self._used += 1
            return latest
        size = math.prod(shape) * dtype.itemsize
        if size > _LARGEST_KEPT:
            address, owner = self._allocate(size)
            self._oversized.append(owner)
            return View(address, shape, None, dtype)
        if slot == len(self._buffers) or self._buffers[slot][0] < size:
            size = max(_LEAST_BUFFER, 1 << (size - 1).bit_length())
            self._buffers[slot : slot + 1] = [(size, *self._allocate(size))]
            self._carved.clear()
        self._used += 1
        view = self._latest[slot] = View(self._buffers[slot][1], shape, None, dtype)
        return view

    def scratch_record(
        self, kind: Callable[..., Record], layouts: Callable[..., Layouts], *sizes: Any
    ) -> Record:
        """A record of scratch arrays with `layouts(*sizes)`. Most calls find it ready made."""
        key = self._used, layouts, sizes
        if (record := self._carved.get(key)) is not None:
            self._used += len(record)
            return record  # type: ignore[no-any-return]
        record = kind(*starmap(self.scratch, layouts(*sizes)))
        if not self._oversized and len(self._carved) < _MOST_RECORDS:
            self._carved[key] = record
        return record

    def zeros(self, shape: Shape, dtype: DType) -> View:
        return self.clear(self.scratch(shape, dtype))

    def clear(self, view: View) -> View:
        if view.size:
            self.driver.clear(self.stream, view.address, view.stop - view.start)
        return view

    def upload(self, host: NumPyArray) -> View:
        """A copy until the call ends."""
        return self.write(self.scratch(host.shape, host.dtype), host)

    def write(self, view: View, host: NumPyArray) -> View:
        if view.size:
            if self._home is None:
                raise _in_capture("copy from the host, as for lists or for counts on the host")
            self.driver.write(self.stream, view.address, host.tobytes())
        return view

    def download(self, view: View) -> NumPyArray:
        """It waits for the stream. bfloat16 comes as float32."""
        memory = np.empty(view.stop - view.start, np.uint8)
        if view.size:
            if self._home is None:
                raise _in_capture("read from the device, as for invalid='raise' or a ragged result")
            self.driver.read(self.stream, view.start, memory)
        host: NumPyArray = np.ndarray(
            view.shape, view.dtype, memory, view.address - view.start, view.strides
        )
        if view.dtype == BFLOAT16:
            return (host.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        return host

    def resident(self, host: NumPyArray) -> View:
        """A copy of an array that never changes, for any stream, for as long as the array lives."""
        return self.tables(host, _copy_of, host)

    def tables(self, key: Array, make: Callable[..., Tables], *args: Any) -> Tables:
        """What `make(upload, *args)` builds of resident copies, once while `key` lives."""
        known, identity = self.driver.resident, id(key)
        entry = known.get(identity)
        if entry is None:
            if self._home is None:
                raise _in_capture("set up tables on the device: make the same call once before")
            made = make(self._upload_resident, *args)
            self.driver.wait(self.stream)
            life = weakref.ref(key, lambda _: known.pop(identity, None))
            entry = known.setdefault(identity, (made, life))
        if self._home is None:
            _captured[id(entry[0])] = entry[0]
        return entry[0]  # type: ignore[no-any-return]

    def fault_log(self) -> FaultLog:
        return self.tables(_EMPTY_LOG, self._new_log)

    def poll(self, log: FaultLog) -> int:
        """The log's report, which it clears; or 0 if there is none, or it is not time to look."""
        if self._home is None or (now := time.monotonic()) < log.due:
            return 0
        log.due, word = now + self.driver.seconds_between_polls, np.empty(1, INT64)
        self.driver.read(log.stream, log.view.address, word)
        if word.item():
            self.driver.clear(log.stream, log.view.address, word.nbytes)
            self.driver.wait(log.stream)
        return int(word.item())

    def _new_log(self, upload: Callable[[NumPyArray], View]) -> FaultLog:
        return FaultLog(upload(_EMPTY_LOG), self.driver.new_stream())

    def _upload_resident(self, host: NumPyArray) -> View:
        address, owner = self.driver.allocate(host.nbytes) if host.size else (0, None)
        return self.write(View(address, host.shape, None, host.dtype, owner), host)


def _copy_of(upload: Callable[[NumPyArray], View], host: NumPyArray) -> View:
    return upload(host)


def _in_capture(need: str) -> ValueError:
    return ValueError(f"a CUDA graph is being captured, but this call has to {need}")

"""Launches, copies and scratch memory, all on the stream of the call in progress."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from .._core.records import Array
from ._runtime import SIMULATED, simulated_launch

THREADS = 256
# Every kernel strides over its grid and its block, so any launch shape gives the same result.
# Numba warns below the least; the simulator starts an operating-system thread per CUDA thread.
_LEAST_BLOCKS, _MOST_BLOCKS = 128, 1 << 20
SIMULATOR_BLOCKS, SIMULATOR_THREADS = 2, 2


class Queue(NamedTuple):
    stream: Any
    # The caller's own allocator. PyTorch's and CuPy's free in stream order, without waiting.
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Array]


current: ContextVar[Queue] = ContextVar("fastprior.cuda.queue")


def blocks_for(items: int, per_block: int = THREADS) -> int:
    return -(-items // per_block)


def launch(kernel: Any, blocks: int, *args: Any, threads: int = THREADS) -> None:
    if blocks == 0:
        return
    if SIMULATED:
        with simulated_launch():
            kernel[min(blocks, SIMULATOR_BLOCKS), min(threads, SIMULATOR_THREADS)](*args)
    else:
        kernel[min(max(blocks, _LEAST_BLOCKS), _MOST_BLOCKS), threads, current.get().stream](*args)


def scratch(shape: tuple[int, ...], dtype: Any) -> Array:
    return current.get().allocate(shape, np.dtype(dtype))


def upload(host: Array) -> Array:
    device = scratch(host.shape, host.dtype)
    if host.size:
        device.copy_to_device(
            np.require(host, requirements=["C", "W"]), stream=current.get().stream
        )
    return device


def wait() -> None:
    if stream := current.get().stream:
        stream.synchronize()


def download(device: Array) -> Array:
    host = device.copy_to_host(stream=current.get().stream)
    wait()
    return host

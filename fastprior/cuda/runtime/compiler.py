"""Compiles one variant of a kernel, through a disk cache of finished machine code.

Numba's own cache would first start its compiler, which takes longer than all else in a process.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numba_cuda
from numba import cuda
from numba.core import event

from ..._util import kernel_cache
from . import numba_internals
from .driver import View
from .language import Kernel


def code_for(kernel: Kernel, args: tuple[Any, ...], gpu: str) -> tuple[str, bytes]:
    """The entry name and the machine code. `gpu` names all of the device that they depend on."""
    function = kernel.function
    details = _described(args), gpu, numba_cuda.__version__
    name = f"{kernel_cache.variant_name(function, Path(__file__).parent, *details)}.cuda"
    stored = kernel_cache.read(name)
    if stored is None:
        kernel_cache.announce_compiling()
        with compiling():
            bounds = (kernel.threads, kernel.resident) if kernel.resident else kernel.threads
            jitted = cuda.jit(function, launch_bounds=bounds, lto=False)
            with event.trigger_event("numba:compile", {"dispatcher": jitted}):  # As for the CPU.
                entry, code = numba_internals.machine_code(jitted, signature_of(args))
        stored = entry.encode() + b"\n" + code
        kernel_cache.write(name, stored)
    entry_name, _, code = stored.partition(b"\n")
    return entry_name.decode(), code


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    with numba_internals.row_stack_lent():
        from .lowering import register_device_functions

        register_device_functions()
        yield


def signature_of(args: tuple[Any, ...]) -> tuple[Any, ...]:
    from numba.cuda import types

    from .lowering import Span

    def type_of(arg: Any) -> Any:
        if type(arg) is View:
            return Span(getattr(types, arg.dtype.name))
        if isinstance(arg, tuple):
            return types.BaseTuple.from_types(signature_of(arg), type(arg))
        return numba.typeof(arg)

    return tuple(map(type_of, args))


def _described(arg: Any) -> Any:
    if isinstance(arg, tuple):
        return type(arg).__name__, [_described(part) for part in arg]
    return arg.dtype.str if type(arg) is View else type(arg).__name__

"""Compiles one variant of a kernel, through a disk cache of finished machine code.

Numba's own cache would first start its compiler, which takes longer than all else in a process.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numba_cuda
from numba import cuda
from numba.core import event

from . import numba_internals
from .language import Kernel
from .views import View

_PACKAGE = Path(__file__).parents[2]
_DIGEST_BYTES = 32


def code_for(kernel: Kernel, args: tuple[Any, ...], gpu: str) -> tuple[str, bytes]:
    """The entry name and the machine code. `gpu` names all of the device that they depend on."""
    function = kernel.function
    key = function.__module__, function.__qualname__, _described(args), gpu, _source_digest()
    name = f"{function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.cuda"
    stored = next(filter(None, (_read(folder / name) for folder in _folders())), None)
    if stored is None:
        with compiling():
            jitted = cuda.jit(function, launch_bounds=kernel.threads, lto=False)
            with event.trigger_event("numba:compile", {"dispatcher": jitted}):  # As for the CPU.
                entry, code = numba_internals.machine_code(jitted, signature_of(args))
        stored = entry.encode() + b"\n" + code
        any(_write(folder / name, stored) for folder in _folders())
    entry_name, _, code = stored.partition(b"\n")
    return entry_name.decode(), code


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    with numba_internals.row_stack_lent():
        from .lowering import teach_device_functions

        teach_device_functions()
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


@functools.cache
def _source_digest() -> str:
    files = [file for folder in ("_core", "cuda") for file in (_PACKAGE / folder).rglob("*.py")]
    versions = f"{numba.__version__} {numba_cuda.__version__}".encode()
    return hashlib.sha256(versions + b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()


def _folders() -> list[Path]:
    """Where Numba puts the CPU kernels, in its order."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "fastprior-cuda")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "cuda" / "__pycache__", Path(home, "numba", "fastprior-cuda")]


def _read(path: Path) -> bytes | None:
    """None if the file is missing or damaged: the driver would load damaged code, and run it."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, stored = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return stored if hashlib.sha256(stored).digest() == digest else None


def _write(path: Path, stored: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(hashlib.sha256(stored).digest() + stored)
            draft.replace(path)
    except OSError:  # With nowhere to write, every process compiles for itself.
        return False
    return True

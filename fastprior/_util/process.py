"""What was true of the process when fastprior was imported, and how the rest is imported later."""

# Fork hooks run from the last registered to the first. This module and `logging`, which it imports,
# have hooks that take locks, and must not hold those while ours waits for an import.
import concurrent.futures.thread  # noqa: F401
import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

# A child that is forked while another thread imports or compiles would wait for that thread's
# locks for ever, so a fork waits for these, in this order. The CPU back end adds the compiler's.
# Never take `import_lock` while compiling, or in the body of a module that it may be importing.
import_lock = threading.RLock()
FORK_LOCKS: list[Any] = [import_lock]
_held = threading.local()


def import_late(module: str) -> Any:
    """For imports inside a function, which any thread may be the first to call."""
    with import_lock:
        return importlib.import_module(module)


def _hold_locks() -> None:
    _held.locks = contextlib.ExitStack()
    for lock in FORK_LOCKS:  # The list may grow while this waits for the first.
        _held.locks.enter_context(lock)


def _release_locks() -> None:
    _held.locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )


def numba_has_started() -> bool:
    """Whether Numba's own pool of threads runs."""
    try:
        return bool(sys.modules["numba"].threading_layer())
    except (KeyError, AttributeError, ValueError):
        return False


def stamp(file: str | os.PathLike[str]) -> tuple[int, int] | None:
    """It changes when the file is edited or replaced, but not with its links, owner or mode."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _sources() -> Iterator[str]:
    for folder, inner, names in os.walk(os.path.abspath(os.path.join(__file__, "..", ".."))):
        inner[:] = set(inner) - {"__pycache__", "_kernels"}
        yield from (os.path.join(folder, name) for name in names)


IMPORTED_BY = os.getpid()
SOURCE_STAMPS = {file: stamp(file) for file in _sources()}
# Then this may be a forked child of the process that started it, and nothing would tell.
NUMBA_STARTED_BEFORE = numba_has_started()

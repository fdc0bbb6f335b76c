"""The warnings of one thread, where several run jobs at once, as on a Dask worker.

`warnings.catch_warnings` changes the whole process. So the threads share one, which the first
enters and the last leaves.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_lock = threading.Lock()
_shared = contextlib.ExitStack()
_by_thread: dict[int, list[str]] = {}


def _start() -> None:
    _shared.enter_context(warnings.catch_warnings())
    # Or a worker that outlives a command would show each warning to the first command only.
    warnings.simplefilter("always", UserWarning)
    show_others = warnings.showwarning

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if (own := _by_thread.get(threading.get_ident())) is None:
            show_others(message, *where, **more)
        elif str(message) not in own:
            own.append(str(message))

    warnings.showwarning = show


@contextlib.contextmanager
def collected() -> Iterator[list[str]]:
    """The texts of this thread's warnings in the block, each once."""
    texts: list[str] = []
    with _lock:
        if not _by_thread:
            _start()
        _by_thread[threading.get_ident()] = texts
    try:
        yield texts
    finally:
        with _lock:
            del _by_thread[threading.get_ident()]
            if not _by_thread:
                _shared.close()

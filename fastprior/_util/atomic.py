"""Files that appear under their name only when whole.

A writer holds a lock on its partial file, which the system frees however the process ends. So a
partial file that can be locked is a dead writer's.
"""

import contextlib
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":  # There an open file cannot be removed, which serves as the lock.
    import fcntl


def refuse_same_file(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path and path.exists()}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise ValueError(f"cannot write {path}: it is also an input or another output")
        taken.add(os.path.realpath(path))


def _partial_name(path: Path, token: str) -> str:
    return f".{path.name[:100]}.{token}.partial"


def remove_partials(path: Path) -> None:
    """What writers of `path` left behind when they were killed."""
    target = Path(os.path.realpath(path))
    for partial in target.parent.glob(_partial_name(Path(glob.escape(target.name)), "*")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            if sys.platform != "win32":
                fcntl.flock(held.enter_context(partial.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


def _new_partial(target: Path, held: contextlib.ExitStack) -> tuple[Path, BinaryIO]:
    """It stays locked after it is closed, and is removed, if still there, when `held` ends."""
    while True:
        partial = target.with_name(_partial_name(target, secrets.token_hex(4)))
        file = held.enter_context(partial.open("xb"))
        held.callback(partial.unlink, missing_ok=True)
        if sys.platform != "win32":
            held.callback(os.close, lock := os.dup(file.fileno()))
            with contextlib.suppress(OSError):  # Where there are no locks, nothing is removed.
                fcntl.flock(lock, fcntl.LOCK_EX)
        if partial.exists():  # Or else another writer came before the lock.
            return partial, file


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that replaces `path` if the block ends well. Enter it early to fail early."""
    target = Path(os.path.realpath(path))  # Write through a symbolic link, not over it.
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    remove_partials(target)
    try:
        with contextlib.ExitStack() as held:
            partial, file = _new_partial(target, held)
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
    except OSError as error:
        # A failed write names no file. An error that names another is about an input.
        if error.filename and not str(error.filename).endswith(".partial"):
            raise
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from None

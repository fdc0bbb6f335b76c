"""Files that appear under their name only when whole."""

import contextlib
import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO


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
    for partial in path.parent.glob(_partial_name(Path(glob.escape(path.name)), "*")):
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that replaces `path` if the block ends well. Enter it early to fail early."""
    target = Path(os.path.realpath(path))  # Write through a symbolic link, not over it.
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(_partial_name(target, secrets.token_hex(4)))
    try:
        file = partial.open("xb")
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

"""Machine code on disk, for both back ends: one file for each compiled variant of a kernel.

Numba's own cache notices changes to a kernel's file alone, passes over folders that it cannot
write to, loads damaged code, and keeps an index that two processes or processors can spoil.
A wheel brings a folder of the same files along.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

from .._version import __version__
from .process import IMPORTED_AT

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "_kernels"
_IMPORT = re.compile(rb"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DIGEST_BYTES = 32


def variant_name(function: Callable[..., Any], runtime: Path, *details: Any) -> str:
    """A name that changes with all that the code depends on.

    That is the function's module, the back end's `runtime` folder, all that those import, and the
    `details`, such as the signature and the processor.
    """
    module = _PACKAGE.parent / function.__module__.replace(".", "/")
    sources = _source_digest(module.with_suffix(".py"), runtime)
    versions = __version__, numba.__version__, llvmlite.__version__
    key = repr((function.__module__, function.__qualname__, sources, versions, details))
    return f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"


def read(name: str) -> bytes | None:
    """None if there is no such file, or it is damaged."""
    return find(name)[0]


def find(name: str) -> tuple[bytes, Path] | tuple[None, None]:
    """The code, and its file."""
    for folder in (SHIPPED, *_folders()):
        try:
            content = (folder / name).read_bytes()
        except OSError:
            continue
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:], folder / name
    return None, None


def write(name: str, code: bytes) -> None:
    for folder in _folders():
        # Not through `tempfile`. On Windows that retries for hours in a folder that is read-only,
        # and what it makes there cannot be read by other users.
        draft = folder / f"{name}.{os.urandom(8).hex()}.draft"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.write(hashlib.sha256(code).digest() + code)
            draft.replace(folder / name)
            _drop_older_versions(folder.parent)
            return
        except OSError:
            continue
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
    warn_that_nothing_is_kept()


@functools.cache
def _drop_older_versions(folder: Path) -> None:
    """Each has a folder in here. Up to 0.2.0 their files lay in it directly."""

    def numbers(version: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", version)[:3]))

    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in (".cpu", ".cuda"):
                path.unlink(missing_ok=True)
            elif re.match(r"\d+\.\d+", path.name) and numbers(path.name) < numbers(__version__):
                shutil.rmtree(path, ignore_errors=True)


@functools.cache
def announce_compiling() -> None:
    """Once in a process. With logging left as it is, only a terminal shows it."""
    is_watched = sys.stderr is not None and sys.stderr.isatty()
    logging.getLogger("fastprior").log(
        logging.WARNING if is_watched else logging.INFO,
        "Compiling kernels, which takes some seconds. Later runs load them from the cache, and "
        "`fastprior warmup` compiles all ahead.",
    )


@functools.cache
def warn_that_nothing_is_kept() -> None:
    warnings.warn(
        f"fastprior cannot write its compiled kernels to {' or '.join(map(str, _folders()))}, so "
        "every process will take seconds to compile them; set NUMBA_CACHE_DIR to a writable folder",
        stacklevel=1,
    )


def _folders() -> list[Path]:
    """Where Numba would put them, in its order."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = [Path(numba.config.CACHE_DIR, "fastprior")] if numba.config.CACHE_DIR else []
    usual = [_PACKAGE / "__pycache__" / "kernels", Path(home, "numba", "fastprior")]
    return [folder / __version__ for folder in chosen or usual]


@functools.cache
def _source_digest(module: Path, runtime: Path) -> str:
    files = [module, *runtime.glob("*.py")]
    for file in files:
        files += [other for other in _scanned(file)[1] if other not in files]
    return hashlib.sha256(b"".join(sorted(_scanned(file)[0] for file in files))).hexdigest()


@functools.cache
def _scanned(file: Path) -> tuple[bytes, set[Path]]:
    """A file's digest, and the package's modules that it imports. A frozen program has no files."""
    source = file.read_bytes() if file.is_file() else b""
    imported = set()
    for dots, module, names in _IMPORT.findall(source):
        base = os.path.join(file.parents[len(dots) - 1], *module.decode().split("."))
        if os.path.isdir(base):
            imported |= {Path(base, f"{name}.py") for name in re.findall(r"\w+", names.decode())}
        else:
            imported.add(Path(f"{base}.py"))
    if source and IMPORTED_AT < file.stat().st_ctime <= time.time():
        source = os.urandom(16)  # The code that runs may be older, so no other process may get it.
    return hashlib.sha256(source).digest(), imported

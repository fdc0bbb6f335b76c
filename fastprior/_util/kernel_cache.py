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
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba

from .._version import __version__
from .process import SOURCE_STAMPS, stamp

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "_kernels"
_IMPORT = re.compile(rb"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DIGEST_BYTES = 32
# A variant's name, its target (a back end, a tier or a processor), and the ending of a draft.
_OUR_FILE = re.compile(
    r"\w+-[0-9a-f]{24}\.(cpu|cuda|arm64|x86-64-v\d|[\w-]+-[0-9a-f]{8})(\.[0-9a-f]{16}\.draft)?"
)
# The names in `numba.config` that change the machine code, other than those of the processor.
CODE_SETTINGS = (
    "BOUNDSCHECK",
    "CUDA_DEBUGINFO_DEFAULT",
    "DEBUGINFO_DEFAULT",
    "DEBUG_JIT",
    "DEBUG_NRT",
    "ENABLE_PROFILING",
    "EXTEND_VARIABLE_LIFETIMES",
    "JIT_COVERAGE",
    "LLVM_REFPRUNE_FLAGS",
    "LLVM_REFPRUNE_PASS",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)


class NothingKeptWarning(UserWarning):
    """No folder of the cache can be written to."""


def variant_name(function: Callable[..., Any], runtime: Path, *details: Any) -> str:
    """A name that changes with all that the code depends on.

    That is the function's module, the back end's `runtime` folder, all that those import, Numba's
    settings, and the `details`, such as the signature and the processor.
    """
    module = _PACKAGE.parent / function.__module__.replace(".", "/")
    sources = _source_digest(module.with_suffix(".py"), runtime)
    versions = __version__, numba.__version__, llvmlite.__version__
    settings = [getattr(numba.config, name, None) for name in CODE_SETTINGS]
    key = repr((function.__module__, function.__qualname__, sources, versions, settings, details))
    return f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"


def read(name: str) -> bytes | None:
    """None if there is no such file, or it is damaged, or it was written under another name."""
    return find(name)[0]


def find(name: str) -> tuple[bytes, Path] | tuple[None, None]:
    """The code, and its file."""
    for folder in (SHIPPED, *_folders()):
        try:
            content = (folder / name).read_bytes()
        except OSError:
            continue
        if _checksum(name, content[_DIGEST_BYTES:]) == content[:_DIGEST_BYTES]:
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
                file.write(_checksum(name, code) + code)
            draft.replace(folder / name)
            _drop_older_versions(folder.parent)
            return
        except OSError:
            continue
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()
    warn_that_nothing_is_kept()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + code).digest()


@functools.cache
def _drop_older_versions(folder: Path) -> None:
    """Each has a folder in here. Up to 0.2.0 their files lay in it directly.

    Users choose where the cache is, so their own files may lie among ours.
    """

    def is_older(name: str) -> bool:
        is_version = re.fullmatch(r"\d+\.\d+\.\d+", name) is not None
        return is_version and numbers(name) < numbers(__version__)

    def numbers(version: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", version)[:3]))

    older = [path for path in folder.glob("*") if is_older(path.name) and not path.is_symlink()]
    for place in (folder, *older):
        with contextlib.suppress(OSError):
            for file in place.iterdir():
                if _OUR_FILE.fullmatch(file.name) and file.is_file():
                    file.unlink(missing_ok=True)
            place.rmdir()  # It fails if anything is left.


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
        NothingKeptWarning,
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
    if source and SOURCE_STAMPS.get(os.path.abspath(file)) not in (None, stamp(file)):
        source = os.urandom(16)  # The code that runs may be older, so no other process may get it.
    return hashlib.sha256(source).digest(), imported

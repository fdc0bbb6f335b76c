"""Data sets that are many files: finding them, reading their text, and their images' sizes."""

import contextlib
import contextvars
import fnmatch
import glob
import os
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .._util.checks import require

# Plain text files.

_BINARY = getattr(os, "O_BINARY", 0)


def read_bytes(path: str | Path, most: int | None = None) -> bytes:
    """For many small files, where `open` would take as long again."""
    file = os.open(path, os.O_RDONLY | _BINARY)
    try:
        if most:
            return os.read(file, most)
        return b"".join(iter(lambda: os.read(file, 1 << 16), b""))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        os.close(file)


def read_text(path: str | Path) -> str:
    """Every line ends in a line feed alone."""
    try:
        text = read_bytes(path).decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_class_names(path: Path) -> tuple[str, ...]:
    """One name on each line that is not blank."""
    names = tuple(filter(None, map(str.strip, read_text(path).split("\n"))))
    if not names:
        raise ValueError(f"{path}: it lists no class")
    return names


def doubt_about_ids(path: Path) -> str | None:
    """Some tools count a blank line among class names as a class, and others do not."""
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if all(lines) or (all(lines[::2]) and not any(lines[1::2])):  # or evenly double-spaced
        return None
    return (
        f"{path}: line {lines.index('') + 1} is blank, and may or may not take up a class id; "
        "delete it, or give it a name"
    )


def visible(text: str) -> str:
    """Control characters, which a terminal obeys or which reverse what follows, as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


# Data sets that are many files: finding them, and their images' sizes.

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".jpx", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
)
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
_HEAD = _TAIL = 1 << 16
_JPEG, _METADATA, _JPEG_HEAD = b"\xff\xd8", b"\xff\xe1", 4096  # EXIF and XMP share that marker.
# Its tables follow at once, or after JFIF's header.
_BARE_JPEG = re.compile(rb"\xff\xd8(\xff\xe0\x00\x10.{14})?\xff\xdb", re.DOTALL)
# Signs of an orientation that only Pillow reads: in XMP, as a long number, or in a PNG.
_JPEG_SIGNS = b"tiff:Orientation", b"\x01\x12\x00\x04", b"\x12\x01\x04\x00"
_PNG_SIGNS = b"eXIf", b"Raw profile type exif", b"tiff:Orientation"


class Files(NamedTuple):
    """Some files of one folder. A `Path` for each would take longer than to read it."""

    folder: Path
    names: list[str]

    def ending(self, *suffixes: str) -> "Files":
        return Files(self.folder, [name for name in self.names if name.lower().endswith(suffixes)])

    def paths(self) -> list[str]:
        start = os.path.join(self.folder, "")
        return [start + name for name in self.names]


_Listing = tuple[list[str], list[str]]  # a folder's folders and files
_listings = contextvars.ContextVar[dict[Path, _Listing] | None]("listings", default=None)


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Within this block, no folder is listed twice."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def _listing(folder: Path) -> _Listing:
    """Sorted, and less hidden files and what macOS adds to archives."""
    known, key = _listings.get(), Path(os.path.abspath(folder))
    if known and key in known:
        return known[key]
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] != "." and entry.name != "__MACOSX":
                (folders if entry.is_dir() else files).append(entry.name)
    listing = sorted(folders), sorted(files)
    return listing if known is None else known.setdefault(key, listing)


def files_in(folder: Path, visited: set[str] | None = None) -> Iterator[Files]:
    """At any depth, and in a fixed order. A folder that several links lead to comes once."""
    visited = set() if visited is None else visited
    if os.path.realpath(folder) not in visited:
        visited.add(os.path.realpath(folder))
        folders, files = _listing(folder)
        yield Files(folder, files)
        for name in folders:
            yield from files_in(folder / name, visited)


def paths_in(folder: Path, *suffixes: str) -> list[str]:
    return [path for files in files_in(folder) for path in files.ending(*suffixes).paths()]


def own_files(folder: Path) -> Files:
    try:
        return Files(folder, _listing(folder)[1])
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return Files(folder, [])


def files_named(folder: Path, *patterns: str) -> list[Path]:
    """The folder's own files and folders that fit, in any letter case, less hidden ones."""
    try:
        folders, files = _listing(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:  # A folder above the data set may be open only for passing through.
        return [folder / name for name in patterns if os.path.exists(folder / name)]
    fits = (re.compile(fnmatch.translate(pattern), re.IGNORECASE).match for pattern in patterns)
    return [folder / name for fit in fits for name in sorted(filter(fit, folders + files))]


def as_on_disk(path: Path) -> Path:
    """A path that was written on Windows may be in another letter case than its file."""
    if path.exists() or path.parent == path:
        return path
    folder = as_on_disk(path.parent)
    found = files_named(folder, glob.escape(path.name))
    return found[0] if len(found) == 1 else folder / path.name


def header_size(image: str | Path | None) -> tuple[int, int] | None:
    """Height and width as the image is shown, after any EXIF rotation."""
    if image is None:
        return None
    width, height, read_size = 0, 0, require("imagesize", "formats").get
    with contextlib.suppress(OSError):
        head = read_bytes(image, _JPEG_HEAD)
        if _BARE_JPEG.match(head) and _METADATA not in head:
            width, height = read_size(image, exif_rotation=False)
        if min(width, height) <= 0:
            with open(image, "rb") as file:
                width, height = read_size(file)
                if min(width, height) <= 0 or not _is_plain(file):
                    width, height = _size_by_pillow(image) or (width, height)
    return (int(height), int(width)) if min(width, height) > 0 else None


def _is_plain(file: BinaryIO) -> bool:
    """Whether imagesize, which has just read the header, saw all that Pillow would."""
    parsed = file.tell()
    file.seek(0)
    if (head := file.read(parsed)).startswith(_JPEG):
        return not any(map(head.__contains__, _JPEG_SIGNS))
    if not head.startswith(b"\x89PNG"):
        return False
    head, pixels, _ = (head + file.read(_HEAD)).partition(b"IDAT")
    return bool(pixels) and not (any(map(head.__contains__, _PNG_SIGNS)) or _ends_in_exif(file))


def _ends_in_exif(png: BinaryIO) -> bool:
    png.seek(max(png.seek(0, os.SEEK_END) - _TAIL, 0))
    return any(map(png.read().rpartition(b"IDAT")[2].__contains__, _PNG_SIGNS))


def _size_by_pillow(image: str | Path) -> tuple[int, int] | None:
    """It takes five times as long, and opens no HEIC and nothing as large as an aerial survey."""
    pillow = require("PIL.Image", "formats")
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of huge images, and of damaged EXIF
            pillow.open(image) as opened,
        ):
            width, height = opened.size[::-1] if _is_turned(pillow, opened) else opened.size
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError):
        return None
    return width, height


def _is_turned(pillow: Any, image: Any) -> bool:
    if image.format == "TIFF":  # Its size is turned already.
        return False
    # Pillow decodes a whole PNG to see whether EXIF follows its pixels.
    is_thorough = image.format != "PNG" or _ends_in_exif(image.fp)
    try:
        exif = image.getexif() if is_thorough else pillow.Image.getexif(image)
    except (SyntaxError, struct.error):  # Viewers show an image with damaged EXIF as it is stored.
        return False
    return exif.get(_ORIENTATION) in _QUARTER_TURNS

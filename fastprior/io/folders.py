"""Data sets that are many files: finding them, and their images' sizes."""

import fnmatch
import glob
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._util.extras import require

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".j2k", ".jpx", ".png", ".webp", ".avif"),
    *(".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
}
_ORIENTATION, _QUARTER_TURNS = 0x0112, (5, 6, 7, 8)
_TAIL = 1 << 16


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth and in a fixed order, less hidden files and what macOS adds to archives."""
    visited = set()

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        yield from (Path(parent, name) for name in sorted(files) if name[0] != ".")


def files_named(folder: Path, *patterns: str) -> list[Path]:
    """The folder's own files and folders that fit, in any letter case, less hidden ones."""
    try:
        names = sorted(name for name in os.listdir(folder) if name[0] != ".")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:  # A folder above the data set may be open only for passing through.
        return [folder / name for name in patterns if os.path.exists(folder / name)]
    return [
        folder / name
        for pattern in patterns
        for name in names
        if fnmatch.fnmatchcase(name.lower(), pattern.lower())
    ]


def as_on_disk(path: Path) -> Path:
    """A path that was written on Windows may be in another letter case than its file."""
    if path.exists() or path.parent == path:
        return path
    folder = as_on_disk(path.parent)
    found = files_named(folder, glob.escape(path.name))
    return found[0] if len(found) == 1 else folder / path.name


def header_size(image: Path | None) -> tuple[int, int] | None:
    """Height and width as the image is shown, after any EXIF rotation."""
    if image is None or not image.is_file():
        return None
    pillow = require("PIL.Image", "formats")
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of huge images, and of damaged EXIF
            pillow.open(image) as opened,
        ):
            width, height = opened.size[::-1] if _is_turned(pillow, opened) else opened.size
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError):
        # Pillow opens no HEIC, and nothing as large as an aerial survey.
        width, height = _plain_size(image)
    return (int(height), int(width)) if min(width, height) > 0 else None


def _is_turned(pillow: Any, image: Any) -> bool:
    if image.format == "TIFF":  # Its size is turned already.
        return False
    # Pillow decodes a whole PNG to see whether EXIF follows its pixels.
    is_thorough = image.format != "PNG" or _may_end_in_exif(image.filename)
    try:
        exif = image.getexif() if is_thorough else pillow.Image.getexif(image)
    except (SyntaxError, struct.error):  # Viewers show an image with damaged EXIF as it is stored.
        return False
    return exif.get(_ORIENTATION) in _QUARTER_TURNS


def _may_end_in_exif(path: str) -> bool:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - _TAIL, 0))
        tail = file.read()
    return b"eXIf" in tail or b"Raw profile type exif" in tail


def _plain_size(image: Path) -> tuple[int, int]:
    try:
        width, height = require("imagesize", "formats").get(image)
    except (ValueError, struct.error):
        return 0, 0
    return width, height

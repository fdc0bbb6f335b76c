"""Data sets that are many files: finding them, and their images' sizes."""

import os
from collections.abc import Iterator
from pathlib import Path

from .._inputs.extras import require

IMAGE_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
}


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


def header_size(image: Path | None) -> tuple[int, int] | None:
    """Height and width as the image is shown, after any EXIF rotation."""
    if image is None or not image.is_file():
        return None
    try:
        width, height = require("imagesize", "formats").get(image)
    except ValueError:
        return None
    return (int(height), int(width)) if min(width, height) > 0 else None

"""Reads an annotation file of any supported format."""

import os
from collections.abc import Iterable
from pathlib import Path

from .. import _checks
from .annotations import Annotations, without_invalid_boxes
from .coco import read_coco

_READERS = {"coco": read_coco}


def read_annotations(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    image_size: _checks.Size | None = None,
    class_names: Iterable[str] | None = None,
) -> Annotations:
    """The boxes of a COCO instances file, in pixels.

    Crowd regions and invalid boxes are left out and counted in `skipped`; images without boxes
    stay. Labels follow the file's class ids, or the order of `class_names`. `image_size` stands in
    where the file gives none. A malformed file is a ValueError that names it and the place.
    """
    reader = _READERS["coco" if format is None else _checks.choice("format", format, _READERS)]
    size = None if image_size is None else _checks.size("image_size", image_size)
    names = None if class_names is None else _class_names(class_names)
    try:
        return without_invalid_boxes(reader(Path(path), size, names))
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _class_names(given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if _checks.is_list(given) else (None,)
    seen = set()
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"class_names must be a list of strings; got {given!r}")
        if name in seen:
            raise ValueError(f"class_names lists {name!r} twice")
        seen.add(name)
    return names  # type: ignore[return-value]

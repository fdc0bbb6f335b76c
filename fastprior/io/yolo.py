"""YOLO: a text file for each image, with a class id and a box or a polygon on each line."""

import contextlib
import itertools
import os
import re
import warnings
from pathlib import Path
from typing import Any

from .annotations import UNKNOWN_SIZE, Annotations, Image, Options, from_images
from .folders import files_in, header_size
from .yolo_layout import Entry, layout
from .yolo_names import Config
from .yolo_rows import Row, RowReader

ASSUMED_SIZE = (640, 640)
# Other formats with a text file for each image, by one of their rows.
_LOOKALIKES = {
    "DOTA": re.compile(rb"(?m)^\W{0,3}([-\d.]+[ \t]+){8}[A-Za-z]\S*([ \t]+\d)?\s*$"),
    "KITTI": re.compile(rb"(?m)^\W{0,3}[A-Za-z]\w*([ \t]+[-\d.]+){14,15}\s*$"),
}


def read_yolo(path: Path, options: Options) -> Annotations:
    try:
        return _read(path, options)
    except ValueError:
        _refuse_lookalike(path)
        raise


def _refuse_lookalike(path: Path) -> None:
    with contextlib.suppress(OSError):
        files = files_in(path) if path.is_dir() else iter([path])
        for file in itertools.islice((f for f in files if f.suffix.lower() == ".txt"), 20):
            with file.open("rb") as text:
                start = text.read(4096)
            for name, row in _LOOKALIKES.items():
                if row.search(start):
                    raise ValueError(
                        f"{file}: these are {name}'s rows, which fastprior does not read; "
                        "convert the labels to YOLO, COCO or Pascal VOC"
                    ) from None


def _read(path: Path, options: Options) -> Annotations:
    entries, config = layout(path)
    if not any(entry.labels for entry in entries):
        raise ValueError(f"{path}: it holds no COCO, Pascal VOC or YOLO annotations")
    given = options.class_names
    names, reordered = _names_by_id(config, options)
    told = options.yolo_rows or ("boxes" if config.keypoints else None)
    reader = RowReader(names, told)
    written = [reader.read(entry.labels) if entry.labels else [] for entry in entries]
    common = Path(os.path.commonpath([entry.key.parent for entry in entries]))
    pictures = [entry.image.parent for entry in entries if entry.image]
    common_to_images = os.path.commonpath(pictures or [common])
    images, assumed = [], 0
    for entry, own_rows in zip(entries, written, strict=True):
        size = header_size(entry.image) or options.image_size
        if size is None and options.may_assume_size:
            size, assumed = ASSUMED_SIZE, assumed + 1
        if size is None and own_rows:
            raise ValueError(f"{entry.labels}: no readable image gives its size; pass image_size")
        size = size or UNKNOWN_SIZE
        rows = [_in_pixels(reader, entry, row, size) for row in own_rows]
        key = entry.key.relative_to(common).as_posix()
        name = entry.image.relative_to(common_to_images).as_posix() if entry.image else key
        images.append(Image(key, name, size, rows))
    if assumed:
        warnings.warn(
            f"{assumed:,} images of {path} could not be read, and count as "
            f"{ASSUMED_SIZE[0]}x{ASSUMED_SIZE[1]} pixels; --source-size sets that",
            stacklevel=5,
        )
    if not names:
        highest = max((row[0] for image in images for row in image.rows), default=-1)
        names = {i: str(i) for i in range(highest + 1)}
    if given is None or not reordered:
        labels = {i: label for label, i in enumerate(names, 1)}
        return from_images(images, labels, tuple(names.values()), {})
    labels = {i: given.index(name) + 1 for i, name in names.items() if name in given}
    for entry, image in zip(entries, images, strict=True):
        if missing := [names[row[0]] for row in image.rows if row[0] not in labels]:
            raise ValueError(f"{entry.labels}: class {missing[0]!r} is not in class_names")
    return from_images(images, labels, given, {})


def _names_by_id(config: Config, options: Options) -> tuple[dict[int, str], bool]:
    """And whether the given names reorder them, as they do if they share any with the set's own."""
    own, given = config.names or (), options.class_names or ()
    related = {name.casefold() for name in own} & {name.casefold() for name in given}
    if own and (related or not given):
        if not config.doubt:
            return dict(zip(config.ids or range(len(own)), own, strict=True)), bool(given)
        # Only the same names in the same order show that the given ones are meant as the ids'.
        if tuple(name for name in given if name in own) != own:
            raise ValueError(f"{config.doubt}, or pass class_names (--classes) in the ids' order")
    if options.names_doubt:
        raise ValueError(options.names_doubt)
    ids = config.ids if config.ids and len(config.ids) == len(given) else range(len(given))
    return dict(zip(ids, given, strict=True)), False


def _in_pixels(reader: RowReader, entry: Entry, row: Row, size: tuple[int, int]) -> tuple[Any, ...]:
    x1, y1, x2, y2 = reader.corners(entry.labels or entry.key, row)
    return row.class_id, x1 * size[1], y1 * size[0], x2 * size[1], y2 * size[0]

"""YOLO: a text file for each image, with a class id and a box or a polygon on each line."""

import math
import os
import warnings
from pathlib import Path
from reprlib import repr as brief
from typing import Any

from .annotations import Annotations, Image, Options, from_images
from .folders import header_size
from .text import read_text
from .yolo_layout import layout

_MOST_CLASSES = 100_000
ASSUMED_SIZE = (640, 640)


def read_yolo(path: Path, options: Options) -> Annotations:
    entries, config = layout(path)
    if not any(entry.labels for entry in entries):
        raise ValueError(f"{path}: it holds no COCO, Pascal VOC or YOLO annotations")
    own, given = config.names, options.class_names
    # Given names that share any with the data set's own reorder them. Others name the ids.
    related = {name.casefold() for name in own or ()} & {name.casefold() for name in given or ()}
    names = own if given is None or related else given
    common = Path(os.path.commonpath([entry.key.parent for entry in entries]))
    pictures = [entry.image.parent for entry in entries if entry.image]
    common_to_images = os.path.commonpath(pictures or [common])
    images, assumed = [], 0
    for entry in entries:
        size = header_size(entry.image) or options.image_size
        assumed += size is None
        size = size or (ASSUMED_SIZE if options.may_assume_size else None)
        if size is None:
            raise ValueError(
                f"{entry.labels or entry.image}: no readable image gives its size; pass image_size"
            )
        rows = _rows(entry.labels, size, names, config.keypoints) if entry.labels else []
        key = entry.key.relative_to(common).as_posix()
        name = entry.image.relative_to(common_to_images).as_posix() if entry.image else key
        images.append(Image(key, name, size, rows))
    if assumed:
        warnings.warn(
            f"{assumed:,} images of {path} could not be read, and count as "
            f"{ASSUMED_SIZE[0]}x{ASSUMED_SIZE[1]} pixels; --source-size sets that",
            stacklevel=4,
        )
    if names is None:
        highest = max((row[0] for image in images for row in image.rows), default=-1)
        names = tuple(map(str, range(highest + 1)))
    if given is None or not related:
        return from_images(images, {i: i + 1 for i in range(len(names))}, names, {})
    labels = {i: given.index(name) + 1 for i, name in enumerate(names) if name in given}
    for entry, image in zip(entries, images, strict=True):
        if missing := [names[row[0]] for row in image.rows if row[0] not in labels]:
            raise ValueError(f"{entry.labels}: class {missing[0]!r} is not in class_names")
    return from_images(images, labels, given, {})


def _rows(
    file: Path, size: tuple[int, int], names: tuple[str, ...] | None, keypoints: bool
) -> list[tuple[Any, ...]]:
    rows = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if fields := line.partition("#")[0].split():
            try:
                rows.append(_row(fields[:5] if keypoints else fields, size, names))
            except ValueError as error:
                raise ValueError(f"{file}: line {number}: {error}; got {brief(line)}") from None
    return rows


def _row(
    fields: list[str], size: tuple[int, int], names: tuple[str, ...] | None
) -> tuple[Any, ...]:
    try:
        class_id, *values = map(float, fields)
    except ValueError:
        raise ValueError("a row must be numbers with spaces between them") from None
    classes = len(names) if names else _MOST_CLASSES
    if not (class_id.is_integer() and 0 <= class_id < classes):
        raise ValueError(f"the class id must be a whole number from 0 to {classes - 1}")
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"a row must be a class, then cx cy w h or x y pairs, not {len(fields)} fields"
        )
    if not all(map(math.isfinite, values)):
        return int(class_id), *[math.nan] * 4
    if max(map(abs, values)) >= 2:
        raise ValueError("coordinates must be fractions of the image, not pixels or keypoint flags")
    if len(values) == 4:
        x, y, width, height = values
        x1, y1, x2, y2 = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        x1, y1, x2, y2 = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    return int(class_id), x1 * size[1], y1 * size[0], x2 * size[1], y2 * size[0]

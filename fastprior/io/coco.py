"""COCO's instances JSON."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from reprlib import repr as brief
from typing import Any, TypeVar

import numpy as np

from .._core.types import NumPyArray
from .._util import checks
from .annotations import UNKNOWN_SIZE, Annotations, Crowd, Options
from .rotation import cvat_angle, rotated_hull

Id = int | str
Record = dict[str, Any]
Parsed = TypeVar("Parsed")

_WHOLE = re.compile(r"[+-]?\d{1,18}(\.0*)?")
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "": False}
_FLAGS |= {"1": True, "1.0": True, "true": True}
_SETTLE_CROWD = "pass crowd (--crowd) as 'keep' if they are ordinary objects, or else as 'skip'"
_MASK = "a mask"  # stands in for one that was dropped


def read_coco(path: Path, options: Options) -> Annotations:
    try:
        return _read(path, options)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read(path: Path, options: Options) -> Annotations:
    document, image_size, class_names = _document(path), options.image_size, options.class_names
    sizes: dict[Id, tuple[int, int]] = {}
    written_ids = []
    for key, size, written in _each(document, "images", lambda image: _image(image, image_size)):
        if key in sizes:
            raise ValueError(f"two images have id {written!r}")
        sizes[key] = size
        written_ids.append(written)
    positions = {key: position for position, key in enumerate(sizes)}
    rows = list(_each(document, "annotations", lambda record: _annotation(record, options.crowd)))
    if options.crowd is None and "crowd" in rows and all(isinstance(row, str) for row in rows):
        raise ValueError(f"every box has iscrowd set; {_SETTLE_CROWD}")
    names = _categories(document, {row[1] for row in rows if not isinstance(row, str)})
    if class_names is None:
        class_names = tuple(names.values())
        labels = {key: label for label, key in enumerate(names, 1)}
    else:
        by_name = {name: label for label, name in enumerate(class_names, 1)}
        labels = {key: by_name[name] for key, name in names.items() if name in by_name}

    skipped: Counter[str] = Counter()
    kept = []
    for position, row in enumerate(rows):
        if isinstance(row, str):
            skipped[row] += 1
        elif row[0] not in positions:
            skipped["unknown_image"] += 1
        elif row[1] in labels:
            kept.append((positions[row[0]], labels[row[1]], *row[2]))
        elif row[1] in names:
            raise ValueError(
                f"annotations[{position}]: class {names[row[1]]!r} is not in class_names"
            )
        else:
            skipped["unknown_category"] += 1
    for reason, field in (("unknown_image", "image_id"), ("unknown_category", "category_id")):
        if skipped[reason] > 1 and not kept:
            raise ValueError(f"no annotation's {field} is an id that the file lists")
    if skipped["no_box"] > 1 and not kept:
        raise ValueError("no annotation has a bbox or a polygon, and masks in RLE are not read")
    table = np.array(kept, np.float64).reshape(-1, 7)
    table = table[np.argsort(table[:, 0], kind="stable")]
    counts = np.bincount(table[:, 0].astype(np.int64), minlength=len(sizes))
    for position, size in enumerate(sizes.values()):
        if size == UNKNOWN_SIZE and counts[position]:
            raise ValueError(
                f"images[{position}] (id {brief(written_ids[position])}): height and width must be "
                "whole, positive numbers where there are boxes; or pass image_size (--source-size)"
            )
    image_sizes = np.array(list(sizes.values()), np.int64).reshape(-1, 2)
    return Annotations(
        boxes=_in_pixels(table[:, 2:6], table[:, 6], table[:, 0].astype(np.int64), image_sizes),
        labels=table[:, 1].astype(np.int64),
        counts=counts,
        image_ids=_id_array(list(sizes), written_ids),
        image_sizes=image_sizes,
        class_names=class_names,
        skipped=dict(skipped),
        image_names=tuple(str(i.get("file_name") or i["id"]) for i in document["images"]),
    )


def _in_pixels(
    boxes: NumPyArray, angles: NumPyArray, images: NumPyArray, sizes: NumPyArray
) -> NumPyArray:
    """Azure ML writes fractions of the image: every box then lies within its first pixel."""
    usable = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    in_pixels = np.unique(images[usable & (np.abs(boxes) > 1.5).any(axis=1)])
    not_whole = usable & (boxes != np.round(boxes)).any(axis=1) & (sizes[images] > 2).all(axis=1)
    in_fractions = np.setdiff1d(images[not_whole], in_pixels)
    if len(in_fractions) and not len(in_pixels):
        boxes = boxes * sizes[images][:, [1, 0, 1, 0]]
    elif np.isin(images[not_whole], in_fractions).sum() > 1:  # One may be a stray click.
        raise ValueError(
            f"the boxes of images[{in_fractions[0]}] are fractions of the image, and those of "
            f"images[{in_pixels[0]}] are pixels; write them all in pixels"
        )
    for row in np.flatnonzero(angles):
        boxes[row] = rotated_hull(tuple(boxes[row]), angles[row])
    return boxes


def _document(path: Path) -> Record:
    try:
        # Bytes, so that json itself reads any byte-order mark.
        document = json.loads(path.read_bytes(), object_hook=_drop_mask)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"not UTF-8 text (byte {error.start}); save it as UTF-8 JSON") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    first = document[0] if isinstance(document, list) and document else None
    if isinstance(first, dict) and "image_id" in first:
        raise ValueError(
            "this is a COCO results list (detections, with no image sizes), not an annotation file"
        )
    if not isinstance(document, dict):
        raise ValueError(f"not a COCO annotation file: expected an object; got {brief(document)}")
    return document


def _drop_mask(record: Record) -> Record:
    # Masks are most of a COCO file. Dropping each as it is parsed keeps them out of memory.
    if record.get("segmentation") and record.get("bbox"):
        record["segmentation"] = _MASK
    return record


def _each(document: Record, section: str, parse: Callable[[Record], Parsed]) -> Iterator[Parsed]:
    records = document.get(section)
    if not isinstance(records, list):
        raise ValueError(f"not a COCO annotation file: it has no {section!r} list")
    for position, record in enumerate(records):
        if not isinstance(record, dict):
            raise ValueError(f"{section}[{position}] must be an object; got {brief(record)}")
        try:
            yield parse(record)
        except (KeyError, ValueError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else error
            known = f" (id {brief(record['id'])})" if "id" in record else ""
            raise ValueError(f"{section}[{position}]{known}: {problem}") from None


def _id(record: Record, field: str) -> Id:
    """7, 7.0 and "7" are one id."""
    value = record[field]
    if type(value) is int:
        return value
    if isinstance(value, str):
        text = value.strip()
        return int(text.partition(".")[0]) if _WHOLE.fullmatch(text) else text
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise ValueError(f"{field} must be a whole number or text; got {brief(value)}")


def _id_array(keys: list[Id], written: list[Any]) -> Any:
    """Numbers, unless that would lose something, such as the zeros of "000012"."""
    numeric = all(
        isinstance(key, int) and abs(key) < 2**63 and not re.match(r"\s*0\d", str(text))
        for key, text in zip(keys, written, strict=True)
    )
    return np.array(keys, np.int64) if numeric else np.array([str(text) for text in written])


def _numbers(field: str, values: Any) -> list[float]:
    try:
        if isinstance(values, list) and bool not in map(type, values):
            return [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{field} must be numbers; got {brief(values)}")


def _image(image: Record, default: tuple[int, int] | None) -> tuple[Id, tuple[int, int], Any]:
    if not (image.get("height") and image.get("width")):
        size = default or UNKNOWN_SIZE
    else:
        sides = _numbers("height and width", [image["height"], image["width"]])
        size = checks.size("height and width", sides)
    return _id(image, "id"), size, image["id"]


def _flag(record: Record, field: str) -> bool:
    flag = _FLAGS.get(str(record[field]).strip().lower()) if field in record else False
    if flag is None:
        raise ValueError(f"{field} must be 0 or 1; got {brief(record[field])}")
    return flag


def _annotation(record: Record, crowd: Crowd | None) -> tuple[Id, Id, tuple[float, ...]] | str:
    """The image, the category, and the corners and angle; or the reason for leaving it out."""
    attributes = record["attributes"] if isinstance(record.get("attributes"), dict) else {}
    if _flag(record, "iscrowd") and crowd != "keep":
        if crowd is None and "occluded" in attributes:
            raise ValueError(f"CVAT sets iscrowd on every mask; {_SETTLE_CROWD}")
        return "crowd"
    if _flag(record, "ignore"):
        return "ignore"
    if "caption" in record and "category_id" not in record:
        raise ValueError("this is a captions file, which has no boxes")
    image, category = _id(record, "image_id"), _id(record, "category_id")
    if bbox := record.get("bbox"):
        if isinstance(bbox, list) and None in bbox:  # how JavaScript writes NaN and Infinity
            return "not_finite"
        values = _numbers("bbox", bbox)
        if len(values) != 4:
            raise ValueError(f"bbox must be [x, y, width, height]; got {brief(bbox)}")
        x, y, width, height = values
        is_rectangle = attributes and not record.get("segmentation")
        angle = cvat_angle(attributes.get("rotation", 0)) if is_rectangle else 0.0
        return image, category, (x, y, x + width, y + height, angle)
    polygons = record.get("segmentation")
    if not polygons or not isinstance(polygons, list):
        return "no_box"
    rings = polygons if isinstance(polygons[0], list) else [polygons]
    points = [value for ring in rings for value in _numbers("segmentation", ring)]
    if any(len(ring) % 2 for ring in rings):
        raise ValueError(f"segmentation must be x, y pairs; got {brief(polygons)}")
    if not points:
        return "no_box"
    pairs = np.reshape(points, (-1, 2))
    return image, category, (*pairs.min(axis=0), *pairs.max(axis=0), 0.0)


def _categories(document: Record, used: set[Id]) -> dict[Id, str]:
    """Names by id, in the order of the ids. Without a list, the ids in use name themselves."""
    names = {} if document.get("categories") else {key: str(key) for key in used}
    if document.get("categories"):
        for key, name in _each(document, "categories", _category):
            if names.setdefault(key, name) != name:
                raise ValueError(f"categories {names[key]!r} and {name!r} both have id {key!r}")
    return {key: names[key] for key in sorted(names, key=lambda key: (isinstance(key, str), key))}


def _category(record: Record) -> tuple[Id, str]:
    key, name = _id(record, "id"), record.get("name")
    return key, str(key if name is None else name).strip()

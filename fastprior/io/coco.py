"""COCO's instances JSON. Each piece of the file becomes columns, which are checked whole."""

import contextlib
import functools
import itertools
import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NamedTuple, NoReturn

import msgspec
import numpy as np
from msgspec import UNSET

from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import Progress
from .annotations import UNKNOWN_SIZE, Annotations, unchecked
from .coco_json import Annotation, documents
from .columns import by_image, cvat_angle, images_in_fractions, rotated_hull, sides_for
from .options import Options

Id = int | str

_WHOLE = re.compile(r"[+-]?\d{1,18}(\.0*)?")
_FLAGS = {"0": False, "0.0": False, "false": False, "none": False, "": False}
_FLAGS |= {"1": True, "1.0": True, "true": True}
_OWN_CODES = range(-(2**61), 2**61)
_FOUR_NUMBERS = list[tuple[float, float, float, float]]
_SETTLE_CROWD = "pass crowd (--crowd) as 'keep' if they are ordinary objects, or else as 'skip'"


def read_coco(path: Path, options: Options, progress: Progress) -> Annotations:
    try:
        reader = _Reader(options)
        for document, before in documents(path, progress):
            reader.add_images(_Records("images", document.images or [], before["images"]))
            annotations = document.annotations or []
            reader.add_boxes(_Records("annotations", annotations, before["annotations"]))
            categories = document.categories or []
            reader.add_categories(_Records("categories", categories, before["categories"]))
        return reader.result()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


class _Distinct(dict[Any, Any]):
    """Parses each distinct value of a field once."""

    def __init__(self, parse: Callable[[Any], Any]) -> None:
        self._parse = parse

    def __missing__(self, value: Any) -> Any:
        self[value] = parsed = self._parse(value)
        return parsed


class _Records(NamedTuple):
    """Some of a list's records."""

    section: str
    records: Sequence[Any]
    first: int
    rows: Any = None  # their positions from `first` on, unless they are all there

    def column(self, field: str) -> list[Any]:
        return list(map(operator.attrgetter(field), self.records))

    def where(self, mask: NumPyArray) -> "_Records":
        if mask.all():
            return self
        records = list(itertools.compress(self.records, mask.tolist()))
        return self._replace(records=records, rows=self.positions()[mask] - self.first)

    def positions(self) -> NumPyArray:
        return np.asarray(
            self.first + (np.arange(len(self.records)) if self.rows is None else self.rows)
        )

    def parsed(self, known: _Distinct, *fields: str) -> list[Any]:
        """What `known` makes of a field, or of a tuple of several."""
        values = operator.attrgetter(*fields)
        try:
            return list(map(known.__getitem__, map(values, self.records)))
        except (TypeError, ValueError):  # A bad value, or one that is a list or an object.
            return self.each(lambda record: known._parse(values(record)))

    def integers(self, field: str, known: _Distinct, plain: range) -> NumPyArray:
        """As `parsed`. A column of whole numbers in the `plain` range is taken as it is."""
        with contextlib.suppress(msgspec.ValidationError, OverflowError):
            numbers = np.array(msgspec.convert(self.column(field), list[int]), np.int64)
            if int(numbers.min(initial=0)) in plain and int(numbers.max(initial=0)) in plain:
                return numbers
        return np.array(self.parsed(known, field), np.int64)

    def each(self, parse: Callable[[Any], Any]) -> list[Any]:
        """Record by record: for rare forms, and to word an error."""
        found = []
        for row, record in enumerate(self.records):
            try:
                found.append(parse(record))
            except ValueError as error:
                self.refuse(row, error)
        return found

    def refuse(self, row: int, problem: object) -> NoReturn:
        written = self.records[row].id
        known = "" if written is UNSET else f" (id {brief(written)})"
        raise ValueError(f"{self.section}[{self.positions()[row]}]{known}: {problem}") from None


class _Codes:
    """Ids of any type as int64. A whole number stands for itself, and others are numbered."""

    def __init__(self) -> None:
        self._others: dict[Id, int] = {}
        self._by_field: dict[str, _Distinct] = {}

    def of(self, records: _Records, field: str) -> NumPyArray:
        known = _Distinct(lambda value: self._code(_id(field, value)))
        return records.integers(field, self._by_field.setdefault(field, known), _OWN_CODES)

    def _code(self, key: Id) -> int:
        if isinstance(key, int) and key in _OWN_CODES:
            return key
        return self._others.setdefault(key, _OWN_CODES.stop + len(self._others))

    def ids(self, codes: NumPyArray) -> list[Id]:
        others = list(self._others)
        return [
            code if code in _OWN_CODES else others[code - _OWN_CODES.stop]
            for code in codes.tolist()
        ]


class _Reader:
    """Takes the pieces of a file, in which images, boxes and categories may come in any order."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._codes = _Codes()
        self._sizes = _Distinct(lambda sides: _size(*sides) or options.image_size or UNKNOWN_SIZE)
        self._images: dict[str, list[Any]] = {"codes": [], "ids": [], "sizes": [], "names": []}
        self._pieces: list[tuple[NumPyArray, ...]] = []
        self._categories: dict[Id, str] = {}
        self._skipped: Counter[str] = Counter()

    def add_images(self, images: _Records) -> None:
        ids, names = images.column("id"), images.column("file_name")
        self._images["sizes"] += images.parsed(self._sizes, "height", "width")
        self._images["codes"] += [self._codes.of(images, "id")]
        self._images["ids"] += ids
        self._images["names"] += [str(name or key) for name, key in zip(names, ids, strict=True)]

    def add_categories(self, categories: _Records) -> None:
        keys = categories.each(lambda record: _id("id", record.id))
        for key, written in zip(keys, categories.column("name"), strict=True):
            name = str(key if written is None else written).strip()
            if (first := self._categories.setdefault(key, name)) != name:
                raise ValueError(f"categories {first!r} and {name!r} both have id {key!r}")

    def add_boxes(self, records: _Records) -> None:
        is_crowd = _flags(records, "iscrowd")
        if self._options.crowd is None:
            records.where(is_crowd).each(_refuse_cvats_mask)
        records = self._without(records, is_crowd & (self._options.crowd != "keep"), "crowd")
        records = self._without(records, _flags(records, "ignore"), "ignore")
        if (
            records.records
            and (first := records.records[0]).category_id is UNSET
            and first.caption is not UNSET
        ):
            records.refuse(0, "this is a captions file, which has no boxes")
        images, classes = (self._codes.of(records, field) for field in ("image_id", "category_id"))
        boxes, has_box = self._corners(records)
        angles = _angles(records)
        piece = records.positions(), images, classes, boxes, angles
        self._pieces.append(piece if has_box.all() else tuple(part[has_box] for part in piece))

    def _without(self, records: _Records, left_out: NumPyArray, reason: str) -> _Records:
        self._skipped[reason] += int(left_out.sum())
        return records.where(~left_out)

    def _corners(self, records: _Records) -> tuple[NumPyArray, NumPyArray]:
        """And whether each record has any."""
        written = records.column("bbox")
        try:  # The usual case: msgspec checks that every bbox is four numbers.
            numbers = itertools.chain.from_iterable(msgspec.convert(written, _FOUR_NUMBERS))
        except msgspec.ValidationError:
            found = records.each(_corners_or_reason)
            self._skipped.update(each for each in found if isinstance(each, str))
            has_box = np.array([not isinstance(each, str) for each in found], bool)
            boxes = np.zeros((len(found), 4))
            boxes[has_box] = np.reshape(list(itertools.compress(found, has_box)), (-1, 4))
            return boxes, has_box
        boxes = np.fromiter(numbers, float, 4 * len(written)).reshape(-1, 4)
        with np.errstate(all="ignore"):  # Boxes that are not finite are left out later.
            boxes[:, 2] += boxes[:, 0]
            boxes[:, 3] += boxes[:, 1]
        return boxes, np.ones(len(boxes), bool)

    def result(self) -> Annotations:
        positions, image_codes, class_codes, boxes, angles = map(
            np.concatenate, zip(*self._pieces, strict=True)
        )
        self._pieces.clear()
        skipped = self._skipped
        if self._options.crowd is None and skipped["crowd"] and not len(boxes):
            raise ValueError(f"every box has iscrowd set; {_SETTLE_CROWD}")
        images = self._image_positions(image_codes)
        labels, class_names = self._labels(class_codes, images >= 0, positions)
        skipped["unknown_image"] = int((images < 0).sum())
        skipped["unknown_category"] = int(((images >= 0) & (labels == 0)).sum())
        kept = np.flatnonzero((images >= 0) & (labels > 0))
        for reason, field in (("unknown_image", "image_id"), ("unknown_category", "category_id")):
            if skipped[reason] > 1 and not len(kept):
                raise ValueError(f"no annotation's {field} is an id that the file lists")
        if skipped["no_box"] > 1 and not len(kept):
            raise ValueError("no annotation has a bbox or a polygon, and masks in RLE are not read")
        ids = self._images["ids"]
        order, counts = by_image(images[kept], len(ids))
        rows, sides = kept[order], itertools.chain.from_iterable(self._images["sizes"])
        sizes = np.fromiter(sides, np.int64, 2 * len(ids)).reshape(-1, 2)
        if (is_unknown := (sizes[:, 0] == 0) & (counts > 0)).any():
            image = is_unknown.argmax()
            raise ValueError(
                f"images[{image}] (id {brief(ids[image])}): height and width must be whole, "
                "positive numbers where there are boxes; or pass image_size (--source-size)"
            )
        return unchecked(
            boxes=_in_pixels(boxes.take(rows, axis=0), angles[rows], counts, sizes),
            labels=labels[rows],
            counts=counts,
            image_ids=_id_array(ids),
            image_sizes=sizes,
            class_names=class_names,
            skipped=dict(+skipped),
            image_names=tuple(self._images["names"]),
        )

    def _image_positions(self, codes: NumPyArray) -> NumPyArray:
        """-1 where the file lists no such image."""
        listed = np.concatenate(self._images["codes"])
        if (repeated := _positions(listed, listed) != np.arange(len(listed))).any():
            raise ValueError(f"two images have id {self._images['ids'][repeated.argmax()]!r}")
        return _positions(listed, codes)

    def _labels(
        self, codes: NumPyArray, has_image: NumPyArray, positions: NumPyArray
    ) -> tuple[NumPyArray, tuple[str, ...]]:
        """Each box's label, or 0 for an unknown category. Without a list, ids name themselves."""
        used = np.sort(np.unique_values(codes))
        keys, codes = self._codes.ids(used), _positions(used, codes)
        listed = self._categories or {key: str(key) for key in keys}
        order = sorted(listed, key=lambda key: (isinstance(key, str), key))
        if self._options.class_names is None:
            class_names = tuple(listed[key] for key in order)
            by_key = {key: label for label, key in enumerate(order, 1)}
        else:
            class_names = tuple(self._options.class_names.values())
            by_name = {name: label for label, name in enumerate(class_names, 1)}
            by_key = {key: by_name.get(name, -1) for key, name in listed.items()}
        labels = np.array([by_key.get(key, 0) for key in keys], np.int64)[codes]
        if (unnamed := (labels < 0) & has_image).any():
            row = unnamed.argmax()
            name = listed[keys[codes[row]]]
            raise ValueError(f"annotations[{positions[row]}]: class {name!r} is not in class_names")
        return labels, class_names


def _positions(listed: NumPyArray, wanted: NumPyArray) -> NumPyArray:
    """Where each wanted number is listed, or -1."""
    if not len(listed):
        return np.full(len(wanted), -1)
    low, high = listed.min(), listed.max()
    if high - low < 8 * (len(listed) + len(wanted)):  # A table is five times as quick as a search.
        table = np.zeros(high - low + 1, np.int32)
        table[listed - low] = np.arange(len(listed))
        found = table.take(wanted - low, mode="clip")
    else:
        order = np.argsort(listed)
        found = order.take(np.searchsorted(listed[order], wanted), mode="clip")
    return np.where(listed[found] == wanted, found, -1)


def _in_pixels(
    boxes: NumPyArray, angles: NumPyArray, counts: NumPyArray, sizes: NumPyArray
) -> NumPyArray:
    """Azure ML writes fractions of the image, and CVAT turns its rectangles."""
    in_fractions, in_pixels = images_in_fractions(boxes, counts, sizes)
    if len(in_pixels):
        raise ValueError(
            f"the boxes of images[{in_fractions[0]}] are fractions of the image, and those of "
            f"images[{in_pixels[0]}] are pixels; write them all in pixels"
        )
    if len(in_fractions):
        boxes *= sides_for(sizes, counts)
    for row in np.flatnonzero(angles):
        boxes[row] = rotated_hull(tuple(boxes[row]), angles[row])
    return boxes


def _id(field: str, value: Any) -> Id:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        text = value.strip()
        return int(text.partition(".")[0]) if _WHOLE.fullmatch(text) else text
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is UNSET:
        raise ValueError(f"{field!r} is missing")
    raise ValueError(f"{field} must be a whole number or text; got {brief(value)}")


def _id_array(written: list[Any]) -> NumPyArray:
    """Numbers, unless that would lose something, such as the zeros of "000012"."""
    keys = written
    if set(map(type, written)) - {int}:
        keys = [None if re.match(r"\s*0\d", str(each)) else _id("id", each) for each in written]
    if set(map(type, keys)) <= {int} and max(map(abs, keys), default=0) < 2**63:
        return np.array(keys, np.int64)
    return np.array(list(map(str, written)))


def _numbers(field: str, values: Any) -> list[float]:
    try:
        if isinstance(values, list) and bool not in map(type, values):
            return [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{field} must be numbers; got {brief(values)}")


def _size(height: Any, width: Any) -> tuple[int, int] | None:
    field = "height and width"
    return checks.size(field, _numbers(field, [height, width])) if height and width else None


def _flags(records: _Records, field: str) -> NumPyArray:
    return records.integers(field, _Distinct(functools.partial(_flag, field)), range(2)).astype(
        bool
    )


def _flag(field: str, value: Any) -> bool:
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise ValueError(f"{field} must be 0 or 1; got {brief(value)}")
    return flag


def _refuse_cvats_mask(crowd: Annotation) -> None:
    if isinstance(crowd.attributes, dict) and "occluded" in crowd.attributes:
        raise ValueError(f"CVAT sets iscrowd on every mask; {_SETTLE_CROWD}")


def _angles(records: _Records) -> NumPyArray:
    """CVAT's rotation of each rectangle, in radians."""
    angles, attributes = np.zeros(len(records.records)), records.column("attributes")
    for row, own in itertools.compress(enumerate(attributes), attributes):
        if isinstance(own, dict) and own.get("rotation"):
            record = records.records[row]
            if record.bbox and not json.loads(bytes(record.segmentation)):
                angles[row] = cvat_angle(own["rotation"])
    return angles


def _corners_or_reason(record: Annotation) -> tuple[float, ...] | str:
    if bbox := record.bbox:
        if isinstance(bbox, list) and None in bbox:  # how JavaScript writes NaN and Infinity
            return "not_finite"
        values = _numbers("bbox", bbox)
        if len(values) != 4:
            raise ValueError(f"bbox must be [x, y, width, height]; got {brief(bbox)}")
        x, y, width, height = values
        return x, y, x + width, y + height
    polygons = json.loads(bytes(record.segmentation))
    if not polygons or not isinstance(polygons, list):
        return "no_box"
    rings = polygons if isinstance(polygons[0], list) else [polygons]
    points = [value for ring in rings for value in _numbers("segmentation", ring)]
    if any(len(ring) % 2 for ring in rings):
        raise ValueError(f"segmentation must be x, y pairs; got {brief(polygons)}")
    if not points:
        return "no_box"
    pairs = np.reshape(points, (-1, 2))
    return (*pairs.min(axis=0), *pairs.max(axis=0))

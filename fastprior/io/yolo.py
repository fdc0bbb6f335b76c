"""YOLO: a text file for each image, with a class id and a box or a polygon on each line."""

import contextlib
import itertools
import operator
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._core.types import NumPyArray
from .._util.kinds import Progress
from .annotations import UNKNOWN_SIZE, Annotations, unchecked
from .columns import MOST_CLASSES, corners_of, sides_for
from .folders import header_size, paths_in, read_text
from .options import ClassNames, Options, YoloRows, assume_size
from .yolo_layout import Config, Entry, folders_of, layout

# What the numbers on a YOLO row mean.
#
# A box with landmarks and a polygon can have as many fields as each other. So a long row is read
# both ways, and all the data set's rows of its length decide between them. The rows of many files
# are parsed as one array.

_FLAGS = (-1, 0, 1, 2)  # a landmark's visibility
_COMMENT = re.compile(r"#.*")
# Of small polygons scattered over an image, about half could pass for a box with landmarks.
_DOUBTFUL_SHARE = 0.75
_SETTLE = "pass yolo_rows (--yolo-rows) as 'boxes' or 'polygons'"


class _Rows(NamedTuple):
    """Corners are NaN if a number is not finite, and infinite if they are no fractions."""

    images: NumPyArray
    lines: NumPyArray
    ids: NumPyArray
    extras: NumPyArray  # fields after the first five
    boxes: NumPyArray
    polygons: NumPyArray


@dataclass
class _Tally:
    """Of the rows of one length."""

    place: str
    rows: int = 0
    fitting: int = 0  # the points lie in the box, and the box in the image
    marked: bool = False  # a landmark is marked as missing, or as visible
    flagged: bool = True  # every third field could be a visibility
    numbered: bool = True  # the last field could be a track id


class RowReader:
    """`files` has each image's label file, or None. `read` them all, then ask for the `result`."""

    def __init__(
        self, files: Sequence[str | None], ids: Collection[int], told: YoloRows | None
    ) -> None:
        self._files, self._ids, self._told = files, np.array(list(ids), float), told
        self._tallies: dict[int, _Tally] = {}
        self._parts: list[_Rows] = []

    def read(self, start: int, stop: int) -> None:
        texts = [read_text(file) if file else "" for file in self._files[start:stop]]
        line_counts = np.array([text.count("\n") + 1 for text in texts])
        fields = list(map(str.split, _COMMENT.sub("", "\n".join(texts)).split("\n")))
        if self._told == "boxes":
            fields = list(map(operator.itemgetter(slice(5)), fields))
        widths = np.fromiter(map(len, fields), np.int64, len(fields))
        used = np.flatnonzero(widths)
        owners = np.repeat(np.arange(len(texts)), line_counts)[used]
        lines, widths = used - (np.cumsum(line_counts) - line_counts)[owners] + 1, widths[used]

        def refuse(row: Any, problem: str) -> NoReturn:
            line = texts[owners[row]].split("\n")[lines[row] - 1]
            place = self._place(start + owners[row], lines[row])
            raise ValueError(f"{place}: {problem}; got {brief(line)}") from None

        try:
            numbers = np.fromiter(map(float, itertools.chain(*fields)), float, widths.sum())
        except ValueError:
            row = list(map(_are_numbers, filter(None, fields))).index(False)
            refuse(row, "a row must be numbers with spaces between them")
        firsts = np.cumsum(widths) - widths
        ids = numbers[firsts]
        low, high = (self._ids[0], self._ids[-1]) if len(self._ids) else (0, MOST_CLASSES - 1)
        is_class = np.isin(ids, self._ids) if len(self._ids) else np.clip(ids, 0, high) // 1 == ids
        if not is_class.all():
            problem = f"the class id must be a whole number from {low:.0f} to {high:.0f}"
            refuse(is_class.argmin(), f"{problem} that a class has")
        if (is_short := widths < 5).any():
            problem = "a row must be a class, then cx cy w h or x y pairs"
            refuse(is_short.argmax(), f"{problem}, not {widths[is_short.argmax()]} fields")
        values = numbers[firsts[:, None] + np.arange(1, 5)]
        boxes = _checked(values, corners_of(values, "cxcywh"))
        polygons = np.empty_like(boxes)
        for width in dict.fromkeys(widths[widths > 5].tolist()):
            rows = np.flatnonzero(widths == width)
            values = numbers[firsts[rows, None] + np.arange(1, width)]
            points = values[:, : (width - 1) // 2 * 2]
            pairs = points.reshape(len(rows), -1, 2)
            polygons[rows] = _checked(points, np.hstack([pairs.min(axis=1), pairs.max(axis=1)]))
            place = self._place(start + owners[rows[0]], lines[rows[0]])
            with np.errstate(invalid="ignore"):
                _count(self._tallies.setdefault(width - 5, _Tally(place)), values, boxes[rows])
        self._parts.append(_Rows(start + owners, lines, ids, widths - 5, boxes, polygons))

    def result(self) -> tuple[NumPyArray, NumPyArray, NumPyArray]:
        """Each row's image, its class id, and its corners as fractions of the image."""
        rows = _Rows(*map(np.concatenate, zip(*self._parts, strict=True)))
        of_polygons = [extra for extra in self._tallies if self._decide(extra) == "polygons"]
        corners = np.where(np.isin(rows.extras, of_polygons)[:, None], rows.polygons, rows.boxes)
        if (in_pixels := np.isinf(corners[:, 0])).any():
            row = in_pixels.argmax()
            raise ValueError(
                f"{self._place(rows.images[row], rows.lines[row])}: coordinates must be fractions "
                "of the image, not pixels"
                + f"; if only the first four are, {_SETTLE}"
                * (not np.isinf(rows.boxes[row, 0]))
            )
        return rows.images, rows.ids.astype(np.int64), corners

    def _place(self, image: int, line: int) -> str:
        return f"{self._files[image]}: line {line}"

    def _decide(self, extra: int) -> YoloRows:
        tally = self._tallies[extra]
        if extra == 1:
            if tally.numbered:
                return "boxes"
            raise ValueError(
                f"{tally.place}: the sixth field of these rows is no track id. If it can be passed "
                "over, as a confidence can and an angle cannot, pass yolo_rows (--yolo-rows) "
                "as 'boxes'"
            )
        if self._told:
            return self._told
        # Every object has as many landmarks as the next, and seldom as many vertices.
        lengths = sum(other > 1 for other in self._tallies)
        if tally.marked or (tally.flagged and extra % 2 and lengths == 1):
            return "boxes"
        if extra % 2 and not tally.numbered:
            raise ValueError(
                f"{tally.place}: {extra + 5} fields are no class and x y pairs. If they start with "
                "a box, pass yolo_rows (--yolo-rows) as 'boxes'"
            )
        if lengths == 1 and tally.fitting >= _DOUBTFUL_SHARE * tally.rows:
            raise ValueError(
                f"{tally.place}: rows of {extra + 5} fields could be boxes with landmarks, or "
                f"polygons; {_SETTLE}"
            )
        return "polygons"


def _are_numbers(fields: list[str]) -> bool:
    with contextlib.suppress(ValueError):
        return bool(list(map(float, fields)))
    return False


def _checked(values: NumPyArray, corners: NumPyArray) -> NumPyArray:
    if not np.abs(values).max(initial=0) < 2:
        corners[(np.abs(values) >= 2).any(axis=1)] = np.inf
        corners[~np.isfinite(values).all(axis=1)] = np.nan
    return corners


def _count(tally: _Tally, values: NumPyArray, boxes: NumPyArray) -> None:
    """Rows of one length, without their class ids."""
    rest = values[:, 4:]
    tally.rows += len(rest)
    tally.numbered &= bool((rest[:, -1] % 1 == 0).all())
    has_flags = np.isin(rest[:, 2::3], _FLAGS).all(axis=1) & (rest.shape[1] % 3 == 0)
    flagged = np.logical_and.accumulate(has_flags) & tally.flagged
    tally.flagged = bool(flagged[-1])
    tally.marked |= bool((rest[flagged, 2::3] == 2).any())
    for step, rows in ((3, flagged), (2, ~flagged)):
        ys = rest[rows, 1::step]
        xs = rest[rows, ::step][:, : ys.shape[1]]
        tally.marked |= bool(((xs == -1) & (ys == -1)).any())
        fits = _could_be_landmarks(boxes[rows], xs, ys) & ~_are_parallelograms(values[rows])
        tally.fitting += int(fits.sum())


def _are_parallelograms(values: NumPyArray) -> NumPyArray:
    """As an oriented box is, in fractions of any image."""
    if values.shape[1] not in (8, 9):
        return np.zeros(len(values), bool)
    skew = values[:, 0:2] + values[:, 4:6] - values[:, 2:4] - values[:, 6:8]
    return np.asarray((np.abs(skew) < 1e-3).all(axis=1))


def _could_be_landmarks(boxes: NumPyArray, xs: NumPyArray, ys: NumPyArray) -> NumPyArray:
    """Loosely: boxes cross the border a little, some points stray, and (0, 0) is a missing one."""
    x1, y1, x2, y2 = boxes.T[:, :, None]
    inside = ((x1 <= xs) & (xs <= x2) & (y1 <= ys) & (ys <= y2)) | (np.maximum(xs, ys) <= 0)
    is_in_image = (np.minimum(x1, y1) > -0.02) & (np.maximum(x2, y2) < 1.02)
    return np.asarray(is_in_image[:, 0] & (2 * inside.sum(axis=1) >= xs.shape[1]))


# YOLO: a text file for each image, with a class id and a box or a polygon on each line.

_FILES_AT_ONCE = 1024
# Other formats with a text file for each image, by one of their rows.
_LOOKALIKES = {
    "DOTA": re.compile(rb"(?m)^\W{0,3}([-\d.]+[ \t]+){8}[A-Za-z]\S*([ \t]+\d)?\s*$"),
    "KITTI": re.compile(rb"(?m)^\W{0,3}[A-Za-z]\w*([ \t]+[-\d.]+){14,15}\s*$"),
}


def read_yolo(path: Path, options: Options, progress: Progress) -> Annotations:
    try:
        return _read(path, options, progress)
    except ValueError:
        _refuse_lookalike(path)
        raise


def _refuse_lookalike(path: Path) -> None:
    with contextlib.suppress(OSError):
        is_text = path.suffix.lower() == ".txt" and not path.is_dir()
        for file in (
            [str(path)]
            if is_text
            else paths_in(path if path.is_dir() else path.parent, ".txt")[:20]
        ):
            with open(file, "rb") as text:
                start = text.read(4096)
            for name, row in _LOOKALIKES.items():
                if row.search(start):
                    raise ValueError(
                        f"{file}: these are {name}'s rows, which fastprior does not read; "
                        "convert the labels to YOLO, COCO or Pascal VOC"
                    ) from None


def _read(path: Path, options: Options, progress: Progress) -> Annotations:
    entries, config = layout(path)
    if not any(entry.labels for entry in entries):
        raise ValueError(f"{path}: it holds no COCO, Pascal VOC or YOLO annotations")
    names, is_reordered = _names_by_id(config, options)
    files = [entry.labels for entry in entries]
    reader = RowReader(files, names, options.yolo_rows or ("boxes" if config.keypoints else None))
    found = []
    for first in range(0, len(entries), _FILES_AT_ONCE):
        progress(first, len(entries))
        reader.read(first, first + _FILES_AT_ONCE)
        found += [header_size(entry.image) for entry in entries[first : first + _FILES_AT_ONCE]]
    images, ids, fractions = reader.result()
    counts = np.bincount(images, minlength=len(entries)).astype(np.int64)
    size = options.image_size
    if None in found and size is None:
        if options.may_assume_size:
            size = assume_size(found.count(None), path)
        elif lacking := [files[i] for i in np.flatnonzero(counts) if found[i] is None]:
            raise ValueError(
                f"{lacking[0]}: no readable image gives its size; pass image_size (--source-size)"
            )
    sizes = np.array([own or size or UNKNOWN_SIZE for own in found], np.int64)
    names = names or {key: str(key) for key in range(ids.max(initial=-1) + 1)}
    class_names, labels = tuple(names.values()), np.searchsorted(list(names), ids) + 1
    if is_reordered and options.class_names:
        given = {name: label for label, name in enumerate(options.class_names.values(), 1)}
        reordered = np.array([given.get(name, 0) for name in class_names], np.int64)[labels - 1]
        if not reordered.all():
            file, name = files[images[reordered.argmin()]], names[ids[reordered.argmin()]]
            raise ValueError(f"{file}: class {name!r} is not in class_names")
        class_names, labels = tuple(given), reordered
    image_ids, image_names = _identities(entries)
    return unchecked(
        boxes=fractions * sides_for(sizes, counts),
        labels=labels.astype(np.int64),
        counts=counts,
        image_ids=image_ids,
        image_sizes=sizes,
        class_names=class_names,
        skipped={},
        image_names=image_names,
    )


def _identities(entries: list[Entry]) -> tuple[NumPyArray, tuple[str, ...]]:
    """The label files' and the images' paths, each from the folder that all of them lie in."""
    above = [Path(*parts) for parts in {entry.key[:-1] for entry in entries}]
    common = len(Path(os.path.commonpath(above)).parts)
    keys = ["/".join(entry.key[common:]) for entry in entries]
    folders = folders_of(entry.image for entry in entries)
    start = len(os.path.join(os.path.commonpath(list(folders)), "")) if folders else 0
    names = [
        entry.image[start:].replace(os.sep, "/") if entry.image else key
        for entry, key in zip(entries, keys, strict=True)
    ]
    return np.array(keys, str), tuple(names)


def _names_by_id(config: Config, options: Options) -> tuple[ClassNames, bool]:
    """And whether the given names reorder them, as they do if they share any with the set's own."""
    own, given = config.names or (), tuple((options.class_names or {}).values())
    related = {name.casefold() for name in own} & {name.casefold() for name in given}
    if own and (related or not given):
        if not config.doubt:
            return dict(zip(config.ids or range(len(own)), own, strict=True)), bool(given)
        # Only the same names in the same order show that the given ones are meant as the ids'.
        if tuple(name for name in given if name in own) != own:
            raise ValueError(f"{config.doubt}, or pass class_names (--classes) in the ids' order")
    if options.names_doubt:
        raise ValueError(options.names_doubt)
    ids = list(options.class_names or ())
    if config.ids and ids == list(range(len(config.ids))):
        ids = list(config.ids)
    return dict(zip(ids, given, strict=True)), False

"""Pascal VOC: one XML file for each image."""

import codecs
import itertools
import math
import operator
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import XML, Element, ParseError, TreeBuilder
from xml.parsers import expat

import numpy as np

from .._core.types import NumPyArray
from .._util.kinds import Progress
from .annotations import UNKNOWN_SIZE, Annotations, unchecked
from .columns import Corners, cvat_angle, rotated_hull
from .folders import header_size, paths_in, read_bytes
from .options import Options

_DEEPEST = 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_DECLARED = re.compile(rb"<\?xml[^>]*encoding\s*=\s*[\"']([\w.-]+)")
_CAPITAL_IN_TAG = re.compile(r"</[^>A-Z]*[A-Z]")
_FILES_AT_ONCE = 64  # Their trees stay in the processor's cache.


class _Object(NamedTuple):
    name: str
    corners: Corners
    counts_pixels: bool = True  # or else the corners are places on the image, and need no shift
    angle: float = 0.0  # in radians, about its centre


class _Batch(NamedTuple):
    """Of some files. The first four are for each object with a box."""

    classes: list[str]
    corners: NumPyArray
    counts_pixels: NumPyArray
    angles: NumPyArray
    counts: NumPyArray
    sizes: NumPyArray
    names: list[str]
    boxless: int


def read_voc(path: Path, options: Options, progress: Progress) -> Annotations:
    files = paths_in(path, ".xml") if path.is_dir() else [str(path)]
    if not files:
        raise ValueError(f"{path}: it holds no .xml file")
    batches: list[_Batch] = []
    for first in range(0, len(files), _FILES_AT_ONCE):
        progress(first, len(files))
        batches += _batches(files[first : first + _FILES_AT_ONCE], options)
    classes = [name for batch in batches for name in batch.classes]
    arrays = zip(*(batch[1:6] for batch in batches), strict=True)
    boxes, counts_pixels, angles, counts, sizes = map(np.concatenate, arrays)
    images = np.repeat(np.arange(len(files)), counts)
    _check_sizes(files, boxes, images, counts, sizes)
    origins: Any = options.voc_origin
    if origins is None:
        origins = _origins(path, files, boxes[counts_pixels], images[counts_pixels])[images]
    # An invalid box stays as it is, so that nothing here mends it.
    is_shifted = counts_pixels & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    boxes[:, :2] -= (is_shifted * origins)[:, None]
    for row in np.flatnonzero(angles):
        boxes[row] = rotated_hull(tuple(boxes[row]), angles[row])
    class_names = tuple((options.class_names or {}).values() or sorted(set(classes)))
    labels = {name: label for label, name in enumerate(class_names, 1)}
    start = len(os.path.join(path, ""))
    keys = [file[start:].rpartition(".")[0].replace(os.sep, "/") for file in files]
    return unchecked(
        boxes=boxes,
        labels=np.fromiter(map(labels.__getitem__, classes), np.int64, len(classes)),
        counts=counts,
        image_ids=np.array(keys if path.is_dir() else [path.stem], str),
        image_sizes=sizes,
        class_names=class_names,
        skipped={"no_box": sum(batch.boxless for batch in batches)},
        image_names=tuple(name for batch in batches for name in batch.names),
    )


def _batches(files: list[str], options: Options) -> Iterator[_Batch]:
    """Files of plain boxes are read together. Others are read one by one, with their lines."""
    try:
        roots = [_plain_tree(_content(file)) for file in files]
        objects = [list(root.iter("object")) for root in roots]
        classes, corners = _plain_boxes(list(itertools.chain(*objects)), options)
        plain = np.ones(len(classes), bool), np.zeros(len(classes))
        counts = np.array(list(map(len, objects)), np.int64)
        yield _Batch(classes, corners, *plain, counts, *_images(roots, files, options), 0)
    except (ParseError, TypeError, ValueError):
        yield from (_any_file(file, options) for file in files)


def _plain_tree(content: str | bytes) -> Element:
    if (
        isinstance(content, bytes)
        or "<!ENTITY" in content
        or "xmlns" in content
        or _CAPITAL_IN_TAG.search(content)
    ):
        raise ValueError
    if (root := XML(content.lstrip())).tag != "annotation":
        raise ValueError
    return root


def _plain_boxes(objects: list[Element], options: Options) -> tuple[list[str], NumPyArray]:
    """Each object must have a known name, one box with one of each corner, and no rotation."""

    def only(parents: list[Element], tag: str) -> list[Element]:
        found = list(map(operator.methodcaller("findall", tag), parents))
        if set(map(len, found)) - {1}:
            raise ValueError
        return list(itertools.chain.from_iterable(found))

    text, boxes = operator.attrgetter("text"), only(objects, "bndbox")
    classes = list(map(str.strip, map(text, only(objects, "name"))))
    unknown = set(classes) - set(options.class_names.values()) if options.class_names else ()
    attributes = itertools.chain(*map(operator.methodcaller("findall", "attributes"), objects))
    if unknown or "" in classes or any(map(_rotation, attributes)):
        raise ValueError
    corners = [list(map(float, map(text, only(boxes, tag)))) for tag in _CORNERS]
    return classes, np.column_stack(corners)


def _any_file(file: str, options: Options) -> _Batch:
    try:
        root = _parse(_content(file))
        objects = [_object(element, options) for element in root.iter("object")]
        images = _images([root], [file], options)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    found = list(filter(None, objects))
    return _Batch(
        [thing.name for thing in found],
        np.array([thing.corners for thing in found], float).reshape(-1, 4),
        np.array([thing.counts_pixels for thing in found], bool),
        np.array([thing.angle for thing in found], float),
        np.array([len(found)], np.int64),
        *images,
        len(objects) - len(found),
    )


def _images(
    roots: list[Element], files: list[str], options: Options
) -> tuple[NumPyArray, list[str]]:
    """Their sizes and names."""
    sizes, names = [], []
    for root, file in zip(roots, files, strict=True):
        names.append(_text(root, "filename") or Path(file).stem)
        sizes.append(_size(root, file, names[-1]) or options.image_size or UNKNOWN_SIZE)
    return np.array(sizes, np.int64), names


def _check_sizes(
    files: list[str], boxes: NumPyArray, images: NumPyArray, counts: NumPyArray, sizes: NumPyArray
) -> None:
    if (is_unknown := (counts > 0) & (sizes[:, 0] == 0)).any():
        raise ValueError(
            f"{files[is_unknown.argmax()]}: it gives no image size and its image was not found; "
            "pass image_size (--source-size)"
        )
    rows = np.flatnonzero(boxes[:, 2] <= 1)
    low, high = boxes[rows, :2], boxes[rows, 2:]
    is_inside = ((low >= 0) & (low < high) & (high <= 1)).all(axis=1)
    rows = rows[is_inside & ((low != 0) | (high != 1)).any(axis=1)]
    are_fractions = np.bincount(images[rows], minlength=len(files)) == counts
    if (wrong := are_fractions & (counts > 0) & (sizes > 2).all(axis=1)).any():
        raise ValueError(
            f"{files[wrong.argmax()]}: its boxes are fractions of the image; write them in pixels"
        )


def _origins(path: Path, files: list[str], boxes: NumPyArray, images: NumPyArray) -> NumPyArray:
    """VOC counts pixels from 1, but many tools count from 0.

    Boxes that touch the top or the left border show which: they pile up at 0, or at 1.
    """
    low = boxes[:, :2]
    at_zero, at_one = (
        np.bincount(images[touches[:, 0] | touches[:, 1]], minlength=len(files)) > 0
        for touches in ((low >= 0) & (low < 1), low == 1)
    )
    if at_zero.any() and at_zero.sum() >= (at_one & ~at_zero).sum():
        return np.zeros(len(files), np.int64)
    if at_zero.any():
        warnings.warn(
            f"{path}: files with a corner at 0 ({at_zero.sum():,}, such as "
            f"{Path(files[at_zero.argmax()]).name}) were read as counting pixels from 0, and the "
            "rest from 1; voc_origin (--voc-origin) sets one for all",
            stacklevel=5,
        )
    return (~at_zero).astype(np.int64)


def _content(file: str) -> str | bytes:
    """As text, since expat reads no encoding such as GB2312. UTF-16 is left to it."""
    content = read_bytes(file).removeprefix(codecs.BOM_UTF8)
    declared = _DECLARED.match(content.lstrip())
    encoding = declared[1].decode() if declared else "utf-8"
    try:
        return content if b"\0" in content else content.decode(encoding)
    except LookupError as error:
        raise ValueError(f"{error}; save it as UTF-8") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(
            f"line {line}: not valid XML: not {encoding} text; save it as UTF-8"
        ) from None


def _parse(content: Any) -> Element:
    """The tree, with tags in lower case and each element's line as an attribute."""
    document = content.lstrip()
    blank = content[: len(content) - len(document)]
    blank_lines = blank.count("\n" if isinstance(blank, str) else b"\n")
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def refuse(cause: str) -> NoReturn:
        raise ValueError(f"line {parser.CurrentLineNumber + blank_lines}: {cause}")

    def start(tag: str, attributes: Any) -> None:
        nonlocal depth
        depth += 1
        if depth > _DEEPEST:
            refuse(f"elements are nested more than {_DEEPEST} deep")
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber + blank_lines)})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.lower())

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = lambda *declaration: refuse("XML entities are not allowed")
    try:
        parser.Parse(document, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise ValueError(f"line {error.lineno + blank_lines}: not valid XML: {cause}") from None
    root = builder.close()
    if root.tag != "annotation":
        hint = " (CVAT's own format: export as PASCAL VOC, COCO or YOLO)" * (
            root.tag == "annotations"
        )
        raise ValueError(f"not Pascal VOC: the root is <{root.tag}>, not <annotation>{hint}")
    return root


def _text(parent: Element, tag: str) -> str:
    return (parent.findtext(tag) or "").strip()


def _number(element: Element) -> float:
    try:
        return float(element.text or "")
    except ValueError:
        raise ValueError(
            f"line {element.get('line')}: <{element.tag}> must be a number; "
            f"got {brief(element.text)}"
        ) from None


def _field(parent: Element, tag: str) -> float:
    found = parent.findall(tag)
    if len(found) != 1:
        raise ValueError(
            f"line {parent.get('line')}: <{parent.tag}> has {len(found)} <{tag}>, not 1"
        )
    return _number(found[0])


def _object(element: Element, options: Options) -> _Object | None:
    """Only direct children count: a <part> has a box of its own."""
    name, boxes, where = (
        _text(element, "name"),
        element.findall("bndbox"),
        f"line {element.get('line')}",
    )
    if not name:
        raise ValueError(f"{where}: the object has no <name>")
    if options.class_names is not None and name not in options.class_names.values():
        raise ValueError(f"{where}: class {name!r} is not in class_names")
    if len(boxes) > 1:
        raise ValueError(f"{where}: the object has {len(boxes)} <bndbox>")
    if boxes:
        x1, y1, x2, y2 = (_field(boxes[0], tag) for tag in _CORNERS)
        angle = sum(map(_rotation, element.findall("attributes")))
        return _Object(name, (x1, y1, x2, y2), angle=angle)
    if (rotated := element.find("robndbox")) is not None:
        x, y, width, height, angle = (_field(rotated, tag) for tag in _ROTATED)
        if abs(angle) > math.tau + 1e-3:
            raise ValueError(f"{where}: <angle> must be in radians; got {angle:g}")
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return _Object(name, corners, False, angle)
    points = element.findall("polygon//*") or element.findall("rotated_bndbox/*")
    xs, ys = ([_number(p) for p in points if p.tag.rstrip("0123456789") == axis] for axis in "xy")
    return _Object(name, (min(xs), min(ys), max(xs), max(ys))) if xs and ys else None


def _rotation(attributes: Element) -> float:
    """CVAT's."""
    own = [each for each in attributes.findall("attribute") if _text(each, "name") == "rotation"]
    return sum(cvat_angle(_text(each, "value")) for each in own)


def _size(root: Element, file: str, name: str) -> tuple[int, int] | None:
    size = root.find("size")
    if size is not None and _text(size, "height") and _text(size, "width"):
        sides = _field(size, "height"), _field(size, "width")
        if all(0 < side < 2**31 and side.is_integer() for side in sides):
            return int(sides[0]), int(sides[1])
        if all(sides):  # labelImg writes zeros when it cannot read the image.
            raise ValueError(
                f"line {size.get('line')}: <size> must be whole, positive and below 2**31; "
                f"got {sides}"
            )
    for folder in (Path(file).parent, Path(file).parent.parent / "JPEGImages"):
        if found := header_size(folder / Path(name).name):
            return found
    return None

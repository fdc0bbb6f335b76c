"""Pascal VOC: one XML file for each image."""

import codecs
import math
import warnings
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from .._util import checks
from .annotations import UNKNOWN_SIZE, Annotations, Image, Options, from_images
from .folders import files_in, header_size
from .rotation import Corners, cvat_angle, rotated_hull

_DEEPEST = 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")


class _Object(NamedTuple):
    name: str
    corners: Corners
    counts_pixels: bool = True  # or else the corners are places on the image, and need no shift
    angle: float = 0.0  # in radians, about its centre


def read_voc(path: Path, options: Options) -> Annotations:
    folder = path if path.is_dir() else path.parent
    files = [f for f in files_in(path) if f.suffix.lower() == ".xml"] if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path}: it holds no .xml file")
    images, boxless = [], 0
    by_origin: dict[int, list[Path]] = {0: [], 1: []}
    for file in files:
        try:
            root = _parse(file)
            objects = [_object(element, options) for element in root.iter("object")]
            name = _text(root, "filename") or file.stem
            found = [thing for thing in objects if thing]
            size = _size(root, file, name) or options.image_size
            if found and not size:
                raise ValueError(
                    "it gives no image size and its image was not found; "
                    "pass image_size (--source-size)"
                )
            if found and size and min(size) > 2 and all(map(_is_in_fractions, found)):
                raise ValueError("its boxes are fractions of the image; write them in pixels")
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        origin = _origin(found) if options.voc_origin is None else options.voc_origin
        by_origin[origin] += [file] * any(thing.counts_pixels for thing in found)
        rows = [(thing.name, *_bounding_box(thing, origin)) for thing in found]
        boxless += len(objects) - len(rows)
        key = file.relative_to(folder).with_suffix("").as_posix()
        images.append(Image(key, name, size or UNKNOWN_SIZE, rows))
    if by_origin[0] and by_origin[1]:
        warnings.warn(
            f"{path}: files with a corner at 0 ({len(by_origin[0]):,}, such as "
            f"{by_origin[0][0].name}) were read as counting pixels from 0, and the rest from 1; "
            "voc_origin (--voc-origin) sets one for all",
            stacklevel=4,
        )
    names = options.class_names or tuple(sorted({row[0] for image in images for row in image.rows}))
    labels = {name: label for label, name in enumerate(names, 1)}
    return from_images(images, labels, names, {"no_box": boxless})


def _is_in_fractions(thing: _Object) -> bool:
    x1, y1, x2, y2 = thing.corners
    return 0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 and any(side % 1 for side in thing.corners)


def _parse(file: Path) -> Element:
    """The tree, with tags in lower case and each element's line as an attribute."""
    content = file.read_bytes().removeprefix(codecs.BOM_UTF8)
    document = content.lstrip()
    blank_lines = content[: len(content) - len(document)].count(b"\n")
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
    except LookupError as error:
        raise ValueError(f"{error}; save it as UTF-8") from None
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
    if options.class_names is not None and name not in options.class_names:
        raise ValueError(f"{where}: class {name!r} is not in class_names")
    if len(boxes) > 1:
        raise ValueError(f"{where}: the object has {len(boxes)} <bndbox>")
    if boxes:
        x1, y1, x2, y2 = (_field(boxes[0], tag) for tag in _CORNERS)
        attributes = element.findall("attributes/attribute")  # CVAT's
        turns = [_text(each, "value") for each in attributes if _text(each, "name") == "rotation"]
        return _Object(name, (x1, y1, x2, y2), angle=sum(map(cvat_angle, turns)))
    if (rotated := element.find("robndbox")) is not None:
        x, y, width, height, angle = (_field(rotated, tag) for tag in _ROTATED)
        if abs(angle) > math.tau + 1e-3:
            raise ValueError(f"{where}: <angle> must be in radians; got {angle:g}")
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return _Object(name, corners, False, angle)
    points = element.findall("polygon//*") or element.findall("rotated_bndbox/*")
    xs, ys = ([_number(p) for p in points if p.tag.rstrip("0123456789") == axis] for axis in "xy")
    return _Object(name, (min(xs), min(ys), max(xs), max(ys))) if xs and ys else None


def _origin(objects: list[_Object]) -> int:
    """VOC counts pixels from 1, but many tools count from 0."""
    corners = (low for thing in objects if thing.counts_pixels for low in thing.corners[:2])
    return 0 if any(0 <= low < 1 for low in corners) else 1


def _bounding_box(thing: _Object, origin: int) -> Corners:
    x1, y1, x2, y2 = thing.corners
    # An invalid box stays as it is, so that nothing here mends it.
    if thing.counts_pixels and x2 > x1 and y2 > y1:
        x1, y1 = x1 - origin, y1 - origin
    return rotated_hull((x1, y1, x2, y2), thing.angle)


def _size(root: Element, file: Path, name: str) -> tuple[int, int] | None:
    size = root.find("size")
    if size is not None and _text(size, "height") and _text(size, "width"):
        sides = _field(size, "height"), _field(size, "width")
        if all(sides):  # labelImg writes zeros when it cannot read the image.
            return checks.size(f"line {size.get('line')}: <size>", sides)
    for folder in (file.parent, file.parent.parent / "JPEGImages"):
        if found := header_size(folder / Path(name).name):
            return found
    return None

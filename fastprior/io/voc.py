"""Pascal VOC: one XML file for each image."""

import codecs
from pathlib import Path
from reprlib import repr as brief
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from .._inputs import checks
from .annotations import Annotations, Image, Options, from_images
from .folders import files_in, header_size

_DEEPEST = 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(path: Path, options: Options) -> Annotations:
    folder = path if path.is_dir() else path.parent
    files = [f for f in files_in(path) if f.suffix.lower() == ".xml"] if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path}: it holds no .xml file")
    images, boxless = [], 0
    for file in files:
        try:
            root = _parse(file)
            objects = [_object(element, options) for element in root.iter("object")]
            name = _text(root, "filename") or file.stem
            size = _size(root, file, name, options)
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        rows = [row for row in objects if row]
        boxless += len(objects) - len(rows)
        images.append(Image(file.relative_to(folder).with_suffix("").as_posix(), name, size, rows))
    names = options.class_names or tuple(sorted({row[0] for image in images for row in image.rows}))
    labels = {name: label for label, name in enumerate(names, 1)}
    return from_images(images, labels, names, {"no_box": boxless})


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


def _object(element: Element, options: Options) -> tuple[Any, ...] | None:
    """The class and the corners. Only direct children count: a <part> has a box of its own."""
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
    else:
        points = element.findall("polygon//*")
        xs, ys = (
            [_number(p) for p in points if p.tag.rstrip("0123456789") == axis] for axis in "xy"
        )
        if not (xs and ys):
            return None
        x1, y1, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    # Corners are 1-based. An invalid box stays as it is, so that the shift does not mend it.
    shift = 1 if x2 > x1 and y2 > y1 else 0
    return name, x1 - shift, y1 - shift, x2, y2


def _size(root: Element, file: Path, name: str, options: Options) -> tuple[int, int]:
    size = root.find("size")
    if size is not None and _text(size, "height") and _text(size, "width"):
        sides = _field(size, "height"), _field(size, "width")
        if all(sides):  # labelImg writes zeros when it cannot read the image.
            return checks.size(f"line {size.get('line')}: <size>", sides)
    for folder in (file.parent, file.parent.parent / "JPEGImages"):
        if found := header_size(folder / Path(name).name):
            return found
    if options.image_size is None:
        raise ValueError(
            "it gives no image size and its image was not found; pass image_size (--source-size)"
        )
    return options.image_size

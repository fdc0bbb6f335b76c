"""Which of a table's columns hold the boxes, the classes and the images.

A struct's fields count as columns, so `objects.bbox` is found as `bbox` is.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._util.arrow import is_list, pyarrow
from .options import Options

# Our names, each with others that it goes by, in the order of preference. Letter case, spaces and
# underscores do not count.
_NAMES = {
    "image_id": "",
    "file_name": "image_name image_path image_file file path image",
    "width": "image_width img_width",
    "height": "image_height img_height",
    "objects": "annotations",
    "category": "class label class_name category_name label_name category_id class_id label_id "
    "categories classes labels name",
    "iscrowd": "is_group_of",
    "bbox": "bboxes boxes box",
    "xmin": "x1 left",
    "ymin": "y1 top",
    "xmax": "x2 right",
    "ymax": "y2 bottom",
    "cx": "x_center center_x xc",
    "cy": "y_center center_y yc",
    "x": "bbox_x",
    "y": "bbox_y",
    "w": "bbox_width box_width bbox_w width",
    "h": "bbox_height box_height bbox_h height",
}
# The columns that make a box, and the format that their names settle.
_BOXES: dict[tuple[str, ...], str | None] = {
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("bbox",): None,
    ("cx", "cy", "w", "h"): "cxcywh",
    ("xmin", "ymin", "w", "h"): "xywh",
    ("x", "y", "w", "h"): None,
}
OF_IMAGES = ("image_id", "file_name", "width", "height")
_PICTURES = ("bytes",)  # Hugging Face keeps a picture as a struct of `bytes` and `path`.

Path = tuple[str, ...]  # a column's name, then those of the fields within it


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _spellings(ours: str) -> list[str]:
    return list(map(simplified, [ours, *_NAMES[ours].split()]))


_KNOWN = {spelling for ours in _NAMES for spelling in _spellings(ours)}


def may_be_needed(name: str, options: Options) -> bool:
    """Of a column of the table itself."""
    mapped = map(str, (options.columns or {}).values())
    spellings = {simplified(part) for theirs in mapped for part in (theirs, theirs.split(".")[0])}
    return simplified(name) in _KNOWN | spellings


def _leaves(fields: Iterable[Any], above: Path = ()) -> dict[Path, Any]:
    """The type of each column and field that is no struct, less its lists."""
    found: dict[Path, Any] = {}
    for field in fields:
        kind = getattr(field.type, "storage_type", field.type)
        while is_list(kind):
            kind = kind.value_type
        path = (*above, field.name)
        found |= _leaves(kind, path) if pyarrow().types.is_struct(kind) else {path: kind}
    return found


class Layout(NamedTuple):
    paths: dict[str, Path]  # by our names
    box: tuple[str, ...]  # our names for the columns that make a box


def layout_of(paths: Sequence[Path], options: Options, others: Sequence[str] = ()) -> Layout:
    """Which columns are read. `others` are the table's further ones, for a message."""
    listed = ", ".join([*map(".".join, paths), *others][:30]) or "none"
    mapped = _mapping(options.columns or {})
    containers = [simplified(mapped["objects"])] if "objects" in mapped else _spellings("objects")
    containers += [*_spellings("bbox"), *(simplified(name) for name in mapped.values())]

    claimed = set(map(simplified, mapped.values()))

    def find(ours: str, taken: Iterable[Path] = ()) -> Path | None:
        usual = [spelling for spelling in _spellings(ours) if spelling not in claimed]
        for spelling in [simplified(mapped[ours])] if ours in mapped else usual:
            found = [
                path
                for path in paths
                if spelling in (simplified(path[-1]), simplified("".join(path)))
                and (ours in mapped or all(simplified(part) in containers for part in path[:-1]))
                and (ours in mapped or ours not in OF_IMAGES or len(path) == 1)
                and path not in taken
            ]
            found = [path for path in found if len(path) == max(map(len, found))]
            if len(found) > 1:
                raise ValueError(f"two columns could be {ours}: {', '.join(map('.'.join, found))}")
            if found:
                return found[0]
        return None

    for ours, theirs in mapped.items():
        if not any(
            simplified(theirs) in (*map(simplified, path), simplified("".join(path)))
            for path in paths
        ):
            raise ValueError(f"columns names {theirs!r} for {ours}, but the table has {listed}")
    boxes = sorted(_BOXES, key=lambda names: -len(mapped.keys() & names))
    if find("xmax") or find("ymax"):  # Then `width` is the image's, though a corner be missing.
        boxes = [names for names in boxes if "w" not in names or "w" in mapped]
    box = next((names for names in boxes if all(map(find, names))), None)
    if box is None:
        raise ValueError(
            "no columns make a box: it takes bbox, or xmin, ymin, xmax and ymax, or x, y, w and h. "
            f"The table has {listed}; pass columns (--columns) to say which they are"
        )
    signs = {"x3", "y3"} if "xmax" in box else {"angle", "theta", "rotation"}
    turning = signs & {simplified(name) for name in (*others, *(path[-1] for path in paths))}
    if turning and not mapped.keys() & box:
        raise ValueError(
            f"its column {min(turning)} suggests rotated boxes, which a table may not have. "
            "Use box_convert on them; or to pass it over, name the box's columns (--columns)"
        )
    found = {ours: find(ours) for ours in box}
    # An image's `label` is not its objects': their classes lie beside their boxes, if any do.
    is_nested = len(found[box[0]] or ()) > 1
    shallow = [path for path in paths if is_nested and len(path) == 1]
    found["category"] = find("category", shallow) or find("category")
    taken = list(filter(None, found.values()))
    found |= {ours: find(ours, taken) for ours in (*OF_IMAGES, "iscrowd")}
    if not found["category"] and len(options.class_names or ()) != 1:
        raise ValueError(
            "no column has the classes: it takes category, class or label. "
            f"The table has {listed}; pass columns (--columns) to say which is category, "
            "or for a single class, class_names (--classes)"
        )
    return Layout({ours: path for ours, path in found.items() if path}, box)


def _mapping(columns: Mapping[str, str]) -> dict[str, str]:
    mapped = {}
    for name, theirs in columns.items():
        ours = next((ours for ours in _NAMES if simplified(str(name)) in _spellings(ours)), None)
        if ours is None or not isinstance(theirs, str):
            raise ValueError(
                f"columns must map our names ({', '.join(_NAMES)}) to the table's; "
                f"got {name!r}: {theirs!r}"
            )
        mapped[ours] = theirs
    return mapped


def readable(schema: Any) -> list[Path]:
    """Its columns and fields, less the pictures."""
    paths = _leaves(schema)
    pictures = {path[:-1] for path in paths if path[-1] in _PICTURES and path[:-1]}
    pictures |= {path for path, kind in paths.items() if "binary" in str(kind)}
    return [path for path in paths if not {path, path[:-1]} & pictures]


def meaning_of(layout: Layout, options: Options, notes: Mapping[str, Any]) -> tuple[str, str]:
    """The boxes' format and units."""
    names = ", ".join(".".join(layout.paths[ours]) for ours in layout.box)
    is_mapped = bool(_mapping(options.columns or {}).keys() & layout.box)
    settled = _BOXES[layout.box]
    if settled and options.box_format not in (None, settled) and not is_mapped:
        raise ValueError(
            f"the columns {names} are {settled}, but box_format is {options.box_format}"
        )
    box_format = options.box_format or settled or notes.get("box_format")
    if box_format is None:
        raise ValueError(
            f"{names} may be in any format; pass box_format (--box-format) as xyxy for two "
            "corners, xywh for the top left corner and the sides, as in COCO, or cxcywh for the "
            "centre and the sides"
        )
    spelled = {ours: simplified(path[-1]) for ours, path in layout.paths.items()}
    is_open_images = (spelled.get("image_id"), spelled.get("category")) == ("imageid", "labelname")
    usual = "fractions" if is_open_images and "width" not in spelled else "pixels"
    return box_format, options.units or notes.get("units", usual)

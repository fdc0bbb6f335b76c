"""Reads annotations of any supported format."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from .._util import checks
from .._util.kinds import FilePath, Size
from .annotations import Annotations, Crowd, Options, YoloRows, without_invalid_boxes
from .coco import read_coco
from .folders import files_in
from .voc import read_voc
from .yolo import read_yolo
from .yolo_layout import starts_with_a_row

AnnotationFormat: TypeAlias = Literal["coco", "voc", "yolo"]
READERS = {"coco": read_coco, "voc": read_voc, "yolo": read_yolo}
_SUFFIXES = {
    ".json": "coco",
    ".xml": "voc",
    **dict.fromkeys((".txt", ".yaml", ".yml", ".data"), "yolo"),
}


def read_annotations(
    path: FilePath,
    *,
    format: AnnotationFormat | None = None,
    image_size: Size | None = None,
    class_names: Iterable[str] | None = None,
    yolo_rows: YoloRows | None = None,
    voc_origin: Literal[0, 1] | None = None,
    crowd: Crowd | None = None,
) -> Annotations:
    """A data set's boxes. A malformed file is a ValueError that names it and the place.

    Args:
        path: COCO JSON, Pascal VOC (a file or a folder) or YOLO (a folder, a yaml file or
            darknet's .data file).
        format: Needed only where the files leave a doubt.
        image_size: (height, width) of the images for which none is to be found.
        class_names: The order of the labels. By default they follow the file's class ids.
        yolo_rows: Whether long YOLO rows are "boxes", followed by landmarks or other fields, or
            "polygons". Needed only where the rows leave a doubt.
        voc_origin: The number of a VOC image's first pixel. By default 1, but 0 in a file that
            has a corner at 0.
        crowd: Whether to "skip" or "keep" COCO annotations with `iscrowd`. They are skipped, but
            you must choose where they may be ordinary masks, as in CVAT's exports.

    Returns:
        The boxes in pixels. Crowd regions and invalid boxes are left out and counted in
        `skipped`; images without boxes stay.

    >>> data = read_annotations("instances.json")
    >>> data.counts.tolist(), data.class_names
    ([2, 0, 1], ('cat', 'dog'))
    """
    size = None if image_size is None else checks.size("image_size", image_size)
    names = None if class_names is None else checked_class_names(class_names)
    options = with_choices(Options(size, names), yolo_rows, voc_origin, crowd)
    return read(Path(path), format, options)


def with_choices(
    options: Options, yolo_rows: str | None, voc_origin: int | None, crowd: str | None
) -> Options:
    """Add what settles an ambiguous file."""
    if voc_origin not in (None, 0, 1):
        raise ValueError(f"voc_origin must be 0 or 1; got {voc_origin!r}")
    rows = None if yolo_rows is None else checks.choice("yolo_rows", yolo_rows, get_args(YoloRows))
    crowds = None if crowd is None else checks.choice("crowd", crowd, get_args(Crowd))
    return options._replace(yolo_rows=rows, voc_origin=voc_origin, crowd=crowds)


def read(path: Path, format: str | None, options: Options) -> Annotations:
    path, format = identify(path, format)
    return without_invalid_boxes(READERS[format](path, options))


def identify(path: Path, format: str | None) -> tuple[Path, str]:
    """The format, and for a folder that holds one COCO file, that file."""
    if format is not None:
        checks.choice("format", format, READERS)
    path.stat()
    if not path.is_dir():
        return path, format or _SUFFIXES.get(path.suffix.lower()) or _sniff(path)
    found = defaultdict(list)
    for file in files_in(path) if format in (None, "coco") else ():
        found[file.suffix.lower()].append(file)
    if format is None:
        # VOC's own lists have rows such as "2011_003279 1 -1".
        texts = [file for file in found[".txt"] if "imagesets" not in _folders(file, path)]
        has_labels = any(map(starts_with_a_row, texts))
        if has_labels and found[".xml"]:
            raise ValueError(f"{path}: it holds both VOC and YOLO files; pass format (--format)")
        format = "voc" if found[".xml"] else "coco" if found[".json"] and not has_labels else "yolo"
    if format != "coco":
        return path, format
    if len(found[".json"]) != 1:
        listed = ", ".join(str(file.relative_to(path)) for file in found[".json"][:5])
        raise ValueError(f"{path}: it holds {len(found['.json'])} JSON files; name one ({listed})")
    return found[".json"][0], format


def _folders(file: Path, top: Path) -> list[str]:
    return [part.lower() for part in file.parent.relative_to(top).parts]


def _sniff(path: Path) -> str:
    if not path.is_file():  # A pipe can be read only once.
        return "coco"
    with path.open("rb") as file:
        start = file.read(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
    if start not in (b"{", b"[", b"<"):
        raise ValueError(f"{path}: not COCO JSON, Pascal VOC XML or YOLO text (.txt, .yaml)")
    return "voc" if start == b"<" else "coco"


def checked_class_names(given: Iterable[str]) -> tuple[str, ...]:
    names = tuple(given) if checks.is_list(given) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"class_names must be a list of strings; got {given!r}")
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"class_names lists {name!r} twice")
        seen.add(name)
    return names

"""Reads annotations of any supported format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from .._util import checks
from .._util.kinds import BoxFormat, Crowd, FilePath, Progress, Size, Units
from .annotations import Annotations, without_invalid_boxes
from .coco import read_coco
from .folders import files_in, listing_once, paths_in
from .options import GivenNames, Options, YoloRows, checked_options
from .table_files import read_table_file
from .voc import read_voc
from .yolo import read_yolo
from .yolo_layout import starts_with_a_row

AnnotationFormat: TypeAlias = Literal["coco", "voc", "yolo", "parquet", "csv", "arrow"]
FORMATS = get_args(AnnotationFormat)
_READERS = {"coco": read_coco, "voc": read_voc, "yolo": read_yolo}
TABLE_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow"),
}
_SUFFIXES = {
    ".json": "coco",
    ".xml": "voc",
    **dict.fromkeys((".txt", ".yaml", ".yml", ".data"), "yolo"),
    **TABLE_SUFFIXES,
}
_FIRST_BYTES = {b"{": "coco", b"[": "coco", b"<": "voc", b"PAR1": "parquet", b"ARROW1": "arrow"}


def read_annotations(
    path: FilePath,
    *,
    format: AnnotationFormat | None = None,
    image_size: Size | None = None,
    class_names: GivenNames | None = None,
    yolo_rows: YoloRows | None = None,
    voc_origin: Literal[0, 1] | None = None,
    crowd: Crowd | None = None,
    box_format: BoxFormat | None = None,
    units: Units | None = None,
    columns: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Annotations:
    """A data set's boxes. A malformed file is a ValueError that names it and the place.

    Args:
        path: COCO JSON, Pascal VOC (a file or a folder), YOLO (a folder, a yaml file or
            darknet's .data file), or a table (Parquet, CSV or Arrow).
        format: Needed only where the files leave a doubt.
        image_size: (height, width) of the images for which none is to be found.
        class_names: The order of the labels. By default they follow the file's class ids.
        yolo_rows: Whether long YOLO rows are "boxes", followed by landmarks or other fields, or
            "polygons". Needed only where the rows leave a doubt.
        voc_origin: The number of a VOC image's first pixel. By default 1, but 0 where the
            boxes at the border have their corners at 0.
        crowd: Whether to "skip" or "keep" COCO annotations with `iscrowd`. They are skipped, but
            you must choose where they may be ordinary masks, as in CVAT's exports.
        box_format: Of a table, as in `Annotations.from_table`.
        units: Likewise.
        columns: Likewise.
        progress: It is called with the steps done and the steps in all.

    Returns:
        The boxes in pixels. Crowd regions and invalid boxes are left out and counted in
        `skipped`; images without boxes stay.

    >>> data = read_annotations("instances.json")
    >>> data.counts.tolist(), data.class_names
    ([2, 0, 1], ('cat', 'dog'))
    """
    settings = yolo_rows, voc_origin, crowd, box_format, units, columns
    return read(Path(path), format, checked_options(image_size, class_names, *settings), progress)


def read(
    path: Path, format: str | None, options: Options, progress: Progress | None = None
) -> Annotations:
    progress = progress or (lambda done, total: None)
    try:
        with listing_once():
            path, format = identify(path, format)
            if format not in _READERS:
                return read_table_file(path, format, options, progress)
            for name in ("box_format", "units", "columns"):
                if getattr(options, name) is not None:
                    raise ValueError(f"{path}: {name} is for tables, and this is {format.upper()}")
            return without_invalid_boxes(_READERS[format](path, options, progress))
    except MemoryError:
        pass  # Leaving the handler frees what was read.
    raise MemoryError(f"{path}: there is too little memory to read it; split it into several files")


def identify(path: Path, format: str | None) -> tuple[Path, str]:
    """The format, and for a folder that holds one COCO file or one table, that file."""
    if format is not None:
        checks.choice("format", format, FORMATS)
    path.stat()
    if not path.is_dir():
        return path, format or _SUFFIXES.get(path.suffix.lower()) or _sniff(path)
    if path.suffix.lower() == ".parquet" and format in (None, "parquet"):
        return path, "parquet"
    if format is None:
        has_xml, has_labels = bool(paths_in(path, ".xml")), _has_yolo_labels(path)
        if has_labels and has_xml:
            raise ValueError(f"{path}: it holds both VOC and YOLO files; pass format (--format)")
        format = "voc" if has_xml else "yolo" if has_labels else None
    if format in ("voc", "yolo"):
        return path, format
    jsons = paths_in(path, ".json") if format in (None, "coco") else []
    suffixes = [suffix for suffix, own in TABLE_SUFFIXES.items() if format in (None, own)]
    tables = paths_in(path, *suffixes)
    if format is None and not jsons and not tables:
        return path, "yolo"
    is_coco = format == "coco" or (format is None and (len(jsons) == 1 or not tables))
    files = list(map(Path, jsons if is_coco else tables))
    if len(files) != 1:
        listed = ", ".join(str(file.relative_to(path)) for file in files[:5])
        kind = "JSON files" if is_coco else "tables"
        raise ValueError(f"{path}: it holds {len(files)} {kind}; name one ({listed})")
    return files[0], _SUFFIXES[files[0].suffix.lower()]


def _has_yolo_labels(folder: Path) -> bool:
    return any(
        any(map(starts_with_a_row, files.ending(".txt").paths()))
        for files in files_in(folder)
        # VOC's own lists have rows such as "2011_003279 1 -1".
        if "imagesets" not in map(str.lower, files.folder.relative_to(folder).parts)
    )


def _sniff(path: Path) -> str:
    if not path.is_file():  # A pipe can be read only once.
        return "coco"
    with path.open("rb") as file:
        start = file.read(4096).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")
    for first, format in _FIRST_BYTES.items():
        if start.startswith(first):
            return format
    raise ValueError(
        f"{path}: not COCO JSON, Pascal VOC XML or YOLO text (.txt, .yaml), nor a table "
        "(.parquet, .csv, .arrow)"
    )

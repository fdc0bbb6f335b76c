"""YOLO: a text file for each image, with a class id and a box or a polygon on each line."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np

from .._core.types import NumPyArray
from .._util.kinds import Progress
from .annotations import UNKNOWN_SIZE, Annotations, unchecked
from .columns import sides_for
from .folders import header_size, paths_in
from .options import ClassNames, Options, assume_size
from .yolo_layout import Entry, folders_of, layout
from .yolo_names import Config
from .yolo_rows import RowReader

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

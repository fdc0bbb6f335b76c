"""Faults of the annotations themselves, which no choice of priors can mend."""

from pathlib import PurePath
from typing import TypedDict

import numpy as np

from .._core.types import NumPyArray
from ..io.annotations import Annotations

# In pixels. Rounding, and counting from 1, put sound boxes this far past the border.
_TOLERANCE = 1.0
_WEIGHTS = np.sqrt([2, 3, 5, 7])
_FILES_LISTED, _FILES_NAMED = 10, 3


class Flaw(TypedDict):
    boxes: int
    images: int
    files: list[str]


def outside(data: Annotations) -> Flaw:
    """Boxes that lie partly or wholly outside their image."""
    x1, y1, x2, y2 = data.boxes.T
    height, width = (np.repeat(side + _TOLERANCE, data.counts) for side in data.image_sizes.T)
    beyond = (x1 < -_TOLERANCE) | (y1 < -_TOLERANCE) | (x2 > width) | (y2 > height)
    return _flaw(data, _images(data)[beyond])


def duplicates(data: Annotations) -> Flaw:
    """Boxes with the corners of an earlier one in their image, whatever their classes."""
    # Sorting whole rows is slow, so only those with another's checksum are compared.
    images = _images(data)
    checksums = sum(map(np.multiply, data.boxes.T, _WEIGHTS), images.astype(float))
    ordered = np.sort(checksums)
    suspects = np.isin(checksums, ordered[1:][ordered[1:] == ordered[:-1]])
    table = np.column_stack([data.boxes[suspects], images[suspects]])
    table = table[np.lexsort(table.T)]
    return _flaw(data, table[1:][(table[1:] == table[:-1]).all(axis=1), 4].astype(np.int64))


def _images(data: Annotations) -> NumPyArray:
    return np.repeat(np.arange(len(data.counts)), data.counts)


def _flaw(data: Annotations, image_of_each_box: NumPyArray) -> Flaw:
    images = np.unique(image_of_each_box)
    files = [_file(data.image_names[i], str(data.image_ids[i])) for i in images[:_FILES_LISTED]]
    return {"boxes": len(image_of_each_box), "images": len(images), "files": files}


def _file(name: str, key: str) -> str:
    """With the id, where the name does not lead to it: for VOC and YOLO that is the label file."""
    return (
        name if PurePath(name).stem == PurePath(key).name or name == key else f"{name} (id {key})"
    )


def sentences(beyond: Flaw, repeated: Flaw) -> list[str]:
    kinds = (
        (
            beyond,
            "box lies partly or wholly outside its image",
            "boxes lie partly or wholly outside their image",
        ),
        (repeated, "box is a duplicate of another", "boxes are duplicates of others"),
    )
    return [
        f"{flaw['boxes']:,} {one if flaw['boxes'] == 1 else many}, in {_places(flaw)}."
        for flaw, one, many in kinds
        if flaw["boxes"]
    ]


def _places(flaw: Flaw) -> str:
    more = flaw["images"] - _FILES_NAMED
    return ", ".join(flaw["files"][:_FILES_NAMED]) + f" and {more:,} more" * (more > 0)

"""A data set's boxes, whatever file they came from."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from .._core.boxes.geometry import is_valid_box
from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import Resize
from ..postprocess.letterbox import placements
from ..priors.prior_set import PriorSet

YoloRows: TypeAlias = Literal["boxes", "polygons"]
Crowd: TypeAlias = Literal["skip", "keep"]
# Of an image without boxes whose size is nowhere to be found.
UNKNOWN_SIZE = (0, 0)


@dataclass(frozen=True, eq=False)
class Annotations:
    """The boxes of all images, concatenated in image order. `data[i]` is image i.

    Attributes:
        boxes: (N, 4) float64 x1, y1, x2, y2 in pixels.
        labels: (N,) int64 from 1 to K.
        counts: (B,) int64 boxes per image.
        image_ids: (B,). COCO's ids, as int64 if all are numbers; else relative paths without
            suffix.
        image_sizes: (B, 2) int64 height, width. Both are 0 if unknown, which only an image without
            boxes may be.
        class_names: Label k is class_names[k - 1].
        skipped: How many annotations were left out, by reason.
        image_names: Each image's file name, or its id.

    >>> data = read_annotations("instances.json")
    >>> len(data), data[0].boxes.shape
    (3, (2, 4))
    """

    boxes: NumPyArray
    labels: NumPyArray
    counts: NumPyArray
    image_ids: NumPyArray
    image_sizes: NumPyArray
    class_names: tuple[str, ...]
    skipped: dict[str, int]
    image_names: tuple[str, ...]

    @cached_property
    def offsets(self) -> NumPyArray:
        """(B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.counts)]).astype(np.int64)

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator["Annotations"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, image: int) -> "Annotations":
        """One image. `skipped` is a count of the whole, so it has none."""
        image = range(len(self))[operator.index(image)]
        one, rows = slice(image, image + 1), slice(*self.offsets[image : image + 2])
        per_image = ("counts", "image_ids", "image_sizes", "image_names")
        parts = {name: getattr(self, name)[one] for name in per_image}
        return replace(self, boxes=self.boxes[rows], labels=self.labels[rows], skipped={}, **parts)


class Options(NamedTuple):
    """What a reader is told."""

    image_size: tuple[int, int] | None
    class_names: tuple[str, ...] | None
    # For YOLO alone, whose boxes are fractions: stretched, any size gives the same targets.
    may_assume_size: bool = False
    yolo_rows: YoloRows | None = None
    voc_origin: int | None = None
    # Why `class_names` may not be in the order of a YOLO data set's ids.
    names_doubt: str | None = None
    crowd: Crowd | None = None


class Image(NamedTuple):
    id: str
    name: str
    size: tuple[int, int]
    rows: list[tuple[Any, ...]]  # the class, then x1, y1, x2, y2


def from_images(
    images: list[Image], labels: dict[Any, int], names: tuple[str, ...], skipped: dict[str, int]
) -> Annotations:
    rows = [row for image in images for row in image.rows]
    return Annotations(
        boxes=np.array([row[1:] for row in rows], np.float64).reshape(-1, 4),
        labels=np.array([labels[row[0]] for row in rows], np.int64),
        counts=np.array([len(image.rows) for image in images], np.int64),
        image_ids=np.array([image.id for image in images], str),
        image_sizes=np.array([image.size for image in images], np.int64),
        class_names=names,
        skipped=skipped,
        image_names=tuple(image.name for image in images),
    )


def without_invalid_boxes(data: Annotations) -> Annotations:
    """Leave out, and count, the boxes that an Assigner would refuse."""
    finite = np.isfinite(data.boxes).all(axis=1)
    flat = finite & (data.boxes[:, 2:] <= data.boxes[:, :2]).any(axis=1)
    valid = is_valid_box(tuple(data.boxes.T))
    reasons = {"not_finite": int((~valid & ~flat).sum()), "no_area": int(flat.sum())}
    images = np.repeat(np.arange(len(data.counts)), data.counts)
    return replace(
        data,
        boxes=data.boxes[valid],
        labels=data.labels[valid],
        counts=np.bincount(images[valid], minlength=len(data.counts)).astype(np.int64),
        skipped=dict(Counter(data.skipped) + Counter(reasons)),
    )


def stretched(data: Annotations, priors: PriorSet) -> Annotations:
    """The boxes in the priors' units and precision, each image stretched to the priors' image."""
    sizes = np.repeat(data.image_sizes, data.counts, axis=0)[:, [1, 0, 1, 0]]
    height, width = (1, 1) if priors.normalized else priors.image_size
    boxes = (data.boxes / sizes * [width, height, width, height]).astype(priors.boxes.dtype)
    # Rounding can flatten a very thin box.
    return without_invalid_boxes(replace(data, boxes=boxes))


def resized(data: Annotations, priors: PriorSet, resize: Resize) -> Annotations:
    """As `stretched`, or with each image scaled to fit and centred, as by a Letterbox."""
    if checks.choice("resize", resize, get_args(Resize)) == "stretch":
        return stretched(data, priors)
    placed = placements(np.maximum(data.image_sizes, 1), priors.image_size, "center")
    gains, paddings = (
        np.repeat(part[:, [1, 0, 1, 0]], data.counts, axis=0)
        for part in (placed.gains, placed.paddings)
    )
    height, width = priors.image_size if priors.normalized else (1, 1)
    boxes = (data.boxes * gains + paddings) / [width, height, width, height]
    return without_invalid_boxes(replace(data, boxes=boxes.astype(priors.boxes.dtype)))

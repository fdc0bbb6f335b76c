"""A data set's boxes, whatever they came from."""

import copy
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex, get_args

import numpy as np

from .._core.boxes import is_valid_or_flat_box
from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import ArrayLike, ArrowTable, BatchLike, BoxFormat, Crowd, Resize, Size, Units
from ..postprocess.letterbox import placements
from ..priors.prior_set import PriorSet
from . import tables
from .arrays import checked_fields, concatenated, host_array, positions
from .columns import (
    Classes,
    Columns,
    check_format,
    check_one_unit,
    corners_in_pixels,
    invalid_rows,
    labelled,
    sides_for,
)
from .options import ClassNames, GivenNames, checked_options

# Of an image without boxes whose size is nowhere to be found.
UNKNOWN_SIZE = (0, 0)
_BLOCK = 4096  # images whose boxes stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Annotations:
    """The boxes of all images, concatenated in image order.

    `data[i]` is image i, and `data[10:20]` or `data[indices]` are several. Make one with
    `read_annotations`, `from_arrays` or `from_table`. The constructor and `dataclasses.replace`
    convert nothing, and refuse fields that are not as below.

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

    def __post_init__(self) -> None:
        vars(self).update(checked_fields(**vars(self)))
        if len(self.labels) and not 1 <= self.labels.min() <= self.labels.max() <= len(
            self.class_names
        ):
            raise ValueError(
                f"labels must be from 1 to {len(self.class_names)}, where label k is "
                f"class_names[k - 1]; got {self.labels.min()} to {self.labels.max()}. "
                "Annotations.from_arrays takes ids from 0"
            )
        check_one_unit("boxes", self.boxes, self.counts, self.image_sizes, "pixels")
        if not (sound := is_valid_or_flat_box(tuple(self.boxes.T))).all():
            raise ValueError(
                f"boxes must be finite x1, y1, x2, y2, and row {sound.argmin()} is "
                f"{self.boxes[sound.argmin()].tolist()}. Annotations.from_arrays takes other "
                "formats, and leaves out a few bad boxes"
            )

    @classmethod
    def from_arrays(
        cls,
        boxes: BatchLike,
        labels: BatchLike | Sequence[str] | Sequence[Sequence[str]],
        counts: ArrayLike | None = None,
        *,
        image_sizes: Size | ArrayLike,
        box_format: BoxFormat,
        units: Units = "pixels",
        class_names: GivenNames | None = None,
        image_ids: ArrayLike | Sequence[str] | None = None,
    ) -> "Annotations":
        """Boxes from memory. Invalid ones are left out, and counted in `skipped`.

        Args:
            boxes: A list with an (N, 4) array for each image, or their concatenation with `counts`.
                One (N, 4) array without `counts` is one image.
            labels: Class names or ids, arranged like `boxes`. Id k is class_names[k]. The result's
                labels count from 1 all the same.
            counts: (B,) boxes per image.
            image_sizes: (B, 2) heights and widths, or one size for all images.
            box_format: "xyxy" is two corners, "xywh" the top left corner and the sides, and
                "cxcywh" the centre and the sides.
            units: "fractions" of the image's width and height, or "pixels".
            class_names: A list, or a dict of ids and names. By default names are sorted, and ids
                name themselves.
            image_ids: (B,) numbers or text. By default the images' positions.

        >>> data = Annotations.from_arrays(
        ...     [[[10, 20, 30, 40]], []], [["dog"], []], image_sizes=(480, 640), box_format="xywh"
        ... )
        >>> data.boxes.tolist(), data.labels.tolist(), data.class_names
        ([[10.0, 20.0, 40.0, 60.0]], [1], ('dog',))
        """
        rows, own_counts = concatenated("boxes", boxes, 2, counts)
        classes, label_counts = concatenated("labels", labels, 1, counts)
        if len(classes) != len(rows) or (
            len(rows) and not np.array_equal(own_counts, label_counts)
        ):
            raise ValueError("labels must have one class for each box, arranged like boxes")
        sizes, images = host_array("image_sizes", image_sizes), len(own_counts)
        if sizes.ndim < 2:
            sizes = np.tile(checks.size("image_sizes", sizes), (images, 1))
        ids = np.arange(images) if image_ids is None else host_array("image_ids", image_ids)
        values, codes = np.unique(classes, return_inverse=True)
        given = Columns(
            rows, Classes(values.tolist(), codes), own_counts, ids, sizes, box_format, units
        )
        return from_columns(given, checked_options(class_names=class_names).class_names)

    @classmethod
    def from_table(
        cls,
        table: object,
        *,
        box_format: BoxFormat | None = None,
        units: Units | None = None,
        columns: Mapping[str, str] | None = None,
        class_names: GivenNames | None = None,
        image_size: Size | None = None,
        crowd: Crowd | None = None,
    ) -> "Annotations":
        """Boxes from a table with a row for each image, or for each box. It needs pyarrow.

        Args:
            table: A pyarrow, polars, pandas or DuckDB table, or a Hugging Face `Dataset`.
            box_format: As in `from_arrays`. It is needed unless the columns' names settle it.
            units: "pixels" or "fractions". By default pixels, but fractions for Open Images.
            columns: The table's names for ours, such as `{"category": "species"}`.
            class_names: As in `from_arrays`. A Hugging Face `ClassLabel` brings its own.
            image_size: (height, width) of the images for which the table has none.
            crowd: "keep" keeps the boxes that have `iscrowd` or `IsGroupOf` set.

        >>> import pyarrow
        >>> table = pyarrow.table({"image_id": [7], "category": ["cat"], "bbox": [[8, 9, 32, 21]]})
        >>> Annotations.from_table(table, box_format="xywh", image_size=64).boxes
        array([[ 8.,  9., 40., 30.]])
        """
        options = checked_options(
            image_size,
            class_names,
            crowd=crowd,
            box_format=box_format,
            units=units,
            columns=columns,
        )
        return from_columns(tables.read_frame(table, options), options.class_names)

    def to_arrow(self) -> ArrowTable:
        """A pyarrow table with a row for each image, from which `from_table` gives all this back.

        Its `objects` hold each `bbox` as corners in pixels, and each `category` as an id from 0.

        >>> read_annotations("instances.json").to_arrow().column_names
        ['image_id', 'file_name', 'width', 'height', 'objects']
        """
        return tables.table_of(**{name: getattr(self, name) for name in self.__dataclass_fields__})

    @cached_property
    def offsets(self) -> NumPyArray:
        """(B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.counts)]).astype(np.int64)

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator["Annotations"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, image: SupportsIndex | slice | ArrayLike) -> "Annotations":
        """Images by position, slice or (B,) mask. `skipped` counts the whole, so they have none."""
        images: Any
        if not isinstance(image, slice) and not checks.is_list(image):
            first = range(len(self))[operator.index(image)]  # type: ignore[arg-type]
            image = slice(first, first + 1)
        if isinstance(image, slice) and image.step in (None, 1):
            first, stop, _ = image.indices(len(self))
            images, names = image, self.image_names[image]
            rows: Any = slice(self.offsets[first], self.offsets[stop])
        else:
            chosen = image if isinstance(image, slice) else positions(image)
            images = np.arange(len(self))[chosen]
            counts, names = self.counts[images], tuple(map(self.image_names.__getitem__, images))
            shifts = self.offsets[images] - (np.cumsum(counts) - counts)
            rows = np.repeat(shifts, counts) + np.arange(counts.sum())
        return changed(
            self,
            **{name: getattr(self, name)[rows] for name in ("boxes", "labels")},
            **{
                name: getattr(self, name)[images] for name in ("counts", "image_ids", "image_sizes")
            },
            image_names=names,
            skipped={},
        )

    def select(self, mask: ArrayLike) -> "Annotations":
        """Only the boxes whose entry in the (N,) boolean `mask` is true. All images stay.

        >>> data = read_annotations("instances.json")
        >>> data.select(data.labels == 1).counts.tolist()
        [1, 0, 1]
        """
        kept = host_array("mask", mask)
        if kept.shape != self.labels.shape or (kept.size and kept.dtype != bool):
            raise ValueError(
                f"mask must be {len(self.labels):,} booleans, one for each box; got shape "
                f"{kept.shape} and dtype {kept.dtype}. For images, use data[mask]"
            )
        kept = kept.astype(bool, copy=False)
        owners = np.searchsorted(self.offsets, np.flatnonzero(~kept), side="right") - 1
        counts = self.counts - np.bincount(owners, minlength=len(self))
        boxes = self.boxes.compress(kept, axis=0)
        return changed(self, boxes=boxes, labels=self.labels[kept], counts=counts)


def unchecked(**fields: Any) -> Annotations:
    """For the readers, which have checked more precisely than the constructor can."""
    data = object.__new__(Annotations)
    vars(data).update(fields)
    return data


def changed(data: Annotations, **fields: Any) -> Annotations:
    """As `dataclasses.replace`, without the checks."""
    other = copy.copy(data)
    vars(other).pop("offsets", None)
    vars(other).update(fields)
    return other


def from_columns(given: Columns, class_names: ClassNames | None) -> Annotations:
    """What `from_arrays` and every kind of table end in."""
    box_format = checks.choice("box_format", given.box_format, get_args(BoxFormat))
    units = checks.choice("units", given.units, get_args(Units))
    labels, names = labelled(given.class_field, given.classes, class_names, given.class_names)
    image_names = given.image_names or map(str, np.ravel(given.image_ids).tolist())
    per_image = given.counts, given.image_ids, given.image_sizes, image_names
    data = unchecked(
        **checked_fields(given.boxes, labels, *per_image, class_names=names, skipped=given.skipped)
    )
    images = data.counts, data.image_sizes
    corners = corners_in_pixels(data.boxes, *images, box_format, units)
    if not given.is_ours:
        check_format(given.box_field, data.boxes, *images, box_format, units)
        check_one_unit(given.box_field, corners, *images, units)
    return without_invalid_boxes(changed(data, boxes=corners))


def without_invalid_boxes(data: Annotations) -> Annotations:
    """Leave out, and count, the boxes that an Assigner would refuse."""
    bad = invalid_rows(data.boxes)
    boxes, valid = data.boxes[bad], np.ones(len(data.boxes), bool)
    flat = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    reasons = {"not_finite": int((~flat).sum()), "no_area": int(flat.sum())}
    valid[bad] = False
    skipped = dict(Counter(data.skipped) + Counter(reasons))
    return changed(data.select(valid) if len(bad) else data, skipped=skipped)


def resized(data: Annotations, priors: PriorSet, resize: Resize) -> Annotations:
    """The boxes in the priors' units and precision, as each image is brought to the priors' image.

    It is stretched; or scaled to fit and centred, as by a Letterbox.
    """
    is_stretched = checks.choice("resize", resize, get_args(Resize)) == "stretch"
    boxes, input_sides = np.empty(data.boxes.shape, priors.boxes.dtype), priors.image_size[::-1] * 2
    for first in range(0, len(data), _BLOCK):
        part = data[first : first + _BLOCK]
        if is_stretched:
            moved = part.boxes / sides_for(part.image_sizes, part.counts)
            moved = moved if priors.normalized else moved * input_sides
        else:
            placed = placements(np.maximum(part.image_sizes, 1), priors.image_size, "center")
            moved = part.boxes * sides_for(placed.gains, part.counts)
            moved += sides_for(placed.paddings, part.counts)
            moved = moved / input_sides if priors.normalized else moved
        boxes[data.offsets[first] :][: len(moved)] = moved
    # Rounding can flatten a very thin box.
    return without_invalid_boxes(changed(data, boxes=boxes))


def stretched(data: Annotations, priors: PriorSet) -> Annotations:
    return resized(data, priors, "stretch")

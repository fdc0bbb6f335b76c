"""The ways to pass a ragged batch, brought to one: concatenated arrays and offsets."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.records import Array, Batch
from .arrays import INT32, INT64, DType, Place, box_view, locate, may_be_fractional, whole_numbers
from .counts import host_offsets

MOST_BOXES = 2**31 - 1  # their rows are int32 in the kernels


class Gathered(NamedTuple):
    batch: Batch  # on the call's device, but for the offsets
    views: list[Array]  # the caller's own arrays, which no output may overlap


class Ragged:
    """The `boxes`, `labels` and `counts` of one call."""

    def __init__(self, boxes: Any, labels: Any, counts: Any) -> None:
        self._counts, self.has_labels = counts, labels is not None
        self._per_image = _is_list_of_images(boxes)
        self.is_one_image = counts is None and not self._per_image
        if not self._per_image:
            boxes, labels = [boxes], None if labels is None else [labels]
        elif counts is not None:
            raise ValueError("counts goes with concatenated boxes; got a list of images as well")
        elif labels is not None:
            _check_label_lists(labels, len(boxes))
        self._boxes, self._labels = boxes, labels or []
        self._plain = _are_plain(self._boxes, self._labels)

    def _named(self, name: str, parts: Sequence[Any]) -> list[tuple[str, Any]]:
        if self._per_image:
            return [(f"{name} of image {image}", part) for image, part in enumerate(parts)]
        return [(name, part) for part in parts]

    def locate(self, outputs: list[tuple[str, Any]]) -> Place:
        if self._plain:
            return locate([("boxes", self._boxes[0]), *outputs])
        inputs = *self._named("boxes", self._boxes), *self._named("labels", self._labels)
        return locate([*inputs, *outputs])

    def gather(self, place: Place, dtype: DType, skipped_label: int | None) -> Gathered:
        """A label that is no whole number becomes `skipped_label`, or without one is an error."""
        boxes, labels = self._boxes, self._labels
        if not self._plain:
            boxes = [_boxes(place, *named) for named in self._named("boxes", boxes)]
            labels = [place.view(*named) for named in self._named("labels", labels)]
        lengths = list(map(len, boxes))
        for image, (part, length) in enumerate(zip(labels, lengths, strict=False)):
            if part.shape != (length,):
                raise ValueError(
                    f"{self._named('labels', labels)[image][0]} must have shape ({length},), "
                    f"one for each box; got {tuple(part.shape)}"
                )
        total = sum(lengths)
        if total > MOST_BOXES:
            raise ValueError(f"boxes has {total:,} rows; a batch holds at most {MOST_BOXES:,}")
        if self._counts is None:
            offsets = np.array([0, *itertools.accumulate(lengths)], INT64)
        else:
            offsets = host_offsets(self._counts)
            if offsets[-1] != total:
                raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {total} rows")
        if not labels:
            joined = place.convert(place.upload(np.ones(total, INT64)), INT64)
        else:
            joined = _join_labels(place, labels, offsets, skipped_label)
        return Gathered(Batch(_join(place, boxes, dtype), joined, offsets), [*boxes, *labels])


def _join_labels(
    place: Place, views: Sequence[Array], offsets: Array, skipped: int | None
) -> Array:
    if len(views) == 1 and views[0].dtype in (INT32, INT64):
        return place.convert(views[0], views[0].dtype)
    # An empty image's dtype is often an accident, as with np.array([]).
    dtypes = {view.dtype for view in views if view.size}
    dtypes = dtypes or {view.dtype for view in views if view.dtype.kind == "i"}
    if any(map(may_be_fractional, dtypes)):
        images = [place.download(view) for view in views]
        if len(images) == 1:
            images = np.split(images[0], offsets[1:-1])
        whole = [
            whole_numbers(f"labels of image {i}", part, skipped) for i, part in enumerate(images)
        ]
        views = [place.upload(np.concatenate(whole))]
    return _join(place, views, INT32 if dtypes == {INT32} else INT64)


def _are_plain(boxes: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Whether all are NumPy arrays that serve as their own views, which spares naming each."""
    for part in boxes:
        if type(part) is not np.ndarray or part.shape[1:] != (4,) or part.dtype.kind not in "fiu":
            return False
    return all(type(part) is np.ndarray and part.dtype.kind in "fiub" for part in labels)


def _join(place: Place, views: Sequence[Array], dtype: DType) -> Array:
    return place.convert(views[0], dtype) if len(views) == 1 else place.concatenate(views, dtype)


def _boxes(place: Place, name: str, value: Any) -> Array:
    if getattr(value, "ndim", None) == 3:
        raise ValueError(
            f"{name} is a padded array of shape {tuple(value.shape)}; pass a list with one (N, 4) "
            "array per image, or the real rows concatenated with counts="
        )
    return box_view(place, name, value)


def _is_list_of_images(boxes: Any) -> bool:
    """As against one image's list of rows, whose first item is four numbers."""
    if not isinstance(boxes, list | tuple) or not boxes:
        return False
    first = boxes[0]
    if hasattr(first, "ndim"):
        return bool(first.ndim > 1 or (first.ndim == 1 and len(first) == 0))
    if not isinstance(first, list | tuple):
        return False
    return not first or isinstance(first[0], list | tuple) or getattr(first[0], "ndim", 0) > 0


def _check_label_lists(labels: Any, images: int) -> None:
    if not isinstance(labels, list | tuple):
        raise TypeError(
            "labels must be a list with one array per image, like boxes; "
            f"got {type(labels).__name__}"
        )
    if len(labels) != images:
        raise ValueError(f"labels has {len(labels)} images, but boxes has {images}")

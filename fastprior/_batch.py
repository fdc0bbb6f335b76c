"""The ways to pass a ragged batch, brought to one: concatenated arrays and offsets."""

from typing import Any, NamedTuple

import numpy as np

from ._arrays import INT32, INT64, DType, Place, box_view, locate, whole_numbers
from ._records import Array, Batch
from .boxes import _host_offsets

_MOST_BOXES = 2**31 - 1  # `matched` is int32


class Gathered(NamedTuple):
    batch: Batch  # on the call's device, but for the offsets
    views: list[Array]  # the caller's own arrays, which no output may overlap


class Ragged:
    """The `boxes`, `labels` and `counts` of one call."""

    def __init__(self, boxes: Any, labels: Any, counts: Any) -> None:
        self._counts = counts
        self._per_image = _is_list_of_images(boxes)
        self.is_one_image = counts is None and not self._per_image
        if not self._per_image:
            self._boxes, self._labels = [("boxes", boxes)], [("labels", labels)]
        elif counts is not None:
            raise ValueError("counts goes with concatenated boxes; got a list of images as well")
        else:
            self._boxes = [(f"boxes of image {i}", image) for i, image in enumerate(boxes)]
            if labels is not None:
                _check_label_lists(labels, len(boxes))
                self._labels = [(f"labels of image {i}", image) for i, image in enumerate(labels)]
        if labels is None:
            self._labels = []

    def locate(self, outputs: list[tuple[str, Any]]) -> Place:
        return locate([*self._boxes, *self._labels, *outputs])

    def gather(self, place: Place, dtype: DType) -> Gathered:
        box_views = [_boxes(place, name, value) for name, value in self._boxes]
        label_views = [place.view(name, value) for name, value in self._labels]
        for (name, _), labels, boxes in zip(self._labels, label_views, box_views, strict=False):
            if labels.shape != (len(boxes),):
                raise ValueError(
                    f"{name} must have shape ({len(boxes)},), one for each box; "
                    f"got {tuple(labels.shape)}"
                )
        lengths = [len(view) for view in box_views]
        total = sum(lengths)
        if total > _MOST_BOXES:
            raise ValueError(f"boxes has {total:,} rows; a batch holds at most {_MOST_BOXES:,}")
        offsets = _host_offsets(lengths if self._counts is None else self._counts)
        if offsets[-1] != total:
            raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {total} rows")
        batch = Batch(
            _join(place, box_views, dtype), self._join_labels(place, label_views, total), offsets
        )
        return Gathered(batch, box_views + label_views)

    def _join_labels(self, place: Place, views: list[Array], total: int) -> Array:
        if not views:
            return place.upload(np.ones(total, INT64))
        # An empty list has no dtype to speak of.
        kinds = {view.dtype for view in views if view.size or view.dtype.kind == "i"}
        dtype = (
            INT32 if kinds == {INT32} or {v.dtype for v in views if v.size} == {INT32} else INT64
        )
        if any(kind.kind == "f" or kind == np.uint64 for kind in kinds):
            views = [
                place.upload(whole_numbers(name, place.download(view)))
                for (name, _), view in zip(self._labels, views, strict=True)
            ]
        return _join(place, views, dtype)


def _join(place: Place, views: list[Array], dtype: DType) -> Array:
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
            f"labels must be a list with one array per image, like boxes; got {type(labels).__name__}"
        )
    if len(labels) != images:
        raise ValueError(f"labels has {len(labels)} images, but boxes has {images}")

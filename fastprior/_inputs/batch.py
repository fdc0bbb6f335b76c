"""The ways to pass a ragged batch, brought to one: concatenated arrays and offsets."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.choose import backend_for, is_on_host, to_host
from .._backends.host import Backend
from .._core.assign.anchor import Batch
from .._core.types import INT32, INT64, Array, DType
from .arrays import box_view, may_be_fractional, whole_numbers
from .counts import check_count_layout, host_offsets

MOST_BOXES = 2**31 - 1  # their rows are int32 in the kernels
BYTES_PER_BOX = 48  # of an assigner's working memory, at least
_LABELS = {INT32, INT64}


class Gathered(NamedTuple):
    batch: Batch
    views: list[Array]  # the caller's own arrays, which no output may overlap


class Ragged:
    """The `boxes`, `labels` and `counts` of one call."""

    def __init__(self, boxes: Any, labels: Any, counts: Any) -> None:
        self._counts, self.has_labels = counts, labels is not None
        self._per_image = is_list_of_images(boxes)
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

    def _all_named(self) -> list[tuple[str, Any]]:
        return [*self._named("boxes", self._boxes), *self._named("labels", self._labels)]

    def backend_for(self, outputs: list[tuple[str, Any]]) -> Backend:
        first, name = self._boxes[0], "boxes of image 0" if self._per_image else "boxes"
        # The first of many arrays of one type stands for all. `gather` notices one that strays.
        is_uniform = self._plain or (
            hasattr(first, "shape")
            and len({*map(type, self._boxes), *map(type, self._labels)}) == 1
        )
        return backend_for(
            [(name, first), *outputs] if is_uniform else [*self._all_named(), *outputs]
        )

    def on_host(self) -> "Ragged":
        """A copy, in which to find what a GPU has flagged."""
        host = copy.copy(self)
        host._boxes = [to_host("boxes", part) for part in self._boxes]
        host._labels = [to_host("labels", part) for part in self._labels]
        return host

    def _views(
        self,
        backend: Backend,
        name: str,
        parts: Sequence[Any],
        view: Callable[[Backend, str, Any], Array],
    ) -> list[Array]:
        try:
            return [view(backend, name, part) for part in parts]
        except (TypeError, ValueError):
            pass  # Naming every image takes as long as viewing it, so only a failure does.
        backend_for(self._all_named())
        return [view(backend, *named) for named in self._named(name, parts)]

    def views(self, backend: Backend) -> tuple[Sequence[Array], Sequence[Array]]:
        """The arrays of boxes and of labels, checked but not joined."""
        boxes, labels = self._boxes, self._labels
        if not self._plain:
            boxes = self._views(backend, "boxes", boxes, _boxes)
            labels = self._views(backend, "labels", labels, type(backend).view)
        lengths = [part.shape[0] for part in boxes]
        for image, (part, length) in enumerate(zip(labels, lengths, strict=False)):
            if part.shape != (length,):
                raise ValueError(
                    f"{self._named('labels', labels)[image][0]} must have shape ({length},), "
                    f"one for each box; got {tuple(part.shape)}"
                )
        return boxes, labels

    def gather(self, backend: Backend, dtype: DType, unusable_label: int, raises: bool) -> Gathered:
        """Nothing is read from a GPU, unless the counts are there and the boxes are not.

        A label that is no whole number becomes `unusable_label`; on the host, if `raises`, it is
        an error. Counts on a GPU that do not fit the boxes show in the last offset.
        """
        if not self._per_image and (quick := self._as_they_are(backend, dtype)):
            return quick
        boxes, labels = self.views(backend)
        lengths = [part.shape[0] for part in boxes]
        views = [*boxes, *labels]
        offsets = self._offsets(backend, lengths, views)
        if not labels:
            joined = backend.ones(sum(lengths))
        else:
            if backend.is_host:
                labels = _whole(labels, offsets, None if raises else unusable_label)
            joined = _join(backend, labels, _label_type(labels), unusable_label)
        return Gathered(Batch(_join(backend, boxes, dtype), joined, offsets), views)

    def _as_they_are(self, backend: Backend, dtype: DType) -> Gathered | None:
        """The usual batch, whose general checks would take longer than a GPU takes over it."""
        if not self._labels or getattr(self._boxes[0], "ndim", 0) != 2:
            return None
        views = [backend.view("boxes", self._boxes[0]), backend.view("labels", self._labels[0])]
        boxes, labels = views
        if boxes.shape != (*labels.shape, 4) or boxes.dtype != dtype or labels.dtype not in _LABELS:
            return None
        offsets = self._offsets(backend, labels.shape, views)
        batch = Batch(backend.convert(boxes, dtype), backend.convert(labels, labels.dtype), offsets)
        return Gathered(batch, views)

    def _offsets(self, backend: Backend, lengths: Sequence[int], views: list[Array]) -> Array:
        """Counts on a GPU join the `views`."""
        total = sum(lengths)
        if total > MOST_BOXES:
            raise ValueError(f"boxes has {total:,} rows; a batch holds at most {MOST_BOXES:,}")
        backend.check_memory(total, BYTES_PER_BOX, "boxes")
        if self._counts is None:
            return backend.upload(np.array([0, *itertools.accumulate(lengths)], INT64))
        if not (backend.is_host or is_on_host("counts", self._counts)):
            views.append(backend.view("counts", self._counts))
            check_count_layout(views[-1])
            return backend.offsets_of(views[-1], total)
        offsets = host_offsets(self._counts)
        if offsets.item(-1) != total:
            raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {total} rows")
        return backend.upload(offsets)


def _label_type(views: Sequence[Array]) -> DType:
    # An empty image's dtype is often an accident, as with np.array([]).
    dtypes = {view.dtype for view in views if view.size}
    dtypes = dtypes or {view.dtype for view in views if view.dtype.kind == "i"}
    return INT32 if dtypes == {INT32} else INT64


def _whole(labels: Sequence[Array], offsets: Array, otherwise: int | None) -> Sequence[Array]:
    if not any(map(may_be_fractional, {part.dtype for part in labels if part.size})):
        return labels
    images = np.split(labels[0], offsets[1:-1]) if len(labels) == 1 else labels
    return [whole_numbers(f"labels of image {i}", part, otherwise) for i, part in enumerate(images)]


def _are_plain(boxes: Sequence[Any], labels: Sequence[Any]) -> bool:
    """Whether all are NumPy arrays that serve as their own views, which spares naming each."""
    for part in boxes:
        if type(part) is not np.ndarray or part.shape[1:] != (4,) or part.dtype.kind not in "fiu":
            return False
    return all(type(part) is np.ndarray and part.dtype.kind in "fiub" for part in labels)


def _join(backend: Backend, views: Sequence[Array], dtype: DType, otherwise: int = 0) -> Array:
    if len(views) == 1:
        return backend.convert(views[0], dtype, otherwise)
    return backend.concatenate(views, dtype, otherwise)


def _boxes(backend: Backend, name: str, value: Any) -> Array:
    try:
        return box_view(backend, name, value)
    except ValueError:
        if getattr(value, "ndim", None) != 3:
            raise
    raise ValueError(
        f"{name} is a padded array of shape {tuple(value.shape)}; pass a list with one (N, 4) "
        "array per image, or the real rows concatenated with counts="
    )


def is_list_of_images(boxes: Any) -> bool:
    """As against one image's list of rows, whose first item is four numbers."""
    if not isinstance(boxes, list | tuple) or not boxes:
        return False
    first = boxes[0]
    if not isinstance(first, list | tuple):
        described = (
            None if hasattr(first, "shape") else getattr(first, "__cuda_array_interface__", None)
        )
        shape = tuple(described["shape"] if described else getattr(first, "shape", ()))
        return len(shape) > 1 or shape == (0,)
    return not first or isinstance(first[0], list | tuple) or getattr(first[0], "ndim", 0) > 0


def _check_label_lists(labels: Any, images: int) -> None:
    if not isinstance(labels, list | tuple):
        raise TypeError(
            "labels must be a list with one array per image, like boxes; "
            f"got {type(labels).__name__}"
        )
    if len(labels) != images:
        raise ValueError(f"labels has {len(labels)} images, but boxes has {images}")

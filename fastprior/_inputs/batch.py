"""The one reader of ground-truth batches: a list of images, joined rows, or a padded array."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backends.base import Backend
from .._backends.choose import backend_for, is_on_host, to_host
from .._core.types import INT64, Array, NumPyArray, Shape
from .arrays import box_view
from .counts import check_count_layout, host_offsets

MOST_BOXES = 2**31 - 1  # their rows are int32 in the kernels
_BYTES_PER_BOX = 48  # of an assigner's working memory, at least

Named = list[tuple[str, Any]]


class BatchViews(NamedTuple):
    """A batch whose shapes are checked. Its arrays are the caller's own."""

    form: Literal["list", "joined", "padded", "one image"]
    boxes: Sequence[Array]  # one for each image of a list; else a single array
    labels: Sequence[Array]  # likewise, or none
    images: int
    rows: int  # with any padding
    # At most one of these says which rows an image has.
    offsets: NumPyArray | None = None  # on the host, and checked
    counts: Array | None = None  # on a GPU, and unchecked
    mask: Array | None = None

    @property
    def arrays(self) -> list[Array]:
        """No output may overlap these."""
        lengths = self.mask if self.counts is None else self.counts
        return [*self.boxes, *self.labels, *(() if lengths is None else (lengths,))]


class RaggedBatch:
    """The `boxes`, `labels` and `counts` of one call, as the user gave them."""

    def __init__(self, boxes: Any, labels: Any, counts: Any, columns: int = 4) -> None:
        self.boxes, self.labels, self.counts, self.columns = boxes, labels, counts, columns
        self._is_list = is_list_of_images(boxes)
        if self._is_list and counts is not None:
            raise ValueError(
                "counts goes with concatenated boxes or a padded array, not with a list of images"
            )
        if self._is_list and labels is not None:
            _check_label_lists(labels, len(boxes))
        self._is_plain = self._is_list and _are_plain(boxes, labels or (), columns)

    def backend_for(self, others: Named) -> Backend:
        """Counts may stay on the host, so they have no say."""
        if self._is_plain:
            return backend_for([("boxes of image 0", self.boxes[0]), *others])
        if not self._is_list:
            return backend_for([("boxes", self.boxes), ("labels", self.labels), *others])
        return backend_for(
            [*named_parts("boxes", self.boxes), *named_parts("labels", self.labels), *others]
        )

    def on_host(self) -> "RaggedBatch":
        """A copy, in which to find what a kernel has flagged."""

        def copy(name: str, value: Any) -> Any:
            if value is None:
                return None
            return [to_host(name, v) for v in value] if self._is_list else to_host(name, value)

        boxes, labels = copy("boxes", self.boxes), copy("labels", self.labels)
        return RaggedBatch(boxes, labels, copy("counts", self.counts), self.columns)

    def read(self, backend: Backend, most_rows: int = MOST_BOXES) -> BatchViews:
        """Nothing is read from a GPU, unless the counts are there and the boxes are not."""
        views = self._read_list(backend) if self._is_list else self._read_array(backend)
        if views.rows > most_rows:
            raise ValueError(f"boxes has {views.rows:,} rows; a batch holds at most {most_rows:,}")
        backend.check_memory(views.rows, _BYTES_PER_BOX, "boxes")
        return views

    def _read_list(self, backend: Backend) -> BatchViews:
        boxes, labels = self.boxes, self.labels or ()
        if not self._is_plain:
            boxes = self._each(
                backend, "boxes", boxes, functools.partial(box_view, columns=self.columns)
            )
            labels = self._each(backend, "labels", labels, type(backend).view)
        lengths = [part.shape[0] for part in boxes]
        for image, (part, length) in enumerate(zip(labels, lengths, strict=False)):
            if part.shape != (length,):
                _one_each(f"labels of image {image}", part, (length,))
        offsets = np.array([0, *itertools.accumulate(lengths)], INT64)
        return BatchViews("list", boxes, labels, len(boxes), offsets.item(-1), offsets)

    def _each(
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
        backend_for([*_by_image("boxes", self.boxes), *_by_image("labels", self.labels or ())])
        return [view(backend, *named) for named in _by_image(name, parts)]

    def _read_array(self, backend: Backend) -> BatchViews:
        boxes, counts = backend.view("boxes", self.boxes), self.counts
        shape, is_padded = boxes.shape[:-1], len(boxes.shape) == 3
        if len(shape) not in (1, 2) or boxes.shape[-1] != self.columns or boxes.dtype.kind == "b":
            if is_padded:
                raise ValueError(
                    f"padded boxes must be (B, N, {self.columns}) numbers; "
                    f"got {boxes.shape} of {boxes.dtype}"
                )
            boxes = box_view(
                backend, "boxes", self.boxes, self.columns
            )  # Only an empty one passes.
            shape = (0,)
        labels = []
        if self.labels is not None:
            labels.append(_one_each("labels", backend.view("labels", self.labels), shape))
        offsets = on_gpu = mask = None
        images = shape[0] if is_padded else 1
        if counts is None:
            pass
        elif is_padded and _axes(counts) > 1:
            mask = _mask(backend, counts, shape)
        else:
            if backend.is_host or is_on_host("counts", counts):
                offsets = _fitting_offsets(counts, shape)
                images = len(offsets) - 1
            else:
                check_count_layout(on_gpu := backend.view("counts", counts))
                images = len(on_gpu)
            if is_padded and images != shape[0]:
                raise ValueError(f"counts has {images} images, but boxes has {shape[0]}")
        form: Any = "padded" if is_padded else "one image" if counts is None else "joined"
        rows = boxes.size // self.columns
        return BatchViews(form, [boxes], labels, images, rows, offsets, on_gpu, mask)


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


def named_parts(name: str, value: Any) -> Named:
    """An argument's arrays, for `backend_for`. The first of many of one type stands for all."""
    if not isinstance(value, list | tuple):
        return [(name, value)]
    is_uniform = value and hasattr(value[0], "shape") and len({*map(type, value)}) == 1
    return [(f"{name} of image 0", value[0])] if is_uniform else _by_image(name, value)


def _by_image(name: str, parts: Sequence[Any]) -> Named:
    return [(f"{name} of image {image}", part) for image, part in enumerate(parts)]


def _one_each(name: str, view: Array, shape: Shape) -> Array:
    if view.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, one for each box; got {view.shape}")
    return view


def _mask(backend: Backend, mask: Any, shape: Shape) -> Array:
    name = "the mask in counts"
    on_host = not backend.is_host and is_on_host(name, mask)  # Like counts, it may stay there.
    view = backend.upload(to_host(name, mask)) if on_host else backend.view(name, mask)
    if _one_each(name, view, shape).dtype.kind != "b":
        raise TypeError(f"{name} must have dtype bool; got {view.dtype}")
    return view


def _fitting_offsets(counts: Any, shape: Shape) -> NumPyArray:
    offsets = host_offsets(counts)
    if len(shape) == 1 and offsets.item(-1) != shape[0]:
        raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {shape[0]} rows")
    if len(shape) == 2 and (most := (offsets[1:] - offsets[:-1]).max(initial=0)) > shape[1]:
        raise ValueError(f"counts has {most}, but boxes is padded to {shape[1]} rows")
    return offsets


def _axes(value: Any) -> int:
    """np.ndim would take another library's device array for a scalar."""
    if not hasattr(value, "ndim") and hasattr(value, "__cuda_array_interface__"):
        return len(value.__cuda_array_interface__["shape"])
    return int(value.ndim if hasattr(value, "ndim") else to_host("counts", value).ndim)


def _are_plain(boxes: Sequence[Any], labels: Sequence[Any], columns: int) -> bool:
    """Whether all are NumPy arrays that serve as their own views."""
    row = (columns,)
    for part in boxes:
        if type(part) is not np.ndarray or part.shape[1:] != row or part.dtype.kind not in "fiu":
            return False
    return all(type(part) is np.ndarray and part.dtype.kind in "fiub" for part in labels)


def _check_label_lists(labels: Any, images: int) -> None:
    if not isinstance(labels, list | tuple):
        raise TypeError(
            "labels must be a list with one array per image, like boxes; "
            f"got {type(labels).__name__}"
        )
    if len(labels) != images:
        raise ValueError(f"labels has {len(labels)} images, but boxes has {images}")

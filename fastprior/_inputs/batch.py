"""The one reader of ground-truth batches: a list of images, joined rows, or a padded array.

Kernels read a batch where it lies, in any dtype and with any strides. A call goes like this:

    batch = RaggedBatch(boxes, labels, counts)
    with batch.backend_for(other_arrays) as backend:
        reader = Reader(backend)                # It gives kernels any other array too.
        raw = batch.read(reader)                # where the rows lie, once the shapes are checked
        gt = batch.gather(backend, Validity())  # the valid boxes alone, or an error
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import faults
from .._core.batch import (
    ANGLE_LIMIT,
    ANY_UNITS,
    FRACTIONS,
    NEVER_FLAT,
    NO_LISTS,
    PIXELS,
    AssignArgs,
    GroundTruth,
    RaggedRef,
    RawBatch,
    Validity,
    units_shown,
)
from .._core.select import CONTESTED
from .._core.strided import KINDS, NO_REF, NUMBERS, REALS, StridedRef
from .._core.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    NOT_WHOLE,
    XYXY,
    Array,
    DType,
    NumPyArray,
    Shape,
    record,
)
from .._util import arrow
from .._util.faults import announce
from .arrays import box_view, check_count_layout, host_offsets, one_each
from .backend import Backend, may_be_fractional
from .devices import backend_for, is_on_host, named_backend, to_host

_BYTES_PER_BOX = 48  # of an assigner's working memory, at least
_LEAST_TELLING_SIDE = 16  # In a smaller image, boxes in pixels may look like fractions.
_LEAST_TELLING_PRIORS = 256  # Fewer may lie near the origin by chance.
_TABLE_LIBRARIES = "pyarrow", "polars", "pandas"
_NO_COLUMNS: set[type] = set()  # the types that have proved to be of none of them

Named = list[tuple[str, Any]]


class Reader:
    """Gives kernels the addresses of one call's arrays, and keeps their memory alive."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.views: list[Array] = []  # No output may overlap them.

    def ref(self, view: Array, dtypes: set[DType] = REALS, has_columns: bool = True) -> StridedRef:
        """Of (B, N, C), or without columns (B, N). Axes that it lacks at the front have no step."""
        self.views.append(view)
        if view.dtype not in dtypes:
            view = self._readable(view, dtypes)
        steps = (0, 0, 0) + view.strides if has_columns else (0, 0) + view.strides + (0,)
        place = self.backend.address(view), KINDS[view.dtype]
        ref: StridedRef = record(StridedRef, place + steps[-3:])
        return ref

    def _readable(self, view: Array, dtypes: set[DType]) -> Array:
        """A copy, if it has an unusual type or another byte order."""
        if view.dtype not in dtypes:
            dtype = FLOAT64 if dtypes is REALS or view.dtype.kind == "f" else INT64
            self.views.append(view := self.backend.convert(view, dtype, NOT_WHOLE))
        return view

    def boxes(self, view: Array) -> RaggedRef:
        """(N, 4) or (B, N, 4)."""
        boxes: RaggedRef = record(RaggedRef, (self.ref(view), 0, view.shape[-2]))
        return boxes

    def parts(self, views: Sequence[Array], dtypes: set[DType]) -> RaggedRef:
        """Vectors or matrices, one for each image."""
        self.views += views
        if not {view.dtype for view in views} <= dtypes:
            views = [self._readable(view, dtypes) for view in views]
        table: list[int] = []
        for view, address in zip(views, map(self.backend.address, views), strict=True):
            table += address, KINDS[view.dtype], view.strides[0], view.strides[-1], view.shape[0]
        parts = self.ref(self.backend.upload(np.array(table, INT64)), NUMBERS)
        return RaggedRef(NO_REF, parts.address, max(table[4::5]))

    def box_lists(self, name: str, value: Any, batch: Shape) -> RaggedRef:
        """A list with each image's boxes, a (B, N, 4) array, or one (N, 4) array for all."""
        if batch and is_list_of_images(value):
            if len(value) != batch[0]:
                raise ValueError(f"{name} has {len(value)} images, but boxes has {batch[0]}")
            return self.parts([box_view(self.backend, *n) for n in _by_image(name, value)], REALS)
        view = self.backend.view(name, value)
        if view.ndim != 3:
            view = box_view(self.backend, name, value)
        elif (view.shape[0], view.shape[2]) != (*batch, 4):
            wanted = f"({batch[0]}, N, 4)" if batch else "(N, 4)"
            raise ValueError(f"{name} must have shape {wanted}; got {tuple(view.shape)}")
        return self.boxes(view)


class RaggedBatch:
    """The `boxes`, `labels` and `counts` of one call, as the user gave them."""

    # `read` sets these.
    raw: RawBatch
    shape: Shape  # (B,), or () for one image without counts
    box_views: Sequence[Array]  # one for each image of a list; else one
    label_views: Sequence[Array] = ()  # likewise, or none

    def __init__(self, boxes: Any, labels: Any, counts: Any, columns: int = 4) -> None:
        if not (type(boxes) in _NO_COLUMNS and type(labels) in _NO_COLUMNS):
            boxes, labels, counts = _without_columns(boxes, labels, counts, columns)
        self.boxes, self.labels, self.counts, self.columns = boxes, labels, counts, columns
        self.is_list = isinstance(boxes, (list, tuple)) and is_list_of_images(boxes)
        if self.is_list:
            check_lists(boxes, labels, counts)

    def backend_for(self, others: Named) -> Backend:
        """Counts may stay on the host, so they have no say."""
        if not self.is_list:
            return backend_for([("boxes", self.boxes), ("labels", self.labels)] + others)
        return backend_for(
            [*named_parts("boxes", self.boxes), *named_parts("labels", self.labels), *others]
        )

    def read(self, reader: Reader, dtype: DType = FLOAT32) -> RawBatch:
        """Check the shapes. Nothing is read from a GPU, unless only the counts are there.

        `dtype` is the precision in which the boxes will be used.
        """
        self._reader = reader  # It keeps alive what `raw` points to.
        raw = self.raw = self._lists(reader, dtype) if self.is_list else self._arrays(reader)
        if raw.rows >= CONTESTED:
            raise ValueError(
                f"boxes has {raw.rows:,} rows; a batch holds at most {CONTESTED - 1:,}"
            )
        reader.backend.check_memory(max(raw.rows, raw.images), _BYTES_PER_BOX, "boxes")
        return raw

    def gather(
        self, backend: Backend, valid: Validity, job: AssignArgs | None = None
    ) -> GroundTruth:
        """The valid boxes. Unless invalid ones are skipped, it waits for a GPU to check them.

        With a `job` it also checks the predictions, and readies the job for `matcher_run`.
        """
        waits = backend.is_host or not valid.skips
        reports, kernels = backend.fault_reports(waits), backend.kernels
        gt = kernels.gather_boxes(self.raw, valid, reports, job, not waits)
        if waits and (word := backend.download(reports).item(0)):
            self.announce(word, valid, f"scores has {valid.most_label + 1} columns")
        if waits and job and not backend.is_host:  # Only now may it write to the outputs.
            return kernels.gather_boxes(self.raw, valid, reports, job, True)
        return gt

    def announce(self, word: int, valid: Validity, classes: str = "") -> None:
        """Raise or warn for a kernel's report, with the bad value. It reads that from a GPU."""
        kind, image, row = faults.unpacked(word)
        if kind == faults.BAD_COUNTS:
            _check_counts(self.counts, to_host("boxes", self.boxes).shape[:-1])
        if kind > faults.IGNORE_LABEL or not faults.is_error(word):
            return announce(word)
        words = {"classes": classes}
        if valid.flat == NEVER_FLAT:  # Adapters and losses have no such setting.
            words["cure"] = "Pass invalid='skip' to leave it out"
        if self.counts is None and not self.is_list and self.shape:
            words["cure"] = "If it is padding, pass counts. " + words.get("cure", "Or else mend it")
        if kind != faults.BAD_BOX:
            label = valid.usual_label if self.labels is None else self._row(self.labels, image, row)
            return announce(word, False, value=label, **words)
        with np.errstate(over="ignore"):
            box = self._row(self.boxes, image, row).astype(valid.zero.dtype)
        value = f"[{', '.join(map(str, box))}] in {box.dtype}"
        turned = f", and an angle within {ANGLE_LIMIT:.0f}" * (len(box) > 4)
        return announce(word, False, value=value, turned=turned, **words)

    def _row(self, given: Any, image: int, row: int) -> Any:
        if self.is_list:
            return to_host("boxes", given[image])[row]
        if not self.raw.joined:
            return to_host("boxes", given)[image, row]
        first = 0 if self.counts is None else host_offsets(self.counts)[image]
        return to_host("boxes", given)[first + row]

    def _lists(self, reader: Reader, dtype: DType) -> RawBatch:
        backend, images = reader.backend, len(self.boxes)
        boxes = self._each(backend, "boxes", self.boxes)
        labels = self._each(backend, "labels", self.labels or ())
        widths = {shape[1:] for shape in {part.shape for part in boxes}}
        if widths != {(self.columns,)} or BOOL in {part.dtype for part in boxes}:
            boxes = [box_view(backend, *n, self.columns) for n in _by_image("boxes", self.boxes)]
        lengths = list(map(len, boxes))
        if labels and [part.shape for part in labels] != list(zip(lengths)):
            for (name, part), length in zip(_by_image("labels", labels), lengths, strict=True):
                one_each(name, part, (length,))
        self.shape, rows = (images,), sum(lengths)
        self.box_views, self.label_views = boxes, labels
        if not backend.is_host:  # To join them would take two launches.
            names = reader.parts(labels, NUMBERS) if labels else NO_LISTS
            return RawBatch(reader.parts(boxes, REALS), names, NO_REF, NO_REF, images, rows, False)
        backend.check_memory(rows, _BYTES_PER_BOX, "boxes")
        reader.views += boxes + labels
        with np.errstate(over="ignore"):  # What becomes infinite is reported as a bad box.
            joined = reader.boxes(np.concatenate(boxes, dtype=dtype, casting="unsafe"))
        names = NO_LISTS
        if labels:
            if any(map(may_be_fractional, {part.dtype for part in labels if part.size})):
                labels = [backend.convert(part, INT64, NOT_WHOLE) for part in labels]
            whole = np.concatenate(labels, dtype=INT64, casting="unsafe")
            names = RaggedRef(reader.ref(whole, NUMBERS, False), 0, rows)
        counts = reader.ref(np.array(lengths, INT64), NUMBERS, False)
        return RawBatch(joined, names, counts, NO_REF, images, rows, True)

    def _each(self, backend: Backend, name: str, parts: Sequence[Any]) -> list[Any]:
        are_views = backend.is_host and {*map(type, parts)} == {np.ndarray}
        if are_views and all(dtype.kind in "fiub" for dtype in {part.dtype for part in parts}):
            return list(parts)
        try:
            return [backend.view(name, part) for part in parts]
        except (TypeError, ValueError):
            pass  # Naming every image takes as long as viewing it, so only a failure does.
        backend_for([*_by_image("boxes", self.boxes), *_by_image("labels", self.labels or ())])
        return [backend.view(*named) for named in _by_image(name, parts)]

    def _arrays(self, reader: Reader) -> RawBatch:
        backend, columns = reader.backend, self.columns
        boxes = backend.view("boxes", self.boxes)
        shape = boxes.shape[:-1]
        if not 0 < len(shape) < 3 or boxes.shape[-1] != columns or boxes.dtype.kind == "b":
            if len(shape) == 2:
                raise ValueError(
                    f"padded boxes must be (B, N, {columns}) numbers; "
                    f"got {boxes.shape} of {boxes.dtype}"
                )
            boxes, shape = box_view(backend, "boxes", self.boxes, columns), (0,)  # If it is empty.
        labels, counts, mask, self.shape = NO_LISTS, NO_REF, NO_REF, shape[:-1]
        self.box_views = (boxes,)
        if self.labels is not None:
            view = one_each("labels", backend.view("labels", self.labels), shape)
            labels = record(RaggedRef, (reader.ref(view, NUMBERS, False), 0, shape[-1]))
            self.label_views = (view,)
        if self.counts is not None:
            view = self._counts(backend, shape)
            ref = reader.ref(view, NUMBERS, False)
            counts, mask = (ref, NO_REF) if len(view.shape) == 1 else (NO_REF, ref)
            self.shape = view.shape[:1]
        size = self.shape[0] if self.shape else 1, boxes.size // columns, len(shape) == 1
        raw: RawBatch = record(RawBatch, (reader.boxes(boxes), labels, counts, mask) + size)
        return raw

    def _counts(self, backend: Backend, shape: Shape) -> Array:
        """Or the mask. Either may stay on the host."""
        stays = not backend.is_host and is_on_host("counts", self.counts)
        view: Any = (to_host if stays or backend.is_host else backend.view)("counts", self.counts)
        if len(shape) == 2 and len(view.shape) > 1:
            if one_each("the mask in counts", view, shape).dtype.kind != "b":
                raise TypeError(f"the mask in counts must have dtype bool; got {view.dtype}")
        else:
            check_count_layout(view)
            if len(shape) == 2 and len(view) != shape[0]:
                raise ValueError(f"counts has {len(view)} images, but boxes has {shape[0]}")
            if stays or not view.size:  # A GPU would report it late, or without images never.
                _check_counts(self.counts, shape)
        return backend.upload(view) if stays else view


def units_on(least_side: int) -> int:
    """What an image in pixels asks of its boxes."""
    return PIXELS if least_side >= _LEAST_TELLING_SIDE else ANY_UNITS


def units_of(priors: Any) -> int:
    """What priors ask of the boxes."""
    if isinstance(priors, np.ndarray):
        if len(priors) < _LEAST_TELLING_PRIORS:
            return ANY_UNITS
        return units_shown(Reader(named_backend("cpu")).ref(priors), len(priors), XYXY)
    return FRACTIONS if priors.normalized else units_on(min(priors.image_size))


def is_list_of_images(boxes: Any) -> bool:
    """As against one image's list of rows, whose first item is four numbers."""
    if not isinstance(boxes, list | tuple) or not boxes:
        return False
    first = boxes[0]
    if isinstance(first, list | tuple):
        return not first or isinstance(first[0], list | tuple) or getattr(first[0], "ndim", 0) > 0
    if hasattr(first, "shape"):
        shape = tuple(first.shape)
    else:
        shape = tuple(getattr(first, "__cuda_array_interface__", {}).get("shape", ()))
    return len(shape) > 1 or shape == (0,)


def named_parts(name: str, value: Any) -> Named:
    """An argument's arrays, for `backend_for`. The first of many of one type stands for all."""
    if not isinstance(value, (list, tuple)):
        return [(name, value)]
    is_uniform = value and hasattr(value[0], "shape") and len({*map(type, value)}) == 1
    return [(f"{name} of image 0", value[0])] if is_uniform else _by_image(name, value)


def _without_columns(boxes: Any, labels: Any, counts: Any, width: int) -> tuple[Any, Any, Any]:
    """A table's columns with a list for each image, as joined rows and their counts."""
    (boxes, lengths), (labels, each) = _from_column("boxes", boxes), _from_column("labels", labels)
    if lengths is not None and not len(boxes):
        boxes = boxes.reshape(0, width)
    elif lengths is not None and boxes.ndim == 1:  # The column has a row for each box.
        if (lengths != width).any():
            raise ValueError(
                f"boxes must have a list of boxes for each image, of {width} numbers each"
            )
        boxes, lengths = boxes.reshape(-1, width), None
    if lengths is None:
        return boxes, labels if each is None else _split(labels, each), counts
    if each is None and isinstance(labels, list | tuple):
        return _split(boxes, lengths), labels, counts
    if counts is not None:
        raise ValueError("counts goes with concatenated boxes or a padded array, not with a column")
    if each is not None and len(each) != len(lengths):
        raise ValueError(f"labels has {len(each)} images, but boxes has {len(lengths)}")
    for image in () if each is None else np.flatnonzero(each != lengths):
        one_each(f"labels of image {image}", np.empty(each[image]), (int(lengths[image]),))
    return boxes, labels, lengths


def _from_column(name: str, value: Any) -> tuple[Any, Any]:
    """The values and the counts of a column of lists. A null is an image without boxes."""
    if type(value).__module__.partition(".")[0] not in _TABLE_LIBRARIES:
        _NO_COLUMNS.add(type(value))
        return value, None
    dtype = getattr(value, "dtype", None)
    kind, is_nested = getattr(dtype, "kind", None), getattr(dtype, "is_nested", lambda: True)
    if kind in ("f", "i", "u", "b") or not is_nested():  # Plain numbers need no pyarrow.
        return value, None
    if (column := arrow.arrow_column(value)) is not None:
        return arrow.ragged(name, column) if arrow.is_list(column.type) else (value, None)
    if kind != "O":
        return value, None
    # pandas holds each image as an object, and after `read_parquet` each box too.
    images = value.where(value.notna(), None)
    return [
        [] if own is None else list(own) if getattr(own, "ndim", 0) == 1 else own for own in images
    ], None


def _split(values: NumPyArray, counts: NumPyArray) -> list[NumPyArray]:
    return np.split(values, np.cumsum(counts))[:-1]


def _by_image(name: str, parts: Sequence[Any]) -> Named:
    return [(f"{name} of image {image}", part) for image, part in enumerate(parts)]


def _check_counts(counts: Any, shape: Shape) -> None:
    offsets: NumPyArray = host_offsets(counts)
    if len(shape) < 2 and offsets.item(-1) != sum(shape):
        raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {sum(shape)} rows")
    if len(shape) == 2 and (most := (offsets[1:] - offsets[:-1]).max(initial=0)) > shape[1]:
        raise ValueError(f"counts has {most}, but boxes is padded to {shape[1]} rows")


def check_lists(boxes: Any, labels: Any, counts: Any) -> None:
    if counts is not None:
        raise ValueError(
            "counts goes with concatenated boxes or a padded array, not with a list of images"
        )
    if labels is not None and not isinstance(labels, (list, tuple)):
        raise TypeError(
            "labels must be a list with one array per image, like boxes; "
            f"got {type(labels).__name__}"
        )
    if labels is not None and len(labels) != len(boxes):
        raise ValueError(f"labels has {len(labels)} images, but boxes has {len(boxes)}")

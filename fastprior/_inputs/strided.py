"""Arrays that the matchers read where they lie: batches in every form, predictions, box lists."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.base import Backend
from .._backends.host import HOST
from .._backends.libraries import is_tensor
from .._core.assign.records import Predictions, RaggedRef
from .._core.strided import KINDS, NO_REF, NUMBERS, REALS, StridedRef
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, Shape
from .arrays import box_view
from .batch import BatchViews, is_list_of_images
from .packed import presence

NO_LISTS = RaggedRef(NO_REF, 0, 0)
NO_PREDICTIONS = Predictions(NO_REF, NO_REF, 0)


class Rows(NamedTuple):
    """The first fields of a RawBatch."""

    boxes: RaggedRef
    labels: RaggedRef
    counts: StridedRef
    mask: StridedRef
    images: int
    rows: int
    joined: bool


class Reader:
    """Makes the `StridedRef`s of one call, and keeps their memory alive."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.views: list[Array] = []  # No output may overlap them.

    def ref(self, view: Array, dtypes: set[DType], before: int, after: int) -> StridedRef:
        """Of the three axes, the view lacks `before` at the front and `after` at the back."""
        self.views.append(view)
        if view.dtype not in dtypes:  # An unusual type, or another byte order.
            is_real = dtypes is REALS or view.dtype.kind == "f"
            view = self.backend.convert(view, FLOAT64 if is_real else INT64, -1)
            self.views.append(view)
        steps = *(0,) * before, *view.strides, *(0,) * after
        return StridedRef(self.backend.address(view), KINDS[view.dtype], *steps)

    def boxes(self, view: Array) -> RaggedRef:
        """(N, 4) or (B, N, 4)."""
        return RaggedRef(self.ref(view, REALS, 3 - view.ndim, 0), 0, view.shape[-2])

    def _per_box(self, view: Array) -> StridedRef:
        return self.ref(view, NUMBERS, 2 - view.ndim, 1)

    def _parts(self, views: Sequence[Array], dtypes: set[DType]) -> RaggedRef:
        """Vectors or matrices, one for each image."""
        rows = []
        for view in views:
            address, kind, _, *steps = self.ref(view, dtypes, 1, 2 - view.ndim)
            rows.append((address, kind, *steps, view.shape[0]))
        parts = self.ref(self.backend.upload(np.array(rows, INT64)), NUMBERS, 1, 0)
        return RaggedRef(NO_REF, parts.address, max([row[-1] for row in rows]))

    def batch(self, views: BatchViews) -> Rows:
        """Counts on a GPU stay unchecked, and the kernels hold them to the rows that exist."""
        backend, boxes, labels, size = self.backend, views.boxes, views.labels, views[3:5]
        if views.form == "list" and not backend.is_host:  # To join them would take two launches.
            names = self._parts(labels, NUMBERS) if labels else NO_LISTS
            return Rows(self._parts(boxes, REALS), names, NO_REF, NO_REF, *size, False)
        if views.form == "list":
            self.views += boxes
            self.views += labels
            boxes = [backend.concatenate(boxes, FLOAT32)]
            labels = [np.concatenate([*map(backend.download, labels)])] if labels else []
        joined, present = self.boxes(boxes[0]), presence(backend, views)
        names = RaggedRef(self._per_box(labels[0]), 0, joined.width) if labels else NO_LISTS
        ref = NO_REF if present is None else self._per_box(present)
        counts, mask = (ref, NO_REF) if views.mask is None else (NO_REF, ref)
        return Rows(joined, names, counts, mask, *size, views.form != "padded")

    def predictions(
        self, scores: Any, predicted: Any, batch: Shape, width: int | None, columns: int
    ) -> tuple[Predictions, int]:
        """And how many each image has. `batch` is (B,), or () for one image."""
        score_ref, shape = self._reals("scores", scores, batch, width, None)
        box_ref, _ = self._reals("predicted", predicted, batch, shape[-2], columns)
        return Predictions(score_ref, box_ref, shape[-1]), shape[-2]

    def real_view(self, name: str, value: Any) -> Array:
        """Of floating-point numbers. It is no copy, not even of bfloat16 on the host."""
        torch = sys.modules.get("torch")
        if torch and self.backend.is_host and is_tensor(value) and value.dtype == torch.bfloat16:
            return HOST.view(name, value.detach().view(torch.int16)).view(BFLOAT16)
        if type(value) is np.ndarray and value.dtype == BFLOAT16:
            return value
        view = self.backend.view(name, value)
        if view.dtype.kind != "f" and view.dtype != BFLOAT16:
            raise TypeError(f"{name} must hold floating-point numbers; got dtype {view.dtype}")
        return view

    def _reals(
        self, name: str, value: Any, batch: Shape, width: int | None, columns: int | None
    ) -> tuple[StridedRef, Shape]:
        view = self.real_view(name, value)
        shape = view.shape
        fits = len(shape) == len(batch) + 2 and shape[:-2] == batch
        if not (fits and width in (None, shape[-2]) and columns in (None, shape[-1])):
            sides = *map(str, batch), "P" if width is None else str(width), str(columns or "C")
            hint = "; transpose its last two axes" if fits and shape[-1] == width else ""
            raise ValueError(f"{name} must have shape ({', '.join(sides)}); got {shape}{hint}")
        return self.ref(view, REALS, 1 - len(batch), 0), shape

    def box_lists(self, name: str, value: Any, batch: Shape) -> RaggedRef:
        """A list with each image's boxes, a (B, N, 4) array, or one (N, 4) array for all."""
        if batch and is_list_of_images(value):
            if len(value) != batch[0]:
                raise ValueError(f"{name} has {len(value)} images, but boxes has {batch[0]}")
            named = enumerate(value)
            views = [box_view(self.backend, f"{name} of image {i}", part) for i, part in named]
            return self._parts(views, REALS)
        view = self.backend.view(name, value)
        if view.ndim != 3:
            view = box_view(self.backend, name, value)
        elif (view.shape[0], view.shape[2]) != (*batch, 4):
            wanted = f"({batch[0]}, N, 4)" if batch else "(N, 4)"
            raise ValueError(f"{name} must have shape {wanted}; got {tuple(view.shape)}")
        return self.boxes(view)

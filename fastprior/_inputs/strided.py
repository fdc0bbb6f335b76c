"""Arrays that the matchers read where they lie: batches in every form, predictions, box lists."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.choose import is_on_host
from .._backends.host import Backend
from .._backends.libraries import is_tensor
from .._core import strided
from .._core.assign.records import CONTESTED, Predictions, RaggedRef
from .._core.strided import NO_REF, StridedRef
from .._core.types import BFLOAT16, FLOAT32, FLOAT64, INT64, Array, DType, Shape
from .arrays import box_view
from .batch import BYTES_PER_BOX, Ragged, is_list_of_images
from .counts import check_count_layout, host_offsets

_REALS: dict[DType, int] = {
    FLOAT32: strided.KIND_FLOAT32,
    np.dtype(np.float16): strided.KIND_FLOAT16,
    BFLOAT16: strided.KIND_BFLOAT16,
    FLOAT64: strided.KIND_FLOAT64,
}
_WHOLES: dict[DType, int] = {
    INT64: strided.KIND_INT64,
    np.dtype(np.int32): strided.KIND_INT32,
    np.dtype(np.uint8): strided.KIND_BYTE,
    np.dtype(np.bool_): strided.KIND_BYTE,
}
_NUMBERS = _REALS | _WHOLES
NO_LISTS = RaggedRef(NO_REF, 0, 0)
NO_PREDICTIONS = Predictions(NO_REF, NO_REF, 0)


class Rows(NamedTuple):
    """The first fields of a Source."""

    boxes: RaggedRef
    labels: RaggedRef
    counts: StridedRef
    mask: StridedRef
    images: int
    rows: int
    joined: bool


class Reader:
    """Makes the tables of one call, and keeps their memory alive."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.views: list[Array] = []  # No output may overlap them.

    def _table(self, view: Array, kinds: dict[DType, int], before: int, after: int) -> StridedRef:
        """The view lacks `before` axes at the front and `after` at the back."""
        self.views.append(view)
        if view.dtype not in kinds:  # An unusual type, or another byte order.
            is_real = kinds is _REALS or view.dtype.kind == "f"
            view = self.backend.convert(view, FLOAT64 if is_real else INT64, -1)
            self.views.append(view)
        address = view.ctypes.data if self.backend.is_host else view.address
        return StridedRef(address, kinds[view.dtype], *(0,) * before, *view.strides, *(0,) * after)

    def boxes(self, view: Array) -> RaggedRef:
        """(N, 4) or (B, N, 4)."""
        return RaggedRef(self._table(view, _REALS, 3 - view.ndim, 0), 0, view.shape[-2])

    def _per_box(self, view: Array) -> StridedRef:
        return self._table(view, _NUMBERS, 2 - view.ndim, 1)

    def _parts(self, views: Sequence[Array], kinds: dict[DType, int]) -> RaggedRef:
        """Vectors or matrices, one for each image."""
        rows = []
        for view in views:
            address, kind, _, *steps = self._table(view, kinds, 1, 2 - view.ndim)
            rows.append((address, kind, *steps, view.shape[0]))
        parts = self._table(self.backend.upload(np.array(rows, INT64)), _WHOLES, 1, 0)
        return RaggedRef(NO_REF, parts.address, max([row[-1] for row in rows]))

    def batch(self, boxes: Any, labels: Any, counts: Any) -> tuple[Rows, bool]:
        """A batch in any form, and whether it is one image without a batch axis."""
        if is_list_of_images(boxes):
            rows = self._listed(Ragged(boxes, labels, counts))
        else:
            rows = self._stacked(boxes, labels, counts)
        if rows.rows >= CONTESTED:
            raise ValueError(
                f"boxes has {rows.rows:,} rows; a batch holds at most {CONTESTED - 1:,}"
            )
        self.backend.check_memory(rows.rows, BYTES_PER_BOX, "boxes")
        return rows, rows.joined and rows.counts is NO_REF

    def _listed(self, ragged: Ragged) -> Rows:
        backend, (boxes, labels) = self.backend, ragged.views(self.backend)
        lengths = [part.shape[0] for part in boxes]
        if not backend.is_host:  # To join them would take two launches.
            names = self._parts(labels, _NUMBERS) if labels else NO_LISTS
            joined = self._parts(boxes, _REALS)
            return Rows(joined, names, NO_REF, NO_REF, len(boxes), sum(lengths), False)
        self.views += boxes
        self.views += labels
        joined, names = self.boxes(backend.concatenate(boxes, FLOAT32)), NO_LISTS
        if labels:
            names = RaggedRef(self._per_box(np.concatenate(labels)), 0, joined.width)
        counts = self._per_box(np.array(lengths, INT64))
        return Rows(joined, names, counts, NO_REF, len(boxes), joined.width, True)

    def _stacked(self, boxes: Any, labels: Any, counts: Any) -> Rows:
        view = self.backend.view("boxes", boxes)
        padded = view.ndim == 3
        if not padded:
            view = box_view(self.backend, "boxes", boxes)
        elif view.shape[2] != 4 or view.dtype.kind == "b":
            raise ValueError(f"padded boxes must be (B, N, 4) numbers; got {tuple(view.shape)}")
        shape, names = tuple(view.shape[:-1]), NO_LISTS
        if labels is not None:
            names = RaggedRef(self._per_box(self._one_each("labels", labels, shape)), 0, shape[-1])
        images, lengths, mask = shape[0] if padded else 1, NO_REF, NO_REF
        if counts is not None and padded and _axes(counts) > 1:
            flags = self._one_each("the mask in counts", counts, shape)
            if flags.dtype.kind != "b":
                raise TypeError(f"the mask in counts must have dtype bool; got {flags.dtype}")
            mask = self._per_box(flags)
        elif counts is not None:
            given = self._counts(counts, shape)
            images, lengths = len(given), self._table(given, _WHOLES, 1, 1)
        return Rows(self.boxes(view), names, lengths, mask, images, view.size // 4, not padded)

    def _one_each(self, name: str, value: Any, shape: Shape) -> Array:
        view = self.backend.view(name, value)
        if view.shape != shape:
            raise ValueError(
                f"{name} must have shape {shape}, one for each box; got {tuple(view.shape)}"
            )
        return view

    def _counts(self, counts: Any, shape: Shape) -> Array:
        """On a GPU they stay there unchecked, and the kernels hold them to the rows that exist."""
        if self.backend.is_host or is_on_host("counts", counts):
            offsets = host_offsets(counts)
            host = offsets[1:] - offsets[:-1]
            if len(shape) == 1 and offsets[-1] != shape[0]:
                raise ValueError(f"counts sum to {offsets[-1]}, but boxes has {shape[0]} rows")
            if len(shape) == 2 and (most := host.max(initial=0)) > shape[1]:
                raise ValueError(f"counts has {most}, but boxes is padded to {shape[1]} rows")
            view = self.backend.upload(host)
        else:
            view = self.backend.view("counts", counts)
            check_count_layout(view)
        if len(shape) == 2 and len(view) != shape[0]:
            raise ValueError(f"counts has {len(view)} images, but boxes has {shape[0]}")
        return view

    def predictions(
        self, scores: Any, predicted: Any, batch: Shape, width: int | None
    ) -> tuple[Predictions, int]:
        """And how many each image has. `batch` is (B,), or () for one image."""
        score_table, shape = self._reals("scores", scores, batch, width, None)
        box_table, _ = self._reals("predicted", predicted, batch, shape[-2], 4)
        return Predictions(score_table, box_table, shape[-1]), shape[-2]

    def _reals(
        self, name: str, value: Any, batch: Shape, width: int | None, columns: int | None
    ) -> tuple[StridedRef, Shape]:
        if (
            self.backend.is_host
            and is_tensor(value)
            and value.dtype == sys.modules["torch"].bfloat16
        ):
            bits = value.detach().view(sys.modules["torch"].int16)
            view = self.backend.view(name, bits).view(BFLOAT16)
        else:
            view = self.backend.view(name, value)
        shape = view.shape
        fits = len(shape) == len(batch) + 2 and shape[:-2] == batch
        if not (fits and width in (None, shape[-2]) and columns in (None, shape[-1])):
            sides = *map(str, batch), "P" if width is None else str(width), str(columns or "C")
            hint = "; transpose its last two axes" if fits and shape[-1] == width else ""
            raise ValueError(f"{name} must have shape ({', '.join(sides)}); got {shape}{hint}")
        if view.dtype.kind != "f" and view.dtype != BFLOAT16:
            raise TypeError(f"{name} must hold floating-point numbers; got dtype {view.dtype}")
        return self._table(view, _REALS, 1 - len(batch), 0), shape

    def box_lists(self, name: str, value: Any, batch: Shape) -> RaggedRef:
        """A list with each image's boxes, a (B, N, 4) array, or one (N, 4) array for all."""
        if batch and is_list_of_images(value):
            if len(value) != batch[0]:
                raise ValueError(f"{name} has {len(value)} images, but boxes has {batch[0]}")
            named = enumerate(value)
            views = [box_view(self.backend, f"{name} of image {i}", part) for i, part in named]
            return self._parts(views, _REALS)
        view = self.backend.view(name, value)
        if view.ndim != 3:
            view = box_view(self.backend, name, value)
        elif (view.shape[0], view.shape[2]) != (*batch, 4):
            wanted = f"({batch[0]}, N, 4)" if batch else "(N, 4)"
            raise ValueError(f"{name} must have shape {wanted}; got {tuple(view.shape)}")
        return self.boxes(view)


def _axes(value: Any) -> int:
    """np.ndim would take another library's device array for a scalar."""
    if not hasattr(value, "ndim") and hasattr(value, "__cuda_array_interface__"):
        return len(value.__cuda_array_interface__["shape"])
    return int(np.ndim(value))

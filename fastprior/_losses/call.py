"""What all losses do: refer to their arrays, check their batch, and total their sums."""

from typing import Any, NamedTuple

import numpy as np

from .._core.assign.records import CONTESTED, RawBatch
from .._core.assign.verdicts import INVALID, WRONG_UNITS
from .._core.losses.records import Targets, Totals, Upstream
from .._core.losses.sums import TERMS
from .._core.strided import NO_REF, NUMBERS, REALS, StridedRef
from .._core.types import BACKGROUND, FLOAT32, IGNORED, Array, Shape
from .._inputs.batch import RaggedBatch
from .._inputs.invalid import Validity, refuse_invalid
from .._inputs.strided import Reader


class Saved(NamedTuple):
    """What a whole loss's backward pass needs of its forward pass. All are contiguous."""

    scales: Any  # float32, shaped like the terms
    labels: Any  # (B, P) int64
    quality: Any  # (B, P) float32
    boxes: Any  # (B, P, 4) float32


class Sums(NamedTuple):
    """Scratch for partial sums."""

    classes: Array
    class_parts: int  # of a group
    rows: Array
    row_parts: int


class LossCall(Reader):
    def rows(self, name: str, value: Any, shape: Shape, why: str) -> StridedRef:
        """An optional (B, P) or (P,) array of numbers."""
        if value is None:
            return NO_REF
        view = self.shaped(name, self.backend.view(name, value), shape, why)
        return self.ref(view, REALS, 2 - view.ndim, 1)

    def matrices(self, view: Array) -> StridedRef:
        """(B, P, C) or (P, C)."""
        return self.ref(view, REALS, 3 - view.ndim, 0)

    def reals(self, name: str, value: Any) -> StridedRef:
        return self.matrices(self.real_view(name, value))

    def flat(self, value: Any) -> Array:
        return self.backend.flat(self.backend.view("a result", value))

    @staticmethod
    def shaped(name: str, view: Array, shape: Shape, why: str) -> Array:
        if view.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, {why}; got {tuple(view.shape)}")
        return view

    def targets(self, saved: Saved) -> Targets:
        labels, quality = (self.backend.view("saved", part) for part in saved[1:3])
        boxes = self.reals("saved", saved.boxes)
        return Targets(self.ref(labels, NUMBERS, 0, 1), self.ref(quality, REALS, 0, 1), boxes)

    def upstream(self, gradient: Any, scales: Any = None, class_column: int = 0) -> Upstream:
        """With `scales`, both have three columns. Without, there is a number for each group."""
        view = self.real_view("the upstream gradient", gradient)
        if scales is None:
            return Upstream(self.ref(view, REALS, 2 - view.ndim, 1), NO_REF, 0)
        return Upstream(self.matrices(view), self.reals("scales", scales), class_column)

    def checked_batch(
        self, batch: RaggedBatch, images: int, valid: Validity, explains: bool
    ) -> tuple[RawBatch, StridedRef]:
        """And its verdict, which stays where the kernels run."""
        rows = self.batch(batch.read(self.backend, CONTESTED - 1))
        if rows.images != images:
            hint = "; concatenated boxes need counts" if rows.images == 1 else ""
            raise ValueError(f"boxes has {rows.images} images, but logits has {images}{hint}")
        rule = valid.box_format, valid.allows_flat, valid.classes, BACKGROUND, IGNORED, valid.units
        raw = RawBatch._make((*rows, *rule, NO_REF, 0))
        verdict = self.backend.kernels.matcher_verdict(raw)
        if self.may_wait(explains) and self.backend.download(verdict)[0] in (WRONG_UNITS, INVALID):
            refuse_invalid(batch, valid)
        return raw, self.ref(verdict, NUMBERS, 1, 1)

    def may_wait(self, explains: bool) -> bool:
        return explains or self.backend.is_host

    def has_nan(self, result: Any, explains: bool) -> bool:
        """False where it would have to wait."""
        backend = self.backend
        return self.may_wait(explains) and bool(np.isnan(backend.download(self.flat(result))).any())

    def sums(self, groups: int, class_parts: int, row_parts: int) -> Sums:
        classes = self.backend.scratch((groups * class_parts,), FLOAT32)
        rows = self.backend.scratch((groups * row_parts * TERMS,), FLOAT32)
        return Sums(classes, class_parts, rows, row_parts)

    def total(self, kind: int, groups: int, sums: Sums, out: Any, scales: Any, **more: Any) -> None:
        """`more` are the last fields of `Totals`."""
        job = Totals(kind, groups, *sums, self.flat(out), self.flat(scales), **more)
        self.backend.kernels.loss_totals(job)

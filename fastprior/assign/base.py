"""The call that all assigners but `Assigner` share: a batch goes in, targets come out."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._core import batch as records
from .._core.batch import (
    ANY_UNITS,
    AS_IN_THE_CALL,
    NO_LISTS,
    NO_PREDICTIONS,
    AssignArgs,
    AssignOutputs,
    PointGrid,
    Predictions,
    RaggedRef,
    Validity,
)
from .._core.faults import LOGITS, NO_SCORES, PROBABILITIES
from .._core.matchers.common import Level, level_table
from .._core.matchers.task_aligned import TaskAligned
from .._core.select import LONGEST_LIST
from .._core.types import (
    CXCYWHR,
    FLOAT32,
    INT32,
    INT64,
    XYXY,
    Array,
    NumPyArray,
    Real,
    Shape,
    record,
)
from .._inputs.arrays import real_view
from .._inputs.backend import HOST, Backend
from .._inputs.batch import RaggedBatch, Reader, named_parts, units_of
from .._util import checks
from .._util.kinds import ArrayLike, BatchLike
from .._util.memory import keep_when_freed
from .._util.torch_compat import uncompiled
from ..priors.generators import write_level
from ..priors.prior_set import PriorSet, checked_priors
from ..targets import Assignment, Origin, SparseAssignment, with_origin

Coding: TypeAlias = Literal["corners", "deltas", "distances"]
Invalid: TypeAlias = Literal["raise", "skip"]
Subclass = TypeVar("Subclass", bound="BaseAssigner")

_CODINGS = {
    "corners": records.TARGET_CORNERS,
    "deltas": records.TARGET_DELTAS,
    "distances": records.TARGET_DISTANCES,
}
_SCORE_KINDS = {None: NO_SCORES, "probabilities": PROBABILITIES, "logits": LOGITS}
_OUT_NAMES = "out.matched", "out.labels", "out.quality", "out.targets"
_MOST_CELLS = 2**22  # along one side, so that float32 tells neighbouring points apart


class Layout(NamedTuple):
    """An assigner's own priors, as its kernels need them."""

    priors: Any = None  # as given
    boxes: NumPyArray | None = None  # float32
    table: NumPyArray = level_table([])
    levels: int = 0
    variances: tuple[Real, ...] = (np.float32(1),) * 4

    def check_coding(self, coding: str, call_may_bring_priors: bool) -> None:
        if coding == "distances" and not self.levels:
            raise ValueError("coding='distances' needs priors with levels, such as a point_grid")
        if coding == "deltas" and self.priors is None and not call_may_bring_priors:
            raise ValueError("coding='deltas' needs priors, and this assigner has none")


def any_priors(priors: Any) -> Layout:
    """A PriorSet, a (P, 4) array or None."""
    if priors is None:
        return Layout()
    if not isinstance(priors, PriorSet):
        boxes = checked_priors("priors", priors)
        return Layout(boxes, HOST.convert(boxes, FLOAT32))
    height, width = priors.image_size if priors.normalized else (1, 1)
    levels = [
        Level(first, *grid.cells, grid.step[0] / height, grid.step[1] / width, grid.offset, side)
        for grid, first in zip(priors.levels, priors.level_offsets, strict=False)
        for side in [grid.sides[0, 0] / width]
    ]
    boxes, variances = HOST.convert(priors.boxes, FLOAT32), tuple(map(np.float32, priors.variances))
    return Layout(priors, boxes, level_table(levels), len(levels), variances)


def points(priors: Any) -> Layout:
    """For the matchers that find a cell by arithmetic, and never search the priors."""
    if not isinstance(priors, PriorSet) or not priors.levels:
        raise ValueError("priors has no levels; make it with point_grid(image_size, strides)")
    if priors.normalized:
        raise ValueError("priors must be in pixels, like those of point_grid; they are normalized")
    for i, (grid, first) in enumerate(zip(priors.levels, priors.level_offsets, strict=False)):
        if len(grid.sides) != 1:
            raise ValueError(f"priors must have one per cell; level {i} has {len(grid.sides)}")
        if max(grid.cells) > _MOST_CELLS or min(grid.step) <= 0:
            raise ValueError(f"priors: level {i} has {grid.cells} cells at a step of {grid.step}")
        expected = np.empty((grid.size, 4), FLOAT32)
        write_level(grid, expected)
        if np.abs(priors.boxes[first : first + grid.size] - expected).max() > 0.01 * min(grid.step):
            raise ValueError(f"priors: level {i} is clipped, or not centred on its cells")
    return any_priors(priors)


def list_length(name: str, value: Any, lists: int = 1) -> int:
    """Of the lists of best priors that a box keeps."""
    return checks.count(name, value, 1, LONGEST_LIST // lists)


class BaseAssigner:
    """A subclass checks its own settings, and gives the record that chooses its kernels."""

    # What `scores` holds, if the rule reads predictions.
    _scores: ClassVar[Literal["probabilities", "logits", None]] = None
    _takes_priors = False
    _box_format = XYXY
    _allows_flat = False

    def __init__(self, layout: Layout, rule: Any, common: Sequence[Any], **settings: Any) -> None:
        """`common` are the settings that all have: coding, background, ignore and invalid."""
        coding, background, ignore, invalid = common
        if coding is not None:
            layout.check_coding(checks.choice("coding", coding, _CODINGS), self._takes_priors)
        self._labels = checks.label("background", background), checks.label("ignore", ignore)
        self._skips = checks.choice("invalid", invalid, ("raise", "skip")) == "skip"
        self._layout, self._rule = layout, rule
        self._settings: dict[str, Any] = settings | {
            "coding": coding,
            "background": self._labels[0],
            "ignore": self._labels[1],
            "invalid": invalid,
        }
        self._coding = _CODINGS.get(coding, records.NO_TARGETS)
        self._units = AS_IN_THE_CALL if layout.priors is None else units_of(layout.priors)
        self._validities: dict[tuple[int, bool], Validity] = {}

    @uncompiled
    def __call__(
        self,
        boxes: BatchLike,
        labels: BatchLike | None,
        counts: ArrayLike | None = None,
        *,
        scores: ArrayLike | None = None,
        predicted: ArrayLike | None = None,
        priors: BatchLike | None = None,
        regions: BatchLike | None = None,
        out: Assignment | None = None,
    ) -> Assignment:
        """The dense targets of a batch.

        Args:
            boxes: A list with one (N, 4) array per image, the rows of all images concatenated, a
                padded (B, N, 4) array, or an Arrow, polars or pandas column of lists. One (N, 4)
                array without `counts` is one image; then no other argument and no result has a
                batch axis.
            labels: Classes counted from 0, one for each box and arranged alike. None makes all 0.
            counts: (B,) boxes per image. For a padded array it may be a boolean (B, N) mask.
            scores: (B, P, C), for the assigners that read predictions. Any strides, and float16,
                bfloat16, float32 or float64; it is not copied.
            predicted: (B, P, 4) boxes likewise, in the units and format of `boxes`.
            priors: For `MaxIoUAssigner`, in place of its own: a list with each image's, a
                (B, P, 4) array, or one (P, 4) array for all.
            regions: Each image's ignore regions, for an assigner with `ignore_iof`.
            out: An earlier result, or an Assignment of your own buffers.

        Returns:
            An Assignment of the inputs' kind, on their device.

        >>> assigner = FCOSAssigner(point_grid(16, [8]), coding="distances")
        >>> found = assigner([[[0, 0, 8, 10]], []], [[3], []])
        >>> found.labels.tolist(), found.targets[0, 0].tolist()
        ([[3, -1, -1, -1], [-1, -1, -1, -1]], [0.5, 0.5, 0.5, 0.75])
        """
        buffers = []
        if out is not None:
            if not isinstance(out, Assignment):
                raise TypeError(f"out must be an Assignment; got {type(out).__name__}")
            if (out.targets is None) == bool(self._coding):
                wanted, coding = "an array" if self._coding else "None", self._settings["coding"]
                raise ValueError(f"out.targets must be {wanted} with coding={coding!r}")
            parts = out.matched, out.labels, out.quality, out.targets
            buffers = list(zip(_OUT_NAMES, parts, strict=True))
        batch = RaggedBatch(boxes, labels, counts, 5 if self._box_format == CXCYWHR else 4)
        others = scores, predicted, priors, regions
        with batch.backend_for(self._named(*others) + buffers) as backend:
            reader = Reader(backend)
            valid, inputs = self._read(reader, batch, *others)
            shape = (*batch.shape, inputs[1])
            results, outputs = self._outputs(backend, shape, buffers, reader.views)
            job = record(AssignArgs, (*inputs, outputs, True))
            backend.kernels.matcher_run(job, batch.gather(backend, valid, job), self._rule)
        return with_origin(Assignment(*results) if out is None else out, self._origin(job))

    @uncompiled
    def sparse(
        self,
        boxes: BatchLike,
        labels: BatchLike | None,
        counts: ArrayLike | None = None,
        *,
        scores: ArrayLike | None = None,
        predicted: ArrayLike | None = None,
        priors: BatchLike | None = None,
        regions: BatchLike | None = None,
    ) -> SparseAssignment:
        """Only the priors that are not background. On a GPU it waits, to learn how many.

        `boxes`, `labels`, `counts`, `scores`, `predicted`, `priors` and `regions` are as in a call.

        Returns:
            A SparseAssignment of the inputs' kind, on their device.

        >>> found = FCOSAssigner(point_grid(16, [8])).sparse([[], [[8, 0, 16, 16]]], [[], [3]])
        >>> found.offsets.tolist(), found.prior.tolist()
        ([0, 0, 2], [1, 3])
        """
        batch = RaggedBatch(boxes, labels, counts, 5 if self._box_format == CXCYWHR else 4)
        others = scores, predicted, priors, regions
        with batch.backend_for(self._named(*others)) as backend:
            reader = Reader(backend)
            valid, inputs = self._read(reader, batch, *others)
            size = inputs[0] * inputs[1]
            spare = 0 if backend.is_host else size  # A GPU's matchers use the labels as scratch.
            sizes = (size, INT32), (spare, INT64), (size, FLOAT32), (0, FLOAT32)
            scratch = self._record_of([backend.scratch((count,), dtype) for count, dtype in sizes])
            job = AssignArgs._make((*inputs, scratch, False))
            gt = batch.gather(backend, valid, job)
            backend.kernels.matcher_run(job, gt, self._rule)
            parts = backend.kernels.matcher_count(job)
            starts = np.zeros(parts.size + 1, INT64)
            np.cumsum(parts, out=starts[1:])
            shape = (int(starts[-1]),)
            prior, prior_view = backend.empty(shape, INT32)
            results, outputs = self._outputs(backend, shape, [], [])
            backend.kernels.matcher_write_sparse(job, gt, starts, prior_view, outputs)
            offsets = backend.result(starts[:: parts.shape[1]])
        return with_origin(SparseAssignment(offsets, prior, *results), self._origin(job))

    def __reduce__(self) -> tuple[Any, ...]:
        priors = () if self._layout.priors is None else (self._layout.priors,)
        state = {"_allows_flat": self._allows_flat, "_units": self._units}
        return functools.partial(type(self), **self._settings), priors, state

    def __repr__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in self._settings.items()]
        if self._layout.priors is not None:
            parts.insert(0, f"<{len(self._layout.priors)} priors>")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _named(
        self, scores: Any, predicted: Any, priors: Any, regions: Any
    ) -> list[tuple[str, Any]]:
        """The call's other arrays, if they are those that the rule takes."""
        name = type(self).__name__
        if self._scores and (scores is None or predicted is None):
            raise TypeError(f"{name} needs scores ({self._scores}) and predicted")
        if not self._scores and (scores is not None or predicted is not None):
            raise TypeError(f"{name} reads no predictions; leave out scores and predicted")
        named = [("scores", scores), ("predicted", predicted)]
        if priors is not None:
            if not self._takes_priors:
                raise TypeError(f"{name} takes no priors in a call")
            if self._coding == records.TARGET_DISTANCES:
                raise ValueError("coding='distances' needs strides, which priors in a call lack")
            named += named_parts("priors", priors)
        elif self._takes_priors and self._layout.priors is None:
            raise TypeError(f"{name} needs priors, when it is built or in the call")
        if regions is not None:
            if self._settings.get("ignore_iof") is None:
                raise TypeError("regions needs a MaxIoUAssigner or an ATSSAssigner with ignore_iof")
            named += named_parts("regions", regions)
        return named

    def _read(
        self,
        reader: Reader,
        batch: RaggedBatch,
        scores: Any,
        predicted: Any,
        priors: Any,
        regions: Any,
    ) -> tuple[Validity, tuple[Any, ...]]:
        """What the batch's rows must be, and the first fields of an AssignArgs."""
        backend, layout, images = reader.backend, self._layout, batch.read(reader).images
        boxes, predictions, classes = NO_LISTS, NO_PREDICTIONS, 2**63
        if priors is not None:
            boxes = reader.box_lists("priors", priors, batch.shape)
        elif layout.boxes is not None:
            boxes = reader.boxes(backend.resident(layout.boxes))
        if self._scores:
            width = None if layout.boxes is None else boxes.width
            scores = _predictions(backend, "scores", scores, batch.shape, width, None)
            width, classes = scores.shape[-2:]
            predicted = _predictions(
                backend, "predicted", predicted, batch.shape, width, batch.columns
            )
            predictions = Predictions(reader.ref(scores), reader.ref(predicted), classes)
            boxes = boxes if boxes.width == width else RaggedRef(boxes.ref, 0, width)
        ignored = NO_LISTS if regions is None else reader.box_lists("regions", regions, batch.shape)
        grid = record(PointGrid, (backend.resident(layout.table), layout.levels))
        key = classes, priors is None
        valid = self._validities.get(key) or self._validities.setdefault(key, self._validity(*key))
        return valid, (images, boxes.width, boxes, grid, ignored, predictions)

    def _validity(self, classes: int, has_own_priors: bool) -> Validity:
        # A library's own logits may lie just above 0 at first, and so look like probabilities.
        is_trusted = self._allows_flat and self._scores == "logits"
        return Validity(
            box_format=self._box_format,
            flat=records.ANY_FLAT if self._allows_flat else records.NEVER_FLAT,
            units=self._units if has_own_priors or self._allows_flat else AS_IN_THE_CALL,
            most_label=classes - 1,
            background=self._labels[0],
            ignore=self._labels[1],
            skips=self._skips,
            scores=NO_SCORES if is_trusted else _SCORE_KINDS[self._scores],
        )

    def _origin(self, job: AssignArgs) -> Origin:
        return Origin(self._settings["coding"], job.width, self._labels[0])

    def _record_of(self, buffers: list[Array]) -> AssignOutputs:
        settings = self._coding, self._box_format, *self._labels, self._layout.variances
        return AssignOutputs._make((*buffers, *settings))

    def _outputs(
        self, backend: Backend, shape: Shape, buffers: list[tuple[str, Any]], inputs: list[Array]
    ) -> tuple[list[Any], AssignOutputs]:
        layouts = (shape, INT32), (shape, INT64), (shape, FLOAT32), ((*shape, 4), FLOAT32)
        if backend.is_host and not buffers:
            keep_when_freed(math.prod(shape) * (32 if self._coding else 16))
        results, views = backend.outputs(layouts[: 4 if self._coding else 3], buffers, inputs)
        if not self._coding:  # No target is written, but the kernels need an array of that type.
            results.append(None)
            views.append(views[-1])
        return results, self._record_of(views)


def _predictions(
    backend: Backend, name: str, value: Any, batch: Shape, width: int | None, columns: int | None
) -> Array:
    """(B, P, C), or (P, C) for one image. None allows any size."""
    view = real_view(backend, name, value)
    shape = view.shape
    fits = len(shape) == len(batch) + 2 and shape[:-2] == batch
    if not (fits and width in (None, shape[-2]) and columns in (None, shape[-1])):
        sides = *map(str, batch), "P" if width is None else str(width), str(columns or "C")
        hint = "; transpose its last two axes" if fits and shape[-1] == width else ""
        raise ValueError(f"{name} must have shape ({', '.join(sides)}); got {shape}{hint}")
    return view


def as_original(assigner: Subclass) -> Subclass:
    """For adapters, which keep their library's loss where fastprior would depart from it.

    Other libraries match a box whose width or height is 0 like any other, in any units.
    """
    assigner._allows_flat, assigner._units = True, ANY_UNITS
    assigner._validities.clear()
    if isinstance(assigner._rule, TaskAligned):
        assigner._rule = assigner._rule._replace(as_ultralytics=True)
    return assigner


def in_known_units(assigner: Any) -> Any:
    """For boxes that the package has scaled itself, however small that has made them.

    It takes any assigner that has not been called yet, and so an `Assigner` too.
    """
    assigner._units = ANY_UNITS
    return assigner


def rule_of(assigner: BaseAssigner) -> tuple[Any, int]:
    """The record that chooses its kernels, and its boxes' format. A loss launches them itself."""
    return assigner._rule, assigner._box_format

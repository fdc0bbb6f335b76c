"""The call that all assigners but `Assigner` share: a batch goes in, targets come out."""

import functools
import math
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._backends.base import Backend
from .._core.assign import records
from .._core.assign.records import AssignArgs, AssignOutputs, PointGrid, RaggedRef, RawBatch
from .._core.assign.verdicts import ANY_UNITS, INVALID, WRONG_UNITS
from .._core.score_range import LOGITS, PROBABILITIES, contradicts
from .._core.strided import NO_REF
from .._core.types import CXCYWHR, FLOAT32, INT32, INT64, XYXY, Array, Shape
from .._inputs.batch import RaggedBatch, named_parts
from .._inputs.invalid import Validity, refuse_invalid, units_of
from .._inputs.strided import NO_LISTS, NO_PREDICTIONS, Reader
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import ArrayLike, BatchLike
from .._util.memory import keep_when_freed
from ..targets import Assignment, SparseAssignment
from .layout import Layout

Coding: TypeAlias = Literal["corners", "deltas", "distances"]
Invalid: TypeAlias = Literal["raise", "skip"]
Subclass = TypeVar("Subclass", bound="BaseAssigner")

_CODINGS = {
    "corners": records.TARGET_CORNERS,
    "deltas": records.TARGET_DELTAS,
    "distances": records.TARGET_DISTANCES,
}
_PARTS = ("matched", "labels", "quality", "targets")
_ANY_CLASS = 2**63 - 1
_SCORE_KINDS = {"probabilities": PROBABILITIES, "logits": LOGITS}
_WRONG_SCORES = {
    "probabilities": "scores must be probabilities, not logits, but some lie outside [0, 1]; "
    "apply the sigmoid first",
    "logits": "scores must be logits, but they look like probabilities: all lie in [0, 1], and "
    "most below 0.1; pass them without the sigmoid or softmax",
}


class _Arguments(NamedTuple):
    batch: RaggedBatch
    scores: Any
    predicted: Any
    priors: Any
    regions: Any


class BaseAssigner:
    """A subclass checks its settings, and gives the record that chooses its kernels."""

    # What `scores` holds, if the rule reads predictions.
    _scores: ClassVar[Literal["probabilities", "logits", None]] = None
    _takes_priors = False
    _box_format = XYXY
    _allows_flat = False

    def __init__(self, layout: Layout, rule: Any, **settings: Any) -> None:
        coding = settings["coding"]
        if coding is not None:
            layout.check_coding(checks.choice("coding", coding, _CODINGS), self._takes_priors)
        for name in ("background", "ignore"):
            settings[name] = checks.label(name, settings[name])
        self._raises = checks.choice("invalid", settings["invalid"], ("raise", "skip")) == "raise"
        self._layout, self._rule, self._settings = layout, rule, settings
        self._coding = _CODINGS.get(coding, records.NO_TARGETS)
        self._units = units_of(layout.priors)
        self._labels = settings["background"], settings["ignore"]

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
            boxes: A list with one (N, 4) array per image, the rows of all images concatenated, or
                a padded (B, N, 4) array. One (N, 4) array without `counts` is one image; then no
                other argument and no result has a batch axis.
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
        if out is not None and not isinstance(out, Assignment):
            raise TypeError(f"out must be an Assignment; got {type(out).__name__}")
        if out is not None and (out.targets is None) == bool(self._coding):
            wanted = "an array" if self._coding else "None"
            coding = self._settings["coding"]
            raise ValueError(f"out.targets must be {wanted} with coding={coding!r}")
        given = _Arguments(self._batch(boxes, labels, counts), scores, predicted, priors, regions)
        buffers = [] if out is None else [(f"out.{part}", getattr(out, part)) for part in _PARTS]
        with self._backend_for(given, buffers) as backend:
            reader = Reader(backend)
            raw, inputs, shape = self._read(reader, given)
            results, outputs = self._outputs(backend, shape, buffers, reader.views)
            backend.kernels.matcher_run(raw, AssignArgs._make((*inputs, outputs, True)), self._rule)
        return Assignment(*results) if out is None else out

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
        given = _Arguments(self._batch(boxes, labels, counts), scores, predicted, priors, regions)
        with self._backend_for(given, []) as backend:
            reader = Reader(backend)
            raw, inputs, _ = self._read(reader, given)
            size = raw.images * inputs[1]
            spare = 0 if backend.is_host else size  # A GPU's matchers use the labels as scratch.
            sizes = (size, INT32), (spare, INT64), (size, FLOAT32), (0, FLOAT32)
            scratch = self._record_of([backend.scratch((count,), dtype) for count, dtype in sizes])
            job = AssignArgs._make((*inputs, scratch, False))
            gt = backend.kernels.matcher_run(raw, job, self._rule)
            parts = backend.kernels.matcher_count(job)
            starts = np.zeros(parts.size + 1, INT64)
            np.cumsum(parts, out=starts[1:])
            shape = (int(starts[-1]),)
            prior, prior_view = backend.empty(shape, INT32)
            results, outputs = self._outputs(backend, shape, [], [])
            backend.kernels.matcher_write_sparse(job, gt, starts, prior_view, outputs)
            offsets = backend.result(starts[:: parts.shape[1]])
        return SparseAssignment(offsets, prior, *results)

    def __reduce__(self) -> tuple[Any, ...]:
        priors = () if self._layout.priors is None else (self._layout.priors,)
        state = {"_allows_flat": self._allows_flat, "_units": self._units}
        return functools.partial(type(self), **self._settings), priors, state

    def __repr__(self) -> str:
        parts = [f"{name}={value!r}" for name, value in self._settings.items()]
        if self._layout.priors is not None:
            parts.insert(0, f"<{len(self._layout.priors)} priors>")
        return f"{type(self).__name__}({', '.join(parts)})"

    def _batch(self, boxes: Any, labels: Any, counts: Any) -> RaggedBatch:
        return RaggedBatch(boxes, labels, counts, 5 if self._box_format == CXCYWHR else 4)

    def _backend_for(self, given: _Arguments, buffers: list[tuple[str, Any]]) -> Backend:
        name = type(self).__name__
        if self._scores and (given.scores is None or given.predicted is None):
            raise TypeError(f"{name} needs scores ({self._scores}) and predicted")
        if not self._scores and (given.scores is not None or given.predicted is not None):
            raise TypeError(f"{name} reads no predictions; leave out scores and predicted")
        if given.priors is not None and not self._takes_priors:
            raise TypeError(f"{name} takes no priors in a call")
        if given.priors is not None and self._coding == records.TARGET_DISTANCES:
            raise ValueError("coding='distances' needs strides, which priors in a call lack")
        if self._takes_priors and given.priors is None and self._layout.priors is None:
            raise TypeError(f"{name} needs priors, when it is built or in the call")
        if given.regions is not None and self._settings.get("ignore_iof") is None:
            raise TypeError("regions needs a MaxIoUAssigner or an ATSSAssigner with ignore_iof")
        named = []
        for name, value in zip(given._fields[1:], given[1:], strict=True):
            if value is not None:
                named += named_parts(name, value)
        return given.batch.backend_for(named + buffers)

    def _read(self, reader: Reader, given: _Arguments) -> tuple[RawBatch, tuple[Any, ...], Shape]:
        """The batch, the first fields of an AssignArgs, and the shape of a dense result."""
        backend, layout = reader.backend, self._layout
        views = given.batch.read(backend, records.CONTESTED - 1)
        rows = reader.batch(views)
        batch = () if views.form == "one image" else (rows.images,)
        priors, regions, predictions, classes = NO_LISTS, NO_LISTS, NO_PREDICTIONS, _ANY_CLASS
        if given.priors is not None:
            priors = reader.box_lists("priors", given.priors, batch)
        elif layout.boxes is not None:
            priors = reader.boxes(backend.resident(layout.boxes))
        if self._scores:
            width = None if layout.boxes is None else priors.width
            outputs, columns = (given.scores, given.predicted), given.batch.columns
            predictions, width = reader.predictions(*outputs, batch, width, columns)
            priors, classes = RaggedRef(priors.ref, 0, width), predictions.classes
        if given.regions is not None:
            regions = reader.box_lists("regions", given.regions, batch)
        size = rows.images * priors.width * classes
        # A library's own logits may lie just above 0 at first, and so look like probabilities.
        is_trusted = self._allows_flat and self._scores == "logits"
        sampled = predictions.scores if self._raises and size and not is_trusted else NO_REF
        units = self._units if given.priors is None else ANY_UNITS
        box_rule = self._box_format, self._allows_flat
        raw = RawBatch(*rows, *box_rule, classes, *self._labels, units, sampled, priors.width)
        if self._raises:
            verdict, tally = backend.kernels.matcher_validate(raw)
            if verdict in (WRONG_UNITS, INVALID):
                refuse_invalid(
                    given.batch, Validity(FLOAT32, *self._labels, units, classes, *box_rule)
                )
            if (
                sampled != NO_REF
                and self._scores
                and contradicts(tally, _SCORE_KINDS[self._scores], size)
            ):
                raise ValueError(_WRONG_SCORES[self._scores])
        grid = PointGrid(backend.resident(layout.table), layout.levels)
        inputs = rows.images, priors.width, priors, grid, regions, predictions
        return raw, inputs, (*batch, priors.width)

    def _follow_original(self) -> None:
        """Other libraries match a box whose width or height is 0 like any other, in any units."""
        self._allows_flat, self._units = True, ANY_UNITS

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


def as_original(assigner: Subclass) -> Subclass:
    """For adapters, which keep their library's loss where fastprior would depart from it."""
    assigner._follow_original()
    return assigner


def rule_of(assigner: BaseAssigner) -> tuple[Any, int]:
    """The record that chooses its kernels, and its boxes' format. A loss launches them itself."""
    return assigner._rule, assigner._box_format

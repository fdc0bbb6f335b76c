"""Target assignment: a box, a label and deltas for every prior, without an IoU matrix."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from .. import cpu
from .._backends.base import Backend
from .._core.assign.anchor import AnchorOutputs, Batch, Rule
from .._core.assign.verdicts import ANY_UNITS, INVALID, WRONG_UNITS
from .._core.types import INT32, INT64, Array, NumPyArray, Shape
from .._inputs.batch import BatchViews, RaggedBatch
from .._inputs.invalid import Validity, refuse_invalid, units_of
from .._inputs.packed import label_type, pack
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import AnyArray, ArrayLike, BatchLike, HostData, Kind, Numbers, RuleName
from .._util.subnormals import flushes_subnormals
from ..priors.prior_set import PriorSet, checked_priors, variances_for
from ..targets import SparseTargets, Targets
from .rules import RULES, Settings, kernel_rule, thresholds

_PARTS = ("matched", "labels", "deltas")


class Assigner:
    """Matches batches of boxes to one set of priors. Build it once; threads may share it.

    Every prior takes its best box if their IoU passes `positive`. Then each box is given its own
    best prior, unless it overlaps none:

        rule       passes  boxes tied on a prior  priors tied for a box  two boxes want one prior
        ssd        >=      first                  first                  the last box
        retinanet  >=      first                  all                    it keeps its own best box
        dali       >       last                   last                   the last box
        caffe      >=      first                  first                  the higher IoU; the loser
                                                                         takes its next free prior

    Args:
        priors: A PriorSet or (P, 4). Boxes are in their units and take their precision.
        rule: A row of the table.
        positive: The IoU that a prior needs with a box.
        negative: A prior whose best IoU lies from here up to `positive` is ignored. By default
            `positive`, or under "retinanet" min(0.4, positive).
        variances: One or four values. By default the PriorSet's; an array of priors needs them.
        background: The label of a prior without a box.
        ignore: The label of an ignored prior.
        invalid: What to do with a box that is not finite, has no positive width and height, or is
            labelled `background` or `ignore`. A skipped one matches nothing.

    >>> assigner = Assigner(preset("ssd300"), rule="ssd")
    >>> assigner([[0.1, 0.2, 0.5, 0.6]], [7]).labels.max()
    np.int64(7)
    """

    @uncompiled
    def __init__(
        self,
        priors: ArrayLike,
        *,
        rule: RuleName = "ssd",
        positive: float = 0.5,
        negative: float | None = None,
        variances: Numbers | None = None,
        background: int = 0,
        ignore: int = -1,
        invalid: Literal["raise", "skip"] = "raise",
    ) -> None:
        rule = checks.choice("rule", rule, RULES)
        positive, negative = thresholds(rule, positive, negative)
        background, ignore = checks.label("background", background), checks.label("ignore", ignore)
        self._invalid = invalid
        self._raises = checks.choice("invalid", invalid, ("raise", "skip")) == "raise"
        variances = variances_for(priors, variances)
        if isinstance(priors, PriorSet):
            boxes = priors.boxes
        else:
            priors = boxes = checked_priors("priors", priors)
        self._priors = priors
        self._settings: Settings = {
            "rule": rule,
            "positive": positive,
            "negative": negative,
            "variances": variances,
            "background": background,
            "ignore": ignore,
        }
        settings = rule, positive, negative, background, ignore, units_of(priors), boxes.dtype
        self._rules = functools.cache(functools.partial(kernel_rule, *settings))
        self._index = cpu.build_index(boxes, np.array(variances, boxes.dtype), _grids(priors))
        self._too_wide = [
            f"{name}={label}"
            for name, label in (("background", background), ("ignore", ignore))
            if not -(2**31) <= label < 2**31
        ]

    @overload
    def __call__(
        self,
        boxes: HostData,
        labels: HostData | None = None,
        counts: HostData | None = None,
        *,
        out: Targets[NumPyArray] | None = None,
    ) -> Targets[NumPyArray]: ...
    @overload
    def __call__(
        self,
        boxes: Kind | Sequence[Kind],
        labels: BatchLike | None = None,
        counts: ArrayLike | None = None,
        *,
        out: Targets[Kind] | None = None,
    ) -> Targets[Kind]: ...
    @uncompiled
    def __call__(
        self,
        boxes: BatchLike,
        labels: BatchLike | None = None,
        counts: ArrayLike | None = None,
        *,
        out: Targets[AnyArray] | None = None,
    ) -> Targets[AnyArray]:
        """The dense targets of a batch.

        Args:
            boxes: A list with an (N, 4) array for each image, their concatenation with `counts`,
                or a padded (B, N, 4) array. One (N, 4) array without `counts` is one image, whose
                results have no batch axis.
            labels: Whole numbers, arranged like `boxes`. By default every box is 1.
            counts: (B,) boxes per image. For a padded array it may be a boolean (B, N) mask.
            out: An earlier result, or a Targets of your own buffers.

        Returns:
            (B, P) matches and labels, and (B, P, 4) deltas.

        >>> assigner = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)
        >>> assigner([[[4, 0, 8, 3]], []], [[7], []]).labels.tolist()
        [[0, 7], [0, 0]]
        """
        if out is not None and not isinstance(out, Targets):
            raise TypeError(f"out must be a Targets; got {type(out).__name__}")
        given = [] if out is None else [(f"out.{part}", getattr(out, part)) for part in _PARTS]
        ragged = RaggedBatch(boxes, labels, counts)
        with ragged.backend_for(given) as backend:
            views = ragged.read(backend)
            batch = self._packed(backend, views)
            if self._raises:
                self._report(ragged, views, backend.kernels.anchor_validate(batch, self._rule))
            if given and not len(batch.boxes):
                batch = self._with_labels_like(backend, batch, backend.buffer(*given[1]))
            shape: Shape = (len(self._index.boxes),)
            if views.form != "one image":
                shape = (views.images, *shape)
            inputs = views.arrays if given else []
            results, outputs = self._outputs(backend, shape, batch, given, inputs)
            backend.kernels.anchor_dense(self._index, self._rule, batch, outputs)
        return Targets(*results) if out is None else out

    @overload
    def sparse(
        self, boxes: HostData, labels: HostData | None = None, counts: HostData | None = None
    ) -> SparseTargets[NumPyArray]: ...
    @overload
    def sparse(
        self,
        boxes: Kind | Sequence[Kind],
        labels: BatchLike | None = None,
        counts: ArrayLike | None = None,
    ) -> SparseTargets[Kind]: ...
    @uncompiled
    def sparse(
        self, boxes: BatchLike, labels: BatchLike | None = None, counts: ArrayLike | None = None
    ) -> SparseTargets[AnyArray]:
        """The targets of only those priors that are not background.

        `boxes`, `labels` and `counts` are as in a call.

        >>> assigner = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)
        >>> assigner.sparse([[4, 0, 8, 3]], [7]).prior.tolist()
        [1]
        """
        ragged = RaggedBatch(boxes, labels, counts)
        with ragged.backend_for([]) as backend:
            views = ragged.read(backend)
            batch = self._packed(backend, views)
            job = self._index, self._rule, batch
            matched = backend.kernels.anchor_match(*job)
            if self._raises:
                self._report(ragged, views, matched.verdict)
            offsets, offsets_view = backend.empty((len(batch.offsets),), INT64)
            prior, prior_view = backend.empty((matched.rows,), INT32)
            results, out = self._outputs(backend, (matched.rows,), batch, [], [])
            backend.kernels.anchor_write_sparse(*job, matched, offsets_view, prior_view, out)
        return SparseTargets(offsets, prior, *results)

    @property
    def _rule(self) -> Rule:
        return self._rules(flushes_subnormals())

    def __reduce__(self) -> tuple[Any, ...]:
        # The index is quicker to build than to send, and device copies cannot be sent.
        return functools.partial(type(self), **self._settings, invalid=self._invalid), (
            self._priors,
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"Assigner(<{len(self._index.boxes)} priors>, {settings}, invalid={self._invalid!r})"

    def _with_labels_like(self, backend: Backend, empty: Batch, model: Array) -> Batch:
        """A batch without boxes, such as [[], []], has no label type of its own."""
        dtype = INT32 if model.dtype == INT32 and not self._too_wide else INT64
        return empty._replace(labels=backend.convert(backend.upload(np.empty(0, dtype)), dtype))

    def _outputs(
        self,
        backend: Backend,
        shape: Shape,
        batch: Batch,
        given: list[tuple[str, Any]],
        inputs: list[Array],
    ) -> tuple[list[Any], AnchorOutputs]:
        layouts = (shape, INT32), (shape, batch.labels.dtype), ((*shape, 4), batch.boxes.dtype)
        results, views = backend.outputs(layouts, given, inputs)
        return results, AnchorOutputs(*views)

    def _packed(self, backend: Backend, views: BatchViews) -> Batch:
        background, ignore = self._settings["background"], self._settings["ignore"]
        if not views.labels and 1 in (background, ignore):
            raise ValueError(
                "without labels every box is 1, which is background or ignore here; pass labels"
            )
        kind = label_type(views.labels)
        if self._too_wide and kind == INT32:
            raise ValueError(f"{self._too_wide[0]} does not fit int32 labels")
        return pack(backend, views, self._index.boxes.dtype, kind, ignore)

    def _report(self, ragged: RaggedBatch, views: BatchViews, verdict: int) -> None:
        has_unread_counts = views.form == "padded" and views.counts is not None
        if verdict in (WRONG_UNITS, INVALID) or has_unread_counts:
            rule = self._rule
            valid = Validity(self._index.boxes.dtype, rule.background, rule.ignore, rule.units)
            refuse_invalid(ragged, valid, may_be_padding=True)


def _grids(priors: ArrayLike) -> list[tuple[int, int, int]]:
    """Empty if a cell repeats a shape, as with face detectors: a sort finds tighter tiles."""
    levels = priors.levels if isinstance(priors, PriorSet) else ()
    if any(len({*map(tuple, grid.sides.tolist())}) < len(grid.sides) for grid in levels):
        return []
    return [(*grid.cells, len(grid.sides)) for grid in levels]


def best_ious(assigner: Assigner, backend: Backend[Any], boxes: NumPyArray) -> NumPyArray:
    """Each valid host box's highest IoU with a prior, whoever is given that prior."""
    ones, offsets = np.ones(len(boxes), INT64), np.array([0, len(boxes)], INT64)
    batch = Batch(*(backend.convert(backend.upload(a), a.dtype) for a in (boxes, ones, offsets)))
    rule = kernel_rule("ssd", 1, 1, 0, 0, ANY_UNITS, boxes.dtype, flushes_subnormals())
    return backend.download(backend.kernels.anchor_best_ious(assigner._index, rule, batch))


def reaches_positive(assigner: Assigner, ious: NumPyArray) -> NumPyArray:
    """In the priors' precision, and strictly if the rule says so."""
    reaches: NumPyArray = ious >= assigner._rule.positive
    return reaches


def settings_of(assigner: Assigner) -> Settings:
    """The keywords that decide its targets, with the defaults worked out."""
    return assigner._settings.copy()

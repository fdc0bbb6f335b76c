"""Target assignment: a box, a label and deltas for every prior, without an IoU matrix."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, overload

import numpy as np

from .._core.anchor import ALL_TIED, BIPARTITE, LAST_BOX, AnchorOutputs, Rule
from .._core.batch import Validity
from .._core.types import INT32, INT64, NOT_WHOLE, DType, NumPyArray, Shape, record
from .._inputs.backend import Backend
from .._inputs.batch import RaggedBatch, Reader, units_of
from .._util import checks
from .._util.faults import warn
from .._util.kinds import AnyArray, ArrayLike, BatchLike, HostData, Kind, Numbers, RuleName
from .._util.subnormals import flushes_subnormals, least_positive
from .._util.torch_compat import uncompiled
from ..cpu.index.tiles import build_index
from ..priors.prior_set import PriorSet, checked_priors, variances_for
from ..targets import Origin, SparseTargets, Targets, with_origin

Layouts = tuple[tuple[Shape, DType], ...]


class Settings(TypedDict):
    """Keywords of an Assigner."""

    rule: RuleName
    positive: float
    negative: float
    variances: tuple[float, float, float, float]
    background: int
    ignore: int


class _Row(NamedTuple):
    """The matching rules are rows of data for the same kernels."""

    rescue: int
    strict: bool = False  # an IoU must exceed `positive`, not just reach it
    last_wins: bool = False
    least: float = 0.0
    negative: float = 1.0  # the default is this or `positive`, whichever is lower


RULES: dict[RuleName, _Row] = {
    "ssd": _Row(LAST_BOX),
    "retinanet": _Row(ALL_TIED, negative=0.4),
    "dali": _Row(LAST_BOX, strict=True, last_wins=True),
    "caffe": _Row(BIPARTITE, least=1e-6),
}


def thresholds(rule: RuleName, positive: float, negative: float | None) -> tuple[float, float]:
    positive = checks.number("positive", positive)
    if negative is None:
        negative = min(RULES[rule].negative, positive)
    negative = checks.number("negative", negative)
    if not 0 < negative <= positive <= 1:
        raise ValueError(
            f"0 < negative <= positive <= 1 must hold; got negative={negative}, positive={positive}"
        )
    return positive, negative


def _kernel_rule(
    rule: RuleName,
    positive: float,
    negative: float,
    background: int,
    ignore: int,
    dtype: DType,
    flushes: bool,
) -> Rule:
    row, real = RULES[rule], dtype.type
    # The least normal number would lose subnormal IoUs, which the originals do match.
    least = max(real(row.least), least_positive(dtype, flushes))
    high, low = max(real(positive), least), max(real(negative), least)
    if row.strict:
        above = np.nextafter(high, real(2))
        high, low = above, (above if low == high else low)
    return Rule(high, low, least, row.last_wins, row.rescue, background, ignore)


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
        variances: One or four values, for an array of priors. A PriorSet has its own.
        background: The label of a prior without a box.
        ignore: The label of an ignored prior.
        invalid: What to do with a box that is not finite, has no positive width and height, or is
            labelled `background` or `ignore`. A skipped one matches nothing, and with "skip"
            a dense call never waits for a GPU.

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
        checks.choice("invalid", invalid, ("raise", "skip"))
        self._invalid = invalid
        variances = variances_for(priors, variances)
        if isinstance(priors, PriorSet):
            boxes = priors.boxes
            if not np.allclose(variances, priors.variances, 1e-6, 0):
                warn(
                    f"the priors have the variances {priors.variances}, and decode and detect will "
                    f"use those, not this Assigner's {variances}. Pass variances to the function "
                    "that makes the priors instead"
                )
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
        settings = rule, positive, negative, background, ignore, boxes.dtype
        self._rules = functools.cache(functools.partial(_kernel_rule, *settings))
        self._units = units_of(priors)
        self._index = build_index(boxes, np.array(variances, boxes.dtype), _grids(priors))
        self._origin = Origin(None, len(boxes), background)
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
                a padded (B, N, 4) array, or an Arrow, polars or pandas column of lists. One (N, 4)
                array without `counts` is one image, whose results have no batch axis.
            labels: Whole numbers, arranged like `boxes`. By default every box is 1.
            counts: (B,) boxes per image. For a padded array it may be a boolean (B, N) mask.
            out: An earlier result, or a Targets of your own buffers.

        Returns:
            (B, P) matches and labels, and (B, P, 4) deltas.

        >>> assigner = Assigner([[0, 0, 4, 4], [4, 0, 8, 4]], variances=1)
        >>> assigner([[[4, 0, 8, 3]], []], [[7], []]).labels.tolist()
        [[0, 7], [0, 0]]
        """
        buffers = []
        if out is not None:
            if not isinstance(out, Targets):
                raise TypeError(f"out must be a Targets; got {type(out).__name__}")
            buffers = [
                ("out.matched", out.matched),
                ("out.labels", out.labels),
                ("out.deltas", out.deltas),
            ]
        batch, priors = RaggedBatch(boxes, labels, counts), self._index.boxes
        with batch.backend_for(buffers) as backend:
            reader = Reader(backend)
            rows, kind = batch.read(reader, priors.dtype).rows, self._label_type(batch)
            if buffers and not rows:  # Such as [[], []], which has no label type of its own.
                is_narrow = backend.buffer(*buffers[1]).dtype == INT32
                kind = INT32 if is_narrow and not self._too_wide else INT64
            layouts = self._layouts(batch.shape + (len(priors),), kind)
            results, views = backend.outputs(layouts, buffers, reader.views)
            rule, gt = self._rules(flushes_subnormals()), batch.gather(backend, self._valid)
            backend.kernels.anchor_dense(self._index, rule, gt, record(AnchorOutputs, views))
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
        batch = RaggedBatch(boxes, labels, counts)
        with batch.backend_for([]) as backend:
            reader, kernels = Reader(backend), backend.kernels
            raw, kind = batch.read(reader, self._index.boxes.dtype), self._label_type(batch)
            # Not `batch.gather`, since the report comes back with the number of rows.
            reports = backend.fault_reports(True)
            gt = kernels.gather_boxes(raw, self._valid, reports, None, False)
            job = self._index, self._rules(flushes_subnormals()), gt
            matched = kernels.anchor_match(*job, reports)
            if matched.fault:
                batch.announce(matched.fault, self._valid)
            rows = (matched.rows,)
            places: Layouts = ((raw.images + 1,), INT64), (rows, INT32)
            results, views = backend.new_outputs(places + self._layouts(rows, kind))
            out = record(AnchorOutputs, views[2:])
            kernels.anchor_write_sparse(*job, matched, views[0], views[1], out)
        return with_origin(SparseTargets(*results), self._origin)

    def __reduce__(self) -> tuple[Any, ...]:
        # The index is quicker to build than to send, and device copies cannot be sent.
        return functools.partial(type(self), **self._settings, invalid=self._invalid), (
            self._priors,
        )

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"Assigner(<{len(self._index.boxes)} priors>, {settings}, invalid={self._invalid!r})"

    @functools.cached_property
    def _valid(self) -> Validity:
        return Validity(
            zero=self._index.boxes.dtype.type(0),
            units=self._units,
            least_label=NOT_WHOLE,
            background=self._settings["background"],
            ignore=self._settings["ignore"],
            usual_label=1,
            skips=self._invalid == "skip",
        )

    def _label_type(self, batch: RaggedBatch) -> DType:
        """int32 if the user's labels are, else int64."""
        views = batch.label_views
        if not views and 1 in (self._valid.background, self._valid.ignore):
            raise ValueError(
                "without labels every box is 1, which is background or ignore here; pass labels"
            )
        if len(views) != 1:  # An empty image's dtype is often an accident, as with np.array([]).
            views = [v for v in views if v.size] or [v for v in views if v.dtype.kind == "i"]
        for view in views:
            if view.dtype != INT32:
                return INT64
        if not views:
            return INT64
        if self._too_wide:
            raise ValueError(f"{self._too_wide[0]} does not fit int32 labels")
        return INT32

    def _layouts(self, shape: Shape, label_type: DType) -> Layouts:
        return (shape, INT32), (shape, label_type), (shape + (4,), self._index.boxes.dtype)


def _grids(priors: ArrayLike) -> list[tuple[int, int, int]]:
    """Empty if a cell repeats a shape, as with face detectors: a sort finds tighter tiles."""
    levels = priors.levels if isinstance(priors, PriorSet) else ()
    if any(len({*map(tuple, grid.sides.tolist())}) < len(grid.sides) for grid in levels):
        return []
    return [(*grid.cells, len(grid.sides)) for grid in levels]


def best_ious(assigner: Assigner, backend: Backend[Any], boxes: NumPyArray) -> NumPyArray:
    """Each valid host box's highest IoU with a prior, whoever is given that prior."""
    batch, reader = RaggedBatch(backend.result(boxes), None, None), Reader(backend)
    batch.read(reader)
    gt = batch.gather(backend, Validity(zero=boxes.dtype.type(0)))
    rule = _kernel_rule("ssd", 1, 1, 0, 0, boxes.dtype, flushes_subnormals())
    return backend.download(backend.kernels.anchor_best_ious(assigner._index, rule, gt))


def reaches_positive(assigner: Assigner, ious: NumPyArray) -> NumPyArray:
    """In the priors' precision, and strictly if the rule says so."""
    reaches: NumPyArray = ious >= assigner._rules(flushes_subnormals()).positive
    return reaches


def settings_of(assigner: Assigner) -> Settings:
    """The keywords that decide its targets, with the defaults worked out."""
    return assigner._settings.copy()

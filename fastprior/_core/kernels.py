"""The entry points that both back ends have, each with the module that holds it in both."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .anchor import AnchorOutputs, PriorIndex, Rule, SparseMatches
from .arithmetic import Function
from .batch import AssignArgs, AssignOutputs, GroundTruth, RawBatch, Validity
from .boxes import Decoding
from .losses.sums import ClassArgs, Gradients, MultiBoxArgs, Rows, Totals, Upstream, YoloArgs
from .overlaps import MatrixArgs, PairRows, SearchArgs, SuppressArgs
from .postprocess.records import FastNms, Found, MaskArgs, PostprocessArgs, Results
from .priors import Axis, PriorBoxParams
from .strided import StridedRef
from .suppression import Decay
from .types import Array, NumPyArray, Real

# A view: an array as one back end takes it. Code that serves both knows only that it is an Array.
if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13, and only checkers read them.
    import typing_extensions

    V = typing_extensions.TypeVar("V", bound=Array, default=Array)
else:
    V = TypeVar("V", bound=Array)


class EntryPoint:
    """At its first use it imports its module, and the back end's function takes its place."""

    def __init__(self, module: str, declared: Callable[..., Any]) -> None:
        self.module, self.declared = module, declared

    def __get__(self, kernels: Any, back_end: "type[Kernels[Any]]") -> Any:
        name = self.declared.__name__
        setattr(back_end, name, back_end.load(self.module, name))
        return getattr(back_end if kernels is None else kernels, name)


def _in(module: str) -> Callable[[Function], Function]:
    return lambda declared: EntryPoint(module, declared)  # type: ignore[return-value]


class Kernels(Generic[V]):
    """A whole back end."""

    @classmethod
    def load(cls, module: str, name: str) -> Any:
        raise NotImplementedError

    @_in("boxes")
    def for_rows(self, function: Callable[..., None], rows: int, *args: Any, work: int) -> None:
        """Call the `@row_wise` function(row, *args) for every row. `work` is about what a row
        costs, in values read or written."""

    # Of `fastprior.boxes`.

    @_in("boxes")
    def box_iou(self, boxes1: V, boxes2: V, offset: Real, zero_division: Real, out: V) -> None: ...

    @_in("boxes")
    def offsets_from_counts(self, counts: V, out: V) -> None: ...

    # Of `box_iou` with any metric, and `box_pairs`. An index and a count are a back end's own.

    @_in("overlaps")
    def overlap_matrix(self, job: MatrixArgs, out: V) -> None: ...

    @_in("overlaps")
    def pairs_index(self, job: SearchArgs) -> Any: ...

    @_in("overlaps")
    def pairs_count(self, job: SearchArgs, index: Any) -> tuple[int, Any]: ...

    @_in("overlaps")
    def pairs_write(self, job: SearchArgs, index: Any, counted: Any, out: PairRows) -> None: ...

    # Of `fastprior.priors` and `fastprior.mirror`. Tables are host arrays that never change.

    @_in("priors")
    def prior_box(
        self, x: Axis, y: Axis, half_sides: NumPyArray, variances: NumPyArray, out: V
    ) -> None: ...

    @_in("mirror")
    def mirror_prior_box(self, nest: PriorBoxParams, out: V) -> None: ...

    @_in("mirror")
    def mirror_box_iou(self, boxes1: V, boxes2: V, out: V) -> None: ...

    # Of `Assigner`. The index is on the host, and the outputs are flat.

    @_in("anchor")
    def anchor_dense(
        self, priors: PriorIndex, rule: Rule, gt: GroundTruth, out: AnchorOutputs
    ) -> None: ...

    @_in("anchor")
    def anchor_match(
        self, priors: PriorIndex, rule: Rule, gt: GroundTruth, faults: V
    ) -> SparseMatches: ...

    @_in("anchor")
    def anchor_write_sparse(
        self,
        priors: PriorIndex,
        rule: Rule,
        gt: GroundTruth,
        matched: SparseMatches,
        offsets: V,
        prior_out: V,
        out: AnchorOutputs,
    ) -> None: ...

    @_in("anchor")
    def anchor_best_ious(self, priors: PriorIndex, rule: Rule, gt: GroundTruth) -> Array: ...

    # Of every batch, and of the other assigners. The type of `rule` chooses the matcher.

    @_in("matchers.run")
    def gather_boxes(
        self,
        batch: RawBatch,
        valid: Validity,
        faults: V,
        job: AssignArgs | None,
        may_write: bool,
    ) -> GroundTruth: ...

    @_in("matchers.run")
    def matcher_run(self, job: AssignArgs, gt: GroundTruth, rule: tuple[Any, ...]) -> None: ...

    @_in("matchers.run")
    def matcher_count(self, job: AssignArgs) -> NumPyArray: ...

    @_in("matchers.run")
    def matcher_write_sparse(
        self,
        job: AssignArgs,
        gt: GroundTruth,
        starts: NumPyArray,
        priors: V,
        out: AssignOutputs,
    ) -> None: ...

    # Of `fastprior.losses`. A gradient has the axes of the input that it belongs to.

    @_in("losses")
    def class_sums(self, job: ClassArgs, parts: V) -> None: ...

    @_in("losses")
    def class_gradient(self, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None: ...

    @_in("losses")
    def row_sums(self, job: tuple[Any, ...], rows: Rows, faults: V, parts: V) -> None: ...

    @_in("losses")
    def row_gradient(
        self, job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients
    ) -> None: ...

    @_in("losses")
    def yolo_decode(self, job: YoloArgs, boxes: V) -> None: ...

    @_in("losses")
    def yolo_gradient(
        self, job: YoloArgs, rows: Rows, upstream: Upstream, out: Gradients
    ) -> None: ...

    @_in("losses")
    def multibox_mine(self, job: MultiBoxArgs) -> None: ...

    @_in("losses")
    def multibox_gradient(
        self, job: MultiBoxArgs, rows: Rows, upstream: Upstream, out: Gradients
    ) -> None: ...

    @_in("losses")
    def loss_totals(self, job: Totals) -> None: ...

    # Of `nms`, `merge_boxes` and `soft_nms`.

    @_in("suppression")
    def nms_greedy(self, boxes: V, scores: V, classes: V, floor: Real, most: int) -> V: ...

    @_in("suppression")
    def nms_by_metric(self, job: SuppressArgs) -> V: ...

    @_in("suppression")
    def nms_merge(self, job: SuppressArgs, kept: V, hulls: V) -> None: ...

    @_in("suppression")
    def nms_soft(self, decay: Decay) -> tuple[V, V]: ...

    # Of `decode`, `detect` and `Postprocessor`.

    @_in("decoding")
    def decode_boxes(self, coding: Decoding, deltas: Any, out: V) -> None: ...

    @_in("decoding")
    def decode_points(self, coding: Decoding, deltas: Any, width: int, out: V) -> None: ...

    @_in("postprocess.walk")
    def postprocess_find(self, job: PostprocessArgs) -> Found: ...

    @_in("postprocess.walk")
    def postprocess_write(self, job: PostprocessArgs, found: Found, out: Results) -> None: ...

    @_in("postprocess.rotated")
    def postprocess_fast_nms(self, job: PostprocessArgs, rule: FastNms, found: Found) -> None: ...

    @_in("postprocess.rotated")
    def postprocess_write_rotated(self, job: PostprocessArgs, out: Results, rotated: V) -> None: ...

    @_in("postprocess.masks")
    def postprocess_drop_empty(
        self, job: PostprocessArgs, masks: MaskArgs, found: Found
    ) -> None: ...

    @_in("postprocess.masks")
    def postprocess_write_masks(
        self, job: PostprocessArgs, masks: MaskArgs, found: Found, offsets: V, out: V
    ) -> None: ...

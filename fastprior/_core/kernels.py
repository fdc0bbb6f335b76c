"""The entry points that both back ends have. mypy checks each against this."""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .assign.anchor import AnchorOutputs, PriorIndex, Rule, SparseMatches
from .assign.records import AssignArgs, AssignOutputs, GroundTruth, RawBatch, Validity
from .boxes.coding import Decoding
from .boxes.metrics import Metric
from .boxes.records import MatrixArgs, PairRows, SearchArgs, SuppressArgs
from .losses.records import ClassArgs, Gradients, Rows, Totals, Upstream, YoloArgs
from .postprocess.records import FastNms, Found, MaskArgs, PostprocessArgs, Results
from .postprocess.soft_nms import Decay
from .priors import Axis, PriorBoxParams
from .strided import StridedRef
from .types import Array, NumPyArray, Real

# A view: an array as one back end takes it. Code that serves both knows only that it is an Array.
if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13, and only checkers read them.
    import typing_extensions

    V = typing_extensions.TypeVar("V", bound=Array, default=Array)
else:
    V = TypeVar("V", bound=Array)
V_contra = TypeVar("V_contra", bound=Array, contravariant=True)  # where none is returned


class BoxKernels(Protocol[V_contra]):
    """Of `fastprior.boxes`."""

    def box_iou(
        self, boxes1: V_contra, boxes2: V_contra, offset: Real, zero_division: Real, out: V_contra
    ) -> None: ...

    def box_area(self, boxes: V_contra, offset: Real, out: V_contra) -> None: ...

    def box_convert(self, boxes: V_contra, source: int, target: int, out: V_contra) -> None: ...

    def box_convert_rotated(
        self, boxes: V_contra, source: int, target: int, convention: int, out: V_contra
    ) -> None: ...

    def offsets_from_counts(self, counts: V_contra, out: V_contra) -> None: ...


class OverlapKernels(Protocol[V_contra]):
    """Of `box_iou` with any metric, and `box_pairs`. An index and a count are a back end's own."""

    def box_shapes(self, metric: Metric, boxes: V_contra, out: V_contra) -> None: ...

    def overlap_matrix(self, job: MatrixArgs, out: V_contra) -> None: ...

    def overlap_aligned(self, job: MatrixArgs, out: V_contra) -> None: ...

    def pairs_index(self, job: SearchArgs) -> Any: ...

    def pairs_count(self, job: SearchArgs, index: Any) -> tuple[int, Any]: ...

    def pairs_write(self, job: SearchArgs, index: Any, counted: Any, out: PairRows) -> None: ...


class PriorKernels(Protocol[V_contra]):
    """Of `fastprior.priors` and `fastprior.mirror`. Tables are host arrays that never change."""

    def prior_box(
        self, x: Axis, y: Axis, half_sides: NumPyArray, variances: NumPyArray, out: V_contra
    ) -> None: ...

    def mirror_prior_box(self, nest: PriorBoxParams, out: V_contra) -> None: ...

    def mirror_box_iou(self, boxes1: V_contra, boxes2: V_contra, out: V_contra) -> None: ...


class AnchorKernels(Protocol[V_contra]):
    """Of `Assigner`. The index is on the host, and the outputs are flat."""

    def anchor_dense(
        self, priors: PriorIndex, rule: Rule, gt: GroundTruth, out: AnchorOutputs
    ) -> None: ...

    def anchor_match(
        self, priors: PriorIndex, rule: Rule, gt: GroundTruth, faults: V_contra
    ) -> SparseMatches: ...

    def anchor_write_sparse(
        self,
        priors: PriorIndex,
        rule: Rule,
        gt: GroundTruth,
        matched: SparseMatches,
        offsets: V_contra,
        prior_out: V_contra,
        out: AnchorOutputs,
    ) -> None: ...

    def anchor_best_ious(self, priors: PriorIndex, rule: Rule, gt: GroundTruth) -> Array: ...


class MatcherKernels(Protocol[V_contra]):
    """Of every batch, and of the other assigners. The type of `rule` chooses the matcher."""

    def gather_boxes(
        self,
        batch: RawBatch,
        valid: Validity,
        faults: V_contra,
        job: AssignArgs | None,
        may_write: bool,
    ) -> GroundTruth: ...

    def matcher_run(self, job: AssignArgs, gt: GroundTruth, rule: tuple[Any, ...]) -> None: ...

    def matcher_count(self, job: AssignArgs) -> NumPyArray: ...

    def matcher_write_sparse(
        self,
        job: AssignArgs,
        gt: GroundTruth,
        starts: NumPyArray,
        priors: V_contra,
        out: AssignOutputs,
    ) -> None: ...


class LossKernels(Protocol[V_contra]):
    """Of `fastprior.losses`. A gradient has the axes of the input that it belongs to."""

    def class_sums(self, job: ClassArgs, parts: V_contra) -> None: ...

    def class_gradient(self, job: ClassArgs, upstream: Upstream, out: StridedRef) -> None: ...

    def row_sums(
        self, job: tuple[Any, ...], rows: Rows, faults: V_contra, parts: V_contra
    ) -> None: ...

    def row_gradient(
        self, job: tuple[Any, ...], rows: Rows, upstream: Upstream, out: Gradients
    ) -> None: ...

    def yolo_decode(self, job: YoloArgs, boxes: V_contra) -> None: ...

    def yolo_gradient(
        self, job: YoloArgs, rows: Rows, upstream: Upstream, out: Gradients
    ) -> None: ...

    def loss_totals(self, job: Totals) -> None: ...


class NmsKernels(Protocol[V]):
    """Of `nms`, `merge_boxes` and `soft_nms`."""

    def nms_greedy(self, boxes: V, scores: V, classes: V, floor: Real, most: int) -> V: ...

    def nms_by_metric(self, job: SuppressArgs) -> V: ...

    def nms_merge(self, job: SuppressArgs, kept: V, hulls: V) -> None: ...

    def nms_soft(self, decay: Decay) -> tuple[V, V]: ...


class PostprocessKernels(Protocol[V_contra]):
    """Of `decode`, `detect` and `Postprocessor`."""

    def decode_boxes(self, coding: Decoding, deltas: Any, out: V_contra) -> None: ...

    def decode_points(self, coding: Decoding, deltas: Any, width: int, out: V_contra) -> None: ...

    def postprocess_find(self, job: PostprocessArgs) -> Found: ...

    def postprocess_write(self, job: PostprocessArgs, found: Found, out: Results) -> None: ...

    def postprocess_fast_nms(self, job: PostprocessArgs, rule: FastNms, found: Found) -> None: ...

    def postprocess_write_rotated(
        self, job: PostprocessArgs, out: Results, rotated: V_contra
    ) -> None: ...

    def postprocess_drop_empty(
        self, job: PostprocessArgs, masks: MaskArgs, found: Found
    ) -> None: ...

    def postprocess_write_masks(
        self, job: PostprocessArgs, masks: MaskArgs, found: Found, offsets: V_contra, out: V_contra
    ) -> None: ...


class Kernels(
    BoxKernels[V],
    OverlapKernels[V],
    PriorKernels[V],
    AnchorKernels[V],
    MatcherKernels[V],
    LossKernels[V],
    NmsKernels[V],
    PostprocessKernels[V],
    Protocol[V],
):
    """A whole back end."""

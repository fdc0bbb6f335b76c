"""The entry points that both back ends have. mypy checks each against this."""

from typing import Any, Protocol

from .assign.anchor import AnchorOutputs, Batch, PriorIndex, Rule, SparseMatches, Validation
from .assign.records import AssignArgs, AssignOutputs, GroundTruth, RawBatch
from .boxes.coding import Decoding
from .postprocess.detect import DetectArgs, DetectionRows, Picks
from .postprocess.records import Found, PostprocessArgs, Results
from .postprocess.soft_nms import Decay
from .priors import Axis, MirrorNest
from .types import Array, Real


class Kernels(Protocol):
    """Arrays are a place's views, but for tables: `priors`, `half_sides`, `variances`, `nest`.

    Those are host arrays that never change. AnchorOutputs are flat, but for an IoU matrix.
    """

    def prior_box(
        self, x: Axis, y: Axis, half_sides: Array, variances: Array, out: Array
    ) -> None: ...

    def box_iou(
        self, boxes1: Array, boxes2: Array, offset: Real, zero_division: Real, out: Array
    ) -> None: ...

    def box_area(self, boxes: Array, offset: Real, out: Array) -> None: ...

    def box_convert(self, boxes: Array, source: int, target: int, out: Array) -> None: ...

    def offsets_from_counts(self, counts: Array, out: Array) -> None: ...

    def mirror_prior_box(self, nest: MirrorNest, out: Array) -> None: ...

    def mirror_box_iou(self, boxes1: Array, boxes2: Array, out: Array) -> None: ...

    def anchor_validate(self, batch: Batch, rule: Rule) -> Validation: ...

    def anchor_dense(
        self, priors: PriorIndex, rule: Rule, batch: Batch, out: AnchorOutputs
    ) -> None: ...

    def anchor_match(self, priors: PriorIndex, rule: Rule, batch: Batch) -> SparseMatches: ...

    def anchor_write_sparse(
        self,
        priors: PriorIndex,
        rule: Rule,
        batch: Batch,
        matched: SparseMatches,
        offsets: Array,
        prior_out: Array,
        out: AnchorOutputs,
    ) -> None: ...

    def anchor_best_ious(self, priors: PriorIndex, rule: Rule, batch: Batch) -> Array: ...

    def matcher_validate(self, source: RawBatch) -> tuple[bool, int]: ...

    def matcher_run(
        self, source: RawBatch, job: AssignArgs, rule: tuple[Any, ...]
    ) -> GroundTruth: ...

    def matcher_count(self, job: AssignArgs) -> Array: ...

    def matcher_write_sparse(
        self, job: AssignArgs, gt: GroundTruth, starts: Array, priors: Array, out: AssignOutputs
    ) -> None: ...

    def decode_boxes(self, coding: Decoding, deltas: Array, out: Array) -> None: ...

    def decode_points(self, coding: Decoding, deltas: Array, width: int, out: Array) -> None: ...

    def nms_greedy(
        self, boxes: Array, scores: Array, classes: Array, floor: Real, most: int
    ) -> Array: ...

    def nms_soft(self, decay: Decay) -> tuple[Array, Array]: ...

    def postprocess_find(self, job: PostprocessArgs) -> Found: ...

    def postprocess_write(self, job: PostprocessArgs, found: Found, out: Results) -> None: ...

    def detect_pick(self, coding: Decoding, job: DetectArgs, picks: Picks) -> None: ...

    def detect_write(
        self, coding: Decoding, job: DetectArgs, picks: Picks, offsets: Array, out: DetectionRows
    ) -> None: ...

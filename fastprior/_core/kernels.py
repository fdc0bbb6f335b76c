"""The entry points that both back ends have. mypy checks each against this."""

from typing import Any, Protocol

from . import heads
from .decay import Decay
from .heads import Found, Results
from .matchers.records import Job, Source, Truth, Writer
from .records import (
    Array,
    Axis,
    Batch,
    Decoding,
    Detecting,
    DetectionRows,
    Matched,
    MirrorNest,
    Outputs,
    Picks,
    Priors,
    Real,
    Rule,
    Survey,
)


class Kernels(Protocol):
    """Arrays are a place's views, but for tables: `priors`, `half_sides`, `variances`, `nest`.

    Those are host arrays that never change. Outputs are flat, but for an IoU matrix.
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

    def survey_batch(self, batch: Batch, rule: Rule) -> Survey: ...

    def assign_dense(self, priors: Priors, rule: Rule, batch: Batch, out: Outputs) -> None: ...

    def match(self, priors: Priors, rule: Rule, batch: Batch) -> Matched: ...

    def write_sparse(
        self,
        priors: Priors,
        rule: Rule,
        batch: Batch,
        matched: Matched,
        offsets: Array,
        prior_out: Array,
        out: Outputs,
    ) -> None: ...

    def best_ious(self, priors: Priors, rule: Rule, batch: Batch) -> Array: ...

    def find_flaws(self, source: Source) -> tuple[bool, int]: ...

    def run_matcher(self, source: Source, job: Job, rule: tuple[Any, ...]) -> Truth: ...

    def count_matched(self, job: Job) -> Array: ...

    def write_matched(
        self, job: Job, truth: Truth, starts: Array, priors: Array, out: Writer
    ) -> None: ...

    def decode(self, coding: Decoding, deltas: Array, out: Array) -> None: ...

    def decode_points(self, coding: Decoding, deltas: Array, width: int, out: Array) -> None: ...

    def nms(self, boxes: Array, scores: Array, classes: Array, floor: Real, most: int) -> Array: ...

    def soft_nms(self, decay: Decay) -> tuple[Array, Array]: ...

    def find_detections(self, job: heads.Job) -> Found: ...

    def write_results(self, job: heads.Job, found: Found, out: Results) -> None: ...

    def pick(self, coding: Decoding, job: Detecting, picks: Picks) -> None: ...

    def write_detections(
        self, coding: Decoding, job: Detecting, picks: Picks, offsets: Array, out: DetectionRows
    ) -> None: ...

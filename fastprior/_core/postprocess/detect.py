"""What `detect` hands to its kernels."""

from typing import Any, NamedTuple

from ..types import Array, Real


class DetectArgs(NamedTuple):
    """A batch of network outputs. Both thresholds are inclusive."""

    deltas: Any  # (B, P, 4), as a backend's `by_prior` gives it
    scores: Any  # (B, P, classes), likewise
    limits: Array  # (B, 3): the least coordinate, the largest y, the largest x
    classes: int
    background: int
    top_k: int
    least_score: Real
    least_iou: Real


class Picks(NamedTuple):
    """Each image's detections, best first, in rows as long as the most allowed."""

    counts: Array
    labels: Array
    prior: Array


class DetectionRows(NamedTuple):
    """The parts of a Detections, all flat."""

    boxes: Array
    scores: Array
    labels: Array
    prior: Array

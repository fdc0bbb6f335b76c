"""What a Postprocessor hands to its kernels, and what they return."""

from typing import NamedTuple

from ..math.arithmetic import shared
from ..strided import StridedRef
from ..types import Array, Real
from .detect import DetectionRows

# Columns of PostprocessArgs.levels. From each of the last four: the number of an output, a byte
# offset into it, and the rest of a StridedRef whose rows are numbered as the priors are.
FIRST, STOP, BOX, SCORES, OBJECTNESS, POINTS, LEVEL_COLUMNS = 0, 1, 2, 8, 14, 20, 26
# Values of Coding.kind.
(
    CODING_XYXY,
    CODING_CXCYWH,
    CODING_OFFSETS,
    CODING_DELTAS,
    CODING_DISTANCES,
    CODING_YOLOV5,
    CODING_YOLOV5_SIGMOID,
) = range(7)
# Values of Selection.scope: what top_k counts within.
SCOPE_IMAGE, SCOPE_LEVEL, SCOPE_CLASS = range(3)
# Values of Suppression.overlap.
OVERLAP_PLAIN, OVERLAP_PLUS_ONE, OVERLAP_WHOLE = range(3)


class Head(NamedTuple):
    priors: int
    classes: int  # without the background
    first_label: int
    has_objectness: bool
    coordinates: int  # of a prior's points


class Coding(NamedTuple):
    kind: int
    x_scale: Real  # the variances
    y_scale: Real
    width_scale: Real
    height_scale: Real
    y_first: bool
    bins: int
    least_log: Real
    most_log: Real


class Selection(NamedTuple):
    logits: bool
    root: bool
    least_score: Real
    multi_label: bool
    scope: int
    top_k: int


class Suppression(NamedTuple):
    least_iou: Real
    overlap: int
    class_shift: Real
    agnostic: bool
    weighted: bool
    most: int  # detections of an image


class PostprocessArgs(NamedTuple):
    """One call of a Postprocessor. Both thresholds are inclusive."""

    addresses: Array  # of the outputs
    frames: Array  # a row for each image, or one for all (see decode.py)
    levels: Array  # (levels, LEVEL_COLUMNS)
    priors: Array  # (P, 4)
    strides: Array  # (levels, 2): across and down
    images: int
    head: Head
    coding: Coding
    selection: Selection
    suppression: Suppression


class BestScores(NamedTuple):
    """Each prior's best score, or NO_SCORE, and its class. Flat, image by image."""

    scores: Array
    classes: Array


class Found(NamedTuple):
    """Each image has `most` rows, of which `counts` are in use."""

    counts: Array  # (2 B,): each image's, then each image's signature (see signature.py)
    keys: Array
    sums: Array  # a row is a total weight, then the weighted sums of corners and points


class Results(NamedTuple):
    offsets: Array
    rows: DetectionRows
    points: Array


@shared
def field(job: PostprocessArgs, level: int, start: int) -> StridedRef:
    row = job.levels
    address = job.addresses[row[level, start]] + row[level, start + 1]
    kind, image_step = row[level, start + 2], row[level, start + 3]
    return StridedRef(address, kind, image_step, row[level, start + 4], row[level, start + 5])


@shared
def level_of(job: PostprocessArgs, prior: int) -> int:
    level = 0
    while prior >= job.levels[level, STOP]:
        level += 1
    return level

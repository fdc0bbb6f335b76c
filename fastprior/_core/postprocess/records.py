"""What a Postprocessor hands to its kernels, and what they return."""

from typing import NamedTuple

from ..math.arithmetic import shared
from ..strided import StridedRef
from ..types import Array, Real
from .detect import DetectionRows

# Columns of PostprocessArgs.levels. From each but the first two: the number of an output, a byte
# offset into it, and the rest of a StridedRef. Its rows are the priors, or the prototypes' pixels.
# EXTRAS ride along with a box: its points, its angle or its mask's coefficients.
FIRST, STOP = 0, 1
BOX, SCORES, OBJECTNESS, LABELS, EXTRAS, PROTOTYPES, LEVEL_COLUMNS = range(2, 44, 6)
MOST_LABELS = 2**24  # A float32 holds no more.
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
    has_labels: bool  # Then its one score is that of the label beside it.
    extras: int  # columns
    coordinates: int  # of a prior's points
    has_visibility: bool  # after each point's two
    clips_points: bool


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
    softmax_columns: int  # with the background's; 0 without a softmax
    root: bool
    least_score: Real
    multi_label: bool
    scope: int
    top_k: int


class Suppression(NamedTuple):
    is_greedy: bool  # If not, the walk keeps every candidate.
    least_iou: Real
    overlap: int
    class_shift: Real
    agnostic: bool
    weighted: bool
    groups: int  # classes that it keeps apart
    most: int  # rows that the walk finds for an image
    candidates: int  # the most that top_k lets through


class FastNms(NamedTuple):
    reach: Real  # see `probiou_reach`
    most: int  # detections of an image


class MaskArgs(NamedTuple):
    crops: Array  # a row for each image, or one for all (see masks.py)
    rows: int  # of a prototype
    columns: int
    height: int  # of the largest mask
    width: int


class PostprocessArgs(NamedTuple):
    """One call of a Postprocessor. Both thresholds are inclusive."""

    addresses: Array  # of the outputs
    frames: Array  # a row for each image, or one for all (see decode.py)
    levels: Array  # (levels, LEVEL_COLUMNS)
    priors: Array  # (P, 4)
    strides: Array  # (levels, 2): across and down
    wanted: Array  # whether each label is. The last entry serves all higher labels too.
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
    visibility: Array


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

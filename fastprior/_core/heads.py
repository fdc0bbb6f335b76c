"""A network's outputs as a Postprocessor's kernels read them, and the scores that they hold."""

from typing import NamedTuple

import numpy as np

from .arithmetic import ONE, ZERO, greater, lesser, mul, shared
from .elementary import INFINITY, LARGEST, bits_of, from_bits, log, sigmoid, sqrt
from .records import NONE, Array, DetectionRows, Real
from .tables import Table, real_in

# Columns of Head.levels. From each of the last four: the number of an output, a byte offset into
# it, and the rest of a Table whose rows are numbered as the priors are.
FIRST, STOP, BOX, SCORES, OBJECTNESS, POINTS, LEVEL_COLUMNS = 0, 1, 2, 8, 14, 20, 26
# Values of Coding.kind.
XYXY, CXCYWH, OFFSETS, DELTAS, DISTANCES, YOLOV5, YOLOV5_SIGMOID = range(7)
# Values of Selection.scope: what top_k counts within.
IMAGE, LEVEL, CLASS = range(3)
# Values of Suppression.overlap.
PLAIN, PLUS_ONE, WHOLE = range(3)

NO_SCORE = np.float32(-1)
BEFORE_ALL = 2**63 - 1  # a key
_LAST_ID = 2**32 - 1
# The sigmoid is monotonic only to a few ulps, so every screen lets a little more through.
_SLACK, _LOGIT_SLACK = np.float32(1 - 1e-5), np.float32(1e-3)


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


class Job(NamedTuple):
    """One call of a Postprocessor. Both thresholds are inclusive."""

    addresses: Array  # of the outputs
    frames: Array  # a row for each image, or one for all (see head_boxes.py)
    levels: Array  # (levels, LEVEL_COLUMNS)
    priors: Array  # (P, 4)
    strides: Array  # (levels, 2): across and down
    images: int
    head: Head
    coding: Coding
    selection: Selection
    suppression: Suppression


class Peaks(NamedTuple):
    """Each prior's best score, or NO_SCORE, and its class. Flat, image by image."""

    scores: Array
    classes: Array


class Found(NamedTuple):
    """Each image has `most` rows, of which `counts` are in use."""

    counts: Array  # (2 B,): each image's, then each image's signature (see head_traits.py)
    keys: Array
    sums: Array  # a row is a total weight, then the weighted sums of corners and points


class Results(NamedTuple):
    offsets: Array
    rows: DetectionRows
    points: Array


@shared
def field(job: Job, level: int, start: int) -> Table:
    row = job.levels
    address = job.addresses[row[level, start]] + row[level, start + 1]
    kind, image_step = row[level, start + 2], row[level, start + 3]
    return Table(address, kind, image_step, row[level, start + 4], row[level, start + 5])


@shared
def level_of(job: Job, prior: int) -> int:
    level = 0
    while prior >= job.levels[level, STOP]:
        level += 1
    return level


@shared
def least_raw(selection: Selection, score: Real) -> Real:
    """A class's output, and the objectness, must each reach this for a score so high."""
    factor = mul(mul(score, score) if selection.root else score, _SLACK)
    if not factor > ZERO:
        return -LARGEST if selection.logits or selection.root else ZERO
    return log(factor) - log(ONE - factor) - _LOGIT_SLACK if selection.logits else factor


@shared
def least_class_raw(job: Job, key: int) -> Real:
    """As `least_raw`, for a key. An objectness that comes as it is may exceed 1, and lift any."""
    rule = job.selection
    is_bounded = rule.logits or rule.root or not job.head.has_objectness
    return least_raw(rule, score_in(key) if is_bounded else rule.least_score)


@shared
def objectness_in(job: Job, table: Table, image: int, prior: int) -> Real:
    return real_in(table, image, prior, 0) if job.head.has_objectness else INFINITY


@shared
def _probability(selection: Selection, raw: Real) -> Real:
    if selection.logits:
        return sigmoid(raw)
    return lesser(greater(raw, ZERO), ONE) if selection.root else raw


@shared
def score_from(job: Job, raw: Real, objectness: Real) -> Real:
    score = _probability(job.selection, raw)
    if job.head.has_objectness:
        score = mul(score, _probability(job.selection, objectness))
    return sqrt(score) if job.selection.root else abs(score)  # -0.0 would make a negative key.


@shared
def best_class(
    table: Table, image: int, prior: int, first: int, stop: int, step: int
) -> tuple[Real, int]:
    """The first of the highest outputs in these columns. A NaN is passed over."""
    peak, best, column = -INFINITY, first, first
    while column < stop:
        raw = real_in(table, image, prior, column)
        if raw > peak:
            peak, best = raw, column
        column += step
    return peak, best


@shared
def key_of(job: Job, score: Real, prior: int, column: int) -> int:
    """A candidate as one integer, higher if it comes earlier.

    Ties go by prior, then class; but where top_k counts by class, by class first, as in `detect`.
    """
    by_class = job.selection.scope == CLASS
    name = column * job.head.priors + prior if by_class else prior * job.head.classes + column
    key: int = (bits_of(score) << 32) + (_LAST_ID - name)
    return key


@shared
def class_key(
    job: Job, scores: Table, gates: Table, image: int, prior: int, column: int, raw_floor: Real
) -> int:
    """NONE if the class's output is below the floor."""
    raw = real_in(scores, image, prior, column)
    if not raw >= raw_floor:
        return NONE
    return key_of(job, score_from(job, raw, objectness_in(job, gates, image, prior)), prior, column)


@shared
def last_key(job: Job) -> int:
    """No candidate's key is lower, and whatever scores less has a lower one."""
    key: int = bits_of(job.selection.least_score) << 32
    return key


@shared
def score_in(key: int) -> Real:
    return from_bits(key >> 32)


@shared
def least_peak(key: int) -> Real:
    """A prior whose best score is lower has no candidate with so high a key."""
    return mul(score_in(key), _SLACK)


@shared
def prior_and_column(job: Job, key: int) -> tuple[int, int]:
    name, by_class = _LAST_ID - (key & _LAST_ID), job.selection.scope == CLASS
    divisor = job.head.priors if by_class else job.head.classes
    major = np.int64(np.uint32(name) // np.uint32(divisor))
    minor = name - major * divisor
    return (minor, major) if by_class else (major, minor)  # type: ignore[return-value]


@shared
def quota_of(job: Job, level: int, column: int) -> int:
    """The number of the counter that holds a candidate to top_k."""
    scope = job.selection.scope
    return column if scope == CLASS else level if scope == LEVEL else 0


def count_quotas(job: Job) -> int:
    return max(job.head.classes, len(job.levels))

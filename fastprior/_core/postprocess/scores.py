"""The scores in a network's outputs, and the keys that order a Postprocessor's candidates."""

import numpy as np

from ..math.arithmetic import ONE, ZERO, greater, lesser, mul, shared
from ..math.elementary import INFINITY, LARGEST, bits_of, exp, log, sigmoid, sqrt
from ..math.sort_keys import index_of, key_from, least_key, score_of
from ..strided import StridedRef, real_in
from ..types import NONE, Real
from .records import (
    LABELS,
    MOST_LABELS,
    SCOPE_CLASS,
    SCOPE_LEVEL,
    BestScores,
    PostprocessArgs,
    Selection,
    field,
    level_of,
)

NO_SCORE = np.float32(-1)
BEFORE_ALL = 2**63 - 1  # a key
# The sigmoid is monotonic only to a few ulps, so every screen lets a little more through.
_SLACK, _LOGIT_SLACK = np.float32(1 - 1e-5), np.float32(1e-3)
_LABEL_LIMIT = np.float32(MOST_LABELS)


@shared
def least_raw(selection: Selection, score: Real) -> Real:
    """A class's output, and the objectness, must each reach this for a score so high."""
    factor = mul(mul(score, score) if selection.root else score, _SLACK)
    if not factor > ZERO:
        return -LARGEST if selection.logits or selection.root else ZERO
    return log(factor) - log(ONE - factor) - _LOGIT_SLACK if selection.logits else factor


@shared
def least_class_raw(job: PostprocessArgs, key: int) -> Real:
    """As `least_raw`, for a key. An objectness that comes as it is may exceed 1, and lift any."""
    rule = job.selection
    is_bounded = rule.logits or rule.root or not job.head.has_objectness
    return least_raw(rule, score_of(key) if is_bounded else rule.least_score)


@shared
def objectness_in(job: PostprocessArgs, ref: StridedRef, image: int, prior: int) -> Real:
    return real_in(ref, image, prior, 0) if job.head.has_objectness else INFINITY


@shared
def _probability(selection: Selection, raw: Real) -> Real:
    if selection.logits:
        return sigmoid(raw)
    return lesser(greater(raw, ZERO), ONE) if selection.root else raw


@shared
def score_from(job: PostprocessArgs, raw: Real, objectness: Real) -> Real:
    score = _probability(job.selection, raw)
    if job.head.has_objectness:
        score = mul(score, _probability(job.selection, objectness))
    return sqrt(score) if job.selection.root else abs(score)  # -0.0 would make a negative key.


@shared
def best_class(
    ref: StridedRef, image: int, prior: int, first: int, stop: int, step: int
) -> tuple[Real, int]:
    """The first of the highest outputs in these columns. A NaN is passed over."""
    maximum, best, column = -INFINITY, first, first
    while column < stop:
        raw = real_in(ref, image, prior, column)
        if raw > maximum:
            maximum, best = raw, column
        column += step
    return maximum, best


@shared
def softmax_best(job: PostprocessArgs, ref: StridedRef, image: int, prior: int) -> tuple[Real, int]:
    """A prior's best score or NO_SCORE, and its class. The background counts in the softmax."""
    first, rule = -job.head.first_label, job.selection
    raw, column = best_class(ref, image, prior, 0, job.head.classes, 1)
    maximum = greater(real_in(ref, image, prior, first), raw)
    maximum = greater(real_in(ref, image, prior, first + rule.softmax_columns - 1), maximum)
    weight, total = exp(raw - maximum), ZERO
    if weight < mul(rule.least_score, _SLACK):  # The total is at least 1.
        return NO_SCORE, column
    for i in range(rule.softmax_columns):
        below = real_in(ref, image, prior, first + i) - maximum
        total += exp(below) if below == below else below
    return (weight / total if total > ZERO else NO_SCORE), column


@shared
def label_of(job: PostprocessArgs, image: int, prior: int, column: int) -> int:
    """NONE if a column of labels holds anything else."""
    if not job.head.has_labels:
        return column + job.head.first_label
    value = real_in(field(job, level_of(job, prior), LABELS), image, prior, 0)
    label = np.int64(value if ZERO <= value < _LABEL_LIMIT else -ONE)
    return int(label if np.float32(label) == value else NONE)


@shared
def _candidate_key(job: PostprocessArgs, score: Real, image: int, prior: int, column: int) -> int:
    """A candidate as one integer, higher if it comes earlier. NONE if its class is not wanted.

    Ties go by prior, then class; but where top_k counts by class, by class first, as in `detect`.
    """
    label = label_of(job, image, prior, column)
    if label == NONE or not job.wanted[min(label, len(job.wanted) - 1)]:
        return NONE
    by_class = job.selection.scope == SCOPE_CLASS
    index = column * job.head.priors + prior if by_class else prior * job.head.classes + column
    return key_from(bits_of(score), index)


@shared
def best_key(job: PostprocessArgs, best: BestScores, image: int, prior: int) -> int:
    at = image * job.head.priors + prior
    return _candidate_key(job, best.scores[at], image, prior, best.classes[at])


@shared
def class_key(
    job: PostprocessArgs,
    scores: StridedRef,
    gates: StridedRef,
    image: int,
    prior: int,
    column: int,
    raw_floor: Real,
) -> int:
    """NONE if the class's output is below the floor."""
    raw = real_in(scores, image, prior, column)
    if not raw >= raw_floor:
        return NONE
    score = score_from(job, raw, objectness_in(job, gates, image, prior))
    return _candidate_key(job, score, image, prior, column)


@shared
def last_key(job: PostprocessArgs) -> int:
    """No candidate's key is lower, and whatever scores less has a lower one."""
    return least_key(job.selection.least_score)


@shared
def least_best_score(key: int) -> Real:
    """A prior whose best score is lower has no candidate with so high a key."""
    return mul(score_of(key), _SLACK)


@shared
def prior_and_column(job: PostprocessArgs, key: int) -> tuple[int, int]:
    index, by_class = index_of(key), job.selection.scope == SCOPE_CLASS
    divisor = job.head.priors if by_class else job.head.classes
    major = np.int64(np.uint32(index) // np.uint32(divisor))
    minor = index - major * divisor
    return (minor, major) if by_class else (major, minor)  # type: ignore[return-value]


@shared
def quota_of(job: PostprocessArgs, level: int, column: int) -> int:
    """The number of the counter that holds a candidate to top_k."""
    scope = job.selection.scope
    return column if scope == SCOPE_CLASS else level if scope == SCOPE_LEVEL else 0


@shared
def group_of(job: PostprocessArgs, image: int, prior: int, column: int) -> int:
    """Boxes suppress only those of their own group."""
    if job.suppression.agnostic:
        return 0
    return label_of(job, image, prior, column) - job.head.first_label


def count_quotas(job: PostprocessArgs) -> int:
    return max(job.head.classes, job.suppression.groups, len(job.levels))

"""The scores in a network's outputs, and the keys that order a Postprocessor's candidates."""

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..elementary import (
    INFINITY,
    LARGEST,
    above_log,
    bits_of,
    exp,
    exp_of_negative,
    log,
    sigmoid,
    sqrt,
)
from ..select import index_of, key_from, least_key, score_of
from ..types import NONE, Real
from .records import (
    LABELS,
    MOST_LABELS,
    SCOPE_CLASS,
    SCOPE_LEVEL,
    BestScores,
    Field,
    PostprocessArgs,
    Selection,
    field,
    level_of,
    value_in,
)

NO_SCORE, NO_LABEL = np.float32(-1), -2
BEFORE_ALL = 2**63 - 1  # a key
# The sigmoid is monotonic only to a few ulps, so every screen lets a little more through.
_SLACK, _LOGIT_SLACK = np.float32(1 - 1e-5), np.float32(1e-3)
_LABEL_LIMIT = np.float32(MOST_LABELS)
WHOLE_WEIGHT, _SPOILED = 2**30, -(2**46)  # of a softmax's weights
_UNIT = np.float32(WHOLE_WEIGHT)
_LOG_SLACK, _LEAST_SHARE = np.float32(0.08), np.float32(1e-30)


@shared
def least_raw(selection: Selection, score: Real) -> Real:
    """A class's output, and the objectness, must each reach this for a score so high."""
    factor = mul(mul(score, score) if selection.root else score, _SLACK)
    if selection.softmax or not factor > ZERO:
        return -LARGEST if selection.logits or selection.softmax or selection.root else ZERO
    return log(factor) - log(ONE - factor) - _LOGIT_SLACK if selection.logits else factor


@shared
def least_class_raw(job: PostprocessArgs, key: int) -> Real:
    """As `least_raw`, for a key. An objectness that comes as it is may exceed 1, and lift any."""
    rule = job.selection
    is_bounded = rule.logits or rule.root or not job.head.has_objectness
    return least_raw(rule, score_of(key) if is_bounded else rule.least_score)


@shared
def objectness_in(job: PostprocessArgs, ref: Field, image: int, prior: int) -> Real:
    return value_in(ref, image, prior, 0) if job.head.has_objectness else INFINITY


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
    ref: Field, image: int, prior: int, first: int, stop: int, step: int
) -> tuple[Real, int]:
    """The first of the highest outputs in these columns. A NaN is passed over."""
    maximum, best, column = -INFINITY, first, first
    while column < stop:
        raw = value_in(ref, image, prior, column)
        if raw > maximum:
            maximum, best = raw, column
        column += step
    return maximum, best


@shared
def least_gap(score: Real) -> Real:
    """For so high a share of a softmax, a class's output less any other's must reach this."""
    return above_log(score) - _LOG_SLACK if score > _LEAST_SHARE else -INFINITY


@shared
def least_raw_at(job: PostprocessArgs, best: BestScores, at: int, key: int, least: Real) -> Real:
    """For so high a key. `least` is the `least_class_raw`, but a softmax has one for each prior."""
    if job.selection.softmax:
        return best.raws[at] + least_gap(score_of(key) / greater(best.scores[at], _LEAST_SHARE))
    return least


@shared
def softmax_columns(job: PostprocessArgs) -> tuple[int, int]:
    """The start and stop of the classes' columns with the background's."""
    return min(job.head.background, 0), max(job.head.background + 1, job.head.classes)


@shared
def softmax_weight(gap: Real) -> int:
    """exp(gap) for a gap <= 0, as an int32 in fixed point; -1 for NaN.

    Sums of integers are the same in any order, so the CPU's vectors and a GPU's warps agree.
    """
    return np.int32(greater(mul(exp_of_negative(gap), _UNIT) + HALF, -ONE))  # type: ignore[return-value]


@shared
def add_weight(total: int, weight: int) -> int:
    """After a NaN's, a total stays negative."""
    return total + (np.int64(weight) if weight >= 0 else _SPOILED)  # type: ignore[return-value]


@shared
def softmax_share(gap: Real, total: Real) -> Real:
    """The score of a class whose output is `gap` from the highest, or NO_SCORE after a NaN."""
    return mul(exp(gap), _UNIT) / total if total > ZERO else NO_SCORE


@shared
def label_of(job: PostprocessArgs, image: int, prior: int, column: int) -> int:
    """From a column of labels, NONE for a NaN, and NO_LABEL for any other number that is none."""
    if not job.head.labels:
        return column + job.head.first_label
    value = value_in(field(job, level_of(job, prior), LABELS), image, prior, 0)
    label = np.int64(value if ZERO <= value < _LABEL_LIMIT else -ONE)
    is_label = label >= 0 and np.float32(label) == value and label < job.head.labels
    return int(label if is_label else NO_LABEL if value == value else NONE)


@shared
def _candidate_key(job: PostprocessArgs, score: Real, image: int, prior: int, column: int) -> int:
    """A candidate as one integer, higher if it comes earlier. NONE if its class is not wanted.

    Ties go by prior, then class; but where top_k counts by class, by class first. A row with a
    score and no proper label is a candidate, so that the call raises an error for it.
    """
    label = label_of(job, image, prior, column)
    if label < 0:
        if label == NONE or score == ZERO:
            return NONE
    elif not job.wanted[min(label, job.head.last_wanted)]:
        return NONE
    by_class = job.selection.scope == SCOPE_CLASS
    index = column * job.head.priors + prior if by_class else prior * job.head.classes + column
    return key_from(bits_of(score), index)


@shared
def best_key(job: PostprocessArgs, best: BestScores, image: int, prior: int) -> int:
    at = image * job.head.priors + prior
    return _candidate_key(job, abs(best.scores[at]), image, prior, int(best.classes[at]))


@shared
def class_key(
    job: PostprocessArgs,
    best: BestScores,
    scores: Field,
    gates: Field,
    image: int,
    prior: int,
    column: int,
    raw_floor: Real,
) -> int:
    """NONE if the class's output is below the floor."""
    raw, at = value_in(scores, image, prior, column), image * job.head.priors + prior
    if not raw >= raw_floor:
        return NONE
    if job.selection.softmax:
        score = mul(best.scores[at], exp(raw - best.raws[at]))
    else:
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
    return max(label_of(job, image, prior, column) - job.head.first_label, 0)


@shared
def count_quotas(job: PostprocessArgs) -> int:
    return max(job.head.classes, job.suppression.groups, job.head.levels)

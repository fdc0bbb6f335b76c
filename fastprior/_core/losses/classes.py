"""Losses on sigmoids: each logit's value and its derivative.

Focal loss: Lin et al. (2017). Varifocal loss: Zhang et al. (2021).
"""

import numpy as np

from ..assign.class_sums import NAN
from ..assign.faults import BAD_CLASS_WEIGHT, BAD_QUALITY, NO_CLASS, ROW_ERROR, report
from ..math.arithmetic import ONE, ZERO, greater, lesser, mul, shared
from ..math.elementary import LARGEST, TWO, exp_of_negative, log1p_of_fraction, power
from ..strided import KIND_ABSENT, load_int64, real_in
from ..types import Array, Real
from .records import BCE, FOCAL, ClassArgs, ClassRule, Targets
from .sums import Terms

_TINY = np.finfo(np.float32).tiny
# Far below this entropy, the slope of the focal weight is 0. Times infinity it would be NaN.
_MOST_ENTROPY = np.float32(1e4)
_SLACK = np.float32(0.01)  # of a quality, for its rounding


@shared
def lesser_odds(logit: Real) -> Real:
    """exp(-|logit|). Below it is `small`, and `tail` is log(1 + small)."""
    return exp_of_negative(-abs(logit))


@shared
def _sigmoids(logit: Real, small: Real) -> tuple[Real, Real]:
    """p and 1 - p, neither by a difference that would cancel."""
    high = ONE / (ONE + small)
    low, is_high = mul(small, high), logit > ZERO
    return high if is_high else low, low if is_high else high


@shared
def negative_loss(
    logit: Real, small: Real, tail: Real, kind: int, rule: ClassRule, gamma: Real
) -> tuple[Real, Real]:
    """Against a target of 0. With constants for `kind` and `gamma`, a loop over it vectorises."""
    present, absent = _sigmoids(logit, small)
    entropy = greater(logit, ZERO) + tail
    if kind == BCE:
        return entropy, present
    weight = mul(ONE - rule.alpha if rule.kind == FOCAL else rule.alpha, power(present, gamma))
    through_weight = mul(
        mul(ZERO if rule.detached else gamma, absent), lesser(_MOST_ENTROPY, entropy)
    )
    return mul(weight, entropy), mul(weight, present + through_weight)


@shared
def _positive_loss(
    logit: Real, small: Real, tail: Real, target: Real, rule: ClassRule
) -> tuple[Real, Real]:
    present, absent = _sigmoids(logit, small)
    rest = ONE - target
    share = rest if logit > ZERO else -target
    entropy = tail if share == ZERO else mul(logit, share) + tail  # The logit may be infinite.
    slope = mul(present, rest) - mul(absent, target)
    if rule.kind == BCE:
        return entropy, slope
    weight = target
    if rule.kind == FOCAL:
        miss = mul(present, rest) + mul(absent, target)
        balance = mul(rule.alpha, target) + mul(ONE - rule.alpha, rest)
        weight = mul(balance, power(miss, rule.gamma))
        growth = mul(rest - target, mul(present, absent)) / greater(miss, _TINY)
        growth = mul(ZERO if rule.detached else rule.gamma, growth)
        slope += mul(growth, lesser(_MOST_ENTROPY, entropy))
    return mul(weight, entropy), mul(weight, slope)


@shared
def label_at(targets: Targets, image: int, prior: int) -> int:
    ref = targets.labels
    return load_int64(ref.address + image * ref.image_step, 8 * prior)  # type: ignore[no-any-return]


@shared
def is_negative(job: ClassArgs, label: int, column: int) -> bool:
    is_class = (label >= 0) & (label < job.classes) & (label != job.ignore)
    return (label == job.background) | (is_class & (label != column))


@shared
def logit_loss(job: ClassArgs, image: int, prior: int, column: int) -> tuple[Real, Real]:
    """Before its class's weight. A label that means nothing gives NaN."""
    label = label_at(job.targets, image, prior)
    if label == job.ignore:
        return ZERO, ZERO
    logit, rule = real_in(job.logits, image, prior, column), job.rule
    small = lesser_odds(logit)
    tail = log1p_of_fraction(small)
    if is_negative(job, label, column):
        return negative_loss(logit, small, tail, rule.kind, rule, rule.gamma)
    if label != column:
        return NAN, NAN
    quality = job.targets.quality
    target = ONE if quality.kind == KIND_ABSENT else real_in(quality, image, prior, 0)
    return _positive_loss(logit, small, tail, target, rule)


@shared
def class_weight(job: ClassArgs, column: int) -> Real:
    return ONE if job.weights.kind == KIND_ABSENT else real_in(job.weights, 0, column, 0)


@shared
def label_terms(job: ClassArgs, group: int, image: int, prior: int, faults: Array) -> Terms:
    """Checks a prior's targets. Its last two terms count the first class and the last."""
    column = prior if image == 0 else job.classes
    while column < job.classes:  # The first image's priors share out the classes' weights.
        if not ZERO <= class_weight(job, column) <= LARGEST:
            report(faults, ROW_ERROR, BAD_CLASS_WEIGHT, 0, 0)
        column += job.width
    label, quality = label_at(job.targets, image, prior), job.targets.quality
    if label == job.background or label == job.ignore:
        return ZERO, ZERO, ZERO, ZERO
    if not 0 <= label < job.classes:
        report(faults, ROW_ERROR, NO_CLASS, image, prior)
    elif quality.kind != KIND_ABSENT:
        target = real_in(quality, image, prior, 0)
        if target < -_SLACK or target > ONE + _SLACK:  # A NaN comes of a prediction, and stays.
            report(faults, ROW_ERROR, BAD_QUALITY, image, prior)
    return ZERO, ZERO, ONE if label == 0 else ZERO, ONE if label == job.classes - 1 else ZERO


@shared
def line_length(job: ClassArgs) -> int:
    """An image's logits are summed as they lie in memory: line by line."""
    return job.width if job.by_class else job.classes


@shared
def has_usual_gamma(rule: ClassRule) -> bool:
    return bool(rule.gamma == TWO)

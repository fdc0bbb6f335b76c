"""SSD's terms for one prior: smooth L1 of its deltas, and the softmax loss of its logits.

The forward pass has three steps, which share `MultiBoxArgs.chosen`. The first gives each prior a
sort key there, the second finds each image's least key that is mined, and the third sums the terms
and leaves what the backward pass needs: the column that should win, or IGNORED.

Where an image has too few negatives, torchvision's mining runs on into the positives, which then
count twice. Only the adapter follows it there, and such a prior's column has the classes added.
"""

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..elementary import bits_of, log1p
from ..faults import BACKGROUND_COLUMN, NO_CLASS, ROW_ERROR, report
from ..matchers.common import NAN, highest_score
from ..postprocess.scores import WHOLE_WEIGHT, add_weight, softmax_weight
from ..select import key_from, score_of
from ..strided import box_in, put_box_in, real_in, whole_in
from ..types import BACKGROUND, IGNORED, Array, Box, Real
from .sets import put_softmax_gradient
from .sums import Gradients, MultiBoxArgs, Terms, Upstream, factor_of
from .terms import scaled, zero_if_finite

BOX_COLUMN, CLASS_COLUMN = range(2)
# A negative's key is 0 or more. A positive's is from LEAST_KEY to -1, and an ignored prior's lower.
LEAST_KEY = -(2**32)
_SHARE = np.float32(1 / WHOLE_WEIGHT)


@shared
def total_weight(
    job: MultiBoxArgs, image: int, prior: int, peak: Real, first: int, step: int
) -> int:
    """Of every `step`-th class in a prior's softmax. Such sums are the same in any order."""
    ref, total, column = job.predictions.scores, 0, first
    while column < job.predictions.classes:
        total = add_weight(total, softmax_weight(real_in(ref, image, prior, column) - peak))
        column += step
    return total


@shared
def cross_entropy(gap: Real, total: int) -> Real:
    """`gap` is the logit that should win less the prior's highest, and `total` its weights'."""
    entropy = log1p(mul(np.float32(total - WHOLE_WEIGHT), _SHARE)) - gap
    return entropy if total > 0 else NAN


@shared
def first_key(job: MultiBoxArgs, image: int, prior: int, entropy: Real) -> int:
    """`entropy` is that of the background. A NaN is the hardest of all."""
    matched = whole_in(job.matched, image, prior)
    if matched < BACKGROUND:
        return LEAST_KEY - 1
    if matched >= 0 and whole_in(job.labels, image, prior) != job.background:
        return -1 - prior
    return key_from(bits_of(entropy), prior)


@shared
def count_mined(job: MultiBoxArgs, positives: int, negatives: int) -> int:
    """The product is taken in float32 and rounded up, as in torchvision."""
    product = lesser(mul(job.negatives, np.float32(positives)), np.float32(job.width))
    whole = np.int64(product)
    wanted = int(whole + (1 if np.float32(whole) < product else 0))
    return min(wanted, negatives if job.is_strict else negatives + positives)


@shared
def _errors(job: MultiBoxArgs, image: int, prior: int) -> Box:
    a, b = box_in(job.predictions.boxes, image, prior), box_in(job.deltas, image, prior)
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@shared
def _smooth_l1(error: Real) -> Real:
    return mul(mul(error, error), HALF) if abs(error) < ONE else abs(error) - HALF


@shared
def _slope(error: Real) -> Real:
    return lesser(ONE, greater(-ONE, error))


@shared
def prior_terms(job: MultiBoxArgs, group: int, image: int, prior: int, faults: Array) -> Terms:
    key, label = job.chosen[image * job.width + prior], whole_in(job.labels, image, prior)
    column, entropy, distance = IGNORED, ZERO, ZERO
    count = zero_if_finite(box_in(job.predictions.boxes, image, prior))
    has_box = whole_in(job.matched, image, prior) >= 0
    if has_box:
        a, b, c, d = _errors(job, image, prior)
        distance = (_smooth_l1(a) + _smooth_l1(b)) + (_smooth_l1(c) + _smooth_l1(d))
        count += ONE
    if key >= 0:
        # A negative label is no column, and so says nothing of the background's.
        if job.is_strict if has_box else label >= 0 and label != job.background:
            report(faults, ROW_ERROR, BACKGROUND_COLUMN, image, prior)
        if key >= job.floors[image] or score_of(key) != score_of(key):
            column, entropy = job.background, score_of(key)
    elif key >= LEAST_KEY and 0 <= label < job.predictions.classes:
        peak = highest_score(job.predictions, image, prior)
        total = total_weight(job, image, prior, peak, 0, 1)
        logit = real_in(job.predictions.scores, image, prior, label)
        column, entropy = label, cross_entropy(logit - peak, total)
        if key >= job.floors[image]:
            column, entropy = column + job.predictions.classes, entropy + entropy
    elif key >= LEAST_KEY:
        report(faults, ROW_ERROR, NO_CLASS, image, prior)
    job.chosen[image * job.width + prior] = column
    return entropy, distance, ZERO, count


@shared
def put_prior_gradient(
    job: MultiBoxArgs, group: int, image: int, prior: int, upstream: Upstream, out: Gradients
) -> None:
    """The logits of a prior that was not chosen keep the zeros that they must have."""
    slopes = ZERO, ZERO, ZERO, ZERO
    if whole_in(job.matched, image, prior) >= 0:
        a, b, c, d = _errors(job, image, prior)
        slopes = _slope(a), _slope(b), _slope(c), _slope(d)
    put_box_in(out.boxes, image, prior, scaled(slopes, factor_of(upstream, 0, BOX_COLUMN)))
    column = job.chosen[image * job.width + prior]
    if column >= 0:
        factor = factor_of(upstream, 0, CLASS_COLUMN)
        if column >= job.predictions.classes:
            column, factor = column - job.predictions.classes, factor + factor
        put_softmax_gradient(job.predictions, image, prior, column, factor, out.logits)

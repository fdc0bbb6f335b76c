"""The single terms and their derivatives: losses on logits, and on the overlap of two boxes."""

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..boxes import NO_OFFSET, is_valid_or_flat_box, overlap_sides
from ..elementary import LARGEST, TWO, atan, exp_of_negative, log1p_of_fraction, power
from ..faults import (
    BAD_CLASS_WEIGHT,
    BAD_QUALITY,
    BAD_TARGET,
    BAD_WEIGHT,
    NO_CLASS,
    ROW_ERROR,
    report,
)
from ..matchers.common import NAN
from ..overlaps import ASPECT_WEIGHT, CIOU, GIOU, IOU, hull_sides
from ..rotated import EPSILON
from ..strided import KIND_ABSENT, box_in, load_int64, put_box_in, real_in
from ..types import Array, Box, Real
from .sums import (
    BCE,
    FOCAL,
    ClassArgs,
    ClassRule,
    Gradients,
    PairArgs,
    Targets,
    Terms,
    Upstream,
    factor_of,
)

# Losses on sigmoids: each logit's value and its derivative.
#
# Focal loss: Lin et al. (2017). Varifocal loss: Zhang et al. (2021).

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
    """Checks a prior's targets. Its last three terms count no class, the first and the last."""
    column = prior if image == 0 else job.classes
    while column < job.classes:  # The first image's priors share out the classes' weights.
        if not ZERO <= class_weight(job, column) <= LARGEST:
            report(faults, ROW_ERROR, BAD_CLASS_WEIGHT, 0, 0)
        column += job.width
    label, quality = label_at(job.targets, image, prior), job.targets.quality
    if label == job.background or label == job.ignore:
        return ZERO, ONE, ZERO, ZERO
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


# 1 - IoU of a predicted box and its target, with its derivative by each predicted corner.
#
# It follows `_core/overlaps.py` step by step, since the derivative needs each quantity on the way.

_ANGLE_WEIGHT = np.float32(ASPECT_WEIGHT)


@shared
def zero_if_finite(box: Box) -> Real:
    """Or else NaN."""
    return ((box[0] - box[0]) + (box[1] - box[1])) + ((box[2] - box[2]) + (box[3] - box[3]))


@shared
def sign(x: Real) -> Real:
    return ONE if x > ZERO else -ONE if x < ZERO else ZERO


@shared
def scaled(box: Box, factor: Real) -> Box:
    return mul(box[0], factor), mul(box[1], factor), mul(box[2], factor), mul(box[3], factor)


@shared
def _angle(width: Real, height: Real) -> Real:
    ratio = width / height if width != ZERO else ZERO
    return mul(sign(ratio), atan(abs(ratio)))


@shared
def _edge_slope(inside_by: Real, by_overlap: Real, by_hull: Real) -> Real:
    """An edge inside the target's bounds the overlap, and one outside bounds the hull.

    A tie gives each half, as in PyTorch.
    """
    share = mul(ONE + sign(inside_by), HALF)
    return mul(share, by_overlap) + mul(ONE - share, by_hull)


@shared
def overlap_loss(a: Box, b: Box, metric: int, epsilon: Real, pad: Real) -> tuple[Real, Real, Box]:
    """The loss, the IoU, and the gradient of `a`. `pad` is added to both heights, as in YOLO.

    A name with `by_` is the loss's derivative by that quantity.
    """
    width, height = a[2] - a[0], (a[3] - a[1]) + pad
    b_width, b_height = b[2] - b[0], (b[3] - b[1]) + pad
    common_width, common_height = overlap_sides(a, b, NO_OFFSET)
    overlap = mul(common_width, common_height)
    union = (mul(width, height) + mul(b_width, b_height)) - overlap
    iou = overlap / (union + epsilon)
    hull_width, hull_height = hull_sides(a, b)
    loss, by_union = ONE - iou, iou / (union + epsilon)
    by_hull_width = by_hull_height = by_width = by_height = by_x = by_y = ZERO
    if metric == GIOU:
        hull = mul(hull_width, hull_height)
        loss += (hull - union) / (hull + epsilon)
        by_union -= ONE / (hull + epsilon)
        by_hull = ((union + epsilon) / (hull + epsilon)) / (hull + epsilon)
        by_hull_width, by_hull_height = mul(by_hull, hull_height), mul(by_hull, hull_width)
    elif metric != IOU:
        diagonal = (mul(hull_width, hull_width) + mul(hull_height, hull_height)) + epsilon
        across = mul((a[0] - b[0]) + (a[2] - b[2]), HALF)
        down = mul((a[1] - b[1]) + (a[3] - b[3]), HALF)
        penalty = (mul(across, across) + mul(down, down)) / diagonal
        loss += penalty
        by_x, by_y, shrink = across / diagonal, down / diagonal, mul(-TWO, penalty) / diagonal
        by_hull_width, by_hull_height = mul(shrink, hull_width), mul(shrink, hull_height)
    if metric == CIOU:
        turn = _angle(width, height) - _angle(b_width, b_height)
        shape = mul(_ANGLE_WEIGHT, mul(turn, turn))
        alpha = shape / greater(((ONE - iou) + shape) + epsilon, epsilon)  # It has no gradient.
        loss += mul(alpha, shape)
        square = mul(width, width) + mul(height, height)
        by_turn = mul(mul(alpha, TWO), mul(_ANGLE_WEIGHT, turn)) / square if square > ZERO else ZERO
        by_width, by_height = mul(by_turn, height), -mul(by_turn, width)
    by_width, by_height = by_width + mul(by_union, height), by_height + mul(by_union, width)
    by_overlap = -(ONE / (union + epsilon) + by_union) if overlap > ZERO else ZERO
    by_across, by_down = mul(by_overlap, common_height), mul(by_overlap, common_width)
    gradient = (
        (by_x - by_width) - _edge_slope(a[0] - b[0], by_across, by_hull_width),
        (by_y - by_height) - _edge_slope(a[1] - b[1], by_down, by_hull_height),
        (by_x + by_width) + _edge_slope(b[2] - a[2], by_across, by_hull_width),
        (by_y + by_height) + _edge_slope(b[3] - a[3], by_down, by_hull_height),
    )
    return loss, iou, gradient


@shared
def _weight(job: PairArgs, image: int, row: int) -> Real:
    return ONE if job.weight.kind == KIND_ABSENT else real_in(job.weight, image, row, 0)


@shared
def _weighted(job: PairArgs, image: int, row: int) -> tuple[Real, Box, bool]:
    """The loss, its gradient, and whether the target is a box.

    With a weight of 0 the target is not read, but a prediction must still be finite.
    """
    weight, predicted = _weight(job, image, row), box_in(job.predicted, image, row)
    fault = zero_if_finite(predicted)
    if weight == ZERO:
        return fault, (fault, fault, fault, fault), True
    target = box_in(job.target, image, row)
    loss, _, gradient = overlap_loss(predicted, target, job.metric, EPSILON, ZERO)
    is_box = bool(is_valid_or_flat_box(target))
    weight = weight + fault if is_box and weight > ZERO else NAN
    return mul(loss, weight), scaled(gradient, weight), is_box


@shared
def pair_terms(job: PairArgs, group: int, image: int, row: int, faults: Array) -> Terms:
    loss, _, is_box = _weighted(job, image, row)
    if loss != loss and (not is_box or _weight(job, image, row) < ZERO):
        report(faults, ROW_ERROR, BAD_WEIGHT if is_box else BAD_TARGET, image, row)
    return loss, ZERO, ZERO, ZERO


@shared
def put_pair_gradient(
    job: PairArgs, group: int, image: int, row: int, upstream: Upstream, out: Gradients
) -> None:
    gradient = scaled(_weighted(job, image, row)[1], factor_of(upstream, group, 0))
    put_box_in(out.boxes, image, row, gradient)

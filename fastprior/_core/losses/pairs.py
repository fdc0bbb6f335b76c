"""1 - IoU of a predicted box and its target, with its derivative by each predicted corner.

It follows `boxes/metrics.py` step by step, since the derivative needs each quantity on the way.
"""

import numpy as np

from ..assign.class_sums import NAN
from ..assign.faults import BAD_TARGET, BAD_WEIGHT, ROW_ERROR, report
from ..boxes.geometry import NO_OFFSET, is_valid_or_flat_box, overlap_sides
from ..boxes.metrics import ASPECT_WEIGHT, CIOU, GIOU, IOU, hull_sides
from ..boxes.rotated import EPSILON
from ..math.arithmetic import HALF, ONE, ZERO, greater, mul, shared
from ..math.elementary import TWO, atan
from ..strided import KIND_ABSENT, box_in, put_box_in, real_in
from ..types import Array, Box, Real
from .records import Gradients, PairArgs, Upstream
from .sums import Terms, factor_of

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
    return ZERO, loss, ZERO, ZERO


@shared
def put_pair_gradient(
    job: PairArgs, group: int, image: int, row: int, upstream: Upstream, out: Gradients
) -> None:
    gradient = scaled(_weighted(job, image, row)[1], factor_of(upstream, group, 0))
    put_box_in(out.boxes, image, row, gradient)

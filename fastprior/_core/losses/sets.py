"""DETR's terms for one query: L1 and GIoU of boxes as centres and sides, and the softmax loss."""

from ..arithmetic import HALF, ONE, ZERO, mul, shared
from ..batch import GroundTruth, Predictions
from ..boxes import convert, four_at
from ..elementary import exp_of_negative, log
from ..faults import BAD_MATCH, IMAGE_ERROR, NEGATIVE_SIDE, report
from ..matchers.common import highest_score
from ..matchers.hungarian import softmax_sum
from ..overlaps import GIOU
from ..strided import (
    KIND_ABSENT,
    KIND_FLOAT32,
    StridedRef,
    box_in,
    load_float32,
    put_box_in,
    put_real_in,
    real_in,
    row_offset,
    store_float32,
    whole_in,
)
from ..types import BACKGROUND, CXCYWH, XYXY, Array, Box, Real
from .sums import Gradients, Matches, SetArgs, Terms, Upstream, factor_of
from .terms import label_at, overlap_loss, scaled, sign, zero_if_finite

CLASS_COLUMN, L1_COLUMN, GIOU_COLUMN = range(3)
NO_SUCH_ROW = -2


@shared
def _slot_of_row(gt: GroundTruth, image: int, row: int) -> int:
    """The two differ by the image's start, less the rows before it that a mask leaves out."""
    start = gt.starts[image]
    slot = start + min(row, gt.stops[image] - start - 1)
    while slot >= start and gt.rows[slot] > row:
        slot -= 1
    return int(slot if slot >= start and gt.rows[slot] == row else NO_SUCH_ROW)


@shared
def _slot_of(matches: Matches, image: int, own: int, query: int) -> int:
    """`own` counts the images within their layer."""
    if matches.given.kind == KIND_ABSENT:
        return int(matches.slots[image * matches.job.width + query])
    row = whole_in(matches.given, own, query)
    return BACKGROUND if row == BACKGROUND else _slot_of_row(matches.gt, own, row)


@shared
def _giou_loss(predicted: Box, target: Box) -> tuple[Real, Real, Box]:
    a, b = convert(predicted, CXCYWH, XYXY), convert(target, CXCYWH, XYXY)
    return overlap_loss(a, b, GIOU, ZERO, ZERO)


@shared
def _softmax_target(job: SetArgs, label: int) -> tuple[int, Real]:
    """The column that should win, and the query's weight."""
    return (label, ONE) if label >= 0 else (job.predictions.classes - 1, job.no_object_weight)


@shared
def query_terms(matches: Matches, layer: int, image: int, query: int, faults: Array) -> Terms:
    """It also writes the query's targets."""
    job, own = matches.job, image - layer * matches.job.group_size
    slot, predicted = (
        _slot_of(matches, image, own, query),
        box_in(job.predictions.boxes, image, query),
    )
    label, target = slot, (ZERO, ZERO, ZERO, ZERO)
    entropy = giou = iou = l1 = ZERO
    count = zero_if_finite(predicted)
    if slot == NO_SUCH_ROW:  # Not a row's error, since a bad box may be its cause.
        report(faults, IMAGE_ERROR, BAD_MATCH, own, query)
    # The matching passes over a box with a negative side, which would hide it from the loss.
    # Unlike a NaN, that is no overflow which a scaler could skip.
    if count == ZERO and (predicted[2] < ZERO or predicted[3] < ZERO):
        report(faults, IMAGE_ERROR, NEGATIVE_SIDE, own, query)
    if slot >= 0:
        label, target, count = matches.gt.labels[slot], four_at(matches.gt.boxes, slot), count + ONE
        giou, iou, _ = _giou_loss(predicted, target)
        l1 = abs(predicted[0] - target[0]) + abs(predicted[1] - target[1])
        l1 += abs(predicted[2] - target[2]) + abs(predicted[3] - target[3])
    matches.labels[image * job.width + query] = label
    put_real_in(job.targets.quality, image, query, 0, iou)
    put_box_in(job.targets.boxes, image, query, target)
    if job.softmax:
        column, weight = _softmax_target(job, label)
        highest = highest_score(job.predictions, image, query)
        total = softmax_sum(job.predictions, image, query, highest)
        behind = highest - real_in(job.predictions.scores, image, query, column)
        entropy = mul(weight, log(total) + behind) + (total - total)  # `log` loses a NaN.
    return entropy, giou, l1, count


@shared
def put_softmax_gradient(
    predictions: Predictions, image: int, query: int, wanted: int, factor: Real, out: StridedRef
) -> None:
    """Of the cross-entropy with the column `wanted`."""
    highest = highest_score(predictions, image, query)
    unit = ONE / softmax_sum(predictions, image, query, highest)
    scores, columns = predictions.scores, predictions.classes
    if scores.kind == out.kind == KIND_FLOAT32 and scores.column_step == 4:  # This loop vectorises.
        source = scores.address + row_offset(scores, image, query)
        target = out.address + row_offset(out, image, query)
        for column in range(columns):
            share = mul(exp_of_negative(load_float32(source, 4 * column) - highest), unit)
            store_float32(target, 4 * column, mul(share, factor))
        first, columns = wanted, wanted + 1
    else:
        first = 0
    for column in range(first, columns):
        share = mul(exp_of_negative(real_in(scores, image, query, column) - highest), unit)
        put_real_in(
            out, image, query, column, mul(share - ONE if column == wanted else share, factor)
        )


@shared
def put_query_gradient(
    job: SetArgs, layer: int, image: int, query: int, upstream: Upstream, out: Gradients
) -> None:
    """Of its box, and of its logits if they are a softmax's."""
    scale = real_in(upstream.scales, 0, layer, L1_COLUMN)
    gradient = scaled((ONE, ONE, ONE, ONE), scale - scale)
    if label_at(job.targets, image, query) >= 0:
        a, b = box_in(job.predictions.boxes, image, query), box_in(job.targets.boxes, image, query)
        slopes = scaled(_giou_loss(a, b)[2], factor_of(upstream, layer, GIOU_COLUMN))
        l1 = factor_of(upstream, layer, L1_COLUMN)
        gradient = (
            (slopes[0] + slopes[2]) + mul(l1, sign(a[0] - b[0])),
            (slopes[1] + slopes[3]) + mul(l1, sign(a[1] - b[1])),
            mul(slopes[2] - slopes[0], HALF) + mul(l1, sign(a[2] - b[2])),
            mul(slopes[3] - slopes[1], HALF) + mul(l1, sign(a[3] - b[3])),
        )
    put_box_in(out.boxes, image, query, gradient)
    if job.softmax:
        wanted, weight = _softmax_target(job, label_at(job.targets, image, query))
        factor = mul(factor_of(upstream, layer, CLASS_COLUMN), weight)
        put_softmax_gradient(job.predictions, image, query, wanted, factor, out.logits)

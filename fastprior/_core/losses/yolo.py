"""YOLO's two terms on boxes: CIoU, and the distribution focal loss of Li et al. (2020).

Sides are left, top, right and bottom, in strides. Each is the mean of a softmax over bins.
"""

import numpy as np

from ..arithmetic import ONE, ZERO, greater, lesser, mul, shared
from ..elementary import exp_of_negative, log
from ..overlaps import CIOU
from ..rotated import EPSILON
from ..strided import StridedRef, box_in, put_real_in, real_in
from ..types import Array, Box, Real
from .sums import Gradients, Points, Terms, Upstream, YoloArgs, factor_of
from .terms import label_at, overlap_loss, sign, zero_if_finite

BOX_COLUMN, CLASS_COLUMN, DISTANCE_COLUMN = range(3)
_QUARTER, _BELOW_LAST_BIN = np.float32(0.25), np.float32(1.01)


@shared
def bin_value(index: int) -> Real:
    return np.float32(np.int32(index))


@shared
def _softmax(job: YoloArgs, image: int, point: int, side: int) -> tuple[Real, Real, Real]:
    """A side's length, its highest logit, and the sum of exp(logit - highest)."""
    first = side * job.bins
    highest = real_in(job.distances, image, point, first)
    if job.bins == 1:
        return highest, ZERO, ONE
    for index in range(1, job.bins):
        highest = greater(real_in(job.distances, image, point, first + index), highest)
    total = moment = ZERO
    for index in range(job.bins):
        share = exp_of_negative(real_in(job.distances, image, point, first + index) - highest)
        total, moment = total + share, moment + mul(share, bin_value(index))
    return moment / total, highest, total


@shared
def corner_of(job: YoloArgs, point: int, side: int, length: Real) -> Real:
    """In strides."""
    centre = job.points[np.uint64((side & 1) * job.width + point)]
    return centre - length if side < 2 else centre + length


@shared
def stride_of(job: YoloArgs, point: int) -> Real:
    return job.points[np.uint64(2 * job.width + point)]


@shared
def decoded_corner(job: YoloArgs, image: int, point: int, side: int) -> Real:
    """In pixels."""
    length = _softmax(job, image, point, side)[0]
    return mul(corner_of(job, point, side, length), stride_of(job, point))


@shared
def _target_of(job: YoloArgs, image: int, point: int) -> Box:
    box, stride = box_in(job.targets.boxes, image, point), stride_of(job, point)
    return box[0] / stride, box[1] / stride, box[2] / stride, box[3] / stride


@shared
def _wanted_length(job: YoloArgs, point: int, side: int, corner: Real) -> Real:
    centre = job.points[(side & 1) * job.width + point]
    length = centre - corner if side < 2 else corner - centre
    if job.bins == 1:
        return length
    return lesser(greater(length, ZERO), bin_value(job.bins) - _BELOW_LAST_BIN)


@shared
def _image_share(job: YoloArgs, point: int, side: int) -> Real:
    """Of one stride."""
    return stride_of(job, point) / (job.image_height if side & 1 else job.image_width)


@shared
def _rotated(box: Box, last: Real) -> Box:
    """For loops over the sides: a GPU would keep a tuple that is indexed in slow memory."""
    return box[1], box[2], box[3], last


@shared
def _positive_terms(job: YoloArgs, image: int, point: int) -> tuple[Real, Real]:
    predicted = target = _target_of(job, image, point)
    distance = ZERO
    for side in range(4):
        length, highest, total = _softmax(job, image, point, side)
        wanted = _wanted_length(job, point, side, predicted[0])
        predicted = _rotated(predicted, corner_of(job, point, side, length))
        if job.bins == 1:
            distance += mul(abs(length - wanted), _image_share(job, point, side))
        else:
            below = np.int64(np.int32(wanted))
            column, upper = side * job.bins + below, wanted - bin_value(below)  # type: ignore[arg-type]
            low = highest - real_in(job.distances, image, point, column)  # type: ignore[arg-type]
            high = highest - real_in(job.distances, image, point, column + 1)  # type: ignore[arg-type]
            distance += log(total) + (mul(low, ONE - upper) + mul(high, upper))
    return overlap_loss(predicted, target, CIOU, EPSILON, EPSILON)[0], mul(distance, _QUARTER)


@shared
def point_terms(points: Points, group: int, image: int, point: int, faults: Array) -> Terms:
    """Every decoded box must be finite."""
    job, boxes = points.job, points.decoded
    at, width = np.uint64(4 * image * job.width + point), np.uint64(job.width)
    second, third = at + width, at + width + width
    fault = zero_if_finite((boxes[at], boxes[second], boxes[third], boxes[third + width]))
    if label_at(job.targets, image, point) < 0:
        return ZERO, ZERO, ZERO, fault
    quality = real_in(job.targets.quality, image, point, 0)
    overlap, distance = _positive_terms(job, image, point)
    return ZERO, mul(overlap, quality), mul(distance, quality), quality + fault


@shared
def background_slope(upstream: Upstream) -> Real:
    """0, unless the loss is NaN."""
    scale = real_in(upstream.scales, 0, 0, BOX_COLUMN)
    return scale - scale


@shared
def put_positive_gradient(
    job: YoloArgs, image: int, point: int, upstream: Upstream, out: StridedRef
) -> None:
    quality = real_in(job.targets.quality, image, point, 0)
    box_factor = mul(factor_of(upstream, 0, BOX_COLUMN), quality)
    factor = mul(mul(factor_of(upstream, 0, DISTANCE_COLUMN), quality), _QUARTER)
    predicted = lengths = highests = totals = target = _target_of(job, image, point)
    for side in range(4):
        length, highest, total = _softmax(job, image, point, side)
        predicted = _rotated(predicted, corner_of(job, point, side, length))
        lengths, highests = _rotated(lengths, length), _rotated(highests, highest)
        totals = _rotated(totals, total)
    slopes = overlap_loss(predicted, target, CIOU, EPSILON, EPSILON)[2]
    for side in range(4):
        length, wanted = lengths[0], _wanted_length(job, point, side, target[0])
        by_length = mul(box_factor, -slopes[0] if side < 2 else slopes[0])
        if job.bins == 1:
            by_distance = mul(sign(length - wanted), _image_share(job, point, side))
            put_real_in(out, image, point, side, by_length + mul(factor, by_distance))
        for index in range(job.bins if job.bins > 1 else 0):
            column, value = side * job.bins + index, bin_value(index)
            logit = real_in(job.distances, image, point, column)
            share = exp_of_negative(logit - highests[0]) / totals[0]
            wanted_share = greater(ONE - abs(value - wanted), ZERO)
            slope = mul(mul(by_length, share), value - length) + mul(factor, share - wanted_share)
            put_real_in(out, image, point, column, slope)
        lengths, highests = _rotated(lengths, ZERO), _rotated(highests, ZERO)
        totals, slopes = _rotated(totals, ZERO), _rotated(slopes, ZERO)
        target = _rotated(target, ZERO)


@shared
def put_point_gradient(
    job: YoloArgs, group: int, image: int, point: int, upstream: Upstream, out: Gradients
) -> None:
    if label_at(job.targets, image, point) >= 0:
        put_positive_gradient(job, image, point, upstream, out.boxes)
    else:
        slope = background_slope(upstream)
        for column in range(4 * job.bins):
            put_real_in(out.boxes, image, point, column, slope)

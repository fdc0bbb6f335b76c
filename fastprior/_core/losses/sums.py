"""What the losses' kernels are given, and the fixed order of their sums."""

from typing import NamedTuple

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, mul, shared
from ..batch import GroundTruth, Predictions
from ..faults import BAD_DIVISOR, IMAGE_ERROR, OTHER_BACKGROUND, WARNING, is_error, report
from ..matchers.common import NAN
from ..select import raise_to
from ..strided import KIND_ABSENT, NO_REF, StridedRef, real_in, whole_in
from ..types import Array, Float, Floats, Int32s, Int64s, Real, Single

# A loss has a result for each *group*: a run of as many images as every other group has.

# Values of ClassRule.kind.
BCE, FOCAL, VARIFOCAL = range(3)
# Values of Totals.kind. A guarded sum checks that the background's label has not become a class.
PLAIN_SUM, GUARDED_SUM, YOLO_TERMS, SET_TERMS, SOFTMAX_SET_TERMS, MULTIBOX_TERMS = range(6)


class Rows(NamedTuple):
    """How many rows a loss has."""

    groups: int
    images: int  # of one group
    width: int  # rows of one image
    cost: int  # of a row on the CPU, beside writing one value


class ClassRule(NamedTuple):
    kind: int
    alpha: Float
    gamma: Float
    detached: bool  # The focal weight carries no gradient.


class Targets(NamedTuple):
    """The parts of a dense assignment. A loss may leave out the last two."""

    labels: StridedRef  # int64 and contiguous
    quality: StridedRef
    boxes: StridedRef


class ClassArgs(NamedTuple):
    logits: StridedRef
    images: int
    width: int  # priors in each image
    classes: int
    by_class: bool  # In memory, one class's logits follow each other; else one prior's do.
    group_size: int
    targets: Targets
    background: int
    ignore: int
    weights: StridedRef  # a row for each class
    rule: ClassRule


class PairArgs(NamedTuple):
    predicted: StridedRef
    target: StridedRef
    weight: StridedRef
    metric: int


class YoloArgs(NamedTuple):
    distances: StridedRef  # a row for each point, and a column for each bin of each side
    images: int
    width: int
    bins: int
    points: Floats  # all x, all y, both in strides, and then all strides
    image_width: Float
    image_height: Float
    targets: Targets


class Points(NamedTuple):
    job: YoloArgs
    decoded: Floats  # flat: (images, 4, points)


class SetArgs(NamedTuple):
    """Each decoder layer is a group."""

    predictions: Predictions
    width: int
    group_size: int
    softmax: bool
    no_object_weight: Float
    targets: Targets


class Matches(NamedTuple):
    """The boxes of a set loss's queries."""

    job: SetArgs
    gt: Single[GroundTruth]
    given: StridedRef  # rows within each image, for all layers; if absent, `slots` says
    slots: Int32s
    labels: Int64s  # those of `SetArgs.targets`, to write


class MultiBoxArgs(NamedTuple):
    predictions: Predictions  # the logits and the deltas
    width: int
    matched: StridedRef  # This and the next two are an Assigner's dense targets.
    labels: StridedRef
    deltas: StridedRef
    chosen: Int64s  # for each prior of each image (see multibox.py)
    floors: Int64s  # for each image
    negatives: Float
    background: int
    # If not, it follows torchvision: a box with the background's label has negatives for priors,
    # and positives may be mined.
    is_strict: bool


class Totals(NamedTuple):
    """From partial sums to results. A group has `class_parts` and `row_parts` of them."""

    kind: int
    rows: Rows
    class_sums: Floats
    class_parts: int
    row_sums: Floats
    row_parts: int
    faults: Int64s
    out: Floats
    scales: Floats  # what each result's sum was multiplied by
    # The first of these that is given is the divisor. Without any, it is the rows' last term.
    divisor: StridedRef = NO_REF
    fixed_divisor: Float = ZERO
    boxes: tuple[StridedRef, StridedRef] = (NO_REF, NO_REF)  # each image's first slot and last
    no_object_weight: Float = ZERO


class Gradients(NamedTuple):
    """To write. Each has the axes of the input that it belongs to."""

    boxes: StridedRef
    logits: StridedRef


class Upstream(NamedTuple):
    """The gradient of the results, and `Totals.scales`: a row for each group."""

    gradient: StridedRef
    scales: StridedRef
    class_column: int


# Sums in one fixed order, so that any number of threads and a GPU get the same bits.
#
# The elements are cut into parts. In a part, element i is added to lane i % WIDTH, and the lanes
# are folded 16 at a time. The parts' sums then go through lanes again. A loss over rows has TERMS
# sums at once.

FOLD = 16
WIDTH = FOLD * FOLD  # and the rows of a part
RUN = 16 * WIDTH  # the logits of a part
TERMS = 4
_LEAST_GUARDED = np.float32(32)  # rows. Among fewer, most may well have one class.

# A row's share of the class term, the overlap term, the distance term and their divisor. A loss
# with one result has it in the first.
Terms = tuple[Real, Real, Real, Real]
NO_TERMS = ZERO, ZERO, ZERO, ZERO


@shared
def parts_of(count: int, size: int) -> int:
    return (count + size - 1) // size


@shared
def put_terms(lanes: Array, lane: int, terms: Terms) -> None:
    lanes[lane], lanes[WIDTH + lane], lanes[2 * WIDTH + lane], lanes[3 * WIDTH + lane] = terms


@shared
def folded(lanes: Array, start: int, step: int) -> Real:
    total = ZERO
    for i in range(FOLD):
        total += lanes[np.uint64(start + i * step)]
    return total


@shared
def _compensated(values: Array, start: int, stop: int, step: int) -> Real:
    """Kahan's sum: a lane may get thousands of parts, which all round the same way."""
    total = lost = ZERO
    while start < stop:
        term = values[start] - lost
        following = total + term
        lost, total, start = (following - total) - term, following, start + step
    return total


@shared
def lane_terms(job: Totals, group: int, lane: int) -> Terms:
    first, step = group * job.class_parts, TERMS * WIDTH
    classes = _compensated(job.class_sums, first + lane, first + job.class_parts, WIDTH)
    start, stop = TERMS * (group * job.row_parts + lane), TERMS * (group + 1) * job.row_parts
    return (
        classes + _compensated(job.row_sums, start, stop, step),
        _compensated(job.row_sums, start + 1, stop, step),
        _compensated(job.row_sums, start + 2, stop, step),
        _compensated(job.row_sums, start + 3, stop, step),
    )


@shared
def _put_result(job: Totals, at: int, total: Real, scale: Real) -> None:
    job.out[at], job.scales[at] = mul(total, scale), scale


@shared
def _divisor(job: Totals, count: Real) -> Real:
    if job.divisor.kind != KIND_ABSENT:
        divisor = real_in(job.divisor, 0, 0, 0)
        if not divisor > ZERO:
            report(job.faults, IMAGE_ERROR, BAD_DIVISOR, 0, 0)
        return divisor
    if job.fixed_divisor > ZERO:
        return job.fixed_divisor
    starts, stops = job.boxes
    if starts.kind != KIND_ABSENT:
        boxes = 0
        for image in range(job.rows.images):
            boxes += whole_in(stops, 0, image) - whole_in(starts, 0, image)
        count = np.float32(boxes)
    return greater(ONE, count)


@shared
def _check_background(faults: Array, rows: Real, without_class: Real, commonest: Real) -> None:
    """`commonest` counts the first class or the last, which an Assigner has for its background.

    Where other priors have no class, this may be a crowd, or an Assigner may have ignored them. It
    does that only around a box, which has another class.
    """
    if commonest > mul(rows, HALF):
        if without_class == ZERO:
            report(faults, IMAGE_ERROR, OTHER_BACKGROUND, 0, 0)
        elif without_class + commonest < rows:
            report(faults, WARNING, OTHER_BACKGROUND, 0, 0)


@shared
def conclude(job: Totals, group: int, totals: Terms) -> None:
    """Bad input spoils every result, and so does a NaN in the divisor's sum.

    A GPU reports bad input late, and until then no step should learn from it.
    """
    classes, overlap, distance, count = totals
    rows, divisor = np.float32(job.rows.images * job.rows.width), _divisor(job, count)
    if job.kind == GUARDED_SUM and rows >= _LEAST_GUARDED:
        _check_background(job.faults, rows, overlap, greater(distance, count))
    word = raise_to(job.faults, 0, 0)  # An atomic read, since another group may be reporting.
    unit = NAN if is_error(word) or count != count else ONE
    if job.kind == PLAIN_SUM or job.kind == GUARDED_SUM:
        job.out[group] = mul(classes, unit)
        return
    scale = class_scale = unit / divisor
    if job.kind == SOFTMAX_SET_TERMS:  # A weighted mean.
        weights = count + mul(job.no_object_weight, rows - count)
        class_scale = unit / (weights if weights > ZERO else ONE)
    if job.kind == MULTIBOX_TERMS:
        _put_result(job, 0, overlap, scale)
        _put_result(job, 1, classes, scale)
        return
    is_yolo = job.kind == YOLO_TERMS
    _put_result(job, 3 * group + (1 if is_yolo else 0), classes, class_scale)
    _put_result(job, 3 * group + (0 if is_yolo else 2), overlap, scale)
    _put_result(job, 3 * group + (2 if is_yolo else 1), distance, scale)


@shared
def factor_of(upstream: Upstream, group: int, column: int) -> Real:
    """What the derivatives of one result's sum are multiplied by."""
    factor = real_in(upstream.gradient, 0, group, column)
    if upstream.scales.kind == KIND_ABSENT:
        return factor
    return mul(factor, real_in(upstream.scales, 0, group, column))

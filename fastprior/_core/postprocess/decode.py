"""One candidate's box and points: from the outputs, through suppression, to the photo."""

import numpy as np

from ..boxes.geometry import box_at, put_four
from ..math.arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..math.elementary import INFINITY, TWO, exp, is_finite, sigmoid
from ..math.sort_keys import score_of
from ..strided import StridedRef, box_in, is_finite_box, real_in
from ..types import Box, Real
from .records import (
    BOX,
    CODING_CXCYWH,
    CODING_DELTAS,
    CODING_DISTANCES,
    CODING_OFFSETS,
    CODING_XYXY,
    CODING_YOLOV5,
    EXTRAS,
    OVERLAP_PLUS_ONE,
    OVERLAP_WHOLE,
    Coding,
    Found,
    PostprocessArgs,
    Results,
    field,
    level_of,
)
from .scores import label_of, prior_and_column

# Columns of PostprocessArgs.frames, each the first of a pair: x, then y. On the photo, a corner is
# (x - PADDING) / GAIN. It is clipped to the EARLY bounds before NMS and to the LATE ones after.
PADDING, GAIN, EARLY_LOW, EARLY_HIGH, LATE_LOW, LATE_HIGH, FRAME_COLUMNS = range(0, 14, 2)
SUMS_BEFORE_POINTS = 5

_LEAST_WEIGHT = np.float32(1e-20)
_FAR = np.float32(2**23)


@shared
def frame_entry(job: PostprocessArgs, image: int, column: int) -> Real:
    return job.frames[min(image, len(job.frames) - 1), column]


@shared
def _held(job: PostprocessArgs, image: int, low: int, box: Box) -> Box:
    left, top = frame_entry(job, image, low), frame_entry(job, image, low + 1)
    right, bottom = frame_entry(job, image, low + 2), frame_entry(job, image, low + 3)
    return (
        lesser(right, greater(left, box[0])),
        lesser(bottom, greater(top, box[1])),
        lesser(right, greater(left, box[2])),
        lesser(bottom, greater(top, box[3])),
    )


@shared
def on_photo(job: PostprocessArgs, image: int, axis: int, value: Real) -> Real:
    return (value - frame_entry(job, image, PADDING + axis)) / frame_entry(job, image, GAIN + axis)


@shared
def _box_on_photo(job: PostprocessArgs, image: int, box: Box) -> Box:
    return (
        on_photo(job, image, 0, box[0]),
        on_photo(job, image, 1, box[1]),
        on_photo(job, image, 0, box[2]),
        on_photo(job, image, 1, box[3]),
    )


@shared
def _mean_bin(bins: int, ref: StridedRef, image: int, prior: int, side: int) -> Real:
    """One of four numbers, under the softmax of its bins. NaN if those are not finite."""
    maximum, flaws = -INFINITY, ZERO
    for i in range(bins):
        raw = real_in(ref, image, prior, side * bins + i)
        maximum, flaws = greater(raw, maximum), flaws + (raw - raw)
    total = moment = position = ZERO
    for i in range(bins):
        weight = exp(real_in(ref, image, prior, side * bins + i) - maximum)
        total, moment, position = total + weight, moment + mul(weight, position), position + ONE
    return moment / total + flaws


@shared
def plain_numbers(job: PostprocessArgs, ref: StridedRef, image: int, prior: int) -> Box:
    """A box's four numbers, where each is one output. What was not finite stays so."""
    a, b, c, d = box_in(ref, image, prior)
    if job.coding.kind >= CODING_YOLOV5:
        for _ in range(4):  # One loop where four calls would do, since all is inlined.
            activated = sigmoid(a) if job.coding.kind == CODING_YOLOV5 else a
            a, b, c, d = b, c, d, mul(TWO, activated) + (a - a)
    return a, b, c, d


@shared
def _decode_axis(
    coding: Coding, low: Real, high: Real, stride: Real, first: Real, second: Real
) -> tuple[Real, Real, Real]:
    """A box's two edges and its side, from a prior's edges and two of the box's numbers."""
    side = high - low
    centre = low + mul(side, HALF)
    if coding.kind == CODING_DISTANCES:
        first, second = centre - mul(first, side), centre + mul(second, side)
    if coding.kind == CODING_DISTANCES or coding.kind == CODING_XYXY:
        return first, second, second - first
    if coding.kind == CODING_DELTAS:
        first = mul(first, side) + centre
        second = mul(exp(lesser(greater(second, coding.least_log), coding.most_log)), side)
    elif coding.kind >= CODING_YOLOV5:
        first, second = mul(first - ONE, stride) + centre, mul(mul(second, second), side)
    elif coding.kind == CODING_OFFSETS:
        first += centre
    return first - mul(second, HALF), first + mul(second, HALF), second


@shared
def _as_compared(
    job: PostprocessArgs, image: int, group: int, box: Box, width: Real, height: Real
) -> Box:
    """The box whose plain IoU is the family's."""
    rule = job.suppression
    x1, y1, x2, y2 = box
    if rule.overlap == OVERLAP_PLUS_ONE:
        x1, y1, x2, y2 = _box_on_photo(job, image, box)
        x2, y2 = x2 + ONE, y2 + ONE
    elif rule.overlap == OVERLAP_WHOLE:
        x1, y1, width, height = _cut(x1), _cut(y1), _cut(width), _cut(height)
        if mul(width, height) == ZERO:  # To OpenCV, all boxes without area are the same one.
            x1, y1, width, height = -_FAR, -_FAR, ONE, ONE
        x2, y2 = x1 + width, y1 + height
    shift = mul(np.float32(group), rule.class_shift)
    return x1 + shift, y1 + shift, x2 + shift, y2 + shift


@shared
def _cut(value: Real) -> Real:
    return np.float32(np.int32(value)) if abs(value) < _FAR else value


@shared
def candidate(
    job: PostprocessArgs, image: int, level: int, prior: int, group: int
) -> tuple[Box, Box, bool]:
    """Its box, the box that suppression compares, and whether all its numbers are finite."""
    ref = field(job, level, BOX)
    a = b = c = d = ZERO
    if job.coding.bins == 1:
        a, b, c, d = plain_numbers(job, ref, image, prior)
    else:
        for side in range(4):
            a, b, c, d = b, c, d, _mean_bin(job.coding.bins, ref, image, prior, side)
    box, compared, is_sound = candidate_from(job, image, level, prior, group, (a, b, c, d))
    return box, compared, is_sound and has_finite_extras(job, image, level, prior)


@shared
def has_finite_extras(job: PostprocessArgs, image: int, level: int, prior: int) -> bool:
    extras, are_finite = field(job, level, EXTRAS), True
    for i in range(job.head.extras):
        are_finite &= is_finite(real_in(extras, image, prior, i))
    return are_finite


@shared
def candidate_from(
    job: PostprocessArgs, image: int, level: int, prior: int, group: int, numbers: Box
) -> tuple[Box, Box, bool]:
    (a, b, c, d), is_sound = numbers, is_finite_box(numbers)
    if job.coding.y_first:
        a, b, c, d = b, a, d, c
    left, top, right, bottom = box_at(job.priors, prior)
    coding, across, down = job.coding, job.strides[level, 0], job.strides[level, 1]
    a, b = mul(a, coding.x_scale), mul(b, coding.y_scale)
    x1, x2, width = _decode_axis(coding, left, right, across, a, mul(c, coding.width_scale))
    y1, y2, height = _decode_axis(coding, top, bottom, down, b, mul(d, coding.height_scale))
    box = _held(job, image, EARLY_LOW, (x1, y1, x2, y2))
    return box, _as_compared(job, image, group, box, width, height), is_sound & is_finite_box(box)


@shared
def _point(job: PostprocessArgs, ref: StridedRef, image: int, prior: int, coordinate: int) -> Real:
    coding, axis = job.coding, coordinate & 1
    column = coordinate ^ 1 if coding.y_first else coordinate
    raw = real_in(ref, image, prior, column + (column >> 1 if job.head.has_visibility else 0))
    value = mul(raw, coding.y_scale if axis else coding.x_scale)
    if coding.kind <= CODING_CXCYWH:
        return value
    low = job.priors[prior, axis]
    side = job.priors[prior, axis + 2] - low
    return (value if coding.kind == CODING_OFFSETS else mul(value, side)) + (low + mul(side, HALF))


@shared
def start_row(found: Found, row: int, key: int) -> None:
    found.keys[row], found.sums[row, 0] = key, ZERO


@shared
def add_to_row(
    job: PostprocessArgs, found: Found, row: int, image: int, key: int, box: Box
) -> None:
    """Without weighted suppression a row has one member, of weight 1."""
    weight = greater(score_of(key), _LEAST_WEIGHT) if job.suppression.weighted else ONE
    prior, sums = prior_and_column(job, key)[0], found.sums
    points, is_first = field(job, level_of(job, prior), EXTRAS), sums[row, 0] == ZERO
    sums[row, 0] += weight
    a, b, c, d = box
    for i in range(4 + job.head.coordinates):
        value = mul(a if i < 4 else _point(job, points, image, prior, i - 4), weight)
        sums[row, i + 1] = value if is_first else sums[row, i + 1] + value
        a, b, c = b, c, d


@shared
def result_box(job: PostprocessArgs, found: Found, image: int, source: int) -> Box:
    sums, total = found.sums, found.sums[source, 0]
    x1, y1 = sums[source, 1] / total, sums[source, 2] / total
    box = _box_on_photo(job, image, (x1, y1, sums[source, 3] / total, sums[source, 4] / total))
    return _held(job, image, LATE_LOW, box)


@shared
def write_result(
    job: PostprocessArgs, found: Found, image: int, nth: int, row: int, out: Results
) -> None:
    source, count = image * job.suppression.most + nth, job.head.coordinates
    put_four(out.rows.boxes, row, result_box(job, found, image, source))
    key, total = found.keys[source], found.sums[source, 0]
    prior, column = prior_and_column(job, key)
    out.rows.scores[row], out.rows.prior[row] = score_of(key), prior
    out.rows.labels[row] = label_of(job, image, prior, column)
    for i in range(count):
        value = on_photo(job, image, i & 1, found.sums[source, SUMS_BEFORE_POINTS + i] / total)
        if job.head.clips_points:
            value = greater(frame_entry(job, image, LATE_LOW + (i & 1)), value)
            value = lesser(frame_entry(job, image, LATE_HIGH + (i & 1)), value)
        out.points[row * count + i] = value
    points = field(job, level_of(job, prior), EXTRAS)
    for i in range(count >> 1 if job.head.has_visibility else 0):
        out.visibility[row * (count >> 1) + i] = real_in(points, image, prior, 3 * i + 2)

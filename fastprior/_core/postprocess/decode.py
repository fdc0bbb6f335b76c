"""One candidate's box and points: from the outputs, through suppression, to the photo."""

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..boxes import four_at, put_four
from ..elementary import INFINITY, TWO, exp, from_bits, is_finite, sigmoid
from ..select import score_of
from ..strided import is_finite_box
from ..types import Array, Box, Real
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
    Field,
    Found,
    PostprocessArgs,
    Results,
    field,
    level_of,
    numbers_in,
    stride_of,
    value_in,
)
from .scores import label_of, prior_and_column

# Columns of a frame, which hold float32's bits. Each is the first of a pair: x, then y. On the
# photo, a corner is (x - PADDING) / GAIN. It is clipped to the EARLY bounds before NMS and to the
# LATE ones after.
PADDING, GAIN, EARLY_LOW, EARLY_HIGH, LATE_LOW, LATE_HIGH, FRAME_COLUMNS = range(0, 14, 2)
SUMS_BEFORE_POINTS = 5
LARGE = np.float32(12)  # No fraction of the input, and no log side of a box, is larger.

_QUARTER = np.float32(0.25)
_LEAST_WEIGHT = np.float32(1e-20)
_FAR = np.float32(2**23)


@shared
def frame_entry(job: PostprocessArgs, image: int, column: int) -> Real:
    return from_bits(job.call[image * FRAME_COLUMNS + column])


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
def _mean_bin(bins: int, ref: Field, image: int, prior: int, side: int) -> Real:
    """One of four numbers, under the softmax of its bins. NaN if those are not finite."""
    maximum, flaws = -INFINITY, ZERO
    for i in range(bins):
        raw = value_in(ref, image, prior, side * bins + i)
        maximum, flaws = greater(raw, maximum), flaws + (raw - raw)
    total = moment = position = ZERO
    for i in range(bins):
        weight = exp(value_in(ref, image, prior, side * bins + i) - maximum)
        total, moment, position = total + weight, moment + mul(weight, position), position + ONE
    return moment / total + flaws


@shared
def plain_numbers(job: PostprocessArgs, ref: Field, image: int, prior: int) -> Box:
    """A box's four numbers, where each is one output. What was not finite stays so."""
    a, b, c, d = numbers_in(ref, image, prior)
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
        are_finite &= is_finite(value_in(extras, image, prior, i))
    return are_finite


@shared
def candidate_from(
    job: PostprocessArgs, image: int, level: int, prior: int, group: int, numbers: Box
) -> tuple[Box, Box, bool]:
    (a, b, c, d), is_sound = numbers, is_finite_box(numbers)
    if job.coding.y_first:
        a, b, c, d = b, a, d, c
    left, top, right, bottom = four_at(job.priors, prior)
    coding, across, down = job.coding, stride_of(job, level, 0), stride_of(job, level, 1)
    a, b = mul(a, coding.x_scale), mul(b, coding.y_scale)
    x1, x2, width = _decode_axis(coding, left, right, across, a, mul(c, coding.width_scale))
    y1, y2, height = _decode_axis(coding, top, bottom, down, b, mul(d, coding.height_scale))
    box = _held(job, image, EARLY_LOW, (x1, y1, x2, y2))
    return box, _as_compared(job, image, group, box, width, height), is_sound & is_finite_box(box)


@shared
def _raw_point(job: PostprocessArgs, ref: Field, image: int, prior: int, coordinate: int) -> Real:
    column = coordinate ^ 1 if job.coding.y_first else coordinate
    return value_in(ref, image, prior, column + (column >> 1 if job.head.has_visibility else 0))


@shared
def points_exceed(job: PostprocessArgs, ref: Field, image: int, prior: int, limit: Real) -> bool:
    for coordinate in range(job.head.coordinates):
        if abs(_raw_point(job, ref, image, prior, coordinate)) > limit:
            return True
    return False


@shared
def _point(job: PostprocessArgs, prior: int, axis: int, raw: Real) -> Real:
    coding = job.coding
    value = mul(raw, coding.y_scale if axis else coding.x_scale)
    if coding.kind <= CODING_CXCYWH:
        return value
    low = job.priors[4 * prior + axis]
    side = job.priors[4 * prior + axis + 2] - low
    return (value if coding.kind == CODING_OFFSETS else mul(value, side)) + (low + mul(side, HALF))


@shared
def sums_of(job: PostprocessArgs, row: int) -> int:
    """Where a row starts in a Found's `sums`."""
    return row * (SUMS_BEFORE_POINTS + job.head.coordinates)


@shared
def start_row(job: PostprocessArgs, found: Found, row: int, key: int) -> None:
    found.keys[row], found.sums[sums_of(job, row)] = key, ZERO


@shared
def _add(sums: Array, at: int, value: Real, is_first: bool) -> None:
    sums[at] = value if is_first else sums[at] + value


@shared
def add_to_row(
    job: PostprocessArgs, found: Found, row: int, image: int, key: int, box: Box
) -> None:
    """Without weighted suppression a row has one member, of weight 1."""
    weight = greater(score_of(key), _LEAST_WEIGHT) if job.suppression.weighted else ONE
    (a, b, c, d), start = box, sums_of(job, row)
    is_first = found.sums[start] == ZERO
    found.sums[start] += weight
    for i in range(1, SUMS_BEFORE_POINTS):
        _add(found.sums, start + i, mul(a, weight), is_first)
        a, b, c = b, c, d
    if not job.head.coordinates:
        return
    prior = prior_and_column(job, key)[0]
    points = field(job, level_of(job, prior), EXTRAS)
    # Older TFLite exports have their boxes in fractions, but their keypoints in pixels. Those lie
    # around their box, so only near the input's corner can they be as small as a stray fraction.
    least_pixel = lesser(greater(mul(greater(box[2], box[3]), _QUARTER), TWO), LARGE)
    in_pixels = job.coding.normalized and points_exceed(job, points, image, prior, least_pixel)
    for i in range(job.head.coordinates):
        raw = _raw_point(job, points, image, prior, i)
        value = mul(raw if in_pixels else _point(job, prior, i & 1, raw), weight)
        _add(found.sums, start + SUMS_BEFORE_POINTS + i, value, is_first)


@shared
def row_box(job: PostprocessArgs, found: Found, row: int) -> Box:
    """In the priors' units."""
    sums, at = found.sums, sums_of(job, row)
    total, a, b, c, d = sums[at], sums[at + 1], sums[at + 2], sums[at + 3], sums[at + 4]
    return (
        (a / total, b / total, c / total, d / total) if job.suppression.weighted else (a, b, c, d)
    )


@shared
def result_box(job: PostprocessArgs, found: Found, image: int, source: int) -> Box:
    return _held(job, image, LATE_LOW, _box_on_photo(job, image, row_box(job, found, source)))


@shared
def write_result(
    job: PostprocessArgs, found: Found, image: int, nth: int, row: int, out: Results
) -> None:
    source, count = image * job.suppression.most + nth, job.head.coordinates
    put_four(out.boxes, row, result_box(job, found, image, source))
    key, start = found.keys[source], sums_of(job, source)
    prior, column = prior_and_column(job, key)
    out.scores[row], out.prior[row] = score_of(key), prior
    out.labels[row] = label_of(job, image, prior, column)
    for i in range(count):
        value = found.sums[start + SUMS_BEFORE_POINTS + i] / found.sums[start]
        value = on_photo(job, image, i & 1, value)
        if job.head.clips_points:
            value = greater(frame_entry(job, image, LATE_LOW + (i & 1)), value)
            value = lesser(frame_entry(job, image, LATE_HIGH + (i & 1)), value)
        out.points[row * count + i] = value
    points = field(job, level_of(job, prior), EXTRAS)
    for i in range(count >> 1 if job.head.has_visibility else 0):
        out.visibility[row * (count >> 1) + i] = value_in(points, image, prior, 3 * i + 2)

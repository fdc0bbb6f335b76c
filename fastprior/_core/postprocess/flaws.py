"""What an image's outputs show of being another family's, as one integer beside its count.

The kernels note the traits below in each row that they return and in a fixed sample of priors, and
say how common each is. postprocess/diagnosis.py judges from that alone, so a valid call reads
nothing more from a GPU, and no call depends on an earlier one.
"""

from typing import Any

import numpy as np

from ..arithmetic import HALF, ONE, ZERO, greater, lesser, mul, shared
from ..boxes import convert, four_at, is_valid_or_flat_box
from ..elementary import INFINITY
from ..faults import SMALL, sample_index
from ..select import score_of
from ..strided import is_finite_box
from ..types import CXCYWH, NONE, XYXY, Array, Box, Real
from . import records
from .decode import LARGE, LATE_HIGH, frame_entry, on_photo, points_exceed, row_box
from .records import (
    Field,
    Found,
    PostprocessArgs,
    field,
    level_entry,
    level_of,
    numbers_in,
    stride_of,
    value_in,
)
from .scores import NO_LABEL, label_of, prior_and_column

(
    USED,  # It is neither padding nor all zeros. The other traits are shares of these.
    NOT_A_NUMBER,
    BAD_PRIOR,
    BAD_LABEL,
    BAD_SCORE,  # It is no probability, even with rounding.
    LOGIT,  # A score lies outside [0, 1].
    PROBABILITY,  # A score lies strictly inside.
    LOW_SCORE,
    HAS_BOX,  # Its four numbers are not all 0.
    SCORES_FOR_BOX,  # They look like scores.
    DECODED,  # They are no deltas, but a box in its place.
    PIXELS,  # They are too large for fractions,
    LARGE_BOX,  # and too large for deltas.
    CORNERS,  # They are corners around the prior's cell.
    INVERTED,
    OUTSIDE,  # The box lies outside the input.
    PAST_THE_EDGE,  # Its centre is outside.
    ADRIFT,  # It is far from its prior's cell.
    DEGREES,
    TINY_POINTS,  # All lie in the first pixel, as scores would.
    TINY_FIRST_POINT,
    TRAITS,  # Their number. In a summary, this place says that the sample has many boxes.
) = range(22)
# How common a trait is among the rows or in the sample, whichever is more. Each takes two bits.
ABSENT, SOME, A_QUARTER, MOST = range(4)  # The last is two thirds.

SAMPLES = 33  # The last is the best candidate.
_LEAST_ROWS = 3  # that show a trait by themselves, where the sample does not
_LAST_PLACE = np.float32(1.25)  # No centre or corner that is a fraction is larger.
_LOW_LOGIT, _FULL_TURN = np.float32(-1.5), np.float32(6.5)
_NOISE, _WELL_PAST = np.float32(0.05), np.float32(1.125)  # in sides of the input
_RIM = np.float32(1 / 8)  # of a box's side
_CELL = np.float32(32)  # in pixels: a box may pass a small input's edge by so much more


@shared
def _bit(trait: int, holds: Any) -> int:
    return 1 << trait if holds else 0


@shared
def _is_decoded(job: PostprocessArgs) -> bool:
    return job.coding.kind <= records.CODING_CXCYWH and job.coding.bins == 1


@shared
def _centre(box: Box) -> tuple[Real, Real]:
    return mul(box[0] + box[2], HALF), mul(box[1] + box[3], HALF)


@shared
def _score_traits(job: PostprocessArgs, level: int, image: int, prior: int, column: int) -> int:
    """Of one class, of the last class, and of the objectness or the background."""
    head, slack, traits = job.head, job.bounds.slack, 0
    for i in range(3):  # One loop where three calls would do, since all is inlined.
        start, at = records.SCORES, column if i == 0 else head.classes - 1
        if i == 2:
            start, at = (records.OBJECTNESS, 0) if head.has_objectness else (start, head.background)
        score = value_in(field(job, level, start), image, prior, at)
        traits |= _bit(USED, score != ZERO) | _bit(NOT_A_NUMBER, score != score)
        traits |= _bit(BAD_SCORE, (score < -slack) | (score > ONE + slack))
        traits |= _bit(LOGIT, (score < ZERO) | (score > ONE)) | _bit(LOW_SCORE, score < SMALL)
        traits |= _bit(PROBABILITY, (score > ZERO) & (score < ONE))
    return traits


@shared
def _undecoded_traits(job: PostprocessArgs, ref: Field, image: int, prior: int, box: Box) -> int:
    (a, b, c, d), coding, highest = box, job.coding, -INFINITY
    least, most = lesser(lesser(a, b), lesser(c, d)), greater(greater(a, b), greater(c, d))
    if coding.bins > 1:  # Four plain distances, then classes where the next side's bins should be.
        for i in range(coding.bins, 2 * coding.bins):
            highest = greater(value_in(ref, image, prior, i), highest)
        return _bit(SCORES_FOR_BOX, (least > ZERO) & (highest < _LOW_LOGIT))
    if coding.kind == records.CODING_YOLOV5:
        return _bit(SCORES_FOR_BOX, (least >= ZERO) & (most <= ONE))
    second = greater(greater(lesser(a, b), lesser(c, d)), lesser(greater(a, b), greater(c, d)))
    is_large = (mul(least, coding.x_scale) > ONE) & (mul(most, coding.width_scale) > LARGE)
    # Two decoded boxes lie as far apart as their priors, whether in pixels or in fractions.
    other = job.head.priors - 1 - prior
    e, f, _, _ = numbers_in(field(job, level_of(job, other), records.BOX), image, other)
    dx, dy = (b - f, a - e) if coding.y_first else (a - e, b - f)
    (x, y), (u, v) = _centre(four_at(job.priors, prior)), _centre(four_at(job.priors, other))
    x, y = x - u, y - v
    error = abs(mul(dx, job.bounds.x_unit) - x) + abs(mul(dy, job.bounds.y_unit) - y)
    is_placed = lesser(error, abs(dx - x) + abs(dy - y)) < mul(abs(x) + abs(y), HALF)
    traits = _bit(SCORES_FOR_BOX, second < _LOW_LOGIT)
    return traits | _bit(LARGE_BOX, is_large) | _bit(DECODED, is_placed)


@shared
def _decoded_traits(job: PostprocessArgs, level: int, image: int, prior: int, box: Box) -> int:
    coding, bounds, stride = job.coding, job.bounds, stride_of(job, level, 0)
    a, b, c, d = (box[1], box[0], box[3], box[2]) if coding.y_first else box
    a, b = mul(a, coding.x_scale), mul(b, coding.y_scale)
    c, d = mul(c, coding.width_scale), mul(d, coding.height_scale)
    start, rest = greater(abs(a), abs(b)), greater(abs(c), abs(d))
    (x, y), are_corners = _centre(four_at(job.priors, prior)), coding.kind == records.CODING_XYXY
    # As fractions, YOLOv5's sides may be several times the input's.
    traits = _bit(PIXELS, (start > _LAST_PLACE) | (rest > (_LAST_PLACE if are_corners else LARGE)))
    traits |= _bit(LARGE_BOX, greater(start, rest) > LARGE)
    # A large box's centre and side would also lie around the cell, but with the cell at their rim.
    is_around = (a + mul(c - a, _RIM) < x) & (x < c) & (b + mul(d - b, _RIM) < y) & (y < d)
    traits |= _bit(CORNERS, is_around)
    a, b, c, d = box = convert((a, b, c, d), XYXY if are_corners else CXCYWH, XYXY)
    traits |= _bit(ADRIFT, greater(greater(a - x, x - c), greater(b - y, y - d)) > stride)
    x, y = _centre(box)
    traits |= _bit(PAST_THE_EDGE, greater(x - bounds.width, y - bounds.height) > stride)
    traits |= _bit(INVERTED, _is_inverted(job, box))
    return traits | _bit(OUTSIDE, _is_outside(job, image, box))


@shared
def _is_inverted(job: PostprocessArgs, box: Box) -> Any:
    """By more than YOLO26's distances, which may be negative, would explain."""
    return greater(box[0] - box[2], box[1] - box[3]) > mul(_NOISE, job.bounds.width)


@shared
def _is_outside(job: PostprocessArgs, image: int, box: Box) -> Any:
    """Whether it lies past the input, or past the photo and reaches well past the input."""
    (x1, y1, x2, y2), width, height = box, job.bounds.width, job.bounds.height
    distance = greater(x1 - width, y1 - height)  # No larger size or unit moves a box left or up.
    if job.bounds.has_grid:  # The shapes have told the size, so only an error of units is left.
        return distance > mul(LARGE, width)
    if (x2 < x1) | (y2 < y1):  # That is a trait of its own.
        return False
    if greater(x2 - mul(_WELL_PAST, width), y2 - mul(_WELL_PAST, height)) > _CELL:
        right, bottom = frame_entry(job, image, LATE_HIGH), frame_entry(job, image, LATE_HIGH + 1)
        if (on_photo(job, image, 0, x1) >= right) | (on_photo(job, image, 1, y1) >= bottom):
            return True
    return distance > mul(_NOISE, width)


@shared
def _extra_traits(job: PostprocessArgs, level: int, image: int, prior: int) -> int:
    """Of a decoded box's angle or points. A hidden point may be at 0."""
    ref = field(job, level, records.EXTRAS)
    if not (job.head.coordinates or job.head.extras == 1):
        return 0
    first = abs(value_in(ref, image, prior, 0))
    is_tiny = not points_exceed(job, ref, image, prior, ONE)
    traits = _bit(TINY_POINTS, is_tiny and points_exceed(job, ref, image, prior, ZERO))
    return traits | _bit(TINY_FIRST_POINT, ZERO < first <= ONE) | _bit(DEGREES, first > _FULL_TURN)


@shared
def sample_traits(job: PostprocessArgs, image: int, nth: int, best_key: int) -> int:
    """A bit for each. `best_key` is the best candidate's, or NONE."""
    prior, column = sample_index(nth, 1, job.head.priors), sample_index(nth, 2, job.head.classes)
    if nth == 0:  # The last cell of the finest level is at the far corner of any grid.
        prior = max(level_entry(job, 0, records.STOP) - 1, 0)
    elif nth == SAMPLES - 1 and best_key != NONE:
        prior, column = prior_and_column(job, best_key)
    level = level_of(job, prior)
    has_label = label_of(job, image, prior, column) != NO_LABEL
    if job.head.labels:
        score = value_in(field(job, level, records.SCORES), image, prior, column)
        if score == ZERO or score == -ONE or (score < ZERO and not has_label):
            return 0  # Padding
    traits = _score_traits(job, level, image, prior, column) | _bit(BAD_LABEL, not has_label)
    traits |= _bit(BAD_PRIOR, not is_valid_or_flat_box(four_at(job.priors, prior)))
    ref = field(job, level, records.BOX)
    box = numbers_in(ref, image, prior)
    if not is_finite_box(box):
        return traits | 1 << USED | 1 << NOT_A_NUMBER
    if (box[0] == ZERO) & (box[1] == ZERO) & (box[2] == ZERO) & (box[3] == ZERO):
        return traits
    if _is_decoded(job):
        traits |= _decoded_traits(job, level, image, prior, box)
        traits |= _extra_traits(job, level, image, prior)
    else:
        traits |= _undecoded_traits(job, ref, image, prior, box)
    return traits | 1 << USED | 1 << HAS_BOX


@shared
def row_traits(job: PostprocessArgs, found: Found, image: int, nth: int) -> int:
    """Of a row that is returned. Its score is no higher than the best candidate's."""
    row = image * job.suppression.most + nth
    prior, column = prior_and_column(job, found.keys[row])
    traits = 1 << USED | _bit(BAD_LABEL, label_of(job, image, prior, column) == NO_LABEL)
    if not _is_decoded(job):
        return traits | _bit(BAD_PRIOR, not is_valid_or_flat_box(four_at(job.priors, prior)))
    box = row_box(job, found, row)
    # Nothing trains the boxes of the background, so YOLO26's may be inverted at low scores.
    traits |= _bit(INVERTED, _is_inverted(job, box) & (score_of(found.keys[row]) >= SMALL))
    traits |= _bit(PIXELS, greater(box[2], box[3]) > LARGE)
    traits |= _bit(OUTSIDE, _is_outside(job, image, box))
    if job.head.extras:
        traits |= _extra_traits(job, level_of(job, prior), image, prior) & ~(1 << TINY_FIRST_POINT)
    return traits


@shared
def _share(count: int, used: int) -> int:
    if not count:
        return ABSENT
    return MOST if 3 * count >= 2 * used else A_QUARTER if 4 * count > used else SOME


@shared
def summary_of(counts: Array) -> int:
    """`counts` has how often each trait is in the sample, then how often among the rows."""
    has_many = 2 * counts[HAS_BOX] >= SAMPLES
    summary = _bit(2 * TRAITS, has_many)
    for trait in range(TRAITS):
        in_sample = _share(counts[trait], counts[USED])
        in_rows = _share(counts[TRAITS + trait], counts[TRAITS + USED])
        if has_many and counts[TRAITS + trait] < _LEAST_ROWS:  # Then the sample has to agree.
            in_rows = min(in_rows, max(in_sample, SOME))
        # Inverted boxes in the sample alone are the background's (see `row_traits`).
        summary |= (in_rows if trait == INVERTED else max(in_sample, in_rows)) << 2 * trait
    return summary

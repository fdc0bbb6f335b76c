"""A batch of ground truth as kernels read it, and which of its rows are valid boxes."""

import functools
from typing import NamedTuple

import numpy as np

from .arithmetic import HALF, ONE, ZERO, mul, rounded, shared
from .boxes import convert, is_valid_box, is_valid_or_flat_box, put_four
from .elementary import LARGEST, is_finite
from .faults import (
    BACKGROUND_LABEL,
    BAD_BOX,
    DIVERGED,
    FRACTIONAL_LABEL,
    HIGH_LABEL,
    IGNORE_LABEL,
    IMAGE_ERROR,
    LOGITS,
    NEGATIVE_LABEL,
    NO_FAULT,
    NO_SCORES,
    NOT_FRACTIONS,
    NOT_LOGITS,
    NOT_PIXELS,
    NOT_PROBABILITIES,
    ROW_ERROR,
    WARNING,
    contradicts,
    report,
    sample_index,
    tally_of,
)
from .strided import (
    KIND_ABSENT,
    KIND_FLOAT64,
    NO_REF,
    StridedRef,
    box_in,
    is_finite_box,
    label_in,
    load_float64,
    load_int64,
    real_in,
    row_offset,
    whole_in,
)
from .types import (
    BACKGROUND,
    CXCYWHR,
    FLOAT32,
    IGNORED,
    INT32,
    INT64,
    NOT_WHOLE,
    XYXY,
    Array,
    Box,
    DType,
    Float,
    Floats,
    Int32s,
    Int64s,
    Real,
    Reals,
)

# Values of AssignOutputs.coding.
NO_TARGETS, TARGET_CORNERS, TARGET_DELTAS, TARGET_DISTANCES = range(4)
# Values of Validity.units, which pickles hold. The last follows the call's predictions or priors.
ANY_UNITS, FRACTIONS, PIXELS, AS_IN_THE_CALL = range(4)
# Values of Validity.flat: whether a side may be 0, as in other libraries. Under FLAT_OR_PADDING it
# may, but a row without any positive number is padding.
NEVER_FLAT, FLAT_OR_PADDING, ANY_FLAT = range(3)


class RaggedRef(NamedTuple):
    """Rows for each image: `width` of them in one array, or an array of its own."""

    ref: StridedRef
    parts: int  # 0, or the address of five int64 for each image (see `part_of`)
    width: int  # of the longest


class RawBatch(NamedTuple):
    """The boxes of a batch, where the user has them."""

    boxes: RaggedRef
    labels: RaggedRef
    counts: StridedRef  # absent if every image has all its rows
    mask: StridedRef
    images: int
    rows: int  # of the whole batch, with any padding
    joined: bool  # the images follow each other in one array


class Validity(NamedTuple):
    """What a row of a batch must be, to count as a box."""

    zero: Real = ZERO  # in the precision of the boxes
    box_format: int = XYXY
    flat: int = NEVER_FLAT
    units: int = ANY_UNITS
    least_label: int = 0
    most_label: int = 2**63 - 1
    background: int = BACKGROUND
    ignore: int = IGNORED
    usual_label: int = 0  # of a batch without labels
    skips: bool = False  # An invalid row is left out, and is no error.
    scores: int = NO_SCORES  # what the predictions' scores must look like


class GroundTruth(NamedTuple):
    """The valid boxes alone. Each has a *slot*; an image's slots are in the order of its rows."""

    boxes: Reals  # flat, in the user's format and the precision of `Validity.zero`
    angles: Floats  # 0 unless the format is CXCYWHR
    labels: Int64s
    rows: Int32s  # of each box within its image, as given
    images: Int32s  # NONE for a slot that is not used
    starts: Int64s  # first slot of each image
    stops: Int64s


class PointGrid(NamedTuple):
    """Where the points of each level lie (see `level_table` in matchers/common.py)."""

    table: Int32s
    levels: int


class Predictions(NamedTuple):
    scores: StridedRef
    boxes: StridedRef
    classes: int
    needs_sigmoid: bool = False  # logits, for the task-aligned rule


NO_LISTS = RaggedRef(NO_REF, 0, 0)
NO_PREDICTIONS = Predictions(NO_REF, NO_REF, 0)


class AssignOutputs(NamedTuple):
    """Flat buffers, and how to fill them."""

    matched: Int32s
    labels: Int64s
    quality: Floats
    targets: Floats
    coding: int
    box_format: int
    background: int
    ignore: int
    variances: tuple[Float, Float, Float, Float]


class AssignArgs(NamedTuple):
    """A matcher leaves a slot, BACKGROUND or IGNORED in `out.matched`, and fills `out.quality`.

    If `dense`, `write_row` then completes `out` in place. `images` may be a multiple of the
    batch's: a decoder's layers, one after the other, each get a copy of its boxes.
    """

    images: int
    width: int  # priors in each image
    priors: RaggedRef
    grid: PointGrid
    regions: RaggedRef
    predictions: Predictions
    out: AssignOutputs
    dense: bool


class ThreadTile(NamedTuple):
    """One thread's position among the rows x columns threads that share a box's cells."""

    row: int
    rows: int
    column: int
    columns: int


# Which rows of a batch are boxes, and what is wrong with the others.
#
# Each back end has one kernel, `gather_boxes`, that goes through a batch with these steps. It
# copies the valid boxes into a `GroundTruth`, and reports the first fault that it finds.

ANGLE_LIMIT = np.float32(1e4)

# What a box says of its units. An image's verdict is the greatest of its boxes', so one box that
# fits excuses the rest. What a crop can leave decides nothing.
UNDECIDED, WRONG_UNITS, RIGHT_UNITS = range(3)
_SLACK, _FAR, _CORE, _SMALL = map(np.float32, (0.05, 7, 1 / 64, 1.5))
_PROBES = 8  # of an image's predictions or priors


@functools.lru_cache(1024)
def gt_layouts(slots: int, images: int, dtype: DType) -> list[tuple[tuple[int], DType]]:
    """Of the fields of a `GroundTruth`."""
    by_slot, by_image = (slots,), (images,)
    return [
        ((4 * slots,), dtype),
        (by_slot, FLOAT32),
        (by_slot, INT64),
        (by_slot, INT32),
        (by_slot, INT32),
        (by_image, INT64),
        (by_image, INT64),
    ]


@shared
def part_of(lists: RaggedRef, image: int) -> tuple[StridedRef, int]:
    """The array that holds an image's rows, and their number."""
    if not lists.parts:
        return lists.ref, lists.width
    # An image's five numbers are its array's address, kind and two steps, then its length.
    parts, at = lists.parts, 40 * image
    address, kind = load_int64(parts, at), load_int64(parts, at + 8)
    row_step, column_step = load_int64(parts, at + 16), load_int64(parts, at + 24)
    no_step = at - at  # A literal 0 would give the tuple another type.
    return StridedRef(address, kind, no_step, row_step, column_step), load_int64(parts, at + 32)


@shared
def row_count(batch: RawBatch, image: int, first: int) -> int:
    """How many rows an image has from `first`. A wrong count is held to the rows that exist."""
    rows = part_of(batch.boxes, image)[1]
    if batch.counts.kind == KIND_ABSENT:
        return rows
    return int(max(min(whole_in(batch.counts, 0, image), rows - first), 0))


@shared
def is_miscounted(batch: RawBatch, image: int, count: int) -> bool:
    """Whether `row_count` had to change the image's count."""
    return batch.counts.kind != KIND_ABSENT and bool(whole_in(batch.counts, 0, image) != count)


@shared
def is_present(batch: RawBatch, image: int, row: int) -> bool:
    return batch.mask.kind == KIND_ABSENT or bool(whole_in(batch.mask, image, row) != 0)


@shared
def _box_like(ref: StridedRef, image: int, row: int, like: Real) -> Box:
    if ref.kind != KIND_FLOAT64:
        a, b, c, d = box_in(ref, image, row)
        return rounded(a, like), rounded(b, like), rounded(c, like), rounded(d, like)
    at, step = row_offset(ref, image, row), ref.column_step
    return (
        rounded(load_float64(ref.address, at), like),
        rounded(load_float64(ref.address, at + step), like),
        rounded(load_float64(ref.address, at + 2 * step), like),
        rounded(load_float64(ref.address, at + 3 * step), like),
    )


@shared
def row_at(batch: RawBatch, valid: Validity, image: int, row: int) -> tuple[Box, Real, int]:
    """Its box, its angle and its label."""
    boxes, labels = part_of(batch.boxes, image)[0], part_of(batch.labels, image)[0]
    angle = real_in(boxes, image, row, 4) if valid.box_format == CXCYWHR else ZERO
    label = valid.usual_label if labels.kind == KIND_ABSENT else label_in(labels, image, row)
    return _box_like(boxes, image, row, valid.zero), angle, label


@shared
def fault_of(valid: Validity, box: Box, angle: Real, label: int) -> int:
    corners = convert(box, valid.box_format, XYXY)
    is_box = is_valid_box(corners) if valid.flat == NEVER_FLAT else is_valid_or_flat_box(corners)
    if not (is_box and abs(angle) <= ANGLE_LIMIT):
        return BAD_BOX
    if label == NOT_WHOLE:
        return FRACTIONAL_LABEL
    if label < valid.least_label:
        return NEGATIVE_LABEL
    if label > valid.most_label:
        return HIGH_LABEL
    if label == valid.background:
        return BACKGROUND_LABEL
    return IGNORE_LABEL if label == valid.ignore else NO_FAULT


@shared
def is_kept(
    valid: Validity, box: Box, angle: Real, label: int, faults: Array, image: int, row: int
) -> bool:
    """Whether a row is a valid box. If it is not, that is reported."""
    is_blank = (box[0] <= ZERO) & (box[1] <= ZERO) & (box[2] <= ZERO) & (box[3] <= ZERO)
    if is_blank and valid.flat == FLAT_OR_PADDING:
        return False
    kind = fault_of(valid, box, angle, label)
    # To skip these would lose a whole class, whose number is off by one.
    loses_a_class = (kind == HIGH_LABEL) | ((kind == BACKGROUND_LABEL) & (label >= 0))
    if loses_a_class or (kind != NO_FAULT and not valid.skips):
        report(faults, WARNING if valid.skips else ROW_ERROR, kind, image, row)
    return kind == NO_FAULT


@shared
def keep(
    gt: GroundTruth, slot: int, image: int, row: int, box: Box, angle: Real, label: int
) -> None:
    put_four(gt.boxes, slot, box)
    gt.angles[slot], gt.labels[slot], gt.rows[slot], gt.images[slot] = angle, label, row, image


@shared
def _lies_within(box: Box, margin: Real) -> bool:
    """The unit square, grown by a margin."""
    low, high = -margin, ONE + margin
    return bool((box[0] >= low) & (box[1] >= low) & (box[2] <= high) & (box[3] <= high))


@shared
def units_verdict(box: Box, box_format: int, units: int) -> int:
    """Of a valid box."""
    x1, y1, x2, y2 = corners = convert(box, box_format, XYXY)
    if box_format == CXCYWHR:
        # Before its turn, a box in fractions may stick far out of the image. So only the middle
        # of a small one counts.
        share = _CORE if (box[2] < _SMALL) & (box[3] < _SMALL) else HALF
        across, down = mul(box[2], share), mul(box[3], share)
        x1, y1, x2, y2 = corners = box[0] - across, box[1] - down, box[0] + across, box[1] + down
    if units == FRACTIONS and not _lies_within(corners, ONE):
        return UNDECIDED if _lies_within(corners, _FAR) else WRONG_UNITS  # A crop enlarges boxes.
    if units == PIXELS and _lies_within(corners, _SLACK):
        if ((x2 - x1 >= ONE) & (y2 - y1 >= ONE)) | (x2 == x1):  # A whole pixel, or the whole image.
            return UNDECIDED
        return UNDECIDED if (x1 <= ZERO) & (y1 <= ZERO) else WRONG_UNITS  # A crop leaves slivers.
    return RIGHT_UNITS


@shared
def report_units(faults: Array, units: int, image: int) -> None:
    report(faults, IMAGE_ERROR, NOT_FRACTIONS if units == FRACTIONS else NOT_PIXELS, image, 0)


@shared
def units_shown(ref: StridedRef, count: int, box_format: int) -> int:
    """Those of most of the first image's `count` priors or predictions, if they leave no doubt."""
    fractions = pixels = 0
    for nth in range(_PROBES):
        box = box_in(ref, 0, nth * count // _PROBES)
        x1, y1, x2, y2 = corners = convert(box, box_format, XYXY)
        fractions += 1 if (x2 > x1) & (y2 > y1) & _lies_within(corners, ONE) else 0
        pixels += 1 if (x2 - x1 > _FAR) & (y2 - y1 > _FAR) else 0
    return FRACTIONS if 2 * fractions > _PROBES else PIXELS if 2 * pixels > _PROBES else ANY_UNITS


@shared
def units_in(valid: Validity, predictions: Predictions, priors: RaggedRef) -> int:
    """The units that boxes must have. A few proposals may all be slivers, so they tell nothing."""
    if valid.units != AS_IN_THE_CALL:
        return valid.units
    ref, count = part_of(priors, 0)
    is_predicted = predictions.boxes.kind != KIND_ABSENT
    if count < (1 if is_predicted else _PROBES):
        return ANY_UNITS
    return units_shown(predictions.boxes if is_predicted else ref, count, valid.box_format)


@shared
def score_sample(predictions: Predictions, images: int, width: int, nth: int) -> int:
    """The tally of one of the scores that `score_range` samples."""
    image, prior = sample_index(nth, 0, images), sample_index(nth, 1, width)
    column = sample_index(nth, 2, predictions.classes)
    return tally_of(real_in(predictions.scores, image, prior, column))


@shared
def check_scores(valid: Validity, tally: int, size: int, faults: Array) -> None:
    if contradicts(tally, valid.scores, size):
        kind = NOT_LOGITS if valid.scores == LOGITS else NOT_PROBABILITIES
        report(faults, WARNING if valid.skips else IMAGE_ERROR, kind, 0, 0)


@shared
def check_divergence(
    valid: Validity, predictions: Predictions, width: int, image: int, faults: Array
) -> None:
    """A NaN in a network's weights or input spreads to all of an image's predictions, so a few
    probes find it. Each loop usually ends at its first."""
    if valid.flat != NEVER_FLAT:  # A library's trainer has its own ways with a NaN.
        return
    boxes = scores = 0
    while boxes < _PROBES:
        prior = boxes * width // _PROBES
        angle = real_in(predictions.boxes, image, prior, 4) if valid.box_format == CXCYWHR else ZERO
        if is_finite_box(box_in(predictions.boxes, image, prior)) and is_finite(angle):
            break
        boxes += 1
    while scores < _PROBES:  # A logit of -inf is how a class is masked.
        if real_in(predictions.scores, image, scores * width // _PROBES, 0) <= LARGEST:
            break
        scores += 1
    if max(boxes, scores) == _PROBES:
        report(faults, WARNING if valid.skips else IMAGE_ERROR, DIVERGED, image, 0)

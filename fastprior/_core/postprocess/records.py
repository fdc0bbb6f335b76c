"""What a Postprocessor or `detect` hands to its kernels, and what they return."""

from typing import NamedTuple

import numpy as np

from ..arithmetic import ZERO, mul, shared
from ..elementary import from_bits
from ..strided import KIND_FLOAT32, KIND_FLOAT64, KIND_INT8, load_byte, load_float32, real_at
from ..types import Array, Box, Bytes, Float, FloatRows, Floats, Int32s, Int64Rows, Int64s, Real

# Columns of PostprocessArgs.levels, where floats are stored as their bits. From BOX on, each starts
# a Field: the place in `call` of an output's address, a byte offset from that, and then the rest.
# EXTRAS ride along with a box: its points, its angle or its mask's coefficients.
FIRST, STOP, STRIDES = 0, 1, 2  # The strides are two floats: across and down.
BOX, SCORES, OBJECTNESS, LABELS, EXTRAS, PROTOTYPES, LEVEL_COLUMNS = range(4, 60, 8)
MOST_LABELS = 2**24  # A float32 holds no more.
# Values of Coding.kind.
(
    CODING_XYXY,
    CODING_CXCYWH,
    CODING_OFFSETS,
    CODING_DELTAS,
    CODING_DISTANCES,
    CODING_YOLOV5,
    CODING_YOLOV5_SIGMOID,
) = range(7)
# Values of Selection.scope: what top_k counts within.
SCOPE_IMAGE, SCOPE_LEVEL, SCOPE_CLASS = range(3)
# Values of Suppression.overlap.
OVERLAP_PLAIN, OVERLAP_PLUS_ONE, OVERLAP_WHOLE = range(3)


class Field(NamedTuple):
    """Columns of an output, as a StridedRef. Its rows are priors, or the prototypes' pixels."""

    address: int
    kind: int
    image_step: int
    row_step: int
    column_step: int
    zero_point: Real  # These two are for outputs of bytes (see `value_at`).
    scale: Real


class Head(NamedTuple):
    priors: int
    levels: int
    classes: int  # without the background
    first_label: int
    last_wanted: int  # the last place in `wanted`, which serves all higher labels too
    background: int  # its column, counted from the first class's; 0 without one
    has_objectness: bool
    labels: int  # those that a column of labels may hold, beside one score; 0 without one
    extras: int  # columns
    coordinates: int  # of a prior's points
    has_visibility: bool  # after each point's two
    clips_points: bool


class Coding(NamedTuple):
    kind: int
    x_scale: Float  # the variances
    y_scale: Float
    width_scale: Float
    height_scale: Float
    y_first: bool
    bins: int
    least_log: Float
    most_log: Float
    normalized: bool


class Bounds(NamedTuple):
    """What flaws.py holds the outputs against."""

    width: Float  # of the input, in the priors' units
    height: Float
    x_unit: Float  # from pixels to fractions or back, whichever gives the priors' units
    y_unit: Float
    slack: Float  # how far a probability may lie outside [0, 1]
    has_grid: bool  # whether a prior is a place in the input, and not only a row


class Selection(NamedTuple):
    logits: bool
    softmax: bool
    root: bool
    least_score: Float
    multi_label: bool
    scope: int
    top_k: int


class Suppression(NamedTuple):
    is_greedy: bool  # If not, the walk keeps every candidate.
    least_iou: Float
    overlap: int
    class_shift: Float
    agnostic: bool
    weighted: bool
    groups: int  # classes that it keeps apart
    most: int  # rows that the walk finds for an image
    candidates: int  # the most that top_k lets through


class FastNms(NamedTuple):
    reach: Float  # see `probiou_reach`
    most: int  # detections of an image


class MaskArgs(NamedTuple):
    crops: Int64Rows  # a row for each image, or one for all (see masks.py)
    rows: int  # of a prototype
    columns: int
    height: int  # of the largest mask
    width: int


class PostprocessArgs(NamedTuple):
    """One call of a Postprocessor. Both thresholds are inclusive. Kernels index all arrays flat."""

    call: Int64s  # int64: each image's frame (see decode.py), then the outputs' addresses
    priors: FloatRows  # (P, 4)
    levels: Int64Rows  # (levels, LEVEL_COLUMNS)
    wanted: Bytes  # whether each label is
    images: int
    head: Head
    coding: Coding
    bounds: Bounds
    selection: Selection
    suppression: Suppression


class BestScores(NamedTuple):
    """Of each prior's best class. Flat, image by image, and all float32."""

    scores: Array  # If it cannot pass, any lower number or NaN; then the others are not set.
    classes: Array  # Under multi_label it may be any.
    raws: Array  # its output, under a softmax


class Found(NamedTuple):
    """Each image has `most` rows, of which `counts` are in use."""

    counts: Int64s  # (2 B,): each image's, then each image's summary (see flaws.py)
    keys: Int64s
    sums: FloatRows  # a row is a total weight, then the weighted sums of corners and points


class Results(NamedTuple):
    """The parts of a Detections, all flat."""

    offsets: Int64s
    boxes: Floats
    scores: Floats
    labels: Int64s
    prior: Int32s
    points: Floats
    visibility: Floats


@shared
def level_entry(job: PostprocessArgs, level: int, column: int) -> int:
    return job.levels[level * LEVEL_COLUMNS + column]  # type: ignore[no-any-return]


@shared
def stride_of(job: PostprocessArgs, level: int, axis: int) -> Real:
    return from_bits(level_entry(job, level, STRIDES + axis))


@shared
def field(job: PostprocessArgs, level: int, start: int) -> Field:
    table, at = job.levels, level * LEVEL_COLUMNS + start
    address = job.call[table[at]] + table[at + 1]
    zero_point, scale = from_bits(table[at + 6]), from_bits(table[at + 7])
    return Field(
        address, table[at + 2], table[at + 3], table[at + 4], table[at + 5], zero_point, scale
    )


@shared
def offset_of(ref: Field, image: int, row: int) -> int:
    return image * ref.image_step + row * ref.row_step


@shared
def sign_bit(ref: Field) -> int:
    """To flip it adds 128 to an int8, which makes it a uint8. The zero point has 128 added too."""
    return 128 if ref.kind == KIND_INT8 else 0


@shared
def value_at(ref: Field, offset: int) -> Real:
    """As float32. Bytes are dequantised."""
    if ref.kind == KIND_FLOAT32:
        return load_float32(ref.address, offset)
    if ref.kind <= KIND_FLOAT64:
        return real_at(ref.address, ref.kind, offset)
    whole = np.int32(load_byte(ref.address, offset) ^ sign_bit(ref))
    return mul(np.float32(whole) - ref.zero_point, ref.scale)


@shared
def value_in(ref: Field, image: int, row: int, column: int) -> Real:
    return value_at(ref, offset_of(ref, image, row) + column * ref.column_step)


@shared
def numbers_in(ref: Field, image: int, row: int) -> Box:
    """The first four columns."""
    address, offset, step = ref.address, offset_of(ref, image, row), ref.column_step
    if ref.kind == KIND_FLOAT32:
        a, b = load_float32(address, offset), load_float32(address, offset + step)
        c, d = load_float32(address, offset + 2 * step), load_float32(address, offset + 3 * step)
        return a, b, c, d
    a = b = c = d = ZERO
    for column in range(4):  # One loop where four calls would do, since all is inlined.
        a, b, c, d = b, c, d, value_at(ref, offset + column * step)
    return a, b, c, d


@shared
def level_of(job: PostprocessArgs, prior: int) -> int:
    level = 0
    while prior >= level_entry(job, level, STOP):
        level += 1
    return level

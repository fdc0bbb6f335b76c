"""Which rows of a batch are boxes."""

from typing import Any

import numpy as np

from ..boxes.geometry import convert, is_valid_box, is_valid_or_flat_box, put_four
from ..math.arithmetic import ZERO, shared
from ..score_range import sample_index, tally_of
from ..strided import KIND_ABSENT, StridedRef, box_in, label_in, load_int64, real_in, whole_in
from ..types import CXCYWHR, FLOAT32, INT32, INT64, XYXY, Box, Real
from .records import GroundTruth, RaggedRef, RawBatch
from .verdicts import INVALID, rotated_core, units_verdict

ANGLE_LIMIT, _NAN = np.float32(1e4), np.float32(np.nan)
_GT_TYPES: list[Any] = [FLOAT32, FLOAT32, INT64, INT32, INT32, INT64, INT64]


def gt_layouts(slots: int, images: int) -> list[tuple[tuple[int], np.dtype[Any]]]:
    sizes = 4 * slots, slots, slots, slots, slots, images, images
    return [((size,), dtype) for size, dtype in zip(sizes, _GT_TYPES, strict=True)]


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
    """How many rows an image has from `first`. Counts on a GPU come unchecked."""
    rows = part_of(batch.boxes, image)[1]
    if batch.counts.kind == KIND_ABSENT:
        return rows
    return int(max(min(whole_in(batch.counts, 0, image), rows - first), 0))


@shared
def angle_at(batch: RawBatch, image: int, row: int) -> Real:
    return (
        real_in(part_of(batch.boxes, image)[0], image, row, 4)
        if batch.box_format == CXCYWHR
        else ZERO
    )


@shared
def row_at(batch: RawBatch, image: int, row: int) -> tuple[Box, int]:
    """Its box and its label. A wild angle spoils the box."""
    boxes, labels = part_of(batch.boxes, image)[0], part_of(batch.labels, image)[0]
    a, b, c, d = box_in(boxes, image, row)
    a = a if abs(angle_at(batch, image, row)) <= ANGLE_LIMIT else _NAN
    return (a, b, c, d), label_in(labels, image, row)


@shared
def is_present(batch: RawBatch, image: int, row: int) -> bool:
    return batch.mask.kind == KIND_ABSENT or bool(whole_in(batch.mask, image, row) != 0)


@shared
def is_valid(batch: RawBatch, box: Box, label: int) -> Any:
    is_class = (label >= 0) & (label < batch.classes)
    is_reserved = (label == batch.background) | (label == batch.ignore)
    corners = convert(box, batch.box_format, XYXY)
    is_box = is_valid_or_flat_box(corners) if batch.allows_flat else is_valid_box(corners)
    return is_class and not is_reserved and is_box


@shared
def raw_verdict_on(batch: RawBatch, box: Box, label: int) -> int:
    """Centres and sides in fractions pass the test of corners in fractions too."""
    corners = rotated_core(box) if batch.box_format == CXCYWHR else box
    return units_verdict(corners, batch.units) if is_valid(batch, box, label) else INVALID


@shared
def score_sample(batch: RawBatch, nth: int) -> int:
    """The tally of one of the scores that `score_range` samples."""
    if batch.scores.kind == KIND_ABSENT:
        return 0
    image, prior = sample_index(nth, 0, batch.images), sample_index(nth, 1, batch.priors)
    return tally_of(real_in(batch.scores, image, prior, sample_index(nth, 2, batch.classes)))


@shared
def keep(gt: GroundTruth, slot: int, image: int, row: int, box: Box, label: int) -> None:
    put_four(gt.boxes, slot, box)
    gt.labels[slot], gt.rows[slot], gt.images[slot] = label, row, image

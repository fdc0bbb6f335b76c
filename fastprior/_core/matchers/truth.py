"""Which rows of a batch are boxes."""

from typing import Any

import numpy as np

from ..arithmetic import shared
from ..geometry import COORDINATE_LIMIT, convert, is_valid_box, put_four
from ..records import FLOAT32, INT32, INT64, XYXY, Box
from ..score_range import sample_index, tally_of
from ..tables import ABSENT, Table, box_in, label_in, load_int64, real_in, whole_in
from .records import Lists, Source, Truth

_TRUTH_TYPES: list[Any] = [FLOAT32, INT64, INT32, INT32, INT64, INT64]


def truth_layouts(slots: int, images: int) -> list[tuple[tuple[int], np.dtype[Any]]]:
    sizes = 4 * slots, slots, slots, slots, images, images
    return [((size,), dtype) for size, dtype in zip(sizes, _TRUTH_TYPES, strict=True)]


@shared
def part_of(lists: Lists, image: int) -> tuple[Table, int]:
    """The table that holds an image's rows, and their number."""
    if not lists.parts:
        return lists.table, lists.width
    # An image's five numbers are its table's address, kind and two steps, then its length.
    parts, at = lists.parts, 40 * image
    address, kind = load_int64(parts, at), load_int64(parts, at + 8)
    row_step, column_step = load_int64(parts, at + 16), load_int64(parts, at + 24)
    no_step = at - at  # A literal 0 would give the tuple another type.
    return Table(address, kind, no_step, row_step, column_step), load_int64(parts, at + 32)


@shared
def row_count(source: Source, image: int, first: int) -> int:
    """How many rows an image has from `first`. Counts on a GPU come unchecked."""
    rows = part_of(source.boxes, image)[1]
    if source.counts.kind == ABSENT:
        return rows
    return int(max(min(whole_in(source.counts, 0, image), rows - first), 0))


@shared
def row_at(source: Source, image: int, row: int) -> tuple[Box, int]:
    """Its box and its label."""
    boxes, labels = part_of(source.boxes, image)[0], part_of(source.labels, image)[0]
    return box_in(boxes, image, row), label_in(labels, image, row)


@shared
def is_present(source: Source, image: int, row: int) -> bool:
    return source.mask.kind == ABSENT or bool(whole_in(source.mask, image, row) != 0)


@shared
def has_valid_corners(source: Source, box: Box) -> Any:
    corners = convert(box, source.box_format, XYXY)
    if not source.allows_flat:
        return is_valid_box(corners)
    x1, y1, x2, y2 = corners
    in_x = (x1 >= -COORDINATE_LIMIT) & (x1 <= x2) & (x2 <= COORDINATE_LIMIT)
    return in_x & (y1 >= -COORDINATE_LIMIT) & (y1 <= y2) & (y2 <= COORDINATE_LIMIT)


@shared
def is_valid(source: Source, box: Box, label: int) -> Any:
    is_class = (label >= 0) & (label < source.classes)
    is_reserved = (label == source.background) | (label == source.ignore)
    return is_class and not is_reserved and has_valid_corners(source, box)


@shared
def score_sample(source: Source, nth: int) -> int:
    """The tally of one of the scores that `score_range` samples."""
    if source.scores.kind == ABSENT:
        return 0
    image, prior = sample_index(nth, 0, source.images), sample_index(nth, 1, source.priors)
    return tally_of(real_in(source.scores, image, prior, sample_index(nth, 2, source.classes)))


@shared
def keep(truth: Truth, slot: int, image: int, row: int, box: Box, label: int) -> None:
    put_four(truth.boxes, slot, box)
    truth.labels[slot], truth.rows[slot], truth.images[slot] = label, row, image

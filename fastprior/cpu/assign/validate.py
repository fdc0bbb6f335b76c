"""Single passes over host inputs that find what the public modules report."""

from typing import Any

from ..._core.assign.anchor import Batch, Rule, Validation, is_usable
from ..._core.assign.ground_truth import is_present, is_valid, row_at, row_count, score_sample
from ..._core.assign.records import RawBatch
from ..._core.boxes.geometry import four_at
from ..._core.score_range import SAMPLES
from ..._core.types import NONE
from ..runtime.buffers import flat
from ..runtime.launch import Kernel


def batch_types(batch: Batch) -> tuple[Any, Any]:
    """These two decide the types of all arguments of the assignment kernels."""
    return batch.boxes.dtype, batch.labels.dtype


def anchor_validate(batch: Batch, rule: Rule) -> Validation:
    row, looks_like_pixels = _validate_packed(batch, rule, types=batch_types(batch))
    return Validation(row >= 0, looks_like_pixels)


def first_bad_box(batch: Batch, rule: Rule) -> int:
    return int(_validate_packed(batch, rule, types=batch_types(batch))[0])


@Kernel
def _validate_packed(batch: Batch, rule: Rule) -> tuple[int, bool]:
    """The first unusable row or -1, and whether there are usable boxes but none within [-1, 2]."""
    first_bad, usable, normalized = -1, False, False
    for row in range(len(batch.boxes)):
        box = four_at(flat(batch.boxes), row)
        if is_usable(box, flat(batch.labels)[row], rule):
            usable = True
            normalized |= (box[0] >= -1) & (box[1] >= -1) & (box[2] <= 2) & (box[3] <= 2)
        elif first_bad < 0:
            first_bad = row
    return first_bad, usable and not normalized


def first_invalid(batch: RawBatch) -> tuple[int, int, int]:
    """The image of the first invalid box or NONE, its row there, and its row in the tables."""
    return _validate_raw(batch, types=RawBatch)[2:]  # type: ignore[no-any-return]


def matcher_validate(batch: RawBatch) -> tuple[bool, int]:
    _, tally, image, _, _ = _validate_raw(batch, types=RawBatch)
    return image != NONE, tally


@Kernel
def _validate_raw(batch: RawBatch) -> tuple[int, int, int, int, int]:
    """How many boxes are valid, the scores' tally, then what `first_invalid` returns."""
    valid, first, invalid, tally = 0, 0, (NONE, NONE, NONE), 0
    for nth in range(SAMPLES):
        tally += score_sample(batch, nth)
    for image in range(batch.images):
        count = row_count(batch, image, first)
        for nth in range(count):
            if is_present(batch, image, nth):
                if is_valid(batch, *row_at(batch, image, first + nth)):
                    valid += 1
                elif invalid[0] == NONE:
                    invalid = image, nth, first + nth
        first += count if batch.joined else 0
    return valid, tally, invalid[0], invalid[1], invalid[2]


def count_valid(batch: RawBatch) -> int:
    return int(_validate_raw(batch, types=RawBatch)[0])

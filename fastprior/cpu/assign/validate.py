"""Whether a batch holds anything that `invalid="raise"` refuses."""

from typing import Any

from ..._core.assign.anchor import Batch, Rule, Validation, is_usable
from ..._core.assign.ground_truth import is_present, is_valid, row_at, row_count, score_sample
from ..._core.assign.records import RawBatch
from ..._core.boxes.geometry import four_at
from ..._core.score_range import SAMPLES
from ..runtime.buffers import flat
from ..runtime.launch import Kernel


def batch_types(batch: Batch) -> tuple[Any, Any]:
    """These two decide the types of all arguments of the assignment kernels."""
    return batch.boxes.dtype, batch.labels.dtype


def anchor_validate(batch: Batch, rule: Rule) -> Validation:
    return Validation(*_validate_packed(batch, rule, types=batch_types(batch)))


@Kernel
def _validate_packed(batch: Batch, rule: Rule) -> tuple[bool, bool]:
    invalid, usable, normalized = False, False, False
    for row in range(len(batch.boxes)):
        box = four_at(flat(batch.boxes), row)
        if is_usable(box, flat(batch.labels)[row], rule):
            usable = True
            normalized |= (box[0] >= -1) & (box[1] >= -1) & (box[2] <= 2) & (box[3] <= 2)
        else:
            invalid = True
    return invalid, usable and not normalized


def matcher_validate(batch: RawBatch) -> tuple[bool, int]:
    _, invalid, tally = _validate_raw(batch, types=RawBatch)
    return invalid > 0, tally


def count_valid(batch: RawBatch) -> int:
    return int(_validate_raw(batch, types=RawBatch)[0])


@Kernel
def _validate_raw(batch: RawBatch) -> tuple[int, int, int]:
    """How many boxes are valid and how many not, and the scores' tally."""
    valid, present, first, tally = 0, 0, 0, 0
    for nth in range(SAMPLES):
        tally += score_sample(batch, nth)
    for image in range(batch.images):
        count = row_count(batch, image, first)
        for nth in range(count):
            if is_present(batch, image, nth):
                present += 1
                valid += is_valid(batch, *row_at(batch, image, first + nth))
        first += count if batch.joined else 0
    return valid, present - valid, tally

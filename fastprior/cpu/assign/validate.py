"""Whether a batch holds anything that `invalid="raise"` refuses."""

from typing import Any

import numpy as np

from ..._core.assign.anchor import Batch, Rule, verdict_on
from ..._core.assign.ground_truth import is_present, raw_verdict_on, row_at, row_count, score_sample
from ..._core.assign.records import RawBatch
from ..._core.assign.verdicts import INVALID, UNDECIDED
from ..._core.boxes.geometry import four_at
from ..._core.score_range import SAMPLES
from ..._core.types import NumPyArray
from ..runtime.buffers import flat
from ..runtime.launch import Kernel


def batch_types(batch: Batch) -> tuple[Any, Any]:
    """These two decide the types of all arguments of the assignment kernels."""
    return batch.boxes.dtype, batch.labels.dtype


def anchor_validate(batch: Batch, rule: Rule) -> int:
    return int(_validate_packed(batch, rule, types=batch_types(batch)))


@Kernel
def _validate_packed(batch: Batch, rule: Rule) -> int:
    verdict = UNDECIDED
    for row in range(len(batch.boxes)):
        box = four_at(flat(batch.boxes), row)
        verdict = max(verdict, verdict_on(box, flat(batch.labels)[row], rule))
    return verdict


def matcher_validate(batch: RawBatch) -> tuple[int, int]:
    _, verdict, tally = _validate_raw(batch, types=RawBatch)
    return verdict, tally


def matcher_verdict(batch: RawBatch) -> NumPyArray:
    return np.array(matcher_validate(batch), np.int32)


def count_valid(batch: RawBatch) -> int:
    return int(_validate_raw(batch, types=RawBatch)[0])


@Kernel
def _validate_raw(batch: RawBatch) -> tuple[int, int, int]:
    """How many boxes are valid, the batch's verdict, and the scores' tally."""
    valid, verdict, first, tally = 0, UNDECIDED, 0, 0
    for nth in range(SAMPLES):
        tally += score_sample(batch, nth)
    for image in range(batch.images):
        count = row_count(batch, image, first)
        for nth in range(count):
            if is_present(batch, image, nth):
                own = raw_verdict_on(batch, *row_at(batch, image, first + nth))
                valid, verdict = valid + (own != INVALID), max(verdict, own)
        first += count if batch.joined else 0
    return valid, verdict, tally

"""Whether a batch holds anything that `invalid="raise"` refuses, in one small read-back."""

from ..._core.assign.anchor import Batch, Rule, Validation, is_usable
from ..._core.assign.ground_truth import is_present, is_valid, row_at, row_count, score_sample
from ..._core.assign.records import RawBatch
from ..._core.boxes.geometry import box_at
from ..._core.score_range import SAMPLES
from ..._core.strided import KIND_ABSENT, whole_in
from ..._core.types import INT32, INT64, Array
from ..runtime.blocks import block_scan, each_block, each_in_block, each_in_grid
from ..runtime.language import any_in_block, atomic_add, atomic_max, device, kernel, thread
from ..runtime.launcher import Launcher

VALIDATE_THREADS = 1024


def anchor_validate(launcher: Launcher, batch: Batch, rule: Rule) -> Validation:
    verdict = launcher.scratch((1,), INT64)
    launcher.launch(_validate_packed, 1, batch, rule, verdict)
    return Validation(bool(launcher.download(verdict)[0]), False)


@device
def is_invalid(batch: Batch, rule: Rule) -> bool:
    """A whole block calls it."""
    invalid = batch.offsets[len(batch.offsets) - 1] != len(batch.boxes)
    for row in each_in_block(len(batch.boxes)):
        invalid |= not is_usable(box_at(batch.boxes, row), batch.labels[row], rule)
    return any_in_block(invalid)


@kernel(VALIDATE_THREADS)
def _validate_packed(batch: Batch, rule: Rule, verdict: Array) -> None:
    invalid = is_invalid(batch, rule)
    if thread() == 0:
        verdict[0] = invalid


def matcher_validate(launcher: Launcher, batch: RawBatch) -> tuple[bool, int]:
    """Whether a box is invalid or the counts do not fit the rows; the scores' tally. It waits."""
    if not batch.images:
        return batch.rows > 0, 0
    verdict = launcher.zeros((2,), INT32)
    launcher.launch(_validate_raw, batch.images, batch, verdict)
    is_invalid, tally = launcher.download(verdict).tolist()
    return bool(is_invalid), tally


@device
def rows_of(batch: RawBatch, image: int) -> tuple[int, int, int]:
    """The rows of all earlier images, this one's first row in the arrays, and its count."""
    earlier = 0
    for other in each_in_block(image):
        earlier += row_count(batch, other, 0)
    earlier = min(block_scan(earlier)[1], batch.rows)
    first = earlier if batch.joined else 0
    return earlier, first, row_count(batch, image, first)


@kernel()
def _validate_raw(batch: RawBatch, verdict: Array) -> None:
    for nth in each_in_grid(SAMPLES):
        atomic_add(verdict, 1, score_sample(batch, nth))
    for image in each_block(batch.images):
        _, first, count = rows_of(batch, image)
        invalid = batch.joined and image == batch.images - 1 and first + count != batch.rows
        invalid |= batch.counts.kind != KIND_ABSENT and whole_in(batch.counts, 0, image) != count
        for nth in each_in_block(count):
            if is_present(batch, image, nth):
                box, label = row_at(batch, image, first + nth)
                invalid |= not is_valid(batch, box, label)
        if invalid:
            atomic_max(verdict, 0, 1)

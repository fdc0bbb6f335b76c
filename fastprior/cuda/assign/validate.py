"""Whether a batch holds anything that `invalid="raise"` refuses, in one small read-back."""

from ..._core.assign.anchor import Batch, Rule, verdict_on
from ..._core.assign.ground_truth import is_present, raw_verdict_on, row_at, row_count, score_sample
from ..._core.assign.records import RawBatch
from ..._core.assign.verdicts import INVALID, UNDECIDED
from ..._core.boxes.geometry import box_at
from ..._core.score_range import SAMPLES
from ..._core.strided import KIND_ABSENT, whole_in
from ..._core.types import INT32, INT64, Array
from ..runtime.blocks import block_scan, each_block, each_in_block, each_in_grid
from ..runtime.language import any_in_block, atomic_add, atomic_max, device, kernel, thread
from ..runtime.launcher import Launcher
from ..runtime.views import View

VALIDATE_THREADS = 1024


def anchor_validate(launcher: Launcher, batch: Batch, rule: Rule) -> int:
    verdict = launcher.scratch((1,), INT64)
    launcher.launch(_validate_packed, 1, batch, rule, verdict)
    return int(launcher.download(verdict)[0])


@device
def batch_verdict(batch: Batch, rule: Rule) -> int:
    """Offsets that do not end at the last box are invalid too. A whole block calls it."""
    own = UNDECIDED if batch.offsets[len(batch.offsets) - 1] == len(batch.boxes) else INVALID
    for row in each_in_block(len(batch.boxes)):
        own = max(own, verdict_on(box_at(batch.boxes, row), batch.labels[row], rule))
    greatest = UNDECIDED
    for verdict in range(UNDECIDED + 1, INVALID + 1):
        if any_in_block(own == verdict):
            greatest = verdict
    return greatest


@kernel(VALIDATE_THREADS)
def _validate_packed(batch: Batch, rule: Rule, out: Array) -> None:
    verdict = batch_verdict(batch, rule)
    if thread() == 0:
        out[0] = verdict


def matcher_validate(launcher: Launcher, batch: RawBatch) -> tuple[int, int]:
    """The verdict, invalid if the counts do not fit the rows; and the scores' tally. It waits."""
    if not batch.images:
        return INVALID if batch.rows else UNDECIDED, 0
    verdict, tally = launcher.download(matcher_verdict(launcher, batch)).tolist()
    return verdict, tally


def matcher_verdict(launcher: Launcher, batch: RawBatch) -> View:
    """The same two numbers for a batch with images, left on the device."""
    out = launcher.zeros((2,), INT32)
    launcher.launch(_validate_raw, batch.images, batch, out)
    return out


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
def _validate_raw(batch: RawBatch, out: Array) -> None:
    for nth in each_in_grid(SAMPLES):
        atomic_add(out, 1, score_sample(batch, nth))
    for image in each_block(batch.images):
        _, first, count = rows_of(batch, image)
        invalid = batch.joined and image == batch.images - 1 and first + count != batch.rows
        invalid |= batch.counts.kind != KIND_ABSENT and whole_in(batch.counts, 0, image) != count
        verdict = INVALID if invalid else UNDECIDED
        for nth in each_in_block(count):
            if is_present(batch, image, nth):
                box, label = row_at(batch, image, first + nth)
                verdict = max(verdict, raw_verdict_on(batch, box, label))
        if verdict != UNDECIDED:
            atomic_max(out, 0, verdict)

"""Whether a batch holds anything that `invalid="raise"` refuses, in one small read-back."""

from .._core.geometry import box_at
from .._core.matching import is_usable
from .._core.records import INT64, Array, Batch, Rule, Survey
from .runtime.blocks import each_in_block
from .runtime.language import any_in_block, device, kernel, thread
from .runtime.launcher import Launcher

SURVEY_THREADS = 1024


def survey_batch(launcher: Launcher, batch: Batch, rule: Rule) -> Survey:
    verdict = launcher.scratch((1,), INT64)
    launcher.launch(_survey_batch, 1, batch, rule, verdict)
    return Survey(bool(launcher.download(verdict)[0]), False)


@device
def is_flawed(batch: Batch, rule: Rule) -> bool:
    """A whole block calls it."""
    flawed = batch.offsets[len(batch.offsets) - 1] != len(batch.boxes)
    for row in each_in_block(len(batch.boxes)):
        flawed |= not is_usable(box_at(batch.boxes, row), batch.labels[row], rule)
    return any_in_block(flawed)


@kernel(SURVEY_THREADS)
def _survey_batch(batch: Batch, rule: Rule, verdict: Array) -> None:
    flawed = is_flawed(batch, rule)
    if thread() == 0:
        verdict[0] = flawed

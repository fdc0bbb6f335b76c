"""FCOS. Until the last kernel, `out.labels` holds each point's best claim."""

from ..._core.arithmetic import ZERO
from ..._core.geometry import four_at
from ..._core.matchers import fcos as rules
from ..._core.matchers.fcos import FCOS
from ..._core.matchers.records import Job, Truth
from ..._core.matchers.writing import put_match
from ..._core.records import BACKGROUND, NONE
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import int64, kernel
from ..runtime.launcher import Launcher
from .teams import box_blocks, prior_blocks, team_for


def match(launcher: Launcher, job: Job, truth: Truth, rule: FCOS) -> None:
    launcher.launch(_claim, box_blocks(truth), job, truth, rule)
    launcher.launch(_finish, prior_blocks(job), job, truth)


@kernel(64)
def _claim(job: Job, truth: Truth, rule: FCOS) -> None:
    team, _ = team_for(1)
    for slot in each_block(len(truth.labels)):
        image = int64(truth.images[slot])
        if image != NONE:
            box, base = four_at(truth.boxes, slot), image * job.width
            rules.claim_centre(job, rule, box, slot, team, job.out.labels, base)


@kernel()
def _finish(job: Job, truth: Truth) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        slot, quality, key = int64(BACKGROUND), ZERO, job.out.labels[index]
        if key:
            slot, quality = rules.verdict(job.lattice, truth, point, key)
        put_match(job, truth, image, point, slot, quality)

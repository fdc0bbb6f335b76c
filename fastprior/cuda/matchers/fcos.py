"""FCOS. Until the last kernel, `out.labels` holds each point's best claim."""

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, GroundTruth
from ..._core.boxes import four_at
from ..._core.matchers import fcos as rules
from ..._core.matchers.common import put_match
from ..._core.matchers.fcos import FCOS
from ..._core.types import BACKGROUND, NONE
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import int64, kernel
from ..runtime.launcher import Launcher
from .common import box_blocks, prior_blocks, thread_tile


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: FCOS) -> None:
    launcher.launch(_claim, box_blocks(gt), job, gt, rule)
    launcher.launch(_finish, prior_blocks(job), job, gt)


@kernel(64)
def _claim(job: AssignArgs, gt: GroundTruth, rule: FCOS) -> None:
    tile, _ = thread_tile(1)
    for slot in each_block(len(gt.labels)):
        image = int64(gt.images[slot])
        if image != NONE:
            box, base = four_at(gt.boxes, slot), image * job.width
            rules.claim_centre(job, rule, box, slot, tile, job.out.labels, base)


@kernel()
def _finish(job: AssignArgs, gt: GroundTruth) -> None:
    for index in each_in_grid(job.images * job.width):
        image, point = split(index, job.width)
        slot, quality, key = int64(BACKGROUND), ZERO, job.out.labels[index]
        if key:
            slot, quality = rules.verdict(job.grid, gt, point, key)
        put_match(job, gt, image, point, slot, quality)

"""Max-IoU. One kernel finds each box's best prior, and the next each prior's box."""

from ..._core.arithmetic import ZERO
from ..._core.batch import AssignArgs, GroundTruth, part_of
from ..._core.boxes import NO_OFFSET, area, four_at
from ..._core.elementary import is_finite
from ..._core.matchers import max_iou as rules
from ..._core.matchers.common import is_in_a_region, pair_iou, put_match
from ..._core.matchers.max_iou import FIRST, NO_RESCUE, OWN, MaxIoU
from ..._core.select import index_of, key_of, raise_to, score_of
from ..._core.strided import box_in
from ..._core.types import BACKGROUND, IGNORED, INT64, NONE, Array, Box, Real
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_size, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher, blocks_for
from .common import box_blocks, prior_blocks

_PART = 8192  # priors that one block searches for one box


def match(launcher: Launcher, job: AssignArgs, gt: GroundTruth, rule: MaxIoU) -> None:
    best_ious, parts = launcher.zeros(gt.labels.shape, INT64), blocks_for(job.width, _PART)
    if rule.rescue != NO_RESCUE:
        launcher.launch(_find_best_scores, box_blocks(gt) * parts, job, gt, rule, parts, best_ious)
    launcher.launch(_finish, prior_blocks(job), job, gt, rule, best_ious)


@device
def _is_ignored(job: AssignArgs, rule: MaxIoU, image: int, prior: Box) -> bool:
    is_box = is_finite(area(prior, NO_OFFSET))
    return not is_box or is_in_a_region(job.regions, image, prior, rule.ignore_iof)


@kernel()
def _find_best_scores(
    job: AssignArgs, gt: GroundTruth, rule: MaxIoU, parts: int, best_ious: Array
) -> None:
    for task in each_block(len(gt.labels) * parts):
        slot, part = split(task, parts)
        image = int64(gt.images[slot])
        if image != NONE:
            box, best, best_prior = four_at(gt.boxes, slot), ZERO, int64(NONE)
            ref, count = part_of(job.priors, image)
            stop = min((part + 1) * _PART, count)
            for prior in steps(part * _PART + thread(), stop, block_size()):
                own = box_in(ref, image, prior)
                iou = pair_iou(box, own)
                if iou > best and not _is_ignored(job, rule, image, own):
                    best, best_prior = iou, prior
            if best_prior != NONE:
                raise_to(best_ious, slot, key_of(best, best_prior))


@device
def _verdict(
    gt: GroundTruth, rule: MaxIoU, image: int, prior: int, own: Box, best_ious: Array
) -> tuple[int, Real]:
    best, best_slot, rescuer = ZERO, int64(NONE), int64(NONE)
    for slot in range(gt.starts[image], gt.stops[image]):
        iou = pair_iou(four_at(gt.boxes, slot), own)
        if iou > best:
            best, best_slot = iou, slot
        if rules.rescues(rule, iou):
            best_key = best_ious[slot]
            if iou == score_of(best_key) and (rule.rescue != FIRST or prior == index_of(best_key)):
                rescuer = slot
    if rescuer == NONE:
        return rules.by_thresholds(rule, best_slot, best), best
    return best_slot if rule.rescue == OWN else rescuer, best


@kernel()
def _finish(job: AssignArgs, gt: GroundTruth, rule: MaxIoU, best_ious: Array) -> None:
    for index in each_in_grid(job.images * job.width):
        image, prior = split(index, job.width)
        ref, count = part_of(job.priors, image)
        slot, quality = int64(IGNORED), ZERO
        if prior < count:
            own = box_in(ref, image, prior)
            if gt.starts[image] == gt.stops[image]:
                slot = int64(BACKGROUND)
            elif not _is_ignored(job, rule, image, own):
                slot, quality = _verdict(gt, rule, image, prior, own, best_ious)
        put_match(job, gt, image, prior, slot, quality)

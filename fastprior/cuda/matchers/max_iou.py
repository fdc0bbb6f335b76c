"""Max-IoU. One kernel finds each box's best prior, and the next each prior's box."""

from ..._core.arithmetic import ZERO
from ..._core.elementary import is_finite
from ..._core.geometry import NO_OFFSET, area, four_at
from ..._core.matchers import max_iou as rules
from ..._core.matchers.max_iou import FIRST, NO_RESCUE, OWN, MaxIoU
from ..._core.matchers.overlaps import is_in_a_region, pair_iou
from ..._core.matchers.ranking import index_of, key_of, raise_to, score_of
from ..._core.matchers.records import Job, Truth
from ..._core.matchers.truth import part_of
from ..._core.matchers.writing import put_match
from ..._core.records import BACKGROUND, IGNORED, INT64, NONE, Array, Box, Real
from ..._core.tables import box_in
from ..runtime.blocks import each_block, each_in_grid, split
from ..runtime.language import block_size, device, int64, kernel, steps, thread
from ..runtime.launcher import Launcher, blocks_for
from .teams import box_blocks, prior_blocks

_PART = 8192  # priors that one block searches for one box


def match(launcher: Launcher, job: Job, truth: Truth, rule: MaxIoU) -> None:
    peaks, parts = launcher.zeros(truth.labels.shape, INT64), blocks_for(job.width, _PART)
    if rule.rescue != NO_RESCUE:
        launcher.launch(_find_peaks, box_blocks(truth) * parts, job, truth, rule, parts, peaks)
    launcher.launch(_finish, prior_blocks(job), job, truth, rule, peaks)


@device
def _is_ignored(job: Job, rule: MaxIoU, image: int, prior: Box) -> bool:
    is_box = is_finite(area(prior, NO_OFFSET))
    return not is_box or is_in_a_region(job.regions, image, prior, rule.ignore_iof)


@kernel()
def _find_peaks(job: Job, truth: Truth, rule: MaxIoU, parts: int, peaks: Array) -> None:
    for task in each_block(len(truth.labels) * parts):
        slot, part = split(task, parts)
        image = int64(truth.images[slot])
        if image != NONE:
            box, best, best_prior = four_at(truth.boxes, slot), ZERO, int64(NONE)
            table, count = part_of(job.priors, image)
            stop = min((part + 1) * _PART, count)
            for prior in steps(part * _PART + thread(), stop, block_size()):
                own = box_in(table, image, prior)
                iou = pair_iou(box, own)
                if iou > best and not _is_ignored(job, rule, image, own):
                    best, best_prior = iou, prior
            if best_prior != NONE:
                raise_to(peaks, slot, key_of(best, best_prior))


@device
def _verdict(
    truth: Truth, rule: MaxIoU, image: int, prior: int, own: Box, peaks: Array
) -> tuple[int, Real]:
    best, best_slot, rescuer = ZERO, int64(NONE), int64(NONE)
    for slot in range(truth.starts[image], truth.stops[image]):
        iou = pair_iou(four_at(truth.boxes, slot), own)
        if iou > best:
            best, best_slot = iou, slot
        if rules.rescues(rule, iou):
            peak = peaks[slot]
            if iou == score_of(peak) and (rule.rescue != FIRST or prior == index_of(peak)):
                rescuer = slot
    if rescuer == NONE:
        return rules.by_thresholds(rule, best_slot, best), best
    return best_slot if rule.rescue == OWN else rescuer, best


@kernel()
def _finish(job: Job, truth: Truth, rule: MaxIoU, peaks: Array) -> None:
    for index in each_in_grid(job.images * job.width):
        image, prior = split(index, job.width)
        table, count = part_of(job.priors, image)
        slot, quality = int64(IGNORED), ZERO
        if prior < count:
            own = box_in(table, image, prior)
            if truth.starts[image] == truth.stops[image]:
                slot = int64(BACKGROUND)
            elif not _is_ignored(job, rule, image, own):
                slot, quality = _verdict(truth, rule, image, prior, own, peaks)
        put_match(job, truth, image, prior, slot, quality)

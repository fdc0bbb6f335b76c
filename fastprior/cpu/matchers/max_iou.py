"""Max-IoU. Priors are taken a run at a time, and a box skips each run whose hull it misses.

That needs no index, so priors may change with every call.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arithmetic import ZERO, greater, lesser
from ..._core.batch import AssignArgs, GroundTruth, part_of
from ..._core.boxes import NO_OFFSET, area, four_at, overlap_sides, put_four
from ..._core.elementary import INFINITY, bits_of, from_bits, is_finite
from ..._core.matchers import max_iou as rules
from ..._core.matchers.common import covers, floored_iou
from ..._core.matchers.max_iou import FIRST, OWN, MaxIoU
from ..._core.select import CONTESTED
from ..._core.strided import box_in, is_finite_box
from ..._core.types import IGNORED, Array, Box, Real, Single
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel
from ..runtime.pool import Queue, items
from .common import fill, start_as_background

_RUN = 64
_FIELDS = 5  # corners and area
_AREA = 4 * _RUN


class Runs(NamedTuple):
    """An ignored prior has an infinite area, and so no IoU."""

    fields: Array  # for each run: all x1, all y1, and so on
    hulls: Array


class BestIous(NamedTuple):
    """Each box's best IoU, and the first and the last run that has it."""

    iou: Array
    first: Array
    last: Array


@ParallelKernel
def match_images(queue: Queue, job: AssignArgs, gt: Single[GroundTruth], rule: MaxIoU) -> None:
    count, slots = job.width // _RUN + 1, len(gt.labels)
    runs = Runs(np.empty(count * _FIELDS * _RUN, np.float32), np.empty(4 * count, np.float32))
    best_ious = BestIous(
        np.zeros(slots, np.float32), np.empty(slots, np.int32), np.empty(slots, np.int32)
    )
    shared = not (job.priors.ref.image_step or job.priors.parts)
    loaded = False
    for image in items(queue, job.images):
        start_as_background(job, image)
        priors = part_of(job.priors, image)[1]
        fill(job.out.matched, image * job.width + priors, job.width - priors, IGNORED)
        if gt.starts[image] < gt.stops[image]:
            if not loaded:
                _load(job, image, runs)
            loaded = not _ignore_regions(job, rule, image, priors, runs) and shared
            _match(job, gt, rule, image, priors, runs, best_ious)


@helper
def _prior(fields: Array, at: int) -> Box:
    return (
        fields[np.uint64(at)],
        fields[np.uint64(at + _RUN)],
        fields[np.uint64(at + 2 * _RUN)],
        fields[np.uint64(at + 3 * _RUN)],
    )


@helper
def _iou(fields: Array, at: int, box: Box) -> Real:
    prior_area = fields[np.uint64(at + _AREA)]
    return floored_iou(box, area(box, NO_OFFSET), _prior(fields, at), prior_area)


@helper
def _touches(runs: Runs, run: int, box: Box) -> bool:
    width, height = overlap_sides(box, four_at(runs.hulls, run), NO_OFFSET)
    return bool(lesser(width, height) > ZERO)


@helper
def _load(job: AssignArgs, image: int, runs: Runs) -> None:
    ref, count = part_of(job.priors, image)
    for run in range((count + _RUN - 1) // _RUN):
        left, top, right, bottom = INFINITY, INFINITY, -INFINITY, -INFINITY
        for i in range(min(_RUN, count - run * _RUN)):
            box = box_in(ref, image, run * _RUN + i)
            size = area(box, NO_OFFSET)
            if not is_finite(size):
                box, size = (ZERO, ZERO, ZERO, ZERO), INFINITY
            at = run * _FIELDS * _RUN + i
            for field in range(4):
                runs.fields[np.uint64(at + field * _RUN)] = box[field]
            runs.fields[np.uint64(at + _AREA)] = size
            left, top = lesser(left, box[0]), lesser(top, box[1])
            right, bottom = greater(right, box[2]), greater(bottom, box[3])
        put_four(runs.hulls, run, (left, top, right, bottom))


@helper
def _ignore_regions(job: AssignArgs, rule: MaxIoU, image: int, priors: int, runs: Runs) -> bool:
    """Returns whether the image has any."""
    ref, count = part_of(job.regions, image)
    for row in range(count):
        region = box_in(ref, image, row)
        for run in range((priors + _RUN - 1) // _RUN):
            if is_finite_box(region) and _touches(runs, run, region):
                start = run * _FIELDS * _RUN
                for at in range(start, start + min(_RUN, priors - run * _RUN)):
                    if covers(region, _prior(runs.fields, at), rule.ignore_iof):
                        runs.fields[at + _AREA] = INFINITY
    return count > 0


@helper
def _improve(fields: Array, box: Box, slot: int, matched: Array, quality: Array) -> Real:
    """Offer a box to one run. Returns its best IoU there."""
    best = np.int32(0)  # As an integer, since a maximum of floats does not vectorise.
    for i in range(len(matched)):
        iou = _iou(fields, i, box)
        matched[i] = np.int32(slot) if iou > quality[i] else matched[i]
        quality[i] = greater(iou, quality[i])
        best = max(best, np.int32(bits_of(iou)))
    return from_bits(best)


@helper
def _rescue(
    runs: Runs, rule: MaxIoU, box: Box, slot: int, best_ious: BestIous, matched: Array
) -> None:
    for run in range(best_ious.first[slot], best_ious.last[slot] + 1):
        if _touches(runs, run, box):
            for prior in range(run * _RUN, min((run + 1) * _RUN, len(matched))):
                if (
                    _iou(runs.fields, run * (_FIELDS - 1) * _RUN + prior, box)
                    == best_ious.iou[slot]
                ):
                    matched[prior] = CONTESTED | (matched[prior] if rule.rescue == OWN else slot)
                    if rule.rescue == FIRST:
                        return


@helper
def _apply_thresholds(rule: MaxIoU, fields: Array, matched: Array, quality: Array) -> None:
    for i in range(len(matched)):
        slot = matched[i]
        verdict = rules.by_thresholds(rule, slot, quality[i])
        verdict = IGNORED if fields[np.uint64(i + _AREA)] == INFINITY else verdict
        matched[i] = slot - CONTESTED if slot >= CONTESTED else verdict


@helper
def _match(
    job: AssignArgs,
    gt: GroundTruth,
    rule: MaxIoU,
    image: int,
    priors: int,
    runs: Runs,
    best_ious: BestIous,
) -> None:
    base, start, stop = image * job.width, gt.starts[image], gt.stops[image]
    matched, quality = job.out.matched[base : base + priors], job.out.quality[base : base + priors]
    for run in range((priors + _RUN - 1) // _RUN):
        own, fields = slice(run * _RUN, (run + 1) * _RUN), runs.fields[run * _FIELDS * _RUN :]
        for slot in range(start, stop):
            box = four_at(gt.boxes, slot)
            if _touches(runs, run, box):
                best = _improve(fields, box, slot, matched[own], quality[own])
                if best > best_ious.iou[slot]:
                    best_ious.iou[slot], best_ious.first[slot] = best, run
                if best == best_ious.iou[slot]:
                    best_ious.last[slot] = run
    for slot in range(start, stop):
        if rules.rescues(rule, best_ious.iou[slot]):
            _rescue(runs, rule, four_at(gt.boxes, slot), slot, best_ious, matched)
    for run in range((priors + _RUN - 1) // _RUN):
        own, fields = slice(run * _RUN, (run + 1) * _RUN), runs.fields[run * _FIELDS * _RUN :]
        _apply_thresholds(rule, fields, matched[own], quality[own])

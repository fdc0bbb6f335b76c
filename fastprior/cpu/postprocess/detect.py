"""Detections: each image's candidates, best first, until enough are kept.

One walk over all classes gives what top_k, NMS and the final cut give in turn. A round selects
only the next few candidates, so the rest are never sorted or decoded.
"""

from typing import NamedTuple

import numpy as np

from ..._core.boxes.coding import Decoding, clipped_box
from ..._core.boxes.geometry import four_at, has_nan, put_four
from ..._core.postprocess.detect import DetectArgs, DetectionRows, Picks
from ..._core.types import LANES, NONE, Array, Box
from ..nms.kept import Kept, keep, new_kept, suppressor
from ..runtime.bits import signed
from ..runtime.buffers import new_buffer, part
from ..runtime.compile import helper
from ..runtime.launch import Kernel, ParallelKernel
from ..runtime.pool import Queue, items
from ..select.top_k import Candidates, TopK, new_top_k, next_best, nth_best, split

# Another round reads all the scores again, which takes as long as sorting thousands.
_PER_DETECTION, _LEAST_ROUND, _LARGEST_ROUND = 8, 512, 16384


class _Scratch(NamedTuple):
    pool: TopK
    kept: Kept
    seen: Array  # for each class, how many of its top_k have been met
    masks: Array  # as in `Candidates`


def detect_pick(coding: Decoding, job: DetectArgs, picks: Picks) -> None:
    work = job.scores.size if len(picks.counts) > 1 else 0
    _pick(coding, job, picks, work=work, types=(job.deltas.dtype, job.scores.dtype))


def detect_write(
    coding: Decoding, job: DetectArgs, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    _write_detections(coding, job, picks, offsets, out, types=(job.deltas.dtype, job.scores.dtype))


@helper
def _box(coding: Decoding, job: DetectArgs, image: int, prior: int) -> Box:
    deltas = four_at(job.deltas, image * len(coding.priors) + prior)
    return clipped_box(coding, job.limits, image, prior, deltas)


@helper
def _period(classes: int) -> int:
    """So many vectors later, each lane has the same class again. Short ones slow the read."""
    return classes * (64 // classes + 1)


@helper
def _open_classes(job: DetectArgs, scratch: _Scratch) -> None:
    """Leave out the classes that have had their top_k."""
    label = 0
    for vector in range(_period(job.classes)):
        mask = 0
        for lane in range(LANES):
            mask |= (scratch.seen[label] < job.top_k) << lane
            label = label + 1 if label + 1 < job.classes else 0
        scratch.masks[vector] = mask


@helper
def _pick_image(
    coding: Decoding, job: DetectArgs, picks: Picks, image: int, scratch: _Scratch
) -> int:
    priors, most, (pool, kept, seen, masks) = len(coding.priors), picks.prior.shape[1], scratch
    size, least = priors * job.classes, np.float64(job.least_score)
    scores = part(job.scores, image * size)
    source = Candidates(scores, size, job.classes, least, masks, _period(job.classes))
    for label in range(job.classes):
        seen[label], kept.last_slot[label] = job.top_k if label == job.background else 0, NONE
    found, blocks, after, wanted = 0, 0, NONE, _PER_DETECTION * most
    while True:
        _open_classes(job, scratch)
        wanted = min(max(wanted, _LEAST_ROUND), _LARGEST_ROUND)
        count, is_last = next_best(source, after, wanted, pool)
        for i in range(count):
            after = nth_best(pool, i)
            label, prior = split(after, priors)
            seen[label] += 1
            if seen[label] > job.top_k:
                continue
            box = _box(coding, job, image, prior)
            if suppressor(kept, label, box, job.least_iou, False) != NONE or has_nan(box):
                continue
            blocks = keep(kept, label, box, blocks)
            picks.labels[image, found], picks.prior[image, found] = label, prior
            found += 1
            if found == most:
                return found
        if is_last:
            return found
        wanted *= 4


@ParallelKernel
def _pick(queue: Queue, coding: Decoding, job: DetectArgs, picks: Picks) -> None:
    scratch = _Scratch(
        new_top_k(min(len(job.scores), 2 * _LARGEST_ROUND)),
        new_kept(picks.prior.shape[1], job.classes, coding.priors),
        new_buffer(job.classes, np.int64),
        new_buffer(_period(job.classes), np.int32),
    )
    for image in items(queue, len(picks.counts)):
        picks.counts[image] = _pick_image(coding, job, picks, image, scratch)


@Kernel
def _write_detections(
    coding: Decoding, job: DetectArgs, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    for image in range(len(picks.counts)):
        for i in range(picks.counts[image]):
            label, prior = picks.labels[image, i], signed(picks.prior[image, i])
            row = offsets[image] + i
            put_four(out.boxes, row, _box(coding, job, image, prior))
            out.scores[row] = job.scores[(image * len(coding.priors) + prior) * job.classes + label]
            out.labels[row], out.prior[row] = label, prior

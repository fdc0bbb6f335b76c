"""Detections: a block walks one image's candidates, best first, as in cpu/detect.py."""

import numpy as np

from .._core.coding import detection_box, put_detection
from .._core.geometry import NO_OFFSET, area, four_at, has_nan, iou, put_four
from .._core.matching import wins
from .._core.records import NONE, Array, Decoding, Detecting, DetectionRows, Picks, Real
from ._launch import launch, scratch
from ._runtime import cuda, memory

# Candidates of a round, and scores that the block reads between two looks at the pool.
_ROUND = 1024
_POOL = 2 * _ROUND


def pick(coding: Decoding, job: Detecting, picks: Picks) -> None:
    images, most = picks.prior.shape
    seen = scratch((images, job.classes), np.int64)
    kept = scratch((images, 4 * most), coding.priors.dtype)
    launch(_pick, images, coding, job, picks, seen, kept)


def write_detections(
    coding: Decoding, job: Detecting, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    launch(_write_detections, len(picks.counts), coding, job, picks, offsets, out)


@cuda.jit(device=True)
def _sort_best(scores: Array, ids: Array, count: int) -> None:
    """A bitonic sort whose every exchange points one way, so it needs no padding."""
    span = 2
    while span < 2 * count:
        partner_bits, step = span - 1, span
        while step > 1:
            for i in range(cuda.threadIdx.x, count, cuda.blockDim.x):
                j = i ^ partner_bits
                if i < j < count and wins(scores[j], ids[j], scores[i], ids[i], False):
                    scores[i], scores[j], ids[i], ids[j] = scores[j], scores[i], ids[j], ids[i]
            cuda.syncthreads()
            step //= 2
            partner_bits = step // 2
        span *= 2


@cuda.jit(device=True)
def _select(
    job: Detecting,
    priors: int,
    image: int,
    after_score: Real,
    after_id: int,
    seen: Array,
    scores: Array,
    ids: Array,
) -> int:
    """Put in order the best _ROUND candidates that come after a given one, if there is one."""
    filled = memory.shared.array(1, np.int32)
    size = priors * job.classes
    floor, floor_id, count = job.least_score, size, 0
    if cuda.threadIdx.x == 0:
        filled[0] = 0
    for start in range(0, size, _ROUND):
        cuda.syncthreads()
        for place in range(start + cuda.threadIdx.x, min(start + _ROUND, size), cuda.blockDim.x):
            score = job.scores[image * size + place]
            if score >= floor:
                label = place % job.classes
                name = label * priors + place // job.classes
                is_new = after_id == NONE or wins(after_score, after_id, score, name, False)
                if is_new and seen[label] < job.top_k and wins(score, name, floor, floor_id, False):
                    slot = cuda.atomic.add(filled, 0, 1)
                    scores[slot], ids[slot] = score, name
        cuda.syncthreads()
        count = filled[0]
        if count > _ROUND:
            _sort_best(scores, ids, count)
            count, floor, floor_id = _ROUND, scores[_ROUND - 1], ids[_ROUND - 1]
            if cuda.threadIdx.x == 0:
                filled[0] = _ROUND
    cuda.syncthreads()
    _sort_best(scores, ids, count)
    return int(count)


@cuda.jit(device=True)
def _try_candidate(
    coding: Decoding,
    job: Detecting,
    picks: Picks,
    image: int,
    name: int,
    found: int,
    seen: Array,
    kept: Array,
) -> bool:
    """Keep a candidate unless a kept box suppresses it. Every thread gets the same answer."""
    beaten = memory.shared.array(1, np.int32)
    label, prior = name // len(coding.priors), name % len(coding.priors)
    box = detection_box(coding, job, image, prior)
    if cuda.threadIdx.x == 0:
        seen[label] += 1
        beaten[0] = 1 if seen[label] > job.top_k or has_nan(box) else 0
    cuda.syncthreads()
    for i in range(cuda.threadIdx.x, found, cuda.blockDim.x):
        if picks.labels[image, i] == label:
            other = four_at(kept, i)
            if iou(box, area(box, NO_OFFSET), other, area(other, NO_OFFSET)) >= job.least_iou:
                cuda.atomic.max(beaten, 0, 1)
    cuda.syncthreads()
    keep = beaten[0] == 0
    if keep and cuda.threadIdx.x == 0:
        picks.labels[image, found], picks.prior[image, found] = label, prior
        put_four(kept, found, box)
    cuda.syncthreads()
    return bool(keep)


@cuda.jit
def _pick(coding: Decoding, job: Detecting, picks: Picks, all_seen: Array, kept: Array) -> None:
    scores = memory.shared.array(_POOL, job.scores.dtype)
    ids = memory.shared.array(_POOL, np.int64)
    priors, most = len(coding.priors), picks.prior.shape[1]
    for image in range(cuda.blockIdx.x, len(picks.counts), cuda.gridDim.x):
        seen = all_seen[image]
        for label in range(cuda.threadIdx.x, job.classes, cuda.blockDim.x):
            seen[label] = job.top_k if label == job.background else 0
        found, count, after_score, after_id = 0, _ROUND, job.least_score, NONE
        while count == _ROUND and found < most:
            count = _select(job, priors, image, after_score, after_id, seen, scores, ids)
            for i in range(count):
                after_score, after_id = scores[i], ids[i]
                if _try_candidate(coding, job, picks, image, after_id, found, seen, kept[image]):
                    found += 1
                    if found == most:
                        break
        if cuda.threadIdx.x == 0:
            picks.counts[image] = found


@cuda.jit
def _write_detections(
    coding: Decoding, job: Detecting, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    for image in range(cuda.blockIdx.x, len(picks.counts), cuda.gridDim.x):
        for i in range(cuda.threadIdx.x, picks.counts[image], cuda.blockDim.x):
            label, prior = picks.labels[image, i], picks.prior[image, i]
            put_detection(coding, job, image, label, prior, out, offsets[image] + i)

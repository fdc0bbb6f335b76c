"""Detections: each image's candidates, best first, until enough are kept.

One walk over all classes gives what top_k, NMS and the final cut give in turn. A round selects
only the next few candidates, so the rest are never sorted or decoded.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import prange

from .._core.coding import clipped_box
from .._core.geometry import four_at, has_nan, put_four
from .._core.matching import wins
from .._core.records import (
    LANES,
    NONE,
    Array,
    Box,
    Decoding,
    Detecting,
    DetectionRows,
    Picks,
    Real,
)
from .kept import Kept, keep, new_kept, suppressor
from .runtime.bits import fetch_add, lowest_bit
from .runtime.helpers import helper
from .runtime.lanes import at_least, load_flat
from .runtime.launch import Kernel
from .sort import Sorter, descending_key, new_sorter, sort_items

_FIRST_ROUND, _LARGEST_ROUND = 512, 16384


class _Candidates(NamedTuple):
    """A candidate's id is its class * P + its prior, so that lower ids win ties."""

    scores: Array
    ids: Array
    spare_scores: Array
    spare_ids: Array
    seen: Array  # for each class, how many of its top_k have been met


def pick(coding: Decoding, job: Detecting, picks: Picks) -> None:
    _pick(coding, job, picks, work=job.scores.size if len(picks.counts) > 1 else 0)


def write_detections(
    coding: Decoding, job: Detecting, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    _write_detections(coding, job, picks, offsets, out)


@helper
def _box(coding: Decoding, job: Detecting, image: int, prior: int) -> Box:
    deltas = four_at(job.deltas, image * len(coding.priors) + prior)
    return clipped_box(coding, job.limits, image, prior, deltas)


@helper
def _sort_best(pool: _Candidates, sorter: Sorter, count: int, wanted: int) -> int:
    for i in range(count):
        sorter.items[i], sorter.keys[i] = i, pool.ids[i]
        pool.spare_scores[i], pool.spare_ids[i] = pool.scores[i], pool.ids[i]
    sort_items(sorter, count)
    for i in range(count):
        sorter.keys[i] = descending_key(pool.scores[i])
    sort_items(sorter, count)
    for i in range(min(count, wanted)):
        item = sorter.items[i]
        pool.scores[i], pool.ids[i] = pool.spare_scores[item], pool.spare_ids[item]
    return min(count, wanted)


@helper
def _select(
    job: Detecting,
    scores: Array,
    after: tuple[Real, int],
    wanted: int,
    pool: _Candidates,
    sorter: Sorter,
) -> int:
    """Put in order the best `wanted` candidates that come after a given one."""
    priors = len(scores) // job.classes
    floor, floor_id, count = job.least_score, len(scores), 0
    prior, row_start = 0, 0
    for start in range(0, len(scores), LANES):
        if start + LANES <= len(scores):
            mask = at_least(load_flat(scores, start), floor)
        else:
            mask = (1 << (len(scores) - start)) - 1
        while mask:
            place = start + lowest_bit(mask)
            mask &= mask - 1
            while place >= row_start + job.classes:
                prior, row_start = prior + 1, row_start + job.classes
            label, score = place - row_start, scores[place]
            if pool.seen[label] >= job.top_k:
                continue
            name = label * priors + prior
            if wins(score, name, floor, floor_id, False) & wins(*after, score, name, False):
                pool.scores[count], pool.ids[count] = score, name
                count += 1
                if count == 2 * wanted:
                    count = _sort_best(pool, sorter, count, wanted)
                    floor, floor_id = pool.scores[count - 1], pool.ids[count - 1]
    return _sort_best(pool, sorter, count, wanted)


@helper
def _pick_image(
    coding: Decoding,
    job: Detecting,
    picks: Picks,
    image: int,
    pool: _Candidates,
    sorter: Sorter,
    kept: Kept,
) -> int:
    priors = len(coding.priors)
    scores = job.scores[image * priors * job.classes : (image + 1) * priors * job.classes]
    for label in range(job.classes):
        pool.seen[label], kept.last_slot[label] = job.top_k if label == job.background else 0, NONE
    found, blocks, wanted = 0, 0, _FIRST_ROUND
    after = math.inf, NONE
    while True:
        count = _select(job, scores, after, wanted, pool, sorter)
        for i in range(count):
            label, prior = divmod(pool.ids[i], priors)
            pool.seen[label] += 1
            if pool.seen[label] > job.top_k:
                continue
            box = _box(coding, job, image, prior)
            if suppressor(kept, label, box, job.least_iou, False) != NONE or has_nan(box):
                continue
            blocks = keep(kept, label, box, blocks)
            picks.labels[image, found], picks.prior[image, found] = label, prior
            found += 1
            if found == picks.prior.shape[1]:
                return found
        if count < wanted:
            return found
        after = float(np.float64(pool.scores[count - 1])), pool.ids[count - 1]
        wanted = min(4 * wanted, _LARGEST_ROUND)


@Kernel
def _pick(tasks: int, coding: Decoding, job: Detecting, picks: Picks) -> None:
    next_image = np.zeros(1, np.int64)
    room = 2 * _LARGEST_ROUND
    for _ in prange(tasks):
        pool = _Candidates(
            np.empty(room, job.scores.dtype),
            np.empty(room, np.int64),
            np.empty(room, job.scores.dtype),
            np.empty(room, np.int64),
            np.empty(job.classes, np.int64),
        )
        sorter = new_sorter(room)
        kept = new_kept(picks.prior.shape[1], job.classes, coding.priors)
        _pick_images(coding, job, picks, next_image, pool, sorter, kept)


@helper
def _pick_images(
    coding: Decoding,
    job: Detecting,
    picks: Picks,
    next_image: Array,
    pool: _Candidates,
    sorter: Sorter,
    kept: Kept,
) -> None:
    while True:
        image = fetch_add(next_image, 0, 1)
        if image >= len(picks.counts):
            return
        picks.counts[image] = _pick_image(coding, job, picks, image, pool, sorter, kept)


@Kernel
def _write_detections(
    tasks: int, coding: Decoding, job: Detecting, picks: Picks, offsets: Array, out: DetectionRows
) -> None:
    for image in range(len(picks.counts)):
        for i in range(picks.counts[image]):
            label, prior, row = picks.labels[image, i], picks.prior[image, i], offsets[image] + i
            put_four(out.boxes, row, _box(coding, job, image, prior))
            out.scores[row] = job.scores[(image * len(coding.priors) + prior) * job.classes + label]
            out.labels[row], out.prior[row] = label, prior

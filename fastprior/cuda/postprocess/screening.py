"""Reads a batch's scores in the order that they lie in, and lists each class's candidates.

The first pass takes those at or above their image's cut, and the second those below it.
"""

from typing import NamedTuple

import numpy as np

from ..._core.postprocess.detect import DetectArgs
from ..._core.types import INT32, INT64, Array, Real
from ..runtime.blocks import block_scan, each_block, each_in_block, split
from ..runtime.language import (
    atomic_add,
    barrier,
    block_memory,
    block_size,
    device,
    float_bits,
    kernel,
    quotient,
    steps,
    thread,
)
from ..runtime.launcher import Launcher, blocks_for

_BINS = 1024
_SLICE = 8192  # scores that a block reads
_LIST = 1024  # candidates that a class has room for
_SURPLUS = 4  # candidates above the cut, for each detection wanted
ONE_BITS = int(np.float32(1).view(np.int32))


class Candidates(NamedTuple):
    priors: int
    most: int  # detections of an image
    slices: int  # of an image's scores
    least_bits: int  # with `shift`, what turns a score into a bin
    shift: int
    capacity: int
    cuts: Array  # for each image, a bin
    kept: Array  # for each image, the boxes that its first pass kept
    counts: Array  # for each class of each image; it may pass `capacity`
    lists: Array  # (tasks, capacity) priors


def bin_shift(least_score: Real, bins: int) -> tuple[int, int]:
    """Bins run from the threshold to 1, evenly in a float's bits: its bits, and a bin's width."""
    least_bits = int(np.float32(min(max(least_score, 2**-20), 1)).view(np.int32))
    return least_bits, ((ONE_BITS - least_bits) // bins).bit_length()


def new_candidates(
    launcher: Launcher, job: DetectArgs, images: int, priors: int, most: int
) -> Candidates:
    least_bits, shift = bin_shift(job.least_score, _BINS)
    tasks, capacity = images * job.classes, min(priors, _LIST)
    slices = blocks_for(priors * job.classes, _SLICE)
    histograms = launcher.zeros((images, _BINS), INT64)
    candidates = Candidates(
        priors,
        most,
        slices,
        least_bits,
        shift,
        capacity,
        launcher.scratch((images,), INT32),
        launcher.scratch((images,), INT64),
        launcher.scratch((tasks,), INT32),
        launcher.scratch((tasks, capacity), INT32),
    )
    launcher.launch(_count_scores, images * slices, job, candidates, histograms)
    launcher.launch(_choose_cuts, images, job.classes, candidates, histograms)
    return candidates


def collect(launcher: Launcher, job: DetectArgs, candidates: Candidates, is_second: bool) -> None:
    launcher.launch(_collect, len(candidates.cuts) * candidates.slices, job, candidates, is_second)


@device
def _bin(candidates: Candidates, score: Real) -> int:
    return min(max((float_bits(score) - candidates.least_bits) >> candidates.shift, 0), _BINS - 1)


@device
def is_in_pass(candidates: Candidates, image: int, score: Real, is_second: bool) -> bool:
    return bool((_bin(candidates, score) < candidates.cuts[image]) == is_second)


@device
def wants_pass(candidates: Candidates, image: int, is_second: bool) -> bool:
    return bool(
        not is_second or (candidates.cuts[image] > 0 and candidates.kept[image] < candidates.most)
    )


@device
def _cell(job: DetectArgs, priors: int, i: int) -> tuple[int, int]:
    """The prior and the class of an image's i-th score, with the shorter step running fastest."""
    if abs(job.scores.column_step) <= abs(job.scores.prior_step):
        return split(i, job.classes)
    label, prior = split(i, priors)
    return prior, label


@device
def _score(job: DetectArgs, priors: int, image: int, i: int) -> Real:
    values, image_step, prior_step, column_step = job.scores
    by_prior = (column_step == 1) & (prior_step == job.classes)
    if not (by_prior | ((prior_step == 1) & (column_step == priors))):
        prior, label = _cell(job, priors, i)
        i = prior * prior_step + label * column_step
    return values[image * image_step + i]


@kernel()
def _count_scores(job: DetectArgs, candidates: Candidates, histograms: Array) -> None:
    counts, priors = block_memory(_BINS, 1, np.int32), candidates.priors
    for task in each_block(len(histograms) * candidates.slices):
        image, part = split(task, candidates.slices)
        for i in each_in_block(_BINS):
            counts[i] = 0
        barrier()
        last = min((part + 1) * _SLICE, priors * job.classes)
        for i in steps(part * _SLICE + thread(), last, block_size()):
            score = _score(job, priors, image, i)
            if score >= job.least_score and _cell(job, priors, i)[1] != job.background:
                atomic_add(counts, _bin(candidates, score), 1)
        barrier()
        for i in each_in_block(_BINS):
            if counts[i]:
                atomic_add(histograms, image * _BINS + i, counts[i])


@kernel()
def _choose_cuts(classes: int, candidates: Candidates, histograms: Array) -> None:
    run, wanted = quotient(_BINS + block_size() - 1, block_size()), _SURPLUS * candidates.most
    for image in each_block(len(histograms)):
        first, last, own = thread() * run, min((thread() + 1) * run, _BINS), 0
        for i in steps(first, last, 1):
            own += histograms[image, i]
        below, total = block_scan(own)
        for i in steps(first, last, 1):  # Just one bin holds the `wanted`-th best.
            if below <= total - wanted < below + histograms[image, i]:
                candidates.cuts[image] = i if below else 0
            below += histograms[image, i]
        if thread() == 0:
            candidates.kept[image] = 0
            if total < wanted:
                candidates.cuts[image] = 0
        for label in each_in_block(classes):
            candidates.counts[image * classes + label] = 0


@kernel()
def _collect(job: DetectArgs, candidates: Candidates, is_second: bool) -> None:
    priors = candidates.priors
    for task in each_block(len(candidates.cuts) * candidates.slices):
        image, part = split(task, candidates.slices)
        last = min((part + 1) * _SLICE, priors * job.classes)
        if not wants_pass(candidates, image, is_second):
            continue
        for i in steps(part * _SLICE + thread(), last, block_size()):
            score = _score(job, priors, image, i)
            if score >= job.least_score and is_in_pass(candidates, image, score, is_second):
                prior, label = _cell(job, priors, i)
                if label != job.background:
                    slot = atomic_add(candidates.counts, image * job.classes + label, 1)
                    if slot < candidates.capacity:
                        candidates.lists[image * job.classes + label, slot] = prior

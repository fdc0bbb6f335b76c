"""Each prior's best score. A warp takes neighbouring priors, and reads along the shorter step."""

import numpy as np

from ..._core.arithmetic import greater
from ..._core.elementary import INFINITY
from ..._core.postprocess.records import (
    OBJECTNESS,
    SCORES,
    BestScores,
    Field,
    PostprocessArgs,
    field,
    level_of,
    value_in,
)
from ..._core.postprocess.scores import (
    NO_SCORE,
    add_weight,
    best_class,
    least_gap,
    least_raw,
    objectness_in,
    score_from,
    softmax_columns,
    softmax_share,
    softmax_weight,
)
from ..._core.types import FLOAT32, Real
from ..runtime.blocks import each_warp, lane, split, warp_best, warp_sum
from ..runtime.language import (
    THREADS,
    WARP,
    ballot,
    device,
    int32,
    kernel,
    lowest_bit,
    quotient,
    shuffle,
    steps,
)
from ..runtime.launcher import Launcher, blocks_for

_FEW_CLASSES = 8  # They share a sector of memory, so one thread may as well read them.


def find_best_scores(launcher: Launcher, job: PostprocessArgs) -> BestScores:
    shape = (job.images * job.head.priors,)
    best_scores = BestScores(*[launcher.scratch(shape, FLOAT32) for _ in BestScores._fields])
    tasks = job.images * blocks_for(job.head.priors, WARP)
    scan = _find_softmax_scores if job.selection.softmax else _find_best_scores
    launcher.launch(scan, blocks_for(tasks, THREADS // WARP), job, best_scores)
    return best_scores


@device
def _total_weight(
    job: PostprocessArgs, image: int, prior: int, peak: Real, skipped: int, step: int
) -> int:
    """Of every `step`-th column of a prior's softmax."""
    ref, (start, stop), total = field(job, level_of(job, prior), SCORES), softmax_columns(job), 0
    for column in steps(start + skipped, stop, step):
        total = add_weight(total, softmax_weight(value_in(ref, image, prior, column) - peak))
    return total


@device
def _softmax_score(
    job: PostprocessArgs, ref: Field, image: int, prior: int, raw: Real, by_warp: bool
) -> Real:
    """Of the prior's best class, whose output is `raw`. The whole warp must call it."""
    peak = greater(value_in(ref, image, prior, job.head.background), raw)
    is_open, total = raw > -INFINITY and raw - peak >= least_gap(job.selection.least_score), 0
    if is_open and not by_warp:
        total = _total_weight(job, image, prior, peak, 0, 1)
    waiting = ballot(is_open and by_warp)
    while waiting:
        owner = lowest_bit(waiting)
        waiting &= waiting - 1
        other, its_peak = shuffle(int32(prior), owner), shuffle(peak, owner)
        shared = warp_sum(_total_weight(job, image, other, its_peak, lane(), WARP))
        total = shared if lane() == owner else total
    return softmax_share(raw - peak, np.float32(total))


@device
def _scan(job: PostprocessArgs, out: BestScores, softmax: bool) -> None:
    priors, classes = job.head.priors, job.head.classes
    floor = least_raw(job.selection, job.selection.least_score)
    tiles = quotient(priors + WARP - 1, WARP)
    for task in each_warp(job.images * tiles):
        image, tile = split(task, tiles)
        is_inside = tile * WARP + lane() < priors
        prior = tile * WARP + lane() if is_inside else 0
        level = level_of(job, prior)
        scores = field(job, level, SCORES)
        objectness = objectness_in(job, field(job, level, OBJECTNESS), image, prior)
        is_open = is_inside and objectness >= floor
        by_warp = classes > _FEW_CLASSES and abs(scores.column_step) < abs(scores.row_step)
        raw, column = -INFINITY, 0
        if is_open and not by_warp:
            raw, column = best_class(scores, image, prior, 0, classes, 1)
        waiting = ballot(is_open and by_warp)
        is_one_level = not ballot(level != shuffle(int32(level), 0))
        while waiting:
            owner = lowest_bit(waiting)
            waiting &= waiting - 1
            other = tile * WARP + owner
            ref = scores if is_one_level else field(job, level_of(job, other), SCORES)
            maximum, best = best_class(ref, image, other, lane(), classes, WARP)
            if not ballot(maximum >= floor):
                continue
            maximum, best = warp_best(maximum, best, False)
            if lane() == owner:
                raw, column = maximum, best
        score = score_from(job, raw, objectness) if raw >= floor else NO_SCORE
        if softmax:
            score = _softmax_score(job, scores, image, prior, raw, by_warp)
        if is_inside:
            at = image * priors + prior
            out.scores[at] = score
            if score != NO_SCORE:
                out.classes[at], out.raws[at] = np.float32(column), raw


@kernel(resident=4)
def _find_best_scores(job: PostprocessArgs, out: BestScores) -> None:
    _scan(job, out, False)


@kernel()
def _find_softmax_scores(job: PostprocessArgs, out: BestScores) -> None:
    """Apart, since its registers would let fewer blocks of the other wait for memory at once."""
    _scan(job, out, True)

"""Each prior's best score. A warp takes neighbouring priors, and reads along the shorter step."""

from ..._core.math.elementary import INFINITY
from ..._core.postprocess.records import (
    OBJECTNESS,
    SCORES,
    BestScores,
    PostprocessArgs,
    field,
    level_of,
)
from ..._core.postprocess.scores import (
    NO_SCORE,
    best_class,
    least_raw,
    objectness_in,
    score_from,
    softmax_best,
)
from ..._core.types import INT32
from ..runtime.blocks import each_in_grid, each_warp, lane, split, warp_best
from ..runtime.language import THREADS, WARP, ballot, kernel, lowest_bit, quotient
from ..runtime.launcher import Launcher, blocks_for

_FEW_CLASSES = 8  # They share a sector of memory, so one thread may as well read them.


def find_best_scores(launcher: Launcher, job: PostprocessArgs) -> BestScores:
    shape = (job.images * job.head.priors,)
    best_scores = BestScores(
        launcher.scratch(shape, job.priors.dtype), launcher.scratch(shape, INT32)
    )
    tasks = job.images * blocks_for(job.head.priors, WARP)
    scan = _find_softmax_scores if job.selection.softmax_columns else _find_best_scores
    launcher.launch(scan, blocks_for(tasks, THREADS // WARP), job, best_scores)
    return best_scores


@kernel()
def _find_best_scores(job: PostprocessArgs, out: BestScores) -> None:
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
        while waiting:
            owner = lowest_bit(waiting)
            waiting &= waiting - 1
            other = tile * WARP + owner
            ref = field(job, level_of(job, other), SCORES)
            maximum, best = best_class(ref, image, other, lane(), classes, WARP)
            maximum, best = warp_best(maximum, best, False)
            if lane() == owner:
                raw, column = maximum, best
        if is_inside:
            score = score_from(job, raw, objectness) if raw >= floor else NO_SCORE
            out.scores[image * priors + prior], out.classes[image * priors + prior] = score, column


@kernel()
def _find_softmax_scores(job: PostprocessArgs, out: BestScores) -> None:
    """One thread sums a prior's exponentials, so that they round as on the CPU."""
    for i in each_in_grid(job.images * job.head.priors):
        image, prior = split(i, job.head.priors)
        scores = field(job, level_of(job, prior), SCORES)
        out.scores[i], out.classes[i] = softmax_best(job, scores, image, prior)

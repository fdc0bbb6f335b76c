"""Gives each box its own best prior: a block of threads searches the tile index for one box.

An *entry* is one lane of one block of the index: a prior, or the summary of a tile or of a twig,
whose children are tiles.
"""

from typing import NamedTuple

import numpy as np

from .._core.anchor import BIPARTITE, PriorIndex, Rule
from .._core.arithmetic import ZERO, greater
from .._core.batch import GroundTruth
from .._core.boxes import NO_OFFSET, area, box_at, iou, iou_bound
from .._core.select import wins
from .._core.types import (
    AREA,
    FIELDS,
    HEIGHT,
    INT32,
    LANES,
    NONE,
    WIDTH,
    X1,
    X2,
    Y1,
    Y2,
    Array,
    Box,
    DType,
    NumPyArray,
    Real,
)
from .runtime.blocks import block_best, each_block, each_in_block, each_in_warp, lane, warp_best
from .runtime.driver import empty_view
from .runtime.language import (
    WARP,
    atomic_add,
    atomic_max,
    barrier,
    block,
    block_memory,
    block_size,
    device,
    int64,
    kernel,
    load_four,
    steps,
    thread,
)
from .runtime.launcher import Launcher, Layouts

_THREADS = 128
_LANE_BITS = LANES.bit_length() - 1
_TWIGS = 1024  # that are bounded at a time
_OPENED = 64  # twigs whose tiles are bounded at a time
_TILES = _OPENED * LANES
_HOLDERS = 1 << 23  # entries of all the tables of images that settle their conflicts at once
_NO_TABLE = empty_view(INT32)


class BestPriors(NamedTuple):
    """For each box, the prior that it is given (or NONE) and their IoU (or 0)."""

    prior: Array
    iou: Array


class _Holders(NamedTuple):
    """table[first + prior] is the box that holds a prior. With an empty table none is held."""

    table: Array
    first: int
    found: BestPriors


def _layouts(boxes: int, dtype: DType) -> Layouts:
    return ((boxes,), INT32), ((boxes,), dtype)


def best_priors(launcher: Launcher, priors: PriorIndex, rule: Rule, gt: GroundTruth) -> BestPriors:
    boxes, count = len(gt.labels), len(priors.boxes)
    found = launcher.scratch_record(BestPriors, _layouts, boxes, priors.boxes.dtype)
    launcher.launch(_best_priors, boxes, priors, rule, gt, _Holders(_NO_TABLE, 0, found))
    if rule.rescue == BIPARTITE and boxes > 1:
        images = min(len(gt.starts), max(1, _HOLDERS // count))
        tables, waiting = (
            launcher.scratch((images * count,), INT32),
            launcher.scratch((boxes,), INT32),
        )
        launcher.launch(_settle, images, priors, rule, gt, found, tables, waiting)
    return found


@device
def _field(priors: PriorIndex, entry: int, field: int) -> Real:
    return priors.blocks[
        (entry >> _LANE_BITS) * FIELDS * LANES + (entry & (LANES - 1)) + field * LANES
    ]


@device
def _corners(priors: PriorIndex, entry: int) -> Box:
    return (
        _field(priors, entry, X1),
        _field(priors, entry, Y1),
        _field(priors, entry, X2),
        _field(priors, entry, Y2),
    )


@device
def _bound(priors: PriorIndex, entry: int, box: Box) -> Real:
    widest, tallest = _field(priors, entry, WIDTH), _field(priors, entry, HEIGHT)
    hull, least_area = _corners(priors, entry), _field(priors, entry, AREA)
    return iou_bound(box, area(box, NO_OFFSET), hull, widest, tallest, least_area)


@device
def _can_take(holders: _Holders, row: int, prior: int, score: Real) -> bool:
    holder = holders.table[holders.first + prior] if len(holders.table) else NONE
    return bool(holder == NONE or wins(score, row, holders.found.iou[holder], holder, False))


@device
def _better(
    priors: PriorIndex,
    rule: Rule,
    box: Box,
    row: int,
    holders: _Holders,
    entry: int,
    best: tuple[Real, int],
) -> tuple[Real, int]:
    """The entry's IoU and prior, if they beat `best` and the box can take that prior."""
    score = iou(box, area(box, NO_OFFSET), _corners(priors, entry), _field(priors, entry, AREA))
    if score >= greater(best[0], rule.least):
        prior = int64(priors.children[entry])
        if wins(score, prior, best[0], best[1], rule.last_wins) and _can_take(
            holders, row, prior, score
        ):
            return score, prior
    return best


@device
def _highest_child(priors: PriorIndex, box: Box, first: int, last: int, step: int) -> int:
    """The child of the highest bound that the warp's threads meet, or NONE."""
    best, child = ZERO, NONE
    for entry in steps(first, last, step):
        bound = _bound(priors, entry, box)
        if bound > best:
            best, child = bound, priors.children[entry]
    return warp_best(best, child, False)[1]


@device
def _probe(
    priors: PriorIndex, rule: Rule, box: Box, row: int, holders: _Holders
) -> tuple[Real, int]:
    """A good first candidate: each warp follows its highest bounds down to one tile."""
    first, last = priors.levels[2] * LANES, priors.levels[3] * LANES
    score, prior = ZERO, NONE
    twig = _highest_child(priors, box, first + thread(), last, block_size())
    if twig != NONE:
        tile = _highest_child(priors, box, twig * LANES + lane(), (twig + 1) * LANES, WARP)
        for i in each_in_warp(LANES if tile != NONE else 0):
            score, prior = _better(
                priors, rule, box, row, holders, tile * LANES + i, (score, prior)
            )
    return block_best(score, prior, rule.last_wins, priors.blocks)


@device
def _search(
    priors: PriorIndex, rule: Rule, box: Box, row: int, holders: _Holders
) -> tuple[Real, int]:
    """The best prior that the box can take, and their IoU. A whole block calls it.

    The entries that can match the probe's IoU are queued level by level, so that the threads
    share them evenly.
    """
    twigs, tiles = block_memory(_TWIGS, 1, np.int32), block_memory(_TILES, 1, np.int32)
    queued = block_memory(2, 1, np.int32)
    if thread() == 0:
        queued[0] = queued[1] = 0
    best = _probe(priors, rule, box, row, holders)
    floor, last = greater(best[0], rule.least), priors.levels[3] * LANES
    twigs_before = tiles_before = 0
    for start in steps(priors.levels[2] * LANES, last, _TWIGS):
        for entry in steps(start + thread(), min(start + _TWIGS, last), block_size()):
            if _bound(priors, entry, box) >= floor:
                twigs[atomic_add(queued, 0, 1) - twigs_before] = priors.children[entry]
        barrier()
        twig_lanes, twigs_before = (queued[0] - twigs_before) * LANES, queued[0]
        for opened in steps(0, max(twig_lanes, 1), _TILES):
            for i in steps(opened + thread(), min(opened + _TILES, twig_lanes), block_size()):
                entry = twigs[i >> _LANE_BITS] * LANES + (i & (LANES - 1))
                if _bound(priors, entry, box) >= greater(best[0], floor):
                    tiles[atomic_add(queued, 1, 1) - tiles_before] = priors.children[entry]
            barrier()
            tile_lanes, tiles_before = (queued[1] - tiles_before) * LANES, queued[1]
            for i in each_in_block(tile_lanes):
                entry = tiles[i >> _LANE_BITS] * LANES + (i & (LANES - 1))
                best = _better(priors, rule, box, row, holders, entry, best)
            barrier()
    return block_best(best[0], best[1], rule.last_wins, priors.blocks)


@kernel(_THREADS)
def _best_priors(priors: PriorIndex, rule: Rule, gt: GroundTruth, holders: _Holders) -> None:
    for row in each_block(len(gt.labels)):
        score, prior = ZERO, NONE
        if gt.images[row] != NONE:
            score, prior = _search(priors, rule, load_four(gt.boxes, row), row, holders)
        if thread() == 0:
            holders.found.prior[row], holders.found.iou[row] = prior, score


@device
def _propose(priors: PriorIndex, rule: Rule, gt: GroundTruth, holders: _Holders, row: int) -> None:
    """The box takes the best prior that it can, and one that it ousts looks again."""
    found = holders.found
    while row != NONE:
        score, prior = found.iou[row], found.prior[row]
        if not _can_take(holders, row, prior, score):
            score, prior = _search(priors, rule, load_four(gt.boxes, row), row, holders)
        ousted = holders.table[holders.first + prior] if prior != NONE else NONE
        barrier()
        if thread() == 0:
            found.prior[row], found.iou[row] = prior, score
            if prior != NONE:
                holders.table[holders.first + prior] = row
        barrier()
        row = ousted


@kernel(_THREADS)
def _settle(
    priors: PriorIndex,
    rule: Rule,
    gt: GroundTruth,
    found: BestPriors,
    tables: Array,
    waiting: Array,
) -> None:
    """Gale and Shapley's deferred acceptance, whose result does not depend on the order of turns.

    So all boxes claim their best prior in parallel. Only where two want the same one do they take
    turns: the higher IoU wins, and the other searches again.
    """
    holders = _Holders(tables, block() * len(priors.boxes), found)
    count = block_memory(1, 1, np.int32)
    for image in each_block(len(gt.starts)):
        first, last = gt.starts[image], gt.stops[image]
        for prior in each_in_block(len(priors.boxes)):
            tables[holders.first + prior] = NONE
        if thread() == 0:
            count[0] = 0
        barrier()
        for row in steps(first + thread(), last, block_size()):
            if found.prior[row] >= 0:
                earlier = atomic_max(tables, holders.first + found.prior[row], row)
                if earlier != NONE:
                    waiting[first + atomic_add(count, 0, 1)] = min(earlier, row)
        barrier()
        for i in steps(first, first + count[0], 1):
            _propose(priors, rule, gt, holders, int64(waiting[i]))
        barrier()


# Summaries of consecutive priors, which bound a box's IoU with any of them.
#
# The tile index reorders the priors. A writer's threads must take them in their own order, so that
# their stores are adjacent.

GROUP_BITS = 5


def run_summaries(boxes: NumPyArray, length: int) -> NumPyArray:
    """(runs, FIELDS), for each run of that many priors."""
    return _summaries(boxes, np.arange(0, len(boxes), length))


def split_summaries(boxes: NumPyArray) -> NumPyArray:
    """Two for each group, cut at its longest jump: a new row or level would stretch one far."""
    length = 1 << GROUP_BITS
    firsts = np.arange(0, len(boxes), length)
    x, y = (np.diff(boxes[:, axis] + boxes[:, axis + 2]) for axis in (0, 1))
    jumps = np.zeros(len(firsts) * length, boxes.dtype)
    jumps[1 : len(boxes)] = abs(x) + abs(y)
    jumps[firsts] = 0
    cuts = firsts + jumps.reshape(-1, length).argmax(axis=1)
    # Where a cut is at the first prior, reduceat takes that prior alone, which does no harm.
    return _summaries(boxes, np.column_stack([firsts, cuts]).ravel())


def _summaries(boxes: NumPyArray, starts: NumPyArray) -> NumPyArray:
    x1, y1, x2, y2 = boxes.T
    least, most = np.minimum.reduceat, np.maximum.reduceat
    fields = [least(x1, starts), least(y1, starts)]
    fields += [most(values, starts) for values in (x2, y2, x2 - x1, y2 - y1)]
    return np.column_stack([*fields, least((x2 - x1) * (y2 - y1), starts)])


@device
def bound_of(summaries: Array, run: int, box: Box) -> Real:
    widest, tallest = summaries[run, WIDTH], summaries[run, HEIGHT]
    hull, least_area = box_at(summaries, run), summaries[run, AREA]
    return iou_bound(box, area(box, NO_OFFSET), hull, widest, tallest, least_area)

"""Gives each box its own best prior: a block of threads searches the tile index for one box.

The device functions stay in the kernels' file because the simulator swaps the name `cuda`
file by file, and its threads race when a call crosses files.
"""

from typing import NamedTuple

import numpy as np

from .._core.arithmetic import ZERO, greater
from .._core.geometry import NO_OFFSET, area, box_at, iou, iou_bound
from .._core.matching import is_usable, wins
from .._core.records import (
    AREA,
    BIPARTITE,
    HEIGHT,
    LANES,
    NONE,
    WIDTH,
    X1,
    X2,
    Y1,
    Y2,
    Array,
    Batch,
    Box,
    Priors,
    Real,
    Rule,
)
from ._launch import launch, scratch
from ._runtime import cuda, memory

_THREADS = 64
# Images that settle their conflicts at once, each with a table of the priors' holders.
_SETTLING = 32


class BestPriors(NamedTuple):
    """For each box, the prior that it is given (or NONE) and their IoU (or 0)."""

    prior: Array
    iou: Array


def best_priors(priors: Priors, rule: Rule, batch: Batch) -> BestPriors:
    boxes = len(batch.boxes)
    found = BestPriors(scratch((boxes,), np.int32), scratch((boxes,), priors.boxes.dtype))
    launch(_best_priors, boxes, priors, rule, batch, found, threads=_THREADS)
    if rule.rescue == BIPARTITE and boxes > 1:
        holders = scratch((min(len(batch.offsets) - 1, _SETTLING), len(priors.boxes)), np.int32)
        launch(_settle, len(holders), priors, rule, batch, found, holders, threads=_THREADS)
    return found


@cuda.jit(device=True)
def _corners(blocks: Array, block: int, lane: int) -> Box:
    return (
        blocks[block, X1, lane],
        blocks[block, Y1, lane],
        blocks[block, X2, lane],
        blocks[block, Y2, lane],
    )


@cuda.jit(device=True)
def _bound(blocks: Array, block: int, lane: int, box: Box) -> Real:
    widest, tallest = blocks[block, WIDTH, lane], blocks[block, HEIGHT, lane]
    hull, least_area = _corners(blocks, block, lane), blocks[block, AREA, lane]
    return iou_bound(box, area(box, NO_OFFSET), hull, widest, tallest, least_area)


@cuda.jit(device=True)
def _can_take(holders: Array, found: BestPriors, row: int, prior: int, score: Real) -> bool:
    if len(holders) == 0 or holders[prior] == NONE:
        return True
    return bool(wins(score, row, found.iou[holders[prior]], holders[prior], False))


@cuda.jit(device=True)
def _best_of_tile(
    priors: Priors, rule: Rule, box: Box, row: int, tile: int, holders: Array, found: BestPriors
) -> tuple[int, Real]:
    best_prior, best_iou = NONE, ZERO
    for lane in range(LANES):
        corners, prior_area = _corners(priors.blocks, tile, lane), priors.blocks[tile, AREA, lane]
        score, prior = (
            iou(box, area(box, NO_OFFSET), corners, prior_area),
            priors.children[tile, lane],
        )
        better = score >= rule.least and wins(score, prior, best_iou, best_prior, rule.last_wins)
        if better and _can_take(holders, found, row, prior, score):
            best_prior, best_iou = prior, score
    return best_prior, best_iou


@cuda.jit(device=True)
def _best_of_block(priors: Priors, rule: Rule, prior: int, score: Real) -> tuple[int, Real]:
    """The best of all threads' candidates, returned to each of them."""
    candidates = memory.shared.array(_THREADS, np.int32)
    scores = memory.shared.array(_THREADS, priors.boxes.dtype)
    candidates[cuda.threadIdx.x], scores[cuda.threadIdx.x] = prior, score
    cuda.syncthreads()
    for thread in range(cuda.blockDim.x):
        if wins(scores[thread], candidates[thread], score, prior, rule.last_wins):
            prior, score = candidates[thread], scores[thread]
    cuda.syncthreads()
    return prior, score


@cuda.jit(device=True)
def _probe(priors: Priors, box: Box) -> int:
    """The tile that the highest bounds among this thread's twigs lead to, or NONE."""
    blocks, children, levels = priors.blocks, priors.children, priors.levels
    best, twig, tile = ZERO, NONE, NONE
    for entry in range(levels[2] * LANES + cuda.threadIdx.x, levels[3] * LANES, cuda.blockDim.x):
        bound = _bound(blocks, entry // LANES, entry % LANES, box)
        if bound > best:
            best, twig = bound, children[entry // LANES, entry % LANES]
    if twig != NONE:
        best = ZERO
        for lane in range(LANES):
            bound = _bound(blocks, twig, lane, box)
            if bound > best:
                best, tile = bound, children[twig, lane]
    return tile


@cuda.jit(device=True)
def _search(
    priors: Priors, rule: Rule, box: Box, row: int, holders: Array, found: BestPriors
) -> tuple[int, Real]:
    """The best prior that the box can take. Every thread of the block must call it."""
    blocks, children, levels = priors.blocks, priors.children, priors.levels
    best_prior, best_iou = NONE, ZERO
    tile = _probe(priors, box)
    if tile != NONE:
        best_prior, best_iou = _best_of_tile(priors, rule, box, row, tile, holders, found)
    best_prior, best_iou = _best_of_block(priors, rule, best_prior, best_iou)
    for entry in range(levels[2] * LANES + cuda.threadIdx.x, levels[3] * LANES, cuda.blockDim.x):
        if _bound(blocks, entry // LANES, entry % LANES, box) >= greater(best_iou, rule.least):
            twig = children[entry // LANES, entry % LANES]
            for lane in range(LANES):
                if _bound(blocks, twig, lane, box) >= greater(best_iou, rule.least):
                    tile = children[twig, lane]
                    prior, score = _best_of_tile(priors, rule, box, row, tile, holders, found)
                    if wins(score, prior, best_iou, best_prior, rule.last_wins):
                        best_prior, best_iou = prior, score
    best_prior, best_iou = _best_of_block(priors, rule, best_prior, best_iou)
    return best_prior, best_iou


@cuda.jit
def _best_priors(priors: Priors, rule: Rule, batch: Batch, found: BestPriors) -> None:
    for row in range(cuda.blockIdx.x, len(batch.boxes), cuda.gridDim.x):
        box = box_at(batch.boxes, row)
        prior, score = NONE, ZERO
        if is_usable(box, batch.labels[row], rule):
            prior, score = _search(priors, rule, box, row, found.prior[:0], found)
        if cuda.threadIdx.x == 0:
            found.prior[row], found.iou[row] = prior, score


@cuda.jit
def _settle(priors: Priors, rule: Rule, batch: Batch, found: BestPriors, tables: Array) -> None:
    """Deferred acceptance, as in cpu/rules.py. All threads of a block take the same branches."""
    blocks = min(cuda.gridDim.x, len(tables))
    if cuda.blockIdx.x >= blocks:
        return
    holders = tables[cuda.blockIdx.x]
    for image in range(cuda.blockIdx.x, len(batch.offsets) - 1, blocks):
        for prior in range(cuda.threadIdx.x, len(holders), cuda.blockDim.x):
            holders[prior] = NONE
        cuda.syncthreads()
        for first in range(batch.offsets[image], batch.offsets[image + 1]):
            row = first if found.prior[first] != NONE else NONE
            while row != NONE:
                prior, score = found.prior[row], found.iou[row]
                if not _can_take(holders, found, row, prior, score):
                    box = box_at(batch.boxes, row)
                    prior, score = _search(priors, rule, box, row, holders, found)
                ousted = holders[prior] if prior != NONE else NONE
                cuda.syncthreads()
                if cuda.threadIdx.x == 0:
                    found.prior[row], found.iou[row] = prior, score
                    if prior != NONE:
                        holders[prior] = row
                cuda.syncthreads()
                row = ousted

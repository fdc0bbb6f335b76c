"""Non-maximum suppression: sort the boxes, then settle them a chunk at a time.

For a chunk, the whole card first tests each box against the boxes kept so far and against the
better ones of the chunk, which gives a bit for each pair. One block then reads those bits.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from .._core.arithmetic import ZERO
from .._core.boxes import NO_OFFSET, area, box_at, has_nan, iou, overlap_and_union, put_four
from .._core.overlaps import (
    SHAPE_FIELDS,
    Metric,
    SuppressArgs,
    hull_of,
    hulls_touch,
    reaches,
    row_shape,
)
from .._core.suppression import GONE, Decay, decayed, first_score
from .._core.types import INT32, INT64, NONE, Array, Real
from .runtime.blocks import block_best, block_scan, each_block, each_in_block, each_in_grid, split
from .runtime.driver import View
from .runtime.language import (
    Kernel,
    any_in_block,
    atomic_max,
    atomic_xor,
    barrier,
    block_memory,
    block_size,
    device,
    kernel,
    load_four,
    quotient,
    steps,
    store_four,
    thread,
)
from .runtime.launcher import Launcher, blocks_for
from .select import ranked_rows

_CHUNK = 4096  # boxes; their bits take 2 MB
_GROUP = 1024  # boxes of a chunk that are settled together
_TILE = 128  # a block tests this many boxes against as many
_WORD, _WORD_BITS = 32, 5
_CHUNK_WORDS = _CHUNK // _WORD
_MOST_BLOCKS = 4096
_KEPT, _BEATEN = -1, -2


class _NmsArgs(NamedTuple):
    boxes: Array  # or a table of shapes, as a matrix
    scores: Array
    classes: Array
    floor: Real
    most: int
    ranked: Array  # rows, best first
    beaten: Array  # in that order: whether a box kept in an earlier chunk suppresses it
    rivals: Array  # [word, box of the chunk]: the better boxes of the chunk that would suppress it
    kept: Array
    total: Array  # how many are kept so far


class _Tile(NamedTuple):
    corners: Array
    areas: Array
    classes: Array
    rows: Array


def nms_greedy(
    launcher: Launcher, boxes: Array, scores: Array, classes: Array, floor: Real, most: int
) -> View:
    """The best `most` kept rows. An IoU of `floor` or more suppresses. `classes` may be empty."""
    return _run(launcher, boxes, scores, classes, floor, most, _find_rivals)


def nms_by_metric(launcher: Launcher, job: SuppressArgs) -> View:
    shapes = cast(View, job.shapes).prefix(len(job.scores), SHAPE_FIELDS)
    given = job.scores, job.classes, job.floor, job.most
    return _run(launcher, shapes, *given, _find_rivals_by_metric, job.metric)


def _run(
    launcher: Launcher,
    boxes: Array,
    scores: Array,
    classes: Array,
    floor: Real,
    most: int,
    find_rivals: Kernel,
    *metric: Metric,
) -> View:
    count, size = len(boxes), min(len(boxes), _CHUNK)
    ranked, beaten = ranked_rows(launcher, scores), launcher.zeros((count,), INT32)
    rivals = launcher.scratch((blocks_for(size, _WORD), size), np.dtype(np.uint32))
    kept, total = launcher.scratch((count,), INT64), launcher.zeros((1,), INT32)
    job = _NmsArgs(boxes, scores, classes, floor, most, ranked, beaten, rivals, kept, total)
    for first in range(0, count, _CHUNK):
        size = min(_CHUNK, count - first)
        tasks = blocks_for(size, _TILE) * blocks_for(first + size, _TILE)
        launcher.launch(find_rivals, min(tasks, _MOST_BLOCKS), job, first, size, *metric)
        launcher.launch(_settle, 1, job, first, size)
    return kept.prefix(min(int(launcher.download(total)[0]), most) if count else 0)


@device
def _suppressors(job: _NmsArgs, metric: Any, row: int, tile: _Tile, first: int, count: int) -> int:
    """A bit for each of `count` staged boxes that would suppress the row.

    Without a metric it is the IoU. The compiler drops the branch that a kernel does not take.
    """
    box, label = box_at(job.boxes, row), job.classes[row] if len(job.classes) else 0
    box_area, bits = area(box, NO_OFFSET), 0
    for i in steps(first, first + count, 1):
        other = load_four(tile.corners, i)
        if metric is None:
            overlap, union = overlap_and_union(other, tile.areas[i], box, box_area, NO_OFFSET)
            if overlap > ZERO and tile.classes[i] == label and overlap / union >= job.floor:
                bits |= 1 << (i - first)
        elif hulls_touch(other, box) and tile.classes[i] == label:
            kept, own = row_shape(job.boxes, tile.rows[i]), row_shape(job.boxes, row)
            if reaches(metric, kept, own, job.floor):
                bits |= 1 << (i - first)
    return bits


@kernel(_TILE)
def _find_rivals(job: _NmsArgs, first: int, size: int) -> None:
    _test_chunk(job, None, first, size)


@kernel(_TILE)
def _find_rivals_by_metric(job: _NmsArgs, first: int, size: int, metric: Metric) -> None:
    _test_chunk(job, metric, first, size)


@device
def _test_chunk(job: _NmsArgs, metric: Any, first: int, size: int) -> None:
    tile = _Tile(
        block_memory(_TILE, 4, job.boxes),
        block_memory(_TILE, 1, job.boxes),
        block_memory(_TILE, 1, np.int64),
        block_memory(_TILE, 1, np.int32),
    )
    kept, tiles = job.total[0], quotient(size + _TILE - 1, _TILE)
    tasks = tiles * (tiles + quotient(kept + _TILE - 1, _TILE)) if kept < job.most else 0
    for task in each_block(tasks):
        # The better boxes are a tile of the chunk, or past those, a tile of the kept ones.
        better, own = split(task, tiles)
        in_chunk = better < tiles
        if in_chunk and better > own:
            continue
        start = better * _TILE if in_chunk else (better - tiles) * _TILE
        staged = min(_TILE, (size if in_chunk else kept) - start)
        for i in each_in_block(staged):
            row = job.ranked[first + start + i] if in_chunk else job.kept[start + i]
            box = box_at(job.boxes, row)
            store_four(tile.corners, i, box)
            tile.areas[i], tile.rows[i] = area(box, NO_OFFSET), row
            tile.classes[i] = job.classes[row] if len(job.classes) else 0
        barrier()
        for slot in steps(own * _TILE + thread(), min((own + 1) * _TILE, size), block_size()):
            count = min(staged, slot - start) if in_chunk else staged
            for i in steps(0, count, _WORD):
                row = job.ranked[first + slot]
                bits = _suppressors(job, metric, row, tile, i, min(_WORD, count - i))
                if in_chunk:
                    job.rivals[(start + i) >> _WORD_BITS, slot] = bits
                elif bits:
                    atomic_max(job.beaten, first + slot, 1)
                    break
        barrier()


@device
def _flip(bits: Array, slot: int) -> None:
    atomic_xor(bits, slot >> _WORD_BITS, 1 << (slot & (_WORD - 1)))


@device
def _verdict(job: _NmsArgs, slot: int, word: int, kept: Array, undecided: Array) -> int:
    """_KEPT, _BEATEN, or the first word from `word` on with a rival that is still undecided."""
    for i in steps(word, (slot + _WORD - 1) >> _WORD_BITS, 1):
        rivals = job.rivals[i, slot]
        if rivals:
            if rivals & kept[i]:
                return _BEATEN
            if rivals & undecided[i]:
                return i
    return _KEPT


@device
def _settle_group(
    job: _NmsArgs, first: int, start: int, size: int, kept: Array, undecided: Array, state: Array
) -> None:
    """In each round, every box whose rivals are decided is decided too."""
    for i in each_in_block(size):
        row = job.ranked[first + start + i]
        is_void = has_nan(box_at(job.boxes, row)) or job.scores[row] != job.scores[row]
        state[i] = _BEATEN if is_void or job.beaten[first + start + i] else 0
        if state[i] == 0:
            _flip(undecided, start + i)
    is_open = True
    while any_in_block(is_open):
        for i in each_in_block(size):
            if state[i] >= 0:
                verdict = _verdict(job, start + i, state[i], kept, undecided)
                state[i] = verdict if verdict >= 0 else verdict - 2  # Not yet in the bits.
        barrier()
        is_open = False
        for i in each_in_block(size):
            is_open |= state[i] >= 0
            if state[i] < _BEATEN:
                state[i] += 2
                _flip(undecided, start + i)
                if state[i] == _KEPT:
                    _flip(kept, start + i)


@kernel(_GROUP)
def _settle(job: _NmsArgs, first: int, size: int) -> None:
    kept, undecided = (
        block_memory(_CHUNK_WORDS, 1, np.uint32),
        block_memory(_CHUNK_WORDS, 1, np.uint32),
    )
    state = block_memory(_GROUP, 1, np.int32)
    for word in each_in_block(_CHUNK_WORDS):
        kept[word] = undecided[word] = 0
    total = job.total[0]
    barrier()
    for start in steps(0, size if total < job.most else 0, _GROUP):
        members = min(_GROUP, size - start)
        _settle_group(job, first, start, members, kept, undecided, state)
        for base in steps(0, members, block_size()):
            i = base + thread()
            is_kept = i < members and state[i] == _KEPT
            before, added = block_scan(1 if is_kept else 0)
            if is_kept:
                job.kept[total + before] = job.ranked[first + start + i]
            total += added
    if thread() == 0:
        job.total[0] = total


# After NMS: which kept box took each of the others, and the hull of each such group.


def nms_merge(launcher: Launcher, job: SuppressArgs, kept: Array, hulls: Array) -> None:
    launcher.launch(_group, blocks_for(len(job.scores)), job, kept)
    launcher.launch(_grow, blocks_for(len(kept)), job.shapes, job.group, kept, hulls)


@kernel()
def _group(job: SuppressArgs, kept: Array) -> None:
    for row in each_in_grid(len(job.scores)):
        shape, job.group[row] = row_shape(job.shapes, row), NONE
        is_void = has_nan(shape.hull) or job.scores[row] != job.scores[row]
        for nth in steps(0, 0 if is_void else len(kept), 1):
            other = kept[nth]
            is_rival = not len(job.classes) or job.classes[other] == job.classes[row]
            if other == row or (
                is_rival and reaches(job.metric, row_shape(job.shapes, other), shape, job.floor)
            ):
                job.group[row] = nth
                break


@kernel()
def _grow(shapes: Array, group: Array, kept: Array, hulls: Array) -> None:
    for nth in each_in_grid(len(kept)):
        hull = row_shape(shapes, kept[nth]).hull
        for row in steps(0, len(group), 1):
            if group[row] == nth:
                hull = hull_of(hull, row_shape(shapes, row).hull)
        put_four(hulls, nth, hull)


# Soft-NMS in one block: each step lowers the scores and finds the next best in one pass.


def nms_soft(launcher: Launcher, decay: Decay) -> tuple[View, View]:
    """The rows that are taken, best first, and their scores at that time."""
    shape, dtype = decay.scores.shape, decay.scores.dtype
    taken, total = launcher.scratch(shape, INT64), launcher.scratch((1,), INT64)
    live, scores = launcher.scratch(shape, dtype), launcher.scratch(shape, dtype)
    launcher.launch(_soft_nms, 1, decay, live, taken, scores, total)
    count = int(launcher.download(total)[0])
    return taken.prefix(count), scores.prefix(count)


@kernel(1024)
def _soft_nms(decay: Decay, live: Array, taken: Array, scores: Array, total: Array) -> None:
    count, last = 0, NONE
    while True:
        top, best = GONE, NONE
        for row in each_in_block(len(live)):  # A row is always the same thread's.
            box = box_at(decay.boxes, row)
            score = first_score(decay, box, decay.scores[row]) if last == NONE else live[row]
            if row == last:
                score = GONE
            elif last != NONE and score >= decay.least_score:
                better = box_at(decay.boxes, last)
                overlap = iou(better, area(better, NO_OFFSET), box, area(box, NO_OFFSET))
                if overlap >= decay.least_iou and (
                    not len(decay.classes) or decay.classes[last] == decay.classes[row]
                ):
                    score = decayed(decay, score, overlap)
            live[row] = score
            if score > top:
                top, best = score, row
        top, last = block_best(top, best, False, live)
        if last == NONE:
            break
        if thread() == 0:
            taken[count], scores[count] = last, top
        count += 1
    if thread() == 0:
        total[0] = count

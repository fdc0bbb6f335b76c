"""The pairs above a threshold. They are counted and then written, so memory follows the result."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from ..._core.boxes.metrics import SHAPE_FIELDS, can_overlap, row_shape
from ..._core.boxes.records import PairRows, SearchArgs, candidates_of, may_pair, sort_pairs
from ..._core.types import INT64, Array, NumPyArray
from ..runtime.buffers import flat, new_buffer, part
from ..runtime.compile import helper
from ..runtime.launch import ParallelKernel, quick_types
from ..runtime.pool import Queue, ranges
from .runs import RUN, RUN_SIZE, listed_overlaps
from .search import STACK, HullIndex, hull_index, touching

_FEW = 8  # The count keeps the pairs of a box that has no more, to spare a second search.
_ROW_WORK, _SAMPLES = 200, 256


class Counted(NamedTuple):
    starts: NumPyArray  # of each searched box's pairs, then their total
    few: PairRows


class _Scratch(NamedTuple):
    stack: Array
    seconds: Array
    overlaps: Array
    run: Array


def pairs_index(job: SearchArgs) -> HullIndex:
    return hull_index(np.asarray(job.second), np.asarray(job.second_offsets))


def pairs_count(job: SearchArgs, index: HullIndex) -> tuple[int, Counted]:
    starts, dtype, size = np.zeros(job.rows + 1, INT64), job.first.dtype, job.rows * _FEW
    few = PairRows(starts, starts, np.empty(size, INT64), np.empty(size, dtype))
    _search(job, index, starts, few, few, False, work=job.rows * _ROW_WORK, types=_types(job))
    np.cumsum(starts, out=starts)
    return int(starts[-1]), Counted(starts, few)


def pairs_at_least(job: SearchArgs, index: HullIndex) -> int:
    """A low estimate: half of what a sample suggests, without its busiest eighth."""
    step = -(-job.rows // _SAMPLES)
    starts = pairs_count(job._replace(rows=job.rows // step, step=step), index)[1].starts
    return int(np.sort(np.diff(starts))[: -_SAMPLES // 8].sum()) * step // 2


def pairs_write(job: SearchArgs, index: HullIndex, counted: Counted, out: PairRows) -> None:
    work = _FEW * (job.rows + len(out.first))
    _search(job, index, *counted, out, True, work=work, types=_types(job))
    out.offsets[:] = counted.starts[np.asarray(job.first_offsets)]


def _types(job: SearchArgs) -> Hashable:
    return quick_types((job.first, job.first_classes, job.second_classes))


@helper
def _find(job: SearchArgs, index: HullIndex, row: int, scratch: _Scratch) -> int:
    """Leaves one box's pairs in the scratch, in no order."""
    shape, (stack, seconds, values, run) = row_shape(flat(job.first), row), scratch
    start, stop = candidates_of(job, row)
    found = touching(
        index, job, shape, start, stop if can_overlap(shape) else start, stack, seconds
    )
    listed = count = 0
    for i in range(found):
        seconds[listed] = second = flat(index.rows)[seconds[i]]
        listed += may_pair(job, row, second)
    for first in range(0, listed, RUN):
        rows, size = part(seconds, first), min(RUN, listed - first)
        listed_overlaps(job.metric, shape, flat(job.second), rows, size, run, part(values, first))
    for i in range(listed):
        seconds[count], values[count] = seconds[i], values[i]
        count += values[i] >= job.floor
    return count


@ParallelKernel
def _search(
    queue: Queue,
    job: SearchArgs,
    index: HullIndex,
    starts: Array,
    few: PairRows,
    out: PairRows,
    writes: bool,
) -> None:
    most = len(job.second) // SHAPE_FIELDS + RUN
    scratch = _Scratch(
        new_buffer(STACK, np.int64),
        new_buffer(most, np.int64),
        new_buffer(most, job.first),
        new_buffer(RUN_SIZE, job.first),
    )
    for start, stop in ranges(queue, job.rows):
        for nth in range(start, stop):
            at, seconds, values = nth * _FEW, scratch.seconds, scratch.overlaps
            count = flat(starts)[nth + 1] - flat(starts)[nth] if writes else 0
            if writes and count <= _FEW:
                seconds, values = part(few.second, at), part(few.overlap, at)
            else:
                count = _find(job, index, nth * job.step, scratch)
            if writes:
                sort_pairs(seconds, values, 0, count)
                at = flat(starts)[nth]
                for i in range(count):
                    flat(out.first)[at + i] = nth
            else:
                flat(starts)[nth + 1] = count
            for i in range(count if writes or count <= _FEW else 0):
                flat(out.second)[at + i], flat(out.overlap)[at + i] = seconds[i], values[i]

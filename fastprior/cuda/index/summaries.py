"""Summaries of consecutive priors, which bound a box's IoU with any of them.

The tile index reorders the priors. A writer's threads must take them in their own order, so that
their stores are adjacent.
"""

import numpy as np

from ..._core.boxes.geometry import NO_OFFSET, area, box_at, iou_bound
from ..._core.types import AREA, HEIGHT, WIDTH, Array, Box, NumPyArray, Real
from ..runtime.language import device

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

"""FCOS: a point near a box's centre takes the smallest such box that suits its level."""

from typing import NamedTuple

import numpy as np

from ..arithmetic import ONE, ZERO, greater, lesser, mul, shared
from ..batch import AssignArgs, GroundTruth, PointGrid, ThreadTile
from ..boxes import NO_OFFSET, area, four_at
from ..elementary import INFINITY, sqrt
from ..select import index_of, key_of, raise_to
from ..strided import box_in
from ..types import Array, Box, Float, Real
from .common import around, centre_of, level_at, level_of, margin, point_of, window, x_of, y_of

# The original ranks boxes by this minus their area, which rounds areas to multiples of 8.
_LARGE, _LEAST_RANK = np.float32(1e8), np.float32(1e-5)
_LOWER, _UPPER = np.float32(4), np.float32(8)  # a level's range, in sides of its priors
_THRICE = np.float32(3)


class FCOS(NamedTuple):
    radius: Float
    # Above 0, the call's priors are x, y, side and radius, each rounded by at most this share.
    rounding: Float


@shared
def claim_centre(
    job: AssignArgs, rule: FCOS, box: Box, slot: int, tile: ThreadTile, best: Array, base: int
) -> None:
    rank, (centre_x, centre_y) = _LARGE - area(box, NO_OFFSET), centre_of(box)
    if rank < _LEAST_RANK:
        return
    longest, levels = greater(box[2] - box[0], box[3] - box[1]), job.grid.levels
    for index in range(levels):
        level = level_at(job.grid, index)
        # The least and the greatest distance to the farthest side, in sides of a prior.
        lower, upper = _LOWER if index else ZERO, _UPPER if index + 1 < levels else INFINITY
        side, radius = level.side, mul(rule.radius, level.side)
        error = mul(greater(abs(centre_x), abs(centre_y)) + (radius + side), rule.rounding)
        if longest <= mul(side - error, lower) or longest > mul(mul(side + error, upper), _THRICE):
            continue  # No point inside can suit.
        # A cell wider on each side, since the test below rounds differently.
        reach = radius + mul(error, rule.radius + ONE)
        near = around(centre_x, centre_y, reach + level.step_x, reach + level.step_y)
        top, bottom, left, right = window(level, near, ZERO)
        row = top + tile.row
        while row < bottom:
            y, column = y_of(level, row), left + tile.column
            while column < right:
                x, point = x_of(level, column), level.first + row * level.columns + column
                if rule.rounding > ZERO:
                    x, y, side, radius = box_in(job.priors.ref, 0, point)
                farthest = greater(greater(x - box[0], y - box[1]), greater(box[2] - x, box[3] - y))
                central = greater(abs(x - centre_x), abs(y - centre_y)) < radius
                suits = (mul(side, lower) < farthest) & (farthest < mul(side, upper))
                if central & (margin(x, y, box) > ZERO) & suits:
                    raise_to(best, base + point, key_of(rank, slot))
                column += tile.columns
            row += tile.rows


@shared
def verdict(grid: PointGrid, gt: GroundTruth, point: int, key: int) -> tuple[int, Real]:
    """The slot and the centre-ness of a claimed point."""
    box = four_at(gt.boxes, index_of(key))
    x, y = point_of(level_of(grid, point), point)
    left, top, right, bottom = x - box[0], y - box[1], box[2] - x, box[3] - y
    across = lesser(left, right) / greater(left, right)
    return index_of(key), sqrt(mul(across, lesser(top, bottom) / greater(top, bottom)))

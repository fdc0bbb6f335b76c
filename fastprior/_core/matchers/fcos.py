"""FCOS: a point near a box's centre takes the smallest such box that suits its level."""

from typing import NamedTuple

import numpy as np

from ..arithmetic import ZERO, greater, lesser, mul, shared
from ..elementary import INFINITY, sqrt
from ..geometry import NO_OFFSET, area, four_at
from ..records import Array, Box, Real
from .lattice import (
    around,
    centre_of,
    level_at,
    level_of,
    margin,
    point_of,
    window,
    x_of,
    y_of,
)
from .ranking import index_of, key_of, raise_to
from .records import Lattice, Team, Truth

# The original ranks boxes by this minus their area, which rounds areas to multiples of 8.
_LARGE, _LEAST_RANK = np.float32(1e8), np.float32(1e-5)
_LOWER, _UPPER = np.float32(4), np.float32(8)  # a level's range, in sides of its priors
_THRICE = np.float32(3)


class FCOS(NamedTuple):
    radius: Real


@shared
def claim_centre(
    lattice: Lattice, rule: FCOS, box: Box, slot: int, team: Team, best: Array, base: int
) -> None:
    rank, (centre_x, centre_y) = _LARGE - area(box, NO_OFFSET), centre_of(box)
    if rank < _LEAST_RANK:
        return
    longest = greater(box[2] - box[0], box[3] - box[1])
    for index in range(lattice.levels):
        level = level_at(lattice, index)
        radius = mul(rule.radius, level.side)
        lower = mul(level.side, _LOWER) if index else ZERO
        upper = mul(level.side, _UPPER) if index + 1 < lattice.levels else INFINITY
        if longest <= lower or longest > mul(upper, _THRICE):  # No point inside can suit.
            continue
        # A cell wider on each side, since the test below rounds differently.
        near = around(centre_x, centre_y, radius + level.step_x, radius + level.step_y)
        top, bottom, left, right = window(level, near, ZERO)
        row = top + team.row
        while row < bottom:
            y, column = y_of(level, row), left + team.column
            while column < right:
                x = x_of(level, column)
                farthest = greater(greater(x - box[0], y - box[1]), greater(box[2] - x, box[3] - y))
                central = greater(abs(x - centre_x), abs(y - centre_y)) < radius
                if central & (margin(x, y, box) > ZERO) & (lower < farthest) & (farthest < upper):
                    point = level.first + row * level.columns + column
                    raise_to(best, base + point, key_of(rank, slot))
                column += team.columns
            row += team.rows


@shared
def verdict(lattice: Lattice, truth: Truth, point: int, key: int) -> tuple[int, Real]:
    """The slot and the centre-ness of a claimed point."""
    box = four_at(truth.boxes, index_of(key))
    x, y = point_of(level_of(lattice, point), point)
    left, top, right, bottom = x - box[0], y - box[1], box[2] - x, box[3] - y
    across = lesser(left, right) / greater(left, right)
    return index_of(key), sqrt(mul(across, lesser(top, bottom) / greater(top, bottom)))

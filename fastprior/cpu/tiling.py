"""Groups the boxes that several tiles have of one object."""

import numpy as np

from .._core.types import NONE, Int64s
from .runtime.buffers import flat, new_buffer
from .runtime.launch import Kernel


@Kernel
def link_groups(first: Int64s, second: Int64s, tiles: Int64s, count: int, group: Int64s) -> None:
    """Join the groups of each pair in turn, unless both have a box of one of the `count` tiles.

    `group` gets one of its group's rows for each box.
    """
    tile, leader = flat(tiles), flat(group)
    following = new_buffer(len(group), np.int64)  # A group is a list that starts at its leader.
    marks = new_buffer(count, np.int64)  # the last pair whose first group had a box in each tile
    for row in range(len(group)):
        leader[row], following[row] = row, NONE
    for each in range(count):
        marks[each] = NONE
    for pair in range(len(first)):
        a, b = leader[flat(first)[pair]], leader[flat(second)[pair]]
        if a == b:
            continue
        row = last = a
        while row != NONE:
            marks[tile[row]], last, row = pair, row, following[row]
        row = b
        while row != NONE and marks[tile[row]] != pair:
            row = following[row]
        if row == NONE:
            following[last] = row = b
            while row != NONE:
                leader[row], row = a, following[row]

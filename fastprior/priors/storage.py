"""A PriorSet as named arrays, which the priors file and the target file both hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._core.types import NumPyArray
from .levels import Grid

PRIORS_FILE_VERSION = 1


def level_arrays(levels: Sequence[Grid]) -> dict[str, NumPyArray]:
    return {
        "level_cells": np.array([level.cells for level in levels], np.int64).reshape(-1, 2),
        "level_steps": np.array([level.step for level in levels], float).reshape(-1, 2),
        "level_centres": np.array([level.offset for level in levels], float),
        "level_sides": np.vstack([np.empty((0, 2)), *(level.sides for level in levels)]),
    }


def levels_from(arrays: Mapping[str, NumPyArray], level_offsets: Sequence[int]) -> list[Grid]:
    cells, steps, centres, sides = (arrays[name] for name in level_arrays([]))
    if not len(cells):
        return []
    sizes = np.diff(level_offsets)
    shapes = cells.shape, steps.shape, centres.shape, sides.shape[1:]
    if shapes != ((len(sizes), 2), (len(sizes), 2), (len(sizes),), (2,)) or cells.min() < 1:
        raise ValueError(f"its levels do not describe the {len(sizes)} of level_offsets")
    per_cell, left_over = np.divmod(sizes, cells.prod(axis=1))
    if left_over.any() or per_cell.sum() != len(sides):
        raise ValueError("its levels do not add up to its priors")
    if not all(np.isfinite(part).all() for part in (steps, centres, sides)):
        raise ValueError("its levels are not finite")
    parts: Any = map(tuple, cells.tolist()), map(tuple, steps.tolist())
    return list(map(Grid, *parts, np.split(sides, np.cumsum(per_cell)[:-1]), centres.tolist()))

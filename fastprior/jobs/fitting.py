"""Priors that fit a data set."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import Numbers, Progress, Resize, Size
from ..cpu.fitting import grid_ious, try_shapes
from ..io.annotations import Annotations, resized
from ..priors.generators import centred_shapes, checked_strides
from ..priors.levels import Grid
from ..priors.prior_set import PriorSet

MOST_SHAPES = 128


def fit_priors(
    annotations: Annotations,
    *,
    image_size: Size,
    strides: Iterable[int],
    per_cell: int = 3,
    resize: Resize = "letterbox",
    seed: int = 0,
    progress: Progress | None = None,
    variances: Numbers = 1,
) -> PriorSet:
    """The shapes that give the boxes the highest mean best IoU, where both really lie.

    With fewer distinct shapes than priors the result repeats those shapes, and a warning says so.

    Args:
        annotations: From `read_annotations`.
        image_size: The network's input: (height, width) or one number.
        strides: One for each level. Its map is image_size / stride, rounded up.
        per_cell: Shapes of each level. There are at most 128 in all.
        resize: How an image is brought to the network's input. The priors remember it.
        seed: The same seed gives the same priors.
        progress: It is called with the steps done and the steps in all.
        variances: One or four values. The priors carry them to `Assigner` and to `detect`.

    Returns:
        Priors in pixels, centred in their cells. `levels[i].sides` has the widths and heights.

    >>> data = read_annotations("instances.json")
    >>> priors = fit_priors(data, image_size=320, strides=[16, 32], per_cell=1)
    >>> len(priors), priors.levels[0].sides.shape
    (500, (1, 2))
    """
    checks.instance("annotations", annotations, Annotations)
    steps, per_cell = checked_layout(strides, per_cell)
    variances = checks.four_variances(variances)
    seed = checks.integer("seed", seed)
    if seed < 0:
        raise ValueError(f"seed must not be negative; got {seed}")
    blank = centred_shapes(np.ones((len(steps), 1, 2)), steps, image_size=image_size)
    boxes = resized(annotations, blank, resize).boxes
    if not len(boxes):
        raise ValueError("the annotations have no usable box, so there is nothing to fit priors to")
    only = _few_shapes(boxes, len(steps) * per_cell)
    if only is not None:
        kinds = "one shape" if len(only) == 1 else f"{len(only)} distinct shapes"
        found = f"the boxes have only {kinds}" if len(boxes) > 1 else "there is only one box"
        warnings.warn(
            f"{found}, fewer than the {len(steps) * per_cell} priors asked for, so the priors "
            "repeat what there is; fewer to a cell would do",
            stacklevel=2,
        )
    shapes = search_shapes(boxes, blank.levels, per_cell, only, seed, progress or _unwatched)
    priors = centred_shapes(shapes.astype(float).round(1), steps, image_size=image_size)
    fitted = replace(priors, variances=variances, fitted_to=resize)
    fitted.__setstate__(priors.levels)
    return fitted


def checked_layout(strides: Iterable[int], per_cell: int) -> tuple[list[int], int]:
    steps = list(checked_strides(strides))
    per_cell = checks.integer("per_cell", per_cell)
    if not 1 <= len(steps) * per_cell <= MOST_SHAPES:
        raise ValueError(
            f"strides times per_cell must be from 1 to {MOST_SHAPES} shapes; "
            f"got {len(steps)} strides and per_cell={per_cell}"
        )
    return steps, per_cell


def _unwatched(done: int, total: int) -> None:
    pass


def _few_shapes(boxes: NumPyArray, wanted: int) -> NumPyArray | None:
    """The distinct shapes, if they are fewer than wanted. The first boxes usually settle it."""
    for part in (boxes[: 64 * wanted], boxes):
        # As one number each: finding unique rows would take seconds.
        pairs = np.unique(rounded(part[:, 2:] - part[:, :2]).view(np.int64))
        if len(pairs) >= wanted:
            return None
    return pairs.view(np.float32).reshape(-1, 2)


# Searches for the shapes, and their levels, that give boxes the highest mean best IoU in place.
#
# A descent improves one shape at a time against all the others. Between descents two shapes trade
# levels, or one is drawn afresh, and the change stays if the descent then ends higher.

# Boxes that the wide search and the last descent see.
_SAMPLE, _LAST_SAMPLE = 24_576, 65_536
_SLOT_DESCENTS = 540  # restarts times shapes, so that the time hardly grows with the shapes
_TRIALS = 12  # shapes tried for a slot at a time
_WIDE_STEPS = (0.4, 0.2, 0.15, 0.1, 0.05, 0.03)  # standard deviations of a log side
_LAST_STEPS = (0.1, 0.05, 0.03, 0.02, 0.01, 0.005)
_LEAST_SIDE = 0.1  # pixels; also what sides are rounded to


class _Sample(NamedTuple):
    sides: NumPyArray  # (2, N)
    gaps: NumPyArray  # (levels, 2, N)


def rounded(sides: NumPyArray) -> NumPyArray:
    rounded: NumPyArray = np.maximum(np.round(np.asarray(sides, float), 1), _LEAST_SIDE).astype(
        np.float32
    )
    return rounded


def search_shapes(
    boxes: NumPyArray,
    grids: Sequence[Grid],
    per_cell: int,
    only: NumPyArray | None,
    seed: int,
    progress: Callable[[int, int], None],
) -> NumPyArray:
    """(levels, per_cell, 2) widths and heights, from those in `only` if it is given."""
    random, slots = np.random.default_rng(seed), len(grids) * per_cell
    chosen = boxes[random.choice(len(boxes), min(len(boxes), _LAST_SAMPLE), replace=False)]
    search = _Search(_sample(chosen[:_SAMPLE], grids), per_cell, only, random)
    by_area = search.drawn(64 * slots)
    shapes = by_area[np.argsort(by_area.prod(axis=1), kind="stable")[32::64]]
    best, restarts = search.descend(shapes, _WIDE_STEPS * 2), max(4, _SLOT_DESCENTS // slots)
    for restart in range(restarts):
        progress(restart, restarts + 1)
        trial, (one, other) = shapes.copy(), random.integers(slots, size=2)
        if one // per_cell == other // per_cell:
            trial[one] = search.drawn(1)[0]
        else:
            trial[[one, other]] = trial[[other, one]]
        if (total := search.descend(trial, _WIDE_STEPS)) > best:
            best, shapes = total, trial
    _Search(_sample(chosen, grids), per_cell, only, random).descend(shapes, _LAST_STEPS)
    progress(restarts + 1, restarts + 1)
    levels = shapes.reshape(len(grids), per_cell, 2)
    return np.array([level[np.argsort(level.prod(axis=1), kind="stable")] for level in levels])


def _sample(boxes: NumPyArray, grids: Sequence[Grid]) -> _Sample:
    low, high = boxes[:, :2].T.astype(float), boxes[:, 2:].T.astype(float)
    centres, gaps = (low + high) / 2, []
    for grid in grids:
        step, cells = (np.array(pair[::-1])[:, None] for pair in (grid.step, grid.cells))
        nearest = np.clip(np.rint(centres / step - grid.offset), 0, cells - 1)
        gaps.append(abs(centres - (nearest + grid.offset) * step))
    return _Sample(*(np.ascontiguousarray(part, np.float32) for part in (high - low, gaps)))


class _Search:
    """Slot i is a shape of level i // per_cell."""

    def __init__(
        self, sample: _Sample, per_cell: int, only: NumPyArray | None, random: np.random.Generator
    ) -> None:
        self._sample, self._per_cell, self._only, self._random = sample, per_cell, only, random

    def drawn(self, count: int) -> NumPyArray:
        pool = self._sample.sides.T if self._only is None else self._only
        return rounded(pool[self._random.integers(len(pool), size=count)])

    def _trials(self, shape: NumPyArray, step: float) -> NumPyArray:
        """The shape itself comes first, so that it stays on a tie."""
        if self._only is not None:
            return np.vstack([shape, self._only])
        near = shape * np.exp(self._random.normal(0, step, (_TRIALS - 3, 2)))
        return np.vstack([shape, rounded(near), self.drawn(2)])

    def descend(self, shapes: NumPyArray, steps: Sequence[float]) -> int:
        """Improve the shapes in place, and return the scaled sum of the boxes' best IoUs."""
        sides, gaps = self._sample
        ious = np.empty((len(shapes), sides.shape[1]), np.float32)
        for slot, shape in enumerate(shapes):
            grid_ious(sides, gaps[slot // self._per_cell], shape, ious[slot])
        for step in steps:
            # The best of the later slots, and as they are settled, of the earlier ones.
            later, earlier = np.zeros_like(ious), np.zeros_like(ious[0])
            for slot in range(len(shapes) - 1, 0, -1):
                np.maximum(later[slot], ious[slot], out=later[slot - 1])
            for slot, shape in enumerate(shapes):
                own_gaps, trials = gaps[slot // self._per_cell], self._trials(shape, step)
                sums = try_shapes(sides, own_gaps, np.maximum(earlier, later[slot]), trials)
                shape[:] = trials[sums.argmax()]
                grid_ious(sides, own_gaps, shape, ious[slot])
                np.maximum(earlier, ious[slot], out=earlier)
        return int(sums.max())

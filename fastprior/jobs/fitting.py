"""Priors that fit a data set."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._core.types import NumPyArray
from .._util import checks
from .._util.kinds import Numbers, Progress, Resize, Size
from ..io.annotations import Annotations, resized
from ..priors.anchors import centred_shapes
from ..priors.points import checked_strides
from ..priors.prior_set import PriorSet
from .shape_search import rounded, search_shapes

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

"""The anchors of mmdetection, YOLOv5, EfficientDet and TensorFlow's SSD."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._core.types import FLOAT32, NumPyArray
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import Numbers, Size
from .generators import SSD_VARIANCES, Pair, maps_at
from .levels import Grid, Level, write_centred
from .points import checked_strides, write_level
from .prior_set import PriorSet, assemble

YOLOV5_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)


@uncompiled
def strided_anchors(
    image_size: Size,
    strides: Iterable[int],
    *,
    scales: Numbers,
    aspect_ratios: Numbers,
    offset: float = 0.0,
    variances: Numbers = 1,
) -> PriorSet:
    """The anchors of mmdetection's AnchorGenerator. Unlike `anchor_grid`, it rounds nothing.

    Args:
        image_size: (height, width) or one number, after any padding.
        strides: One for each level. Its map is image_size / stride, rounded up.
        scales: Sides, in strides.
        aspect_ratios: Height / width.
        offset: Anchors are centred on (index + offset) * stride.
        variances: One or four values, by which an assigner divides deltas, and `decode` multiplies.

    Returns:
        Priors in pixels. A cell lists ratio by ratio, then scale by scale.

    >>> anchors = strided_anchors(64, [8, 16], scales=4, aspect_ratios=[0.5, 1, 2])
    >>> len(anchors), anchors.boxes[1].tolist()
    (240, [-16.0, -16.0, 16.0, 16.0])
    """
    image, steps = checks.size("image_size", image_size), checked_strides(strides)
    sizes = np.array(checks.positive("scales", scales), FLOAT32)
    tall = np.sqrt(np.array(checks.positive("aspect_ratios", aspect_ratios), FLOAT32))
    if not (sizes.size and tall.size):
        raise ValueError("scales and aspect_ratios must each have at least one value")
    sides = [
        np.stack([np.outer(step * shape, sizes).ravel() for shape in (1 / tall, tall)], axis=1)
        for step in steps
    ]
    return at_strides(image, steps, sides, checks.finite("offset", offset), variances)


def at_strides(
    image: Pair, strides: Sequence[int], sides: Iterable[Any], offset: float, variances: Numbers = 1
) -> PriorSet:
    """A level for each stride, with the widths and heights of a cell's priors."""
    grids = [
        Grid(cells, (step, step), np.array(shapes, float), offset)
        for cells, step, shapes in zip(maps_at(image, strides), strides, sides, strict=True)
    ]
    return _in_pixels(grids, image, variances)


def centred_shapes(shapes: Any, strides: Sequence[int], *, image_size: Size) -> PriorSet:
    return at_strides(checks.size("image_size", image_size), strides, shapes, offset=0.5)


def usual_shapes(
    strides: Sequence[int], per_cell: int, *, image_size: Size
) -> tuple[str, PriorSet]:
    """What a model of this layout would have without a fit, and a name for it."""
    if (list(strides), per_cell) == ([8, 16, 32], 3):
        return "YOLOv5's anchors", centred_shapes(YOLOV5_ANCHORS, strides, image_size=image_size)
    roots = np.sqrt(np.geomspace(0.5, 2, per_cell)) if per_cell > 1 else np.ones(1)
    shapes = [4 * stride * np.column_stack([roots, 1 / roots]) for stride in strides]
    return "anchors of 4 strides", centred_shapes(shapes, strides, image_size=image_size)


def _in_pixels(grids: list[Grid], image: Pair, variances: Numbers) -> PriorSet:
    levels = [Level(grid, functools.partial(write_level, grid)) for grid in grids]
    return assemble(levels, image_size=image, normalized=False, variances=variances)


def anchor_by_anchor(
    strides: Sequence[int], anchors: Sequence[Sequence[Any]], *, image_size: Pair
) -> PriorSet:
    """YOLOv5 runs through a whole map for each anchor, so each anchor is a level."""
    steps = [step for step, shapes in zip(strides, anchors, strict=True) for _ in shapes]
    return at_strides(image_size, steps, [[shape] for shapes in anchors for shape in shapes], 0.5)


def efficientdet(*, image_size: Pair) -> PriorSet:
    aspects = np.array([(1, 1), (1.4, 0.7), (0.7, 1.4)])
    shapes = np.concatenate([4 * 2 ** (third / 3) * aspects for third in range(3)])
    grids = []
    for cells in maps_at(image_size, [8, 16, 32, 64, 128]):
        step = image_size[0] / cells[0], image_size[1] / cells[1]
        grids.append(Grid(cells, step, shapes * step[::-1]))
    return _in_pixels(grids, image_size, 1)


def _shapes(scale: float, ratios: Iterable[float]) -> list[tuple[float, float]]:
    return [(scale * math.sqrt(ratio), scale / math.sqrt(ratio)) for ratio in ratios]


def mmdet_ssd300(*, image_size: Pair) -> PriorSet:
    sizes, sides = [21, 45, 99, 153, 207, 261, 315], []
    for level in range(6):
        low, mean = sizes[level], math.sqrt(sizes[level] * sizes[level + 1])
        ratios = (2, 1 / 2, 3, 1 / 3) if level in (1, 2, 3) else (2, 1 / 2)
        sides.append([(low, low), (mean, mean), *_shapes(low, ratios)])
    return at_strides(image_size, [8, 16, 32, 64, 100, 300], sides, 0.5, SSD_VARIANCES)


def tensorflow_ssd(*, image_size: Pair) -> PriorSet:
    scales, levels = [*np.linspace(0.2, 0.95, 6), 1], []
    for k, cells in enumerate(maps_at(image_size, [16, 32, 64, 128, 256, 512])):
        mean = math.sqrt(scales[k] * scales[k + 1])
        shapes = [*_shapes(scales[k], (1, 2, 0.5, 3, 0.3333)), (mean, mean)]
        sides = np.array(shapes if k else [(0.1, 0.1), *shapes[1:3]]) * min(image_size)
        grid = Grid(cells, (image_size[0] / cells[0], image_size[1] / cells[1]), sides)
        levels.append(Level(grid, functools.partial(_write_normalized, grid, image_size)))
    return assemble(levels, image_size=image_size, normalized=True, variances=SSD_VARIANCES)


def _write_normalized(grid: Grid, image: Pair, out: NumPyArray) -> None:
    ys, xs = ((np.arange(cells) + 0.5) / cells for cells in grid.cells)
    write_centred(xs[:, None], ys[:, None], grid.sides / image[::-1], (1, 1), out)

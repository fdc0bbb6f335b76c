"""The generators of whole sets of priors, as detection libraries have them."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._core.priors import Axis
from .._core.types import FLOAT32, NumPyArray
from .._util import checks
from .._util.kinds import Numbers, Size
from .._util.torch_compat import uncompiled
from .dialects import f32, signed_halves
from .levels import Grid, Level, write_centred, write_on_axes
from .prior_set import PriorSet, assemble

# torchvision's two generators, and the dense squares of face detectors.

SSD_VARIANCES = (0.1, 0.1, 0.2, 0.2)
Pair = tuple[int, int]


@uncompiled
def anchor_grid(
    sizes: Iterable[Numbers],
    aspect_ratios: Iterable[Numbers],
    *,
    image_size: Size,
    feature_sizes: Iterable[Size],
    variances: Numbers = 1,
) -> PriorSet:
    """The anchors of torchvision's AnchorGenerator.

    Args:
        sizes: For each feature map a size in pixels, or a list of sizes.
        aspect_ratios: Height / width. One list for all maps, or a list for each.
        image_size: (height, width) or one number, after any padding.
        feature_sizes: Each map's (rows, columns) or one number.
        variances: One or four values, by which an assigner divides deltas, and `decode` multiplies.

    Returns:
        Priors in pixels. A cell lists ratio by ratio, then size by size.

    >>> anchors = anchor_grid([32, 64], [0.5, 1, 2], image_size=64, feature_sizes=[8, 4])
    >>> len(anchors), anchors.boxes[1].tolist()
    (240, [-16.0, -16.0, 16.0, 16.0])
    """
    image, features = checks.size("image_size", image_size), _feature_sizes(feature_sizes)
    ratios = _as_list("aspect_ratios", aspect_ratios)
    if not any(map(checks.is_list, ratios)):
        ratios = [ratios] * len(features)
    per_level = zip(
        _per_level("sizes", sizes, features),
        _per_level("aspect_ratios", ratios, features),
        features,
        strict=True,
    )
    levels = [_anchor_level(*level, image) for level in per_level]
    return assemble(levels, image_size=image, normalized=False, variances=variances)


def _anchor_level(
    sizes: Sequence[float], ratios: Sequence[float], cells: Pair, image: Pair
) -> Level:
    if not (sizes and ratios):
        raise ValueError(f"each level needs sizes and aspect_ratios; got {sizes} and {ratios}")
    halves = _anchor_halves(sizes, ratios)
    step = image[0] // cells[0], image[1] // cells[1]
    y, x = (
        Axis(count, f32(0), f32(stride), f32(1), f32(-math.inf), f32(math.inf))
        for count, stride in zip(cells, step, strict=True)
    )

    write = functools.partial(write_on_axes, x, y, halves)
    return Level(Grid(cells, step, 2 * halves.reshape(-1, 4)[:, 2:], offset=0), write)


@functools.lru_cache(256)
def _anchor_halves(sizes: Sequence[float], ratios: Sequence[float]) -> NumPyArray:
    """They are the same at every image size."""
    tall, scales = np.sqrt(np.array(ratios, FLOAT32)), np.array(sizes, FLOAT32)
    sides = np.stack([np.outer(1 / tall, scales).ravel(), np.outer(tall, scales).ravel()], axis=1)
    return signed_halves(sides).round()


@uncompiled
def default_boxes(
    aspect_ratios: Iterable[Numbers],
    *,
    image_size: Size,
    feature_sizes: Iterable[Size],
    min_ratio: float = 0.15,
    max_ratio: float = 0.9,
    scales: Iterable[float] | None = None,
    steps: Iterable[float] | None = None,
    clip: bool = True,
    variances: Numbers = SSD_VARIANCES,
) -> PriorSet:
    """The priors of torchvision's DefaultBoxGenerator.

    Args:
        aspect_ratios: Width / height, as a list for each feature map. Each is also flipped.
        image_size: (height, width) or one number.
        feature_sizes: Each map's (rows, columns) or one number.
        min_ratio: The first map's scale, if `scales` is not given.
        max_ratio: The last map's. Those between run evenly.
        scales: Sides as fractions of the image's: one for each map, and one more.
        steps: Pixels from cell to cell on each map. By default the image over the map.
        clip: Limit width and height to the image's. Corners still leave it.
        variances: One or four values, by which an assigner divides deltas, and `decode` multiplies.

    Returns:
        Priors in pixels.

    >>> default_boxes([[2], [2, 3]], image_size=300, feature_sizes=[10, 5]).level_offsets
    (0, 400, 550)
    """
    image, features = checks.size("image_size", image_size), _feature_sizes(feature_sizes)
    ratios, count = _per_level("aspect_ratios", aspect_ratios, features), len(features)
    limit = 1 if checks.flag("clip", clip) else math.inf
    if scales is None:
        (low,), (high,) = (
            checks.positive("min_ratio", [min_ratio]),
            checks.positive("max_ratio", [max_ratio]),
        )
        evenly = (low + (high - low) * k / (count - 1) for k in range(count))
        scales = [*evenly, 1.0] if count > 1 else [low, high]
    scales = checks.positive("scales", scales)
    if len(scales) <= count:
        raise ValueError(f"scales must have {count + 1} values for {count} maps; got {len(scales)}")
    if steps is not None:
        steps = checks.positive("steps", steps)
        _per_level("steps", steps, features)

    levels = []
    for k, cells in enumerate(features):
        scale, mean = scales[k], math.sqrt(scales[k] * scales[k + 1])
        shapes = [(scale, scale), (mean, mean)]
        for root in map(math.sqrt, ratios[k]):
            shapes += [(scale * root, scale / root), (scale / root, scale * root)]
        across = cells if steps is None else (image[0] / steps[k], image[1] / steps[k])
        levels.append(_default_level(np.minimum(shapes, limit), cells, across, image))
    return assemble(levels, image_size=image, normalized=False, variances=variances)


def _default_level(sides: NumPyArray, cells: Pair, across: Sequence[float], image: Pair) -> Level:
    def write(out: NumPyArray) -> None:
        ys, xs = ((np.arange(cells[i], dtype=FLOAT32) + 0.5) / across[i] for i in (0, 1))
        write_centred(xs[:, None], ys[:, None], sides, image, out)

    step = image[0] / across[0], image[1] / across[1]
    return Level(Grid(cells, step, sides * image[::-1]), write)


def face_squares(levels: Iterable[tuple[int, dict[int, int]]], *, image_size: Pair) -> PriorSet:
    """Normalized squares. A level is its step and, for each size, how many lie along a cell."""
    built = []
    for step, densities in levels:
        squares = [
            (size, *((column / density, row / density) if density > 1 else (0.5, 0.5)))
            for size, density in densities.items()
            for row in range(density)
            for column in range(density)
        ]
        cells = maps_at(image_size, [step])[0]
        grid = Grid(cells, (step, step), np.array(squares)[:, [0, 0]])
        built.append(Level(grid, functools.partial(_write_squares, grid, squares, image_size)))
    return assemble(built, image_size=image_size, normalized=True, variances=SSD_VARIANCES)


def _write_squares(grid: Grid, squares: Any, image: Pair, out: NumPyArray) -> None:
    # Centres and sides are worked out in float64 and rounded once, as the models' Python does.
    _, x_offsets, y_offsets = np.transpose(squares)
    ys, xs = (
        np.add.outer(np.arange(grid.cells[i]), offsets) * grid.step[i] / image[i]
        for i, offsets in enumerate((y_offsets, x_offsets))
    )
    write_centred(xs, ys, grid.sides / image[::-1], (1, 1), out)


def maps_at(image: Pair, strides: Iterable[int]) -> list[Pair]:
    """Feature map sizes, rounded up."""
    return [(-(-image[0] // stride), -(-image[1] // stride)) for stride in strides]


def _as_list(name: str, values: Any) -> list[Any]:
    if not checks.is_list(values):
        raise TypeError(f"{name} must be a list; got {values!r}")
    return list(values)


def _feature_sizes(sizes: Any) -> list[Pair]:
    features = [checks.size("feature_sizes", size) for size in _as_list("feature_sizes", sizes)]
    if not features:
        raise ValueError("feature_sizes must have at least one size")
    return features


def _per_level(name: str, values: Any, features: list[Pair]) -> list[tuple[float, ...]]:
    levels = _as_list(name, values)
    if len(levels) != len(features):
        raise ValueError(f"{name} has {len(levels)} levels, but feature_sizes has {len(features)}")
    return [checks.positive(name, level) for level in levels]


# The points of anchor-free detectors, each held as a square prior.


@uncompiled
def point_grid(
    image_size: Size,
    strides: Iterable[int],
    *,
    offset: float = 0.5,
    scale: float = 1,
    variances: Numbers = 1,
) -> PriorSet:
    """One square for each cell of each feature map, in pixels.

    Args:
        image_size: (height, width), or one number for both.
        strides: One for each level. Its map is image_size / stride, rounded up.
        offset: A square is centred on (index + offset) * stride.
        scale: Its side is scale * stride.
        variances: One or four values, by which an assigner divides deltas, and `decode` multiplies.

    Returns:
        The priors, level by level and then row by row.

    >>> len(point_grid(640, (8, 16, 32)))
    8400
    """
    image = checks.size("image_size", image_size)
    steps = checked_strides(strides)
    offset, (scale,) = checks.finite("offset", offset), checks.positive("scale", [scale])
    grids = [
        Grid(cells, (step, step), np.full((1, 2), scale * step), offset)
        for cells, step in zip(maps_at(image, steps), steps, strict=True)
    ]
    return one_per_cell(grids, image, variances)


def checked_strides(strides: Any) -> tuple[int, ...]:
    steps = tuple(checks.integer("strides", step) for step in checks.positive("strides", strides))
    if not steps:
        raise ValueError("strides must have at least one value")
    return steps


def one_per_cell(grids: Iterable[Grid], image_size: Size, variances: Numbers = 1) -> PriorSet:
    levels = [Level(grid, functools.partial(write_level, grid)) for grid in grids]
    return assemble(levels, image_size=image_size, normalized=False, variances=variances)


def write_level(grid: Grid, out: NumPyArray) -> None:
    ys, xs = (
        (np.arange(cells, dtype=FLOAT32) + np.float32(grid.offset)) * np.float32(step)
        for cells, step in zip(grid.cells, grid.step, strict=True)
    )
    write_centred(xs[:, None], ys[:, None], grid.sides, (1, 1), out)


# The anchors of mmdetection, YOLOv5, EfficientDet and TensorFlow's SSD.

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

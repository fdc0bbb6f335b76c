"""torchvision's two generators, and the dense squares of face detectors."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._core.priors import Axis
from .._core.types import FLOAT32, NumPyArray
from .._util import checks
from .._util.dynamo import uncompiled
from .._util.kinds import Numbers, Size
from .dialects import f32, signed_halves
from .levels import Grid, Level, write_centred, write_on_axes
from .prior_set import PriorSet, assemble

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

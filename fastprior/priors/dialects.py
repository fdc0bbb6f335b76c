"""How each framework's PriorBox layer differs, and the tables that follow from that.

All arithmetic here is on NumPy float32 scalars, in the originals' order.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._core.priors import Axis
from .._core.types import FLOAT32, FLOAT64, DType, NumPyArray, Real

DialectName: TypeAlias = Literal[
    "opencv", "caffe", "bigdl", "mindspore", "bolt", "paddle", "paddle-minmax"
]

f32 = np.float32
_SAME_RATIO = 1e-6


class Dialect(NamedTuple):
    layout: Literal["flat", "mindspore", "paddle"] = "flat"
    # "cut-float32" is BigDL's: only its float kernel cuts, and it multiplies the integers.
    sizes: Literal["kept", "cut", "cut-float32", "whole"] = "kept"
    max_exceeds_min: bool = False
    max_after_ratios: bool = False
    repeats: Literal["dropped", "still-flipped", "kept"] = "dropped"
    flip_swaps_sides: bool = False
    zero_ends_list: bool = False
    needs_ratio: bool = False
    derived_step: Literal["both", "both-floored", "each"] = "both"
    in_cells: bool = False  # coordinates are worked out in cells, not pixels
    clips: bool = True
    true_float64: bool = False
    int8_gives_float16: bool = False


DIALECTS: dict[DialectName, Dialect] = {
    "opencv": Dialect(),
    "caffe": Dialect(sizes="cut", max_exceeds_min=True),
    "bigdl": Dialect(sizes="cut-float32", max_exceeds_min=True, repeats="still-flipped"),
    "mindspore": Dialect("mindspore", "whole", derived_step="each", in_cells=True, clips=False),
    "bolt": Dialect(
        repeats="kept",
        flip_swaps_sides=True,
        zero_ends_list=True,
        needs_ratio=True,
        derived_step="both-floored",
        int8_gives_float16=True,
    ),
    "paddle": Dialect("paddle", max_after_ratios=True, true_float64=True),
    "paddle-minmax": Dialect("paddle", true_float64=True),
}


@dataclass(frozen=True)
class LayerSettings:
    """The fields of a PriorBox."""

    min_sizes: tuple[float, ...]
    max_sizes: tuple[float, ...]
    aspect_ratios: tuple[float, ...]
    image_size: tuple[int, int]
    flip: bool
    clip: bool
    variances: tuple[float, float, float, float]
    offset: float
    step: tuple[float, float] | None
    dialect: DialectName


def is_same_ratio(a: Real, b: Real) -> bool:
    return bool(abs(f32(a) - f32(b)) < _SAME_RATIO)


def expand_ratios(layer: LayerSettings) -> list[Real]:
    """1, then the layer's ratios and their flips, less what the dialect calls a repeat."""
    repeats = DIALECTS[layer.dialect].repeats
    ratios = [f32(1)]
    for ratio in map(f32, layer.aspect_ratios):
        is_new = repeats == "kept" or not any(is_same_ratio(ratio, seen) for seen in ratios)
        if is_new:
            ratios.append(ratio)
        if layer.flip and (is_new or repeats == "still-flipped"):
            ratios.append(f32(1) / ratio)
    return ratios


def cell_sides(layer: LayerSettings, dtype: DType) -> NumPyArray:
    """The float32 width and height, in pixels, of each prior of a cell."""
    dialect = DIALECTS[layer.dialect]
    exact_product = dialect.sizes == "cut-float32" and dtype != FLOAT64
    cuts = exact_product or dialect.sizes == "cut"
    min_sizes, max_sizes = (
        [np.trunc(f32(size)) if cuts else f32(size) for size in sizes]
        for sizes in (layer.min_sizes, layer.max_sizes)
    )
    roots = np.sqrt(expand_ratios(layer)[1:], dtype=FLOAT32)
    sides: list[tuple[Real, Real]] = []
    for i, side in enumerate(min_sizes):
        oblongs = [(side * root, side / root) for root in roots]
        if dialect.flip_swaps_sides and layer.flip:
            oblongs[1::2] = [(height, width) for width, height in oblongs[::2]]
        squares = []
        if max_sizes:
            product = int(side) * int(max_sizes[i]) if exact_product else side * max_sizes[i]
            squares = [(f32(math.sqrt(product)),) * 2]
        sides += [
            (side, side),
            *(oblongs + squares if dialect.max_after_ratios else squares + oblongs),
        ]
    return np.array(sides, FLOAT32)


def steps(layer: LayerSettings, feature: tuple[int, int], dtype: DType = FLOAT32) -> list[Real]:
    """The step in y and in x, in the precision of the arithmetic."""
    dialect = DIALECTS[layer.dialect]
    real = FLOAT64.type if dialect.true_float64 and dtype == FLOAT64 else f32
    given = [real(f32(step)) for step in layer.step or (0, 0)]
    derived = [
        real(image // cells)
        if dialect.derived_step == "both-floored"
        else real(image) / real(cells)
        for image, cells in zip(layer.image_size, feature, strict=True)
    ]
    if dialect.derived_step == "each":
        return [step if step > 0 else other for step, other in zip(given, derived, strict=True)]
    return given if all(given) else derived


def axes(layer: LayerSettings, feature: tuple[int, int], dtype: DType) -> tuple[Axis, Axis]:
    """The x axis, then the y axis."""
    dialect = DIALECTS[layer.dialect]
    low, high = (0, 1) if layer.clip and dialect.clips else (-math.inf, math.inf)
    result = []
    for cells, image, step in zip(
        feature, layer.image_size, steps(layer, feature, dtype), strict=True
    ):
        real = type(step)
        scale = (real(1), real(cells)) if dialect.in_cells else (step, real(image))
        result.append(Axis(cells, f32(layer.offset), *scale, real(low), real(high)))
    return result[1], result[0]


def half_sides(layer: LayerSettings, sides: NumPyArray, feature: tuple[int, int]) -> NumPyArray:
    """-w/2, -h/2, w/2, h/2 for each prior of a cell, in the units of the dialect's axes."""
    if DIALECTS[layer.dialect].in_cells:
        sides = sides / np.array(steps(layer, feature)[::-1])
    return signed_halves(sides)


_SIGNED_HALVES = np.array([[-0.5], [0.5]], FLOAT32)


def signed_halves(sides: NumPyArray) -> NumPyArray:
    return (sides[:, None, :] * _SIGNED_HALVES).ravel()

"""A family's priors at an input size, and the sizes and strides that a number of priors allows."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._core.types import FLOAT32
from .._util import checks
from ..priors.anchors import anchor_by_anchor, at_strides
from ..priors.presets import preset
from ..priors.prior_set import PriorSet
from .family import Family, has_priors


def priors_of(family: Family, image_size: tuple[int, int], rows: int = 1) -> PriorSet:
    """A family that states none gets one for each of so many rows: the whole input."""
    if isinstance(family.priors, PriorSet):
        if family.priors.image_size != image_size:
            raise ValueError(
                f"image_size is {image_size}, but the priors are for {family.priors.image_size}"
            )
        return family.priors
    if family.priors is not None:
        return preset(family.priors, image_size)
    if family.strides is None:
        boxes = np.broadcast_to(np.array([0, 0, *image_size[::-1]], FLOAT32), (rows, 4))
        return PriorSet(boxes, image_size=image_size, normalized=False, variances=1)
    strides, counts = list(family.strides), checks.floats("per_cell", family.per_cell)
    if family.anchors is not None:
        return anchor_by_anchor(strides, family.anchors, image_size=image_size)
    counts *= len(strides) // len(counts)
    sides = [[(step, step)] * int(count) for step, count in zip(strides, counts, strict=True)]
    if family.resize == "none":  # The photo is padded to whole cells of the coarsest level.
        height, width = (side + -side % max(strides) for side in image_size)
        image_size = height, width
    return at_strides(image_size, strides, sides, family.offset)


def sizes_with_as_many_priors(family: Family, count: int) -> list[tuple[int, int]]:
    """Of a family with strides: those in whole cells of its coarsest level, the squarest first.

    None is more than 32 times as long as it is wide: no one exports those.
    """
    unit = max(family.strides or ())
    cells, rest = divmod(count, len(priors_of(family, (unit, unit))))
    rows = [n for n in range(math.isqrt(cells), 0, -1) if cells % n == 0 and 32 * n * n >= cells]
    sizes = [(n * unit, cells // n * unit) for n in ([] if rest else rows)]
    return list(dict.fromkeys(size[::step] for size in sizes for step in (1, -1)))  # type: ignore[misc]


def with_each_strides(family: Family) -> Iterator[Family]:
    """The family; or if it knows only its coarsest stride, one for each possible finest."""
    if family.strides is not None or family.priors is not None or not has_priors(family):
        yield family
        return
    strides = [checks.count("coarsest_stride", family.coarsest_stride)]
    while strides[0] % 4 == 0:
        strides.insert(0, strides[0] // 2)
    for first in sorted(range(len(strides)), key=lambda i: strides[i] != 8):  # The usual first.
        yield replace(family, strides=strides[first:])


def scales_of(family: Family, priors: PriorSet) -> tuple[float, ...]:
    """The factors that take a box's four numbers to the priors' units."""
    variances = checks.four_variances(family.variances or priors.variances)
    units = priors.image_size[::-1] * 2 if family.normalized and not priors.normalized else (1,) * 4
    return tuple(variance * unit for variance, unit in zip(variances, units, strict=True))

"""All the priors of a model, with what is needed to use them."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO, cast, get_args

import numpy as np

from .._core.boxes import COORDINATE_LIMIT
from .._core.types import FLOAT32, DType, NumPyArray
from .._inputs.arrays import box_view, precision
from .._inputs.backend import HOST
from .._inputs.devices import to_host
from .._util import checks
from .._util.atomic import replacing
from .._util.kinds import ArrayLike, FilePath, Numbers, Resize, Size
from .._util.memory import check_memory
from .._util.torch_compat import uncompiled
from ..cpu.priors import first_bad_prior
from .layer import PriorBox, level_of
from .levels import Grid, Level

MOST_PRIORS = 2**31 - 1  # their indices are int32
_BYTES_PER_PRIOR = 48  # with an index over it, or one image's targets


@dataclass(frozen=True, eq=False, init=False, repr=False)
class PriorSet:
    """All the priors of a model. The arguments are its attributes; `len` counts the priors.

    Args:
        boxes: (P, 4) x1, y1, x2, y2. The set keeps a read-only host copy, which `np.asarray`
            gives too.
        image_size: (height, width) or one number.
        normalized: Whether the boxes are fractions of the image, not pixels.
        variances: One or four values, by which deltas are divided.
        level_offsets: Level i has priors level_offsets[i] to level_offsets[i + 1].
        fitted_to: "stretch" or "letterbox", if they were fitted to images that were resized so.
            It is then the default of `coverage`, `encode_dataset` and the commands.

    >>> priors = PriorSet([[0, 0, 8, 8]], image_size=64, normalized=False, variances=1)
    >>> len(priors), priors.level_offsets
    (1, (0, 1))
    """

    boxes: NumPyArray
    image_size: tuple[int, int]
    normalized: bool
    variances: tuple[float, float, float, float]
    level_offsets: tuple[int, ...]
    fitted_to: Resize | None

    @uncompiled
    def __init__(
        self,
        boxes: ArrayLike,
        *,
        image_size: Size,
        normalized: bool,
        variances: Numbers,
        level_offsets: Iterable[int] | None = None,
        fitted_to: Resize | None = None,
    ) -> None:
        kept = checked_priors("boxes", boxes)
        settings = {
            "boxes": kept,
            "image_size": checks.size("image_size", image_size),
            "normalized": checks.flag("normalized", normalized),
            "variances": checks.four_variances(variances),
            "level_offsets": _level_offsets(level_offsets, len(kept)),
            "fitted_to": fitted_to and checks.choice("fitted_to", fitted_to, get_args(Resize)),
        }
        for name, value in settings.items():
            object.__setattr__(self, name, value)

    @classmethod
    @uncompiled
    def from_layers(cls, layers: Iterable[tuple[PriorBox, Size]]) -> "PriorSet":
        """The float32, normalized priors of `layers`: a (layer, feature_size) pair a level.

        The layers must agree on variances and image size.

        >>> fine, coarse = PriorBox(30, image_size=300), PriorBox(90, image_size=300)
        >>> PriorSet.from_layers([(fine, 10), (coarse, 5)]).level_offsets
        (0, 100, 125)
        """
        levels = [_level(i, pair) for i, pair in enumerate(layers)]
        if not levels:
            raise ValueError("layers must have at least one (layer, feature_size) pair")
        first = levels[0][0]
        for i, (layer, _) in enumerate(levels):
            for name in ("variances", "image_size"):
                ours, theirs = getattr(layer, name), getattr(first, name)
                if ours != theirs and not np.array_equal(np.float32(ours), np.float32(theirs)):
                    raise ValueError(f"layer {i} has {name} {ours}, but layer 0 has {theirs}")
        return assemble(
            [level_of(layer, feature) for layer, feature in levels],
            image_size=first.image_size,
            normalized=True,
            variances=first.variances,
        )

    # No field: `dataclasses.replace` must forget it, since it may replace the boxes.
    @functools.cached_property
    def levels(self) -> tuple[Grid, ...]:
        """How each level is laid out. Empty for a set that was made from an array."""
        return ()

    def save(self, path: FilePath) -> None:
        """Write a priors file at `path`, for `load_priors` and the commands' `--priors`.

        It is an .npz with the levels in it, and opens without pickle.

        >>> preset("retinaface").save("faces.npz")
        >>> len(load_priors("faces.npz"))
        16800
        """
        with replacing(Path(path)) as file:
            write_priors(file, self)

    def __len__(self) -> int:
        return len(self.boxes)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> NumPyArray:
        return np.array(self.boxes, dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, since pickle would give back a writable array.
        settings = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return functools.partial(type(self), **settings), (self.boxes,), self.levels

    def __setstate__(self, levels: Iterable[Grid]) -> None:
        vars(self)["levels"] = tuple(grid._replace(sides=_frozen(grid.sides)) for grid in levels)

    def __repr__(self) -> str:
        return (
            f"PriorSet(<{len(self)} {self.boxes.dtype} boxes>, image_size={self.image_size}, "
            f"normalized={self.normalized}, variances={self.variances}, "
            f"level_offsets={self.level_offsets}"
            + (f", fitted_to={self.fitted_to!r})" if self.fitted_to else ")")
        )


class _Unshared(np.ndarray[Any, Any]):
    """Boxes that nobody else holds, which a set need not copy."""


def assemble(levels: list[Level], **settings: Any) -> PriorSet:
    offsets = (0, *itertools.accumulate(level.grid.size for level in levels))
    if offsets[-1] > MOST_PRIORS:
        raise ValueError(f"that is {offsets[-1]:,} priors; a set holds at most {MOST_PRIORS:,}")
    check_memory(offsets[-1], _BYTES_PER_PRIOR, "priors")
    _, boxes = HOST.empty((offsets[-1], 4), FLOAT32)
    for i, level in enumerate(levels):
        level.write(boxes[offsets[i] : offsets[i + 1]])
    # Only the set's view becomes read-only: PyTorch 2.6 cannot trace one whose base is too.
    priors = PriorSet(boxes.view(_Unshared), level_offsets=offsets, **settings)
    priors.__setstate__(level.grid for level in levels)
    return priors


def priors_arrays(priors: PriorSet) -> dict[str, Any]:
    named = {field.name: getattr(priors, field.name) for field in fields(priors)[1:]}
    named["fitted_to"] = priors.fitted_to or ""
    return {"priors": priors.boxes, **named, **level_arrays(priors.levels)}


def write_priors(file: BinaryIO, priors: PriorSet) -> None:
    np.savez_compressed(file, priors_version=PRIORS_FILE_VERSION, **priors_arrays(priors))


def resize_for(priors: PriorSet, given: str | None) -> Resize:
    if given is None:
        return priors.fitted_to or "stretch"
    return cast(Resize, checks.choice("resize", given, get_args(Resize)))


def in_pixels(priors: PriorSet, boxes: NumPyArray) -> NumPyArray:
    """Boxes in the priors' units, as pixels of the priors' image."""
    height, width = priors.image_size if priors.normalized else (1, 1)
    pixels: NumPyArray = boxes * np.array([width, height, width, height], float)
    return pixels


def variances_for(priors: Any, given: Any) -> tuple[float, float, float, float]:
    if given is not None:
        return checks.four_variances(given)
    if isinstance(priors, PriorSet):
        return priors.variances
    raise ValueError(
        "variances is required when priors is a plain array: "
        "SSD uses (0.1, 0.1, 0.2, 0.2), RetinaNet 1"
    )


def checked_priors(name: str, value: Any) -> NumPyArray:
    """A read-only host copy, so that no later write can put an index out of step with it."""
    view = box_view(HOST, name, to_host(name, value))
    if not 0 < len(view) <= MOST_PRIORS:
        raise ValueError(f"{name} must have from 1 to {MOST_PRIORS:,} rows; got {len(view):,}")
    check_memory(len(view), _BYTES_PER_PRIOR, "priors")
    boxes = view if type(value) is _Unshared else np.array(view, precision(view), order="C")
    boxes.flags.writeable = False
    check_corners(name, boxes)
    return boxes


def _frozen(array: NumPyArray) -> NumPyArray:
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def check_corners(name: str, boxes: NumPyArray) -> None:
    if (row := first_bad_prior(boxes)) >= 0:
        raise ValueError(
            f"{name}: row {row} is {boxes[row].tolist()}; a prior must be finite "
            f"(within {COORDINATE_LIMIT:.0e}) with x2 >= x1 and y2 >= y1"
        )


def _level(index: int, pair: Any) -> tuple[PriorBox, tuple[int, int]]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], PriorBox)):
        raise TypeError(f"layers[{index}] must be a (PriorBox, feature_size) pair; got {pair!r}")
    return pair[0], checks.size(f"feature_size of layer {index}", pair[1])


def _level_offsets(given: Any, count: int) -> tuple[int, ...]:
    if given is None:
        return 0, count
    offsets = [checks.integer("level_offsets", x) for x in checks.floats("level_offsets", given)]
    if offsets[:1] != [0] or offsets[-1] != count or offsets != sorted(offsets):
        raise ValueError(f"level_offsets must rise from 0 to {count}; got {offsets}")
    return tuple(offsets)


# A PriorSet as named arrays, which the priors file and the target file both hold.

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

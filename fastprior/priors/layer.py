"""One PriorBox layer: its settings, their checks, and its output."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, overload

import numpy as np

from .._core.priors import Axis
from .._core.types import FLOAT32, FLOAT64, DType, NumPyArray, Shape
from .._inputs.backend import HOST, Backend
from .._inputs.devices import backend_for, named_backend
from .._util import checks
from .._util.kinds import AnyArray, Device, DTypeLike, Kind, NumbaArray, Numbers, Size
from .._util.torch_compat import uncompiled
from . import dialects
from .dialects import DIALECTS, DialectName, LayerSettings
from .levels import Grid, Level, write_on_axes

_FLOAT16 = np.dtype(np.float16)
_DTYPES = (FLOAT32, FLOAT64, _FLOAT16)


@dataclass(frozen=True, init=False)
class PriorBox(LayerSettings):
    """The priors of one feature map, as the framework named by `dialect` makes them.

    For each cell and each min size: the min square, the sqrt(min * max) square, and for each
    ratio r a box min * sqrt(r) wide and min / sqrt(r) high. The arguments are its attributes;
    to change one use `dataclasses.replace`.

    Args:
        min_sizes: One or more sides, in pixels.
        max_sizes: None, or one for each min size.
        aspect_ratios: Width / height. 1 is implied.
        image_size: (height, width) or one number. Coordinates are divided by it.
        flip: Also make each ratio's inverse.
        clip: Hold coordinates to [0, 1].
        variances: One or four values.
        offset: Of a prior's centre within its cell, in steps.
        step: Pixels from cell to cell, like `image_size`. By default the image over the map.
        dialect: Whose rounding, order and output shape to reproduce.

    >>> PriorBox(30, 60, [2, 3], image_size=300).priors_per_cell
    6
    """

    @uncompiled
    def __init__(
        self,
        min_sizes: Numbers,
        max_sizes: Numbers = (),
        aspect_ratios: Numbers = (),
        *,
        image_size: Size,
        flip: bool = True,
        clip: bool = False,
        variances: Numbers = 0.1,
        offset: float = 0.5,
        step: float | Sequence[float] | None = None,
        dialect: DialectName = "opencv",
    ) -> None:
        row = DIALECTS[checks.choice("dialect", dialect, DIALECTS)]
        lists = {"min_sizes": min_sizes, "max_sizes": max_sizes, "aspect_ratios": aspect_ratios}
        settings: dict[str, Any] = {
            **{name: _positive_list(name, values, row) for name, values in lists.items()},
            "image_size": checks.size("image_size", image_size),
            "flip": checks.flag("flip", flip),
            "clip": checks.flag("clip", clip),
            "variances": checks.four_variances(variances),
            "offset": checks.finite("offset", offset),
            "step": None if step is None else _step(step, row),
            "dialect": dialect,
        }
        for name, value in settings.items():
            object.__setattr__(self, name, value)
        _check_sizes(self, row)
        _check_ratios(self, row)
        with np.errstate(over="ignore"):
            if not (np.isfinite(self._sides).all() and self._sides.all()):
                raise ValueError(f"sizes and ratios give a side outside float32's range: {self}")
        if self.clip and not row.clips:
            warnings.warn(
                f"clip has no effect in dialect {dialect!r}, as in the original", stacklevel=3
            )

    @cached_property
    def _sides(self) -> NumPyArray:
        return dialects.cell_sides(self, FLOAT32)

    @property
    def priors_per_cell(self) -> int:
        """How many priors each cell of the feature map has."""
        return len(self._sides)

    def output_shape(self, feature_size: Size) -> Shape:
        """The shape that `generate` writes for a map of `feature_size`: (rows, columns).

        >>> PriorBox(30, 60, 2, image_size=300, dialect="paddle").output_shape((5, 7))
        (2, 5, 7, 4, 4)
        """
        return self._shape(*checks.size("feature_size", feature_size))

    def _shape(self, rows: int, columns: int) -> Shape:
        values = 4 * rows * columns * self.priors_per_cell
        return {
            "flat": (1, 2, values),
            "mindspore": (1, values, 1, 2),
            "paddle": (2, rows, columns, self.priors_per_cell, 4),
        }[DIALECTS[self.dialect].layout]

    @overload
    def generate(
        self,
        feature_size: Size,
        *,
        dtype: DTypeLike | None = None,
        device: Literal["cpu"] | None = None,
        out: NumPyArray | None = None,
    ) -> NumPyArray: ...
    @overload
    def generate(
        self,
        feature_size: Size,
        *,
        dtype: DTypeLike | None = None,
        device: Literal["cuda"],
        out: None = None,
    ) -> NumbaArray: ...
    @overload
    def generate(
        self,
        feature_size: Size,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
        out: Kind,
    ) -> Kind: ...
    @uncompiled
    def generate(
        self,
        feature_size: Size,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
        out: AnyArray | None = None,
    ) -> AnyArray:
        """The layer's output for one feature map.

        Args:
            feature_size: (rows, columns) or one number.
            dtype: float16, float32 or float64. By default that of `out`, or else float32.
            device: By default that of `out`, or else "cpu". "cuda" gives a Numba device array.
            out: A buffer of `output_shape(feature_size)` to write to.

        Returns:
            All boxes (x1, y1, x2, y2 over the image size), then as many variances, in the
            dialect's shape. `reshape(2, -1, 4)` reads any dialect's.

        >>> boxes, variances = PriorBox(50, image_size=200).generate(2).reshape(2, -1, 4)
        >>> boxes[0].tolist()
        [0.125, 0.125, 0.375, 0.375]
        """
        feature = checks.size("feature_size", feature_size)
        backend: Backend[Any] = HOST if device is None else named_backend(device)
        if out is not None:
            named, backend = backend, backend_for([("out", out)])
            if device is not None and named.is_host != backend.is_host:
                raise ValueError(f"out is not on device {device!r}")
        with backend:
            if dtype is None:
                dtype = FLOAT32 if out is None else backend.buffer("out", out).dtype
            if dtype is not FLOAT32:
                dtype = _output_dtype("dtype" if out is None else "out's dtype", dtype)
            shape, x, y, half_sides, variances = _plan(self, feature, dtype)
            result, view = backend.output(out, shape, dtype)
            backend.kernels.prior_box(x, y, half_sides, variances, backend.flat(view))
        return result

    def infer_output(
        self, input_shape: Iterable[int], input_dtype: DTypeLike = "float32"
    ) -> tuple[Shape, DType]:
        """What the framework's graph declares for the layer's output.

        Args:
            input_shape: The feature map's N, C, H, W.
            input_dtype: The feature map's dtype.

        Returns:
            The shape and the dtype. MindSpore's rule reads the first two sides and always counts
            max sizes, so it can differ from `output_shape`.

        >>> PriorBox(30, 60, 2, image_size=300).infer_output((1, 512, 38, 38))
        ((1, 2, 23104), dtype('float32'))
        """
        row = DIALECTS[self.dialect]
        shape = [
            checks.integer("input_shape", s) for s in checks.floats("input_shape", input_shape)
        ]
        dtype = checks.dtype("input_dtype", input_dtype)
        if row.layout == "mindspore":
            if len(shape) < 2 or min(shape) < 1:
                raise ValueError(f"input_shape must be 2 or more positive sides; got {shape}")
            per_cell = len(self.min_sizes) * (len(dialects.expand_ratios(self)) + 1)
            return (1, shape[0] * shape[1] * per_cell * 4, 1, 2), FLOAT32
        if len(shape) != 4:
            raise ValueError(f"input_shape must be (N, C, H, W); got {shape}")
        if row.int8_gives_float16 and dtype == np.int8:
            dtype = _FLOAT16
        feature = checks.size("input_shape's H and W", shape[2:])
        return self._shape(*feature), _output_dtype("input_dtype", dtype)


def level_of(layer: PriorBox, feature: tuple[int, int]) -> Level:
    def write(out: NumPyArray) -> None:
        _, x, y, half_sides, _ = _plan(layer, feature, FLOAT32)
        write_on_axes(x, y, half_sides, out)

    step_y, step_x = map(float, dialects.steps(layer, feature))
    return Level(Grid(feature, (step_y, step_x), layer._sides, layer.offset), write)


@lru_cache(256)
def _plan(
    layer: PriorBox, feature: tuple[int, int], dtype: DType
) -> tuple[Shape, Axis, Axis, NumPyArray, NumPyArray]:
    """The output's shape and the kernel's tables, which take longer to make than a small map."""
    sides = dialects.cell_sides(layer, dtype) if dtype == FLOAT64 else layer._sides
    x, y = dialects.axes(layer, feature, dtype)
    half_sides = dialects.half_sides(layer, sides, feature)
    return layer._shape(*feature), x, y, half_sides, np.array(layer.variances, FLOAT32)


def _output_dtype(name: str, value: Any) -> DType:
    dtype = checks.dtype(name, value)
    if dtype not in _DTYPES:
        raise TypeError(f"{name} must be float16, float32 or float64; got {dtype}")
    return dtype


def _positive_list(name: str, values: Any, row: dialects.Dialect) -> tuple[float, ...]:
    numbers = checks.floats(name, () if values is None else values)
    return checks.positive(
        name, itertools.takewhile(bool, numbers) if row.zero_ends_list else numbers
    )


def _step(value: Any, row: dialects.Dialect) -> tuple[float, float]:
    step = checks.pair("step", value)
    if min(checks.finite("step", side) for side in step) < 0 and row.derived_step != "each":
        raise ValueError(f"step must not be negative; got {value!r}")
    return step


def _check_sizes(layer: PriorBox, row: dialects.Dialect) -> None:
    found = f"got min_sizes={layer.min_sizes}, max_sizes={layer.max_sizes}"
    sizes = np.array(layer.min_sizes + layer.max_sizes, FLOAT32)
    count = len(layer.min_sizes)
    if not count:
        raise ValueError(f"min_sizes must have at least one size; {found}")
    if len(layer.max_sizes) not in (0, count):
        raise ValueError(f"max_sizes must be empty or as many as min_sizes; {found}")
    if row.max_exceeds_min and layer.max_sizes and (sizes[count:] <= sizes[:count]).any():
        raise ValueError(f"max_sizes must exceed min_sizes in dialect {layer.dialect!r}; {found}")
    if row.sizes == "whole" and (sizes % 1).any():
        raise ValueError(f"sizes must be whole numbers in dialect {layer.dialect!r}; {found}")
    if row.sizes != "kept" and sizes.min() < 1:
        raise ValueError(f"dialect {layer.dialect!r} cuts a size below 1 to 0; {found}")


def _check_ratios(layer: PriorBox, row: dialects.Dialect) -> None:
    if row.needs_ratio and not layer.aspect_ratios:
        raise ValueError(f"aspect_ratios must not be empty in dialect {layer.dialect!r}")
    if row.repeats == "still-flipped" and any(
        dialects.is_same_ratio(ratio, 1) for ratio in dialects.expand_ratios(layer)[1:]
    ):
        raise ValueError(
            f"aspect_ratios must not list 1 with flip in dialect {layer.dialect!r}, where the "
            f"original counts a prior that it never writes; got {layer.aspect_ratios}"
        )

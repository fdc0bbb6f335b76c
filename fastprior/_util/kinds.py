"""The types of public arguments and results.

A call has two overloads: `HostData` gives a `NumPyArray`, and a `Kind` gives that `Kind`.
"""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from .._core.types import NumPyArray


class DeviceCapable(Protocol):
    """A PyTorch tensor, wherever it lies, a CuPy array or a Numba device array."""

    @property
    def __cuda_array_interface__(self) -> object: ...


class NumbaArray(DeviceCapable, Protocol):
    """What `device="cuda"` gives."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def copy_to_host(self) -> NumPyArray: ...


class ArrowTable(Protocol):
    """A `pyarrow.Table`, which need not be installed."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

    def __getattr__(self, name: str) -> Any: ...


class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


class _Column(Protocol):
    """Of polars or pandas."""

    def to_frame(self) -> object: ...


class _ArrowColumn(Protocol):
    @property
    def null_count(self) -> int: ...


class _PriorSet(Protocol):
    @property
    def level_offsets(self) -> tuple[int, ...]: ...


AnyArray: TypeAlias = NumPyArray | DeviceCapable
HostData: TypeAlias = (
    NumPyArray | _PriorSet | _Column | _ArrowColumn | Sequence["HostData | float | np.number[Any]"]
)
ArrayLike: TypeAlias = HostData | DeviceCapable
BatchLike: TypeAlias = ArrayLike | Sequence[ArrayLike]  # one array, or one for each image

Kind = TypeVar("Kind", bound=DeviceCapable)
# Of the fields of a result. A bare `Targets` holds arrays of any kind.
if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13, and only checkers read them.
    import typing_extensions

    Part = typing_extensions.TypeVar("Part", bound=AnyArray, default=Any, covariant=True)
else:
    Part = TypeVar("Part", bound=AnyArray, covariant=True)

DTypeLike: TypeAlias = str | type | np.dtype[Any] | TorchDType
Size: TypeAlias = int | Sequence[int]  # (height, width), or one number for both
Numbers: TypeAlias = float | Iterable[float]
FilePath: TypeAlias = str | PathLike[str]
Device: TypeAlias = Literal["cpu", "cuda"]
BoxFormat: TypeAlias = Literal["xyxy", "xywh", "cxcywh"]
AnyBoxFormat: TypeAlias = BoxFormat | Literal["cxcywhr", "xyxyxyxy"]
MetricName: TypeAlias = Literal["iou", "iof", "ios", "giou", "diou", "ciou", "probiou"]
Angle: TypeAlias = Literal["radians-cw", "degrees-cw", "degrees-ccw", "radians-ccw"]
RuleName: TypeAlias = Literal["ssd", "retinanet", "dali", "caffe"]
DataRule: TypeAlias = RuleName | Literal["atss", "fcos", "max-iou"]  # These need no predictions.
Resize: TypeAlias = Literal["stretch", "letterbox"]
Units: TypeAlias = Literal["pixels", "fractions"]
Crowd: TypeAlias = Literal["skip", "keep"]
Progress: TypeAlias = Callable[[int, int], None]  # It is told the steps done, and the steps in all.

"""The array and number types of kernels, and the constants that several features share."""

from typing import Annotated, Any, Protocol, TypeAlias, TypeVar

import numpy as np

Shape = tuple[int, ...]
DType = np.dtype[Any]
NumPyArray: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]


class Array(Protocol):
    """What NumPy arrays and views of device memory have in common, and all that kernels use.

    Code that needs more must say which it has: a `NumPyArray`, or a CUDA `View`.
    """

    @property
    def shape(self) -> tuple[Any, ...]: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def strides(self) -> tuple[Any, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Any: ...

    def __setitem__(self, index: Any, value: Any, /) -> None: ...


# These declare the signatures of the CPU's kernels: each gives a type and a number of axes. A
# kernel is compiled for every choice of "real" and "other" (float32 or float64) and of "label"
# (int32 or int64) among its parameters and their records' fields. All arrays are C-contiguous.
Real: TypeAlias = Annotated[Any, "real", 0]  # In a shared function it may be a vector on the CPU.
Reals: TypeAlias = Annotated[Array, "real", 1]
RealRows: TypeAlias = Annotated[Array, "real", 2]
RealBlocks: TypeAlias = Annotated[Array, "real", 3]
RealCells: TypeAlias = Annotated[Array, "real", 4]
OtherReals: TypeAlias = Annotated[Array, "other", 1]  # whose precision is their own
Float: TypeAlias = Annotated[Any, "float32", 0]
Floats: TypeAlias = Annotated[Array, "float32", 1]
FloatRows: TypeAlias = Annotated[Array, "float32", 2]
Doubles: TypeAlias = Annotated[Array, "float64", 1]
Labels: TypeAlias = Annotated[Array, "label", 1]
Int64s: TypeAlias = Annotated[Array, "int64", 1]
Int64Rows: TypeAlias = Annotated[Array, "int64", 2]
Int32s: TypeAlias = Annotated[Array, "int32", 1]
Int32Rows: TypeAlias = Annotated[Array, "int32", 2]
Bytes: TypeAlias = Annotated[Array, "uint8", 1]
Flags: TypeAlias = Annotated[Array, "bool", 1]
_Record = TypeVar("_Record")
Single: TypeAlias = Annotated[_Record, "float32"]  # a record in which "real" is always float32

Box: TypeAlias = tuple[Real, Real, Real, Real]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
BOOL, UINT8 = np.dtype(np.bool_), np.dtype(np.uint8)
# NumPy has none. Device views carry this in its place.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# record(kind, values) makes a NamedTuple in half the time of its constructor, and checks nothing.
record: Any = tuple.__new__

# Values of `matched` that are no box.
BACKGROUND = -1
IGNORED = -2
# No box, or no prior.
NONE = -1
# In place of a label that is no whole number within int64.
NOT_WHOLE = -(2**63)

# Box formats.
XYXY = 0
XYWH = 1
CXCYWH = 2
CXCYWHR = 3
XYXYXYXY = 4

# Entries in one block of the tile index.
LANES = 16
# Rows of a block. For one prior: its corners, sides and area. For a group of priors: their
# bounding box, largest sides and least area.
FIELDS = 7
X1, Y1, X2, Y2, WIDTH, HEIGHT, AREA = range(FIELDS)

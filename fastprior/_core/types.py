"""What the public modules hand to the kernels: the same records on both back ends."""

from typing import Any, TypeAlias

import numpy as np

# A NumPy array, or a view of device memory. Kernels are generic over their dtypes.
Array: TypeAlias = Any
# A float32 or float64 scalar, or on the CPU a vector of them.
Real: TypeAlias = Any
Box: TypeAlias = tuple[Real, Real, Real, Real]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
# NumPy has none. Device views carry this in its place.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# Values of `matched` that are no box.
BACKGROUND = -1
IGNORED = -2
# No box, or no prior.
NONE = -1

# Box formats.
XYXY = 0
XYWH = 1
CXCYWH = 2

# Entries in one block of the tile index.
LANES = 16
# Rows of a block. For one prior: its corners, sides and area. For a group of priors: their
# bounding box, largest sides and least area.
FIELDS = 7
X1, Y1, X2, Y2, WIDTH, HEIGHT, AREA = range(FIELDS)


Shape = tuple[int, ...]
DType = np.dtype[Any]

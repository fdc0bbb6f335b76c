"""What the public modules hand to the kernels: the same records on both back ends."""

from typing import Any, NamedTuple, TypeAlias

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

# Values of Rule.rescue: how a box gets its own best prior.
LAST_BOX = 0
ALL_TIED = 1
BIPARTITE = 2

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


class Axis(NamedTuple):
    """A coordinate is ((index + offset) * step -/+ half side) / divisor, held to [low, high]."""

    cells: int
    offset: Real
    step: Real
    divisor: Real
    low: Real
    high: Real


class MirrorNest(NamedTuple):
    """A layer's fields as its original holds them, for the mirror kernels. Reals are float32."""

    name: str  # of the kernel
    lists: tuple[Array, Array, Array]  # min sizes, max sizes and ratios
    settings: tuple[Any, ...]  # the kernel's other arguments
    shape: tuple[int, int, int, int]  # of the boxes: rows, columns, priors of a cell, 4
    variances: Array
    clip: bool


class Priors(NamedTuple):
    """The priors in their own order, and the tile index over them (see cpu/tiles.py)."""

    boxes: Array  # (P, 4)
    variances: Array  # (4,)
    blocks: Array  # (blocks, FIELDS, LANES)
    children: Array  # (blocks, LANES): a prior in a tile, else a block; negative if unused
    levels: Array  # first block of each level, tiles first, then the number of blocks


class Rule(NamedTuple):
    """A matching rule. Every threshold is inclusive and in the priors' precision."""

    positive: Real
    negative: Real
    least: Real  # anything lower is no overlap
    last_wins: bool  # on ties between boxes, and between priors
    rescue: int
    background: int
    ignore: int


class Batch(NamedTuple):
    boxes: Array  # (N, 4)
    labels: Array  # (N,)
    offsets: Array  # (B + 1,)


class Survey(NamedTuple):
    is_flawed: bool  # a box is unusable, or the offsets do not end at the last box
    looks_like_pixels: bool  # there are usable boxes, but none within [-1, 2]; known on the host


# Room in a Matches on the first try. A matcher that finds more rows starts again.
ROWS_PER_BOX = 512


class Matches(NamedTuple):
    """The priors that are not background, in parts that lie in the order they were finished.

    A part is an image on the CPU, and a chunk of an image's priors on CUDA.
    """

    starts: Array
    counts: Array
    prior: Array
    matched: Array


class Matched(NamedTuple):
    found: Matches
    places: Array  # each part's first row in the sparse form, then the total
    rows: int
    survey: Survey  # On CUDA it shares the read-back of `rows`.


class Outputs(NamedTuple):
    """Flat buffers with one entry (four for deltas) per dense or sparse row."""

    matched: Array
    labels: Array
    deltas: Array


class Decoding(NamedTuple):
    priors: Array  # (P, 4)
    variances: Array  # four, then the cap on log sides
    powers: Array  # with `terms`, the tables of coding.capped_exp
    terms: Array


class Detecting(NamedTuple):
    """A batch of network outputs. Both thresholds are inclusive."""

    deltas: Array  # (B, P, 4), as a place's `by_prior` gives it
    scores: Array  # (B, P, classes), likewise
    limits: Array  # (B, 3): the least coordinate, the largest y, the largest x
    classes: int
    background: int
    top_k: int
    least_score: Real
    least_iou: Real


class Picks(NamedTuple):
    """Each image's detections, best first, in rows as long as the most allowed."""

    counts: Array
    labels: Array
    prior: Array


class DetectionRows(NamedTuple):
    """The parts of a Detections, all flat."""

    boxes: Array
    scores: Array
    labels: Array
    prior: Array

"""What the shared call hands to every matcher."""

from typing import NamedTuple

from ..strided import StridedRef
from ..types import Array, Real

# Values of AssignOutputs.coding.
NO_TARGETS, TARGET_CORNERS, TARGET_DELTAS, TARGET_DISTANCES = range(4)
# A bit beside a slot in `matched` while a matcher works. So a batch holds fewer boxes than this.
CONTESTED = 1 << 30


class RaggedRef(NamedTuple):
    """Rows for each image: `width` of them in one array, or an array of its own."""

    ref: StridedRef
    parts: int  # 0, or the address of five int64 for each image (see `ground_truth.part_of`)
    width: int  # of the longest


class RawBatch(NamedTuple):
    """The boxes of a batch as the user gave them, and what makes one valid."""

    boxes: RaggedRef
    labels: RaggedRef
    counts: StridedRef  # absent if every image has all its rows
    mask: StridedRef
    images: int
    rows: int  # of the whole batch, with any padding
    joined: bool  # the images follow each other in one array
    box_format: int
    allows_flat: bool  # a side may be 0
    classes: int
    background: int
    ignore: int
    units: int
    scores: StridedRef  # absent if the rule reads none
    priors: int


class GroundTruth(NamedTuple):
    """The valid boxes alone. Each has a *slot*; an image's slots are in the order of its rows."""

    boxes: Array  # flat, float32, in the user's format
    angles: Array  # 0 unless that is CXCYWHR
    labels: Array
    rows: Array  # of each box within its image, as given
    images: Array  # NONE for a slot that is not used
    starts: Array  # first slot of each image
    stops: Array


class PointGrid(NamedTuple):
    """Where the points of each level lie (see point_grid.py)."""

    table: Array
    levels: int


class Predictions(NamedTuple):
    scores: StridedRef
    boxes: StridedRef
    classes: int
    needs_sigmoid: bool = False  # logits, for the task-aligned rule


class AssignOutputs(NamedTuple):
    """Flat buffers, and how to fill them."""

    matched: Array
    labels: Array
    quality: Array
    targets: Array
    coding: int
    box_format: int
    background: int
    ignore: int
    variances: tuple[Real, Real, Real, Real]


class AssignArgs(NamedTuple):
    """A matcher leaves a slot, BACKGROUND or IGNORED in `out.matched`, and fills `out.quality`.

    If `dense`, `writing.py` then completes `out` in place. `images` may be a multiple of the
    batch's: a decoder's layers, one after the other, each get a copy of its boxes.
    """

    images: int
    width: int  # priors in each image
    priors: RaggedRef
    grid: PointGrid
    regions: RaggedRef
    predictions: Predictions
    out: AssignOutputs
    dense: bool


class ThreadTile(NamedTuple):
    """One thread's position among the rows x columns threads that share a box's cells."""

    row: int
    rows: int
    column: int
    columns: int

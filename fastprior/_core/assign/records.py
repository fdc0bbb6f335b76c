"""A batch of ground truth as kernels read it, and what every matcher is given."""

from typing import NamedTuple

from ..math.arithmetic import ZERO
from ..score_range import NO_SCORES
from ..strided import NO_REF, StridedRef
from ..types import BACKGROUND, IGNORED, XYXY, Array, Real

# Values of AssignOutputs.coding.
NO_TARGETS, TARGET_CORNERS, TARGET_DELTAS, TARGET_DISTANCES = range(4)
# A bit beside a slot in `matched` while a matcher works. So a batch holds fewer boxes than this.
CONTESTED = 1 << 30
# Values of Validity.units. Pickles hold the first three.
ANY_UNITS, FRACTIONS, PIXELS, AS_PREDICTED = range(4)
# Values of Validity.flat: whether a side may be 0, as in other libraries. Under FLAT_OR_PADDING it
# may, but a row that repeats one number of 0 or less is padding.
NEVER_FLAT, FLAT_OR_PADDING, ANY_FLAT = range(3)


class RaggedRef(NamedTuple):
    """Rows for each image: `width` of them in one array, or an array of its own."""

    ref: StridedRef
    parts: int  # 0, or the address of five int64 for each image (see `ground_truth.part_of`)
    width: int  # of the longest


class RawBatch(NamedTuple):
    """The boxes of a batch, where the user has them."""

    boxes: RaggedRef
    labels: RaggedRef
    counts: StridedRef  # absent if every image has all its rows
    mask: StridedRef
    images: int
    rows: int  # of the whole batch, with any padding
    joined: bool  # the images follow each other in one array


class Validity(NamedTuple):
    """What a row of a batch must be, to count as a box."""

    zero: Real = ZERO  # in the precision of the boxes
    box_format: int = XYXY
    flat: int = NEVER_FLAT
    units: int = ANY_UNITS
    least_label: int = 0
    most_label: int = 2**63 - 1
    background: int = BACKGROUND
    ignore: int = IGNORED
    usual_label: int = 0  # of a batch without labels
    skips: bool = False  # An invalid row is left out, and is no error.
    scores: int = NO_SCORES  # what the predictions' scores must look like


class GroundTruth(NamedTuple):
    """The valid boxes alone. Each has a *slot*; an image's slots are in the order of its rows."""

    boxes: Array  # flat, in the user's format and the precision of `Validity.zero`
    angles: Array  # 0 unless the format is CXCYWHR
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


NO_LISTS = RaggedRef(NO_REF, 0, 0)
NO_PREDICTIONS = Predictions(NO_REF, NO_REF, 0)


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

"""What the shared call hands to every matcher."""

from typing import NamedTuple

from ..records import Array, Real
from ..tables import Table

# Values of Writer.coding.
NO_TARGETS, CORNERS, DELTAS, DISTANCES = range(4)
# A bit beside a slot in `matched` while a matcher works. So a batch holds fewer boxes than this.
FLAG = 1 << 30


class Lists(NamedTuple):
    """Rows for each image: `width` of them in one table, or a table of its own."""

    table: Table
    parts: int  # 0, or the address of five int64 for each image (see `truth.part_of`)
    width: int  # of the longest


class Source(NamedTuple):
    """The boxes of a batch as the user gave them, and what makes one valid."""

    boxes: Lists
    labels: Lists
    counts: Table  # absent if every image has all its rows
    mask: Table
    images: int
    rows: int  # of the whole batch, with any padding
    joined: bool  # the images follow each other in one table
    box_format: int
    allows_flat: bool  # a side may be 0
    classes: int
    background: int
    ignore: int
    scores: Table  # absent if the rule reads none
    priors: int


class Truth(NamedTuple):
    """The valid boxes alone. Each has a *slot*; an image's slots are in the order of its rows."""

    boxes: Array  # flat, float32, in the source's format
    labels: Array
    rows: Array  # of each box within its image, as given
    images: Array  # NONE for a slot that is not used
    starts: Array  # first slot of each image
    stops: Array


class Lattice(NamedTuple):
    """Where the points of each level lie (see lattice.py)."""

    table: Array
    levels: int


class Predictions(NamedTuple):
    scores: Table
    boxes: Table
    classes: int


class Writer(NamedTuple):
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


class Job(NamedTuple):
    """A matcher leaves a slot, BACKGROUND or IGNORED in `out.matched`, and fills `out.quality`.

    If `dense`, the writer then completes `out` in place.
    """

    images: int
    width: int  # priors in each image
    priors: Lists
    lattice: Lattice
    regions: Lists
    predictions: Predictions
    out: Writer
    dense: bool


class Team(NamedTuple):
    """One thread's place among the rows x columns threads that share a box's cells."""

    row: int
    rows: int
    column: int
    columns: int

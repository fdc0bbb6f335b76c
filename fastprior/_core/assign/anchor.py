"""What `Assigner` hands to its kernels, which search an index of fixed priors."""

from typing import Any, NamedTuple

from ..boxes.geometry import is_valid_box
from ..math.arithmetic import shared
from ..types import Array, Box, Real
from .verdicts import INVALID, units_verdict

# Values of Rule.rescue: how a box gets its own best prior.
LAST_BOX = 0
ALL_TIED = 1
BIPARTITE = 2


class PriorIndex(NamedTuple):
    """The priors in their own order, and the tile index over them (see cpu/index/tiles.py)."""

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
    units: int


class Batch(NamedTuple):
    boxes: Array  # (N, 4)
    labels: Array  # (N,)
    offsets: Array  # (B + 1,)


# The capacity of a MatchRows on the first try. A matcher that finds more rows starts again.
ROWS_PER_BOX = 512


class MatchRows(NamedTuple):
    """The priors that are not background, in parts that lie in the order they were finished.

    A part is an image on the CPU, and a chunk of an image's priors on CUDA.
    """

    starts: Array
    counts: Array
    prior: Array
    matched: Array


class SparseMatches(NamedTuple):
    found: MatchRows
    row_offsets: Array  # each part's first row in the sparse form, then the total
    rows: int
    verdict: int  # On CUDA it shares the read-back of `rows`.


class AnchorOutputs(NamedTuple):
    """Flat buffers with one entry (four for deltas) per dense or sparse row."""

    matched: Array
    labels: Array
    deltas: Array


@shared
def is_usable(box: Box, label: int, rule: Rule) -> Any:
    return is_valid_box(box) & (label != rule.background) & (label != rule.ignore)


@shared
def verdict_on(box: Box, label: int, rule: Rule) -> int:
    return units_verdict(box, rule.units) if is_usable(box, label, rule) else INVALID

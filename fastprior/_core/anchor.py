"""What `Assigner` hands to its kernels, which search an index of fixed priors."""

from typing import Any, NamedTuple

from .types import Int32Rows, Int32s, Int64s, Labels, Real, RealBlocks, RealRows, Reals

# Values of Rule.rescue: how a box gets its own best prior.
LAST_BOX = 0
ALL_TIED = 1
BIPARTITE = 2


class PriorIndex(NamedTuple):
    """The priors in their own order, and the tile index over them (see cpu/index/tiles.py)."""

    boxes: RealRows  # (P, 4)
    variances: Reals  # (4,)
    blocks: RealBlocks  # (blocks, FIELDS, LANES)
    children: Int32Rows  # (blocks, LANES): a prior in a tile, else a block; negative if unused
    levels: Int64s  # first block of each level, tiles first, then the number of blocks


class Rule(NamedTuple):
    """A matching rule. Every threshold is inclusive and in the priors' precision."""

    positive: Real
    negative: Real
    least: Real  # anything lower is no overlap
    last_wins: bool  # on ties between boxes, and between priors
    rescue: int
    background: int
    ignore: int


# The room for sparse rows on the first try. A matcher that finds more rows starts again.
ROWS_PER_BOX = 512


class SparseMatches(NamedTuple):
    """The priors that are not background, before there are results to write them to."""

    found: Any  # a back end's own
    rows: int
    fault: int  # The report on the batch. On a GPU it shares the read-back of `rows`.


class AnchorOutputs(NamedTuple):
    """Flat buffers with one entry (four for deltas) per dense or sparse row."""

    matched: Int32s
    labels: Labels
    deltas: Reals

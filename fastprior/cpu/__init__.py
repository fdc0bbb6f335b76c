"""The CPU back end. Private: `fastprior.cuda` has the same entry points."""

from .assign import count_rows, match, prepare, write_dense, write_sparse
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .mirror import mirror_box_iou, mirror_prior_box
from .priors import prior_box

__all__ = [
    "box_area",
    "box_convert",
    "box_iou",
    "count_rows",
    "match",
    "mirror_box_iou",
    "mirror_prior_box",
    "offsets_from_counts",
    "prepare",
    "prior_box",
    "write_dense",
    "write_sparse",
]

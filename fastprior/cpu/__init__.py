"""The CPU back end. Private: `fastprior.cuda` has the same entry points."""

from .assign import assign_dense, best_ious, match, write_sparse
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .decoding import decode, decode_points
from .detection import pick, write_detections
from .mirror import mirror_box_iou, mirror_prior_box
from .priors import prior_box
from .runtime import lanes  # noqa: F401  It teaches Numba the functions of _core, for every kernel.
from .suppression import nms
from .survey import survey_batch

__all__ = [
    "assign_dense",
    "best_ious",
    "box_area",
    "box_convert",
    "box_iou",
    "decode",
    "decode_points",
    "match",
    "mirror_box_iou",
    "mirror_prior_box",
    "nms",
    "offsets_from_counts",
    "pick",
    "prior_box",
    "survey_batch",
    "write_detections",
    "write_sparse",
]

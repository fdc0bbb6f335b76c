"""The CPU back end. Private.

It has the entry points of `Kernels`, and a few steps that run on the host for both back ends.
"""

from .assign import assign_dense, best_ious, match, write_sparse
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .decoding import decode, decode_points
from .detection import pick, write_detections
from .matching import count_matched, find_flaws, first_invalid, run_matcher, write_matched
from .mirror import mirror_box_iou, mirror_prior_box
from .postprocessor import find_detections, write_results
from .priors import prior_box
from .runtime import lanes  # noqa: F401  It teaches Numba the functions of _core, for every kernel.
from .soft_suppression import soft_nms
from .suppression import bind_nms, nms
from .survey import first_bad_box, first_bad_prior, survey_batch
from .tiles import build_index

__all__ = [
    "assign_dense",
    "best_ious",
    "bind_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "build_index",
    "count_matched",
    "decode",
    "decode_points",
    "find_detections",
    "find_flaws",
    "first_bad_box",
    "first_bad_prior",
    "first_invalid",
    "match",
    "mirror_box_iou",
    "mirror_prior_box",
    "nms",
    "offsets_from_counts",
    "pick",
    "prior_box",
    "run_matcher",
    "soft_nms",
    "survey_batch",
    "write_detections",
    "write_matched",
    "write_results",
    "write_sparse",
]

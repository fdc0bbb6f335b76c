"""The CUDA back end. Private: `fastprior.cpu` has the same entry points."""

from .assign import best_ious, count_rows, match, prepare, write_dense, write_sparse
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .decoding import decode, decode_points
from .detection import pick, write_detections
from .mirror import mirror_box_iou, mirror_prior_box
from .priors import prior_box
from .suppression import nms

__all__ = [
    "best_ious",
    "box_area",
    "box_convert",
    "box_iou",
    "count_rows",
    "decode",
    "decode_points",
    "match",
    "mirror_box_iou",
    "mirror_prior_box",
    "nms",
    "offsets_from_counts",
    "pick",
    "prepare",
    "prior_box",
    "write_dense",
    "write_detections",
    "write_sparse",
]

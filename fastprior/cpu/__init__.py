"""The CPU back end. Private.

It has the entry points of `Kernels`, and a few steps that run on the host for both back ends.
"""

from .assign.anchor.match import anchor_best_ious, anchor_dense, anchor_match, anchor_write_sparse
from .assign.run import gather_boxes, matcher_count, matcher_run, matcher_write_sparse
from .boxes import box_area, box_convert, box_convert_rotated, box_iou, offsets_from_counts
from .index.tiles import build_index
from .losses.classes import class_gradient, class_sums
from .losses.rows import loss_totals, row_gradient, row_sums
from .losses.yolo import yolo_decode, yolo_gradient
from .mirror import mirror_box_iou, mirror_prior_box
from .nms.greedy import bind_nms, nms_greedy
from .nms.soft import nms_soft
from .overlaps.matrix import box_shapes, overlap_aligned, overlap_matrix
from .overlaps.pairs import pairs_at_least, pairs_count, pairs_index, pairs_write
from .overlaps.suppress import nms_by_metric, nms_merge
from .postprocess.decode import decode_boxes, decode_points
from .postprocess.masks import postprocess_drop_empty, postprocess_write_masks
from .postprocess.rotated import postprocess_fast_nms, postprocess_write_rotated
from .postprocess.walk import postprocess_find, postprocess_write
from .priors import first_bad_prior, prior_box
from .runtime import simd, simd_memory  # noqa: F401  They let every kernel call those of _core.

__all__ = [
    "anchor_best_ious",
    "anchor_dense",
    "anchor_match",
    "anchor_write_sparse",
    "bind_nms",
    "box_area",
    "box_convert",
    "box_convert_rotated",
    "box_iou",
    "box_shapes",
    "build_index",
    "class_gradient",
    "class_sums",
    "decode_boxes",
    "decode_points",
    "first_bad_prior",
    "gather_boxes",
    "loss_totals",
    "matcher_count",
    "matcher_run",
    "matcher_write_sparse",
    "mirror_box_iou",
    "mirror_prior_box",
    "nms_by_metric",
    "nms_greedy",
    "nms_merge",
    "nms_soft",
    "offsets_from_counts",
    "overlap_aligned",
    "overlap_matrix",
    "pairs_at_least",
    "pairs_count",
    "pairs_index",
    "pairs_write",
    "postprocess_drop_empty",
    "postprocess_fast_nms",
    "postprocess_find",
    "postprocess_write",
    "postprocess_write_masks",
    "postprocess_write_rotated",
    "prior_box",
    "row_gradient",
    "row_sums",
    "yolo_decode",
    "yolo_gradient",
]

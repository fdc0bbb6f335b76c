"""The CUDA back end. Its entry points are those of `fastprior.cpu`, bound to a launcher."""

from . import boxes, mirror, priors
from .assign import run
from .assign.anchor import match
from .losses import classes, rows
from .nms import greedy, soft
from .overlaps import matrix, merge
from .overlaps import pairs as box_pairs
from .postprocess import decode, masks, rotated, walk
from .runtime.launcher import Launcher


class CudaKernels(Launcher):
    prior_box = priors.prior_box
    mirror_box_iou = mirror.mirror_box_iou
    mirror_prior_box = mirror.mirror_prior_box

    box_area = boxes.box_area
    box_convert = boxes.box_convert
    box_convert_rotated = boxes.box_convert_rotated
    box_iou = boxes.box_iou
    offsets_from_counts = boxes.offsets_from_counts

    box_shapes = matrix.box_shapes
    overlap_matrix = matrix.overlap_matrix
    overlap_aligned = matrix.overlap_aligned
    pairs_index = box_pairs.pairs_index
    pairs_count = box_pairs.pairs_count
    pairs_write = box_pairs.pairs_write

    anchor_dense = match.anchor_dense
    anchor_match = match.anchor_match
    anchor_write_sparse = match.anchor_write_sparse
    anchor_best_ious = match.anchor_best_ious

    gather_boxes = run.gather_boxes
    matcher_run = run.matcher_run
    matcher_count = run.matcher_count
    matcher_write_sparse = run.matcher_write_sparse

    class_sums = classes.class_sums
    class_gradient = classes.class_gradient
    row_sums = rows.row_sums
    row_gradient = yolo_gradient = rows.row_gradient
    yolo_decode = rows.yolo_decode
    loss_totals = rows.loss_totals

    nms_greedy = greedy.nms_greedy
    nms_by_metric = greedy.nms_by_metric
    nms_merge = merge.nms_merge
    nms_soft = soft.nms_soft

    decode_boxes = decode.decode_boxes
    decode_points = decode.decode_points
    postprocess_find = walk.postprocess_find
    postprocess_write = walk.postprocess_write
    postprocess_fast_nms = rotated.postprocess_fast_nms
    postprocess_write_rotated = rotated.postprocess_write_rotated
    postprocess_drop_empty = masks.postprocess_drop_empty
    postprocess_write_masks = masks.postprocess_write_masks

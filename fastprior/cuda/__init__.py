"""The CUDA back end. Its entry points are those of `fastprior.cpu`, bound to a launcher."""

from . import (
    assign,
    boxes,
    decoding,
    detection,
    matching,
    mirror,
    postprocessor,
    priors,
    soft_suppression,
    suppression,
    survey,
)
from .runtime.launcher import Launcher


class CudaKernels(Launcher):
    assign_dense = assign.assign_dense
    best_ious = assign.best_ious
    box_area = boxes.box_area
    box_convert = boxes.box_convert
    box_iou = boxes.box_iou
    count_matched = matching.count_matched
    decode = decoding.decode
    decode_points = decoding.decode_points
    find_flaws = matching.find_flaws
    find_detections = postprocessor.find_detections
    match = assign.match
    mirror_box_iou = mirror.mirror_box_iou
    mirror_prior_box = mirror.mirror_prior_box
    nms = suppression.nms
    offsets_from_counts = boxes.offsets_from_counts
    pick = detection.pick
    prior_box = priors.prior_box
    run_matcher = matching.run_matcher
    soft_nms = soft_suppression.soft_nms
    survey_batch = survey.survey_batch
    write_detections = detection.write_detections
    write_matched = matching.write_matched
    write_results = postprocessor.write_results
    write_sparse = assign.write_sparse

"""Exact, fast kernels for object detectors: priors, IoU, target assignment, decoding and NMS."""

from . import mirror
from ._backends.choose import synchronize
from ._version import __version__ as __version__
from .assign.assigner import Assigner
from .assign.atss import ATSSAssigner
from .assign.fcos import FCOSAssigner
from .assign.hungarian import HungarianAssigner
from .assign.max_iou import MaxIoUAssigner
from .assign.simota import SimOTAAssigner
from .assign.soft_label import SoftLabelAssigner
from .assign.task_aligned import TaskAlignedAssigner
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .io.annotations import Annotations
from .io.priors_file import load_priors
from .io.prototxt import read_prototxt
from .io.reading import read_annotations
from .io.target_file import TargetFile, load_targets
from .jobs.batches import encode_dataset
from .jobs.fitting import fit_priors
from .pairs import box_pairs
from .postprocess.decoding import decode, decode_points
from .postprocess.detection import detect
from .postprocess.families import postprocessor_names
from .postprocess.family import Family, Output
from .postprocess.letterbox import Letterbox
from .postprocess.postprocessor import Postprocessor
from .postprocess.suppression import merge_boxes, nms, soft_nms
from .priors.anchors import strided_anchors
from .priors.generators import anchor_grid, default_boxes
from .priors.layer import PriorBox
from .priors.levels import Grid
from .priors.points import point_grid
from .priors.presets import preset, preset_names
from .priors.prior_set import PriorSet
from .report.coverage import Coverage, coverage
from .targets import (
    Assignment,
    Detections,
    MaskDetections,
    Pairs,
    PointDetections,
    PoseDetections,
    RotatedDetections,
    SparseAssignment,
    SparseTargets,
    Targets,
)

__all__ = [
    "ATSSAssigner",
    "Annotations",
    "Assigner",
    "Assignment",
    "Coverage",
    "Detections",
    "FCOSAssigner",
    "Family",
    "Grid",
    "HungarianAssigner",
    "Letterbox",
    "MaskDetections",
    "MaxIoUAssigner",
    "Output",
    "Pairs",
    "PointDetections",
    "PoseDetections",
    "Postprocessor",
    "PriorBox",
    "PriorSet",
    "RotatedDetections",
    "SimOTAAssigner",
    "SoftLabelAssigner",
    "SparseAssignment",
    "SparseTargets",
    "TargetFile",
    "Targets",
    "TaskAlignedAssigner",
    "anchor_grid",
    "box_area",
    "box_convert",
    "box_iou",
    "box_pairs",
    "coverage",
    "decode",
    "decode_points",
    "default_boxes",
    "detect",
    "encode_dataset",
    "fit_priors",
    "load_priors",
    "load_targets",
    "merge_boxes",
    "mirror",
    "nms",
    "offsets_from_counts",
    "point_grid",
    "postprocessor_names",
    "preset",
    "preset_names",
    "read_annotations",
    "read_prototxt",
    "soft_nms",
    "strided_anchors",
    "synchronize",
]

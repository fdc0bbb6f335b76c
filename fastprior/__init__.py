"""Exact, fast kernels for object detectors: priors, IoU, target assignment, decoding and NMS."""

from typing import TYPE_CHECKING

from ._util import process as _process  # It notes how things stand now.
from ._version import __version__ as __version__

# A name's module is imported when the name is first used. Editors read the imports below.
_MODULES = {
    "_inputs.devices": "synchronize",
    "assign.assigner": "Assigner",
    "assign.atss": "ATSSAssigner",
    "assign.fcos": "FCOSAssigner",
    "assign.hungarian": "HungarianAssigner",
    "assign.max_iou": "MaxIoUAssigner",
    "assign.simota": "SimOTAAssigner",
    "assign.soft_label": "SoftLabelAssigner",
    "assign.task_aligned": "TaskAlignedAssigner",
    "boxes": "box_area box_convert box_iou offsets_from_counts",
    "decoding": "decode decode_points",
    "io.annotations": "Annotations",
    "io.archives": "load_priors",
    "io.prototxt": "read_prototxt",
    "io.reading": "read_annotations",
    "io.target_file": "TargetFile load_targets",
    "jobs.batches": "encode_dataset",
    "jobs.fitting": "fit_priors",
    "overlaps": "box_pairs",
    "postprocess.detection": "detect",
    "postprocess.families": "postprocessor_names",
    "postprocess.family": "Family Output",
    "postprocess.letterbox": "Letterbox",
    "postprocess.postprocessor": "Postprocessor",
    "priors.generators": "anchor_grid default_boxes point_grid strided_anchors",
    "priors.layer": "PriorBox",
    "priors.levels": "Grid",
    "priors.presets": "preset preset_names",
    "priors.prior_set": "PriorSet",
    "report.coverage": "Coverage coverage",
    "suppression": "merge_boxes nms soft_nms",
    "targets": "Assignment Augmented Detections MaskDetections Pairs PointDetections "
    "PoseDetections RotatedDetections SparseAssignment SparseTargets Targets Transformed",
    "tiling": "Tiling",
    "views": "Augmenter transform_boxes",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if TYPE_CHECKING:
    from . import mirror as mirror
    from ._inputs.devices import synchronize as synchronize
    from .assign.assigner import Assigner as Assigner
    from .assign.atss import ATSSAssigner as ATSSAssigner
    from .assign.fcos import FCOSAssigner as FCOSAssigner
    from .assign.hungarian import HungarianAssigner as HungarianAssigner
    from .assign.max_iou import MaxIoUAssigner as MaxIoUAssigner
    from .assign.simota import SimOTAAssigner as SimOTAAssigner
    from .assign.soft_label import SoftLabelAssigner as SoftLabelAssigner
    from .assign.task_aligned import TaskAlignedAssigner as TaskAlignedAssigner
    from .boxes import box_area as box_area
    from .boxes import box_convert as box_convert
    from .boxes import box_iou as box_iou
    from .boxes import offsets_from_counts as offsets_from_counts
    from .decoding import decode as decode
    from .decoding import decode_points as decode_points
    from .io.annotations import Annotations as Annotations
    from .io.archives import load_priors as load_priors
    from .io.prototxt import read_prototxt as read_prototxt
    from .io.reading import read_annotations as read_annotations
    from .io.target_file import TargetFile as TargetFile
    from .io.target_file import load_targets as load_targets
    from .jobs.batches import encode_dataset as encode_dataset
    from .jobs.fitting import fit_priors as fit_priors
    from .overlaps import box_pairs as box_pairs
    from .postprocess.detection import detect as detect
    from .postprocess.families import postprocessor_names as postprocessor_names
    from .postprocess.family import Family as Family
    from .postprocess.family import Output as Output
    from .postprocess.letterbox import Letterbox as Letterbox
    from .postprocess.postprocessor import Postprocessor as Postprocessor
    from .priors.generators import anchor_grid as anchor_grid
    from .priors.generators import default_boxes as default_boxes
    from .priors.generators import point_grid as point_grid
    from .priors.generators import strided_anchors as strided_anchors
    from .priors.layer import PriorBox as PriorBox
    from .priors.levels import Grid as Grid
    from .priors.presets import preset as preset
    from .priors.presets import preset_names as preset_names
    from .priors.prior_set import PriorSet as PriorSet
    from .report.coverage import Coverage as Coverage
    from .report.coverage import coverage as coverage
    from .suppression import merge_boxes as merge_boxes
    from .suppression import nms as nms
    from .suppression import soft_nms as soft_nms
    from .targets import Assignment as Assignment
    from .targets import Augmented as Augmented
    from .targets import Detections as Detections
    from .targets import MaskDetections as MaskDetections
    from .targets import Pairs as Pairs
    from .targets import PointDetections as PointDetections
    from .targets import PoseDetections as PoseDetections
    from .targets import RotatedDetections as RotatedDetections
    from .targets import SparseAssignment as SparseAssignment
    from .targets import SparseTargets as SparseTargets
    from .targets import Targets as Targets
    from .targets import Transformed as Transformed
    from .tiling import Tiling as Tiling
    from .views import Augmenter as Augmenter
    from .views import transform_boxes as transform_boxes
else:
    __all__ = sorted([*_HOMES, "mirror"])

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fastprior' has no attribute {name!r}")
        module = _process.import_late(f"{__name__}.{_HOMES.get(name, name)}")
        globals()[name] = getattr(module, name) if name in _HOMES else module
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

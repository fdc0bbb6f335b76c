"""Exact, fast prior boxes, IoU and target assignment for single-shot detectors."""

from . import mirror
from ._version import __version__ as __version__
from .assign import Assigner
from .boxes import box_area, box_convert, box_iou, offsets_from_counts
from .io.annotations import Annotations
from .io.prototxt import read_prototxt
from .io.reading import read_annotations
from .io.target_file import load_targets
from .priors.generators import anchor_grid, default_boxes
from .priors.layer import PriorBox
from .priors.presets import preset, preset_names
from .priors.prior_set import PriorSet
from .targets import SparseTargets, Targets

__all__ = [
    "Annotations",
    "Assigner",
    "PriorBox",
    "PriorSet",
    "SparseTargets",
    "Targets",
    "anchor_grid",
    "box_area",
    "box_convert",
    "box_iou",
    "default_boxes",
    "load_targets",
    "mirror",
    "offsets_from_counts",
    "preset",
    "preset_names",
    "read_annotations",
    "read_prototxt",
]

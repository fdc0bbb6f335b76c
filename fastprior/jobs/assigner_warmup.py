"""Tiny calls that launch every kernel of the assigners that share one call."""

import numpy as np

from .._inputs.backend import Backend
from ..assign.atss import ATSSAssigner
from ..assign.fcos import FCOSAssigner
from ..assign.hungarian import HungarianAssigner
from ..assign.max_iou import MaxIoUAssigner
from ..assign.simota import SimOTAAssigner
from ..assign.task_aligned import TaskAlignedAssigner
from ..priors.generators import point_grid


def warm_assigners(backend: Backend) -> None:
    """They compute in float32 whatever they are given, and soft labels have SimOTA's kernels."""
    priors = point_grid(16, [8])
    with backend:
        boxes = backend.result(np.array(priors))
        for plain in (ATSSAssigner(priors), FCOSAssigner(priors), MaxIoUAssigner(priors)):
            plain(boxes, None)
        ATSSAssigner(priors, ignore_iof=0.5)(boxes, None, regions=boxes)
        plain.sparse(boxes, None)
        scores = backend.result(np.zeros_like(priors.boxes))
        for reading in (HungarianAssigner(), SimOTAAssigner(priors), TaskAlignedAssigner(priors)):
            reading(boxes, None, scores=scores, predicted=boxes)

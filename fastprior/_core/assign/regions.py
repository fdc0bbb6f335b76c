"""mmdetection's IoU, and its ignore regions."""

from typing import Any

import numpy as np

from ..boxes.geometry import NO_OFFSET, area, overlap_and_union, overlap_sides
from ..math.arithmetic import divide, greater, mul, shared
from ..strided import box_in, is_finite_box
from ..types import Box, Real
from .ground_truth import part_of
from .records import RaggedRef

_LEAST_AREA = np.float32(1e-6)


@shared
def floored_iou(a: Box, a_area: Real, b: Box, b_area: Real) -> Real:
    """I / max(A + B - I, 1e-6)"""
    overlap, union = overlap_and_union(a, a_area, b, b_area, NO_OFFSET)
    return divide(overlap, greater(union, _LEAST_AREA))


@shared
def pair_iou(a: Box, b: Box) -> Real:
    return floored_iou(a, area(a, NO_OFFSET), b, area(b, NO_OFFSET))


@shared
def covers(region: Box, prior: Box, threshold: Real) -> Any:
    """Whether more than that share of the prior lies in the region."""
    width, height = overlap_sides(prior, region, NO_OFFSET)
    return divide(mul(width, height), greater(area(prior, NO_OFFSET), _LEAST_AREA)) > threshold


@shared
def is_in_a_region(regions: RaggedRef, image: int, prior: Box, threshold: Real) -> bool:
    ref, count = part_of(regions, image)
    for row in range(count):
        region = box_in(ref, image, row)
        if is_finite_box(region) and covers(region, prior, threshold):
            return True
    return False

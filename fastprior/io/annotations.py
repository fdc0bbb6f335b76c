"""A data set's boxes, whatever file they came from."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from .._records import Array
from .._scalar import is_valid_box
from ..priors.prior_set import PriorSet


@dataclass(frozen=True, eq=False)
class Annotations:
    """The boxes of all images, concatenated in image order.

    boxes: (N, 4) float64 x1, y1, x2, y2 in pixels.
    labels: (N,) int64 from 1 to K; label k is class_names[k - 1].
    counts: (B,) int64 boxes per image.
    image_ids: (B,) int64, or text if any id is not a number.
    image_sizes: (B, 2) int64 height, width.
    skipped: how many annotations were left out, by reason.
    """

    boxes: Array
    labels: Array
    counts: Array
    image_ids: Array
    image_sizes: Array
    class_names: tuple[str, ...]
    skipped: dict[str, int]

    @property
    def offsets(self) -> Array:
        """(B + 1,) int64. Image i has rows offsets[i] to offsets[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.counts)]).astype(np.int64)


def without_invalid_boxes(data: Annotations) -> Annotations:
    """Leave out, and count, the boxes that an Assigner would refuse."""
    finite = np.isfinite(data.boxes).all(axis=1)
    flat = finite & (data.boxes[:, 2:] <= data.boxes[:, :2]).any(axis=1)
    valid = is_valid_box(tuple(data.boxes.T))
    reasons = {"not_finite": int((~valid & ~flat).sum()), "no_area": int(flat.sum())}
    images = np.repeat(np.arange(len(data.counts)), data.counts)
    return replace(
        data,
        boxes=data.boxes[valid],
        labels=data.labels[valid],
        counts=np.bincount(images[valid], minlength=len(data.counts)).astype(np.int64),
        skipped=dict(Counter(data.skipped) + Counter(reasons)),
    )


def stretched(data: Annotations, priors: PriorSet) -> Annotations:
    """The boxes in the priors' units and precision, each image stretched to the priors' image."""
    sizes = np.repeat(data.image_sizes, data.counts, axis=0)[:, [1, 0, 1, 0]]
    height, width = (1, 1) if priors.normalized else priors.image_size
    boxes = (data.boxes / sizes * [width, height, width, height]).astype(priors.boxes.dtype)
    # Rounding can flatten a very thin box.
    return without_invalid_boxes(replace(data, boxes=boxes))

"""The batches that the assignment benchmarks run on."""

from typing import NamedTuple

import numpy as np

import fastprior
from fastprior.io.annotations import stretched


class Job(NamedTuple):
    title: str
    priors: fastprior.PriorSet
    boxes: np.ndarray
    labels: np.ndarray  # int32 on every side, as DALI needs
    counts: np.ndarray

    @property
    def batch(self):
        return self.boxes, self.labels, self.counts if len(self.counts) > 1 else None

    @property
    def images(self):
        return [np.split(part, np.cumsum(self.counts)[:-1]) for part in (self.boxes, self.labels)]


def coco_job(annotations, name, images, image_size=None):
    priors = fastprior.preset(name, image_size)
    data = stretched(annotations, priors)
    counts = data.counts[:images]
    rows = slice(counts.sum())
    title = f"Assign, {name} x {len(counts)}"
    return Job(title, priors, data.boxes[rows], data.labels[rows].astype("int32"), counts)


def crowded_job(images, boxes, side=800):
    """Boxes of 8 to 48 pixels a side, against RetinaNet's priors."""
    random, total = np.random.default_rng(0), images * boxes
    corners, sides = random.uniform(0, side - 48, (total, 2)), random.uniform(8, 48, (total, 2))
    return Job(
        f"Assign, retinanet, {images} x {boxes} small boxes",
        fastprior.preset("retinanet", side),
        np.hstack([corners, corners + sides]).astype("float32"),
        random.integers(1, 81, total, "int32"),
        np.full(images, boxes),
    )

"""A synthetic data set with the box counts, sizes and shapes of COCO."""

import numpy as np

from .._inputs.devices import cuda_status
from .annotations import Annotations

# Fitted to COCO val2017, with sides as fractions of the image's: a mean and a deviation.
_LOG_SIZE = (-2.15, 1.1)
_LOG_ASPECT = (-0.33, 0.76)
_MEAN_COUNT = 7.4
_IMAGE_SIZES = [(480, 640), (427, 640), (640, 480), (375, 500)]
_CLASSES = ("circle", "square", "triangle", "star", "ring")


def demo_annotations(device: str) -> Annotations:
    """What the commands run on without a file. The simulator takes seconds for an image."""
    simulated = device == "cuda" and cuda_status().state == "simulated"
    return synthetic_annotations(4 if simulated else 512)


def synthetic_annotations(images: int, seed: int = 0) -> Annotations:
    random = np.random.default_rng(seed)
    counts = random.geometric(1 / _MEAN_COUNT, images).astype(np.int64)
    counts[random.random(images) < 0.01] = 0
    total = int(counts.sum())
    log_size, log_aspect = random.normal(*_LOG_SIZE, total), random.normal(*_LOG_ASPECT, total)
    sides = np.exp(log_size[:, None] + np.outer(log_aspect, [0.5, -0.5])).clip(0.004, 1)
    corner = random.random((total, 2)) * (1 - sides)
    image_sizes = random.choice(np.array(_IMAGE_SIZES, np.int64), images)
    pixels = np.repeat(image_sizes, counts, axis=0)[:, [1, 0, 1, 0]]
    return Annotations(
        boxes=(np.hstack([corner, corner + sides]) * pixels).round(2),
        labels=random.integers(1, len(_CLASSES) + 1, total),
        counts=counts,
        image_ids=np.arange(1, images + 1, dtype=np.int64),
        image_sizes=image_sizes,
        class_names=_CLASSES,
        skipped={},
        image_names=tuple(f"synthetic-{image}" for image in range(1, images + 1)),
    )

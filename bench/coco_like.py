"""Synthetic boxes that cost an assigner about what real ones do.

The constants are fitted to COCO val2017, with sides as fractions of the image's. Unlike the
commands' demo data, crowded images have smaller boxes, and every batch has the usual mix of counts.
"""

import dataclasses
from statistics import NormalDist

import numpy as np

from fastprior.io.synthetic import synthetic_annotations

BATCH = 16
LOG_COUNT = NormalDist(1.53, 1.0)
LOG_SIZE_ALONE, SHRINKING = -0.87, 0.547  # The log size falls with the log of the count.
BETWEEN_IMAGES, WITHIN_AN_IMAGE = 0.5, 0.87
LOG_ASPECT = (-0.34, 0.79)
AT_AN_EDGE = (0.14, 0.08)


def coco_like(images, seed=0):
    random, plain = np.random.default_rng(seed), synthetic_annotations(images, seed)
    usual = np.exp([LOG_COUNT.inv_cdf((nth + 0.5) / BATCH) for nth in range(BATCH)]).round()
    batches = [random.permutation(usual) for _ in range(0, images, BATCH)]
    counts = np.concatenate(batches)[:images].astype(np.int64)
    typical = random.normal(LOG_SIZE_ALONE - SHRINKING * np.log(counts), BETWEEN_IMAGES)
    log_size = random.normal(np.repeat(typical, counts), WITHIN_AN_IMAGE)
    log_aspect = random.normal(*LOG_ASPECT, len(log_size))
    sides = np.exp(log_size[:, None] + np.outer(log_aspect, [0.5, -0.5])).clip(0.004, 1)
    place = random.random(sides.shape)
    corner = np.where(random.random(sides.shape) < AT_AN_EDGE, place.round(), place) * (1 - sides)
    pixels = np.repeat(plain.image_sizes, counts, axis=0)[:, [1, 0, 1, 0]]
    return dataclasses.replace(
        plain,
        boxes=(np.hstack([corner, corner + sides]) * pixels).round(2),
        labels=random.integers(1, len(plain.class_names) + 1, len(sides)),
        counts=counts,
    )

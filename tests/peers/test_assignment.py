"""Live against torchvision and DALI on the CPU, on seeded random batches."""

import numpy as np
import pytest

import fastprior
from fastprior.io.annotations import stretched
from fastprior.io.synthetic import synthetic_annotations
from fixtures import peers


def batch(priors, seed, images=12):
    """Odd seeds snap boxes to a coarse grid and repeat some, for ties. Labels name the rows."""
    data = stretched(synthetic_annotations(images, seed), priors)
    boxes = np.split(data.boxes, data.offsets[1:-1])
    if seed % 2:
        cell = np.float32((1 if priors.normalized else min(priors.image_size)) / 32)
        boxes = [
            np.hstack([np.floor(b[:, :2] / cell), np.ceil(b[:, 2:] / cell)]) * cell for b in boxes
        ]
        boxes = [np.vstack([b, b[:2]]) for b in boxes]
    return boxes, [np.arange(1, len(b) + 1) for b in boxes]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "size", "rule", "positive", "negative"),
    [
        ("ssd300", None, "ssd", 0.5, None),
        ("ssd300-torchvision", None, "ssd", 0.5, None),
        ("ssdlite320", None, "ssd", 0.6, None),
        ("retinaface", (200, 300), "retinanet", 0.35, 0.35),
        ("retinanet", (320, 448), "retinanet", 0.5, 0.4),
        ("faster-rcnn", (300, 260), "retinanet", 0.7, 0.3),
    ],
)
def test_torchvision(name, size, rule, positive, negative, seed):
    priors = fastprior.preset(name, size)
    images = batch(priors, seed)
    ours = fastprior.Assigner(priors, rule=rule, positive=positive, negative=negative)(*images)
    theirs = peers.torchvision_assigner(priors, priors.variances, rule, positive, negative)
    matched, _, deltas = zip(*theirs(*images)(), strict=True)
    np.testing.assert_array_equal(ours.matched, np.stack(matched))
    np.testing.assert_allclose(ours.deltas[ours.matched >= 0], np.concatenate(deltas), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("name", "positive"), [("ssd300", 0.5), ("mobilenet-ssd", 0.25), ("faceboxes", 0.5)]
)
def test_dali(name, positive, seed):
    priors = fastprior.preset(name)
    images = batch(priors, seed)
    ours = fastprior.Assigner(priors, rule="dali", positive=positive)(*images)
    theirs = peers.dali_assigner(priors, priors.variances, len(images[0]), 1, positive)
    deltas, labels = (np.array(part.as_tensor()) for part in theirs(*images)())
    np.testing.assert_array_equal(ours.matched, labels - 1)
    np.testing.assert_allclose(ours.deltas[labels > 0], deltas[labels > 0], atol=1e-4)

"""Augmented targets beside DALI's, a whole epoch of them, and tiles' detections joined."""

import itertools

import numpy as np
import pytest

import fastprior
from fastprior.io.annotations import stretched
from fixtures import peers, tiles
from fixtures.coco_like import coco_like

PRIORS = fastprior.preset("ssd300")


def augmented_targets(data):
    """Each call draws new views, as a training run does."""
    augment, assigner = fastprior.Augmenter(300, normalized=True), fastprior.Assigner(PRIORS)
    given = data.boxes.astype("float32"), data.labels, data.counts
    seeds, firsts = np.arange(len(data)), itertools.count(0, len(data))

    def call():
        batch = augment(*given, photo_sizes=data.image_sizes, seeds=seeds + next(firsts))
        return assigner.sparse(batch.boxes, batch.labels, batch.counts)

    return call


def plain_targets(data):
    data, assigner = stretched(data, PRIORS), fastprior.Assigner(PRIORS)
    given = data.boxes.astype("float32"), data.labels, data.counts
    return lambda: assigner.sparse(*given)


@pytest.mark.parametrize("side", ["fastprior", "floor: not augmented", "DALI"])
def test_a_batch(measure, annotations, size, threads, side):
    """The sides draw different views, so only their share of images with a positive is checked."""
    data = annotations[: size(64, 8)]
    title, wanted = f"Augmented targets, ssd300 x {len(data)}", 0.8 * np.count_nonzero(data.counts)

    def check(result):
        counts = np.array(result[1].as_tensor()).sum(1) if side == "DALI" else result.counts
        assert np.count_nonzero(counts) >= wanted

    if side != "DALI":
        make = augmented_targets if side == "fastprior" else plain_targets
        return measure(title, side, make(data), check)
    pytest.importorskip("nvidia.dali")
    data = stretched(data, PRIORS)
    parts = data.boxes.astype("float32").clip(0, 1), data.labels
    images = [np.split(part, np.cumsum(data.counts)[:-1]) for part in parts]
    prepare = peers.dali_assigner(PRIORS, PRIORS.variances, len(data), threads, augments=True)
    return measure(title, side, prepare(*images), check)


@pytest.fixture(scope="module")
def data_set(size):
    return coco_like(size(120_000, 160))


@pytest.mark.parametrize("side", ["fastprior", "floor: not augmented"])
def test_an_epoch(measure, data_set, side):
    make = augmented_targets if side == "fastprior" else plain_targets
    measure(f"Augmented targets, an epoch of {len(data_set):,} images", side, make(data_set))


@pytest.mark.parametrize("count", [10_000, 100_000])
def test_joining(measure, size, count):
    """The photo grows with the crowd. Each object is found in 1.6 tiles on average."""
    objects = size(count, count // 100) / 1.63
    scene = tiles.scene(round(objects), side=round(4000 * (objects / 8000) ** 0.5))

    def check(result):
        assert min(scene.recall_and_precision(result[0])) >= size(0.99, 0.9)

    measure("Joining tiles", f"{count:,} boxes", scene.join, check)

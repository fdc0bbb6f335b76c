"""The simulator usually runs two blocks of two threads. Here it runs other shapes."""

import numpy as np
import pytest

import fastprior
from fastprior.cuda.runtime.simulator import Simulator
from fixtures import oracles

from .. import samples
from ..support import Backend, assert_same_bits


@pytest.fixture(params=[(3, 32), (5, 7)], ids=str)
def device(request, monkeypatch):
    blocks, threads = request.param
    monkeypatch.setattr(Simulator, "blocks", blocks)
    monkeypatch.setattr(Simulator, "threads", threads)
    return Backend("cuda")


def test_assignment(device):
    random = np.random.default_rng(0)
    priors = samples.lattice_boxes(random, 600).astype("float32")
    boxes = np.repeat(samples.mixed_boxes(random, 2, priors), 2, axis=0)
    expected = oracles.match(priors, boxes, "caffe")
    assigner = fastprior.Assigner(priors, variances=1, rule="caffe")
    np.testing.assert_array_equal(device.get(assigner(device.put(boxes)).matched), expected)
    sparse = device.fetch(assigner.sparse(device.put(boxes)))
    np.testing.assert_array_equal(sparse.prior, np.flatnonzero(expected != -1))


def test_inference(device):
    random = np.random.default_rng(0)
    boxes, scores = samples.lattice_boxes(random, 12, extent=4), random.random((12, 2)).round(1)
    kept = fastprior.nms(device.put(boxes), device.put(scores[:, 0]), 0.2)
    assert device.get(kept).tolist() == oracles.nms(boxes, scores[:, 0], 0.2, None)
    options = {
        "background": None,
        "score_threshold": 0.3,
        "iou_threshold": 0.2,
        "top_k": 5,
        "max_detections": 4,
    }
    found = fastprior.detect(
        boxes, device.put(0 * boxes), device.put(scores), variances=1, **options
    )
    assert device.get(found.prior).tolist() == oracles.detect(boxes, scores, **options)[1]


def test_the_other_kernels(device):
    boxes = samples.irregular_boxes(np.random.default_rng(0), 40)
    on_device = device.put(boxes)
    assert_same_bits(device.get(fastprior.box_iou(on_device, on_device)), oracles.iou(boxes, boxes))
    offsets = fastprior.offsets_from_counts(device.put(np.arange(300)))
    assert_same_bits(device.get(offsets), np.cumsum([0, *range(300)]))
    layer = fastprior.PriorBox(30, 60, 2, image_size=300)
    assert_same_bits(device.get(layer.generate((33, 9), device="cuda")), layer.generate((33, 9)))

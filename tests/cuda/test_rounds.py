"""Inputs that pass each kernel's inner sizes. For the simulator the sizes are made small."""

import numpy as np
import pytest

import fastprior
from fastprior.cuda import anchor as rules
from fastprior.cuda import index as search
from fastprior.cuda import select as sort
from fastprior.cuda import suppression
from fastprior.cuda.postprocess import candidates as shortlist
from fastprior.cuda.postprocess import walk as postprocessor
from fastprior.cuda.runtime.language import SIMULATED
from fixtures import oracles

from .. import samples
from ..support import Backend, assert_same_bits

SMALL = {
    sort: {"_RUN": 4, "_WAYS": 3},
    suppression: {"_CHUNK": 64, "_GROUP": 32, "_TILE": 32},
    search: {"_TWIGS": 2, "_TILES": 32},
    shortlist: {
        "_CAPACITY": 20,
        "_BINS": 16,
        "_CLASSES": 3,
        "_LEAST_PRIORS": 8,
        "_PRIORS_PER_ROW": 0,
    },
    postprocessor: {"_ROUND": 8, "_POOL": 32},
    rules: {"_STAGE": 4},
}


@pytest.fixture
def device(monkeypatch):
    for module, sizes in SMALL.items() if SIMULATED else ():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)
    return Backend("cuda")


@pytest.mark.parametrize("kind", ["scattered", "chain"])
def test_nms_over_several_merges_and_chunks(device, kind):
    count, random = 150 if SIMULATED else 8400, np.random.default_rng(0)
    boxes = samples.irregular_boxes(random, count, extent=int(count**0.5)).astype("float32")
    scores, classes = random.random(count, "float32").round(2), random.integers(2, size=count)
    if kind == "chain":  # Each box hangs on the one before it.
        chain = np.arange(count // 16)
        boxes[chain], scores[chain], classes[chain] = (
            chain[:, None] * [1, 0, 1, 0] + [0, -9, 4, -8],
            2,
            0,
        )
    kept = fastprior.nms(device.put(boxes), device.put(scores), 0.4, classes=device.put(classes))
    assert device.get(kept).tolist() == oracles.nms(boxes, scores, 0.4, classes)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("top_k", "most"), [(10**6, 5), (10**6, 300), (2, 5)])
def test_detect_when_the_best_candidates_suppress_each_other(device, top_k, most, ties):
    """The first round keeps too few, and the shortlist runs out."""
    count, random = 40 if SIMULATED else 2600, np.random.default_rng(0)
    priors = samples.irregular_boxes(random, count, extent=60).astype("float32")
    scores = random.uniform(0, 0.5, (2, count, 3)).astype("float32")
    priors[: count // 2] = priors[0]
    scores[0, : count // 2] += 0.5
    scores = scores.round(1) if ties else scores
    options = {"background": 2, "score_threshold": 0.05, "iou_threshold": 0.3, "top_k": top_k}
    options["max_detections"] = most
    deltas = np.zeros((2, count, 4), "float32")
    found = fastprior.detect(priors, device.put(deltas), device.put(scores), variances=1, **options)
    boxes = fastprior.decode(priors, deltas[0], variances=1)
    for image, own in zip(map(device.fetch, found), scores, strict=True):
        assert (image.labels.tolist(), image.prior.tolist()) == oracles.detect(
            boxes, own, **options
        )


@pytest.mark.parametrize("softmax", [False, True])
def test_detect_goes_on_below_the_shortlists_floor(device, softmax):
    """All priors above the floor have one box, so most detections lie below it."""
    count, random = 30 if SIMULATED else 5000, np.random.default_rng(0)
    priors = samples.irregular_boxes(random, count, extent=200).astype("float32")
    scores = random.uniform(0, 0.4, (count, 3)).astype("float32")
    priors[: count * 3 // 4] = priors[0]
    scores[: count * 3 // 4, 1] += 0.5
    scores = 9 * scores if softmax else scores
    options = {
        "background": 0,
        "variances": 1,
        "softmax": softmax,
        "top_k": count,
        "max_detections": 9,
    }
    expected = fastprior.detect(priors, 0 * priors, scores, **options)
    found = device.fetch(
        fastprior.detect(priors, device.put(0 * priors), device.put(scores), **options)
    )
    assert (expected.prior >= count * 3 // 4).sum() > 4
    for name, part in vars(expected).items():
        assert_same_bits(getattr(found, name), part)


@pytest.mark.filterwarnings("ignore:unless the scene")
@pytest.mark.parametrize("scope", ["image", "level", "class"])
def test_a_postprocessor_whose_shortlist_is_whole_or_runs_out_or_stays_empty(device, scope):
    """The images have few candidates, too many, too many that tie for the best, and none."""
    side, classes, top_k = (32, 4, 78) if SIMULATED else (160, 20, 9900)
    top_k //= {"image": 1, "level": 3, "class": classes}[scope]
    settings = {"multi_label": True, "iou_threshold": 0.1, "top_k": top_k, "top_k_of": scope}
    post, random = fastprior.Postprocessor("yolov8", side, **settings), np.random.default_rng(0)
    output = random.random((4, 4 + classes, len(post.priors)), "float32")
    output[:, :4] = 50 + 40 * output[:, :4] ** 9
    output[0, 4:] *= output[0, 4:] > 0.9
    output[1, 4:] = 0.3 + output[1, 4:] ** 9 / 2
    output[2, 4:] = np.where(output[2, 4:] > 0.1, 0.9, 0.5)
    output[3, 4:] = 0
    output[1:3, :5, -1] = 300, 300, 9, 9, 0.30001  # A lone box that no list has room for.
    found, expected = device.fetch(post(device.put(output))), post(output)
    assert len(post.priors) - 1 in expected[1].prior
    assert (expected.counts > 0).tolist() == [True, True, True, False]
    for name, part in vars(expected).items():
        assert_same_bits(getattr(found, name), part)


@pytest.mark.parametrize("rule", ["ssd", "retinanet", "caffe"])
def test_a_search_that_opens_every_twig(device, rule):
    """The box lies inside all the priors, which tie but for rounding."""
    count, random = 900 if SIMULATED else 270_000, np.random.default_rng(0)
    corners = random.random((count, 2), "float32")
    priors = np.hstack([corners, corners + 10])
    boxes = np.float32(
        [[4, 4, 5, 5]] * 2 + ([[3, 3, 6, 6 + i / 8] for i in range(4)] if SIMULATED else [])
    )
    targets = fastprior.Assigner(priors, variances=1, rule=rule)(device.put(boxes))
    assert_same_bits(device.get(targets.matched), oracles.match(priors, boxes, rule))

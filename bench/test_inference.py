"""NMS and detect beside their peers, on synthetic network outputs."""

import numpy as np
import pytest

import fastprior

from . import peers

THRESHOLD = 0.5


def proposals(count, kind):
    """Ten jittered boxes on each object, or boxes anywhere. 5,000 fill 1,000 x 1,000 pixels."""
    random, copies = np.random.default_rng(0), 10 if kind == "clustered" else 1
    extent = 1000 * max(1, count / 5000) ** 0.5
    centres = np.repeat(random.uniform(200, 200 + extent, (count // copies, 2)), copies, axis=0)
    sides = np.repeat(random.uniform(16, 96, (count // copies, 2)), copies, axis=0)
    centres += random.normal(0, 0.08, sides.shape) * sides
    sides *= np.exp(random.normal(0, 0.1, sides.shape))
    boxes = random.permutation(np.hstack([centres - sides / 2, centres + sides / 2]))
    return boxes.astype("float32"), ((random.permutation(count) + 1) / (count + 1)).astype(
        "float32"
    )


def ours(boxes, scores):
    return lambda: fastprior.nms(boxes, scores, THRESHOLD)


def torchvision(boxes, scores):
    nms, torch = pytest.importorskip("torchvision.ops").nms, pytest.importorskip("torch")
    boxes, scores = torch.from_numpy(boxes), torch.from_numpy(scores)
    return lambda: nms(boxes, scores, THRESHOLD)


def opencv(boxes, scores):
    nms = pytest.importorskip("cv2").dnn.NMSBoxes
    boxes = fastprior.box_convert(boxes.astype(float), "xyxy", "xywh")
    return lambda: nms(boxes, scores, 0, THRESHOLD)


def powerboxes(boxes, scores, function="nms"):
    nms, scores = getattr(pytest.importorskip("powerboxes"), function), scores.astype(float)
    return lambda: nms(boxes, scores, THRESHOLD, 0)


def lsnms(boxes, scores):
    nms, boxes, scores = pytest.importorskip("lsnms").nms, boxes.astype(float), scores.astype(float)
    return lambda: nms(boxes, scores, THRESHOLD)


SIDES = {
    "fastprior": ours,
    "torchvision": torchvision,
    "OpenCV": opencv,
    "powerboxes": powerboxes,
    "powerboxes, rtree": lambda *inputs: powerboxes(*inputs, "rtree_nms"),
    "lsnms": lsnms,
}


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("kind", ["clustered", "scattered"])
@pytest.mark.parametrize("count", [100, 5000, 100_000])
def test_nms(measure, size, count, kind, side):
    inputs = proposals(size(count, 100), kind)
    call = SIDES[side](*inputs)
    measure(
        f"NMS, {count:,} {kind}",
        side,
        call,
        check=lambda kept: same_boxes(kept, ours(*inputs)()),
        slow=count > 5000 and side in ("torchvision", "OpenCV", "powerboxes"),
    )


def same_boxes(theirs, expected):
    # Some peers take IoU in float64, which may turn one pair in millions.
    differing = set(np.asarray(theirs).tolist()) ^ set(expected.tolist())
    assert len(differing) <= len(expected) // 10_000


def detect_job(kind, scores):
    return f"detect, SSD300, 91 classes, {kind} ({(scores[..., 1:] > 0.01).sum():,} candidates)"


def head_outputs(priors, kind):
    """Like a trained model's: mostly background, and peaks on objects. Or an untrained one's."""
    random = np.random.default_rng(0)
    deltas, logits = (random.normal(size=(1, len(priors), width)) for width in (4, 91))
    if kind == "trained":
        logits[..., 0] += 7.5
        for box in random.choice(priors.boxes[5776:], 7):
            logits[0, :, random.integers(1, 91)] += 14 * fastprior.box_iou([box], priors)[0]
    scores = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    return deltas.astype("float32"), scores.astype("float32")


@pytest.mark.parametrize("kind", ["trained", "untrained"])
def test_detect(measure, kind):
    priors = fastprior.preset("ssd300-torchvision")
    deltas, scores = head_outputs(priors, kind)
    measure(
        detect_job(kind, scores),
        "fastprior",
        lambda: fastprior.detect(priors, deltas, scores, background=0),
    )


@pytest.mark.parametrize("kind", ["trained", "untrained"])
def test_torchvision_postprocess(measure, kind):
    pytest.importorskip("torchvision")
    priors = fastprior.preset("ssd300-torchvision")
    deltas, scores = head_outputs(priors, kind)
    expected = fastprior.detect(priors, deltas, scores, background=0)

    def check(found):
        np.testing.assert_array_equal(found[0]["labels"], expected.labels)
        np.testing.assert_allclose(found[0]["boxes"], expected.boxes, atol=1e-3)

    call = peers.torchvision_detect(priors, deltas, scores)
    measure(detect_job(kind, scores), "torchvision", call, check)

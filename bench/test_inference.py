"""NMS and detect beside their peers, on synthetic network outputs."""

import functools

import numpy as np
import pytest

import fastprior
from fixtures import peers
from fixtures.layouts import proposals

from . import runtimes

THRESHOLD = 0.5


def ours(boxes, scores, most=None):
    return lambda: fastprior.nms(boxes, scores, THRESHOLD, max_kept=most)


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


LIBRARIES = {
    "torchvision": torchvision,
    "OpenCV": opencv,
    "powerboxes": powerboxes,
    "powerboxes, rtree": lambda *inputs: powerboxes(*inputs, "rtree_nms"),
    "lsnms": lsnms,
}
RUNTIMES = {"OpenVINO": runtimes.openvino_nms, "ONNX Runtime": runtimes.onnxruntime_nms}
# The boxes, their kind, and the most to keep, which only the runtimes can be told.
CASES = [
    (5000, "on ten objects", None),
    (5000, "clustered", None),
    (5000, "scattered", None),
    (5000, "scattered and large", None),
    (5000, "on ten objects", 10),
    (5000, "scattered", 100),
    (1000, "on ten objects", None),
    (100, "on ten objects", None),
    (100, "scattered", None),
    (10, "scattered", None),
    (100_000, "clustered", None),
    (100_000, "scattered", None),
]
NMS_RUNS = [
    (*case, side) for case in CASES for side in ["fastprior", *RUNTIMES, *LIBRARIES]
    if not (case[2] and side in LIBRARIES)
]  # fmt: skip


@pytest.mark.parametrize(("count", "kind", "most", "side"), NMS_RUNS)
def test_nms(measure, size, threads, count, kind, most, side):
    boxes, scores = proposals(size(count, min(count, 300)), kind)
    call = ours(boxes, scores, most)
    expected = call()
    if side in RUNTIMES:
        call = RUNTIMES[side](boxes, scores, THRESHOLD, most or len(boxes), threads)
    elif side in LIBRARIES:
        call = LIBRARIES[side](boxes, scores)
    measure(
        f"NMS, {count:,} {kind}, {'the best ' * bool(most)}{len(expected):,} kept",
        side,
        call,
        check=lambda kept: same_boxes(kept, expected),
        slow=count > 5000 and side in ("torchvision", "OpenCV", "powerboxes", *RUNTIMES),
    )


def same_boxes(theirs, expected):
    # Some peers take IoU in float64, which may turn one pair in millions.
    differing = set(np.asarray(theirs).tolist()) ^ set(expected.tolist())
    assert len(differing) <= len(expected) // 10_000


def head_outputs(priors, kind, classes=91, as_logits=False):
    """Like a trained model's: mostly background, and peaks on objects. Or an untrained one's."""
    random = np.random.default_rng(0)
    deltas, logits = (random.normal(size=(1, len(priors), width)) for width in (4, classes))
    if kind == "trained":
        logits[..., 0] += 7.5
        for box in random.choice(priors.boxes[priors.level_offsets[1] :], 7):
            logits[0, :, random.integers(1, classes)] += 14 * fastprior.box_iou([box], priors)[0]
    scores = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    return deltas.astype("float32"), (logits if as_logits else scores).astype("float32")


# The priors, the classes, the kind of scores, and their threshold.
HEADS = [
    ("ssd300-torchvision", 91, "trained", 0.01),
    ("ssd300-torchvision", 91, "untrained", 0.01),
    ("ssd300-torchvision", 91, "trained", 0.5),
    ("mobilenet-ssd", 21, "trained", 0.5),
]
DETECT_RUNS = [
    (*head, side) for head in HEADS for side in ["fastprior", "OpenVINO", "OpenCV", "torchvision"]
    if side != "torchvision" or head[3] == 0.01
]  # fmt: skip


@pytest.mark.parametrize(("name", "classes", "kind", "threshold", "side"), DETECT_RUNS)
def test_detect(measure, threads, name, classes, kind, threshold, side):
    priors = fastprior.preset(name)
    deltas, scores = head_outputs(priors, kind, classes)
    job = f"detect, {name}, {kind}, {(scores[..., 1:] > threshold).sum():,} above {threshold}"

    def detect(given=priors, **options):
        return fastprior.detect(
            given, deltas, scores, background=0, score_threshold=threshold, **options
        )

    if side == "fastprior":
        measure(job, side, detect)
    elif side == "OpenVINO":
        call = runtimes.openvino_detect(priors, deltas, scores, threshold, threads)
        measure(job, side, call, lambda rows: same_rows(rows, detect(), priors))
    elif side == "OpenCV":
        unclipped = detect(priors.boxes, variances=priors.variances)
        call = runtimes.opencv_detect(priors, deltas, scores, threshold)
        measure(job, side, call, lambda rows: same_rows(rows, unclipped, priors))
    else:
        call = peers.torchvision_detect(priors, deltas, scores)
        measure(job, side, call, lambda found: same_fields(found[0], detect()))


@pytest.mark.parametrize(
    "side", ["fastprior", "PyTorch's softmax, then detect", "floor: detect alone"]
)
@pytest.mark.parametrize("kind", ["trained", "untrained"])
def test_detect_with_a_softmax(measure, kind, side):
    torch, priors = pytest.importorskip("torch"), fastprior.preset("ssd300")
    deltas, logits = map(torch.tensor, head_outputs(priors, kind, 81, as_logits=True))
    detect, scores = (
        functools.partial(fastprior.detect, priors, deltas, background=0),
        logits.softmax(-1),
    )
    calls = {
        "fastprior": lambda: detect(logits, softmax=True),
        "PyTorch's softmax, then detect": lambda: detect(logits.softmax(-1)),
        "floor: detect alone": lambda: detect(scores),
    }
    measure(
        f"Logits to detections, ssd300, {kind}",
        side,
        calls[side],
        lambda found: same_fields(vars(found), detect(scores)),
    )


def same_rows(rows, expected, priors):
    """Caffe's rows go by class, and those in use come first."""
    rows = rows[np.logical_and.accumulate((rows[:, 0] == 0) & (rows[:, 2] > 0))]
    rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    np.testing.assert_array_equal(rows[:, 2], expected.scores)
    boxes = rows[:, 3:] * runtimes.extent(priors)
    same_fields({"labels": rows[:, 1], "boxes": boxes}, expected)


def same_fields(found, expected):
    assert len(expected.labels)
    np.testing.assert_array_equal(found["labels"], expected.labels)
    np.testing.assert_allclose(found["boxes"], expected.boxes, atol=1e-3)

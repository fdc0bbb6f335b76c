"""NMS and detect beside their peers, on synthetic network outputs."""

import numpy as np
import pytest

import fastprior

from . import peers, runtimes

THRESHOLD = 0.5


# The number of objects for so many boxes, the range of their sides, and the image's side.
KINDS = {
    "on ten objects": (lambda count: 10, (48, 320), 1000),
    "clustered": (lambda count: count // 10, (16, 96), 1000),
    "scattered": (lambda count: count, (16, 96), 1000),
    "scattered and large": (lambda count: count, (48, 320), 640),
}


def proposals(count, kind):
    """Jittered boxes on objects. Beyond 5,000 the image grows with them.

    As a detector's, most scores are low, and the better a box fits its object the higher its score
    tends to be. No two are equal.
    """
    random, (objects_of, lengths, image) = np.random.default_rng(0), KINDS[kind]
    objects, extent = objects_of(count), image * max(1, count / 5000) ** 0.5
    sides = random.uniform(*lengths, (objects, 2))
    centres = random.uniform(200, 200 + extent, (objects, 2))
    centres, sides = (np.repeat(part, count // objects, axis=0) for part in (centres, sides))
    errors = random.normal(size=(count, 4))
    centres += 0.08 * errors[:, :2] * sides
    sides *= np.exp(0.1 * errors[:, 2:])
    logits = random.normal(2.5 - 2 * np.linalg.norm(errors, axis=1))
    boxes, order = np.hstack([centres - sides / 2, centres + sides / 2]), random.permutation(count)
    return boxes[order].astype("float32"), _distinct(1 / (1 + np.exp(-logits[order])))


def _distinct(scores):
    """As float32, with each tie broken by the least step. The peers break ties differently."""
    order, steps = np.argsort(scores), np.arange(len(scores), dtype="int32")
    bits = scores.astype("float32").view("int32")
    bits[order] = np.maximum.accumulate(bits[order] - steps) + steps
    return bits.view("float32")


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


def head_outputs(priors, kind, classes=91):
    """Like a trained model's: mostly background, and peaks on objects. Or an untrained one's."""
    random = np.random.default_rng(0)
    deltas, logits = (random.normal(size=(1, len(priors), width)) for width in (4, classes))
    if kind == "trained":
        logits[..., 0] += 7.5
        for box in random.choice(priors.boxes[priors.level_offsets[1] :], 7):
            logits[0, :, random.integers(1, classes)] += 14 * fastprior.box_iou([box], priors)[0]
    scores = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    return deltas.astype("float32"), scores.astype("float32")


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

"""Outputs whose shapes fit a family, but whose values are something else."""

from unittest import mock

import numpy as np
import pytest

from fastprior import Postprocessor, postprocessor_names
from fastprior.postprocess import running
from fixtures.heads import sigmoid, synthetic_outputs

from ..support import assert_same_bits

RANDOM = np.random.default_rng(0)
SIZE = (96, 160)  # 315 points


def made(name, size=SIZE, classes=3, **settings):
    return synthetic_outputs(Postprocessor(name, size, **settings), classes, objects=1)


def with_columns(draw):
    (output,) = made("yolov8")
    return [np.concatenate([output, draw((1, 1, output.shape[2]))], axis=1, dtype="float32")]


def keypoints(shape):
    return np.hstack([RANDOM.uniform(0, most, shape) for most in (160, 96, 1) * 17])


def changed(name, change, columns=slice(None)):
    outputs = made(name)
    for part in outputs:
        part[:, columns] = change(part[:, columns])
    return outputs


def logit(p):
    return np.log(p / (1 - p))


def decoded(name):
    return made(name, coding="cxcywh")


def ssd_boxes_as_corners():
    post = Postprocessor("mobilenet-ssd")
    return [post.priors.boxes[None], synthetic_outputs(post, 2, objects=1)[1]]


def yolox_with_likely_classes():
    (output,) = decoded("yolox")
    output[..., 5:] = RANDOM.uniform(0.1, 0.6, output[..., 5:].shape)
    return [output]


def with_channels(name, count, anchors=1):
    maps = [part.reshape(1, anchors, -1, *part.shape[2:]) for part in made(name)]
    more = [RANDOM.normal(0, 1, (1, anchors, count, *part.shape[3:])) for part in maps]
    joined = [np.concatenate(pair, 2, dtype="float32") for pair in zip(maps, more, strict=True)]
    return [part.reshape(1, -1, *part.shape[3:]) for part in joined]


def as_corners(box):
    return np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2])


def yolov6():
    return [np.insert(made("yolov8")[0].transpose(0, 2, 1), 4, 1, axis=2)]


def faces_with_background_last():
    boxes, scores = made("faceboxes", 256, 1)
    return [boxes, scores[..., ::-1]]


def faces_as_logits():
    boxes, scores = made("faceboxes", 256, 1)
    return [boxes, np.log(scores + 1e-9)]


def ours(name, size=SIZE, **settings):
    return lambda: Postprocessor(name, size, **settings)


# The postprocessor, the wrong outputs, and the error.
CASES = {
    "pose": (ours("yolov8"), lambda: with_columns(keypoints), "last 51 .*Use yolov8-pose"),
    "segment": (
        ours("yolov8"),
        lambda: with_columns(lambda shape: RANDOM.normal(0, 1, (1, 32, shape[2]))),
        "last 32 .*segmentation",
    ),
    "obb": (
        ours("yolov8"),
        lambda: with_columns(lambda shape: RANDOM.uniform(-0.7, 2.3, shape)),
        "last 1 .*OBB",
    ),
    "untrained obb": (
        ours("yolov8"),
        lambda: with_columns(lambda shape: RANDOM.normal(0.78, 0.03, shape)),
        "last 1 .*OBB.*classes=4",
    ),
    "small angles": (
        ours("yolov8"),
        lambda: with_columns(lambda shape: RANDOM.uniform(0, 0.09, shape)),
        "last 1 .*OBB",
    ),
    "raw pose": (
        ours("yolov8-raw"),
        lambda: with_channels("yolov8-raw", 51),
        "last 51 .*keypoints",
    ),
    "raw obb": (ours("yolov8-raw"), lambda: with_channels("yolov8-raw", 1), "last 1 .*OBB"),
    "raw segment": (
        ours("yolov5-raw"),
        lambda: with_channels("yolov5-raw", 32, 3),
        "last 32 .*mask",
    ),
    "objectness of 1": (ours("yolov8"), yolov6, "objectness"),
    "corners": (ours("yolov8"), lambda: changed("yolov8", as_corners, slice(4)), 'coding="xyxy"'),
    "background last": (ours("faceboxes", 256), faces_with_background_last, 'background="last"'),
    "softmax logits": (ours("faceboxes", 256), faces_as_logits, "Apply the model's softmax"),
    "logits": (ours("yolov8"), lambda: changed("yolov8", logit, slice(4, None)), "logits=True"),
    "logits to yunet": (ours("yunet"), lambda: made("yunet", logits=True), "logits=True"),
    "probabilities": (ours("fcos"), lambda: made("fcos", logits=False), "logits=False"),
    "fractions": (
        ours("yolov8"),
        lambda: changed("yolov8", lambda box: box / 160, slice(4)),
        "fractions.*normalized=True",
    ),
    "no fractions": (ours("yolov8", variances=160), lambda: made("yolov8"), "far outside"),
    "decoded": (ours("yolox"), lambda: decoded("yolox"), 'decoded already.*coding="cxcywh"'),
    "decoded to fractions": (ours("mobilenet-ssd", 300), ssd_boxes_as_corners, "decoded already"),
    "undecoded": (ours("yolov8", 256), lambda: made("yolox", 256), "undecoded"),
    "objectness": (ours("yolov8"), yolox_with_likely_classes, "objectness"),
    "turned": (ours("yolov8"), lambda: made("yolov8", SIZE[::-1]), r"image_size=\(160, 96\)"),
    "another size": (
        ours("yolov8", 128),
        lambda: made("yolov8", (64, 256)),
        r"image_size=\(64, 256\)",
    ),
    "another size of yolov5": (
        ours("yolov5"),
        lambda: made("yolov5", SIZE[::-1]),
        r"image_size=\(160, 96\)",
    ),
    "swapped logits": (ours("retinanet", 64), lambda: made("retinanet", 64, 4)[::-1], "names"),
    "swapped too": (ours("efficientdet", 64), lambda: made("efficientdet", 64, 4)[::-1], "names"),
    "swapped probabilities": (ours("tf-ssd", 96), lambda: made("tf-ssd", 96)[::-1], "names"),
    "swapped before a softmax": (
        ours("tf-ssd", 96, softmax=True),
        lambda: made("tf-ssd", 96, logits=True)[::-1],
        "names",
    ),
    "swapped softmax": (ours("detr"), lambda: [abs(made("detr")[1]), made("detr")[0] + 9], "names"),
    "yolo26": (ours("yolov8-raw"), lambda: made("yolov8-raw", classes=80, bins=1), "bins=1"),
    "no pose": (ours("yolov8-pose"), lambda: made("yolov8", classes=80), "Use yolov8,"),
    "more keypoints": (ours("yolov8-pose"), lambda: made("yolov8-pose", points=21), "as points"),
    "no angle": (ours("yolov8-obb"), lambda: made("yolov8"), "angle looks like a score"),
    "ultralytics' detr": (
        ours("yolo-end2end"),
        lambda: made("rt-detr-ultralytics"),
        "use rt-detr-ultralytics",
    ),
    "no detr": (ours("rt-detr-ultralytics"), lambda: made("yolo-end2end"), "Check normalized"),
    "no labels": (ours("yolo-end2end"), lambda: made("yolox", classes=1), "column of labels"),
    "too few classes": (
        ours("yolo-end2end", classes=2),
        lambda: made("yolo-end2end", classes=80),
        "whole numbers below 2",
    ),
    "softmax to sigmoid": (ours("rt-detr"), lambda: made("detr"), "Use detr"),
    "sigmoid to softmax": (ours("detr"), lambda: made("rt-detr"), "Use rt-detr"),
    "activated": (ours("yolov5-raw"), lambda: changed("yolov5-raw", sigmoid), "yolov5-sigmoid"),
    "activated boxes": (
        ours("yolov5-raw", logits=False),
        lambda: changed("yolov5-raw", sigmoid),
        "yolov5-sigmoid",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_what_they_look_like(backend, case):
    if backend.simulated and case not in ("obb", "fractions", "turned"):
        pytest.skip("too slow in the simulator")
    post, outputs, message = CASES[case]
    with pytest.raises(ValueError, match=message):
        post()([backend.put(part) for part in outputs()])


@pytest.mark.parametrize("case", ["logits", "fractions", "decoded", "turned", "swapped logits"])
def test_after_right_outputs_of_the_same_shape(case):
    post, wrong, message = (CASES[case][0](), *CASES[case][1:])
    right = synthetic_outputs(post, 4 if "swapped" in case else 3, objects=1)
    post(right)
    batch = [np.concatenate(pair) for pair in zip(right, wrong(), strict=True)]
    for outputs in wrong(), batch, batch:
        with pytest.raises(ValueError, match=message):
            post(outputs)


@pytest.mark.parametrize(
    ("name", "shape", "row", "message"),
    [
        ("yolov8", (84, 8400), [0.5, 0.5, 0.2, 0.1, 0.9], "fractions"),
        ("yolov8", (84, 8400), [320, 320, 160, 80, 5], "logits"),
        ("yolov8", (56, 8400), [320, 320, 160, 80, 0.9, *[300, 310, 0.9] * 17], "pose"),
        ("yolox", (85, 8400), [320, 320, 160, 80, 1, 0.9], "decoded already"),
    ],
)
def test_one_prior_among_zeros_on_the_cpu(name, shape, row, message):
    output = np.zeros(shape, "float32")
    output[: len(row), 4321] = row
    with pytest.raises(ValueError, match=message):
        Postprocessor(name)(output if name == "yolov8" else output.T, (720, 1280))


def test_the_cures_work():
    wanted = Postprocessor("yolov8", SIZE)(made("yolov8")).boxes
    fractions = changed("yolov8", lambda box: box / [[160], [96], [160], [96]], slice(4))
    found = Postprocessor("yolov8", SIZE, variances=(160, 96, 160, 96))(fractions)
    np.testing.assert_allclose(found.boxes, wanted, atol=1e-3)
    assert_same_bits(Postprocessor("yolov8", SIZE, normalized=True)(fractions).boxes, found.boxes)
    last = Postprocessor("faceboxes", 256, background="last")(faces_with_background_last())
    first = Postprocessor("faceboxes", 256)(made("faceboxes", 256, 1))
    assert (last.prior.tolist(), {*last.labels.tolist()}) == (first.prior.tolist(), {0})
    found = Postprocessor("yolox", SIZE, coding="cxcywh", variances=1)(decoded("yolox"))
    np.testing.assert_allclose(
        found.boxes, Postprocessor("yolox", SIZE)(made("yolox")).boxes, 0, 1e-3
    )
    boxes, scores = made("retinanet", 64, 4)
    post = Postprocessor("retinanet", 64)
    for named in {"scores": scores, "boxes": boxes}, {"cls": scores, "output": boxes}:
        np.testing.assert_array_equal(post(named).boxes, post([boxes, scores]).boxes)


def test_boxes_that_fit_no_grid_pass():
    (output,) = made("yolov8")
    output[:, :2] = RANDOM.uniform(0, 96, output[:, :2].shape)
    assert Postprocessor("yolov8", SIZE)(output).offsets[-1]


@pytest.mark.parametrize("name", postprocessor_names())
def test_a_stream_of_right_outputs_is_seldom_looked_at(name):
    """Crowded and close-up scenes too: no frame may be refused."""
    post = Postprocessor(name, None if "ssd" in name else 128)
    frames = [synthetic_outputs(post, 2, images=8, objects=n, seed=n) for n in (0, 1, 4, 30)]
    check = running.refuse_implausible
    with mock.patch.object(running, "refuse_implausible", side_effect=check) as looked:
        for outputs in frames:
            post(outputs, 99)
        first = looked.call_count
        for outputs in frames:
            post(outputs, 99)
    assert 1 <= first == looked.call_count < 32

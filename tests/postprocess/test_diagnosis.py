"""Outputs whose shapes fit a family: those that no scene can cause, and all that one can."""

import warnings
from functools import partial

import numpy as np
import pytest
from numba import cuda

from fastprior import Postprocessor, postprocessor_names
from fixtures.heads import sigmoid, synthetic_outputs

from ..support import assert_same_bits, driver_calls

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


def rows(*given):
    """With padding after them."""
    return lambda: [np.pad(np.float32([given]), [(0, 0), (0, 300 - len(given)), (0, 0)])]


def yolov5_tflite():
    (output,) = made("yolov5", 640)
    output[..., :4] /= 640
    output[0, ::50, 2] = 2.35
    return [output]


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
    "corners": (ours("yolov8"), lambda: changed("yolov8", as_corners, slice(4)), 'coding="xyxy"'),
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
    "swapped sigmoids": (ours("rt-detr"), lambda: made("rt-detr", classes=4)[::-1], "names"),
    "swapped softmax": (ours("detr"), lambda: [abs(made("detr")[1]), made("detr")[0] + 9], "names"),
    "yolo26": (ours("yolov8-raw"), lambda: made("yolov8-raw", classes=80, bins=1), "bins=1"),
    "no pose": (ours("yolov8-pose"), lambda: made("yolov8", classes=80), "Use yolov8,"),
    "more keypoints": (ours("yolov8-pose"), lambda: made("yolov8-pose", points=21), "as points"),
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
    "activated": (ours("yolov5-raw"), lambda: changed("yolov5-raw", sigmoid), "yolov5-sigmoid"),
    "degrees": (
        ours("yolov8-obb"),
        lambda: changed("yolov8-obb", lambda angle: angle % np.pi * 57, slice(-1, None)),
        "must be radians",
    ),
    "rows in degrees": (ours("yolo-end2end-obb"), rows([50, 50, 40, 20, 0.9, 0, -45]), "radians"),
    "a larger export": (
        ours("yolo-end2end"),
        lambda: made("yolo-end2end", (192, 320)),
        "image_size",
    ),
    "rows of a larger export": (
        ours("yolo-end2end", 640),
        rows([100, 300, 200, 400, 0.9, 1], [900, 700, 1100, 900, 0.8, 2]),
        "outside the input of 640 x 640. Pass the model's own image_size",
    ),
    "centres": (
        ours("yolo-end2end"),
        lambda: made("yolo-end2end", coding="cxcywh"),
        'coding="cxcywh"',
    ),
    "rows of centres": (
        ours("yolo-end2end", 640),
        rows([50, 60, 300, 200, 0.9, 1], [320, 320, 160, 80, 0.5, 2], [99, 400, 150, 80, 0.5, 2]),
        "inverted",
    ),
    "centres to yolo-nas": (
        ours("yolo-nas"),
        lambda: made("yolo-nas", coding="cxcywh"),
        "inverted",
    ),
    "keypoints as fractions": (
        ours("yolo-end2end-pose", points=2),
        rows([9, 9, 90, 90, 0.9, 0, 0.3, 0.2, 1, 0.4, 0.5, 1]),
        "keypoints look like scores or fractions",
    ),
    "fewer keypoints": (
        ours("yolov8-pose"),
        lambda: made("yolov8-pose", classes=9, points=16),
        "as points",
    ),
    "probabilities to a softmax": (
        ours("faceboxes", 256, softmax=True),
        lambda: made("faceboxes", 256),
        "softmax=False",
    ),
    "infinity": (ours("yolo-end2end"), rows([9, 9, 50, 50, np.inf, 0]), "overflows"),
    "scores under the pixels' scale": (
        ours("yolov8"),
        lambda: changed("yolov8", lambda part: (part * 2).round() * 1.255, slice(4, None)),
        "they are quantised",
    ),
    "fractions with long sides": (
        ours("yolov5", 640),
        yolov5_tflite,
        r"not pixels. Pass normalized=True$",
    ),
    "activated boxes": (
        ours("yolov5-raw", logits=False),
        lambda: changed("yolov5-raw", sigmoid),
        "yolov5-sigmoid",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_what_they_look_like(backend, case):
    if backend.simulated and case not in (
        "obb",
        "fractions",
        "turned",
        "rows in degrees",
        "centres",
    ):
        pytest.skip("too slow in the simulator")
    post, outputs, message = CASES[case]
    with pytest.raises(ValueError, match=message):
        post()([backend.put(part) for part in outputs()])


# What a crowded scene could cause too.
DOUBTS = {
    "untrained obb": (
        ours("yolov8"),
        lambda: with_columns(lambda shape: RANDOM.normal(0.78, 0.03, shape)),
        "from class 3 on.*OBB.*classes=4",
    ),
    "raw pose": (ours("yolov8-raw"), lambda: with_channels("yolov8-raw", 51), "51 of .*keypoints"),
    "raw obb": (ours("yolov8-raw"), lambda: with_channels("yolov8-raw", 1), "1 of .*OBB"),
    "raw segment": (ours("yolov5-raw"), lambda: with_channels("yolov5-raw", 32, 3), "32 of .*mask"),
    "objectness of 1": (ours("yolov8"), yolov6, "from class 0 on.*objectness"),
    "objectness": (ours("yolov8"), yolox_with_likely_classes, "objectness"),
    "background last": (ours("faceboxes", 256), faces_with_background_last, 'background="last"'),
    "no angle": (ours("yolov8-obb"), lambda: made("yolov8"), "angle looks like a score"),
    "softmax to sigmoid": (ours("rt-detr"), lambda: made("detr"), "Use detr"),
    "sigmoid to softmax": (ours("detr"), lambda: made("rt-detr"), "Use rt-detr"),
    "corners to a DETR": (ours("rt-detr"), lambda: made("rt-detr", coding="xyxy"), 'coding="xyxy"'),
    "NaN": (ours("yolov8"), lambda: [made("yolov8")[0] * np.nan], "NaN or infinite"),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_a_doubt_is_one_warning(case):
    post, outputs, message = DOUBTS[case][0](), DOUBTS[case][1](), DOUBTS[case][2]
    batches = outputs, outputs, [np.concatenate([part, part]) for part in outputs]
    with pytest.warns(UserWarning, match=message) as given:
        list(map(post, batches))
    assert [warning.filename for warning in given] == [__file__]


@pytest.mark.parametrize("label", [7, -1, 2.5, np.inf])
@pytest.mark.parametrize("settings", [{}, {"keep_classes": [0]}, {"iou_threshold": 0.5}], ids=str)
def test_a_wrong_label_in_any_row_of_any_frame(backend, label, settings):
    post, good = Postprocessor("yolo-end2end", classes=3, **settings), [9, 9, 50, 50, 0.9, 0]
    (frame,) = rows(good, good, [90, 90, 150, 150, 0.5, 0])()
    post(backend.put(frame))
    frame[0, 2, 5] = label
    with pytest.raises(ValueError, match=f"labels holds {label}, and needs whole numbers below 3"):
        post(backend.put(frame))


@pytest.mark.parametrize(("size", "scale"), [(640, 2.51), (320, 1.255), (64, 0.25)])
@pytest.mark.parametrize("logits", [False, True])
def test_scores_that_share_a_scale_with_pixels(size, scale, logits):
    post = Postprocessor("yolov8", size, logits=logits)
    with pytest.raises(ValueError, match=r"has destroyed the scores.*separate outputs"):
        post(
            np.zeros((1, 84, len(post.priors)), "uint8"), quantization=(max(scale, 1.1 * logits), 0)
        )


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


def test_a_box_of_a_larger_export_that_would_lie_flat_on_the_photos_edge(backend):
    (frame,) = map(backend.put, rows([480, 560, 800, 720, 0.9, 16])())
    with pytest.raises(ValueError, match="Pass the model's own image_size"):
        Postprocessor("yolo-end2end")(frame, (720, 1280))
    found = backend.fetch(Postprocessor("yolo-end2end", 1280)(frame, (720, 1280)))
    assert found.boxes.tolist() == [[480, 280, 800, 440]]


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


def results(found):
    return [np.asarray(part).tobytes() for part in vars(found).values()]


@pytest.mark.parametrize("name", postprocessor_names())
def test_valid_frames_from_empty_to_full_in_any_order(name):
    """No frame is refused, and none depends on those before it."""
    random = np.random.default_rng(len(name))
    size = (
        None
        if name in ("ssd300", "ssd512", "mobilenet-ssd", "ssd300-torchvision", "ssdlite320")
        else 160
    )
    for classes in 1, 2, 6:
        post = Postprocessor(name, size)
        # At the last, every prior passes with every class.
        scenes = [(0, -12), (1, -9), (4, -6), (30, -9), (200, -3), (30, 0), (1, 4)]
        frames = [
            synthetic_outputs(
                post, classes, objects=objects, quiet=quiet, seed=random.integers(999)
            )
            for objects, quiet in scenes
        ]
        seen = []
        for order in range(len(frames)), range(len(frames))[::-1], random.permutation(len(frames)):
            post = Postprocessor(name, size)
            with warnings.catch_warnings(record=True) as given:
                warnings.simplefilter("always")
                found = {i: post(frames[i], 99) for i in order}
            assert len(given) <= 1
            seen.append([results(found[i]) for i in range(len(frames))])
        assert seen[0] == seen[1] == seen[2]
        assert len(found[6].boxes) or post.family.background


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "classes", "objects"), [("detr", 1, 60), ("detr", 6, 100), ("rt-detr", 2, 280)]
)
def test_objects_in_most_queries(backend, name, classes, objects):
    queries = 100 if name == "detr" else 300
    logits = RANDOM.normal(-6, 1, (queries, classes + (name == "detr"))).astype("float32")
    logits[np.arange(objects), RANDOM.integers(classes, size=objects)] = 5
    if name == "detr":
        logits[objects:, -1] = 5
    boxes = np.c_[RANDOM.random((queries, 2)), np.full((queries, 2), 0.05)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if objects == queries else "error")
        found = Postprocessor(name)([backend.put(logits), backend.put(boxes, "f4")], 99)
    assert sorted(backend.get(found.prior)) == list(range(objects))


@pytest.mark.filterwarnings("error")
def test_a_dense_scene_of_one_class():
    (output,) = made("yolov8", 320, classes=2)
    output[0, 4:] = np.c_[[0.07, 6e-5]] * np.exp(RANDOM.normal(0, 0.3, (2, 2100)))
    output[0, 4, :1296:6] = 0.9
    assert len(Postprocessor("yolov8", 320, iou_threshold=1)(output).boxes) == 216


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings", [{}, {"classes": 3, "score_threshold": 0, "inclusive": True}], ids=str
)
@pytest.mark.parametrize(
    "padding", [[0, 0, 0, 0, 0, -1], [-1] * 6, [-1, -1, -1, -1, -1e4, -1]], ids=str
)
def test_padding_is_passed_over(backend, padding, settings):
    frames = np.float32([[[9, 9, 50, 50, 0.9, 2]] + [padding] * 40, [padding] * 41])
    found = backend.fetch(Postprocessor("yolo-end2end", **settings)(backend.put(frames)))
    assert (found.offsets.tolist(), found.labels.tolist()) == ([0, 1, 1], [2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("yolo-end2end-pose", [9, 9, 90, 200, 0.9, 0, 0, 0, 0.02, *[50, 60, 0.9] * 16]),
        ("yolo-end2end-pose", [9, 9, 90, 200, 0.9, 0, 0.4, 0.7, 0.02, *[50, 60, 0.9] * 16]),
        ("yolo-end2end-pose", [9, 9, 90, 200, 0.9, 0, *[0, 0, 0.02] * 17]),
        ("yolo-end2end", [0, 0, 1.9, 1.9, 0.9, 0]),
        ("yolo-end2end", [300, 200, 290, 260, 0.9, 0]),
        ("yolo-end2end", [-80, 600, 30, 900, 0.9, 0]),
        ("yolo-end2end-obb", [2, 2, 4, 4, 0.9, 0, 0]),
        ("yolo-end2end-obb", [99, 99, -30, 20, 0.9, 0, -3.5]),
    ],
)
def test_one_unusual_object(name, row):
    for frame in np.float32([row]), rows(row)()[0]:
        assert Postprocessor(name)(frame, (640, 640)).prior.tolist() == [0]


@pytest.mark.parametrize(
    "box", [[300, 200, 190, 260], [400, 505, 760, 630], [690, 200, 730, 260], [-90, -70, -50, -40]]
)
def test_one_odd_row_among_those_of_the_background(backend, box):
    (frame,) = synthetic_outputs(Postprocessor("yolo-end2end"), 3, objects=0)
    frame[0, 0] = *box, 0.3, 0
    found = Postprocessor("yolo-end2end")(backend.put(frame), (720, 1280))
    assert backend.get(found.prior).tolist() == [0]


@pytest.mark.parametrize(
    ("size", "coding", "cure"), [(1280, "xyxy", "image_size"), (640, "cxcywh", "inverted")]
)
def test_one_row_is_refused_if_those_of_the_background_agree(size, coding, cure):
    (frame,) = synthetic_outputs(Postprocessor("yolo-end2end", size, coding=coding), 3, objects=0)
    frame[0, 0] = 500, 400, 160, 80, 0.9, 0
    with pytest.raises(ValueError, match=cure):
        Postprocessor("yolo-end2end")(frame)


@pytest.mark.parametrize("name", ["yolov8", "yolov8-obb"])
def test_an_untrained_models_boxes_that_are_larger_than_the_input(name):
    post = Postprocessor(name, 64)
    (output,) = synthetic_outputs(post, 3, objects=0)
    output[0, :2], output[0, 2:4] = post.priors.boxes[:, :2].T + 1, 120
    assert not len(post(output).boxes)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_an_empty_frame_of_quantised_probabilities(backend, dtype):
    """Rockchip's maps. As logits, their zeros would all be scores of a half."""
    shapes = [(1, width, side, side) for side in (8, 4, 2) for width in (64, 3, 1)]
    maps = [backend.put(np.full(shape, 9 * (shape[1] == 64), dtype)) for shape in shapes]
    with pytest.raises(ValueError, match="Pass logits=False"):
        Postprocessor("yolov8-raw", 64)(maps, quantization=(1 / 255, 0))
    found = Postprocessor("yolov8-raw", 64, logits=False)(maps, quantization=(1 / 255, 0))
    assert not len(found.boxes)


def test_logits_of_their_own_may_have_coarse_steps():
    boxes, logits = np.zeros((896, 16), "int8"), np.zeros((896, 1), "int8")
    logits[7] = 127
    found = Postprocessor("mediapipe-face")([boxes, logits], quantization=[(0.3, 0), (1.22, 126)])
    assert found.prior.tolist() == [7]


@pytest.mark.filterwarnings("error")
def test_quantised_angles_that_are_mostly_0():
    (output,) = made("yolov8-obb", 320)
    output[:, -1] = RANDOM.choice([0, 0.012], 2100, p=[0.9, 0.1])
    assert len(Postprocessor("yolov8-obb", 320)(output).boxes)


def test_no_frame_takes_a_second_read_back():
    """Nor do boxes in another order than their priors', as in YOLOv5's TFLite files."""
    post = Postprocessor("yolov5", 64)
    first = partial(post, cuda.to_device(synthetic_outputs(post, 2)[0]))
    for objects, quiet in (0, -12), (3, -9), (99, -2), (1, 4):
        (output,) = synthetic_outputs(post, 2, objects=objects, quiet=quiet)
        for frame in map(cuda.to_device, (output, output[:, ::-1].copy())):
            assert driver_calls(partial(post, frame), first)["d2h"] == 1

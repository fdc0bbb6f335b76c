import dataclasses
import functools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import fastprior
from fastprior import Family, Output, PointDetections, Postprocessor, PriorSet
from fixtures.heads import synthetic_outputs

from ..support import assert_same_bits, driver_calls, recorded
from . import recipes

SMALL, LARGE = (32, 64), (224, 320)


def size_for(backend):
    return SMALL if backend.simulated else LARGE


def run(backend, post, outputs, *args):
    return backend.fetch(post([backend.put(part) for part in outputs], *args))


def check(found, post, outputs, photos=None, **settings):
    """Against the plain recipe. Returns the number of detections."""
    assert len(found.offsets) == len(outputs[0]) + 1
    for i in range(len(outputs[0])):
        given, photo = [part[i] for part in outputs], photos and photos[i]
        size, levels = post.image_size, post.priors.level_offsets
        wanted = recipes.expected(post.name, size, given, photo, levels, **settings)
        rows = slice(*found.offsets[i : i + 2])
        np.testing.assert_array_equal(found.prior[rows], wanted.prior)
        np.testing.assert_array_equal(found.labels[rows], wanted.labels)
        np.testing.assert_allclose(found.scores[rows], wanted.scores, rtol=2e-6)
        np.testing.assert_allclose(found.boxes[rows], wanted.boxes, atol=2e-3)
        if wanted.points.size:
            np.testing.assert_allclose(found.points[rows].ravel(), wanted.points.ravel(), atol=2e-3)
    return found.offsets[-1]


def assert_same(found, wanted):
    for name, part in vars(wanted).items():
        assert_same_bits(getattr(found, name), part)


@pytest.mark.parametrize("name", recipes.RECIPES)
def test_each_family(backend, name):
    post = Postprocessor(name, size_for(backend))
    outputs = synthetic_outputs(post, classes=2 if backend.simulated else 19, images=2, objects=4)
    photos = [(30, 50), (32, 17)] if name == "yunet" else [(333, 500), (701, 467)]
    found = run(backend, post, outputs, photos)
    assert check(found, post, outputs, photos) >= 2
    assert hasattr(found, "points") == bool(post.family.points)
    assert_same(found, post(outputs, photos))  # CUDA gives the CPU's bits.


@pytest.mark.parametrize("name", recipes.RECIPES)
@pytest.mark.parametrize("classes", [1, 4, 16, 33])
def test_any_number_of_classes_on_the_cpu(name, classes):
    post = Postprocessor(name, 96)
    outputs = synthetic_outputs(post, classes, seed=classes)
    assert check(post(outputs), post, outputs)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolov8", {"multi_label": True, "score_threshold": 0.0001}),
        ("yolov8", {"agnostic": True, "iou_threshold": 0.2, "max_detections": 3}),
        ("yolov8-raw", {"multi_label": True, "score_threshold": 0, "top_k": 40}),
        ("yolov5-raw", {"multi_label": True, "score_threshold": 1e-8, "max_detections": 70}),
        ("yolox", {"weighted": True, "max_detections": 2}),
        ("retinanet", {"top_k": 3}),
        ("fcos", {"top_k": 5, "top_k_of": "class", "score_threshold": 1e-4}),
        ("tf-ssd", {"multi_label": True, "agnostic": False, "max_detections": None}),
    ],
    ids=str,
)
def test_settings(backend, name, settings):
    post = Postprocessor(name, size_for(backend), class_shift=0, **settings)
    outputs = synthetic_outputs(post, classes=3, seed=1)
    assert check(run(backend, post, outputs), post, outputs, **settings)


@pytest.mark.filterwarnings("ignore:unless the scene")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("multi_label", [False, True])
def test_many_rounds_with_ties(backend, multi_label, weighted):
    """A few boxes, each very often: the walk must reach the last candidate for the last box."""
    settings = {"multi_label": multi_label, "weighted": weighted, "max_detections": 30}
    post = Postprocessor("yolov8", 160 if backend.simulated else 704, **settings)
    random, count = np.random.default_rng(0), len(post.priors)
    output = np.full((1, 6, count), 20, "float32")
    output[0, :2] = random.integers(2, size=(2, count)) * 50 + random.uniform(0, 1, (2, count))
    output[0, 4:] = random.integers(10, 32, (2, count)) / 32
    output[0, :, count // 2] = 500, 500, 20, 20, 0, 0.26
    found = run(backend, post, [output])
    assert check(found, post, [output], **settings) == 9
    assert found.prior[-1] == count // 2


def test_threads_on_the_cpu_share_images_and_levels():
    post = Postprocessor("retinanet", (352, 288))
    outputs = synthetic_outputs(post, classes=19, images=3)
    assert check(post(outputs), post, outputs) > 30


@pytest.mark.parametrize("name", ["ssd300", "mobilenet-ssd", "ssdlite320", "faceboxes"])
@pytest.mark.parametrize("quiet", [-9, -4])
def test_ssd_presets_are_detect_on_the_cpu(name, quiet):
    post = Postprocessor(name)
    deltas, scores = synthetic_outputs(post, classes=20, quiet=quiet)
    scores = scores.round(2)  # with ties
    found, wanted = (
        post([scores, deltas]),
        fastprior.detect(post.priors, deltas, scores, background=0),
    )
    for part in ("offsets", "prior", "labels", "scores"):
        assert_same_bits(getattr(found, part), getattr(wanted, part))
    unit = post.image_size[0] if post.priors.normalized else 1
    np.testing.assert_allclose(found.boxes, wanted.boxes * unit, atol=1e-3)


@pytest.mark.parametrize("case", recorded("mediapipe"))
def test_mediapipes_own_models(backend, case):
    post = Postprocessor(case.params["family"])
    found = run(backend, post, [case.regressors, case.logits])
    ours = np.c_[found.boxes, found.points.reshape(len(found.boxes), -1)]
    np.testing.assert_allclose(ours, case.detections[:, :-1] * post.image_size[0], atol=1e-3)
    np.testing.assert_allclose(found.scores, case.detections[:, -1], atol=1e-5)


@pytest.mark.parametrize("name", ["yolov8", "yolov5-raw", "yolox", "fcos"])
@pytest.mark.parametrize("kind", ["float16", "float64"])
@pytest.mark.parametrize("order", ["C", "F", "reversed", "padded"])
def test_outputs_are_read_as_they_lie(backend, name, kind, order):
    post = Postprocessor(name, 32 if backend.simulated else 160, score_threshold=0.1)
    outputs = [
        part.astype(kind) for part in synthetic_outputs(post, 3 if backend.simulated else 17)
    ]
    store, view = {
        "C": (np.array, lambda a: a),
        "F": (np.transpose, np.transpose),
        "reversed": (np.flip, np.flip),
        "padded": (lambda a: np.concatenate([a, a], axis=-1), lambda a: np.split(a, 2, -1)[1]),
    }[order]
    wanted = post([part.astype("float32") for part in outputs])
    assert wanted.offsets[-1]
    assert_same(backend.fetch(post([backend.strided(store(a), view) for a in outputs])), wanted)


@pytest.mark.filterwarnings("ignore:most outputs")
def test_every_float16_on_the_cpu():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    post = Postprocessor("yolov8", 2048, strides=[8], score_threshold=0, max_detections=None)
    output = np.zeros((5, 2**16), "float16")
    output[4] = halves
    post = Postprocessor(post.family, top_k=None, logits=True)
    assert_same(post(output), post(output.astype("float32")))
    output[4] = halves = np.where((halves < 0) | (halves > 1), np.nan, halves)
    found = Postprocessor(post.family, logits=False)(output)
    np.testing.assert_array_equal(found.scores, np.sort(halves[halves > 0])[::-1])


@pytest.mark.filterwarnings("ignore:most outputs")
@pytest.mark.parametrize("name", ["yolov8", "yolov8-raw", "yolov5-raw", "yunet", "retinanet"])
def test_nan_is_never_a_detection(backend, name):
    post, random = Postprocessor(name, size_for(backend)), np.random.default_rng(0)
    outputs = synthetic_outputs(post, classes=2)
    for part in outputs:
        part[random.random(part.shape) < (0.005 if name == "yolov8-raw" else 0.05)] = np.nan
    found = run(backend, post, outputs)
    assert check(found, post, outputs)
    assert all(np.isfinite(part).all() for part in vars(found).values())
    assert not run(backend, post, [part * np.nan for part in outputs]).offsets.any()


@pytest.mark.parametrize("images", [0, 2])
def test_no_detection(backend, images):
    post = Postprocessor("scrfd", 32)
    found = run(backend, post, [part[:images] for part in synthetic_outputs(post, 1, 2, 0)], 99)
    assert found.offsets.tolist() == [0] * (images + 1)
    assert (found.boxes.shape, found.points.shape) == ((0, 4), (0, 5, 2))


@pytest.mark.parametrize(("name", "count"), [("yolov5", 0), ("yolox", 1)])
def test_a_score_at_the_threshold(backend, name, count):
    post = Postprocessor(name, 32, score_threshold=0.3)
    output = np.zeros((1, len(post.priors), 6), "float32")
    output[0, 3] = 1, 1, 1, 1, 1, 0.3
    assert len(run(backend, post, [output]).boxes) == count


def test_yolox_sides_have_no_cap(backend):
    output = np.zeros((1, 21, 6), "float32")
    output[0, :2] = [0, 0, np.log(75), 0, 1, 1], [0, 0, 200, 0, 1, 1]  # The second overflows.
    found = run(backend, Postprocessor("yolox", 32), [output])
    np.testing.assert_allclose(found.boxes, [[-300, -4, 300, 4]], rtol=1e-6)


def test_outputs_in_any_order_on_the_cpu():
    post = Postprocessor("yunet", (64, 96))
    outputs = synthetic_outputs(post)
    names = [f"{kind}_{step}" for kind in ("cls", "obj", "bbox", "kps") for step in (8, 16, 32)]
    wanted = post(outputs)
    for given in (outputs[::-1], [part[0] for part in outputs]):
        assert_same(post(given), wanted)
    assert_same(post(dict(sorted(zip(names, outputs, strict=True)))), wanted)
    assert type(wanted[0]) is PointDetections
    assert_same(pickle.loads(pickle.dumps(wanted)), wanted)


def test_names_tell_four_classes_from_a_box_on_the_cpu():
    post = Postprocessor("retinanet", 64)
    deltas, logits = outputs = synthetic_outputs(post, classes=4)
    assert_same(post({"cls_logits": logits, "bbox_regression": deltas}), post(outputs))
    assert_same(post((deltas, logits, [deltas], {})), post(outputs))


def test_quantised_outputs_on_the_cpu():
    post = Postprocessor("tf-ssd")
    deltas, scores = synthetic_outputs(post, classes=5)
    whole = (deltas * 16 - 3).clip(-128, 127).astype("int8"), (scores * 255).astype("uint8")
    pairs = (1 / 16, -3), (1 / 256, 0)
    wanted = post([(whole[0] + 3.0) / 16, whole[1] / 256])
    assert len(wanted.boxes) == 10
    assert_same(post(whole, quantization=pairs), wanted)
    assert_same(post(dict(enumerate(whole)), quantization=dict(enumerate(pairs))), wanted)
    assert_same(post([whole[0], whole[1] / 256], quantization=pairs[0]), wanted)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("name", ["yolov8", "yolov5", "yolov8-seg", "tf-ssd"])
def test_integers_give_what_their_floats_give(backend, name, kind):
    if backend.name == "cuda" and kind == "int16":
        pytest.skip("a GPU reads only bytes")
    size, settings = 32 if backend.simulated else 96, {} if name == "tf-ssd" else {"logits": True}
    post = Postprocessor(name, size, **settings, **{"prototypes": 2} if "seg" in name else {})
    limits, whole, pairs = np.iinfo(kind), [], []
    for part in synthetic_outputs(post, 2 if backend.simulated else 21, images=2):
        scale = np.float32(np.ptp(part) / 255)
        pairs.append((scale, limits.min - round(part.min() / scale)))
        whole.append(
            (part / scale + pairs[-1][1]).round().clip(limits.min, limits.max).astype(kind)
        )
    floats = [
        (q.astype("f4") - zero) * scale for q, (scale, zero) in zip(whole, pairs, strict=True)
    ]
    wanted = post(floats)
    found = backend.fetch(post(list(map(backend.put, whole)), quantization=pairs))
    assert wanted.offsets[-1]
    for part, values in vars(found).items():
        assert_same_bits(values, getattr(wanted, part))


def test_quantization_as_litert_gives_it():
    post = Postprocessor("tf-ssd")
    deltas, scores = synthetic_outputs(post, classes=5)
    outputs = [deltas, (scores * 255).astype("uint8")]
    wanted = post(outputs, quantization=(1 / 256, 0))
    arrays = np.float32([1 / 256]), np.int32([0])
    own = {"scales": arrays[0], "zero_points": arrays[1], "quantized_dimension": 0}
    none = {"scales": np.float32([]), "zero_points": np.int32([]), "quantized_dimension": 0}
    details = [{"quantization_parameters": part} for part in (none, own)]
    named = Postprocessor("tf-ssd", output_names=["a", "b"])
    for given in arrays, own, [none, own], [(0.0, 0), arrays], details, {1: own}:
        assert_same(post(outputs, quantization=given), wanted)
        assert_same(named(outputs, quantization=given), wanted)
    assert_same(named(outputs, quantization={"b": own}), wanted)
    with pytest.raises(TypeError, match="needs its scale and zero point"):
        post(outputs, quantization={"scales": np.ones(6), "zero_points": np.zeros(6)})


@pytest.mark.parametrize("name", ["ssdlite320", "faceboxes", "tf-ssd"])
def test_ssd_families_take_logits(name):
    post = Postprocessor(name, softmax=True)
    deltas, logits = synthetic_outputs(post, classes=20, quiet=-3)
    weights = np.exp(logits.astype(float))
    found = post([deltas, logits])
    wanted = Postprocessor(name)([deltas, weights / weights.sum(axis=2, keepdims=True)])
    np.testing.assert_allclose(found.scores, wanted.scores, rtol=1e-6)
    assert len(found.prior) > 5
    # Scores within rounding of each other may swap places.
    assert {*zip(found.prior, found.labels, strict=True)} == {
        *zip(wanted.prior, wanted.labels, strict=True)
    }


@pytest.mark.parametrize("shape", [(4, 640, 3), (1, 640, 3), (3, 4, 640), (4, 640), (2, 4, 640, 3)])
def test_a_photo_of_a_few_rows(shape):
    size = (1, 640) if shape[0] == 1 else (4, 640)
    assert fastprior.Letterbox(np.zeros(shape, "uint8"), 64).photo_size == size
    rows, post = np.float32([[0, 0, 640, 640, 0.9, 0]]), Postprocessor("yolo-end2end")
    assert post(rows, np.zeros(shape, "uint8")).boxes.tolist() == [[0, 0, 640, size[0]]]


def test_quantised_outputs_need_their_scale(backend):
    with pytest.raises(TypeError, match=r"dtype int8.*quantised output.*zero point"):
        Postprocessor("yolov8", 32)(backend.put(np.zeros((1, 5, 21), "int8")))


def test_anchors_and_strides_on_the_cpu():
    anchors, strides = [[(9, 14), (30, 21)], [(50, 70)]], (4, 32)
    post = Postprocessor(
        "yolov5-raw", (64, 96), anchors=[[9, 14, 30, 21], [50, 70]], strides=strides
    )
    outputs = synthetic_outputs(post, classes=3)
    decode = functools.partial(recipes.yolov5_raw, anchors=anchors, strides=strides)
    assert check(post(outputs), post, outputs, decode=decode)


def test_a_family_of_ones_own(backend):
    priors = PriorSet([[0, 0, 0.5, 0.25]] * 2, image_size=(40, 80), normalized=True, variances=1)
    row = Family([Output(["scores", "points", "box"])], "xyxy", (40, 80), priors=priors, points=1)
    output = np.float32([[0.1, 0, 0, 0, 0, 1, 1], [0.9, 0.5, 0.25, 0, 0.5, 0.25, 1]])
    found = run(backend, Postprocessor(row), [output], (400, 200))
    assert (found.boxes.tolist(), found.points.tolist()) == ([[0, 200, 50, 400]], [[[100, 100]]])
    held = Postprocessor(row, coding="deltas", log_sides=(0.5, 0.75))
    box = run(backend, held, [output]).boxes[0]
    np.testing.assert_allclose(box[2:] - box[:2], np.exp([0.5, 0.75]) * (40, 10), rtol=1e-6)


def test_batches_of_any_size_share_the_priors(monkeypatch):
    post = Postprocessor("yolov8", 64)
    monkeypatch.delattr("fastprior.postprocess.layouts.priors_of")
    for images in (1, 2):
        assert len(post(synthetic_outputs(post, classes=2, images=images))) == images


def test_it_is_frozen_and_pickles():
    post = Postprocessor("yolov5-raw", (64, 96), iou_threshold=0.1)
    copy = pickle.loads(pickle.dumps(post))
    assert (copy, hash(copy)) == (post, hash(post))
    assert copy != Postprocessor("yolov5-raw", (64, 96))
    assert_same_bits(copy.priors.boxes, fastprior.preset("yolov5", (64, 96)).boxes)
    with pytest.raises(dataclasses.FrozenInstanceError):
        post.image_size = 32


def zeros(*shapes):
    return [np.zeros(shape, "float32") for shape in shapes]


def maps(channels):
    return zeros(*((1, channels, side, side) for side in (80, 40, 20)))


@pytest.mark.parametrize(
    ("name", "outputs", "message"),
    [
        ("yolov8", zeros((1, 8400, 85)), "fit yolox with 80 classes.* pass classes=81"),
        ("yolox", zeros((1, 84, 8400)), "fit yolov8 with 80 classes.* pass classes=79"),
        ("yolov8", zeros((1, 84, 12096)), r"several sizes.*\(576, 1024\).*do not tell which"),
        ("yolov8", zeros((1, 116, 8400), (1, 32, 160, 160)), "fit yolov8-seg at"),
        ("yolov8", zeros((1, 84, 8400), (1, 84, 8400)), r"\(B, 4 \+ C, 8400\); got"),
        ("yolov8-raw", maps(7), "fit yolo26-raw"),
        ("yolov8-raw", [m[..., : -m.shape[3] // 5] for m in maps(144)], r"image_size \(640, 512\)"),
        ("yolov8", zeros((1, 84, 2100)), r"fit yolov8 at several sizes, such as \(320, 320\)"),
        ("yolox", zeros((1, 25200, 85)), "fit yolov5 at"),
        ("yolov5", zeros((1, 25500, 85)), r"yolov5 with strides=\(8, 16, 32, 64\)"),
        ("yolov8", zeros((1, 8400, 4), (1, 8400, 80)), r"\(B, 4 \+ C, 8400\); got"),
        ("yolov8", zeros((1, 84, 8500)), r"yolov8 with strides=\(8, 16, 32, 64\)"),
        ("yolov5", zeros((1, 25200, 5)), r"\(B, 25200, 5 \+ C\); got \(1, 25200, 5\)$"),
        ("yolov5-raw", maps(256), r"\(B, 3 x \(5 \+ C\), 80, 80\).* fit yolov8-raw"),
        ("yolov8-raw", maps(255), "fit yolov5-raw with 80 classes.* pass classes=191"),
        ("yolov5-raw", maps(144), "fit yolov8-raw with 80 classes.* pass classes=43"),
        ("yolov8-raw", [*maps(70)[:2], maps(71)[2]], r"64 \+ C"),
        ("mediapipe-face", zeros((1, 2016, 18), (1, 2016, 1)), "fit mediapipe-palm"),
        ("scrfd", zeros((16800, 4), (16800, 2), (16800, 10)), r"\(B, 12800, 1\).* fit retinaface"),
        ("tf-ssd", zeros((2, 1917, 4), (3, 1917, 9)), r"\(B, 1917, 4\), \(B, 1917, 1 \+ C\)"),
    ],
)
def test_shapes_that_do_not_fit(name, outputs, message):
    with pytest.raises(ValueError, match=message):
        Postprocessor(name)(outputs)


def test_a_lookalike_passes_with_its_classes_on_the_cpu():
    assert len(Postprocessor("yolov8-raw", classes=191, score_threshold=0.6)(maps(255))) == 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("yolo", {}, "name must be one of yolov8, "),
        ("yolov8", {"conf": 0.1}, "'conf' is no setting; they are .*score_threshold"),
        ("yolov8", {"score_threshold": 25}, "score_threshold must be from 0 to 1"),
        ("yolov8", {"iou_threshold": np.nan}, "iou_threshold must be from 0 to 1"),
        ("yolov8", {"max_detections": 0}, "max_detections must be at least 1"),
        ("yolov8", {"agnostic": "no"}, "agnostic must be True or False"),
        ("yolov8", {"strides": []}, "strides must have at least one"),
        ("yolox", {"strides": None}, "needs priors or strides"),
        ("yolov8", {"classes": [0, 2]}, "pass keep_classes"),
        ("yolov8", {"keep_classes": [-1]}, "keep_classes must be at least 0"),
        ("yolov8", {"keep_classes": ["person"]}, "keep_classes must be a number"),
        ("yolov8", {"class_names": {1: "cat"}}, "a string for 0, 1"),
        ("yolov8-seg", {"prototypes": 0}, "outputs must hold box, scores and"),
        ("yolov8-obb", {"weighted": True}, "boxes with an angle"),
        ("yolo-end2end", {"agnostic": True}, "need an iou_threshold"),
        ("yolo-end2end", {"iou_threshold": 0.5}, "give the number of classes"),
        ("detr", {"logits": True}, "need a softmax go without logits"),
        ("yolox", {"normalized": True}, "normalized and coarsest_stride are for"),
        ("yolov8", {"points": 17}, "outputs must hold box, scores, points"),
        ("yolov8-raw", {"per_cell": 2}, "one prior to a cell"),
        ("yolov8-raw", {"anchors": recipes.ANCHORS}, "takes no anchors"),
        ("yolov5", {"strides": [8, 16]}, "anchors has 3 levels, but strides has 2"),
        ("yolov5", {"anchors": [[1, 2, 3]] * 3}, r"\(width, height\) pairs"),
        ("retinanet", {"strides": [8]}, "neither strides nor anchors"),
        ("ssd300", {"image_size": 320}, "fixed image_size"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Postprocessor(name, **settings)


def test_the_photo_itself_gives_its_size():
    post = Postprocessor("yolov8", 64)
    outputs = synthetic_outputs(post, classes=2, images=2)
    wide, tall = np.zeros((30, 50, 3), "uint8"), SimpleNamespace(height=70, width=20)
    for same in wide, wide[..., 0], wide.transpose(2, 0, 1), np.stack([wide, wide]):
        assert_same(post(outputs, same), post(outputs, (30, 50)))
    for pair in [wide, tall], (wide, (70, 20)):
        assert_same(post(outputs, pair), post(outputs, [(30, 50), (70, 20)]))
    assert fastprior.Letterbox(tall, 64) == fastprior.Letterbox((70, 20), 64)


def test_other_layouts_of_the_same_outputs(backend):
    size = size_for(backend)
    decoded, raw = Postprocessor("yolov5", size), Postprocessor("yolov5-raw", size)
    flat, planes = (synthetic_outputs(post, classes=2, images=2) for post in (decoded, raw))
    by_anchor = [m.reshape(2, 3, 7, *m.shape[2:]).transpose(0, 1, 3, 4, 2) for m in planes]
    yolov8 = Postprocessor("yolov8", size)
    (columns,) = synthetic_outputs(yolov8, classes=2, images=2)
    activated = Postprocessor("yolov5-raw", size, coding="yolov5-sigmoid", logits=False)
    for post, given, wanted in [
        (yolov8, [columns.transpose(0, 2, 1)], yolov8(columns)),
        (raw, by_anchor, raw(planes)),
        (raw, flat + by_anchor, raw(planes)),
        (decoded, flat + by_anchor, decoded(flat)),
    ]:
        assert wanted.offsets[-1]
        assert_same(run(backend, post, given), wanted)
    found = run(backend, activated, [1 / (1 + np.exp(-m)) for m in planes])
    np.testing.assert_allclose(found.boxes, raw(planes).boxes, atol=1e-3)


def test_scrfd_without_landmarks(backend):
    post = Postprocessor("scrfd", size_for(backend))
    outputs = synthetic_outputs(post)
    found, wanted = run(backend, post, outputs[:6]), post(outputs)
    assert wanted.offsets[-1]
    assert not hasattr(found, "points")
    assert_same_bits(found.boxes, wanted.boxes)


@pytest.mark.parametrize(
    ("photo_size", "message"),
    [
        ((48, 64, 3), r"must be a photo or its \(height, width\), or one for each of 2"),
        ([(48, 64)] * 3, "one for each of 2"),
        ((0, 64), "photo_size must be whole, positive"),
        ([(20, 20), (20, 33)], "does not resize"),
    ],
)
def test_bad_photo_sizes(photo_size, message):
    post = Postprocessor("yunet", 32)
    with pytest.raises(ValueError, match=message):
        post(synthetic_outputs(post, images=2), photo_size)


def test_a_batch_on_cuda_is_three_launches_and_one_read_back():
    from numba import cuda

    post = Postprocessor("yunet", 64)
    outputs = [cuda.to_device(part) for part in synthetic_outputs(post, images=5)]
    expected = {"launches": 3, "h2d": 1, "d2h": 1, "allocations": 6}
    assert driver_calls(lambda: post(outputs, (50, 60))) == expected


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolox", {"score_threshold": 0}),
        (
            "yolox",
            {"score_threshold": 0, "max_detections": 4100, "weighted": True, "iou_threshold": 0.9},
        ),
        ("yolov8", {"score_threshold": 0, "max_detections": None, "multi_label": True}),
        ("scrfd", {"score_threshold": 0}),
        ("mediapipe-face", {"score_threshold": 0}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:most outputs")
def test_crowds_on_the_cpu(name, settings):
    """Between two ordinary images, one that keeps over a thousand boxes."""
    post = Postprocessor(name, (448, 480), class_shift=0, **settings)
    outputs = synthetic_outputs(post, classes=2, images=3)
    for part in outputs:
        by_prior = part.transpose(0, 2, 1) if name == "yolov8" else part
        by_prior[::2, 99:] = np.nan
    found = post(outputs)
    assert len(post.priors) > 4100
    assert check(found, post, outputs, **settings)
    assert found.counts[0] < 1024 < found.counts[1]

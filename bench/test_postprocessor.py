"""Each family beside its own code, and beside the time to read its scores once."""

import numba
import numpy as np
import pytest

import fastprior
from fixtures import deployed
from fixtures.heads import synthetic_outputs
from fixtures.layouts import proposals

PHOTO = (480, 640)
FEW = {"efficientdet": {"score_threshold": 0.3}}  # By default every one of its pairs passes.


@numba.njit(parallel=True)
def _read(words, parts):
    highest = np.empty(parts, words.dtype)
    for part in numba.prange(parts):
        nth = np.int64(part)
        own, most = words[len(words) * nth // parts : len(words) * (nth + 1) // parts], words[0]
        for i in range(len(own)):
            most = np.int32(max(most, own[i]))
        highest[part] = most
    return highest


def scene(name, size, images=1, quiet=-9, objects=10, **settings):
    own = fastprior.Postprocessor(name).image_size
    side = own if own[0] <= 320 else size(640, 128)
    post = fastprior.Postprocessor(name, side, **settings)
    return post, synthetic_outputs(post, images=images, objects=objects, quiet=quiet)


@pytest.mark.parametrize("side", ["fastprior", "original"])
@pytest.mark.parametrize("name", deployed.ORIGINALS)
def test_family(measure, size, name, side):
    post, outputs = scene(name, size)
    photo = post.image_size if name == "yunet" else PHOTO
    compare(measure, f"Postprocessor, {name}", side, post, outputs, photo)


@pytest.mark.parametrize("side", ["fastprior", "original"])
@pytest.mark.parametrize("quiet", [-9, -8])
def test_validation(measure, size, quiet, side):
    post, outputs = scene("yolov8", size, quiet=quiet, score_threshold=0.001, multi_label=True)
    job = f"yolov8 for validation ({(outputs[0][:, 4:] > 0.001).sum():,} candidates)"
    compare(measure, job, side, post, outputs, PHOTO, conf=0.001, multi_label=True)


@pytest.mark.parametrize("side", ["fastprior", "edgefirst-decoder"])
@pytest.mark.parametrize("objects", [2, 10])
def test_int8(measure, size, objects, side):
    """A LiteRT export's output: boxes as fractions, under one scale with the scores."""
    post, (output,) = scene("yolov8", size, objects=objects)
    output[:, :4] /= post.image_size[0]
    scale, zero_point = 0.004, -123
    whole = (output / scale + zero_point).round().clip(-128, 127).astype("int8")
    post = fastprior.Postprocessor(post.family, normalized=True, class_shift=0)
    job, found = (
        f"Postprocessor, yolov8 in int8, {objects} objects",
        post(whole, quantization=(scale, zero_point)),
    )
    if side == "fastprior":
        return measure(job, side, lambda: post(whole, quantization=(scale, zero_point)))
    theirs = pytest.importorskip("edgefirst.decoder")
    layout = theirs.Output.detection(shape=list(whole.shape)).with_quantization(scale, zero_point)
    decoder = theirs.Decoder.new_from_outputs([layout], score_threshold=0.25, iou_threshold=0.7)
    decoder.pre_nms_top_k, tensor = 30_000, theirs.Tensor(whole.shape, "int8")
    tensor.from_numpy(whole)

    def check(rows):  # Many scores tie in 8 bits, and it puts those in another order.
        assert len(rows[1]) == pytest.approx(len(found.scores), rel=0.05)
        np.testing.assert_allclose(rows[1][0], found.scores[0], rtol=1e-6)
        assert {*rows[2].tolist()} == {*found.labels.tolist()}
        assert (
            fastprior.box_iou(rows[0] * post.image_size[0], found.boxes).max(axis=1) > 0.99
        ).mean() > 0.9

    measure(job, side, lambda: decoder.decode([tensor], max_boxes=300), check)


def compare(measure, job, side, post, outputs, photo, **options):
    if side == "fastprior":
        return measure(job, side, lambda: post(outputs, photo))
    peer, prepare = deployed.ORIGINALS[post.name]
    call, found = prepare(outputs, post.image_size, photo, **options), post(outputs, photo)
    measure(job, peer, call, lambda rows: deployed.assert_same_detections(found, rows))


@pytest.mark.parametrize("side", ["one read", "one read, NumPy's max", "fastprior"])
@pytest.mark.parametrize("name", [*deployed.ORIGINALS, "mediapipe-face", "retinaface", "ssd300"])
def test_few_pass(measure, size, threads, name, side):
    post, outputs = scene(name, size, objects=2, **FEW.get(name, {}))
    classes = post.family.classes or 80
    scores = np.ones(len(post.priors) * classes, "float32")
    calls = {
        "one read": lambda: _read(scores.view("int32"), threads),
        "one read, NumPy's max": scores.max,
        "fastprior": lambda: post(outputs, post.image_size),
    }
    measure(f"{name}, two objects, {scores.size:,} scores", side, calls[side])


@pytest.mark.parametrize("side", ["fastprior", "OpenCV"])
def test_soft_nms(measure, size, side):
    boxes, scores = proposals(size(5000, 100), "clustered")
    boxes = boxes.round()
    kept, lowered = fastprior.soft_nms(boxes, scores)

    def check(theirs):  # Scores within rounding of each other may swap places.
        assert sorted(theirs[0]) == sorted(kept)
        np.testing.assert_allclose(theirs[1], lowered, rtol=1e-4)

    call = deployed.opencv_soft_nms(boxes, scores, "gaussian") if side == "OpenCV" else None
    measure(
        "Soft-NMS, 5,000 clustered",
        side,
        call or (lambda: fastprior.soft_nms(boxes, scores)),
        check,
    )

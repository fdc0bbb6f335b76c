"""The families of today's exports: finished rows, DETRs, pose, masks and rotated boxes."""

import numpy as np
import pytest

from fastprior import Family, Letterbox, Output, PointDetections, Postprocessor
from fixtures.heads import synthetic_outputs

from ..support import assert_same_bits, driver_calls
from . import export_recipes as plain
from . import recipes
from .test_postprocessor import size_for

PHOTOS = [(333, 500), (701, 467)]


def run(backend, post, outputs, *args, **options):
    """The result on the host. CUDA must give the CPU's bits."""
    found = backend.fetch(post([backend.put(part) for part in outputs], *args, **options))
    wanted = post(outputs, *args, **options)
    for name, part in vars(found).items():
        assert_same_bits(part, getattr(wanted, name))
    return wanted


def scene(backend, name, classes=3, images=2, **settings):
    post = Postprocessor(name, size_for(backend), **settings)
    return post, synthetic_outputs(post, classes, images, objects=5)


def as_plain_yolo(post, output, photo, **settings):
    return recipes.expected("yolov8", post.image_size, [output], photo, **settings)


@pytest.mark.parametrize("most", [3, 300])
def test_finished_rows_are_not_suppressed(backend, most):
    post, (rows,) = scene(backend, "yolo-end2end", max_detections=most)
    rows[:, 1] = rows[:, 0] + [0, 0, 0, 0, 0, 1]  # The same box and score, of another class.
    rows[:, -9:] = 0
    for found, given, photo in zip(run(backend, post, [rows], PHOTOS), rows, PHOTOS, strict=True):
        kept = given[plain.best_first(given[:, 4], 0.25)[:most]]
        assert found.prior[:2].tolist() == [0, 1]
        np.testing.assert_array_equal(np.c_[found.scores, found.labels], kept[:, 4:])
        boxes = plain.on_photo(kept[:, :4], post.image_size, photo)
        np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)


def test_more_rows_than_a_round(backend):
    count, random = 600 if backend.simulated else 20_000, np.random.default_rng(0)
    rows = np.tile(np.float32([20, 20, 90, 90, 0, 4]), (count, 1))
    rows[:, 4], rows[::7, 0] = random.random(count).round(3), np.nan
    post = Postprocessor("yolo-end2end", score_threshold=0.01, max_detections=None)
    order = plain.best_first(rows[:, 4], 0.01)
    np.testing.assert_array_equal(run(backend, post, [rows]).prior, order[order % 7 > 0])


@pytest.mark.parametrize("settings", [{"classes": 3}, {"agnostic": True}], ids=str)
def test_finished_rows_can_be_suppressed(backend, settings):
    post = Postprocessor("yolo-end2end", size_for(backend), iou_threshold=0.4, **settings)
    (rows,) = synthetic_outputs(post, classes=3)
    (x1, y1, x2, y2, score, label), agnostic = rows[0].T, "agnostic" in settings
    output = np.r_[[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], score * (label == np.c_[:3])]
    wanted = as_plain_yolo(post, output, None, iou_threshold=0.4, agnostic=agnostic)
    assert 0 < len(wanted.prior) < (score > 0.25).sum()
    np.testing.assert_array_equal(run(backend, post, [rows]).prior, wanted.prior)


def test_ultralytics_rt_detr(backend):
    post, (rows,) = scene(backend, "rt-detr-ultralytics")
    for found, given, photo in zip(run(backend, post, [rows], PHOTOS), rows, PHOTOS, strict=True):
        kept = given[given[:, 4] > 0.25]
        boxes = recipes.corners(kept[:, :2], kept[:, 2:4]) * (photo[::-1] * 2)
        assert len(kept)
        np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)


@pytest.mark.parametrize("threshold", [0.5, 0])
@pytest.mark.parametrize("name", ["detr", "rt-detr", "deformable-detr"])
def test_detrs(backend, name, threshold):
    _, (logits, boxes) = scene(backend, name, classes=4 if name == "rt-detr" else 7)
    pairs = {"detr": None, "rt-detr": logits.shape[1], "deformable-detr": 100}[name]
    results = run(backend, Postprocessor(name, score_threshold=threshold), [logits, boxes], PHOTOS)
    assert results.offsets[-1]
    for found, *given in zip(results, logits, boxes, PHOTOS, strict=True):
        query, label, score, box = plain.detr(*given, threshold, pairs)
        assert (found.prior.tolist(), found.labels.tolist()) == (query.tolist(), label.tolist())
        np.testing.assert_allclose(found.scores, score, rtol=1e-5)
        np.testing.assert_allclose(found.boxes, box, atol=1e-3)


def test_a_softmax_with_odd_values(backend):
    logits = np.float32([[9, 0, np.nan], [np.nan, 9, 0], [np.inf, 0, 0], [-np.inf, 900, 899]])
    found = run(backend, Postprocessor("detr"), [logits, np.full((4, 4), 0.5, "float32")], 100)
    assert (found.prior.tolist(), found.labels.tolist()) == ([3], [1])
    np.testing.assert_allclose(found.scores, [recipes.sigmoid(1)], rtol=1e-6)
    first = Postprocessor("detr", background=True)
    assert run(backend, first, [logits[3:, ::-1], np.full((1, 4), 0.5)], 9).labels.tolist() == [1]


def test_transformers_other_outputs_are_passed_over():
    post = Postprocessor("rt-detr")
    logits, boxes = synthetic_outputs(post, classes=4)
    named = {"enc_topk_bboxes": 1 - boxes, "pred_boxes": boxes, "logits": logits, "loss": None}
    assert_same_bits(post(named).boxes, post([logits, boxes]).boxes)
    three = Postprocessor("rt-detr", outputs=[*post.family.outputs, Output(["objectness"])])
    assert not len(three({"pred_boxes": boxes, "logits": logits, "obj": boxes[..., :1] - 99}).boxes)


@pytest.mark.parametrize("visibility", [True, False])
@pytest.mark.parametrize("name", ["yolov8-pose", "yolo-end2end-pose"])
def test_pose(backend, name, visibility):
    post, (output,) = scene(backend, name, classes=2, points=3, visibility=visibility)
    width, results = 9 if visibility else 6, run(backend, post, [output], PHOTOS)
    assert (type(results) is PointDetections) != visibility
    for found, given, photo in zip(results, output, PHOTOS, strict=True):
        if name == "yolov8-pose":
            np.testing.assert_array_equal(found.prior, as_plain_yolo(post, given[:6], photo).prior)
            given = given.T
        points = given[found.prior, -width:].reshape(len(found.prior), 3, -1)
        wanted = plain.on_photo(points[..., :2], post.image_size, photo)
        np.testing.assert_allclose(found.points, wanted, atol=1e-3)
        if visibility:
            assert_same_bits(found.visibility, points[..., 2])
    assert (results.points == 0).any()  # Some were clipped.


def check_masks(post, results, outputs, photos):
    """Returns the number of empty masks, which must be gone."""
    size, empty = post.image_size, 0
    for found, rows, prototypes, photo in zip(results, *outputs, photos, strict=True):
        if post.priors:
            kept, rows = as_plain_yolo(post, rows[: -len(prototypes)], photo), rows.T
            prior, boxes = kept.prior, kept.boxes
        else:
            prior = plain.best_first(rows[:, 4], 0.25)
            boxes = plain.on_photo(rows[prior, :4], size, photo or size, clip=bool(photo))
        pairs = zip(rows[prior, -len(prototypes) :], boxes, strict=True)
        logits = [
            plain.mask_logits(own, prototypes, box, size, photo or size) for own, box in pairs
        ]
        logits = np.reshape(logits, (-1, *(photo or size)))
        stays = (logits > 0).any(axis=(1, 2))
        np.testing.assert_array_equal(found.prior, prior[stays])
        assert (found.masks.dtype, found.masks.shape) == (bool, logits[stays].shape)
        assert abs(logits[stays][found.masks != (logits[stays] > 0)]).max(initial=0) < 1e-4
        empty += (~stays).sum()
    return empty


@pytest.mark.parametrize("name", ["yolov8-seg", "yolo-end2end-seg"])
@pytest.mark.parametrize("photos", [None, [(35, 80), (45, 32)], [(9, 14)] * 2], ids=str)
def test_masks(backend, name, photos):
    post, outputs = scene(backend, name, prototypes=2 if backend.simulated else 32)
    if photos and not backend.simulated:
        photos = [(7 * height, 7 * width) for height, width in photos]
    results = run(backend, post, outputs, photos)
    check_masks(post, results, outputs, photos or [None] * 2)
    assert results.masks.any()
    assert results.masks.sum() == sum(image.masks.sum() for image in results)


@pytest.mark.parametrize("photo", [(32, 64), (28, 64), (31, 64), (64, 59), (300, 10), (1, 1)])
def test_masks_at_each_zoom_and_at_the_edges(backend, photo):
    post, random = Postprocessor("yolo-end2end-seg", 64, prototypes=1), np.random.default_rng(0)
    boxes = [
        [-5, -5, 70, 70],
        [30, 20, 34, 44],
        [40, 40, 20, 50],
        [0, 0, 64, 64],
        [31.2, 9, 99, 40],
    ]
    rows = np.c_[boxes, [0.9, 0.8, 0.7, 0.6, 0.5], np.zeros(5), [1, -1, 1, 0, 1]][None]
    outputs = [rows.astype("float32"), random.normal(0, 1, (1, 1, 16, 16)).astype("float32")]
    assert check_masks(post, run(backend, post, outputs, photo), outputs, [photo]) >= 2


def test_many_empty_masks_among_others(backend):
    count = 9 if backend.simulated else 700
    rows = np.tile(np.float32([0, 0, 8, 8, 0.9, 0, 1]), (2, count, 1))
    rows[..., 6] = np.random.default_rng(0).normal(0, 1, (2, count))
    rows[..., 0] = np.arange(count) % 7
    post = Postprocessor("yolo-end2end-seg", 8, prototypes=1, max_detections=None)
    outputs = [rows, np.ones((2, 1, 2, 2), "float32")]
    assert check_masks(post, run(backend, post, outputs), outputs, [None] * 2)


def test_prototypes_are_read_as_they_lie(backend):
    post, (output, prototypes) = scene(backend, "yolov8-seg", images=1, prototypes=3)
    prototypes = prototypes.astype("float16")
    wanted = post([output, prototypes.astype("float32")]).masks
    assert wanted.any()
    for given in prototypes, prototypes.transpose(0, 2, 3, 1), prototypes[0]:
        assert_same_bits(run(backend, post, [given, output]).masks, wanted)


@pytest.mark.parametrize(
    "settings", [{}, {"agnostic": True, "iou_threshold": 0.2}, {"max_detections": 2}], ids=str
)
def test_rotated_boxes(backend, settings):
    post, (output,) = scene(backend, "yolov8-obb", score_threshold=0.02, **settings)
    family = post.family
    for found, given, photo in zip(
        run(backend, post, [output], PHOTOS), output, PHOTOS, strict=True
    ):
        prior = plain.best_first(given[4:-1].max(axis=0), 0.02)
        boxes, labels = given[[0, 1, 2, 3, -1]].T[prior], given[4:-1].argmax(axis=0)[prior]
        stays = plain.fast_nms(boxes, labels * (not family.agnostic), family.iou_threshold)
        assert not stays.all()
        np.testing.assert_array_equal(found.prior, prior[stays][: family.max_detections])
        boxes = boxes[stays][: family.max_detections]
        boxes[:, :2] = plain.on_photo(boxes[:, :2], post.image_size, photo, clip=False)
        boxes[:, 2:4] /= recipes.placement("center", post.image_size, photo)[0]
        np.testing.assert_allclose(found.rotated, boxes, atol=1e-3)
        np.testing.assert_allclose(found.boxes, plain.hulls(boxes), atol=2e-3)


def test_a_suppressed_rotated_box_still_suppresses(backend):
    rows = np.float32([[100 + 5 * i, 100, 40, 20, 0.9 - i / 10, 0, 0] for i in range(3)])
    overlaps = plain.probiou(rows[:, [0, 1, 2, 3, 6]].astype(float))
    assert overlaps[0, 2] < 0.75 < overlaps[0, 1]
    post = Postprocessor("yolo-end2end-obb", iou_threshold=0.75, classes=1)
    assert run(backend, post, [rows]).prior.tolist() == [0]
    unsuppressed = run(backend, Postprocessor("yolo-end2end-obb"), [rows])
    assert_same_bits(unsuppressed.rotated, rows[:, [0, 1, 2, 3, 6]])


@pytest.mark.filterwarnings("ignore:most outputs")
@pytest.mark.parametrize("name", ["yolov8-pose", "yolov8-seg", "yolov8-obb", "yolo-end2end"])
def test_nan_is_never_a_detection(backend, name):
    post, outputs = scene(backend, name, images=1, **{"prototypes": 2} if "seg" in name else {})
    best = post(outputs).prior[0]
    outputs[0][(0, -1, best) if post.priors else (0, best, -1)] = np.nan
    assert best not in run(backend, post, outputs).prior
    for images in 0, 1:
        nothing = run(backend, post, [part[:images] * np.nan for part in outputs], (20, 30))
        assert nothing.offsets.tolist() == [0] * (images + 1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolov8", {}),
        ("yolov8", {"multi_label": True, "score_threshold": 0.01}),
        ("yolov8-obb", {}),
        ("yolo-end2end", {}),
        ("detr", {}),
        ("tf-ssd", {"agnostic": False, "max_detections": None, "score_threshold": 0.001}),
    ],
    ids=str,
)
def test_keep_classes(backend, name, settings):
    post, outputs = scene(backend, name, **settings)
    every = post(outputs)
    label = int(every.labels[-1])
    wanted = every.select(every.labels == label)
    assert len(wanted.prior) < len(every.prior)
    found = run(backend, Postprocessor(post.family, keep_classes=[label]), outputs)
    assert (found.offsets.tolist(), found.prior.tolist()) == (
        wanted.offsets.tolist(),
        wanted.prior.tolist(),
    )
    assert not Postprocessor(post.family, keep_classes=[])(outputs).offsets.any()


def test_other_classes_take_no_place_and_suppress_nothing(backend):
    output = np.zeros((6, 21), "float32")
    output[:, :2] = np.c_[[16, 16, 20, 20, 0.9, 0], [16, 16, 20, 20, 0, 0.5]]
    post = Postprocessor("yolov8", 32, keep_classes=1, agnostic=True, top_k=1)
    assert run(backend, post, [output]).prior.tolist() == [1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep_classes": [3]}, "keep_classes has 3, but the labels go from 0 to 2"),
        ({"class_names": ["cat"]}, "1 names, but the labels go from 0 to 2"),
    ],
)
def test_labels_that_the_model_lacks(settings, message):
    with pytest.raises(ValueError, match=message):
        Postprocessor("yolov8", 32, **settings)(np.zeros((7, 21)))


@pytest.mark.parametrize("name", ["yolov8-seg", "yolo-end2end", "yolo26-raw"])
def test_each_call_may_have_its_own_size(name):
    post = Postprocessor(name, dynamic=True)
    for size in (96, 160), (160, 96):
        fixed = Postprocessor(name, size)
        outputs = synthetic_outputs(fixed, classes=3)
        wanted = fixed(outputs, PHOTOS[0]).boxes
        assert len(wanted)
        for given in size, np.zeros((1, 10, *size)), np.zeros((1, *size, 6)), np.zeros(size):
            assert_same_bits(post(outputs, PHOTOS[0], image_size=given).boxes, wanted)
    with pytest.raises(ValueError, match=r"no fixed size.* pass image_size"):
        post(outputs, PHOTOS[0])


def test_detr_needs_a_size():
    outputs = synthetic_outputs(Postprocessor("detr"), classes=5)
    with pytest.raises(ValueError, match="pass photo_size, or image_size"):
        Postprocessor("detr")(outputs)
    wanted = Postprocessor("detr")(outputs, (300, 500)).boxes
    np.testing.assert_allclose(Postprocessor("detr", (300, 500))(outputs).boxes, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("photo", "align", "size", "padding"),
    [
        ((720, 1280), "center", (384, 640), (12, 0)),
        ((500, 333), "center", (640, 448), (0, 11)),
        ((500, 333), "corner", (640, 448), (0, 0)),
    ],
)
def test_a_letterbox_for_a_dynamic_export(photo, align, size, padding):
    box = Letterbox(photo, 640, align=align, stride=32)
    assert (box.image_size, box.padding) == (size, padding)
    assert box == Letterbox(photo, size, align=align)
    with pytest.raises(ValueError, match="a multiple of the stride 32"):
        Letterbox(photo, 600, stride=32)


PHOTO = (720, 1280)


def test_yolov5_with_masks(backend):
    post, (rows, prototypes) = scene(backend, "yolov5-seg", images=1, prototypes=2)
    photo = tuple(2 * side for side in post.image_size)
    found = run(backend, post, [rows, prototypes], photo)
    wanted = recipes.expected("yolov5", post.image_size, [rows[0, :, :-2]], photo)
    pairs = zip(rows[0, wanted.prior, -2:], wanted.boxes, strict=True)
    logits = np.array(
        [plain.mask_logits(own, prototypes[0], box, post.image_size, photo) for own, box in pairs]
    )
    stays = (logits > 0).any(axis=(1, 2))
    assert found.prior.tolist() == wanted.prior[stays].tolist() != []
    assert abs(logits[stays][found.masks != (logits[stays] > 0)]).max(initial=0) < 1e-4
    with pytest.raises(ValueError, match="an output of their own"):
        Family([Output(["box", "scores", "coefficients", "prototypes"])], "xyxy", 8, prototypes=1)


def test_yolo_nas(backend):
    post, (boxes, scores) = scene(backend, "yolo-nas", classes=4, images=1)
    output = np.c_[
        (boxes[0, :, :2] + boxes[0, :, 2:]) / 2, boxes[0, :, 2:] - boxes[0, :, :2], scores[0]
    ]
    found, wanted = run(backend, post, [boxes, scores], PHOTO), as_plain_yolo(post, output.T, PHOTO)
    assert found.prior.tolist() == wanted.prior.tolist() != []
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=2e-3)


def test_yolov7s_rows_name_their_image(backend):
    post, row = Postprocessor("yolov7-end2end"), [240, 280, 400, 360, 16, 0.9]
    found = run(backend, post, [np.float32([[0, *row]])], PHOTO)
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[480, 280, 800, 440]], [16])
    rows = np.float32([[2, *row], [0, *row[:5], 0.5], [-1] * 7, [0, *row], [2, *row[:5], 0.1]])
    for photos, counts in (PHOTO, [2, 0, 1]), ([PHOTO] * 4, [2, 0, 1, 0]):
        found = run(backend, post, [rows], photos)
        assert (found.counts.tolist(), found.prior.tolist()) == (counts, [3, 1, 0])
    assert run(backend, post, [rows[:0]], [PHOTO] * 2).counts.tolist() == [0, 0]
    with pytest.raises(ValueError, match="one for each of 3 images"):
        post(rows, [PHOTO] * 2)
    with pytest.raises(ValueError, match=r"the number of its image; got 2\.5"):
        post(rows + 0.5)
    with pytest.raises(ValueError, match=r"shape \(N, 7\); got \(5, 6\)"):
        post(rows[:, 1:])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("yolo-end2end", [(1, 0, 6)]),
        ("yolo-end2end", [(0, 6)]),
        ("yolo-end2end-pose", [(2, 0, 57)]),
        ("yolo-end2end-obb", [(2, 0, 7)]),
        ("yolo-end2end-seg", [(2, 0, 38), (2, 32, 160, 160)]),
        ("rt-detr", [(2, 0, 80), (2, 0, 4)]),
    ],
    ids=str,
)
def test_outputs_without_rows(backend, name, shapes):
    found = run(backend, Postprocessor(name), [np.zeros(shape, "f4") for shape in shapes], PHOTO)
    images = shapes[0][0] if len(shapes[0]) == 3 else 1
    assert (found.counts.tolist(), found.boxes.shape) == ([0] * images, (0, 4))


def split(maps, form, box=64):
    """A head's maps as an accelerator's compiler gives them."""
    parts = [(level[:, :box], level[:, box:]) for level in maps]
    if form == "Rockchip":
        parts = [(*pair, pair[1].sum(axis=1, keepdims=True).clip(0, 1)) for pair in parts]
    axes = (0, 2, 3, 1) if form == "Hailo" else (0, 1, 2, 3)
    return [part.transpose(axes).copy() for level in parts for part in level]


@pytest.mark.parametrize("form", ["plain", "Rockchip", "Hailo"])
def test_a_split_head_on_the_photo(form):
    maps = [np.zeros((1, 144, side, side), "float32") for side in (80, 40, 20)]
    maps[1][0, 3:64:16, 10, 20], maps[1][0, 64 + 5, 10, 20] = 30, 0.9
    found = Postprocessor("yolov8-raw", logits=False)(split(maps, form), PHOTO)
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[560, 0, 752, 152]], [5])


@pytest.mark.parametrize("form", ["plain", "Rockchip", "Hailo"])
@pytest.mark.parametrize(
    ("name", "classes"), [("yolov8-raw", 1), ("yolov8-raw", 64), ("yolo26-raw", 3)]
)
def test_split_heads(backend, form, name, classes):
    if backend.simulated and classes != 3:
        pytest.skip("too slow in the simulator")
    post, maps = scene(backend, name, classes, logits=False)
    wanted, given = post(maps), split(maps, form, 4 * post.family.bins)
    assert len(wanted.boxes)
    assert_same_bits(run(backend, post, given).boxes, wanted.boxes)
    if classes == 3:
        assert_same_bits(post(given[::-1]).boxes, wanted.boxes)


def test_boxes_and_scores_as_two_outputs():
    post = Postprocessor("yolov8", 96)
    (output,) = synthetic_outputs(post, classes=3)
    assert_same_bits(post([output[:, 4:], output[:, :4]]).boxes, post(output).boxes)


@pytest.mark.parametrize("point", [(300, 250), (300 / 640, 250 / 640)])
def test_keypoints_of_normalized_exports_in_either_unit(backend, point):
    post = Postprocessor("yolov8-pose", normalized=True, points=2, strides=[128])
    output = np.zeros((1, 11, 25), "float32")
    output[0, :, 12] = 0.5, 0.5, 0.15625, 0.3125, 0.9, 0, 0, 0.01, *point, 0.9
    found = run(backend, post, [output], PHOTO)
    np.testing.assert_allclose(found.boxes, [[540, 160, 740, 560]], atol=1e-3)
    np.testing.assert_allclose(found.points, [[[0, 0], [600, 220]]], atol=1e-3)


@pytest.mark.parametrize(
    ("box", "points", "scale"),
    [
        ([0.5, 0.5, 0.2, 0.3], [[0.5, 0.4], [0.5, 2.05]], 640),  # One fraction has strayed.
        ([0.01, 0.01, 0.02, 0.02], [[5, 4], [1, 6]], 1),  # pixels in the corner
    ],
)
def test_the_units_of_unusual_keypoints(backend, box, points, scale):
    post = Postprocessor("yolov8-pose", normalized=True, points=2, strides=[128])
    output = np.zeros((1, 11, 25), "float32")
    output[0, :, 12] = *box, 0.9, *points[0], 0.9, *points[1], 0.01
    np.testing.assert_allclose(run(backend, post, [output]).points[0], np.multiply(points, scale))


def test_prototypes_with_three_equal_sides(backend):
    side = 8 if backend.simulated else 32
    first, last, unsure = (
        Postprocessor("yolov8-seg", 4 * side, prototypes=side, **settings)
        for settings in ({}, {"channels_last": True}, {"normalized": True})
    )
    output, prototypes = synthetic_outputs(first, classes=2, objects=2)
    wanted = first([output, prototypes])
    assert check_masks(first, wanted, [output, prototypes], [None]) < len(wanted.boxes)
    moved = prototypes.transpose(0, 2, 3, 1).copy()
    for rows in output, output.transpose(0, 2, 1):
        assert_same_bits(run(backend, last, [rows, moved]).masks, wanted.masks)
        with pytest.raises(ValueError, match=r"channels_last=False .* channels_last=True"):
            unsure([rows, moved])


@pytest.mark.parametrize(
    ("name", "launches"), [("detr", 3), ("yolov8-pose", 3), ("yolov8-seg", 6), ("yolov8-obb", 7)]
)
def test_a_batch_on_cuda_has_one_read_back(name, launches):
    from numba import cuda

    post = Postprocessor(name, 64)
    outputs = [cuda.to_device(part) for part in synthetic_outputs(post, 3, images=3)]
    calls = driver_calls(lambda: post(outputs, (50, 60)))
    assert (calls["launches"], calls["d2h"]) == (launches, 1)

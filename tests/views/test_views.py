"""`transform_boxes` and `Augmenter`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from fastprior import Assigner, Augmenter, box_iou, preset, transform_boxes
from fastprior.io.synthetic import synthetic_annotations

from ..losses.passes import batch_of
from ..support import assert_same_bits
from . import oracles

BOX, EYE, SIZE = [[10, 10, 50, 30]], np.eye(2, 3), (60, 80)


def images_of(random, counts, dtype="f4"):
    images = [random.uniform(-5, 50, (count, 2, 2)).clip([[-5], [0]]).cumsum(1) for count in counts]
    return [own.reshape(-1, 4).astype(dtype) for own in images]  # Some boxes are flat.


def check(found, expected, tolerance=1e-4):
    assert found.counts.tolist() == expected[1]
    np.testing.assert_array_equal(found.rows, expected[2])
    np.testing.assert_allclose(found.boxes, expected[0], atol=tolerance)
    np.testing.assert_allclose(found.visible, expected[3], rtol=1e-6)


@pytest.mark.parametrize(
    "filters", [{}, {"keep": "center"}, {"min_visible": 0.4}, {"min_side": 9}], ids=str
)
def test_any_views(backend, dtype, filters):
    random = np.random.default_rng(0)
    images, source = images_of(random, [9, 0, 30, 4], dtype), [2, 0, 1, 2, 2, 3, 0]
    matrices = random.normal(0, [0.4, 0.4, 10], (7, 2, 3)) + [[0, 0, 40], [0, 0, 30]]
    windows = random.uniform(-10, 30, (7, 4)) + [0, 0, 60, 45]
    given = [backend.put(own) for own in images]
    found = transform_boxes(given, matrices, SIZE, source=source, windows=windows, **filters)
    expected = oracles.transformed(images, matrices, SIZE, source, windows, **filters)
    assert 15 < len(expected[0]) < 100
    check(backend.fetch(found), expected, 1e-5 if dtype == "float32" else 1e-12)
    assert found.boxes.dtype == dtype


def test_what_just_reaches_a_minimum_passes(backend):
    boxes = backend.put([[0, 0, 49, 49], [42, 0, 56, 7], [7, 7, 14, 14], [0, 0, 7, 6]], "f4")
    for filters, rows in [
        ({"min_visible": 1}, [0, 2, 3]),
        ({"min_visible": 0.5, "min_side": 3}, [0, 1, 2]),
    ]:
        found = transform_boxes(boxes, EYE * 3 / 7, 21, **filters)
        assert backend.get(found.rows).tolist() == rows


def test_a_centre_on_a_border_is_in_one_window(backend):
    windows = [[0, 0, 30, 60], [30, 0, 80, 60]]
    found = transform_boxes(
        backend.put(BOX), EYE, SIZE, source=[0, 0], windows=windows, keep="center"
    )
    assert backend.get(found.counts).tolist() == [0, 1]


def test_a_box_that_rounding_flattens_is_left_out(backend):
    """An assigner would refuse it."""
    boxes = backend.put([[0, 0, 1e-6, 9], [0, 0, 9, 9]], "f4")
    assert backend.get(transform_boxes(boxes, EYE + [0, 0, 70], 99).rows).tolist() == [1]


@pytest.mark.parametrize("form", ["list", "joined", "padded", "masked"])
def test_every_form_of_a_batch(backend, form):
    images = images_of(np.random.default_rng(1), [3, 0, 6])
    labels = [np.arange(len(own)) - 2 for own in images]  # No label is reserved.
    given, others = batch_of(backend, images, labels, form), {"photo_sizes": 99, "seeds": [4, 5, 6]}
    found, expected = (
        backend.fetch(Augmenter(64)(*given, **others)),
        Augmenter(64)(images, **others),
    )
    assert (len(found.boxes) > 3, expected.labels) == (True, None)
    for name in "boxes", "counts", "visible", "matrices", "warp_matrices":
        assert_same_bits(getattr(found, name), getattr(expected, name))
    flat = np.concatenate(labels) if form == "list" else backend.get(given[1]).ravel()
    assert flat[found.rows].tolist() == found.labels.tolist()
    assert found.labels.tolist() == np.concatenate(labels)[expected.rows].tolist()
    again = transform_boxes(
        given[0], backend.put(found.matrices), 64, given[2], keep="center", min_side=1
    )
    for name, part in vars(backend.fetch(again)).items():
        assert_same_bits(part, getattr(found, name))


def test_columns_padding_and_an_empty_images_dtype_change_nothing():
    images = images_of(np.random.default_rng(1), [3, 0, 6])
    padded = np.full((3, 8, 4), 0, "f4")
    padded[0, :3], padded[2, :6] = images[0], images[2]
    column = pa.array([own.tolist() for own in images], pa.list_(pa.list_(pa.float32())))
    for seed in range(0, 60, 3):
        others = {"photo_sizes": (99, 99), "seeds": range(seed, seed + 3)}
        expected = Augmenter(64)(images, **others)
        for given in column, padded, [images[0], np.array([]), images[2]]:
            assert_same_bits(Augmenter(64)(given, **others).boxes, expected.boxes)


def test_no_images_and_no_views(backend):
    none, counts = backend.put(np.empty((0, 4))), backend.put([], int)
    found = Augmenter(9)(none, None, counts, photo_sizes=[], seeds=[])
    assert (found.boxes.shape, found.matrices.shape) == ((0, 4), (0, 2, 3))
    assert transform_boxes(backend.put(BOX), [], 9, source=[], windows=[]).counts.shape == (0,)


def augmented(augment, data, seeds, put=np.asarray):
    given = map(put, (data.boxes, data.labels, data.counts))
    return augment(*given, photo_sizes=data.image_sizes, seeds=seeds)


def test_augmented_boxes_are_those_of_the_matrices(backend):
    data, size = synthetic_annotations(8 if backend.simulated else 200), (240, 320)
    augment = pickle.loads(pickle.dumps(Augmenter(size, degrees=30, min_side=4, normalized=True)))
    seeds = np.random.default_rng(0).integers(-(2**63), 2**63, len(data))
    found = backend.fetch(pickle.loads(pickle.dumps(augmented(augment, data, seeds, backend.put))))
    for name, part in vars(augmented(augment, data, seeds.view("u8"))).items():
        assert_same_bits(getattr(found, name), part)
    Assigner(preset("ssd300"))(found.boxes, found.labels, found.counts)
    found.boxes *= [320, 240, 320, 240]
    images, windows = [own.boxes for own in data], [[0, 0, 320, 240]] * len(data)
    given = images, found.matrices, size, range(len(data)), windows
    check(found, oracles.transformed(*given, keep="center", min_side=4))


def test_a_view_depends_on_its_own_seed_alone():
    data, order = synthetic_annotations(500), np.random.default_rng(0).permutation(500)[:7]
    whole = augmented(Augmenter(300), data, np.arange(500)).matrices
    assert_same_bits(augmented(Augmenter(300), data[order], order).matrices, whole[order])
    following = augmented(Augmenter(300), data, np.arange(1, 501)).matrices
    assert (following != whole).any((1, 2)).mean() > 0.9


def test_seeds_of_64_bits():
    seeds, boxes = [2**63 + 5, 7, -3], [[[8, 8, 90, 90]]] * 3
    together = Augmenter(50)(boxes, photo_sizes=99, seeds=seeds).matrices
    for seed, matrix in zip(seeds, together, strict=True):
        assert_same_bits(Augmenter(50)(boxes[0], photo_sizes=99, seeds=seed).matrices[0], matrix)


def test_boxes_outside_their_photos(backend):
    augment, seeds = Augmenter(50, zoom_out=(4, 4), min_ious=None, min_side=0), np.arange(8)
    boxes = backend.put(np.tile([[10.0, 10, 30, 30], [60, 10, 80, 30]], (8, 1, 1)))
    with pytest.raises(ValueError, match=r"8 of 8 images .* \(height, width\)"):
        augment(boxes, photo_sizes=(90, 60), seeds=seeds)
    for stray in range(8):  # On a larger canvas too, where the view may reach it.
        sizes = [(90, 60) if image == stray else (60, 90) for image in range(8)]
        with pytest.warns(UserWarning, match="wholly outside its photo"):
            counts = backend.get(augment(boxes, photo_sizes=sizes, seeds=seeds).counts)
        assert counts.tolist() == [2 - (image == stray) for image in range(8)]


def test_a_seed_means_the_same_in_every_release():
    found = Augmenter(300)([[100, 100, 300, 250]], photo_sizes=(480, 640), seeds=2)
    assert crops(found.matrices, 300).round().tolist() == [[18, -24, 370, 486]]


def crops(matrices, side):
    """What each view shows of its photo."""
    scales, shifts = matrices[:, [0, 1], [0, 1]], matrices[:, :, 2]
    ends = np.stack([-shifts / scales, (side - shifts) / scales])
    return np.hstack([ends.min(0), ends.max(0)])


def draw(count=4000, box=(100, 100, 300, 250), size=(480, 640), **settings):
    plain = {"zoom_out": None, "min_ious": None, "flip": None}
    boxes = np.tile(np.float32(box), (count, 1, 1))
    return Augmenter(100, **plain | settings)(boxes, photo_sizes=size, seeds=np.arange(count))


def test_each_step_by_itself():
    np.testing.assert_allclose(
        draw(3).matrices, [np.diag([100 / 640, 100 / 480, 0])[:2]] * 3, atol=1e-12
    )
    assert (draw(flip=0.25).matrices[:, 0, 0] < 0).mean() == pytest.approx(0.25, abs=0.02)

    canvas = crops(draw(zoom_out=(2, 3)).matrices, 100).round(6)
    zooms = (canvas[:, 2] - canvas[:, 0]) / 640
    assert ((canvas[:, :2] <= 0) & (canvas[:, 2:] >= [640, 480])).all()
    assert (zooms == 1).mean() == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(np.quantile(zooms[zooms > 1], [0, 0.5, 1]), [2, 2.5, 3], atol=0.03)

    turned = draw(degrees=40, size=500).matrices
    angles = np.degrees(np.arctan2(turned[:, 1, 0], turned[:, 0, 0]))
    np.testing.assert_allclose(np.quantile(angles, [0, 0.25, 1]), [-40, -20, 40], atol=1.5)
    np.testing.assert_allclose(turned @ [250, 250, 1], 50)

    found = draw(min_ious=[0.5])
    crop = crops(found.matrices, 100).round(6)
    sides = crop[:, 2:] - crop[:, :2]
    is_cropped = sides[:, 0] < 640
    assert (found.counts.min(), is_cropped.mean() > 0.9, (crop % 1).max()) == (1, True, 0)
    assert 0.5 <= box_iou(crop[is_cropped], [[100, 100, 300, 250]]).min() < 0.501
    assert (sides.min(0) >= [192, 144]).all()
    assert (sides.max(1) <= 2 * sides.min(1)).all()


@pytest.mark.parametrize(
    ("box", "size"),
    [((0, 0, 9, 9), (480, 640)), ((0, 0, 900, 9), (9, 900)), ((0, 0, 1, 1), 1), ((5, 5, 5, 5), 9)],
)
def test_a_crop_that_cannot_be_found_is_left_out(box, size):
    crop = crops(draw(20, box, size, min_ious=[0.9]).matrices, 100)
    np.testing.assert_allclose(crop, [[0, 0, *np.broadcast_to(size, 2)[::-1]]] * 20, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrices": [[1, 2, 0], [2, 4, 0]]}, r"matrices\[0\] is singular"),
        ({"matrices": np.zeros((1, 2, 3))}, "singular"),
        ({"matrices": [[1, 0, np.nan], [0, 1, 0]]}, r"matrices\[0\] must be finite"),
        ({"matrices": [EYE, EYE]}, r"matrices must have shape \(1, 2, 3\)"),
        ({"matrices": np.eye(3)}, r"matrices must have shape \(1, 2, 3\)"),
        ({"source": [0, 1]}, r"source\[1\] is 1, but boxes has 1 images"),
        ({"source": [-1]}, r"source\[0\] is -1"),
        ({"source": [0.5]}, "source must be whole"),
        ({"source": [True]}, "source must be"),
        ({"windows": [[5, 0, 4, 9]]}, r"windows\[0\] must be x1, y1, x2, y2"),
        ({"keep": "centre"}, "keep must be one of"),
        ({"min_visible": 50}, "min_visible must be from 0 to 1"),
        ({"image_size": 0}, "image_size must be"),
        ({"counts": [2]}, "counts sum to 2"),
        ({"boxes": [[0, 0, 9, 9], [9, 0, 0, 9]]}, "image 0, row 1"),
        ({"boxes": [[0, 0, np.inf, 9]]}, "a box must be finite"),
    ],
)
def test_bad_views_are_named(backend, arguments, message):
    given = {"boxes": BOX, "matrices": EYE, "image_size": SIZE} | arguments
    with pytest.raises(ValueError, match=message):
        transform_boxes(backend.put(given.pop("boxes")), **given)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seeds": 1}, "seeds must have one integer for each of 2 images"),
        ({"seeds": [1, 2, 3]}, "seeds must have one integer for each of 2 images"),
        ({"seeds": [0.5, 1]}, "seeds must be integers"),
        ({"photo_sizes": [SIZE] * 3}, "one for each of 2 images"),
        ({"photo_sizes": [SIZE, (0, 0)]}, r"photo_sizes\[1\] must be whole, positive"),
        ({"photo_sizes": [SIZE, (9.5, np.nan)]}, r"photo_sizes\[1\] must be whole"),
        ({"labels": [[1.5], [1]]}, "labels must be whole numbers"),
        ({"boxes": [[[0.1, 0.2, 0.5, 0.6]]] * 2}, "boxes must be in pixels"),
    ],
)
def test_bad_batches_are_named(arguments, message):
    given = {"boxes": [BOX, BOX], "photo_sizes": SIZE, "seeds": [1, 2]} | arguments
    with pytest.raises((TypeError, ValueError), match=message):
        Augmenter(300)(**given)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("zoom_out", [4, (0.5, 2), (3, 2), (1, np.inf)]),
        ("min_ious", [(), [50], [np.nan]]),
        ("flip", [2, "yes"]),
        ("degrees", [-1, (-10, 10)]),
        ("min_side", [-1]),
        ("normalized", ["no"]),
    ],
)
def test_bad_settings_are_named(name, values):
    for value in values:
        with pytest.raises((TypeError, ValueError), match=f"{name} must be"):
            Augmenter(300, **{name: value})

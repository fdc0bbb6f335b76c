import dataclasses

import numpy as np
import pytest

from fastprior import Annotations, coverage, fit_priors, preset
from fastprior.cpu.fitting import SCALE, grid_ious, try_shapes
from fastprior.io.synthetic import synthetic_annotations
from fastprior.jobs import fitting as shape_search
from fastprior.priors.generators import YOLOV5_ANCHORS, centred_shapes
from fixtures import oracles

from .. import samples

LAYOUT = {"image_size": 640, "strides": (8, 16, 32)}


def one_image(boxes, size=(640, 640)):
    boxes = np.array(boxes, float).reshape(-1, 4)
    per_image = np.array([len(boxes)]), np.array([1]), np.array([size])
    return Annotations(boxes, np.ones(len(boxes), "int64"), *per_image, ("thing",), {}, ("a",))


def anywhere(sides, each=100):
    sides = np.repeat(sides, each, axis=0)
    corners = np.random.default_rng(0).uniform(0, 500, sides.shape)
    return one_image(np.hstack([corners, corners + sides]))


def mean_best_iou(data, priors):
    return coverage(data, priors, resize="letterbox").summary()["mean_best_iou"]


@pytest.mark.parametrize("seed", range(5))
def test_the_closed_form_equals_the_matrix(seed):
    """On a map that is not square, with boxes that lie beyond it too."""
    random = np.random.default_rng(seed)
    boxes = (samples.irregular_boxes(random, 200) * 5).astype("float32")
    shapes, rest = (
        random.uniform(1, 30, (3, 2)).astype("float32"),
        random.random(200, "float32") / 2,
    )
    priors = centred_shapes([shapes], [int(random.integers(3, 17))], image_size=(35, 50))
    sides, (gaps,) = shape_search._sample(boxes, priors.levels)
    expected = oracles.iou(boxes, priors.boxes).reshape(200, -1, 3).max(axis=1)
    found = np.empty(200, "float32")
    grid_ious(sides, gaps, shapes[1], found)
    np.testing.assert_allclose(found, expected[:, 1], atol=1e-5)
    sums = np.maximum(expected, rest[:, None]).sum(axis=0)
    np.testing.assert_allclose(try_shapes(sides, gaps, rest, shapes) / SCALE, sums, atol=1e-3)


def test_a_fit_beats_the_stock_anchors_on_unseen_boxes_and_repeats():
    data, calls = synthetic_annotations(300), []
    priors = fit_priors(data, **LAYOUT, progress=lambda *step: calls.append(step))
    unseen, stock = (
        synthetic_annotations(300, seed=1),
        centred_shapes(YOLOV5_ANCHORS, [8, 16, 32], image_size=640),
    )
    assert mean_best_iou(unseen, priors) > mean_best_iou(unseen, stock) + 0.01
    assert (len(priors), priors.normalized, [len(g.sides) for g in priors.levels]) == (
        25_200,
        False,
        [3] * 3,
    )
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1]
    np.testing.assert_array_equal(fit_priors(data, **LAYOUT).boxes, priors.boxes)
    assert not np.array_equal(fit_priors(data, **LAYOUT, seed=1).boxes, priors.boxes)


def test_the_search_chooses_each_shapes_level():
    """The thin shape needs the fine grid, though it has the larger area."""
    priors = fit_priors(
        anywhere([[400, 12], [60, 60]]), image_size=640, strides=(4, 16), per_cell=1
    )
    np.testing.assert_allclose([g.sides[0] for g in priors.levels], [[400, 12], [60, 60]], rtol=0.1)


def test_fewer_shapes_than_priors_give_those_shapes():
    sides = [[10, 10], [20, 40], [80, 30]]
    with pytest.warns(UserWarning, match="only 3 distinct shapes, fewer than the 9 priors"):
        priors = fit_priors(anywhere(sides), **LAYOUT)
    assert np.unique(np.vstack([g.sides for g in priors.levels]), axis=0).tolist() == sides


def test_one_box_and_none():
    with pytest.warns(UserWarning, match="there is only one box"):
        priors = fit_priors(one_image([0, 0, 50, 20], (320, 160)), **LAYOUT)
    assert {tuple(side) for g in priors.levels for side in g.sides} == {(100, 40)}
    for boxes in ([], [5, 5, 5, 9]):
        with pytest.raises(ValueError, match="no usable box"):
            fit_priors(one_image(boxes), **LAYOUT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strides": []}, "strides must have at least one value"),
        ({"strides": [8.5]}, "strides must be a whole number"),
        ({"strides": [0]}, "strides must be positive"),
        ({"per_cell": 43}, "from 1 to 128 shapes"),
        ({"per_cell": 0}, "per_cell=0"),
        ({"resize": "crop"}, "resize must be one of stretch, letterbox"),
        ({"seed": -1}, "seed must not be negative"),
        ({"image_size": 0}, "image_size must be"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(ValueError, match=message):
        fit_priors(one_image([0, 0, 9, 9]), **{**LAYOUT, **change})


def test_coverage_of_a_letterboxed_panorama():
    data, priors = one_image([512, 64, 768, 320], (400, 3200)), preset("retinanet")
    assert coverage(data, priors).best_iou == pytest.approx([0.33], abs=0.01)
    fractions = dataclasses.replace(priors, boxes=priors.boxes / 800, normalized=True)
    expected = oracles.iou(np.float32([[128, 366, 192, 430]]), priors.boxes).max()
    for each in (priors, fractions):
        assert coverage(data, each, resize="letterbox").best_iou == pytest.approx([expected])
    assert expected > 0.9

"""Task-aligned assignment of rotated boxes, against its statement on matrices."""

import pickle

import numpy as np
import pytest

from fastprior import TaskAlignedAssigner, point_grid
from fixtures import scenes

from ..overlaps import oracles
from ..support import assert_same_bits
from .matrix_oracles import centres, task_aligned_on


def expected(boxes, labels, priors, scores, predicted, **settings):
    points, least = centres(priors.boxes), priors.levels[1].step[0]
    local = [abs((points - box[:2]) @ oracles.turn(box[4])) for box in boxes]
    inside = (np.array(local) <= np.maximum(boxes[:, None, 2:4], least) / 2).all(axis=2)
    overlaps = np.zeros(inside.shape, "f4")
    for row, point in np.argwhere(inside):
        overlaps[row, point] = oracles.probiou(*np.float64([boxes[row], predicted[point]]), 1e-7)
    return task_aligned_on(overlaps, inside, labels, scores, **settings)


@pytest.mark.parametrize("settings", [{}, {"top_k": 7, "final_k": 1}], ids=str)
@pytest.mark.parametrize(("angle", "form"), [("radians-cw", "list"), ("degrees-ccw", "padded")])
def test_the_rule(backend, settings, angle, form):
    size, count = ((48, 64), 4) if backend.simulated else ((160, 224), 30)
    priors = point_grid(size, (8, 16))
    boxes, labels, scores, predicted = scenes.rotated(priors, 2, count, classes=3)
    wanted = [
        expected(boxes[i], labels[i], priors, scores[i], predicted[i], **settings) for i in (0, 1)
    ]
    boxes, predicted = (
        x / np.float32([1, 1, 1, 1, oracles.RADIANS[angle]]) for x in (boxes, predicted)
    )
    assigner = pickle.loads(pickle.dumps(TaskAlignedAssigner(priors, angle=angle, **settings)))
    batch = [
        list(map(backend.put, x)) if form == "list" else backend.put(x) for x in (boxes, labels)
    ]
    found = assigner(*batch, scores=backend.put(scores), predicted=backend.put(predicted))
    matched, quality = map(backend.get, (found.matched, found.quality))
    assert (matched >= 0).sum() >= count
    np.testing.assert_array_equal(matched, [own[0] for own in wanted])
    np.testing.assert_allclose(quality, [own[1] for own in wanted], atol=1e-4)
    assert_same_bits(quality, assigner(boxes, labels, scores=scores, predicted=predicted).quality)


def test_a_point_on_an_edge_is_inside(backend):
    priors = point_grid(32, (8, 16))
    boxes, scores = np.float32([[12, 12, 16, 16, 90]]), np.full((20, 1), 0.5, "f4")
    assigner = TaskAlignedAssigner(priors, top_k=20, angle="degrees-cw")
    given = {"scores": backend.put(scores), "predicted": backend.put(boxes.repeat(20, axis=0))}
    found = assigner.sparse(backend.put(boxes), None, **given)
    assert backend.get(found.prior).tolist() == [0, 1, 2, 4, 5, 6, 8, 9, 10, 16]


def test_bad_input(backend):
    priors = point_grid(32, (8, 16))
    boxes, labels, scores, predicted = scenes.rotated(priors, 1, 2, classes=3)

    def run(boxes=boxes, predicted=predicted, **settings):
        assigner = TaskAlignedAssigner(priors, angle="radians-cw", **settings)
        given = {"scores": backend.put(scores), "predicted": backend.put(predicted)}
        return backend.get(assigner(backend.put(boxes), backend.put(labels), **given).matched)

    spoiled = boxes.copy()
    spoiled[0, 1, 4] = np.nan
    for changes, message in [
        ({"boxes": spoiled}, "image 0, row 1 .* and an angle within 10000"),
        ({"boxes": boxes[..., :4]}, r"must be \(B, N, 5\)"),
        (
            {"boxes": np.float32([[[0.9, 0.5, 0.5, 0.05, 1.57]] * 2])},
            "multiply fractions by the image size",
        ),
        ({"predicted": predicted[..., :4]}, r"predicted must have shape \(1, 20, 5\)"),
        ({"coding": "corners"}, "rotated boxes have no coding"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(**changes)
    assert set(run(spoiled, invalid="skip")[0]) == {-1, 0}
    with pytest.raises(ValueError, match="training has diverged"):
        run(predicted=predicted * np.float32([1, 1, 1, 1, np.nan]))

"""A photo's tiles: their windows, their labels, and their detections joined."""

import dataclasses
import pickle

import numpy as np
import pytest

import fastprior
from fastprior import Detections, Tiling
from fixtures import tiles

from . import oracles
from .test_views import check

PAIR = Tiling((500, 1000), 640)  # They share x from 360 to 640.


@pytest.mark.parametrize("overlap", [0, 0.2, 0.5, 0.999])
@pytest.mark.parametrize("photo", [(1, 1), (10, 20), (7, 33), (45, 21)])
def test_windows_cover_the_photo(photo, overlap):
    tiling = pickle.loads(pickle.dumps(Tiling(photo, (10, 20), overlap)))
    windows, seen = tiling.windows, np.zeros(photo, int)
    for x1, y1, x2, y2 in windows:
        seen[y1:y2, x1:x2] += 1
    assert seen.all()
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(photo, (10, 20))[::-1]).all()
    assert windows[[0, -1]].ravel()[[0, 1, 6, 7]].tolist() == [0, 0, *photo[::-1]]
    corners = windows[:, 1::-1].tolist()
    assert corners == sorted(map(list, set(map(tuple, corners))))
    assert len(tiling) == len(windows)
    assert (np.diff(np.unique(windows[:, 0])) <= max(20 * (1 - overlap), 1)).all()


@pytest.mark.parametrize("filters", [{}, {"keep": "center", "min_side": 20}, {"min_visible": 0.5}])
def test_split(backend, dtype, filters):
    scene = tiles.scene(40, 300, 1500)
    tiling, boxes = Tiling((500, 2500), 640), scene.objects.astype(dtype)
    shifts = [np.c_[np.eye(2), -window[:2]] for window in tiling.windows]
    frames = [0] * len(shifts), [[0, 0, 640, 500]] * len(shifts)
    expected = oracles.transformed([boxes], shifts, (500, 640), *frames, **filters)
    assert (len(expected[0]) > 5, expected[1][-1]) == (True, 0)
    found = backend.fetch(tiling.split(backend.put(boxes), **filters))
    check(found, expected)
    assert found.boxes.dtype == dtype


@pytest.mark.parametrize(("largest", "threshold"), [(200, 0.5), (900, 0.5), (900, 0), (400, 0.9)])
def test_join(backend, largest, threshold):
    tiling, _, boxes, scores, counts = tiles.scene(25, largest, 1500, seed=largest)
    boxes, scores = boxes.astype(float), scores.round(1)
    classes = np.random.default_rng(0).random(len(boxes)) < 0.1
    expected = oracles.joined(tiling.windows, boxes, scores, counts, classes, threshold)
    given = map(backend.put, (boxes, scores, counts))
    found = tiling.join(*given, classes=backend.put(classes), threshold=threshold)
    assert len(expected[0]) < len(boxes)
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(backend.get(part), wanted)


@pytest.mark.parametrize(("count", "largest", "least"), [(8000, 60, 0.99), (400, 900, 0.92)])
def test_a_good_detectors_objects_are_found_once(count, largest, least):
    scenes = [tiles.scene(count, largest, seed=seed) for seed in range(4)]
    assert np.mean([own.recall_and_precision(own.join()[0]) for own in scenes], 0).min() >= least


def test_tiles_that_only_touch_are_joined_along_their_seams():
    tiling = Tiling(1280, 640, overlap=0)
    objects = [[600, 100, 700, 200], [500, 600, 800, 700], [90, 630, 99, 900], [600, 300, 640, 340]]
    parts = tiling.split([*objects, [640, 330, 680, 370]])  # The last two only meet at the seam.
    found, _, _ = tiling.join(parts.boxes, -parts.rows, parts.counts)
    assert found.tolist() == [*objects, [640, 330, 680, 370]]
    halves = [[600, 100, 638, 200], [2, 101, 60, 200]]  # A detector stops short of the seam.
    assert tiling.join(halves, [1, 1], [1, 1, 0, 0])[0].tolist() == [[600, 100, 700, 200]]


def test_a_whole_box_beats_a_better_part_and_parts_give_their_hull():
    boxes = [[600, 0, 640, 50], [300, 99, 640, 150], [240, 1, 340, 51], [0, 100, 400, 151]]
    hulls, kept, group = PAIR.join(boxes, [0.9, 0.6, 0.5, 0.7], [2, 2])
    assert hulls.tolist() == [[300, 99, 760, 151], [600, 1, 700, 51]]
    assert (kept.tolist(), group.tolist()) == ([3, 2], [1, 0, 1, 0])


def test_empty_tiles_and_rows_that_are_no_boxes():
    assert [part.shape for part in PAIR.join([], [], [0, 0])] == [(0, 4), (0,), (0,)]
    assert PAIR.split([]).counts.tolist() == [0, 0]
    boxes = [[400, 0, 450, 50], [9, 9, 9, 9], [0, 0, np.inf, 9], [40, 0, 90, 50]]
    _, kept, group = PAIR.join(boxes, [np.nan, -np.inf, 1, 0], [3, 1])
    assert (kept.tolist(), group.tolist()) == ([3, 1], [-1, 1, -1, 0])


def detections(put=np.asarray, kind=Detections, **more):
    boxes = np.float32([[600, 0, 640, 50], [9, 9, 20, 20], [240, 0, 340, 50]])
    parts = [0, 2, 3], boxes, np.float32([0.9, 0.7, 0.8]), [4, 4, 4], np.int32([5, 6, 7])
    return kind(*map(put, (*parts, *more.values())))


def test_detections_go_in_and_come_out(backend):
    found = backend.fetch(PAIR.join(detections(backend.put)))
    assert found.boxes.tolist() == [[600, 0, 700, 50], [9, 9, 20, 20]]
    assert (found.offsets.tolist(), found.prior.tolist()) == ([0, 2], [7, 6])
    from_a_list = PAIR.join(list(detections()))
    for name, part in vars(found).items():
        np.testing.assert_array_equal(getattr(from_a_list, name), part, strict=True)


def test_keypoints_and_rotated_boxes_move_with_their_boxes():
    points = {"points": np.ones((3, 1, 2), "f4"), "visibility": [[0.1], [0.2], [0.3]]}
    found = PAIR.join(given := detections(kind=fastprior.PoseDetections, **points))
    assert (found.points.tolist(), found.visibility.tolist()) == (
        [[[361, 1]], [[1, 1]]],
        [[0.3], [0.2]],
    )
    assert (given.points == 1).all()
    given = detections(kind=fastprior.RotatedDetections, rotated=np.ones((3, 5), "f4"))
    given.boxes[[0, 2], 0] = 300, 0  # Both parts are cut now.
    found = PAIR.join(dataclasses.replace(given, scores=given.scores[::-1]))
    assert (found.rotated[0].tolist(), found.boxes[0].tolist()) == (
        [361, 1, 1, 1, 1],
        [360, 0, 700, 50],
    )


def test_bad_input_is_named():
    box, masks = [[0, 0, 9, 9]], {"masks": np.ones((3, 2, 2), bool), "mask_sizes": [(2, 2)] * 2}
    for call, message in [
        (lambda: Tiling(1000, 640, 1), "overlap is a share of a tile's side"),
        (lambda: Tiling(1000, 640, -0.1), "overlap is a share"),
        (lambda: Tiling(1000, 640, np.nan), "overlap is a share"),
        (lambda: Tiling(1000, 0), "tile_size must be"),
        (lambda: Tiling(2**30, 2), "tiles needs"),
        (lambda: PAIR.split([*box, [np.nan, 0, 9, 9]]), "row 1"),
        (lambda: PAIR.split([[0.1, 0.1, 0.5, 0.5]]), "must be in pixels"),
        (lambda: PAIR.join(box, [1], [1]), "2 tiles, but detections for 1"),
        (lambda: PAIR.join(box, [1], [1, 1]), "counts sum to 2"),
        (lambda: PAIR.join(box, [1, 1], [1, 0]), r"scores must have shape \(1,\)"),
        (lambda: PAIR.join(box, [1], [1, 0], classes=[0.5]), "classes must be whole"),
        (lambda: PAIR.join(box, [1], [1, 0], threshold=50), "threshold must be from 0 to 1"),
        (lambda: PAIR.join(box, [1]), "with their scores and counts"),
        (lambda: PAIR.join([[990, 0, 999, 9]], [1], [0, 1]), "each tile's own pixels"),
        (lambda: PAIR.join([[0.1, 0.1, 0.5, 0.5]], [1], [0, 1]), "multiply fractions"),
        (lambda: PAIR.join(detections(), [1, 1, 1]), "their own scores"),
        (lambda: PAIR.join(detections()[0]), "2 tiles, but detections for 1"),
        (lambda: PAIR.join([detections()[0], None]), "all tiles must have Detections"),
        (lambda: PAIR.join(detections(kind=fastprior.MaskDetections, **masks)), "masks"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()

"""Boxes with landmarks, or with other fields after them, as against polygons."""

import numpy as np
import pytest

from fastprior import read_annotations

from .samples import write

BOX, CORNERS = "0 0.5 0.5 0.2 0.4", [40, 30, 60, 70]


def boxes(folder, *files, **options):
    write(folder, {f"{i}.txt": text for i, text in enumerate(files)})
    return read_annotations(folder, image_size=100, **options).boxes.round(9).tolist()


def points(count, flag=""):
    return "".join(
        f" {0.42 + 0.1 * i / count} {0.65 - 0.3 * i / count}{flag}" for i in range(count)
    )


@pytest.mark.parametrize("count", [1, 2, 4, 5, 17, 68])
def test_one_missing_landmark_settles_the_whole_set(tmp_path, count):
    found = boxes(tmp_path, BOX + points(count), "0 0.2 0.2 0.1 0.1" + " -1" * 2 * count, BOX)
    assert found == [CORNERS, [15, 15, 25, 25], CORNERS]


@pytest.mark.parametrize(("count", "flag"), [(1, 2), (2, 2), (4, 2.0), (5, 1), (17, 0), (5, -1)])
def test_landmarks_with_visibility(tmp_path, count, flag):
    assert boxes(tmp_path, BOX + points(count, f" {flag}")) == [CORNERS]


@pytest.mark.parametrize(
    "rest",
    [*map(points, (1, 2, 5, 68)), points(4, " 1"), points(4) + " 0.9 0.9", " 0 0" * 5],
    ids=range(7),
)
def test_rows_that_could_be_either(tmp_path, rest):
    with pytest.raises(
        ValueError, match=r"0\.txt: line 2: .*landmarks, or polygons; pass yolo_rows"
    ):
        boxes(tmp_path, f"\n{BOX}{rest}")
    assert boxes(tmp_path, yolo_rows="boxes") == [CORNERS]
    pairs = np.array(f"{BOX}{rest}".split()[1:], float).reshape(-1, 2) * 100
    expected = np.round([*pairs.min(axis=0), *pairs.max(axis=0)], 9)
    assert boxes(tmp_path, yolo_rows="polygons") == [expected.tolist()]
    assert boxes(write(tmp_path, {"data.yaml": "names: [a]\nkpt_shape: [5, 2]"})) == [CORNERS]


@pytest.mark.parametrize("track", ["", " 7"])
@pytest.mark.parametrize("vertices", [[3], [4], [5], [3, 9, 20]])
def test_polygons_stay_polygons(tmp_path, vertices, track):
    random = np.random.default_rng(0)
    shapes = [
        (random.uniform(0.05, 0.95, 2) + random.uniform(-0.05, 0.05, (count, 2))).round(5)
        for count in vertices * 100
    ]
    text = "\n".join(f"0 {' '.join(map(str, shape.ravel()))}{track}" for shape in shapes)
    expected = [[*shape.min(axis=0), *shape.max(axis=0)] for shape in shapes]
    np.testing.assert_allclose(boxes(tmp_path, text), np.multiply(expected, 100))


def test_an_oriented_box_at_the_centre_is_a_polygon(tmp_path):
    assert boxes(tmp_path, "0 .5 .4 .6 .5 .5 .6 .4 .5") == [[40, 40, 60, 60]]


def test_a_track_id_is_passed_over(tmp_path):
    assert boxes(tmp_path, f"{BOX} 3\n{BOX}\n{BOX} 1204.0") == [CORNERS] * 3


@pytest.mark.parametrize("rest", [" 0.97", " 0.97 3", points(5, " 0.8"), " 120 80 130 90"])
def test_other_fields_are_passed_over_only_on_request(tmp_path, rest):
    with pytest.raises(ValueError, match=r"0\.txt: line 1: .*yolo_rows"):
        boxes(tmp_path, BOX + rest)
    assert boxes(tmp_path, yolo_rows="boxes") == [CORNERS]


def test_an_unknown_meaning(tmp_path):
    with pytest.raises(ValueError, match="yolo_rows must be one of boxes, polygons"):
        boxes(tmp_path, BOX, yolo_rows="pose")

"""`box_convert` with an angle, or with four corners."""

import numpy as np
import pytest

from fastprior import box_convert, box_iou

from ..support import assert_same_bits
from . import oracles


def converted(backend, boxes, *formats, **settings):
    on_cpu = box_convert(boxes, *formats, **settings)
    out = backend.buffer(on_cpu.shape, on_cpu.dtype)
    box_convert(backend.put(boxes), *formats, **settings, out=out)
    assert_same_bits(backend.get(out), on_cpu)
    return on_cpu


@pytest.mark.parametrize("angle", oracles.RADIANS)
def test_corners_hulls_and_back(backend, dtype, angle):
    boxes, scale = oracles.scattered(30, 0, dtype, angle), oracles.RADIANS[angle]
    close = {"rtol": 0, "atol": 3e-5 if dtype == "float32" else 1e-12}
    points = np.array([oracles.corners(box) for box in np.float64(boxes) * [1, 1, 1, 1, scale]])
    ours = converted(backend, boxes.reshape(3, 10, 5), "cxcywhr", "xyxyxyxy", angle=angle)
    np.testing.assert_allclose(ours, points.reshape(3, 10, 8), **close)
    hulls = np.hstack([points.min(axis=1), points.max(axis=1)])
    np.testing.assert_allclose(
        converted(backend, boxes, "cxcywhr", "xyxy", angle=angle), hulls, **close
    )
    sized = converted(backend, ours.reshape(30, 8), "xyxyxyxy", "xywh")
    np.testing.assert_allclose(sized, box_convert(hulls, "xyxy", "xywh"), **close)
    back = converted(backend, ours.reshape(30, 8), "xyxyxyxy", "cxcywhr", angle=angle)
    np.testing.assert_allclose(back[:, :4], boxes[:, :4], rtol=0, atol=10 * close["atol"])
    turns = [np.exp(1j * scale * np.float64(own[:, 4])) for own in (back, boxes)]
    np.testing.assert_allclose(*turns, **close)
    assert_same_bits(converted(backend, boxes, "cxcywhr", "cxcywhr", angle=angle), boxes)


def test_upright_boxes(backend):
    boxes = np.float32([[2, 1, 4, 2]])
    assert converted(backend, boxes, "xywh", "xyxyxyxy").tolist() == [[2, 1, 6, 1, 6, 3, 2, 3]]
    assert converted(backend, boxes, "xywh", "cxcywhr", angle="degrees-ccw").tolist() == [
        [4, 2, 4, 2, 0]
    ]
    assert converted(backend, boxes[None], "xywh", "xyxy").tolist() == [[[2, 1, 6, 3]]]


def test_any_four_points_get_the_smallest_box_around_them(backend):
    points = np.random.default_rng(0).uniform(0, 10, (20, 4, 2))
    points[0], points[1, 1] = 3, points[1, 0]
    ours = converted(backend, points.reshape(-1, 8), "xyxyxyxy", "cxcywhr", angle="radians-cw")
    assert ours[0].tolist() == [3, 3, 0, 0, 0]
    for box, own in zip(ours, points, strict=True):
        assert (abs((own - box[:2]) @ oracles.turn(box[4])) <= box[2:4] / 2 + 1e-12).all()
        areas = [
            np.ptp(own @ oracles.turn(angle), axis=0).prod() for angle in np.arange(0, 1.6, 0.01)
        ]
        assert box[2] * box[3] <= min(areas) * 1.002 + 1e-12


def test_a_nan_or_a_wild_angle_shows(backend):
    boxes = np.float32([[0, 0, 2, 1, np.nan], [0, 0, 2, 1, 1e9]])
    assert np.isnan(converted(backend, boxes, "cxcywhr", "xyxy", angle="degrees-cw")).all()
    assert np.isnan(box_iou(boxes, boxes, angle="degrees-cw")).all()
    points = np.float32([[0, 0, 2, 0, 2, np.nan, 0, 1]])
    assert np.isnan(
        converted(backend, points, "xyxyxyxy", "cxcywhr", angle="degrees-cw")[0, :4]
    ).all()


def test_an_angle_goes_with_its_format():
    with pytest.raises(ValueError, match="Rotated boxes need angle"):
        box_convert(np.ones((1, 5)), "cxcywhr", "xyxy")
    with pytest.raises(ValueError, match="angle goes with the format 'cxcywhr'"):
        box_convert(np.ones((1, 8)), "xyxyxyxy", "xyxy", angle="degrees-cw")

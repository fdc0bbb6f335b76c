"""The metrics and the angles' conventions, against shapely and the libraries that use them."""

import cv2
import numpy as np
import pytest
import shapely
import torch
import torchvision

from fastprior import box_convert, box_iou, nms
from fixtures import originals

from ..overlaps.oracles import corners, scattered
from ..overlaps.test_metrics import hard_pairs
from .test_adapters import adapter


def by_shapely(first, second):
    a, b = (
        shapely.polygons([corners(box) for box in np.float64(side)]) for side in (first, second)
    )
    common = shapely.area(shapely.intersection(a, b))
    return common / (shapely.area(a) + shapely.area(b) - common)


@pytest.mark.parametrize("shift", [0, 10_000])
def test_rotated_iou_is_shapelys(shift):
    first, second = (scattered(20_000, seed, "f4", "radians-cw", 15) for seed in (0, 1))
    first[:, :2] += shift
    second[:, :2] += shift
    ours = box_iou(first, second, aligned=True, angle="radians-cw")
    np.testing.assert_allclose(ours, by_shapely(first, second), rtol=0, atol=1e-5)


def test_thin_boxes_are_shapelys():
    random = np.random.default_rng(0)
    first = np.tile([500, 500, 1000, 1, 0], (20_000, 1)) + random.uniform(-3, 3, (20_000, 1)) * [
        0,
        0,
        0,
        0,
        1,
    ]
    first, second = (
        np.float32(first),
        np.float32(first + random.normal(0, [0.3, 0.3, 9, 0, 5e-4], first.shape)),
    )
    ours = box_iou(first, second, aligned=True, angle="radians-cw")
    np.testing.assert_allclose(ours, by_shapely(first, second), rtol=0, atol=1e-4)
    assert np.median(ours) > 0.3


def test_nearly_parallel_edges_are_shapelys():
    pairs = np.float32([pair[:2] for pair in hard_pairs() if pair[2] is None])
    expected = by_shapely(*(np.float64(pairs) * [1, 1, 1, 1, np.pi / 180]).transpose(1, 0, 2))
    ours = box_iou(pairs[:, 0], pairs[:, 1], aligned=True, angle="degrees-cw")
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("metric", "name"), [("giou", "generalized"), ("diou", "distance"), ("ciou", "complete")]
)
def test_torchvisions_metrics(dtype, metric, name):
    first, second = (torch.tensor(scattered(200, seed, dtype)) for seed in (0, 1))
    theirs = getattr(torchvision.ops, f"{name}_box_iou")(first, second)
    close = 5e-7 if dtype == "float32" else 1e-12
    torch.testing.assert_close(box_iou(first, second, metric=metric), theirs, rtol=0, atol=close)


def test_torchvisions_convention():
    boxes = torch.tensor(scattered(50, 0, "f4", "degrees-ccw"))
    theirs = torchvision.ops.box_convert(boxes, "cxcywhr", "xyxyxyxy")
    ours = box_convert(boxes, "cxcywhr", "xyxyxyxy", angle="degrees-ccw")
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def test_opencvs_convention_and_nms():
    boxes, scores = scattered(300, 0, "f4", "degrees-cw", 150), np.linspace(1, 0.1, 300, dtype="f4")
    rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in boxes.tolist()]
    ours = box_convert(boxes, "cxcywhr", "xyxyxyxy", angle="degrees-cw").reshape(-1, 4, 2)
    np.testing.assert_allclose(
        ours, np.roll([*map(cv2.boxPoints, rectangles)], -1, axis=1), atol=1e-4
    )
    # OpenCV takes a box inside another for an IoU of 1, which equal areas rule out.
    boxes[:, 3] = 300 / boxes[:, 2]
    rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in boxes.tolist()]
    theirs = cv2.dnn.NMSBoxesRotated(rectangles, scores, 0, 0.2)
    assert nms(boxes, scores, 0.2, angle="degrees-cw").tolist() == theirs.tolist()


def test_ultralytics_probiou():
    from ultralytics.utils.metrics import batch_probiou

    first, second = (torch.tensor(scattered(200, seed, "f8", "radians-cw")) for seed in (0, 1))
    ours = box_iou(first, second, metric="probiou", angle="radians-cw")
    torch.testing.assert_close(ours, batch_probiou(first, second).clamp(min=0), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("top_k", "final_k"), [(10, None), (7, 1)])
def test_ultralytics_rotated_assigner(top_k, final_k):
    from ultralytics.utils import tal

    settings, arguments = originals.rotated_arguments((256, 320), 4, 30, top_k, final_k)
    ours = adapter("ultralytics").RotatedTaskAlignedAssigner(*settings)(*arguments)
    with originals.stable_topk():
        theirs = tal.RotatedTaskAlignedAssigner(*settings)(*arguments)
    assert theirs[3].sum() >= 100
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)

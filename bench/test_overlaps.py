"""The other metrics, rotated boxes and pairs, beside their peers. Every side allocates."""

import cv2
import numpy as np
import powerboxes
import pytest
import shapely
import torch
import torchvision

import fastprior
from fixtures import originals

ANGLE = "degrees-cw"


def rotated(count, spread, seed=0):
    """Of one area, since OpenCV takes a box inside another for an IoU of 1."""
    random = np.random.default_rng(seed)
    widths = random.uniform(20, 60, count)
    columns = (
        random.uniform(0, spread, (count, 2)),
        widths,
        1200 / widths,
        random.uniform(-90, 90, count),
    )
    return np.column_stack(columns).astype("float32")


def upright(count, spread, seed=0):
    return fastprior.box_convert(rotated(count, spread, seed)[:, :4], "cxcywh", "xyxy")


def mostly(expected, convert=np.asarray):
    """The peers' rotated IoUs are wrong for a few pairs."""

    def check(result):
        assert (abs(convert(result) - expected) < 1e-3).mean() > 0.99

    return check


@pytest.mark.parametrize("who", ["fastprior", "powerboxes", "torchvision"])
@pytest.mark.parametrize(
    ("metric", "name"), [("giou", "generalized"), ("diou", "distance"), ("ciou", "complete")]
)
def test_upright(measure, size, metric, name, who):
    a, b = upright(size(100, 9), 300), upright(size(8732, 50), 300, 1)
    title, ours = f"{metric}, {len(a)} x {len(b):,}", fastprior.box_iou(a, b, metric=metric)
    if who == "fastprior":
        measure(title, who, lambda: fastprior.box_iou(a, b, metric=metric))
    elif who == "powerboxes":
        distance = getattr(powerboxes, f"{'parallel_' * (metric == 'giou')}{metric}_distance")
        if metric == "giou":
            measure(title, who, lambda: distance(a, b), mostly(1 - ours))
        else:  # They are not torchvision's, so they cannot be checked.
            measure(title, f"{who}, with other values", lambda: distance(a, b))
    else:
        function, pair = getattr(torchvision.ops, f"{name}_box_iou"), [*map(torch.tensor, (a, b))]
        measure(title, who, lambda: function(*pair), mostly(ours))


@pytest.mark.parametrize("who", ["fastprior", "powerboxes", "powerboxes, parallel", "torchvision"])
@pytest.mark.parametrize(("count", "spread"), [(2000, 10), (5000, 1000)])
def test_rotated_iou(measure, size, count, spread, who):
    a, b = rotated(size(200, 9), spread), rotated(size(count, 50), spread, 1)
    title = (
        f"Rotated IoU, {len(a)} x {len(b):,}, {'all overlapping' if spread < 99 else 'scattered'}"
    )
    ours = fastprior.box_iou(a, b, angle=ANGLE)
    if who == "fastprior":
        measure(title, who, lambda: fastprior.box_iou(a, b, angle=ANGLE))
    elif who == "torchvision":
        pair = [torch.tensor(side * np.float32([1, 1, 1, 1, -1])) for side in (a, b)]
        measure(title, who, lambda: torchvision.ops.box_iou(*pair, fmt="cxcywhr"), mostly(ours))
    else:
        distance = getattr(powerboxes, f"{'parallel_' * ('parallel' in who)}rotated_iou_distance")
        pair = np.float64(a), np.float64(b)
        measure(title, who, lambda: distance(*pair), mostly(1 - ours))


@pytest.mark.parametrize("who", ["fastprior", "powerboxes' R-tree", "OpenCV"])
@pytest.mark.parametrize("spread", [1000, 200])
def test_rotated_nms(measure, size, spread, who):
    boxes = rotated(size(5000, 200), spread)
    scores = np.random.default_rng(0).permutation(len(boxes)).astype("float32") + 1
    kept = fastprior.nms(boxes, scores, 0.5, angle=ANGLE)
    title = f"Rotated NMS, {len(boxes):,} boxes, of which {len(kept):,} stay"
    rectangles, wide = [((x, y), (w, h), a) for x, y, w, h, a in boxes.tolist()], np.float64(boxes)
    calls = {
        "fastprior": lambda: fastprior.nms(boxes, scores, 0.5, angle=ANGLE),
        "powerboxes' R-tree": lambda: powerboxes.rtree_rotated_nms(
            wide, np.float64(scores), 0.5, 0
        ),
        "OpenCV": lambda: cv2.dnn.NMSBoxesRotated(rectangles, scores, 0, 0.5),
    }

    def check(found):
        assert len(np.setxor1d(found, kept)) <= len(kept) // 100

    measure(title, who, calls[who], check, slow=who == "OpenCV")


def by_shapely(a, b):
    """With boxes that are shapely's already. Its search gives no IoU, so NumPy adds that."""
    first, second = shapely.box(*a.T), shapely.box(*b.T)

    def call():
        rows, columns = shapely.STRtree(second).query(first)
        p, q = a[rows], b[columns]
        common = (np.minimum(p[:, 2:], q[:, 2:]) - np.maximum(p[:, :2], q[:, :2])).prod(axis=1)
        areas = (p[:, 2:] - p[:, :2]).prod(axis=1) + (q[:, 2:] - q[:, :2]).prod(axis=1)
        return rows, columns, common / (areas - common)

    return call


@pytest.mark.parametrize("who", ["fastprior", "shapely's STRtree"])
def test_pairs(measure, size, who):
    count = size(100_000, 1000)
    a, b = (upright(count, 64 * count**0.5, seed) for seed in (0, 1))
    ours, title = fastprior.box_pairs(a, b), f"Pairs, {count:,} x {count:,}"

    def check(found):
        order = np.lexsort(found[1::-1])
        rows, columns, ious = (part[order][found[2][order] > 0] for part in found)
        np.testing.assert_array_equal([rows, columns], [ours.first, ours.second])
        np.testing.assert_allclose(ious, ours.overlap, atol=1e-6)

    if who == "fastprior":
        measure(title, who, lambda: fastprior.box_pairs(a, b))
    else:
        measure(title, who, by_shapely(a, b), check)


@pytest.mark.parametrize("count", [10_000, 100_000, 1_000_000])
@pytest.mark.parametrize("job", ["box_pairs", "rotated nms", "merge_boxes", "nms by class"])
def test_growth(measure, size, job, count):
    count = size(count, count // 1000)
    turned, boxes = (make(count, 30 * count**0.5) for make in (rotated, upright))
    scores = np.random.default_rng(0).random(count, "float32")
    packed, images = upright(count, 200), np.arange(count) // 20
    calls = {
        "box_pairs": lambda: fastprior.box_pairs(boxes),
        "rotated nms": lambda: fastprior.nms(turned, scores, 0.5, angle=ANGLE),
        "merge_boxes": lambda: fastprior.merge_boxes(boxes, scores, 0.5),
        "nms by class": lambda: fastprior.nms(packed, scores, 0.5, metric="diou", classes=images),
    }
    measure(f"Growth of {job}", f"{count:,} boxes", calls[job])


@pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")
@pytest.mark.parametrize("who", ["fastprior", "Ultralytics"])
def test_rotated_task_aligned(measure, size, who):
    from ultralytics.utils import tal

    side, images = size(640, 128), size(8, 2)
    settings, arguments = originals.rotated_arguments((side, side), images, size(100, 5))
    scores, predicted, _, labels, boxes, _ = arguments
    theirs, title = tal.RotatedTaskAlignedAssigner(*settings), f"Rotated task-aligned x {images}"
    if who == "Ultralytics":
        return measure(title, who, lambda: theirs(*arguments))
    with originals.stable_topk():
        *_, has_box, index = theirs(*arguments)
    ours = fastprior.TaskAlignedAssigner(
        fastprior.point_grid(side, (8, 16, 32)), angle="radians-cw"
    )

    def check(found):
        assert torch.equal(found.matched, torch.where(has_box, index, -1).int())

    return measure(
        title, who, lambda: ours(boxes, labels[..., 0], scores=scores, predicted=predicted), check
    )

"""`box_iou` with every metric, against their definitions."""

import math

import numpy as np
import pytest

from fastprior import box_iou, merge_boxes, nms, soft_nms

from ..support import assert_same_bits
from . import oracles
from .oracles import KINDS, scattered


def measured(backend, first, second, **settings):
    """Into a guarded buffer. It must have the CPU's bits."""
    on_cpu = box_iou(first, second, **settings)
    out = backend.buffer(on_cpu.shape, on_cpu.dtype)
    assert box_iou(backend.put(first), backend.put(second), **settings, out=out) is out
    assert_same_bits(backend.get(out), on_cpu)
    return on_cpu


def tolerance(dtype):
    return {"rtol": 0, "atol": 1e-5 if dtype == "float32" else 1e-11}


@pytest.mark.parametrize(
    ("metric", "angle"), KINDS + [("iou", name) for name in oracles.RADIANS][1:]
)
@pytest.mark.parametrize("spread", [10, 150])
def test_each_metric(backend, dtype, metric, angle, spread):
    first, second = (scattered(count, count, dtype, angle, spread) for count in (18, 21))
    ours = measured(backend, first, second, metric=metric, angle=angle)
    expected = oracles.matrix(metric, first, second, angle)
    np.testing.assert_allclose(ours, expected, **tolerance(dtype))
    assert spread > 10 or expected.max() > 0.3
    if metric != "probiou":
        assert not ours[expected == 0].any()


@pytest.mark.parametrize(
    ("metric", "angle"), [("iou", None), ("ciou", None), ("ios", "degrees-cw")]
)
def test_batches_and_aligned_rows(backend, dtype, metric, angle):
    settings = {"metric": metric, "angle": angle}
    first, second = (scattered(30, seed, dtype, angle, 20).reshape(2, 3, 5, -1) for seed in (0, 1))
    for a, b in (first, second), (first, second[0, 0]), (first[:1, :1], second):
        whole = np.broadcast_arrays(a, b)
        pairs = zip(*(side.reshape(6, 5, -1) for side in whole), strict=True)
        expected = np.reshape([box_iou(*pair, **settings) for pair in pairs], (2, 3, 5, 5))
        assert_same_bits(measured(backend, a, b, **settings), expected)
        rows = measured(backend, a, b, aligned=True, **settings)
        assert_same_bits(rows, expected.diagonal(0, 2, 3).copy())
    turned = backend.strided(first, lambda x: x.transpose(1, 0, 2, 3)[:, :, ::-1])
    expected = box_iou(first, second[0, 0], **settings).transpose(1, 0, 2, 3)[:, :, ::-1]
    assert_same_bits(backend.get(box_iou(turned, backend.put(second[0, 0]), **settings)), expected)
    assert measured(backend, first[:, :, :0], second, **settings).shape == (2, 3, 0, 5)


@pytest.mark.parametrize(("metric", "angle"), KINDS)
def test_a_large_matrix_has_the_bits_of_single_pairs(backend, metric, angle):
    if backend.simulated:
        pytest.skip("too slow for the simulator")
    first, second = (scattered(count, 0, "f4", angle, 400) for count in (70, 1100))
    first[::9, 2:4], second[5, 0] = 900, np.nan  # Rows that touch everything.
    ours = measured(backend, first, second, metric=metric, angle=angle)
    rows = np.repeat(first, 1100, axis=0), np.tile(second, (70, 1))
    assert_same_bits(ours.ravel(), box_iou(*rows, aligned=True, metric=metric, angle=angle))


def hard_pairs():
    """Two boxes with angles in degrees, and their IoU."""
    for angle in 0, 40, 45, 65, 90, 123.4:
        box, (x, y) = [100, 100, 60, 20, angle], oracles.turn(math.radians(angle))[:, 0]
        yield box, box, 1
        yield box, [100, 100, 20, 60, angle + 90], 1
        yield box, [100, 100, 60, 20, angle + 180], 1
        yield box, [100, 100, 60, 20, angle - 720], 1
        yield box, [100, 100, 30, 20, angle], 0.5
        yield box, [100 + 30 * x, 100 + 30 * y, 60, 20, angle], 1 / 3
        yield box, [100 + 60 * x, 100 + 60 * y, 60, 20, angle], 0
        yield box, [100 - 20 * y, 100 + 20 * x, 60, 20, angle], 0
        for change in 1e-6, 1e-4, 1e-2:
            yield box, [101, 100, 60, 20, angle + change], None
    yield [0, 0, 2, 2, 0], [0, 0, 2, 2, 45], 2**-0.5


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (2**-20, 0), (2**20, 0), (1, 2**20)])
def test_hard_pairs(backend, dtype, scale, shift):
    *sides, known = zip(*hard_pairs(), strict=True)
    move = np.array([[*[scale] * 4, 1], [shift, shift, 0, 0, 0]])
    first, second = ((np.array(side) * move[0] + move[1]).astype(dtype) for side in sides)
    expected = [
        oracles.matrix("iou", [a], [b], "degrees-cw")[0, 0]
        for a, b in zip(first, second, strict=True)
    ]
    for pair in (first, second), (second, first):
        ours = measured(backend, *pair, angle="degrees-cw", aligned=True)
        np.testing.assert_allclose(ours, expected, **tolerance(dtype))
        assert 0 == ours.min() < ours.max() == 1
        assert (ours[(first == second).all(axis=1)] == 1).all()
    if not shift:
        exact = [(a, b) for a, b in zip(ours, known, strict=True) if b is not None]
        np.testing.assert_allclose(*zip(*exact, strict=True), atol=1e-5)


@pytest.mark.parametrize("metric", ["iou", "ios", "probiou"])
def test_thin_boxes_and_tiny_ones_in_large_ones(backend, metric):
    random = np.random.default_rng(0)
    thin = np.tile([500, 500, 1000, 1, 0.7], (24, 1)) + random.normal(
        0, [0.3, 0.3, 0, 0, 1e-3], (24, 5)
    )
    thin[-1], thin[-2] = [700, 400, 0.01, 0.02, 2], [500, 500, 2000, 1000, 1]
    first, second = np.float32(thin[::2]), np.float32(thin[1::2])
    ours = measured(backend, first, second, metric=metric, angle="radians-cw")
    np.testing.assert_allclose(ours, oracles.matrix(metric, first, second, "radians-cw"), atol=1e-4)


def test_the_conventions_on_the_screen(backend):
    """Turned clockwise, the right end of a bar goes down, to a greater y."""
    below = backend.put([[7, 7, 1, 1, 0]], "f4")
    for angle, value in zip(oracles.RADIANS, [math.pi / 4, 45, -45, -math.pi / 4], strict=True):
        bars = backend.put([[0, 0, 30, 4, value], [0, 0, 30, 4, -value]], "f4")
        ours = backend.get(box_iou(below, bars, metric="iof", angle=angle))
        np.testing.assert_allclose(ours, [[1, 0]], atol=1e-6)


def test_probiou_does_not_depend_on_the_units(backend):
    boxes = scattered(9, 0, "f4", "radians-cw", 20)
    small = boxes * np.float32([*[2**-12] * 4, 1])
    settings = {"metric": "probiou", "angle": "radians-cw"}
    assert_same_bits(measured(backend, small, small, **settings), box_iou(boxes, boxes, **settings))


@pytest.mark.parametrize(
    ("kind", "unit"),
    [("f4", 1e12), ("f4", 1e-12), ("f4", 1e16), ("f4", 1e-7), ("f8", 1e100), ("f8", 1e-100)],
)
def test_probiou_of_extreme_sides(backend, kind, unit):
    boxes = scattered(9, 0, kind, "radians-cw", 20)
    scaled, settings = (
        boxes * np.array([*[unit] * 4, 1], kind),
        {"metric": "probiou", "angle": "radians-cw"},
    )
    wanted = box_iou(boxes, boxes, **settings)
    np.testing.assert_allclose(measured(backend, scaled, scaled, **settings), wanted, atol=2e-4)


@pytest.mark.parametrize("metric", oracles.ROTATED)
def test_a_rotated_box_that_is_not_finite_counts_as_nan(backend, metric):
    boxes = np.tile(np.float32([5, 5, 4, 2, 0.5]), (11, 1))
    np.fill_diagonal(boxes[1:6], np.inf)
    np.fill_diagonal(boxes[6:], -np.inf)
    settings = {"metric": metric, "angle": "radians-cw"}
    assert np.isnan(measured(backend, boxes[:1], boxes[1:], **settings)).all()
    kept = nms(backend.put(boxes), backend.put(np.arange(11.0)), 0.5, **settings)
    assert backend.get(kept).tolist() == [0]


@pytest.mark.parametrize("metric", ["giou", "diou", "ciou"])
def test_an_inverted_box_has_no_penalty(backend, metric):
    boxes = np.float32([[0, 0, 4, 4], [3, 0, 1, 4], [0, 3, 4, 1], [3, 3, 1, 1], [2, 2, 2, 2]])
    ours = measured(backend, boxes[:1], boxes, metric=metric)
    assert np.isnan(ours[0]).tolist() == [False, True, True, True, False]
    assert len(nms(backend.put(boxes), backend.put(np.ones(5)), 0.5, metric=metric)) == 5


def test_only_the_calls_without_an_angle_say_so():
    five, scores = np.ones((2, 5)), np.ones(2)
    for call, says in [
        (lambda: merge_boxes(five, scores, 0.5), True),
        (lambda: merge_boxes(five[:, :4], scores, 0.5, metric="probiou"), True),
        (lambda: soft_nms(five, scores), True),
        (lambda: nms(five, scores, 0.5), False),
        (lambda: box_iou(five, five), False),
        (lambda: box_iou(five[:, :4], five[:, :4], metric="probiou"), False),
    ]:
        with pytest.raises(ValueError, match=r"shape|is for rotated") as error:
            call()
        assert ("take only upright boxes" in str(error.value)) == says
        assert ("angle" in str(error.value)) != says


@pytest.mark.parametrize(("metric", "angle"), KINDS)
def test_empty_boxes_and_nan(backend, dtype, metric, angle):
    good = scattered(1, 0, dtype, angle)
    odd = np.repeat(good, good.shape[1] + 1, axis=0)
    odd[0, 2:4] = 0 if angle else odd[0, :2]
    np.fill_diagonal(odd[1:], np.nan)
    boxes = np.vstack([good, odd])
    ours = measured(backend, boxes, boxes, metric=metric, angle=angle, zero_division=0.25)
    assert np.isnan(ours[2:]).all()
    assert np.isnan(ours[:, 2:]).all()
    assert ours[1, 1] == (0 if metric == "probiou" else 0.25)
    assert ours[0, 1] == 0.25 if metric == "ios" else ours[0, 1] <= 0


@pytest.mark.parametrize("metric", oracles.UPRIGHT)
def test_pixel_offset(backend, metric):
    boxes = scattered(6, 0, "f8", spread=20).round()
    ours = measured(backend, boxes[None], boxes, metric=metric, pixel_offset=True)[0]
    np.testing.assert_allclose(
        ours, oracles.matrix(metric, *[boxes + [0, 0, 1, 1]] * 2), atol=1e-12
    )


def test_bad_arguments_are_named(backend):
    four, five = (backend.put(np.ones((2, 3, columns))) for columns in (4, 5))
    for pair, settings, message in [
        (
            (five, five),
            {},
            r"boxes1 must have shape \(..., N, 4\).*need angle: 'radians-cw' \(Ultra",
        ),
        ((five, four), {"angle": "degrees-cw"}, r"boxes2 .* With angle, a box is cx, cy"),
        ((five, five), {"angle": "degrees"}, "angle must be one of"),
        ((four, four), {"metric": "GIoU"}, "metric must be one of"),
        ((four, four), {"metric": "probiou"}, "is for rotated boxes"),
        ((five, five), {"metric": "giou", "angle": "degrees-cw"}, "have no metric='giou'"),
        ((five, five), {"pixel_offset": True, "angle": "degrees-cw"}, "is for upright boxes"),
        ((four, backend.put(np.ones((3, 3, 4)))), {}, "leading axes must be equal"),
        ((four, backend.put(np.ones((2, 4)))), {"aligned": True}, "as many boxes on each side"),
    ]:
        with pytest.raises(ValueError, match=message):
            box_iou(*pair, **settings)

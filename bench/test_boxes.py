"""IoU matrices beside their peers, the mirror and the floor."""

import numpy as np
import pytest

import fastprior

from .floor import filler


@pytest.fixture(scope="module", params=[(100, 8732), (200, 200_000)], ids=str)
def job(request, size):
    random, shape = np.random.default_rng(0), size(request.param, (3, 50))
    a, b = (
        random.uniform(1, 300, (n, 2, 2)).cumsum(axis=1).reshape(n, 4).astype("f4") for n in shape
    )
    return "IoU, {:,} x {:,}".format(*shape), a, b


def close_to(expected, convert=np.asarray):
    return lambda result: np.testing.assert_allclose(convert(result), expected, atol=1e-5)


@pytest.mark.parametrize("side", ["fastprior, out=", "fastprior, allocating", "mirror", "floor"])
def test_ours(job, measure, side):
    title, a, b = job
    out = fastprior.box_iou(a, b)
    if side == "floor":
        measure(title, side, filler(out))
    else:
        function = fastprior.mirror.box_iou if side == "mirror" else fastprior.box_iou
        buffer = None if "allocating" in side else np.empty_like(out)
        measure(title, side, lambda: function(a, b, out=buffer), close_to(out))


@pytest.mark.parametrize("function", ["iou_distance", "parallel_iou_distance"])
def test_powerboxes(job, measure, function):
    (title, a, b), distance = job, getattr(pytest.importorskip("powerboxes"), function)
    side = "powerboxes, parallel" if "parallel" in function else "powerboxes"
    measure(title, side, lambda: distance(a, b), close_to(fastprior.box_iou(a, b), lambda d: 1 - d))


def test_cython_bbox(job, measure):
    """It takes float64 and adds 1 to every side."""
    overlaps, a, b = (
        pytest.importorskip("cython_bbox").bbox_overlaps,
        *(x.astype(float) for x in job[1:]),
    )
    measure(
        job[0],
        "cython_bbox",
        lambda: overlaps(a, b),
        close_to(fastprior.box_iou(a, b, pixel_offset=True)),
    )


def test_torchvision(job, measure):
    box_iou, torch = pytest.importorskip("torchvision.ops").box_iou, pytest.importorskip("torch")
    a, b = map(torch.from_numpy, job[1:])
    measure(job[0], "torchvision", lambda: box_iou(a, b), close_to(fastprior.box_iou(*job[1:])))

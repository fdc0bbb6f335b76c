"""Results in a thread that flushes subnormal numbers, as after `torch.set_flush_denormal(True)`."""

import contextlib
import ctypes
import platform

import numpy as np
import pytest

import fastprior

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="it sets the MXCSR"
)
DISJOINT = [[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]


@contextlib.contextmanager
def flushing():
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040)
    libm.fesetenv(changed)
    try:
        assert np.float32(1e-30) * np.float32(1e-10) == 0
        yield
    finally:
        libm.fesetenv(saved)


def both_ways(call):
    """Before, during and after, since what a call caches must serve either mode."""
    before = call()
    with flushing():
        np.testing.assert_equal(call(), before)
    np.testing.assert_equal(call(), before)
    return before


@pytest.mark.parametrize("count", [3, 3000])
def test_nms_at_a_threshold_of_0(backend, dtype, count):
    if backend.simulated and count > 3:
        pytest.skip("too slow in the simulator")
    boxes = backend.put(np.arange(count)[:, None] * 2 + [0, 0, 1, 1], dtype)
    scores = backend.put(np.linspace(1, 0.1, count), dtype)
    assert both_ways(lambda: backend.get(fastprior.nms(boxes, scores, 0.0)).size) == count
    assert both_ways(lambda: backend.get(fastprior.soft_nms(boxes, scores)[0]).size) == count


@pytest.mark.parametrize("rule", ["ssd", "retinanet", "dali", "caffe"])
def test_a_box_that_overlaps_no_prior_matches_none(backend, dtype, rule):
    assigner = fastprior.Assigner(np.array(DISJOINT, dtype), variances=1, rule=rule)
    boxes = backend.put([[8, 8, 9, 9], [2, 2, 3, 9]], dtype)
    assert both_ways(lambda: backend.get(assigner(boxes).matched).tolist()) == [-1, 1, -1]


def test_detections_at_thresholds_of_0(backend):
    priors = fastprior.PriorSet(np.float32(DISJOINT), image_size=8, normalized=False, variances=1)
    deltas, scores = backend.put(np.zeros((3, 4)), "f4"), backend.put([[0.5], [0], [0.4]], "f4")
    zeros = {"score_threshold": 0, "iou_threshold": 0}
    outputs = [fastprior.Output(["box"]), fastprior.Output(["scores"])]
    post = fastprior.Postprocessor(fastprior.Family(outputs, "deltas", 8, priors=priors, **zeros))
    for call in (
        lambda: post([deltas, scores]),
        lambda: fastprior.detect(priors, deltas, scores, background=None, **zeros),
    ):
        assert both_ways(lambda: backend.get(call().prior).tolist()) == [0, 2]  # noqa: B023


def test_small_scores_in_half_precision(backend):
    grid = fastprior.point_grid(64, (8, 16, 32))
    scores = np.linspace(1e-5, 5e-5, 84, dtype="float16")[:, None]
    assigner, boxes = fastprior.TaskAlignedAssigner(grid), backend.put([[20, 20, 60, 60]], "f4")

    def quality(given):
        found = assigner(boxes, None, scores=given, predicted=backend.put(grid.boxes))
        return backend.get(found.quality)

    half, expected = backend.put(scores), quality(backend.put(scores, "f4"))
    assert (expected > 0).sum() == 10
    np.testing.assert_array_equal(both_ways(lambda: quality(half)), expected)

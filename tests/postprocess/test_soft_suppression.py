import numpy as np
import pytest

from fastprior import nms, soft_nms

from ..support import assert_same_bits
from .recipes import ious


def scene(count, dtype, seed=0):
    """Whole pixels and few scores, so that there are ties, and boxes without area."""
    random = np.random.default_rng(seed)
    starts = random.integers(0, 4 * int(count**0.5) + 1, (count, 2))
    boxes = np.c_[starts, starts + random.integers(0, 16, (count, 2))].astype(dtype)
    return boxes, (random.integers(0, 33, count) / 32).astype(dtype), random.integers(3, size=count)


def plain(boxes, scores, classes, method, threshold):
    scores, kept, lowered = scores.astype(scores.dtype if method == "linear" else float), [], []
    while len(scores) and scores.max() >= threshold:
        best = scores.argmax()
        kept, lowered = [*kept, best], [*lowered, scores[best]]
        overlaps = np.nan_to_num(ious(boxes[best], boxes)) * (classes == classes[best])
        linear = np.where(overlaps > 0.3, 1 - overlaps, 1)
        factors = linear if method == "linear" else np.exp(-(overlaps**2) / 0.5)
        scores = np.where(scores < threshold, -1, scores * factors)
        scores[best] = -1
    return kept, lowered


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.9, 0.48522, 0.2209]),
        ({"method": "linear", "iou_threshold": 0.5}, [0.9, 0.8, 0.23333]),
    ],
)
def test_the_worked_example(backend, settings, expected):
    boxes = backend.put([[0, 0, 10, 10], [0, 0, 10, 5], [2, 0, 12, 10]], "float32")
    kept, scores = map(backend.get, soft_nms(boxes, backend.put([0.9, 0.8, 0.7], "f4"), **settings))
    assert (kept.tolist(), kept.dtype, scores.dtype) == ([0, 1, 2], "int64", "float32")
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("method", ["gaussian", "linear"])
@pytest.mark.parametrize(("count", "threshold"), [(0, 0.1), (17, 0), (600, 0.3)])
def test_against_the_plain_steps(backend, dtype, method, count, threshold):
    boxes, scores, classes = scene(min(count, 50) if backend.simulated else count, dtype)
    settings = {"method": method, "score_threshold": threshold}
    for groups in (None, classes):
        given = backend.put(boxes), backend.put(scores)
        found = soft_nms(
            *given, classes=groups if groups is None else backend.put(groups), **settings
        )
        kept, lowered = map(backend.get, found)
        wanted = plain(boxes, scores, classes * (groups is not None), method, threshold)
        assert kept.tolist() == wanted[0]
        np.testing.assert_allclose(lowered, wanted[1], rtol=1e-5)
        assert_same_bits(lowered, soft_nms(boxes, scores, classes=groups, **settings)[1])


def test_nan_is_never_taken_and_lowers_nothing(backend):
    boxes = backend.put([[0, 0, 4, np.nan], [0, 0, 4, 4], [0, 0, 4, 4]], "float32")
    kept, scores = map(backend.get, soft_nms(boxes, backend.put([1, np.nan, 0.5], "float32")))
    assert (kept.tolist(), scores.tolist()) == ([2], [0.5])


@pytest.mark.parametrize(
    "settings", [{"method": "hard"}, {"sigma": 0}, {"score_threshold": -1}, {"iou_threshold": 2}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))} must be"):
        soft_nms([[0, 0, 1, 1]], [1], **settings)


@pytest.mark.parametrize("most", [1, 7, 10**30])
def test_max_kept_cuts_the_list_of_nms(backend, most):
    boxes, scores, classes = scene(40 if backend.simulated else 4200, "float32")
    for groups in (None, backend.put(classes)):
        given = backend.put(boxes), backend.put(scores), 0.2
        whole = nms(boxes, scores, 0.2, classes=None if groups is None else classes)
        assert_same_bits(backend.get(nms(*given, classes=groups, max_kept=most)), whole[:most])


def test_max_kept_must_be_positive():
    with pytest.raises(ValueError, match="max_kept must be at least 1"):
        nms([[0, 0, 1, 1]], [1], 0.5, max_kept=0)

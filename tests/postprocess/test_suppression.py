import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import nms
from fixtures import oracles

from .. import samples
from .cases import cases


def kept(backend, boxes, scores, threshold, classes=None, dtype=None):
    classes = None if classes is None else backend.put(classes)
    result = backend.get(
        nms(backend.put(boxes, dtype), backend.put(scores), threshold, classes=classes)
    )
    assert result.dtype == "int64"
    return result.tolist()


@pytest.mark.parametrize("case", cases("nms", "batched_nms"))
def test_nms_equals_torchvision(backend, case):
    found = kept(
        backend,
        case.boxes,
        case.scores,
        case.params["iou_threshold"],
        getattr(case, "classes", None),
    )
    assert found == getattr(case, "keep_per_class", case.keep).tolist()


ODD_BOXES = [
    [np.nan, 0, 9, 9],
    [0, 0, np.inf, 9],
    [9, 9, 0, 0],
    *[[0, 9, 9, 0], [9, 0, 0, 9]] * 2,
    [3, 3, 3, 9],
    [-1e9, -1e9, 1e9, 1e9],
    [1e9, 0, 2e9, 1],
]


def test_nms_equals_the_oracle(backend, dtype):
    most, examples = (40, 25) if backend.simulated else (3000, 60)

    @settings(max_examples=examples)
    @given(
        st.integers(0, 2**32),
        st.sampled_from([samples.lattice_boxes, samples.irregular_boxes]),
        st.sampled_from([0, 1e-4, 0.1, 0.25, 1 / 3, 0.5, 0.7, 0.99, 1]),
        st.sampled_from([1, 1, 1e-3, 1e4, 3e-23]),
        st.sampled_from([None, None, 2, 1000]),
    )
    def check(seed, kind, threshold, scale, class_count):
        random = np.random.default_rng(seed)
        boxes = kind(random, random.integers(most), extent=random.integers(4, 4 + most // 20))
        boxes[:, 1::2] *= random.choice([1, 1, 0.01, 30])
        boxes = random.permutation(np.vstack([boxes * scale, ODD_BOXES])).astype(dtype)
        scores = (
            random.normal(size=len(boxes))
            .round(random.integers(8))
            .astype(random.choice(["f4", "f8"]))
        )
        scores[random.integers(len(boxes), size=3)] = np.nan, np.inf, -np.inf
        classes = class_count and random.choice(
            random.integers(-(2**63), 2**63, class_count), len(boxes)
        )
        expected = oracles.nms(boxes, scores, threshold, classes)
        assert kept(backend, boxes, scores, threshold, classes) == expected

    check()


def test_nms_cases(backend):
    square, half = [0, 0, 10, 10], [0, 0, 10, 5]
    assert kept(backend, [square] * 3, [1, 1, 1], 0.5) == [0]
    assert kept(backend, [square, half], [1, 1], 0.5) == [0, 1]
    assert kept(backend, [square] * 2, [-0.0, 0.0], 0.5) == [0]
    assert kept(backend, [square, [np.nan] * 4, square], [np.nan, 9, 1], 0.5) == [2]
    far = [[3000, 3000, 3400, 3400], [3000, 3000, 3400, 3360], [3000, 3000, 3400, 3400]]
    assert kept(backend, far, np.float16([0.9, 0.8, 0.7]), 0.5, [79.0, 79, 0], "float16") == [0, 2]
    assert nms([], [], 0.5).shape == (0,)


@pytest.mark.parametrize("count", [1, 2, 191, 192, 193, 256, 257])
def test_nms_orders_any_scores_on_each_side_of_its_switches(dtype, count):
    random = np.random.default_rng(count)
    apart = np.arange(count, dtype=dtype)[:, None] * 2 + np.array([0, 0, 1, 1], dtype)
    close = 1 - random.integers(9, size=count) * np.finfo(dtype).eps
    wide = random.choice([-np.inf, -1e30, -1e-40, 0, 1e-40, 1e30, np.inf], count)
    for scores in (close, np.append(close[1:], 0), wide, np.arange(count), random.random(count)):
        scores = scores.astype(dtype)
        assert nms(apart, scores, 0.5).tolist() == np.argsort(-scores, kind="stable").tolist()


def test_nms_of_many_boxes(backend):
    side = 4 if backend.simulated else 250
    corners = np.indices((side, side * 4 // 5)).reshape(2, -1).T * 8
    boxes = np.tile(np.hstack([corners, corners + 8]), (2, 1))
    scores = np.repeat([0.8, 0.9], len(corners))
    assert kept(backend, boxes, scores, 0.5, dtype="float32") == list(
        range(len(corners), len(boxes))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: nms(p, [1, 2], 0.5), r"scores must have shape \(3,\)"),
        (lambda p: nms(p, [1, 2, 3], 0.5, classes=[1, 2, 3.5]), "classes must be whole"),
        (lambda p: nms(p, [1, 2, 3], np.nan), "iou_threshold must be from 0 to 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 4)))

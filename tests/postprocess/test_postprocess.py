import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import Assigner, PriorSet, decode, decode_points, detect, nms, preset

from .. import oracles, samples
from ..support import assert_same_bits, recorded

VARIANCES = (0.1, 0.2, 0.25, 0.5)


def cases(*operations):
    return recorded("decode_nms", lambda case: case.params["op"] in operations)


def kept(backend, boxes, scores, threshold, classes=None, dtype=None):
    classes = None if classes is None else backend.put(classes)
    result = backend.get(
        nms(backend.put(boxes, dtype), backend.put(scores), threshold, classes=classes)
    )
    assert result.dtype == "int64"
    return result.tolist()


@pytest.mark.parametrize("case", cases("decode"))
def test_decode_equals_torchvision(backend, case):
    out = backend.buffer(case.output.shape, "float32")
    assert (
        decode(case.priors, backend.put(case.deltas), variances=case.params["variances"], out=out)
        is out
    )
    np.testing.assert_allclose(backend.get(out), case.output, atol=1e-3, rtol=2e-7)


@settings(max_examples=10)
@given(st.integers(0, 2**32))
def test_decode_inverts_the_assigner(backend, dtype, seed):
    random = np.random.default_rng(seed)
    priors = samples.irregular_boxes(random, 40).astype(dtype)
    boxes = samples.lattice_boxes(random, 6).astype(dtype)
    targets = Assigner(priors, variances=VARIANCES, positive=0.1)(backend.put(boxes), counts=[6, 0])
    decoded = backend.get(decode(backend.put(priors), targets.deltas, variances=VARIANCES))
    matched = backend.get(targets.matched)
    expected = np.where(matched[..., None] >= 0, boxes[matched], priors)
    np.testing.assert_allclose(decoded, expected, atol=200 * np.finfo(dtype).eps, strict=True)


def test_the_exponential_is_accurate_and_the_same_on_both_back_ends(backend, dtype):
    logs = np.linspace(-79, 4.1, 301 if backend.simulated else 100_001).astype(dtype)
    deltas = np.zeros((len(logs), 1, 4), dtype)
    deltas[:, 0, 2] = logs
    prior = np.array([[-1, -1, 1, 1]], dtype)
    boxes = backend.get(decode(prior, backend.put(deltas), variances=1))
    np.testing.assert_allclose(
        boxes[:, 0, 2], np.exp(logs.astype("g")), rtol=2 * np.finfo(dtype).eps
    )
    assert_same_bits(boxes, decode(prior, deltas, variances=1))
    odd = backend.put([[0, 0, np.inf, np.nan], [0, 0, -np.inf, 0]], dtype)
    expected = [[-62.5, np.nan, 62.5, np.nan], [0, -1, 0, 1]]
    np.testing.assert_allclose(
        backend.get(decode(prior[[0, 0]], odd, variances=1)), expected, atol=1e-4
    )


def test_decode_points(backend, dtype):
    random = np.random.default_rng(0)
    priors = samples.irregular_boxes(random, 7 if backend.simulated else 3001).astype(dtype)
    deltas = random.normal(size=(3, 1, len(priors), 20)).astype(dtype)
    out = backend.buffer((3, 1, len(priors), 10), dtype)
    strided = backend.strided(deltas, lambda x: x[..., ::2])
    decode_points(priors, strided, variances=VARIANCES, out=out)
    centres, sides = (priors[:, :2] + priors[:, 2:]) / 2, priors[:, 2:] - priors[:, :2]
    expected = np.tile(centres, 5) + deltas[..., ::2] * np.tile(sides * VARIANCES[:2], 5)
    np.testing.assert_allclose(backend.get(out), expected, atol=500 * np.finfo(dtype).eps)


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


@pytest.mark.parametrize("case", cases("postprocess"))
def test_detect_equals_torchvision(backend, case):
    options = {
        name: value for name, value in case.params.items() if name not in ("op", "max_log_scale")
    }
    result = detect(
        case.priors, backend.put(case.deltas), backend.put(case.scores), background=0, **options
    )
    found = backend.fetch(result)
    assert backend.get(result.counts).tolist() == case.out_counts.tolist()
    assert found.labels.tolist() == case.out_labels.tolist()
    assert_same_bits(found.scores, case.out_scores)
    np.testing.assert_allclose(found.boxes, case.out_boxes, atol=1e-3)


def check_detect(backend, priors, deltas, scores, sizes, **options):
    result = detect(
        priors, backend.put(deltas), backend.put(scores), variances=1, image_size=sizes, **options
    )
    decoded = decode(priors, deltas, variances=1)
    if sizes is not None:
        decoded = decoded.clip(0, np.array(sizes, decoded.dtype)[:, None, [1, 0, 1, 0]])
    assert len(result) == len(scores)
    for image, boxes, probabilities in zip(result, decoded, scores, strict=True):
        found, (labels, prior) = (
            backend.fetch(image),
            oracles.detect(boxes, probabilities, **options),
        )
        assert (found.labels.tolist(), found.prior.tolist()) == (labels, prior)
        assert_same_bits(found.boxes, boxes[prior])
        assert_same_bits(found.scores, probabilities[prior, labels])


def test_detect_equals_the_oracle(backend, dtype):
    most, examples = (25, 15) if backend.simulated else (2500, 60)

    @settings(max_examples=examples)
    @given(
        st.integers(0, 2**32),
        st.fixed_dictionaries(
            {
                "background": st.sampled_from([None, 0]),
                "score_threshold": st.sampled_from([-np.inf, 0.1, 0.3, 0.9]),
                "iou_threshold": st.sampled_from([0, 0.2, 0.5, 1]),
                "top_k": st.sampled_from([1, 7, 700, 10**12]),
                "max_detections": st.sampled_from([1, 20, 600, 10**12]),
            }
        ),
    )
    def check(seed, options):
        random = np.random.default_rng(seed)
        priors = samples.lattice_boxes(random, random.integers(1, most)).astype(dtype)
        deltas = (random.normal(size=(2, len(priors), 4)) * random.choice([0, 0.3])).astype(dtype)
        scores = random.random((2, len(priors), random.integers(1, 5)))
        scores = scores.round(random.integers(1, 7)).astype(random.choice(["f4", "f8"]))
        deltas[0, random.integers(len(priors)), 2] = scores[0, random.integers(len(priors)), -1] = (
            np.nan
        )
        check_detect(
            backend, priors, deltas, scores, [(9, 14), (20, 5.5)] if seed % 2 else None, **options
        )

    check()


def test_detect_over_several_rounds_of_equal_scores(backend):
    priors = np.tile(np.float32([0, 0, 4, 4]), (400 if backend.simulated else 15_000, 1))
    priors[-1] += 10
    scores = np.full((1, len(priors), 3), 0.5, "float32")
    options = {
        "background": None,
        "score_threshold": 0,
        "iou_threshold": 0.5,
        "top_k": 10**6,
        "max_detections": 99,
    }
    check_detect(backend, priors, np.zeros((1, len(priors), 4), "float32"), scores, None, **options)


@pytest.mark.parametrize(("normalized", "corner"), [(True, [1, 1]), (False, [6, 3])])
def test_a_prior_set_gives_the_image_and_the_variances(backend, normalized, corner):
    priors = PriorSet([[-1, -1, 9, 9]], image_size=(3, 6), normalized=normalized, variances=0.1)
    result = detect(
        priors, backend.put([[1.5, 0, 0, 0]], "float16"), backend.put([[0.5]]), background=None
    )
    assert backend.fetch(pickle.loads(pickle.dumps(result))).boxes.tolist() == [
        pytest.approx([0.5, 0, *corner])
    ]


def test_empty_input_gives_empty_output(backend):
    priors, deltas = preset("mobilenet-ssd"), backend.put(np.empty((0, 1917, 4)))
    assert decode(priors, deltas).shape == decode_points(priors, deltas).shape == (0, 1917, 4)
    found = backend.fetch(detect(priors, deltas, deltas, background=0))
    assert (found.offsets.tolist(), found.boxes.shape) == ([0], (0, 4))


def test_no_priors_give_empty_output(backend):
    deltas = backend.put(np.empty((2, 0, 4)))
    for priors in (np.empty((0, 4)), backend.put(np.empty((0, 4)))):
        for function in (decode, decode_points):
            assert function(priors, deltas, variances=1).shape == (2, 0, 4)
        found = backend.fetch(detect(priors, deltas, deltas, variances=1, background=0))
        assert (found.offsets.tolist(), found.boxes.shape) == ([0, 0, 0], (0, 4))


ONE = {
    "priors": [[0, 0, 1, 1]] * 3,
    "deltas": np.zeros((2, 3, 4)),
    "scores": np.zeros((2, 3, 5)),
    "variances": 1,
    "background": 0,
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"priors": preset("ssd300")}, r"deltas has shape \(2, 3, 4\), but there are 8732 priors"),
        ({"scores": np.zeros((2, 9, 5))}, r"scores has shape \(2, 9, 5\), but there are 3 priors"),
        ({"scores": np.zeros((1, 3, 5))}, r"it must be \(2, 3, classes\)"),
        ({"deltas": np.zeros((2, 3, 5))}, r"deltas must have shape \(B, P, 4\)"),
        ({"priors": [[1, 1, 0, 0]] * 3}, "priors: row 0"),
        ({"variances": None}, "variances is required"),
        ({"background": 5}, "background must be None or one of 5 columns"),
        ({"image_size": np.ones((3, 2))}, "one for each of 2 images"),
        ({"image_size": (0, 5)}, "image_size must be positive"),
        ({"iou_threshold": 45}, "iou_threshold must be from 0 to 1"),
        ({"score_threshold": np.nan}, "score_threshold must be"),
        ({"top_k": 0}, "top_k must be at least 1"),
        ({"max_detections": 2.5}, "max_detections must be a whole number"),
    ],
)
def test_bad_detect(change, message):
    with pytest.raises(ValueError, match=message):
        detect(**{**ONE, **change})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: decode(p, np.zeros((3, 5)), variances=1), r"\(\.\.\., P, 4\); got \(3, 5\)"),
        (lambda p: decode_points(p, np.zeros((3, 5)), variances=1), r"\(\.\.\., P, 2K\)"),
        (
            lambda p: decode_points(p, np.zeros((7, 2)), variances=1),
            r"\(7, 2\), but there are 3 priors",
        ),
        (lambda p: decode(p, p.copy(), variances=1, out=p), "out overlaps"),
        (lambda p: nms(p, [1, 2], 0.5), r"scores must have shape \(3,\)"),
        (lambda p: nms(p, [1, 2, 3], 0.5, classes=[1, 2, 3.5]), "classes must be whole"),
        (lambda p: nms(p, [1, 2, 3], np.nan), "iou_threshold must be from 0 to 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 4)))

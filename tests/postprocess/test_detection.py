import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import PriorSet, decode, decode_points, detect, preset
from fixtures import oracles

from .. import samples
from ..support import assert_same_bits
from .cases import cases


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


@pytest.mark.filterwarnings("ignore:most outputs")
def test_detect_equals_the_oracle(backend, dtype):
    most, examples = (25, 15) if backend.simulated else (2500, 60)

    @settings(max_examples=examples)
    @given(
        st.integers(0, 2**32),
        st.fixed_dictionaries(
            {
                "background": st.sampled_from([None, 0, 1, 2]),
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
        scores = random.random(
            (2, len(priors), random.integers(1, 5) + (options["background"] or 0))
        )
        scores = scores.round(random.integers(1, 7)).astype(random.choice(["f4", "f4", "f8"]))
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


@pytest.mark.parametrize(
    ("classes", "background"), [(1, 0), (2, 0), (5, 2), (21, 20), (81, 0), (81, None)]
)
@pytest.mark.parametrize("threshold", [0, 0.05])
def test_a_softmax(backend, classes, background, threshold):
    if backend.simulated and classes > 21:
        pytest.skip("too slow in the simulator")
    random, count = np.random.default_rng(classes), 12 if backend.simulated else 1500
    priors = samples.lattice_boxes(random, count).astype("float32")
    logits = random.normal(0, 3 if classes > 2 else 1, (2, count, classes)).astype("float32")
    logits[0, :4, -1], logits[0, 4] = [np.nan, np.inf, -np.inf, 900], -np.inf
    deltas = np.zeros((2, count, 4), "float32")
    options = {"background": background, "score_threshold": threshold, "variances": 1}
    on_host = detect(priors, deltas, logits, softmax=True, **options)
    for view in np.asarray, np.transpose:
        given = backend.strided(view(logits), view)
        found = backend.fetch(detect(priors, backend.put(deltas), given, softmax=True, **options))
        for name, part in vars(on_host).items():
            assert_same_bits(getattr(found, name), part)
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits - logits.max(axis=2, keepdims=True).astype(float))
    wanted = detect(priors, deltas, weights / weights.sum(axis=2, keepdims=True), **options)
    wide = detect(priors, deltas, logits.astype(float), softmax=True, **options)
    for result in on_host, wide:
        assert (result.prior.tolist(), result.labels.tolist()) == (
            wanted.prior.tolist(),
            wanted.labels.tolist(),
        )
        np.testing.assert_allclose(result.scores, wanted.scores, rtol=2e-6)


@pytest.mark.parametrize("background", [0, None])
@pytest.mark.parametrize("best", [7, 0.8, -2, np.inf])
def test_logits_are_no_scores(backend, dtype, best, background):
    priors = np.tile(np.array([0, 0, 4, 4], dtype), (50, 1))
    scores = np.full((50, 3), 0.001 if best == np.inf else -5, dtype)
    scores[31, 1] = best
    given = backend.put(0 * priors), backend.put(scores)
    with pytest.raises(ValueError, match="overflows" if best == np.inf else "pass softmax=True"):
        detect(priors, *given, background=background, variances=1)


def test_probabilities_are_no_logits(backend, dtype):
    priors, scores = np.tile([0, 0, 4, 4], (50, 1)), np.tile([0.98, 0.01, 0.01], (50, 1))
    given = (backend.put(part, dtype) for part in (priors, 0 * priors, scores))
    with pytest.raises(ValueError, match="Pass softmax=False"):
        detect(*given, background=0, variances=1, softmax=True)


def test_a_prior_with_an_infinite_delta_is_passed_over(backend, dtype):
    deltas = np.diag([np.inf, -np.inf, np.inf, 0])
    given = (backend.put(part, dtype) for part in ([[0, 0, 4, 4]] * 4, deltas, [[0.5]] * 4))
    with warnings.catch_warnings(action="ignore"):  # Most outputs are infinite.
        found = detect(*given, background=None, variances=1, image_size=9, iou_threshold=1)
    assert backend.get(found.prior).tolist() == [3]


def test_inverted_priors_on_a_device(backend, dtype):
    """Such as centres and sides. `decode` cannot wait to see them, so there it gives NaN."""
    priors = backend.put([[0, 0, 1, 1], [0.5, 0.5, 0.1, 0.1]], dtype)
    deltas, scores = backend.put(np.zeros((2, 4)), dtype), backend.put([[0.1], [0.9]], dtype)
    with pytest.raises(ValueError, match="priors: row 1"):
        detect(priors, deltas, scores, background=None, variances=1)
    for function in (decode, decode_points) if backend.name == "cuda" else ():
        found = backend.get(function(priors, deltas, variances=1))
        assert np.isnan(found).tolist() == [[False] * 4, [True] * 4]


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

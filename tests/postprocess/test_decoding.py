import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import Assigner, decode, decode_points

from .. import samples
from ..support import assert_same_bits
from .cases import cases

VARIANCES = (0.1, 0.2, 0.25, 0.5)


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
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 4)))

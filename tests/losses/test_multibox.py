"""SSD's loss against a plain one that sorts."""

import math

import numpy as np
import pytest

from ..support import Backend, assert_same_bits
from .passes import assert_close, multibox_loss


def oracle(deltas, logits, targets, negatives=3.0, background=0, strict=True):
    """The terms in float64, and the gradients of 2 box + 3 class."""
    (matched, labels, wanted), logits = targets, logits.astype(float)
    columns, count = np.where(matched >= 0, labels, background), max((matched >= 0).sum(), 1)
    shifted = logits - logits.max(-1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    one_hot = np.arange(logits.shape[-1]) == columns[..., None]
    entropies, times = -np.where(one_hot, logs, 0).sum(-1), (columns != background).astype(int)
    for image, own in enumerate(times):
        others = np.flatnonzero((own == 0) & (matched[image] != -2))
        hardest = others[np.argsort(-entropies[image, others], kind="stable")]
        hardest = hardest if strict else np.r_[hardest, np.flatnonzero(own)]
        own[hardest[: math.ceil(negatives * own.sum())]] += 1
    errors = (deltas.astype(float) - wanted) * (matched >= 0)[..., None]
    box = np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5).sum()
    slopes = (np.exp(logs) - one_hot) * times[..., None]
    terms = np.array([box, (entropies * times)[times > 0].sum()])
    return terms / count, 2 * errors.clip(-1, 1) / count, 3 * slopes / count


def case(backend, classes, background=0, dtype="f4"):
    """The images have few positives, none, and too many to find enough negatives for."""
    random, shape = np.random.default_rng(classes), (3, 21 if backend.simulated else 1101)
    shares = np.array([[0.1], [0], [0.5]])
    matched = np.where(random.random(shape) < shares, 0, random.choice([-1, -1, -1, -2], shape))
    matched[0, 0] = 0
    names = (background + random.integers(1, classes, shape)) % classes
    labels = np.select([matched >= 0, matched == -1], [names, background], -1)
    deltas, wanted, logits = (random.normal(0, 2, (*shape, n)) for n in (4, 4, classes))
    targets = matched.astype("i4"), labels, wanted.astype("f4")
    return deltas.astype(dtype), logits.astype(dtype), targets


def check(ours, expected, tolerance=1e-6):
    np.testing.assert_allclose(ours[0], expected[0], rtol=2e-6)
    np.testing.assert_array_equal(ours[2].any(-1), expected[2].any(-1))
    for part, wanted in zip(ours[1:], expected[1:], strict=True):
        assert_close(part, wanted, tolerance)


@pytest.mark.parametrize(
    ("classes", "background", "negatives"), [(2, 0, 3), (5, 4, 0.5), (16, 3, 0), (81, 0, 3)]
)
def test_the_terms_and_gradients(backend, classes, background, negatives):
    classes = min(classes, 17) if backend.simulated else classes
    given = *case(backend, classes, background), negatives, background
    ours = multibox_loss(backend, *given)
    check(ours, oracle(*given))
    for part, on_host in zip(ours, multibox_loss(Backend("cpu"), *given), strict=True):
        assert_same_bits(part, on_host)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_other_precisions_and_strides(backend, dtype):
    deltas, logits, (matched, labels, wanted) = case(backend, 10, dtype=dtype)
    targets = matched.astype("i8"), labels.astype("i2"), wanted.astype(float)
    plain = multibox_loss(backend, deltas, logits, targets)
    check(plain, oracle(deltas, logits, targets), 1e-3 if dtype == "f2" else 1e-6)
    for stored, view in (logits.T, np.transpose), (np.tile(logits, 2), lambda x: x[..., :10]):
        strided = multibox_loss(backend, deltas, stored, targets, view=view)
        for part, expected in zip(strided, plain, strict=True):
            assert_same_bits(part, expected)


def test_ties_go_to_the_lower_prior(backend):
    deltas, logits, targets = case(backend, 3)
    given = deltas, 0 * logits, targets
    check(multibox_loss(backend, *given), oracle(*given))


@pytest.mark.parametrize("negatives", [3, 6, 1000])
def test_torchvisions_ways_for_the_adapter(backend, negatives):
    """A box with the background's label may be a negative, and positives may count twice."""
    deltas, logits, targets = case(backend, 3)
    targets[1][targets[1] == 2] = 0
    given = deltas, logits, targets, negatives
    check(multibox_loss(backend, *given, strict=False), oracle(*given, strict=False))


@pytest.mark.parametrize("shape", [(2, 5), (0, 5), (2, 0), (5,)])
def test_a_batch_without_positives(backend, shape):
    ones = np.ones((*shape, 4), "f4")
    ours = multibox_loss(backend, ones, ones, (np.full(shape, -1), np.zeros(shape, int), 0 * ones))
    assert not any(part.any() for part in ours)


@pytest.mark.parametrize(("part", "value"), [(0, np.inf), (1, np.nan), (1, -np.nan), (1, np.inf)])
def test_a_nan_reaches_the_loss_but_not_from_an_ignored_priors_logits(backend, part, value):
    *predictions, targets = case(backend, 9)
    predictions[1][targets[0] == -2] = np.nan
    predictions[1][targets[0] == -1, 3] = -np.inf  # a masked class
    assert all(np.isfinite(own).all() for own in multibox_loss(backend, *predictions, targets))
    predictions[part][1, np.argmax(targets[0][1] == -1), 2] = value  # Its image has no positive.
    terms, _, gradient = multibox_loss(backend, *predictions, targets)
    assert np.isnan(terms[1])
    assert np.isnan(gradient).any()


@pytest.mark.parametrize(
    ("matched", "label", "message"),
    [
        (0, 3, r"labels\[1, 4\] is 3, but logits has 3 classes"),
        (0, -1, r"labels\[1, 4\] is -1, but logits has 3 classes"),
        (0, 0, r"labels\[1, 4\] is 0, but the priors without a box, and no others"),
        (-1, 2, r"labels\[1, 4\] is 2, but .*background=0"),
    ],
)
def test_a_bad_label_is_named(backend, matched, label, message):
    deltas, logits, targets = case(backend, 3)
    targets[0][1, 4], targets[1][1, 4] = matched, label
    with pytest.raises(ValueError, match=message):
        multibox_loss(backend, deltas, logits, targets)

"""The class and IoU losses, against their formulas."""

import numpy as np
import pytest

from fastprior._core.strided import KINDS, put_real
from fastprior._core.types import BFLOAT16
from fastprior.cpu.losses import store_run
from fastprior.cpu.runtime.buffers import flat
from fastprior.cpu.runtime.launch import Kernel

from ..support import Backend, assert_same_bits
from . import oracles, passes
from .passes import assert_close

RULES = [
    ("bce", None, 2, False),
    ("focal", None, 2, False),
    ("focal", 0.6, 1.5, False),
    ("focal", 0.3, 0, False),
    ("focal", None, 2, True),
    ("varifocal", None, 2, False),
    ("varifocal", 0.5, 0.7, True),
]
VIEWS = {
    "by prior": (lambda b, p, c: (b, p, c), lambda x: x),
    "by class": (lambda b, p, c: (b, c, p), lambda x: x.transpose(0, 2, 1)),
    "with gaps": (lambda b, p, c: (b, p + 2, 2 * c), lambda x: x[:, 2:, ::2]),
    "reversed": (lambda b, p, c: (c, b, p + 1), lambda x: x[..., :0:-1].transpose(1, 2, 0)),
}


def class_inputs(shape, layout="by prior", seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(-2, 4, VIEWS[layout][0](*shape)).astype("f4")
    labels = random.choice([-1, -1, -1, -2, *range(shape[2])[-3:]], shape[:2])
    return logits, labels, random.random(shape[:2], "f4")


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("soft", [False, True])
def test_each_kind(backend, rule, soft):
    logits, labels, quality = class_inputs((2, 19, 4))
    values, slopes = oracles.sigmoid_losses(logits, labels, quality**soft, *rule)
    ours = passes.class_loss(
        backend, logits, labels, quality if soft else None, rule=rule, upstream=3
    )
    assert_close(ours[0], [values.sum()])
    np.testing.assert_allclose(ours[1], 3 * slopes, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("layout", VIEWS)
@pytest.mark.parametrize("shape", [(2, 301, 15), (3, 5, 300), (2, 70, 1), (2, 1, 9)], ids=str)
def test_any_strides_with_weights_and_sums_by_image(backend, layout, shape):
    logits, labels, quality = class_inputs(shape, layout)
    view, weights = VIEWS[layout][1], np.linspace(0.5, 2, shape[2])
    upstream, rule = np.arange(shape[0]) - 0.5, RULES[1]
    values, slopes = oracles.sigmoid_losses(view(logits), labels, quality, *rule)
    given = logits, labels.astype("i4"), quality, weights
    ours = passes.class_loss(backend, *given, rule=rule, view=view, upstream=upstream)
    assert_close(ours[0], (values * weights).sum(axis=(1, 2)))
    assert_close(ours[1], slopes * weights * upstream[:, None, None])
    on_cpu = passes.class_loss(Backend("cpu"), *given, rule=rule, view=view, upstream=upstream)
    for part, expected in zip(ours, on_cpu, strict=True):
        assert_same_bits(part, expected)


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3), (0, 3), (6, 3)], ids=str)
def test_no_priors_or_no_batch_axis(backend, shape):
    out, gradient = passes.class_loss(backend, np.zeros(shape, "f4"), np.full(shape[:-1], -1))
    assert_close(out, [np.prod(shape) * np.log(2)])
    assert (gradient == 0.5).all()


def test_a_sure_model_keeps_its_small_loss(backend):
    logits, labels = np.float32([[25, -30], [-20, -22]]), np.array([0, -1])
    out, gradient = passes.class_loss(backend, logits, labels)
    assert_close(out, [np.exp(-np.abs(np.float64(logits))).sum()])
    np.testing.assert_allclose(gradient, np.exp(-np.abs(logits)) * -np.sign(logits), rtol=1e-5)


def test_millions_of_equal_terms_do_not_drift_and_threads_do_not_matter(monkeypatch):
    logits, labels = np.full((4, 50_000, 91), -4.6, "f4"), np.full((4, 50_000), -1)
    results = [passes.class_loss(Backend("cpu"), logits, labels)[0]]
    assert_close(results[0], [logits.size * np.log1p(np.exp(np.float64(logits[0, 0, 0])))], 1e-6)
    monkeypatch.setattr("fastprior.cpu.runtime.launch.most_threads", lambda: 1)
    assert_same_bits(passes.class_loss(Backend("cpu"), logits, labels)[0], results[0])


@pytest.mark.parametrize("layout", ["by prior", "by class"])
def test_other_labels_for_background_and_ignore(backend, layout):
    logits, labels, quality = class_inputs((2, 19, 4), layout)
    view, renamed = VIEWS[layout][1], np.select([labels == -1, labels == -2], [0, 255], labels)
    ours = passes.class_loss(
        backend, logits, np.uint8(renamed), quality, view=view, reserved=(0, 255)
    )
    assert_close(ours[1], oracles.sigmoid_losses(view(logits), labels, quality)[1])


@pytest.mark.parametrize("rule", RULES[:3], ids=str)
@pytest.mark.parametrize("label", [-1, 0, 1, -2])
def test_a_nan_reaches_the_loss_and_the_gradient_unless_it_is_ignored(backend, rule, label):
    logits = np.float32([[np.nan, 0], [0, 0]])
    out, gradient = passes.class_loss(backend, logits, np.array([label, -1]), rule=rule)
    assert np.isnan(out[0]) == np.isnan(gradient[0, 0]) == (label != -2)


@pytest.mark.parametrize("label", [4, -3, 2**40])
@pytest.mark.parametrize("layout", ["by prior", "by class"])
def test_a_label_that_means_nothing(backend, label, layout):
    logits, labels, _ = class_inputs((2, 9, 4), layout)
    labels[1, 7], view = label, VIEWS[layout][1]
    with pytest.raises(ValueError, match=rf"labels\[1, 7\] is {label}, but logits has 4 classes"):
        passes.class_loss(backend, logits, labels, view=view, waits=backend.name == "cuda")
    if backend.name == "cuda":
        late = r"labels\[1, 7\] is no class.*reports this late"
        with pytest.raises(ValueError, match=late), backend.at_once_or_late():
            out, gradient = passes.class_loss(backend, logits, labels, view=view)
        assert np.isnan([*out, *gradient[1, 7]]).all()


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("quality", [1, 0.5])
def test_an_infinite_logit_has_the_gradient_of_a_large_one(backend, rule, quality):
    signs, labels = np.float32([[1, -1], [1, -1], [1, -1]]), np.array([-1, 0, 1])
    given = labels, np.full(3, quality, "f4")
    out, gradient = passes.class_loss(backend, signs * np.inf, *given, rule=rule)
    np.testing.assert_allclose(
        gradient, oracles.sigmoid_losses(signs * 30, *given, *rule)[1], atol=1e-6
    )
    assert out == np.inf
    sure = np.float32([[np.inf, -np.inf]])
    assert passes.class_loss(backend, sure, np.array([0]), rule=rule)[0] < 1e-30


@pytest.mark.parametrize(("background", "images"), [(0, 1), (3, 1), (0, 2)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_background_that_would_be_trained_as_a_class_is_refused(backend, background, images):
    logits, labels = np.zeros((2, 40, 4), "f4"), np.full((2, 40), background)
    labels[:, :9] = 2
    usual = {"upstream": np.ones(images), "waits": True}
    with pytest.raises(ValueError, match=r"seems to be the background's.*whole result"):
        passes.class_loss(backend, logits, labels, reserved=(None, -2), **usual)
    labels[:, 9] = -1  # An Assigner has ignored it, or it is the background of a crowd.
    with pytest.warns(UserWarning, match="seems to be the background's"):
        doubted = passes.class_loss(backend, logits, labels, reserved=(None, -2), **usual)[0]
    np.testing.assert_allclose(doubted.sum(), logits.size * np.log(2), rtol=1e-6)
    for given, reserved in [
        ((logits, np.where(labels == 2, -1, labels)), None),  # a crowd of one class
        ((logits, labels), -1),  # The user has said what the background is.
        ((logits, labels % 2 - 2), None),
        ((logits[:, 8:20], labels[:, 8:20]), None),
        ((logits[..., :1], labels * 0), None),  # such as centre-ness
    ]:
        assert passes.class_loss(backend, *given, reserved=(reserved, -2), **usual)[0].all()


def test_targets_and_weights_that_are_out_of_range(backend):
    logits, labels, quality = np.zeros((3, 7), "f4"), np.array([-1, 2, 2]), np.float32([9, 1, 1.5])
    a, b, weight = box_pairs((2, 3))
    inverted, wild, negative = b.copy(), b.copy(), weight.copy()
    inverted[1, 2], wild[0, 1, 0], negative[1, 0] = [5, 0, 4, 9], np.nan, -1
    for loss, given, message in [
        (passes.class_loss, (logits, labels, quality), r"quality\[2\] is 1.5, but a target must"),
        (passes.class_loss, (logits, labels, None, 5.5 - np.arange(7)), "class_weights must be"),
        (passes.iou_loss, (a, inverted), r"target\[1, 2\] is \[5. 0. 4. 9.\], but must be"),
        (passes.iou_loss, (a, wild), r"target\[0, 1\] is \[ ?nan"),
        (passes.iou_loss, (a, b, negative), r"weight\[1, 0\] is -1.0, but must be 0 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            loss(backend, *given, waits=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"labels": np.zeros((2, 4), int)},
            ValueError,
            r"labels must have shape \(2, 9\), as logits",
        ),
        ({"labels": np.zeros((2, 9))}, TypeError, "labels must hold integers; got dtype float64"),
        ({"logits": np.zeros((2, 9, 4), int)}, TypeError, "logits must hold floating-point"),
        ({"quality": np.zeros((2, 9, 4))}, ValueError, r"quality must have shape \(2, 9\)"),
        ({"weights": np.ones(5)}, ValueError, r"class_weights must have shape \(4,\)"),
        ({"rule": ("bce", 0.25, 2, False)}, ValueError, "alpha and gamma need kind='focal'"),
        ({"rule": ("focal", -1, 2, False)}, ValueError, "alpha must be from 0 to 1"),
        ({"rule": ("hinge", None, 2, False)}, ValueError, "kind must be"),
        ({"reserved": (-1, -1)}, ValueError, "background and ignore must differ"),
    ],
)
def test_bad_arguments_of_the_class_loss(backend, changes, error, message):
    logits, labels, _ = class_inputs((2, 9, 4))
    with pytest.raises(error, match=message):
        passes.class_loss(backend, **{"logits": logits, "labels": labels} | changes)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_a_gradient_is_scaled_before_it_is_rounded(backend, dtype):
    logits, labels = np.linspace(-24, 4, 60).reshape(1, 20, 3).astype(dtype), np.full((1, 20), -1)
    exact = passes.class_loss(backend, np.float32(logits), labels, upstream=2**14)
    ours = passes.class_loss(backend, logits, labels, upstream=2**14)
    assert ours[1].all()
    assert_same_bits(ours[0], exact[0])
    assert_same_bits(ours[1], exact[1].astype(dtype))


@Kernel
def _store(address, kind, values):
    store_run(address, kind, len(values), flat(values))


@pytest.mark.parametrize("compiled", [False, True])
def test_rounding_to_16_bits_is_to_the_nearest_even(compiled):
    """Each float16 and bfloat16, the midpoints between them, and those midpoints' neighbours."""

    def stored(values, dtype):
        out = np.empty(len(values), "u2")
        if compiled:
            _store(out.ctypes.data, KINDS[dtype], values)
        for i, value in enumerate(() if compiled else values):
            put_real(out.ctypes.data, KINDS[dtype], 2 * i, value)
        return out

    codes = np.arange(0, 2**16, 1 if compiled else 127, dtype="u4")
    with np.errstate(all="ignore"):
        halves = [np.float32(np.uint16(codes + n).view("f2")) for n in (0, 1)]
        middle = np.append((halves[0] + halves[1]) / 2, np.float32([65520, 1e30, -1e-30]))
        values = np.concatenate(
            [halves[0], middle, *(np.nextafter(middle, n) for n in (-9e9, 9e9))]
        )
        assert_same_bits(stored(values, np.dtype("f2")).view("f2"), values.astype("f2"))
        codes = codes[codes & 0x7FFF < 0x7F80]
        for rest, up in (0, 0), (0x7FFF, 0), (0x8000, codes & 1), (0x8001, 1):
            assert (stored((codes << 16 | rest).view("f4"), BFLOAT16) == codes + up).all()
        assert stored(np.uint32([0x7FFF_FFFF]).view("f4"), BFLOAT16) == 0x7FC0


def box_pairs(shape, seed=0):
    """On a coarse grid, so that edges often tie, touch or miss."""
    random = np.random.default_rng(seed)
    starts, sides = random.integers(0, 6, (2, *shape, 2)), random.integers(1, 6, (2, *shape, 2))
    boxes = np.concatenate([starts, starts + sides], -1).astype("f4")
    boxes[0, ..., ::2, :] += random.uniform(-0.4, 0.4, boxes[0, ..., ::2, :].shape)
    return *boxes, random.random(shape, "f4")


@pytest.mark.parametrize("metric", ["iou", "giou", "diou", "ciou"])
@pytest.mark.parametrize("shape", [(300,), (3, 7)], ids=str)
def test_each_metric(backend, metric, shape):
    predicted, target, weight = box_pairs(shape)

    def losses(boxes):
        return oracles.overlap_losses(boxes, np.float64(target), metric) * weight

    ours = passes.iou_loss(backend, predicted, target, weight, metric, upstream=-2)
    assert_close(ours[0], losses(np.float64(predicted)).sum())
    np.testing.assert_allclose(ours[1], -2 * oracles.by_column(losses, predicted), atol=2e-6)
    on_cpu = passes.iou_loss(Backend("cpu"), predicted, target, weight, metric, upstream=-2)
    for part, expected in zip(ours, on_cpu, strict=True):
        assert_same_bits(np.asarray(part), np.asarray(expected))


@pytest.mark.parametrize("metric", ["giou", "ciou"])
def test_equal_flat_and_absent_boxes_are_finite(backend, metric):
    boxes = np.float32([[1, 2, 30, 40], [5, 5, 5, 5], [0, 3, 8, 3]])
    out, gradient = passes.iou_loss(backend, boxes, boxes, metric=metric)
    assert (out, np.abs(gradient[0]).max() < 1e-8, np.isfinite(gradient).all()) == (2, True, True)
    assert passes.iou_loss(backend, boxes[:0], boxes[:0], metric=metric)[0] == 0


def test_a_weight_of_zero_hides_a_target_but_not_a_prediction(backend):
    predicted, target, _ = box_pairs((5,))
    weight = np.array([True, False, True, True, True])
    expected = passes.iou_loss(backend, predicted[weight], target[weight])[0]
    target[1] = np.nan
    out, gradient = passes.iou_loss(backend, predicted, target, weight)
    assert (out, gradient[1].any()) == (pytest.approx(expected), False)
    for row, value in (1, np.nan), (2, np.inf):
        broken = predicted.copy()
        broken[row, 0] = value
        out, gradient = passes.iou_loss(backend, broken, target, weight)
        assert np.isnan([out, *gradient[row]]).all()


def test_bad_arguments_of_the_iou_loss(backend):
    a, b, weight = box_pairs((5,))
    for given, message in [
        ((a[:, :3], b), r"predicted must have shape \(N, 4\) or"),
        ((a, b[1:]), r"target must have shape \(5, 4\), like predicted; got \(4, 4\)"),
        ((a, b, weight[:, None]), r"weight must have shape \(5,\)"),
        ((a, b, None, "siou"), "metric must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            passes.iou_loss(backend, *given)

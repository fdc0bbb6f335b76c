"""YOLO's and DETR's losses, against their formulas on the matrix oracles' matches."""

import numpy as np
import pytest

from fixtures import scenes

from ..support import Backend, assert_same_bits
from . import oracles, passes
from .passes import assert_close, batch_of

SIZE, STRIDES = (48, 80), (8, 16)
FORMS = ["list", "joined", "padded", "masked"]
UPSTREAM = np.array([7.5, 0.5, -1.5])


def scene(counts, seed=0, size=SIZE):
    random = np.random.default_rng(seed)
    sides = random.uniform(0.08, 0.9, (sum(counts), 2))
    starts = random.random((sum(counts), 2)) * (1 - sides)
    boxes = np.float32(np.hstack([starts, starts + sides]) * np.tile(size[::-1], 2))
    cuts = np.cumsum(counts)[:-1]
    return np.split(boxes, cuts), np.split(random.integers(0, 3, len(boxes)), cuts)


def yolo_inputs(counts, bins, trained=True, size=SIZE, strides=STRIDES, seed=0):
    boxes, labels = scene(counts, seed, size)
    case = scenes.case(
        "task-aligned", boxes, labels, size, trained=trained, classes=3, layout=strides
    )
    return *scenes.yolo_outputs(case, bins), boxes, labels


def assert_as_on_cpu(ours, on_cpu):
    for part, expected in zip(ours, on_cpu, strict=True):
        assert_same_bits(part, expected)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    ("bins", "form", "settings"),
    [
        (16, "list", {}),
        (1, "joined", {"top_k": 7, "final_k": 1}),
        (1, "padded", {"weights": np.array([0.5, 1, 3])}),
        (3, "masked", {"top_k": 4}),
    ],
    ids=str,
)
def test_yolo(backend, trained, bins, form, settings):
    distances, logits, *truth = yolo_inputs([3, 0, 2], bins, trained)
    *expected, positives = oracles.yolo(
        distances, logits, *truth, SIZE, STRIDES, UPSTREAM, **settings
    )

    def run(where):
        batch = batch_of(where, *truth, form)
        return passes.yolo_loss(
            where, distances, logits, batch, SIZE, STRIDES, UPSTREAM, **settings
        )

    ours = run(backend)
    assert positives >= 4
    np.testing.assert_allclose(ours[0], expected[0], rtol=1e-5)
    assert_close(ours[1], expected[1], 2e-5)
    assert_close(ours[2], expected[2])
    assert_as_on_cpu(ours, run(Backend("cpu")))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_yolo_on_a_crowd_in_a_larger_image(backend, seed, dtype):
    if backend.simulated:
        pytest.skip("too slow for the simulator")
    size, strides = (250, 330), (8, 16, 32)
    *outputs, boxes, labels = yolo_inputs([60, 1], 16, True, size, strides, seed)
    outputs, upstream = [x.astype(dtype) for x in outputs], 1024 * UPSTREAM
    *expected, _ = oracles.yolo(*outputs, boxes, labels, size, strides, upstream)
    ours = passes.yolo_loss(
        backend, *outputs, batch_of(backend, boxes, labels), size, strides, upstream
    )
    np.testing.assert_allclose(ours[0], expected[0], rtol=1e-5)
    for part, wanted in zip(ours[1:], expected[1:], strict=True):
        assert_close(np.float64(part), np.float64(wanted.astype(dtype)), 1e-4)


def test_yolo_without_boxes(backend):
    distances, logits, *truth = yolo_inputs([0, 0], 4)
    terms, of_distances, _ = passes.yolo_loss(
        backend, distances, logits, batch_of(backend, *truth, "joined"), SIZE, STRIDES
    )
    np.testing.assert_allclose(terms, [0, np.log1p(np.exp(np.float64(logits))).sum(), 0], rtol=1e-5)
    assert not of_distances.any()


@pytest.mark.parametrize(("which", "bins"), [(0, 1), (0, 4), (1, 4)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_yolo_shows_a_fault_even_in_an_image_without_boxes(backend, which, bins, value):
    *outputs, boxes, labels = yolo_inputs([1, 0], bins)
    outputs[which][1, 2, 40] = value
    ours = passes.yolo_loss(backend, *outputs, batch_of(backend, boxes, labels), SIZE, STRIDES)
    assert not np.isfinite(ours[0].sum())
    # As in PyTorch, an infinite logit has a finite derivative.
    assert np.isnan(ours[1 + which][1, 2, 40]) == (which == 0 or np.isnan(value))


def test_yolo_names_bad_arguments(backend):
    distances, logits, boxes, labels = yolo_inputs([2, 1], 4)
    batch = batch_of(backend, boxes, labels)
    usual = {"distances": distances, "logits": logits, "batch": batch, "size": SIZE, "bins": 4}
    for changes, message in [
        (
            {"size": (64, 80)},
            r"\(B, C, 100\), for an image_size of \(64, 80\) and strides \(8, 16\)",
        ),
        ({"logits": logits.transpose(0, 2, 1)}, "transpose its last two axes"),
        ({"bins": 16}, r"distances must have shape \(2, 64, 75\), for bins=16"),
        ({"weights": np.ones(2)}, r"class_weights must have shape \(3,\)"),
        (
            {"batch": batch_of(backend, boxes[:1], labels[:1])},
            "boxes has 1 images, but logits has 2",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            passes.yolo_loss(backend, strides=STRIDES, **usual | changes)


def spoiled(boxes, labels):
    yield (
        boxes,
        [labels[0], labels[1] * 0 + 3],
        "labels: image 1, row 0 is 3, but logits has 3 class",
    )
    yield [boxes[0], boxes[1] * np.nan], labels, r"boxes: image 1, row 0 is \[nan"


def assert_nan_then_an_error(loss, backend, *given):
    with pytest.raises(ValueError, match=r"image 1.*reports this late"), backend.at_once_or_late():
        found = loss(backend, *given)
    assert all(np.isnan(part).all() for part in found)


def test_yolo_refuses_a_bad_batch_or_where_it_may_not_wait_gives_nan(backend):
    *outputs, boxes, labels = yolo_inputs([2, 1], 1)
    fractions = [boxes[0], boxes[1] / 80], labels, "image 1 .*multiply fractions by the image size"
    for *truth, message in [*spoiled(boxes, labels), fractions]:
        given = *outputs, batch_of(backend, *truth), SIZE, STRIDES
        with pytest.raises(ValueError, match=message):
            passes.yolo_loss(backend, *given, waits=backend.name == "cuda")
        if backend.name == "cuda":
            assert_nan_then_an_error(passes.yolo_loss, backend, *given)


def set_inputs(kind, counts, layers=2, queries=6):
    name, truth = "softmax" if kind == "softmax" else "focal", scene(counts)
    cases = [
        scenes.case(name, *truth, SIZE, seed=layer, classes=3, layout=queries)
        for layer in range(layers)
    ]
    outputs = (np.stack([case.inputs[key] for case in cases]) for key in ("scores", "predicted"))
    return *outputs, cases[0].boxes, cases[0].labels


def check_layers(ours, logits, predicted, truth, kind, upstream, *more):
    for layer, factors in enumerate(upstream):
        expected = oracles.one_layer(logits[layer], predicted[layer], *truth, kind, factors, *more)
        np.testing.assert_allclose(ours[0][layer], expected[0], rtol=1e-5)
        assert_close(ours[1][layer], expected[1])
        assert_close(ours[2][layer], expected[2])


@pytest.mark.parametrize("kind", ["focal", "varifocal", "softmax"])
@pytest.mark.parametrize(
    ("form", "counts"), list(zip(FORMS, [[3, 0, 2], [0, 7], [2, 1], [0, 0]], strict=True)), ids=str
)
def test_each_layer_is_matched_by_itself(backend, kind, form, counts):
    logits, predicted, *truth = set_inputs(kind, counts)
    upstream = np.array([UPSTREAM, UPSTREAM[::-1]])

    def run(where):
        return passes.set_loss(
            where, logits, predicted, batch_of(where, *truth, form), kind, upstream
        )

    ours = run(backend)
    check_layers(ours, logits, predicted, truth, kind, upstream)
    assert_as_on_cpu(ours, run(Backend("cpu")))


@pytest.mark.parametrize("form", FORMS)
def test_given_matches_and_a_divisor(backend, form):
    logits, predicted, *truth = set_inputs("varifocal", [3, 0, 2], queries=260)
    matched = np.full((3, 260), -1, "i4")
    matched[0, [0, 5, 6, 259]], matched[2, :4] = [2, 0, 1, 2], [0, 1, 0, 1]
    divisor, upstream = backend.put([2.5]) if form == "list" else 2.5, np.array([UPSTREAM] * 2)
    given = batch_of(backend, *truth, form), "varifocal", upstream, matched, divisor
    ours = passes.set_loss(backend, logits, predicted, *given)
    check_layers(ours, logits, predicted, truth, "varifocal", upstream, matched, 2.5)


def test_given_matches_count_the_rows_that_a_mask_leaves_out(backend):
    logits, predicted, boxes, labels = set_inputs("focal", [4], layers=1)
    mask, matched = np.array([[False, True, False, True]]), np.array([[3, -1, 1, -1, -1, -1]])
    batch = list(map(backend.put, (boxes, labels, mask)))
    ours = passes.set_loss(backend, logits, predicted, batch, "focal", [UPSTREAM], matched)
    check_layers(ours, logits, predicted, (boxes, labels), "focal", [UPSTREAM], matched)
    for row in 0, 2, 4, -2:
        matched[0, 4] = row
        with pytest.raises(ValueError, match=rf"matched\[0, 4\] is {row}, which is neither -1 nor"):
            passes.set_loss(backend, logits, predicted, batch, "focal", None, matched, waits=True)


@pytest.mark.parametrize("kind", ["focal", "softmax"])
@pytest.mark.parametrize(("which", "value"), [(0, np.nan), (1, np.nan), (1, np.inf)])
def test_a_query_that_cannot_be_matched_spoils_its_layer(backend, kind, which, value):
    *outputs, boxes, labels = set_inputs(kind, [2, 1])
    outputs[which][1, 0, 3, 2] = value
    ours = passes.set_loss(backend, *outputs, batch_of(backend, boxes, labels), kind)
    assert np.isnan(ours[0].sum(axis=1)).tolist() == [False, True]
    assert np.isnan(ours[1 + which][1, 0, 3, 2])


@pytest.mark.parametrize("kind", ["focal", "softmax"])
def test_a_set_loss_refuses_a_bad_batch_or_where_it_may_not_wait_gives_nan(backend, kind):
    *outputs, boxes, labels = set_inputs(kind, [2, 1])
    pixels = [boxes[0], boxes[1] * 640], labels, "image 1 .*must be fractions of the image"
    for *truth, message in [*spoiled(boxes, labels), pixels]:
        given = *outputs, batch_of(backend, *truth, "joined"), kind
        with pytest.raises(ValueError, match=message):
            passes.set_loss(backend, *given, waits=backend.name == "cuda")
        if backend.name == "cuda":
            assert_nan_then_an_error(passes.set_loss, backend, *given)
    given = outputs[0], outputs[1] - 0.1, batch_of(backend, boxes, labels), kind
    with pytest.raises(ValueError, match="predicted has a side of -"):
        passes.set_loss(backend, *given, waits=True)
    with pytest.raises(ValueError, match="divisor must be"):
        passes.set_loss(backend, *outputs, batch_of(backend, boxes, labels), kind, divisor=0)
    with pytest.raises(ValueError, match="divisor must be"), backend.at_once_or_late():
        passes.set_loss(
            backend, *outputs, batch_of(backend, boxes, labels), kind, divisor=backend.put([0.0])
        )


@pytest.mark.parametrize(
    ("filler", "label"), [(0, 0), (0, -1), (-1, -1), (-1, 0), ([-1, -1, 0, 0], 0)]
)
def test_padding_needs_no_counts(backend, filler, label):
    """The last is what `box_convert` makes of corners of -1."""

    def padded(boxes, labels):
        rows, names = np.full((2, 4, 4), filler, "f4"), np.full((2, 4), label)
        for image, own in enumerate(boxes):
            rows[image, 4 - len(own) :], names[image, 4 - len(own) :] = own, labels[image]
        return backend.put(rows), backend.put(names), None

    cpu, (*outputs, boxes, labels) = Backend("cpu"), set_inputs("focal", [2, 1], layers=1)
    expected = passes.set_loss(cpu, *outputs, batch_of(cpu, boxes, labels), "focal")
    assert_as_on_cpu(passes.set_loss(backend, *outputs, padded(boxes, labels), "focal"), expected)
    *outputs, boxes, labels = yolo_inputs([2, 1], 1, size=(16, 32))
    expected = passes.yolo_loss(cpu, *outputs, batch_of(cpu, boxes, labels), (16, 32), STRIDES)
    found = passes.yolo_loss(backend, *outputs, padded(boxes, labels), (16, 32), STRIDES)
    assert_as_on_cpu(found, expected)


@pytest.mark.parametrize("counts", [None, []])
def test_a_batch_of_no_images(backend, counts):
    batch = backend.put(np.empty((0, 4))), backend.put(np.empty(0)), counts
    outputs = np.empty((2, 0, 6, 3), "f4"), np.empty((2, 0, 6, 4), "f4")
    assert passes.set_loss(backend, *outputs, batch, "softmax")[0].tolist() == [[0] * 3] * 2
    outputs = np.empty((0, 4, 75), "f4"), np.empty((0, 3, 75), "f4")
    assert passes.yolo_loss(backend, *outputs, batch, SIZE, STRIDES)[0].tolist() == [0] * 3

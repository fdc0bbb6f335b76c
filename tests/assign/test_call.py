"""The call that the assigners share: forms of a batch, results, codings, and bad input."""

import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastprior
from fastprior import Assignment
from fixtures import scenes

from . import matrix_oracles
from .cases import SIZE, assert_same, check, every_rule, fetch, inputs, put, run, small_case

F = np.float32
GRID = fastprior.point_grid(SIZE, (4, 8, 16))


def padded(case, width=6):
    """Rows lie at random places in their order; the padding would be an error if it were read."""
    random, images = np.random.default_rng(0), len(case.boxes)
    boxes, labels = np.full((images, width, 4), np.nan, F), np.full((images, width), 99)
    mask = np.array([random.permutation(width) < len(own) for own in case.boxes])
    boxes[mask], labels[mask] = np.concatenate(case.boxes), np.concatenate(case.labels)
    return boxes, labels, mask


def buffers(backend, shape, targets=False):
    layouts = [(shape, "int32"), (shape, "int64"), (shape, F), ((*shape, 4), F)]
    return Assignment(*(backend.buffer(*layout) for layout in layouts[: 3 + targets]))


@pytest.mark.parametrize("name", ["task-aligned", "focal", "max-iou"])
def test_every_form_of_a_batch(backend, name):
    case = small_case(name, 1)
    expected, assigner, more = case.run(), case.assigner(), inputs(backend, case)
    counts = np.array([len(own) for own in case.boxes])
    joined = put(backend, [np.concatenate(case.boxes), np.concatenate(case.labels).astype("int16")])
    for given in (counts.tolist(), backend.put(counts, "int32")):
        assert_same(fetch(backend, assigner(*joined, given, **more)), expected)

    boxes, labels, mask = padded(case)
    order = np.argsort(~mask, axis=1, kind="stable")
    packed = [np.take_along_axis(boxes, order[..., None], 1), np.take_along_axis(labels, order, 1)]
    for given in (counts, backend.put(counts)):
        assert_same(fetch(backend, assigner(*put(backend, packed), given, **more)), expected)

    table = np.dstack([labels, boxes])  # One float array, as Ultralytics has.
    columns = (backend.strided(table, lambda a, at=at: a[..., at]) for at in (slice(1, 5), 0))
    found = fetch(backend, assigner(*columns, backend.put(mask), **more))
    rows = np.take_along_axis(order, expected.matched.clip(0), 1)
    np.testing.assert_array_equal(
        found.matched, np.where(expected.matched < 0, expected.matched, rows)
    )
    np.testing.assert_array_equal(found.labels, expected.labels)

    one = {key: backend.put(value[0]) for key, value in case.inputs.items()}
    found = fetch(backend, assigner(*put(backend, [case.boxes[0], case.labels[0]]), **one))
    np.testing.assert_array_equal(found.matched, expected.matched[0], strict=True)


@every_rule
def test_sparse_rows_and_buffers(backend, name):
    case = small_case(name, 1, coding="corners", background=7, ignore=9)
    out = buffers(backend, case.run().matched.shape, targets=True)
    batch = put(backend, [case.boxes, case.labels])
    assert case.assigner()(*batch, **inputs(backend, case), out=out) is out
    dense, sparse = fetch(backend, out), run(backend, case, "sparse")
    assert_same(dense, case.run())
    assert set(dense.labels[dense.matched == -1].tolist()) == {7}
    assert set(dense.labels[dense.matched == -2].tolist()) <= {9}
    image, prior = np.nonzero(dense.matched != -1)
    np.testing.assert_array_equal(sparse.prior, prior)
    np.testing.assert_array_equal(np.diff(sparse.offsets), np.bincount(image, minlength=3))
    for part in ("matched", "labels", "quality", "targets"):
        np.testing.assert_array_equal(getattr(sparse, part), getattr(dense, part)[image, prior])


def test_sparse_rows_of_many_priors(backend):
    case = small_case("fcos", 1, (9, 0, 5), scale=2 if backend.simulated else 12)
    np.testing.assert_array_equal(
        run(backend, case, "sparse").prior, np.nonzero(case.run().matched >= 0)[1]
    )


@every_rule
@pytest.mark.parametrize("images", [0, 2])
def test_a_batch_without_boxes(backend, name, images):
    case = small_case(name, counts=(0, 0))
    more = {key: backend.put(value[:images]) for key, value in case.inputs.items()}
    batch = put(backend, [np.empty((images, 0, 4)), np.empty((images, 0))])
    found = fetch(backend, case.assigner()(*batch, **more))
    assert found.targets is None
    assert len(found.matched) == images
    assert (found.matched == -1).all()
    assert not found.quality.any()
    assert backend.get(case.assigner().sparse(*batch, **more).offsets).tolist() == [0] * (
        images + 1
    )


@pytest.mark.parametrize("name", ["task-aligned", "soft-label", "softmax"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_predictions_are_read_where_they_lie(backend, name, dtype):
    case = small_case(name, 1, (2, 1))
    narrow = {key: value.astype(dtype) for key, value in case.inputs.items()}
    expected = case._replace(inputs={key: F(value) for key, value in narrow.items()}).run()
    turned = {
        key: backend.strided(value[::-1].transpose(0, 2, 1), lambda a: a.transpose(0, 2, 1)[::-1])
        for key, value in narrow.items()
    }
    found = case.assigner()(*put(backend, [case.boxes, case.labels]), **turned)
    assert_same(fetch(backend, found), expected)


def test_every_float16_is_read_exactly():
    values = np.arange(2**16, dtype="uint16").view("float16")
    finite = values[np.isfinite(values) & (values < 65504)]
    boxes = np.stack([finite, finite, *[np.full_like(finite, 65504)] * 2], axis=1)[:, None]
    assigner = fastprior.MaxIoUAssigner([[65000, 65000, 65504, 65504]], coding="corners")
    np.testing.assert_array_equal(assigner(boxes, None).targets, F(boxes))
    for value in values[~np.isfinite(values)][[0, 1, 1024, -1]]:
        with pytest.raises(ValueError, match=f"is .{value}, 0"):
            assigner(np.float16([[value, 0, 1, 1]]), None)


@pytest.mark.parametrize("name", ["atss", "max-iou"])
def test_codings(backend, name):
    case = small_case(name, 1)
    image, prior = np.nonzero((matched := case.run().matched) >= 0)
    boxes = np.array(
        [case.boxes[i][row] for i, row in zip(image, matched[image, prior], strict=True)]
    )
    points, strides = (part[prior] for part in scenes.points_and_strides(case.priors))
    found = {c: run(backend, case, coding=c).targets for c in ("corners", "deltas", "distances")}
    assert not any(targets[matched < 0].any() for targets in found.values())
    np.testing.assert_array_equal(found["corners"][image, prior], boxes)
    decoded = fastprior.decode(case.priors, found["deltas"])
    np.testing.assert_allclose(decoded[image, prior], boxes, atol=1e-4)
    sides = np.hstack([points - boxes[:, :2], boxes[:, 2:] - points])
    np.testing.assert_array_equal(found["distances"][image, prior], sides / strides[:, None])


def test_priors_for_each_image(backend):
    case = small_case("max-iou", 1, coding="deltas")
    own = [case.priors.boxes[start::3][:50] for start in range(3)]
    case = case._replace(priors=None, inputs={"priors": own})
    expected = check(backend, case._replace(settings={}))
    assert_same(
        run(backend, case._replace(inputs={"priors": np.stack(own)}, settings={})), expected
    )

    own[0] = own[0][:20]
    own[2] = np.vstack([own[2][:-1], F([[0, 0, np.nan, 9]])])
    dense, sparse = run(backend, case), run(backend, case, "sparse")
    first, _ = matrix_oracles.max_iou(case.boxes[0], None, own[0])
    assert dense.matched[0].tolist() == [*first, *[-2] * 30]  # A short list is padded as ignored.
    assert sparse.prior[: sparse.offsets[1]].tolist() == np.flatnonzero(first != -1).tolist()
    assert dense.matched[2, -1] == -2
    decoded = fastprior.decode(own[0], dense.targets[0, :20], variances=1)
    np.testing.assert_allclose(decoded[first >= 0], case.boxes[0][first[first >= 0]], atol=1e-4)


@pytest.mark.parametrize(
    ("box", "label", "message"),
    [
        ([5, 5, 5, 9], 0, r"boxes: image 2, row 1 is \[5.0, 5.0, 5.0, 9.0\]"),
        ([0, np.nan, 9, 9], 0, "boxes: image 2, row 1"),
        ([0, 0, 1e16, 9], 0, "boxes: image 2, row 1"),
        ([0, 0, 9, 9], 4, "labels: image 2, row 1 is 4, but scores has 4 columns"),
        ([0, 0, 9, 9], 3, "labels: image 2, row 1 is 3, which stands for background"),
        ([0, 0, 9, 9], -5, "labels: image 2, row 1 is -5, but classes count from 0"),
        ([0, 0, 9, 9], 0.5, "labels: image 2, row 1 is 0.5, but labels must be whole"),
    ],
)
def test_an_invalid_box_is_named_or_skipped(backend, box, label, message):
    case = small_case("task-aligned", 1, (1, 0, 2), classes=4, background=3)
    expected = case.run()
    case.boxes[2] = np.insert(case.boxes[2], 1, box, axis=0)
    case.labels[2] = np.insert(case.labels[2].astype(type(label)), 1, label)
    out = buffers(backend, expected.matched.shape)
    with pytest.raises(ValueError, match=message):
        case.assigner()(*put(backend, [case.boxes, case.labels]), **inputs(backend, case), out=out)
    assert all(backend.untouched(part) for part in (out.matched, out.labels, out.quality))
    expected.matched[2][expected.matched[2] == 1] = 2  # The other rows keep their numbers.
    with warnings.catch_warnings(record=True, action="always") as seen, backend.at_once_or_late():
        assert_same(run(backend, case, invalid="skip"), expected)
    assert ["class may be lost" in str(each.message) for each in seen] == [True] * (label > 2)


BOXES, LABELS = [np.ones((2, 4)).cumsum(axis=1)] * 2, [[0, 1]] * 2
GOOD = {"scores": np.zeros((2, len(GRID), 3)), "predicted": np.zeros((2, len(GRID), 4))}
SHARED = np.zeros((2, len(GRID), 4), F)
MATCHED, CLASSES = np.zeros((2, len(GRID)), "int32"), np.zeros((2, len(GRID)), "int64")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scores": None}, TypeError, r"TaskAlignedAssigner needs scores \(probabilities\)"),
        ({"scores": GOOD["scores"][:1]}, ValueError, r"scores must have shape \(2, 81, C\); got"),
        ({"scores": GOOD["scores"].mT}, ValueError, r"got \(2, 3, 81\); transpose its last two"),
        ({"scores": GOOD["scores"] - 4}, ValueError, "scores must be probabilities, not logits"),
        ({"scores": GOOD["scores"].astype(int)}, TypeError, "scores must hold floating-point"),
        ({"predicted": GOOD["scores"]}, ValueError, r"predicted must have shape \(2, 81, 4\)"),
        ({"priors": GRID}, TypeError, "takes no priors in a call"),
        ({"regions": BOXES}, TypeError, "regions needs a MaxIoUAssigner or an ATSSAssigner"),
        ({"labels": [[0, 1], [0]]}, ValueError, r"labels of image 1 must have shape \(2,\)"),
        ({"counts": [2, 2]}, ValueError, "counts goes with concatenated boxes"),
        ({"boxes": np.ones((2, 2, 5))}, ValueError, r"padded boxes must be \(B, N, 4\)"),
        ({"boxes": np.ones((2, 3, 4))}, ValueError, r"labels must have shape \(2, 3\)"),
        ({"boxes": np.stack(BOXES), "counts": [2]}, ValueError, "counts has 1 images"),
        ({"boxes": np.stack(BOXES), "counts": LABELS}, TypeError, "mask in counts must have dtype"),
        ({"out": (1, 2, 3)}, TypeError, "out must be an Assignment"),
        ({"out": Assignment(*[MATCHED] * 4)}, ValueError, "out.targets must be None"),
        ({"out": Assignment(*[MATCHED] * 3)}, TypeError, "out.labels must have dtype int64"),
        (
            {"predicted": SHARED, "out": Assignment(MATCHED, CLASSES, SHARED.reshape(4, 2, -1)[0])},
            ValueError,
            "out.quality overlaps an input",
        ),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        fastprior.TaskAlignedAssigner(GRID)(**{"boxes": BOXES, "labels": LABELS, **GOOD, **change})


def test_arguments_that_a_rule_has_no_use_for():
    with pytest.raises(TypeError, match="FCOSAssigner reads no predictions"):
        fastprior.FCOSAssigner(GRID)(BOXES, LABELS, **GOOD)
    with pytest.raises(TypeError, match="MaxIoUAssigner needs priors"):
        fastprior.MaxIoUAssigner()(BOXES, LABELS)
    with pytest.raises(ValueError, match="priors has 1 images, but boxes has 2"):
        fastprior.MaxIoUAssigner()(BOXES, LABELS, priors=BOXES[:1])
    with pytest.raises(ValueError, match="needs strides"):
        fastprior.MaxIoUAssigner(GRID, coding="distances")(BOXES, LABELS, priors=BOXES)


def test_predictions_on_another_device(backend):
    if backend.name == "cpu":
        pytest.skip("it needs two devices")
    with pytest.raises(ValueError, match="scores is on cpu, but boxes of image 0 is on cuda"):
        fastprior.TaskAlignedAssigner(GRID)(put(backend, BOXES), None, **GOOD)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fastprior.ATSSAssigner(GRID.boxes), "priors has no levels"),
        (lambda: fastprior.FCOSAssigner(fastprior.preset("ssd300")), "must be in pixels"),
        (lambda: fastprior.SimOTAAssigner(fastprior.preset("retinanet", 64)), "one per cell"),
        (lambda: fastprior.TaskAlignedAssigner(GRID, top_k=0), "top_k must be from 1 to 1024"),
        (lambda: fastprior.TaskAlignedAssigner(GRID, beta=0), "beta must be positive"),
        (lambda: fastprior.ATSSAssigner(GRID, top_k=400), "top_k must be from 1 to 341"),
        (lambda: fastprior.SoftLabelAssigner(GRID, iou_weight=-1), "iou_weight must be from 0"),
        (lambda: fastprior.MaxIoUAssigner(positive=0.3), "negative must be from 0 to 0.3"),
        (lambda: fastprior.MaxIoUAssigner(rescue="best"), "rescue must be one of all, first, own"),
        (lambda: fastprior.MaxIoUAssigner(GRID.boxes, coding="distances"), "priors with levels"),
        (lambda: fastprior.HungarianAssigner(coding="deltas"), "needs priors"),
        (lambda: fastprior.HungarianAssigner(class_weight=0, l1_weight=0, giou_weight=0), "all be"),
        (lambda: fastprior.FCOSAssigner(GRID, invalid="drop"), "invalid must be one of"),
        (lambda: fastprior.point_grid(64, []), "strides must have at least one"),
        (lambda: fastprior.point_grid(64, [2.5]), "strides must be a whole number"),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_point_grid():
    priors = fastprior.point_grid((9, 20), (8, 16), offset=0.25, scale=2)
    assert priors.level_offsets == (0, 6, 8)
    assert [grid.cells for grid in priors.levels] == [(2, 3), (1, 2)]
    assert priors.boxes[[0, 4, 7]].tolist() == [[-6, -6, 10, 10], [2, 2, 18, 18], [4, -12, 36, 20]]


@every_rule
def test_pickles_and_threads(name):
    case = small_case(name, 1, coding="corners")
    copy = pickle.loads(pickle.dumps(case.assigner()))
    assert repr(copy) == repr(case.assigner())
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: copy(case.boxes, case.labels, **case.inputs), range(8)):
            assert_same(pickle.loads(pickle.dumps(found)), case.run())
    image = case.assigner(coding=None).sparse(case.boxes, case.labels, **case.inputs)[2]
    assert image.targets is None
    assert image.prior.tolist() == np.flatnonzero(case.run().matched[2] != -1).tolist()


@pytest.mark.parametrize("name", ["task-aligned", "atss", "simota", "fcos", "max-iou"])
def test_a_crowd_takes_little_memory(name):
    """Also when 15 other images are padded to its length. This runs on several threads."""
    size = np.array([640, 640])
    (crowd,), (classes,) = scenes.crowd(1000, size)
    batch = [crowd] + [crowd[:1]] * 15, [classes] + [classes[:1]] * 15
    case = scenes.case(name, *batch, (640, 640), classes=3, trained=False)
    assigner, given, out = case.assigner(), padded(case, 1000), case.run()
    expected = out.labels.copy()
    tracemalloc.start()  # It sees Numba's allocations too.
    assigner(*given, **case.inputs, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 30_000 < peak < 4e6
    np.testing.assert_array_equal(out.labels, expected)

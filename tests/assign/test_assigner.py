"""The Assigner's arguments, results and memory."""

import pickle
import warnings

import numpy as np
import pytest

import fastprior
from fastprior import Assigner, Targets, preset
from fastprior.io.annotations import stretched
from fastprior.io.synthetic import synthetic_annotations
from fixtures import oracles

from ..processes import run_script
from ..support import Backend, assert_same_bits

PRIORS = np.float32([[0, 0, 10, 10], [10, 0, 20, 10], [20, 0, 30, 10]])
FIRST, SECOND = [0, 0, 10, 9], [10, 0, 20, 8]


@pytest.fixture
def assigner():
    return Assigner(PRIORS, variances=1)


def test_lists_and_counts_agree(backend, assigner):
    images, labels = (
        [[], [FIRST, SECOND], np.empty((0, 4)), [SECOND], []],
        [[], [5, 6], [], [7], []],
    )
    on_device = [
        [backend.put(part) if len(part) else [] for part in parts] for parts in (images, labels)
    ]
    boxes, counts = backend.put([FIRST, SECOND, SECOND]), [0, 2, 0, 1, 0]
    for batch in (
        on_device,
        (boxes, backend.put([5, 6, 7]), counts),
        (boxes, backend.put([5, 6, 7]), backend.put(counts)),
    ):
        dense = backend.fetch(assigner(*batch))
        assert dense.matched.tolist() == [[-1] * 3, [0, 1, -1], [-1] * 3, [-1, 0, -1], [-1] * 3]
        assert dense.labels.tolist() == [[0] * 3, [5, 6, 0], [0] * 3, [0, 7, 0], [0] * 3]
        assert dense.deltas.dtype == "float32"
    assert assigner(images, labels).labels.tolist() == dense.labels.tolist()


def test_one_image_has_no_batch_axis(backend, assigner):
    one = backend.fetch(assigner(backend.put([SECOND])))
    assert (one.matched.tolist(), one.labels.tolist()) == ([-1, 0, -1], [0, 1, 0])
    np.testing.assert_allclose(one.deltas, [[0] * 4, [0, -0.1, 0, np.log(0.8)], [0] * 4], atol=1e-6)
    assert assigner([SECOND]).matched.shape == assigner([np.array(SECOND)]).matched.shape == (3,)
    assert assigner([[SECOND]]).matched.shape == (1, 3)


def test_nothing_at_all(backend, assigner):
    nothing = backend.put(np.empty((0, 4)))
    assert backend.get(assigner(nothing, out=backend.targets((3,))).matched).tolist() == [-1] * 3
    assert assigner([]).matched.tolist() == [-1] * 3
    assert assigner(nothing, counts=[]).deltas.shape == (0, 3, 4)
    assert backend.get(assigner.sparse(nothing, counts=[]).offsets).tolist() == [0]
    assert backend.fetch(assigner.sparse(nothing)).deltas.shape == (0, 4)


@pytest.mark.parametrize(
    ("given", "result"), [("i4", "i4"), ("i8", "i8"), ("u1", "i8"), ("f4", "i8")]
)
def test_label_dtype(backend, assigner, given, result):
    boxes = [backend.put([FIRST]), backend.put(np.empty((0, 4)))]
    labels = backend.get(assigner(boxes, [backend.put([3], given), backend.put([])]).labels)
    np.testing.assert_array_equal(labels, np.array([[3, 0, 0], [0, 0, 0]], result), strict=True)


def test_boxes_take_the_priors_precision(backend):
    box = backend.put([[0, 0, 10, 5 - 1e-9], [0, 0, 10, 10]])
    priors = np.array([[0, 0, 10, 10], [0, 0, 10, 2.5 - 1e-9], [0, 0, 10, 5]])
    for dtype, expected in [("float32", 0), ("float64", -1)]:
        targets = Assigner(priors.astype(dtype), variances=1)(box)
        assert (backend.get(targets.matched)[1], targets.deltas.dtype) == (expected, dtype)


BAD_BOXES = [
    [5, 2, 5, 8],
    [8, 2, 2, 8],
    [0, 0, np.nan, 9],
    [0, 0, np.inf, 9],
    [0, 0, 1e38, 1e-3],
    [0, 0, 1e300, 9],
    [5, 0, 5 + 1e-9, 9],
]


@pytest.mark.parametrize("bad", BAD_BOXES)
def test_a_bad_box_is_named_or_skipped(backend, assigner, bad):
    batch = backend.put([FIRST, bad, SECOND]), None, [1, 0, 2]
    out = backend.targets((3, 3))
    with pytest.raises(ValueError, match=r"boxes: image 2, row 0 is .*invalid='skip'"):
        assigner(*batch, out=out)
    assert all(map(backend.untouched, vars(out).values()))
    for rule in ("ssd", "retinanet", "caffe"):
        dense = backend.fetch(
            Assigner(PRIORS, variances=1, rule=rule, invalid="skip")(*batch, out=out)
        )
        assert dense.matched.tolist() == [[0, -1, -1], [-1] * 3, [-1, 1, -1]]
        assert np.isfinite(dense.deltas).all()


@pytest.mark.parametrize("label", [0, -1])
def test_a_bad_label_is_named_or_skipped(backend, assigner, label):
    batch = backend.put([[0, 0, 3, 3], FIRST]), backend.put([4, label])
    with pytest.raises(ValueError, match=f"labels: image 0, row 1 is {label}.*background=K"):
        assigner(*batch)
    for rule in ("ssd", "retinanet"):
        skipping = Assigner(PRIORS, variances=1, rule=rule, invalid="skip")
        with (
            warnings.catch_warnings(record=True, action="always") as seen,
            backend.at_once_or_late(),
        ):
            assert backend.get(skipping(*batch).labels).tolist() == [4, 0, 0]
        assert ["background's label" in str(each.message) for each in seen] == [True] * (label == 0)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((np.zeros((2, 3, 4)),), r"boxes: image 0, row 0 is \[0.0.*If it is padding, pass counts"),
        ((np.zeros((2, 3, 5)),), r"padded boxes must be \(B, N, 4\)"),
        ((np.array([[FIRST]]), None, [2]), "counts has 2, but boxes is padded to 1"),
        (([FIRST], None, [2]), "counts sum to 2, but boxes has 1 rows"),
        (([FIRST], None, [2, -1]), "got -1 for image 1"),
        (([[FIRST]], None, [1]), "counts goes with concatenated boxes"),
        (([FIRST], [1, 2]), r"labels must have shape \(1,\)"),
        (([FIRST], [1.5]), "labels: image 0, row 0 is 1.5, but labels must be whole"),
        (
            ([FIRST] * 2, [1, np.nan], [1, 1]),
            "labels: image 1, row 0 is nan, but labels must be whole",
        ),
        (([FIRST], ["cat"]), "labels must hold real numbers"),
        (([[FIRST], [FIRST]], [[1]]), "labels has 1 images, but boxes has 2"),
        (([[FIRST], [FIRST]], [[1], []]), r"labels of image 1 must have shape \(1,\)"),
        (([[FIRST]], np.ones((1, 1))), "labels must be a list with one array per image"),
        (([np.ones((1, 4)), np.ones((1, 5))],), r"boxes of image 1 must have shape \(N, 4\)"),
    ],
)
def test_bad_batches(assigner, batch, message):
    for call in (assigner, assigner.sparse):
        with pytest.raises((TypeError, ValueError), match=message):
            call(*batch)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variances": None}, "variances is required"),
        ({"rule": "yolo"}, "rule must be one of ssd, retinanet, dali, caffe"),
        ({"positive": 0}, "0 < negative <= positive <= 1"),
        ({"positive": 1.5}, "positive=1.5"),
        ({"positive": np.nan}, "positive=nan"),
        ({"negative": 0.6}, "negative=0.6"),
        ({"background": 0.5}, "background must be a whole number"),
        ({"ignore": 2**63}, "ignore must fit int64"),
        ({"invalid": "drop"}, "invalid must be one of raise, skip"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Assigner(PRIORS, **{"variances": 1, **settings})


@pytest.mark.parametrize("rule", ["ssd", "retinanet", "dali", "caffe"])
@pytest.mark.parametrize("form", ["counts", "counts on the host", "mask", "mask on the host"])
def test_a_padded_batch_equals_its_list(backend, rule, form):
    """The padding holds boxes that would match, boxes that are invalid, and bad labels."""
    assigner, nan = Assigner(PRIORS, variances=1, rule=rule), [np.nan] * 4
    boxes = np.array([[FIRST, SECOND, FIRST], [SECOND, nan, [0] * 4], [nan, FIRST, SECOND]])
    labels, counts = np.array([[1, 2, 3], [4, 0.5, 0], [np.nan, 5, -1]]), np.int16([2, 1, 0])
    mask = np.arange(3) < counts[:, None]
    present = counts if form.startswith("counts") else mask
    padded = backend.put(boxes), backend.put(labels), present
    if "host" not in form:
        padded = *padded[:2], backend.put(present)
    listed = [[part[own] for part, own in zip(a, mask, strict=True)] for a in (boxes, labels)]
    for call in (assigner, assigner.sparse):
        found, expected = backend.fetch(call(*padded)), call(*listed)
        assert (expected.matched >= 0).sum() == 3
        for name, part in vars(expected).items():
            assert_same_bits(getattr(found, name), part)


def test_a_masked_row_keeps_its_number_and_a_bad_one_is_named(backend, assigner):
    boxes, labels = backend.put([[[0, 0, 0, 0], SECOND]]), backend.put([[0, 7]], "int32")
    found = backend.fetch(assigner(boxes, labels, backend.put([[False, True]])))
    assert (found.matched.tolist(), found.labels.dtype) == ([[-1, 1, -1]], "int32")
    with pytest.raises(ValueError, match="boxes: image 0, row 0"):
        assigner(boxes, labels, backend.put([[True, True]]))
    with pytest.raises(ValueError, match="counts has 3, but boxes is padded to 2"):
        assigner(backend.put([[FIRST, SECOND]]), None, backend.put([3]))
    for shape in ((0, 2, 4), (2, 0, 4)):
        empty = assigner(backend.put(np.ones(shape)), None, backend.put(np.zeros(shape[0], int)))
        assert backend.get(empty.matched).tolist() == [[-1] * 3] * shape[0]


def test_a_label_that_is_no_number_is_skipped(backend):
    skipping = Assigner(PRIORS, variances=1, invalid="skip")
    targets = skipping(backend.put([FIRST, SECOND]), backend.put([np.nan, 3]))
    assert backend.get(targets.labels).tolist() == [0, 3, 0]


def test_the_implied_label_may_not_be_the_background():
    with pytest.raises(ValueError, match="without labels every box is 1"):
        Assigner(PRIORS, variances=1, background=1, invalid="skip")([FIRST])


def test_background_must_fit_the_labels():
    with pytest.raises(ValueError, match="background=2147483648 does not fit int32"):
        Assigner(PRIORS, variances=1, background=2**31)([FIRST], np.int32([1]))


def test_every_part_of_out_is_checked_before_any_is_written(backend, assigner):
    boxes, labels = backend.put([FIRST, SECOND, FIRST], "float32"), backend.put([1, 2, 3], "int32")
    good = backend.targets((3,), labels="int32")
    for out, message in [
        (
            Targets(good.matched, good.labels, backend.buffer((3, 4), "f8")),
            "out.deltas must have dtype",
        ),
        (Targets(good.matched, good.matched, good.deltas), "out.labels overlaps"),
        (Targets(good.matched, labels, good.deltas), "out.labels overlaps"),
        (Targets(good.matched, good.labels, boxes), "out.deltas overlaps"),
        (Targets(good.matched, None, good.deltas), "out.labels must be an array"),
        (tuple(vars(good).values()), "out must be a Targets"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            assigner(boxes, labels, out=out)
    assert all(map(backend.untouched, vars(good).values()))


def test_one_image_on_the_wrong_device_is_named(assigner):
    with pytest.raises(ValueError, match="boxes of image 1 is on cuda"):
        assigner([np.array([FIRST]), Backend("cuda").put([FIRST])])


@pytest.mark.parametrize("call", ["__call__", "sparse"])
def test_boxes_in_other_units_than_the_priors_are_refused(backend, call):
    pixels, fractions, either = [10, 10, 50, 50], [0.1, 0.1, 0.5, 0.5], [0, 0, 1, 1]
    grid = fastprior.anchor_grid([32], [1], image_size=64, feature_sizes=[2])
    normalized = fastprior.PriorSet(grid.boxes / 64, image_size=64, normalized=True, variances=1)
    for assigner, wrong, cure in [
        (Assigner(normalized), pixels, "divide pixels"),
        (Assigner(grid), fractions, "multiply fractions"),
        (fastprior.MaxIoUAssigner(normalized), pixels, "divide pixels"),
        (fastprior.FCOSAssigner(fastprior.point_grid(64, [32])), fractions, "multiply fractions"),
    ]:
        run = getattr(assigner, call)
        with pytest.raises(ValueError, match=cure):
            run(backend.put([wrong]), None)
        with pytest.raises(ValueError, match=cure):  # Padding has no say.
            run(backend.put([[wrong, [0, 0, 0, 0]]]), None, backend.put([1]))
        for boxes in ([pixels, fractions], [either], np.empty((0, 4))):
            run(backend.put(boxes, "float32"), None)


def test_sparse_indexing_and_pickle(backend):
    assigner = pickle.loads(
        pickle.dumps(Assigner(PRIORS, variances=1, rule="retinanet", ignore=-9))
    )
    batch = backend.put([FIRST, SECOND, [10, 0, 24.5, 10], [10, 0, 20, 10]]), None, [1, 0, 3]
    sparse = pickle.loads(pickle.dumps(assigner.sparse(*batch)))
    assert (len(sparse), backend.get(sparse.counts).tolist()) == (3, [1, 0, 1])
    assert [backend.get(image.prior).tolist() for image in sparse] == [[0], [], [1]]
    last = backend.fetch(sparse[-1])
    assert (last.offsets.tolist(), last.matched.tolist()) == ([0, 1], [2])
    with pytest.raises(IndexError, match="image 3 is outside a batch of 3"):
        sparse[3]
    assert "ignore=-9" in repr(pickle.loads(pickle.dumps(assigner)))
    assert backend.get(pickle.loads(pickle.dumps(assigner(*batch))).matched)[2].tolist() == [
        -1,
        2,
        -1,
    ]


def test_a_crowded_batch_equals_single_calls(backend):
    priors = preset("ssd300")
    counts = [1, 9, 0, 2] if backend.simulated else [1, 3000, 0, 7]
    boxes = stretched(synthetic_annotations(500), priors).boxes[: sum(counts)]
    dense = backend.fetch(Assigner(priors)(backend.put(boxes), counts=counts))
    for i, image in enumerate(np.split(boxes, np.cumsum(counts)[:-1])):
        alone = Assigner(priors)(image)
        np.testing.assert_array_equal(dense.matched[i], alone.matched)
        np.testing.assert_array_equal(dense.matched[i], oracles.match(priors.boxes, image))
        np.testing.assert_allclose(dense.deltas[i], alone.deltas, atol=1e-5)


def test_memory_follows_boxes_plus_priors(tmp_path):
    """The matrices would take 8.4 GB, and 21 GB with padding."""
    script = """
        import numpy as np, fastprior, resource, sys
        corners = np.indices((1024, 1024), np.float32)[::-1].reshape(2, -1).T * 8
        priors = np.hstack([corners, corners + 8])
        targets = fastprior.Assigner(priors, variances=1)(priors[:1_000_000:500])
        assert np.flatnonzero(targets.matched >= 0).tolist() == list(range(0, 1_000_000, 500))
        assert targets.matched[:1_000_000:500].tolist() == list(range(2000))
        assert not targets.deltas.any()
        counts = [4967] + [1] * 127
        uneven = fastprior.Assigner(priors[:8400], variances=1)(priors[:5094], counts=counts)
        assert (uneven.matched >= 0).sum(axis=1).tolist() == counts
        if sys.platform == "linux":  # getrusage would count the parent's peak too.
            print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024)
        else:
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    assert int(run_script(tmp_path, script)) < 700e6


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_batch_without_boxes_fits_either_label_buffer(backend, assigner, dtype):
    for labels in ([[], []], [backend.put([], "int32")] * 2):
        out = backend.targets((2, 3), labels=dtype)
        result = backend.fetch(assigner([[], []], labels, out=out))
        assert (result.matched.tolist(), result.labels.tolist()) == ([[-1] * 3] * 2, [[0] * 3] * 2)

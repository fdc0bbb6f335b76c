"""Device arrays of any strides, dtype and alignment, and counts that stay on the device."""

import numpy as np
import pytest

import fastprior

from .. import samples
from ..support import assert_same_bits

# Each takes an array of shape (2, 2, 2 * P, 2 * P) to one of shape (2, P, C).
P = 6
VIEWS = {
    "transposed": lambda c: lambda x: x[0, :, :c, :P].transpose(0, 2, 1),
    "batch last": lambda c: (
        lambda x: x[0, 0].ravel()[: 2 * P * c].reshape(P, c, 2).transpose(2, 0, 1)
    ),
    "packed by class": lambda c: (
        lambda x: x.ravel()[: 2 * P * c].reshape(2, c, P).transpose(0, 2, 1)
    ),
    "sliced": lambda c: lambda x: x[1, :, ::2, 1 : c + 1],
    "reversed": lambda c: lambda x: x[0, ::-1, P - 1 :: -1, c - 1 :: -1],
    "broadcast batch": lambda c: lambda x: np.broadcast_to(x[0, 0, :P, :c], (2, P, c)),
    "broadcast priors": lambda c: lambda x: np.broadcast_to(x[0, :, :1, :c], (2, P, c)),
}


@pytest.mark.parametrize("kind", ["float32", "float16"])
@pytest.mark.parametrize("layout", VIEWS)
def test_a_heads_output_in_any_layout(backend, layout, kind):
    random = np.random.default_rng(0)
    priors = samples.irregular_boxes(random, P).astype("float32")
    memory = random.random((2, 2, 2 * P, 2 * P)).astype(kind)
    deltas, scores = (backend.strided(memory, VIEWS[layout](width)) for width in (4, 3))
    plain = [np.ascontiguousarray(VIEWS[layout](width)(memory)) for width in (4, 3)]
    for function in (fastprior.decode, fastprior.decode_points):
        found = backend.get(function(priors, deltas, variances=1))
        assert_same_bits(found, function(priors, plain[0], variances=1))
    options = {"variances": 1, "background": 1, "score_threshold": 0.3, "max_detections": 5}
    expected = fastprior.detect(priors, *plain, **options)
    assert len(expected.prior)
    for name, found in vars(
        backend.fetch(fastprior.detect(priors, deltas, scores, **options))
    ).items():
        assert_same_bits(found, getattr(expected, name))


def test_more_axes_than_one_copy_takes(backend):
    memory = np.random.default_rng(0).random((4, 2, 2, 3, 2, 2), "float32")
    priors = np.float32([[0, 0, 1, 1], [0, 0, 2, 3]])
    found = fastprior.decode(priors, backend.strided(memory, np.transpose), variances=1)
    assert_same_bits(backend.get(found), fastprior.decode(priors, memory.T.copy(), variances=1))


def test_strided_boxes_scores_labels_counts_and_priors(backend):
    table = np.column_stack([samples.lattice_boxes(np.random.default_rng(0), 5), [1, 2, 2, 1, 3]])
    table = table.astype("float32")
    boxes, labels = (
        backend.strided(table, view) for view in (lambda x: x[::-1, :4], lambda x: x[::-1, 4])
    )
    host_boxes, host_labels = table[::-1, :4], table[::-1, 4]
    kept = fastprior.nms(boxes, labels, 0.01, classes=labels)
    assert_same_bits(
        backend.get(kept), fastprior.nms(host_boxes, host_labels, 0.01, classes=host_labels)
    )
    assigner = fastprior.Assigner(boxes, variances=1)
    counts = backend.strided(np.int16([3, 9, 2]), lambda x: x[::-2])
    expected = fastprior.Assigner(host_boxes, variances=1)(host_boxes, host_labels, [2, 3])
    assert_same_bits(backend.get(assigner(boxes, labels, counts).labels), expected.labels)
    lists = assigner(
        [boxes, backend.put(host_boxes, "int16")], [labels, backend.put(host_labels, "uint8")]
    )
    assert (
        backend.get(lists.labels).tolist()
        == [assigner(host_boxes, host_labels).labels.tolist()] * 2
    )


@pytest.mark.parametrize("kind", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_every_dtype_keeps_its_extremes(backend, kind):
    limits = np.finfo(kind) if kind[0] == "f" else np.iinfo(kind)
    values = np.array([[limits.min, 0, limits.max, 1], [3, 2, 1, 0]], kind)
    copied = fastprior.box_convert(backend.strided(values, lambda x: x[::-1]), "xyxy", "xyxy")
    assert_same_bits(backend.get(copied), values[::-1].astype(copied.dtype))


@pytest.mark.parametrize("label", [1.5, np.nan, np.inf, 1e30, np.uint64(2**63)], ids=str)
def test_a_label_that_is_not_whole_is_named_or_skipped(backend, label):
    boxes = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]])
    labels = np.array([4, label], np.asarray(label).dtype)
    batch = backend.put(boxes), backend.put(labels), [1, 1]
    for call in ("__call__", "sparse"):
        with pytest.raises(ValueError, match=r"labels: image 1, row 0 is .* must be whole"):
            getattr(fastprior.Assigner(boxes, variances=1), call)(*batch)
    skipped = fastprior.Assigner(boxes, variances=1, invalid="skip")(*batch)
    assert backend.get(skipped.labels).tolist() == [[4, 0], [0, 0]]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, 0], "counts sum to 1, but boxes has 2 rows"),
        ([2, 1], "counts sum to 3, but boxes has 2 rows"),
        ([3, -1], "counts must not be negative; got -1 for image 1"),
    ],
)
def test_counts_on_the_device_that_do_not_fit(backend, counts, message):
    boxes = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]])
    batch, out = (backend.put(boxes), None, backend.put(counts)), backend.targets((2, 2))
    raising = fastprior.Assigner(boxes, variances=1)
    for call in (lambda: raising(*batch, out=out), lambda: raising.sparse(*batch)):
        with pytest.raises(ValueError, match=message):
            call()
    assert all(map(backend.untouched, vars(out).values()))


@pytest.mark.parametrize("skew", [1, 2, 3])
def test_outputs_that_are_not_aligned_for_wide_stores(backend, skew):
    boxes = samples.lattice_boxes(np.random.default_rng(skew), 12).astype("float32")
    given, layer = backend.put(boxes), fastprior.PriorBox(3, image_size=9)
    for call in (
        lambda x, **out: fastprior.box_iou(x, x, **out),
        lambda x, **out: fastprior.box_convert(x, "xyxy", "xywh", **out),
        lambda x, **out: fastprior.decode(boxes, x, variances=0.1, **out),
        lambda x, **out: layer.generate(3, **out),
    ):
        expected = call(boxes)
        out = backend.buffer(expected.shape, "float32", skew)
        assert_same_bits(backend.get(call(given, out=out)), expected)
    assigner = fastprior.Assigner(boxes[:11], variances=1)
    expected = assigner(boxes, counts=[4, 3, 5])
    out = fastprior.Targets(
        *(backend.buffer(x.shape, x.dtype, skew) for x in vars(expected).values())
    )
    for name, found in vars(backend.fetch(assigner(given, counts=[4, 3, 5], out=out))).items():
        np.testing.assert_allclose(found, getattr(expected, name), atol=1e-5)

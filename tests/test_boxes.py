import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastprior import box_area, box_convert, box_iou, mirror, offsets_from_counts
from fixtures import oracles

from . import samples
from .support import Backend, assert_same_bits, recorded


@pytest.mark.parametrize("case", recorded("paddle_iou"))
def test_iou_equals_paddle(backend, case):
    a, b, offset = backend.put(case.a), backend.put(case.b), case.params["pixel_offset"]
    out = backend.buffer(case.output.shape, case.output.dtype)
    assert box_iou(a, b, pixel_offset=offset, out=out) is out
    if not case.id.startswith("tiny"):  # There the later release's epsilon decides.
        np.testing.assert_allclose(backend.get(out), case.output, rtol=1e-6, atol=1e-7)
    if not offset:
        assert_same_bits(backend.get(box_iou(a, b, zero_division=np.nan)), case.output_no_epsilon)
        out = backend.buffer(case.output.shape, case.output.dtype)
        assert_same_bits(backend.get(mirror.box_iou(a, b, out)), case.output_no_epsilon)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(0, 35), st.integers(0, 20), st.booleans())
def test_iou_equals_the_oracle(backend, dtype, seed, rows, columns, offset):
    random = np.random.default_rng(seed)
    a = samples.irregular_boxes(random, rows).astype(dtype)
    b = samples.lattice_boxes(random, columns).astype(dtype)
    out = backend.buffer((rows, columns), dtype)
    box_iou(backend.put(a), backend.put(b), pixel_offset=offset, out=out)
    assert_same_bits(backend.get(out), oracles.iou(a, b, offset))


@pytest.mark.parametrize("shape", [(131, 2077), (2, 60_001), (60_001, 3)])
def test_iou_across_strips_and_threads(backend, dtype, shape):
    random = np.random.default_rng(0)
    if backend.simulated:
        shape = {131: (33, 1025), 2: (1, 2100), 60_001: (100, 1)}[shape[0]]
    a, b = (samples.irregular_boxes(random, count).astype(dtype) for count in shape)
    for function in (box_iou, mirror.box_iou):
        out = function(backend.put(a), backend.put(b), out=backend.buffer(shape, dtype))
        assert_same_bits(backend.get(out), oracles.iou(a, b))


@pytest.mark.parametrize("shape", [(30, 1100), (2900, 2999)], ids=["cached", "streamed"])
def test_iou_of_odd_boxes_among_many(dtype, shape):
    random = np.random.default_rng(0)
    a, b = (samples.lattice_boxes(random, count).astype(dtype) for count in shape)
    odd = [[0, 0, 0, 0], [np.nan, 0, 1, 1], [0, 0, np.inf, 1], [0, 0, 2, 2], [5, 0, 3, 2]]
    a[:5], b[:4], b[-1] = odd, odd[:4], odd[4]
    guarded = Backend("cpu")
    out = box_iou(a, b, zero_division=7, out=guarded.buffer(shape, dtype))
    expected = oracles.iou(a, b)
    areas_a, areas_b = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b))
    expected[np.isnan(expected) & (areas_a[:, None] == -areas_b) & np.isfinite(areas_b)] = 7
    assert_same_bits(out, expected)
    guarded.check_guards()


def test_no_hidden_pixel_offset(backend):
    a, b = backend.put([[0, 0, 4, 4]]), backend.put([[2, 2, 6, 6]])
    assert backend.get(box_iou(a, b)).tolist() == [[4 / 28]]
    assert backend.get(box_iou(a, b, pixel_offset=True)).tolist() == [[9 / 41]]


def test_zero_division(backend):
    boxes = backend.put([[1.0, 1, 1, 1], [0, 0, 2, 2]])
    assert backend.get(box_iou(boxes, boxes, zero_division=7)).tolist() == [[7, 0], [0, 1]]


def test_float16_areas_do_not_overflow(backend):
    boxes = backend.put([[3000, 3000, 3400, 3400], [3000, 3000, 3400, 3360]], "float16")
    assert_same_bits(backend.get(box_iou(boxes, boxes)), np.float32([[1, 0.9], [0.9, 1]]))


@pytest.mark.parametrize("case", recorded("paddle_rois", lambda case: "area" in case.id))
def test_area_equals_paddle(backend, case):
    out = backend.buffer(case.output.shape, case.output.dtype)
    box_area(backend.put(case.boxes), pixel_offset=case.params["pixel_offset"], out=out)
    assert_same_bits(backend.get(out), case.output)


@pytest.mark.parametrize("case", recorded("paddle_rois", lambda case: "lod" in case.id))
def test_offsets_equal_paddle(backend, case):
    counts, out = backend.put(case.rois_num), backend.buffer((len(case.rois_num) + 1,), "int64")
    if case.id == "lod_negative":  # Paddle wraps round.
        with pytest.raises(ValueError, match=r"counts must not be negative; got -\d+ for image"):
            offsets_from_counts(counts, out=out)
        assert backend.untouched(out)
    else:
        expected = [0, 4, 6] if case.id == "lod_other_dtype" else case.output.tolist()
        assert backend.get(offsets_from_counts(counts, out=out)).tolist() == expected


@pytest.mark.parametrize("kind", ["int8", "uint8", "uint32", "uint64"])
def test_offsets_from_any_integer_type(backend, kind):
    counts = np.random.default_rng(0).integers(0, 127, 777).astype(kind)
    expected = np.cumsum([0, *counts.tolist()])
    assert_same_bits(backend.get(offsets_from_counts(backend.put(counts))), expected)
    host_counts = offsets_from_counts(counts, out=backend.buffer((778,), "int64"))
    assert_same_bits(backend.get(host_counts), expected)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1.5], "must be integers"),
        ([[1]], "one entry per image"),
        ([2**62, 2**62], r"less than 2\*\*63"),
        (np.array([2**63], "uint64"), "within int64"),
    ],
)
def test_bad_counts(counts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        offsets_from_counts(counts)


FORMS = {"xyxy": [1, 2, 4, 10], "xywh": [1, 2, 3, 8], "cxcywh": [2.5, 6, 3, 8]}


@pytest.mark.parametrize("source", FORMS)
@pytest.mark.parametrize("target", FORMS)
def test_convert(backend, dtype, source, target):
    scale = np.arange(5 if backend.simulated else 30_000)[:, None]
    out = backend.buffer((len(scale), 4), dtype)
    box_convert(backend.put(scale * FORMS[source], dtype), source, target, out=out)
    assert_same_bits(backend.get(out), (scale * FORMS[target]).astype(dtype))


def test_area_of_many_boxes(backend, dtype):
    boxes = samples.irregular_boxes(np.random.default_rng(0), 50 if backend.simulated else 30_000)
    boxes = boxes.astype(dtype)
    expected = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    assert_same_bits(backend.get(box_area(backend.put(boxes))), expected)


def test_unknown_format():
    with pytest.raises(
        ValueError, match=r"out_fmt must be one of xyxy, xywh, cxcywh, .*; got 'yolo'"
    ):
        box_convert([[0, 0, 1, 1]], "xyxy", "yolo")

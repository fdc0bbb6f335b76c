"""The rules that every function shares: kinds of input, precision, and `out=`."""

import tracemalloc

import numpy as np
import pytest

import fastprior
from fastprior import PriorBox, PriorSet, box_area, box_convert, box_iou
from fastprior.io.synthetic import synthetic_annotations

from ..support import Backend

BOXES = np.array([[0, 0, 4, 4], [2, 2, 6, 7]])


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("f2", "f2", "f4"),
        ("f2", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("u1", "f4", "f8"),
        ("i8", "i4", "f8"),
    ],
)
def test_precision(backend, first, second, result):
    iou = backend.get(box_iou(backend.put(BOXES, first), backend.put(BOXES, second)))
    np.testing.assert_array_equal(iou, np.array([[1, 1 / 8], [1 / 8, 1]], result), strict=True)


def test_strided_input(backend):
    table = backend.put(np.column_stack([[9, 9], BOXES]), "float32")
    assert backend.get(box_area(table[:, 1:])).tolist() == [16, 20]


def test_other_host_layouts():
    read_only = np.frombuffer(BOXES.astype("f4").tobytes(), "f4").reshape(2, 4)
    unaligned = np.frombuffer(b"\0" + read_only.tobytes(), "f4", offset=1).reshape(2, 4)
    for boxes in (
        read_only,
        unaligned,
        np.asfortranarray(read_only),
        BOXES.astype(">f4"),
        BOXES.tolist(),
    ):
        assert box_area(boxes).tolist() == [16, 20]
    assert box_iou([], BOXES).shape == (0, 2)


def test_contiguous_input_is_not_copied(dtype):
    boxes, out = np.ones((100_000, 4), dtype), np.empty(100_000, dtype)
    box_area(boxes, out=out)
    tracemalloc.start()
    box_area(boxes, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < boxes.nbytes / 20


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (np.zeros((2, 5)), r"boxes2 must have shape \(..., N, 4\); got \(2, 5\)"),
        (None, "boxes2 must hold real numbers"),
        ([["a"] * 4], "boxes2 must hold real numbers"),
        (np.zeros((1, 4), complex), "boxes2 must hold real numbers"),
        (np.zeros((1, 4), bool), "boxes2 must hold real numbers"),
        ([[0, 0, 1, 1], [0]], "boxes2 is not a rectangular array"),
        (np.ma.masked_equal(BOXES, 0), "boxes2 has masked entries"),
    ],
)
def test_bad_input(boxes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        box_iou(BOXES, boxes)


def test_bad_out_is_left_untouched(backend):
    boxes = backend.put(BOXES, "float32")
    wide = backend.buffer((2, 8), "float32")
    for out, message in [
        (backend.buffer((8,), "float32"), r"out must have shape \(2, 4\); got \(8,\)"),
        (backend.buffer((2, 4), "float64"), "out must have dtype float32; got float64"),
        (wide[:, ::2], "out must be C-contiguous"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            box_convert(boxes, "xyxy", "xywh", out=out)
    assert all(backend.untouched(whole) for whole in backend._guarded)


def test_out_may_touch_but_not_overlap_an_input(backend):
    memory = backend.put(np.vstack([BOXES, BOXES]), "float32")
    for boxes, out in [(memory, memory), (memory[:2], memory[1:3]), (memory[:], memory)]:
        with pytest.raises(ValueError, match="out overlaps an input"):
            box_convert(boxes, "xyxy", "xywh", out=out)
    box_convert(memory[:2], "xyxy", "xywh", out=memory[2:])
    assert backend.get(memory).tolist() == [*BOXES.tolist(), [0, 0, 4, 4], [2, 2, 4, 5]]


def test_out_must_be_a_writable_array():
    with pytest.raises(ValueError, match="out is read-only"):
        box_area(BOXES, out=np.frombuffer(bytes(16)))
    with pytest.raises(TypeError, match="out must be an array; got list"):
        box_area(BOXES, out=[0.0, 0.0])


def test_a_prior_set_goes_with_either(backend):
    priors = PriorSet(BOXES, image_size=9, normalized=False, variances=1)
    assert backend.get(box_iou(backend.put(BOXES), priors)).tolist() == [[1, 1 / 8], [1 / 8, 1]]


def test_host_and_device_do_not_mix():
    on_device = Backend("cuda").put(BOXES)
    with pytest.raises(ValueError, match="boxes2 is on cpu, but boxes1 is on cuda"):
        box_iou(on_device, BOXES)
    with pytest.raises(ValueError, match="out is on cuda, but boxes is on cpu"):
        box_convert(BOXES, "xyxy", "xywh", out=on_device)


def test_priors_that_cannot_fit_are_refused(backend):
    with pytest.raises(ValueError, match=r"needs 3,200,000\.0 GB"):
        PriorBox(30, image_size=300).generate(10**7, device=backend.name)


def test_a_matrix_that_cannot_fit_is_refused():
    boxes = np.broadcast_to(np.float32(0), (10**7, 4))
    with pytest.raises(ValueError, match=r"\(10000000, 10000000\) needs 400,000\.0 GB"):
        box_iou(boxes, boxes)


def broadcast(*shape, row=0.5):
    return np.broadcast_to(np.float32(row), (*shape, *np.shape(row)))


BILLION = broadcast(10**9, row=[0, 0, 1, 1])
TOO_LARGE = {
    "nms": lambda: fastprior.nms(BILLION, broadcast(10**9), 0.5),
    "soft_nms": lambda: fastprior.soft_nms(BILLION, broadcast(10**9)),
    "boxes": lambda: fastprior.Assigner(BILLION[:2], variances=1)(BILLION),
    "priors": lambda: fastprior.Assigner(BILLION, variances=1),
    "points": lambda: fastprior.point_grid(200_000, [8]),
    "fcos": lambda: fastprior.FCOSAssigner(fastprior.point_grid(8, [8]))(BILLION, None),
    "outputs": lambda: fastprior.Postprocessor("yolov8")(broadcast(10**6, 84, 8400)),
    "letterbox": lambda: fastprior.Letterbox(3, 4).undo(BILLION),
    "per_cell": lambda: fastprior.Postprocessor("yolox", per_cell=10**8),
    "fit": lambda: fastprior.fit_priors(
        synthetic_annotations(1), image_size=64, strides=[8], per_cell=10**8
    ),
    "strides": lambda: fastprior.point_grid(64, range(1, 10**8)),
}


@pytest.mark.parametrize("call", TOO_LARGE)
def test_work_that_cannot_fit_is_refused_before_it_starts(call, monkeypatch):
    monkeypatch.setattr("fastprior._util.memory.free_memory", lambda: (16e9, "this machine"))
    with pytest.raises(ValueError, match=r"this machine has 16.0 GB|at most|from 1 to 128"):
        TOO_LARGE[call]()

"""Launches, allocations, copies and waits."""

import numpy as np
import pytest
from numba import cuda

import fastprior
from fastprior.gpu_check.jobs import JOBS

from .. import samples
from ..support import driver_calls

BOXES = samples.lattice_boxes(np.random.default_rng(0), 40).astype("float32")
PRIORS = fastprior.PriorSet(BOXES, image_size=20, normalized=False, variances=0.1)
COUNTS = np.array([30, 0, 10])
put = cuda.to_device


def batch(form):
    labels = np.arange(1, 41, dtype="float32" if form == "float labels" else "int64")
    if form == "lists":
        return [list(map(put, np.split(part, 20))) for part in (BOXES, labels)]
    return put(BOXES), put(labels), COUNTS if form == "host counts" else put(COUNTS)


@pytest.mark.parametrize(
    ("form", "settings", "expected"),
    [
        ("host counts", {}, {"launches": 3, "h2d": 1}),
        ("host counts", {"rule": "retinanet"}, {"launches": 3, "h2d": 1}),
        ("host counts", {"rule": "caffe"}, {"launches": 4, "h2d": 1}),
        ("device counts", {}, {"launches": 3}),
        ("float labels", {}, {"launches": 3}),
        ("lists", {}, {"launches": 3, "h2d": 2}),
        ("device counts", {"invalid": "raise"}, {"launches": 3, "memset": 1, "d2h": 1}),
        ("lists", {"invalid": "raise"}, {"launches": 3, "h2d": 2, "memset": 1, "d2h": 1}),
    ],
    ids=str,
)
def test_dense(form, settings, expected):
    assigner, given = fastprior.Assigner(PRIORS, **{"invalid": "skip", **settings}), batch(form)
    out = assigner(*given)
    assert driver_calls(lambda: assigner(*given, out=out)) == expected


def test_sparse_matches_once_and_reads_back_once():
    assigner, given = fastprior.Assigner(PRIORS), batch("host counts")
    expected = {"launches": 5, "h2d": 1, "memset": 1, "d2h": 1, "allocations": 5}
    assert driver_calls(lambda: assigner.sparse(*given)) == expected


def test_augmentation_reads_back_once_and_allocates_only_results():
    augment, given = fastprior.Augmenter(20), batch("host counts")
    expected = {"launches": 3, "h2d": 4, "d2h": 1, "allocations": 7}
    assert driver_calls(lambda: augment(*given, photo_sizes=20, seeds=[0, 1, 2])) == expected


def test_calls_with_out_are_one_launch():
    boxes, layer = put(BOXES), fastprior.PriorBox(3, image_size=9)
    for call in (
        lambda out: fastprior.box_iou(boxes, PRIORS, out=out),
        lambda out: fastprior.decode(PRIORS, boxes, out=out),
        lambda out: fastprior.decode_points(PRIORS, boxes, out=out),
        lambda out: layer.generate(4, device="cuda", out=out),
    ):
        out = call(None)
        assert driver_calls(lambda call=call, out=out: call(out)) == {"launches": 1}


def test_inference_reads_back_once_and_allocates_only_results():
    boxes, scores = put(BOXES), put(BOXES[:, 0].copy())
    expected = {"launches": 3, "memset": 2, "d2h": 1, "d2d": 1, "allocations": 1}
    assert driver_calls(lambda: fastprior.nms(boxes, scores, 0.5)) == expected
    expected = {"launches": 7, "h2d": 1, "d2h": 1, "allocations": 5}
    settings = {"background": 0, "softmax": True}
    assert driver_calls(lambda: fastprior.detect(PRIORS, boxes, boxes, **settings)) == expected


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("YOLO's", {"launches": 10}),
        ("DETR's", {"launches": 8}),
        ("SSD's", {"launches": 5, "memset": 1}),
        ("focal", {"launches": 4}),
        ("GIoU", {"launches": 3}),
    ],
)
def test_a_loss_and_its_gradient_neither_wait_nor_allocate(title, expected):
    job = next(make(*small) for name, make, _, small in JOBS if name.startswith(f"{title} loss"))
    inputs = list(map(put, job.inputs))
    out = job.ours(*inputs)
    assert driver_calls(lambda: job.ours(*inputs, out=out)) == expected


def test_other_metrics():
    boxes, scores = put(BOXES), put(BOXES[:, 0].copy())
    out = fastprior.box_iou(boxes, boxes)
    assert driver_calls(lambda: fastprior.box_iou(boxes, boxes, metric="giou", out=out)) == {
        "launches": 3
    }
    calls = [
        lambda: fastprior.nms(boxes, scores, 0.5, metric="ios"),
        lambda: fastprior.merge_boxes(boxes, scores, 0.5),
        lambda: fastprior.box_pairs(boxes),
    ]
    assert list(map(driver_calls, calls)) == [
        {"launches": 4, "memset": 2, "d2h": 1, "d2d": 1, "allocations": 1},
        {"launches": 6, "memset": 2, "d2h": 1, "d2d": 1, "allocations": 3},
        {"launches": 9, "h2d": 1, "d2h": 1, "allocations": 4},
    ]

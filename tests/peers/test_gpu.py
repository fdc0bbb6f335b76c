"""PyTorch's and CuPy's CUDA arrays: layouts, streams, waiting and graphs."""

import contextlib
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fastprior
from fastprior.losses import SetLoss, YoloLoss, class_loss, iou_loss
from tests.assign.cases import small_case

from ..support import driver_calls, reporting_late

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# A driver that counts its calls runs none of PyTorch's own kernels.
COUNTED = importlib.util.find_spec("standin_gpu") is not None
needs_hardware = pytest.mark.skipif(COUNTED, reason="needs PyTorch's own kernels")
BOXES = np.float32([[0.1, 0.1, 0.4, 0.5], [0.5, 0.2, 0.9, 0.9]])


@pytest.fixture
def assigner():
    return fastprior.Assigner(fastprior.preset("ssd300"), invalid="skip")


@needs_hardware
def test_a_dense_call_queues_on_the_current_stream_and_does_not_wait(assigner):
    source, stream = torch.tensor(BOXES, device="cuda"), torch.cuda.Stream()
    boxes = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        out = assigner(boxes, counts=[1, 1])
        stream.synchronize()
        torch.cuda._sleep(4_000_000_000)  # Seconds of work, behind which the real boxes arrive.
        boxes.copy_(source)
        assigner(boxes, counts=[1, 1], out=out)
        assert not stream.query()
    stream.synchronize()
    np.testing.assert_array_equal(out.matched.cpu(), assigner(BOXES, counts=[1, 1]).matched)


def test_cupy_on_a_stream_of_its_own(assigner):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        sparse = assigner.sparse(cupy.asarray(BOXES, order="F"))
        assert isinstance(sparse.prior, cupy.ndarray)
        np.testing.assert_array_equal(sparse.prior.get(), assigner.sparse(BOXES).prior)


def on_gpu(array):
    return torch.as_tensor(array).cuda()


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
def test_a_transposed_head_with_a_gradient_on_a_side_stream(kind):
    priors = fastprior.preset("mobilenet-ssd")
    head = torch.rand(2, 7, len(priors), generator=torch.manual_seed(0)).to(kind)

    def results(head):
        deltas, scores = head.transpose(1, 2)[..., :4], head.transpose(1, 2)[..., 4:]
        found = fastprior.detect(priors, deltas, scores, background=0, max_detections=9)
        expanded = fastprior.decode(priors, deltas[:1].expand(3, -1, -1))
        return [
            x.cpu() for x in (fastprior.decode(priors, deltas), expanded, *vars(found).values())
        ]

    with torch.cuda.stream(torch.cuda.Stream()):
        found = results(head.cuda().requires_grad_())
    assert all(map(torch.equal, found, results(head)))


def test_work_is_queued_on_the_current_stream_from_any_thread(assigner):
    def matched(shift):
        with torch.cuda.stream(torch.cuda.Stream()):
            boxes = on_gpu(0 * BOXES)
            boxes.copy_(torch.tensor(BOXES + shift), non_blocking=True)
            return assigner([boxes, boxes[:1]]).matched.cpu()

    shifts = np.float32([0, 0.02, 0.04, 0.06])
    with ThreadPoolExecutor(2) as pool:
        for shift, found in zip(shifts, pool.map(matched, shifts), strict=True):
            np.testing.assert_array_equal(
                found, assigner([BOXES + shift, BOXES[:1] + shift]).matched
            )


def test_a_host_tensor_among_device_tensors_is_named(assigner):
    for images in ([on_gpu(BOXES), torch.tensor(BOXES)], [torch.tensor(BOXES), on_gpu(BOXES)]):
        with pytest.raises(ValueError, match=r"boxes of image 1 is on .*, but boxes of image 0"):
            assigner(images)


def test_while_capturing_only_launches_are_allowed(assigner, monkeypatch):
    batch = on_gpu(BOXES), on_gpu([3, 4]), on_gpu([1, 1])
    out = assigner(*batch)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    for call, cause in [
        (lambda: assigner(*batch[:2], [1, 1], out=out), "copy from the host"),
        (lambda: assigner.sparse(*batch), "read from the device"),
        (lambda: fastprior.decode(fastprior.preset("ssd300"), out.deltas), "same call once before"),
    ]:
        with pytest.raises(ValueError, match=f"graph is being captured.*{cause}"):
            call()
    if COUNTED:
        assert driver_calls(lambda: assigner(*batch, out=out)) == {"launches": 3}


@needs_hardware
def test_a_graph_replays_with_new_boxes_and_counts(assigner):
    boxes, labels, counts = on_gpu(BOXES), on_gpu([3, 4]), on_gpu([1, 1])
    out, graph = assigner(boxes, labels, counts), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assigner(boxes, labels, counts, out=out)
    boxes.copy_(torch.tensor(BOXES / 2))
    counts.copy_(torch.tensor([0, 1]))
    graph.replay()
    np.testing.assert_array_equal(out.labels.cpu(), assigner(BOXES[:1] / 2, [3], [0, 1]).labels)


@pytest.mark.parametrize("name", ["task-aligned", "softmax"])
def test_a_heads_bfloat16_predictions_are_read_in_place(name):
    case = small_case(name, 1)
    heads = {k: torch.tensor(v).bfloat16().mT.contiguous() for k, v in case.inputs.items()}
    expected = case._replace(inputs={key: value.mT for key, value in heads.items()}).run()
    batch = ([torch.tensor(part).cuda() for part in parts] for parts in (case.boxes, case.labels))
    given = {key: value.cuda().requires_grad_().mT for key, value in heads.items()}
    found = case.assigner()(*batch, **given)
    assert (expected.matched >= 0).any()
    assert torch.equal(found.matched.cpu(), expected.matched)
    assert torch.equal(found.quality.cpu(), expected.quality)


def test_a_numba_array_of_the_default_stream_is_waited_for_on_a_side_stream():
    from numba import cuda

    tensor, late = on_gpu(BOXES), cuda.to_device(0 * BOXES)
    source = cuda.to_device(BOXES)
    cuda.synchronize()
    fastprior.box_convert(source, "xyxy", "xyxy", out=late)
    with torch.cuda.stream(torch.cuda.Stream()):
        found = fastprior.box_iou(tensor, late).cpu()
    np.testing.assert_array_equal(found, fastprior.box_iou(BOXES, BOXES))


@pytest.mark.skipif(not COUNTED, reason="it would fill a real card")
def test_new_priors_while_pytorch_holds_the_whole_card(assigner):
    boxes = on_gpu(800 * BOXES)
    held = [assigner.sparse(on_gpu(BOXES))]
    for size in (1 << 30, 1 << 25, 1 << 20):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            while True:
                held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    fresh = fastprior.Assigner(fastprior.preset("retinanet"), invalid="skip")
    with pytest.raises(torch.cuda.OutOfMemoryError, match="CUDA out of memory"):
        fresh.sparse(boxes)
    held.clear()
    assert len(fresh.sparse(boxes).prior) == len(fresh.sparse(800 * BOXES).prior)


def loss_calls(put):
    """For each loss a function and its predictions, with no kernel of PyTorch's own."""
    torch.manual_seed(0)
    corners, labels = torch.rand(3, 2, 2).cumsum(1).flatten(1) / 2, torch.tensor([2, 0, 1])
    boxes, pixels, names, counts = map(put, (corners, 32 * corners, labels, torch.tensor([2, 1])))
    yolo, sets = YoloLoss((8, 16), bins=4), SetLoss()
    return {
        "class": (lambda x: class_loss(x.mT, names, kind="focal"), [(5, 3)]),
        "iou": (lambda x: iou_loss(x, boxes), [(3, 4)]),
        "yolo": (
            lambda *x: yolo(*x, pixels, names, counts, image_size=32),
            [(2, 16, 20), (2, 3, 20)],
        ),
        "set": (lambda *x: sets(*x, boxes, names, [2, 1], divisor=3), [(2, 2, 9, 3), (2, 2, 9, 4)]),
    }


@pytest.mark.parametrize("kind", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["class", "iou", "yolo", "set"])
def test_a_loss_and_its_backward_pass_on_a_side_stream(name, kind):
    def prepared(put):
        call, shapes = loss_calls(put)[name]
        leaves = [put(torch.rand(shape).cumsum(-1).to(kind)).requires_grad_() for shape in shapes]
        upstream = put(torch.rand(call(*leaves).shape))

        def step():
            terms = call(*leaves)
            return terms.detach(), *torch.autograd.grad(terms, leaves, upstream)

        return step

    with torch.cuda.stream(torch.cuda.Stream()):
        step = prepared(on_gpu)
        found = [part.cpu() for part in step()]
        if COUNTED:
            assert set(driver_calls(step)) <= {"launches", "h2d", "memset"}
    torch.testing.assert_close(found, prepared(lambda x: x)(), rtol=0, atol=0)


def test_a_bad_label_gives_nan_and_anomaly_detection_names_it():
    given = on_gpu(torch.zeros(2, 3)), on_gpu([1, 3])
    with pytest.raises(ValueError, match=r"no class.*reports this late"), reporting_late():
        total = class_loss(*given).cpu()
    assert total.isnan()
    with (
        torch.autograd.set_detect_anomaly(True),
        pytest.raises(ValueError, match=r"labels\[1\] is 3"),
    ):
        class_loss(*given)


def test_a_captured_call_reports_to_the_log_and_keeps_no_scratch(assigner, monkeypatch):
    batch = on_gpu(BOXES), on_gpu([3, 4]), on_gpu([1, 1])
    out, pixels = assigner(*batch), on_gpu(300 * BOXES)
    torch.cuda.synchronize()
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        before = torch.cuda.memory_allocated()
        assigner(pixels, *batch[1:], out=out)
        assert torch.cuda.memory_allocated() == before
    with pytest.raises(ValueError, match="image 0 has no box inside"):
        fastprior.synchronize(pixels)


@needs_hardware
def test_a_replay_reports_bad_input(assigner):
    boxes, labels, counts = on_gpu(BOXES), on_gpu([3, 4]), on_gpu([1, 1])
    out, graph = assigner(boxes, labels, counts), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assigner(boxes, labels, counts, out=out)
    boxes[1] *= 300
    graph.replay()
    with pytest.raises(ValueError, match="image 1 has no box inside"):
        fastprior.synchronize(boxes)

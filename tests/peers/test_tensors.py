"""PyTorch tensors in and out, on the CPU and on every GPU there is."""

import pickle

import pytest
import torch

import fastprior

DEVICES = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
pytestmark = pytest.mark.parametrize("device", DEVICES)
BOXES = [[0, 0, 4, 4], [2, 2, 6, 7]]


@pytest.mark.parametrize(
    ("given", "result"),
    [
        (torch.float16, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float32),
        (torch.float64, torch.float64),
        (torch.uint8, torch.float64),
        (torch.int64, torch.float64),
    ],
)
def test_any_dtype_and_strides(device, given, result):
    boxes = torch.tensor(BOXES, dtype=given, device=device)
    expected = torch.tensor([[1, 1 / 8], [1 / 8, 1]], dtype=result, device=device)
    torch.testing.assert_close(fastprior.box_iou(boxes, boxes.T.contiguous().T), expected)


def test_every_function_returns_tensors_without_gradient(device):
    boxes = torch.tensor(BOXES, dtype=torch.float32, device=device, requires_grad=True)
    assigner = fastprior.Assigner(boxes, variances=1)
    sparse = pickle.loads(pickle.dumps(assigner.sparse([boxes, boxes[:0], boxes[1:]])))
    assert (sparse.counts.tolist(), sparse[2].prior.tolist()) == ([2, 0, 1], [1])
    results = [
        fastprior.box_iou(boxes, boxes),
        fastprior.box_area(boxes),
        fastprior.box_convert(boxes, "xyxy", "cxcywh"),
        fastprior.offsets_from_counts(torch.tensor([1, 2], device=device)),
        *vars(assigner(boxes, torch.tensor([3, 4], device=device), torch.tensor([1, 1]))).values(),
        *vars(sparse[0]).values(),
    ]
    assert {(type(r), str(r.device), r.requires_grad) for r in results} == {
        (torch.Tensor, device, False)
    }


def test_out(device):
    layer = fastprior.PriorBox(30, 60, 2, image_size=300)
    out = torch.empty(layer.output_shape(3), dtype=torch.float16, device=device)
    assert layer.generate(3, dtype=torch.float16, out=out) is out
    assert torch.equal(out.cpu(), torch.from_numpy(layer.generate(3)).half())
    boxes = torch.tensor(BOXES, dtype=torch.float32, device=device)
    for bad, message in [
        (boxes[:], "overlaps"),
        (torch.empty_like(boxes, dtype=torch.bfloat16), "bfloat16"),
        (torch.empty_like(boxes, requires_grad=True), "gradient"),
        (torch.empty(4, 2, device=device).T, "contiguous"),
        (torch.empty(2, 4, device="meta"), "out is on meta"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fastprior.box_convert(boxes, "xyxy", "xywh", out=bad)


def test_autograd_notices_that_a_buffer_was_overwritten(device):
    boxes = torch.tensor(BOXES, dtype=torch.float32, device=device)
    areas, weight = fastprior.box_area(boxes), torch.ones(2, device=device, requires_grad=True)
    loss = (areas * weight).sum()
    fastprior.box_area(boxes * 2, out=areas)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert fastprior.box_area(boxes, out=torch.empty(2, device=device)).tolist() == [16, 20]

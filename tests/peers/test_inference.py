"""Decoding and NMS, live against torchvision."""

import pytest
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

import fastprior
from examples import detect
from fixtures import peers
from fixtures.layouts import proposals


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("kind", ["clustered", "scattered"])
def test_nms(kind, threshold, dtype):
    boxes, scores = (torch.from_numpy(part).to(dtype) for part in proposals(3000, kind))
    classes = torch.arange(len(boxes)) % 3
    theirs = ops.batched_nms(boxes, scores, classes, threshold)
    assert torch.equal(fastprior.nms(boxes, scores, threshold, classes=classes), theirs)
    for inputs in ((boxes, scores), ((boxes / 16).round(), (scores * 9).round())):  # with ties
        assert torch.equal(fastprior.nms(*inputs, threshold), ops.nms(*inputs, threshold))


def test_decode():
    priors = fastprior.preset("ssd300-torchvision")
    deltas = torch.randn(len(priors), 4, generator=torch.Generator().manual_seed(0)) * 3
    theirs = BoxCoder((10, 10, 5, 5)).decode_single(deltas, torch.tensor(priors.boxes))
    torch.testing.assert_close(fastprior.decode(priors, deltas), theirs, atol=1e-3, rtol=0)


def test_detect_with_a_softmax_is_torchvisions():
    priors, seed = fastprior.preset("ssd300-torchvision"), torch.Generator().manual_seed(0)
    deltas, logits = (torch.randn(2, len(priors), width, generator=seed) for width in (4, 91))
    theirs = peers.torchvision_detect(priors, deltas, logits.softmax(-1))()
    found = fastprior.detect(priors, deltas, logits, background=0, softmax=True)
    for ours, image in zip(found, theirs, strict=True):
        assert torch.equal(ours.labels, image["labels"])
        torch.testing.assert_close(ours.scores, image["scores"], atol=0, rtol=1e-6)
        torch.testing.assert_close(ours.boxes, image["boxes"], atol=1e-3, rtol=0)


def test_detect_gives_the_models_own_detections(capsys):
    detect.main()
    assert capsys.readouterr().out.count("200 detections") == 2

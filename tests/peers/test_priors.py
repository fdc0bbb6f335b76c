"""Priors and box operators, live against torchvision."""

import numpy as np
import pytest
import torch
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList

import fastprior


def generate(generator, image_size, maps):
    return generator(ImageList(torch.empty(1, 3, *image_size), [image_size]), maps)[0].numpy()


@pytest.mark.parametrize(
    ("name", "model", "sizes"),
    [
        ("ssd300-torchvision", detection.ssd300_vgg16, [(300, 300)]),
        ("ssdlite320", detection.ssdlite320_mobilenet_v3_large, [(320, 320)]),
        ("retinanet", detection.retinanet_resnet50_fpn, [(800, 800), (800, 1344), (333, 517)]),
        ("faster-rcnn", detection.fasterrcnn_resnet50_fpn, [(800, 800), (800, 1344), (333, 517)]),
    ],
)
def test_presets_are_the_models_own(name, model, sizes):
    model = model(weights=None, weights_backbone=None).eval()
    generator = getattr(model, "rpn", model).anchor_generator
    backbone = model.backbone.to("meta")  # Only the shapes of its maps are needed.
    for size in sizes:
        shapes = [m.shape[-2:] for m in backbone(torch.empty(1, 3, *size, device="meta")).values()]
        theirs = generate(generator, size, [torch.empty(shape) for shape in shapes])
        np.testing.assert_array_equal(fastprior.preset(name, size).boxes, theirs, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_generators_at_any_size(seed):
    random = np.random.default_rng(seed)
    levels = random.integers(1, 4)
    size, features = (
        random.integers(40, 1500, 2).tolist(),
        random.integers(1, 40, (levels, 2)).tolist(),
    )
    ratios, sizes = (
        random.uniform(0.2, 5, (levels, 3)).tolist(),
        random.uniform(1, 600, (levels, 2)).tolist(),
    )
    maps, where = (
        [torch.empty(shape) for shape in features],
        {"image_size": size, "feature_sizes": features},
    )
    theirs = generate(AnchorGenerator(sizes, ratios), size, maps)
    np.testing.assert_array_equal(fastprior.anchor_grid(sizes, ratios, **where).boxes, theirs)
    options = {
        "min_ratio": random.uniform(0.05, 0.3),
        "steps": random.integers(4, 99, levels).tolist() if seed % 2 else None,
        "clip": seed % 3 == 0,
    }
    theirs = generate(DefaultBoxGenerator(ratios, **options), size, maps)
    np.testing.assert_array_equal(fastprior.default_boxes(ratios, **where, **options).boxes, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_box_operators(dtype):
    boxes = torch.rand(300, 4, dtype=dtype, generator=torch.Generator().manual_seed(0))
    boxes[:, 2:] += boxes[:, :2]
    assert torch.equal(fastprior.box_iou(boxes, boxes[:99]), ops.box_iou(boxes, boxes[:99]))
    assert torch.equal(fastprior.box_area(boxes), ops.box_area(boxes))
    for source in ("xyxy", "xywh", "cxcywh"):
        for target in ("xyxy", "xywh", "cxcywh"):
            ours = fastprior.box_convert(boxes, source, target)
            assert torch.equal(ours, ops.box_convert(boxes, source, target))

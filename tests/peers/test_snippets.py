"""A report's settings, pasted into the frameworks that they are for."""

import cv2
import numpy as np
import torch
from torchvision.models.detection.image_list import ImageList

from fastprior.priors.generators import centred_shapes
from fastprior.report.snippets import snippets

PRIORS = centred_shapes(
    [[[9.5, 12], [30, 7]], [[40, 40], [55.1, 80]]], [8, 32], image_size=(64, 96)
)
TEXTS = {snippet.title: snippet.text for snippet in snippets(PRIORS)}


def test_torchvision():
    made = {}
    exec(TEXTS["torchvision"], made)
    maps = [torch.zeros(1, 1, *level.cells) for level in PRIORS.levels]
    (anchors,) = made["generator"](ImageList(torch.zeros(1, 3, 64, 96), [(64, 96)]), maps)
    np.testing.assert_allclose(anchors, PRIORS.boxes, atol=1e-4)
    assert made["generator"].num_anchors_per_location() == [2, 2]


def test_opencv(tmp_path):
    maps = "".join(
        f'layer {{ name: "map{s}" type: "Pooling" bottom: "data" top: "map{s}" '
        f"pooling_param {{ kernel_size: {s} stride: {s} }} }}"
        for s in (8, 32)
    )
    head = 'input: "data" input_shape { dim: 1 dim: 1 dim: 64 dim: 96 }'
    (tmp_path / "net.prototxt").write_text(head + maps + TEXTS["Caffe prototxt for OpenCV"])
    net = cv2.dnn.readNetFromCaffe(str(tmp_path / "net.prototxt"))
    net.setInput(np.zeros((1, 1, 64, 96), "float32"))
    boxes = np.vstack([out[0, 0].reshape(-1, 4) for out in net.forward(["priors0", "priors1"])])
    np.testing.assert_allclose(boxes * [96, 64, 96, 64], PRIORS.boxes, atol=1e-4)

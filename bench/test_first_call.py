"""Whole processes that make one call, with the kernels on disk, as in the wheel, and without."""

import os
import subprocess
import sys
import tempfile

import pytest

START = """
import numpy as np
import fastprior
grid = fastprior.point_grid(32, (8, 16, 32, 64, 128))
boxes, scores = grid.boxes, np.full((len(grid), 3), 0.01, "float32")
rotated, outputs = np.c_[boxes, scores[:, 0]], dict(scores=scores, predicted=boxes)
"""
CALLS = {
    "Assigner": "Assigner(grid)(boxes)",
    "ATSSAssigner": "ATSSAssigner(grid)(boxes, None)",
    "FCOSAssigner": "FCOSAssigner(grid)(boxes, None)",
    "MaxIoUAssigner": "MaxIoUAssigner(grid)(boxes, None)",
    "HungarianAssigner": "HungarianAssigner()(boxes[:1], None, scores=-scores, predicted=boxes)",
    "SimOTAAssigner": "SimOTAAssigner(grid)(boxes, None, **outputs)",
    "TaskAlignedAssigner": "TaskAlignedAssigner(grid)(boxes, None, **outputs)",
    "box_iou": "box_iou(boxes, boxes)",
    "box_iou, rotated": "box_iou(rotated, rotated, angle='radians-cw')",
    "box_pairs": "box_pairs(boxes)",
    "nms": "nms(boxes, scores[:, 0], 0.5)",
    "nms, rotated": "nms(rotated, scores[:, 0], 0.5, angle='radians-cw')",
    "soft_nms": "soft_nms(boxes, scores[:, 0])",
    "detect": "detect(grid, 0 * boxes, scores, background=0)",
    "nms of a crowd": "nms(np.arange(30_000.0)[:, None] + [0, 0, 9, 9], np.ones(30_000), 0.9)",
    "Postprocessor": "Postprocessor('yolov8', 32)(np.zeros((1, 5, 21)))",
    "Postprocessor, with masks": (
        "Postprocessor('yolov8-seg', 32)([np.zeros((37, 21)), np.zeros((32, 8, 8))])"
    ),
}

WITH_TORCH = """
import torch
from fastprior.losses import *
logits = torch.full((1, 4, 4), -5.0, requires_grad=True)
box, labels = torch.tensor([[0.25, 0.25, 0.5, 0.5]]), [torch.tensor([1])]
"""
LOSSES = {
    "class_loss": "class_loss(logits, torch.tensor([[1, -1, -1, -2]]))",
    "SetLoss": "SetLoss()(logits, logits.sigmoid(), [box], labels)",
    "YoloLoss": "YoloLoss([8])(logits.repeat(1, 16, 1), logits, [16 * box], labels, image_size=16)",
}

JOBS = {
    "encode": "import sys, fastprior.cli; sys.argv[1:] = ['encode']; fastprior.cli.main()",
    **{name: f"{START}fastprior.{call}" for name, call in CALLS.items()},
    **{name: f"{WITH_TORCH}{call}.sum().backward()" for name, call in LOSSES.items()},
}


def run(script, is_cold=False):
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "NUMBA_CACHE_DIR": folder} if is_cold else None
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=folder, check=True)


@pytest.mark.parametrize("side", ["the imports alone", "fastprior", "fastprior, compiling"])
@pytest.mark.parametrize("job", JOBS)
def test_first_call(measure, size, job, side):
    is_cold = side.endswith("compiling")
    if side != "fastprior" and size(False, True):
        pytest.skip("one side shows that the script works")
    imports = "import numba, fastprior" + ", torch" * (job in LOSSES)
    script = imports if side == "the imports alone" else JOBS[job]
    measure(f"First call of {job}", side, lambda: run(script, is_cold), slow=is_cold)

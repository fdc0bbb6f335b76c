"""Whole processes on an empty cache, beside one that compiles a trivial parallel kernel."""

import os
import subprocess
import sys
import tempfile

import pytest

TRIVIAL = """
import numba, numpy as np

@numba.njit(parallel=True)
def count(out):
    for i in numba.prange(len(out)):
        out[i] = i

count(np.empty(10))
"""

START = """
import numpy as np
from fastprior import *
grid = point_grid(32, (8, 16, 32, 64, 128))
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
    "encode": "from fastprior.cli import app; app(['encode'])",
    **{name: START + call for name, call in CALLS.items()},
    "PyTorch's import alone": "import torch",
    **{
        f"{name}, with that": f"{WITH_TORCH}{call}.sum().backward()"
        for name, call in LOSSES.items()
    },
}


def run_cold(script):
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=cache, check=True)


@pytest.mark.parametrize("side", ["a trivial kernel", "fastprior"])
@pytest.mark.parametrize("job", JOBS)
def test_first_call(measure, size, job, side):
    script = JOBS[job] if side == "fastprior" else size(TRIVIAL, "")
    # To see only that a script works, it runs here, with the kernels that are in the cache.
    run = size(run_cold, lambda code: exec(code.replace("app(['encode'])", ""), {}))
    measure(f"First call of {job}", side, lambda: run(script), slow=True)

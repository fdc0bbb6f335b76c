"""Whole processes on an empty cache, in runs of a script that compiles one trivial parallel kernel.

python -m bench.first_call [ROUNDS] [JOB ...]     # by default 3, and every job
"""

import os
import subprocess
import sys
import tempfile
import time

TRIVIAL = """
import numba, numpy as np

@numba.njit(parallel=True)
def count(out):
    for i in numba.prange(len(out)):
        out[i] = i

count(np.empty(10))
"""

_START = """
import numpy as np
from fastprior import *
grid = point_grid(32, (8, 16))
boxes, scores = grid.boxes, np.full((20, 3), 0.01, "float32")
rotated, outputs = np.c_[boxes, scores[:, 0]], dict(scores=scores, predicted=boxes)
"""
_LOSS = """
import torch
from fastprior.losses import *
logits = torch.full((1, 20, 4), -5.0, requires_grad=True)
given, labels = torch.tensor([[0.25, 0.25, 0.5, 0.5]]), torch.tensor([1])
"""
JOBS = {
    "encode": "from fastprior.cli import app; app(['encode'])",
    "Assigner": "Assigner(grid)(boxes)",
    "ATSSAssigner": "ATSSAssigner(grid)(boxes, None)",
    "FCOSAssigner": "FCOSAssigner(point_grid(32, (8, 16, 32, 64, 128)))(boxes, None)",
    "MaxIoUAssigner": "MaxIoUAssigner(grid)(boxes, None)",
    "HungarianAssigner": "HungarianAssigner()(boxes / 99, None, scores=-scores, predicted=boxes / 99)",
    "SimOTAAssigner": "SimOTAAssigner(grid)(boxes, None, **outputs)",
    "TaskAlignedAssigner": "TaskAlignedAssigner(grid)(boxes, None, **outputs)",
    "box_iou": "box_iou(boxes, boxes)",
    "rotated box_iou": "box_iou(rotated, rotated, angle='radians-cw')",
    "box_pairs": "box_pairs(boxes)",
    "nms": "nms(boxes, scores[:, 0], 0.5)",
    "rotated nms": "nms(rotated, scores[:, 0], 0.5, angle='radians-cw')",
    "soft_nms": "soft_nms(boxes, scores[:, 0])",
    "detect": "detect(grid, 0 * boxes, scores, background=0)",
    "Postprocessor": "Postprocessor('yolov8', 32)(np.zeros((1, 5, 21)))",
    "Postprocessor with masks": "Postprocessor('yolov8-seg', 32)([np.zeros((1, 37, 21)), np.zeros((1, 32, 8, 8))])",
}
# Their times leave out the import of PyTorch.
LOSSES = {}


def seconds(script):
    with tempfile.TemporaryDirectory() as cache:
        environment, start = {**os.environ, "NUMBA_CACHE_DIR": cache}, time.perf_counter()
        command = [sys.executable, "-c", script]
        subprocess.run(command, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def job_seconds(job):
    if job in LOSSES:
        return seconds(_LOSS + LOSSES[job]) - seconds("import torch")
    return seconds(JOBS[job] if job == "encode" else _START + JOBS[job])

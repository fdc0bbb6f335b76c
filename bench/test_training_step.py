"""Time and peak memory of a training step, and of its loss alone, without and with an adapter.

Each figure comes from a process of its own, so ours includes what Numba itself occupies. The
memory of a loss is what it adds to the process. That needs Linux and glibc.
"""

import ctypes
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import fastprior
from fixtures import models, scenes
from fixtures.coco_like import coco_like
from fixtures.losses import Operations, loss_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

# The model, its images, and the boxes of the first image if that is crowded.
STEPS = [
    ("yolo11n", 4, 0),
    ("yolo11n", 4, 1000),
    ("yolo26n", 4, 0),
    ("rt_detr", 2, 0),
    ("rtmdet", 2, 0),
    ("retinanet", 2, 0),
    ("retinanet", 2, 1000),
]
LOSSES = [
    ("yolo11n", 16, 0),
    ("yolo11n", 16, 1000),
    ("yolo26n", 16, 0),
    ("rt_detr", 8, 0),
    ("detr", 8, 0),
    ("retinanet", 2, 0),
    ("fcos", 2, 0),
]
JOBS = [("step", *job) for job in STEPS] + [("loss", *job) for job in LOSSES]


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def median_seconds(call):
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def step(name, batch, is_ours):
    trainee = models.build(name)
    if is_ours:
        trainee.install()
    trainee.step(*batch)
    return {"seconds": median_seconds(lambda: trainee.step(*batch)), "megabytes": peak_megabytes()}


def loss(name, batch, is_ours):
    job = loss_job(name, *batch)
    if is_ours:
        job.trainee.install()
    job.total_step()
    with Operations() as operations:
        job.total_step()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before, seconds = peak_megabytes(), median_seconds(job.total_step)
    added = peak_megabytes() - before
    return {"seconds": seconds, "megabytes": added, "operations": len(operations.names)}


def figures(kind, name, images, crowd, side, is_ours, path):
    annotations = fastprior.read_annotations(path) if path else coco_like(images)
    boxes, labels = scenes.letterboxed(annotations, (side, side), images=images)
    if crowd:
        boxes[:1], labels[:1] = scenes.crowd(crowd, np.array([side, side]))
    return {"step": step, "loss": loss}[kind](name, (boxes, labels, (side, side)), is_ours)


@pytest.mark.parametrize("who", ["fastprior", "stock"])
@pytest.mark.parametrize(("kind", "name", "images", "crowd"), JOBS)
def test_training(request, measure, size, kind, name, images, crowd, who):
    if size(False, (name, crowd, who) != ("yolo11n", 1000, "fastprior")):
        pytest.skip("one model shows that it works")
    job = kind, name, images, size(crowd, 5), size(640, 64), who == "fastprior"
    job += (request.config.option.annotations,)
    command = [sys.executable, "-m", __name__, json.dumps(job)]

    def in_a_process():
        return json.loads(subprocess.check_output(command).splitlines()[-1])

    title = f"Whole {kind} of {name} x {images}" + f", {crowd:,} boxes in one image" * (crowd > 0)
    measure(title, who, size(in_a_process, lambda: figures(*job)), reports=True)


if __name__ == "__main__":
    print(json.dumps(figures(*json.loads(sys.argv[1]))))

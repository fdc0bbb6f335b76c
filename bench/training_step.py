"""Time and peak memory of a whole training step, without and with an adapter.

python -m bench.training_step [--annotations FILE] [--crowd N] [--loss] [--device cuda] [MODEL ...]

Each figure comes from a process of its own, so ours includes what Numba itself occupies. With
--loss it is the loss alone, and its memory is what it adds to the process. That needs glibc.
"""

import argparse
import ctypes
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import fastprior
from fastprior.io.synthetic import synthetic_annotations
from fixtures import models, scenes
from fixtures.losses import loss_job


def measure(name, batch, installed, repeats, device):
    """The median seconds, and the peak megabytes of the process or of PyTorch on the GPU."""
    trainee, seconds = models.build(name, device), []
    if installed:
        trainee.install()
    for _ in range(repeats + 1):
        start = time.perf_counter()
        trainee.step(*batch)[0].item()  # It waits for a GPU.
        seconds.append(time.perf_counter() - start)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1e3
    peak = on_host if device == "cpu" else torch.cuda.max_memory_allocated()
    return statistics.median(seconds[1:]), peak / 1e6


def measure_loss(name, batch, installed, repeats, device):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3

    job, seconds = loss_job(name, *batch), []
    if installed:
        job.trainee.install()
    job.total_step()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    before = peak()
    for _ in range(repeats):
        start = time.perf_counter()
        job.total_step()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), peak() - before


def batch_of(annotations, side, images, crowd):
    boxes, labels = scenes.letterboxed(annotations, (side, side), images=images)
    if crowd:
        boxes[:1], labels[:1] = scenes.crowd(crowd, np.array([side, side]))
    return boxes, labels, (side, side)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(models.NAMES))
    parser.add_argument("--annotations", help="a COCO file to use instead of synthetic boxes")
    parser.add_argument("--crowd", type=int, default=0, help="boxes in the first image")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--loss", action="store_true", help="without the network; on the CPU")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    for option, default in {"--side": 640, "--images": 4, "--repeats": 3}.items():
        parser.add_argument(option, type=int, default=default)
    given = parser.parse_args()
    if given.loss and given.device != "cpu":
        parser.error("--loss measures on the CPU; fastprior.gpu_check times the losses on a GPU")
    if not given.one:  # In a child of multiprocessing, fastprior would keep to one thread.
        for name in given.names or ["yolov8n", "rt_detr", "rtmdet", "retinanet"]:
            for how in ("without", "with"):
                command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--one", name, how]
                subprocess.run(command, check=True)
        return
    path, (name, how) = given.annotations, given.one
    annotations = fastprior.read_annotations(path) if path else synthetic_annotations(given.images)
    batch = batch_of(annotations, given.side, given.images, given.crowd)
    job = name, batch, how == "with", given.repeats, given.device
    seconds, size = (measure_loss if given.loss else measure)(*job)
    print(f"{name:<16}{how:<8}{seconds:8.3f} s{size:8.0f} MB")


if __name__ == "__main__":
    main()

"""The main jobs as programs meet them: with time between calls, and beside busy processes."""

import contextlib
import functools
import subprocess
import sys

import numba
import pytest

import fastprior
from fixtures import scenes
from fixtures.heads import synthetic_outputs
from fixtures.layouts import proposals

from .jobs import coco_job

# The seconds between calls, the busy processes, and the threads if they are not the usual ones.
SIDES = {
    "tight loop": (0, 0, None),
    "5 ms apart": (0.005, 0, None),
    "and one busy process": (0.005, 1, None),
    "and two": (0.005, 2, None),
    "and two, on one thread": (0.005, 2, 1),
}


@contextlib.contextmanager
def busy_processes(count):
    script = "print(flush=True)\nwhile True: pass"
    spinners = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE)
        for _ in range(count)
    ]
    try:
        for spinner in spinners:
            spinner.stdout.readline()
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.communicate()


def dense_targets(annotations):
    job = coco_job(annotations, "ssd300", 64)
    assigner = fastprior.Assigner(job.priors)
    return functools.partial(assigner, *job.batch, out=assigner(*job.batch))


def task_aligned(annotations):
    images = scenes.letterboxed(annotations, (640, 640), images=16)
    case = scenes.case("task-aligned", *images, (640, 640))
    return functools.partial(case.assigner(), case.boxes, case.labels, **case.inputs)


def nms(_):
    return functools.partial(fastprior.nms, *proposals(5000, "clustered"), 0.5)


def yolov8(_):
    post = fastprior.Postprocessor("yolov8")
    return functools.partial(post, synthetic_outputs(post), (480, 640))


JOBS = {
    "Dense targets, SSD300 x 64": dense_targets,
    "Task-aligned x 16": task_aligned,
    "NMS, 5,000 clustered": nms,
    "Postprocessor, yolov8": yolov8,
}


@pytest.fixture(scope="module", params=JOBS)
def job(request, annotations):
    return request.param, JOBS[request.param](annotations)


@pytest.mark.parametrize("side", SIDES)
def test_under_load(measure, threads, job, side):
    pause, busy, own_threads = SIDES[side]
    numba.set_num_threads(own_threads or threads)
    try:
        with busy_processes(busy):
            measure(f"Under load: {job[0]}", side, job[1], pause=pause)
    finally:
        numba.set_num_threads(threads)

"""Dense SSD300 x 64 as a training loop meets it: 5 ms between calls, and beside busy processes.

python -m bench.contention [CALLS]
"""

import contextlib
import subprocess
import sys
import time

import numba
import numpy as np

import fastprior
from fastprior.io.annotations import stretched
from fixtures.coco_like import coco_like


@contextlib.contextmanager
def busy_processes(count):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def measure(calls, pause=0.005, loads=(0, 1, 2)):
    """For each load, the mean seconds on one thread and on all. The two take turns."""
    priors = fastprior.preset("ssd300")
    data, assigner = stretched(coco_like(64), priors), fastprior.Assigner(priors)
    batch = data.boxes, data.labels, data.counts
    out, means = assigner(*batch), {}
    for load in loads:
        seconds = np.zeros((calls, 2))
        with busy_processes(load):
            for call in range(calls):
                for side, threads in enumerate((1, numba.config.NUMBA_NUM_THREADS)):
                    numba.set_num_threads(threads)
                    time.sleep(pause)
                    start = time.perf_counter()
                    assigner(*batch, out=out)
                    seconds[call, side] = time.perf_counter() - start
        means[load] = tuple(seconds.mean(axis=0))
    return means


if __name__ == "__main__":
    for load, (one, every) in measure(int([*sys.argv, 400][1])).items():
        print(
            f"{load} busy: one thread {one * 1e3:.2f} ms, all {every * 1e3:.2f} ms, "
            f"{every / one:.2f}x"
        )

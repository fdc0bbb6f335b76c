"""How assignment time grows with priors, boxes, images and threads.

python -m bench.scaling [CHART.png]
"""

import sys
import timeit

import numba
import numpy as np

import fastprior
from fixtures.coco_like import coco_like

from .jobs import coco_job, crowded_job

FACTORS = (0.25, 0.5, 1, 2, 4, 10)


def milliseconds(job, repeats):
    assigner, batch = fastprior.Assigner(job.priors), job.batch
    out = assigner(*batch)
    calls = lambda: assigner(*batch, out=out), lambda: assigner.sparse(*batch)
    return [np.median(timeit.repeat(call, number=1, repeat=repeats)) * 1e3 for call in calls]


def measure(side=800, repeats=51):
    """For each thing that grows: its values, and the dense and sparse times."""
    data, curves = coco_like(160), {}
    jobs = [coco_job(data, "retinanet", 16, round(side * factor**0.5)) for factor in FACTORS]
    curves["priors (16 images)"] = {len(job.priors): milliseconds(job, repeats) for job in jobs}
    jobs = [crowded_job(4, int(500 * factor), side) for factor in FACTORS]
    curves["boxes in each of 4 images"] = {
        job.counts[0]: milliseconds(job, repeats) for job in jobs
    }
    jobs = [coco_job(data, "retinanet", int(16 * factor), side) for factor in FACTORS]
    curves["images"] = {len(job.counts): milliseconds(job, repeats) for job in jobs}
    curves["threads (16 images)"], before = {}, numba.get_num_threads()
    for threads in range(1, numba.config.NUMBA_NUM_THREADS + 1):
        numba.set_num_threads(threads)
        curves["threads (16 images)"][threads] = milliseconds(jobs[FACTORS.index(1)], repeats)
    numba.set_num_threads(before)
    return curves


def draw(curves, path):
    from matplotlib.figure import Figure

    figure = Figure((11, 3.1), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (name, points) in zip(panels, curves.items(), strict=True):
        axes.loglog(list(points), list(points.values()), "o-", label=["dense, out=", "sparse"])
        axes.set_xticks(list(points), [f"{n / 1000:.0f}k" if n > 9999 else str(n) for n in points])
        axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
        axes.tick_params(axis="x", labelsize=8)
        axes.set_xlabel(name)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("milliseconds")
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[-1].legend()
    figure.suptitle("Assignment against RetinaNet's priors")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    measured = measure()
    for name, points in measured.items():
        print(
            name,
            *(f"{n:,}: {dense:.2f} / {sparse:.2f} ms" for n, (dense, sparse) in points.items()),
            sep="\n  ",
        )
    if sys.argv[1:]:
        draw(measured, sys.argv[1])

import pytest

from fastprior.jobs.warmup_pool import JOB_NAMES

from ..processes import run, run_script


def test_after_warmup_nothing_compiles(tmp_path):
    """Two processes fill the cache for a machine with any number of cores."""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    warmup = ["warmup", "priors", "assignment", "boxes", "--dtype", "float32"]
    cold = run("-m", "fastprior", *warmup, NUMBA_NUM_THREADS="2", **cache)
    assert (cold.stderr.count("Compiling kernels"), cold.returncode) == (1, 0)
    assert not list(tmp_path.rglob("_nms*"))
    for command in (["encode"], ["coverage"], warmup):
        warm = run("-m", "fastprior", *command, NUMBA_NUM_THREADS="1", **cache)
        assert ("Compiling" in warm.stderr, warm.returncode) == (False, 0)
    script = """
        import sys, numpy as np, fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            for name, rule in [("ssd300", "caffe"), ("retinanet", "dali")]:
                priors = fastprior.preset(name)
                boxes, assigner = priors.boxes[:200], fastprior.Assigner(priors, rule=rule)
                for call in (assigner, assigner.sparse):
                    call(boxes)
                    call(boxes.tolist(), np.ones(200, "int32"), [100, 100])
                    call([boxes.copy(), []], [np.ones(200), []])
                fastprior.box_iou(boxes.copy(), priors.boxes)
        print(len(compiled.buffer), "numba.np.linalg" in sys.modules)
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="3", **cache) == "0 False"


def test_by_default_every_job_is_warmed(tmp_path):
    """In the usual cache, which other tests fill anyway."""
    assert run("-m", "fastprior", "warmup", "--dtype", "float32").returncode == 0
    script = """
        import numpy as np, fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            priors, zeros = fastprior.point_grid(640, [8]), np.zeros((8, 6400, 4), "float16")
            assigner = fastprior.SoftLabelAssigner(priors, coding="deltas")
            assigner([priors.boxes[:9]] * 8, None, scores=zeros, predicted=zeros)
            fastprior.nms(priors.boxes, priors.boxes[:, 0], 0.5)
            fastprior.Postprocessor("yolov8")(np.zeros((1, 84, 8400), "float32"))
        print(len(compiled.buffer))
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "0"


@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("asigners", 1)])
def test_the_jobs_are_listed(argument, status):
    done = run("-m", "fastprior", "warmup", argument)
    assert done.returncode == status
    assert all(job in done.stdout + done.stderr for job in (*JOB_NAMES, argument))

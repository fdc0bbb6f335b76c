from ..processes import run, run_script


def test_after_warmup_nothing_compiles(tmp_path):
    """One core is enough to fill the cache for a machine with more."""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold = run("-m", "fastprior", "warmup", "--dtype", "float32", NUMBA_NUM_THREADS="1", **cache)
    assert (cold.stderr.count("Compiling kernels"), cold.returncode) == (1, 0)
    for command in (["encode"], ["warmup", "--dtype", "float32"]):
        warm = run("-m", "fastprior", *command, **cache)
        assert ("Compiling" in warm.stderr, warm.returncode) == (False, 0)
    script = """
        import sys, numpy as np, fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            for name in ("ssd300", "retinanet"):
                priors = fastprior.preset(name)
                boxes, assigner = priors.boxes[:200], fastprior.Assigner(priors, rule="caffe")
                for call in (assigner, assigner.sparse):
                    call(boxes)
                    call(boxes.tolist(), np.ones(200, "int32"), [100, 100])
                    call([boxes.copy(), []], [np.ones(200), []])
                fastprior.box_iou(boxes.copy(), priors.boxes)
        print(len(compiled.buffer), "numba.np.linalg" in sys.modules)
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2", **cache) == "0 False"


def test_the_other_assigners_are_warmed_on_request(tmp_path):
    """In the usual cache, which other tests fill anyway."""
    script = """
        import numpy as np, fastprior
        from numba.core import event
        from fastprior.cli import app
        from fastprior.jobs import warmup
        warmup.JOBS.clear()
        app(["warmup", "--assigners"], standalone_mode=False)
        priors, zeros = fastprior.point_grid(640, [8]), np.zeros((8, 6400, 4), "float16")
        with event.install_recorder("numba:compile") as compiled:
            assigner = fastprior.SoftLabelAssigner(priors, coding="deltas")
            assigner([priors.boxes[:9]] * 8, None, scores=zeros, predicted=zeros)
        print(len(compiled.buffer))
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2").split()[-1] == "0"

import numpy as np
import pytest

import fastprior
from fastprior._inputs.devices import named_backend
from fastprior.cpu.runtime.launch import Kernel
from fastprior.cpu.runtime.signatures import signature_of
from fastprior.cpu.runtime.tiers import TIERS
from fastprior.jobs.cuda_samples import launch_all
from fastprior.jobs.warmup import JOBS, variants

from ..processes import run, run_script


def test_after_warmup_nothing_compiles(tmp_path):
    """Two processes fill the cache for a machine with any number of cores."""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    warmup = ["warmup", "boxes", "--dtype", "float32"]
    cold = run("-m", "fastprior", *warmup, NUMBA_NUM_THREADS="2", **cache)
    assert f"compiled  {len(variants(('boxes',), ('float32',)))}," in cold.stdout
    assert not list(tmp_path.rglob("*nms*"))
    assert "compiled  0," in run("-m", "fastprior", *warmup, **cache).stdout
    script = """
        import sys, numpy as np, fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            boxes = np.ones((900, 4), "float32")
            fastprior.box_iou(boxes, fastprior.box_convert(boxes, "xywh", "xyxy"))
            fastprior.box_area(boxes[::2].astype("float16"))
        print(len(compiled.buffer), "numba.np.linalg" in sys.modules)
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="3", **cache) == "0 False"


def test_a_warmup_that_keeps_nothing_fails(tmp_path):
    (file := tmp_path / "file").touch()
    done = run("-m", "fastprior", "warmup", "boxes", NUMBA_CACHE_DIR=str(file))
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith(f"error: fastprior cannot write its compiled kernels to {file}")


def crowded_calls(job, dtype):
    """The samples are tiny, and the CPU has other kernels for many boxes."""
    random = np.random.default_rng(0)
    corners, scores = random.random((6000, 2), dtype) * 640, random.random(6000, dtype)
    boxes = np.c_[corners, corners + 10]
    rotated = np.c_[corners, np.full_like(corners, 10), scores]
    if job == "inference":
        for classes in (None, np.arange(6000) % 3):
            fastprior.nms(boxes, scores, 0.5, classes=classes)
            fastprior.nms(boxes, scores, 0.5, classes=classes, metric="diou")
            fastprior.nms(rotated, scores, 0.5, classes=classes, angle="degrees-cw")
    elif job == "boxes":
        fastprior.box_iou(boxes, boxes, aligned=True)
        fastprior.box_convert(rotated, "cxcywhr", "xyxy", angle="degrees-cw")
    elif job == "overlaps":
        fastprior.box_pairs(rotated, angle="degrees-cw")
        fastprior.merge_boxes(boxes, scores, 0.5)
    elif job == "postprocessing":
        fastprior.soft_nms(boxes, scores)
        outputs = np.resize(np.c_[rotated, scores], (8400, 6)).T[None]
        fastprior.Postprocessor("yolov8", classes=2)(outputs)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_lists_the_kernels_of_its_calls(job, dtype, monkeypatch):
    used, entry = set(), Kernel.entry

    def recorded_entry(kernel, args, types=None):
        used.add((kernel, signature_of(args)))
        return entry(kernel, args, types)

    monkeypatch.setattr(Kernel, "entry", recorded_entry)
    launch_all(job, named_backend("cpu"), dtype)
    crowded_calls(job, dtype)
    assert used
    assert not [kernel.function for kernel, _ in used - set(variants((job,), (dtype,)))]


def test_every_kernel_belongs_to_a_job(tmp_path):
    script = """
        import importlib, pkgutil, fastprior.cpu
        from fastprior.cpu.runtime.launch import KERNELS
        from fastprior.jobs.warmup import variants
        for module in pkgutil.walk_packages(fastprior.cpu.__path__, "fastprior.cpu."):
            importlib.import_module(module.name)
        warmed = {variant.kernel for variant in variants()}
        print([kernel.function for kernel in KERNELS if kernel not in warmed])
    """
    assert run_script(tmp_path, script) == "[]"


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [(["--help"], 0, JOBS), (["asigners"], 1, JOBS), (["--tiers", "v9"], 1, TIERS)],
)
def test_the_choices_are_listed(arguments, status, named):
    done = run("-m", "fastprior", "warmup", *arguments, COLUMNS="200")
    assert done.returncode == status
    assert all(name in done.stdout + done.stderr for name in (*named, arguments[-1]))

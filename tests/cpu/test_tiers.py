"""Caches that travel: between processors, in a wheel, and from one version to the next."""

import logging
import shutil
import textwrap

import pytest

from fastprior._util import kernel_cache
from fastprior._version import __version__
from fastprior.cpu.runtime.tiers import environment_for, runnable_tiers

from ..processes import run, run_script
from .test_compile import AREA

V4, V3, V2 = ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
on_x86 = pytest.mark.skipif(V3 not in runnable_tiers(), reason="needs a processor with AVX2")

# The first argument names a feature that the processor is to lack.
MASKED = """
        import sys, llvmlite.binding as llvm
        features = llvm.get_host_cpu_features()
        features[sys.argv[1]] = False
        llvm.get_host_cpu_features = lambda: features
        read = []
        sys.addaudithook(lambda event, args: event == "open" and read.append(str(args[0])))
"""
TIERS_READ = """
        print(*[path.rpartition(".")[2] for path in read if ".x86-64-v" in path])
"""


@on_x86
def test_the_best_tier_that_the_processor_runs_is_loaded_and_no_better_one(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    run_script(tmp_path, AREA, **cache, **environment_for(V3))
    (file,) = tmp_path.rglob(f"put_area-*.{V3}")
    file.with_suffix(f".{V4}").write_bytes(b"not for this processor")

    def lacking(feature):
        printed = run_script(tmp_path, MASKED + AREA + TIERS_READ, feature, **cache).splitlines()
        return printed[0], set(printed[1].split())

    assert lacking("avx512vl") == ("[0.0, 6.0] False", {V3})
    assert lacking("fma") == ("[0.0, 6.0] True", {V2})


@on_x86
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"NUMBA_CPU_FEATURES": "-avx512f"}, [V3, V2]),
        ({"NUMBA_ENABLE_AVX": "0"}, [V2]),
        (environment_for(V2), [V2]),
        ({"NUMBA_CPU_NAME": "generic"}, []),
    ],
)
def test_numbas_settings_mask_features_too(settings, expected):
    script = "from fastprior.cpu.runtime.tiers import *; print(*runnable_tiers())"
    assert run("-c", script, **settings).stdout.split() == expected


@on_x86
def test_every_tier_gives_the_same_bits(tmp_path):
    """Divisions, logarithms, exponentials and arctangents, on vectors of three widths."""
    script = """
        import hashlib, numpy as np, fastprior
        corners = np.random.default_rng(0).random((300, 2, 2), "float32")
        boxes = np.sort(corners, axis=1).reshape(-1, 4)
        results = (
            fastprior.Assigner(fastprior.preset("ssd300"))(boxes[:30]).deltas,
            fastprior.box_iou(boxes, boxes, metric="ciou"),
            fastprior.soft_nms(boxes, corners[:, 0, 0])[1],
        )
        print([hashlib.sha256(result).hexdigest() for result in results])
    """
    printed = {run_script(tmp_path, script, **environment_for(tier)) for tier in runnable_tiers()}
    assert len(printed) == 1


def test_shipped_kernels_need_no_cache_and_damaged_ones_compile_again(tmp_path, package):
    cache = tmp_path / "cache"
    run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(cache))
    shipped = package / kernel_cache.SHIPPED.name
    shutil.move(cache / "fastprior" / __version__, shipped)
    shutil.rmtree(cache)
    assert run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(cache)) == "[0.0, 6.0] False"
    assert not cache.exists()
    info = run("-m", "fastprior", "info", cwd=tmp_path, NUMBA_CACHE_DIR=str(cache)).stdout
    assert "1 shipped" in info
    assert "to compile" in info

    (file,) = shipped.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(cache)) == "[0.0, 6.0] True"
    assert run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(cache)) == "[0.0, 6.0] False"


def test_the_cache_drops_what_older_versions_left_and_nothing_else(tmp_path, monkeypatch):
    dropped, kept = ["0.2.9/kernel", "_nms-0123.cpu"], ["10.0.0/kernel", "notes/kernel", "a.txt"]
    for name in dropped + kept:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(kernel_cache, "_folders", lambda: [tmp_path / __version__])
    kernel_cache.write("kernel", b"code")
    left = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()}
    assert left == {*kept, f"{__version__}/kernel"}


def test_compiling_is_announced_once_and_loading_not_at_all(tmp_path):
    script = f"import logging; logging.basicConfig(level={logging.INFO})" + textwrap.dedent(AREA)
    script += "fastprior.offsets_from_counts([1])"
    for times in (1, 0):
        done = run("-c", script, NUMBA_CACHE_DIR=str(tmp_path))
        assert (done.stderr.count("`fastprior warmup`"), done.returncode) == (times, 0)


def test_the_import_alone_loads_no_kernel_reader_or_report():
    script = "import sys, fastprior; print(*[m for m in sys.modules if 'fastprior.' in m])"
    assert set(run("-c", script).stdout.split()) == {
        "fastprior._util",
        "fastprior._util.process",
        "fastprior._version",
    }

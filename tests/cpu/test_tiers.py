"""Caches that travel: between processors, in a wheel, and from one version to the next."""

import logging
import shutil
import textwrap

import numba
import pytest

from fastprior._util import kernel_cache
from fastprior._version import __version__
from fastprior.cpu.runtime.compile import variant_name
from fastprior.cpu.runtime.tiers import environment_for, runnable_tiers

from ..processes import ROOT, run, run_script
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
    ours = "_nms-" + "0a" * 12
    targets = ["cuda", V3, "arm64", "skylake-avx512-0123abcd", f"{V4}.{'f' * 16}.draft"]
    dropped = [f"{ours}.cpu", f"{ours}.cuda", f"0.2.8/{ours}.cuda"]
    dropped += [f"0.2.9/{ours}.{target}" for target in targets]
    kept = ["Dockerfile.cpu", "Dockerfile.cuda", f"{ours}.cpu.bak", f"{ours}.txt", "0.2.8/notes"]
    kept += [f"{folder}/{ours}.cuda" for folder in ("10.0.0", "0.1-notes", "0.2.8/mine", "linked")]
    for name in dropped + kept:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "0.1.0").symlink_to(tmp_path / "linked")
    monkeypatch.setattr(kernel_cache, "_folders", lambda: [tmp_path / __version__])
    kernel_cache.write("kernel", b"code")
    (tmp_path / "0.1.0").unlink()
    assert not (tmp_path / "0.2.9").exists()
    left = {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()}
    assert left == {*kept, f"{__version__}/kernel"}


def test_a_file_under_anothers_name_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_folders", lambda: [tmp_path / __version__])
    kernel_cache.write(f"kernel.{V4}", b"code")
    shutil.copy(file := tmp_path / __version__ / f"kernel.{V4}", file.with_suffix(f".{V3}"))
    assert [kernel_cache.read(f"kernel.{tier}") for tier in (V4, V3)] == [b"code", None]


@pytest.mark.parametrize(
    "name", ["OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "BOUNDSCHECK"]
)
def test_a_setting_that_changes_the_code_changes_its_name(name, monkeypatch):
    usual = variant_name(kernel_cache.read, ())
    monkeypatch.setattr(numba.config, name, int(not getattr(numba.config, name)))
    assert variant_name(kernel_cache.read, ()) != usual


def test_no_wheel_is_built_with_such_a_setting():
    done = run(ROOT / "tools/build_wheel.py", "no-tier", NUMBA_DEBUGINFO="1")
    assert (done.returncode, done.stderr.split(":")[0]) == (1, "unset NUMBA_DEBUGINFO")


def test_a_system_on_which_llvm_cannot_tell_the_features(tmp_path):
    script = """
        import llvmlite.binding as llvm
        def unknown():
            raise RuntimeError("failed to get host cpu features.")
        llvm.get_host_cpu_features = unknown
        from fastprior.cpu.runtime import tiers
        print(tiers.own_target().startswith(llvm.get_host_cpu_name()), *tiers.runnable_tiers())
    """
    assert run_script(tmp_path, script) in ("True", "True arm64")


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

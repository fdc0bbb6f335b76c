"""The launcher under fork, threads and awkward caches. Each case could kill its process."""

import compileall
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba import prange

import fastprior
from fastprior.cpu.runtime.launch import Kernel
from fastprior.io.annotations import stretched
from fastprior.io.synthetic import synthetic_annotations
from fastprior.priors.dialects import DIALECTS

from ..processes import ROOT, run, run_script

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# Large enough for threads, and quick to compile.
JOB = """
        import numpy as np, fastprior
        boxes = np.random.default_rng(0).random((50_000, 4)).cumsum(axis=1)
        expected = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        def job(_=None):
            return bool((fastprior.box_area(boxes) == expected).all())
"""


@pytest.fixture(params=["omp", "workqueue", "tbb"])
def layer(request):
    # pip puts TBB where the loader does not look.
    libraries = os.pathsep.join([f"{sys.prefix}/lib", os.environ.get("LD_LIBRARY_PATH", "/lib")])
    chosen = {
        "NUMBA_THREADING_LAYER": request.param,
        "NUMBA_NUM_THREADS": "2",
        "LD_LIBRARY_PATH": libraries,
    }
    loads = run("-c", "import numba; numba.get_num_threads()", **chosen).returncode == 0
    if not loads and not (os.environ.get("CI") and platform.machine() == "x86_64"):
        pytest.skip(f"the {request.param} layer is not installed")
    return chosen


@posix
def test_children_work_after_the_parent_used_threads(tmp_path, layer):
    script = """
        import multiprocessing, os, numba
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            assert job()
            numba.threading_layer()  # raises unless threads ran
            if os.fork() == 0:
                os._exit(0 if job() else 1)
            assert os.wait()[1] == 0
            for method in ("fork", "spawn", "forkserver"):
                with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                    assert all(pool.map(job, range(4)))
            print(job())
    """
    assert run_script(tmp_path, JOB + script, **layer) == "True"


def test_eight_threads_share_an_assigner(tmp_path, layer):
    script = """
        import numpy as np, fastprior
        from concurrent.futures import ThreadPoolExecutor
        corners = np.random.default_rng(0).random((320, 2, 2)).cumsum(axis=1).reshape(-1, 4) / 2
        assigner = fastprior.Assigner(fastprior.preset("ssd300"))
        def job(_):
            return assigner(corners, counts=[20] * 16).deltas.tobytes()
        print(len({hash(result) for result in ThreadPoolExecutor(8).map(job, range(64))}))
    """
    assert run_script(tmp_path, script, **layer) == "1"


def test_one_compilation_serves_any_number_of_threads(tmp_path, layer):
    """Each index is visited once, and every thread has some."""
    script = """
        import gc, numba, numpy as np
        from numba import prange
        from numba.core import event
        from fastprior.cpu.runtime.launch import Kernel
        @Kernel
        def visit(tasks, nested, ids):
            step = 2
            for i in prange(len(ids)):
                nested[0][0][i] += step
                ids[i] = numba.get_thread_id()
        def threads_seen(count, work):
            visits, ids = np.zeros((2, count), int)
            visit(((visits, 1.5),), ids, work=work)
            assert (visits == 2).all()
            return len(set(ids))
        seen = [threads_seen(9, 0)]
        with event.install_recorder("numba:compile") as compiled:
            for threads, count in [(1, 9), (2, 9), (3, 100), (3, 1), (3, 0)]:
                numba.set_num_threads(threads)
                seen.append(threads_seen(count, 10**6))
        print(seen, len(compiled.buffer), gc.isenabled())
    """
    printed = run_script(tmp_path, script, **layer | {"NUMBA_NUM_THREADS": "3"})
    if layer["NUMBA_THREADING_LAYER"] == "tbb":  # Its threads steal work, or come too late.
        assert printed.endswith("1, 0] 0 True")
    else:
        assert printed == "[1, 1, 2, 3, 1, 0] 0 True"


@Kernel
def _allocate(tasks, size, out):
    for i in prange(len(out)):
        room = np.empty(size, np.uint8)
        out[i] = room.ctypes.data != 0


@pytest.mark.parametrize("work", [0, 10**6])
def test_a_thread_without_memory_raises(work):
    out = np.zeros(4, bool)
    with pytest.raises(MemoryError):
        _allocate(2**60, out, work=work)
    _allocate(8, out, work=work)
    assert out.all()


@posix
def test_fork_while_another_thread_compiles(tmp_path):
    script = """
        import os, signal, threading
        from numba.core import event
        compiling = threading.Event()
        class Listener(event.Listener):
            def on_start(self, _): compiling.set()
            def on_end(self, _): pass
        event.register("numba:compile", Listener())
        threading.Thread(target=job).start()
        compiling.wait()
        if os.fork() == 0:
            signal.alarm(120)
            os._exit(0 if job() else 1)
        print(os.wait()[1])
    """
    assert run_script(tmp_path, JOB + script, NUMBA_CACHE_DIR=str(tmp_path)) == "0"


def test_no_global_setting_changes_and_nothing_loads_early(tmp_path):
    script = """
        import multiprocessing, sys, numba
        from numba.core import event
        before = {name: value for name, value in vars(numba.config).items() if name.isupper()}
        with event.install_recorder("numba:compile") as compiled:
            import fastprior
        assert not compiled.buffer
        print(list({"typer", "rich", "torch", "cupy", "numba.cuda"} & set(sys.modules)))
    """
    after = """
        assert job()
        assert multiprocessing.get_start_method(allow_none=True) is None
        assert all(getattr(numba.config, name) == value for name, value in before.items())
    """
    assert (
        run_script(tmp_path, script + JOB.replace("import numpy", "\n        import numpy") + after)
        == "[]"
    )


def test_editing_a_helper_does_not_leave_stale_code(tmp_path):
    shutil.copytree(
        ROOT / "fastprior", tmp_path / "fastprior", ignore=shutil.ignore_patterns("*.nb?")
    )
    script = "import fastprior; print(fastprior.box_area([[1, 1, 0, 0]])[0])"
    assert run_script(tmp_path, script) == "0.0"
    scalar = tmp_path / "fastprior" / "_core" / "geometry.py"
    scalar.write_text(scalar.read_text().replace("return ZERO if box[2]", "return HALF if box[2]"))
    assert run_script(tmp_path, script) == "0.5"


def test_a_program_frozen_without_its_source(tmp_path):
    package = tmp_path / "fastprior"
    shutil.copytree(ROOT / "fastprior", package, ignore=shutil.ignore_patterns("__pycache__"))
    assert compileall.compile_dir(package, legacy=True, quiet=1)
    for source in package.rglob("*.py"):
        source.unlink()
    script = JOB + "        print(job(), fastprior.__file__[-4:])"
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="2") == "True .pyc"


def test_no_writable_cache_folder(tmp_path):
    """Files stand where the folders would go, which stops root too."""
    shutil.copytree(
        ROOT / "fastprior", tmp_path / "fastprior", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = tmp_path / "fastprior" / "cpu" / "__pycache__"
    blocked.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run_script(tmp_path, JOB + "        print(job())", **homes) == "True"
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("setting", ["", "cache"])
def test_a_filled_cache_is_read_where_nothing_can_be_written(tmp_path, setting):
    shutil.copytree(
        ROOT / "fastprior", tmp_path / "fastprior", ignore=shutil.ignore_patterns("*.nb?")
    )
    environment = {"NUMBA_CACHE_DIR": setting and str(tmp_path / setting)}
    run_script(tmp_path, JOB + "        job()", **environment)
    # Permissions do not stop root, so refuse each write as a read-only mount would.
    script = """
        import os, sys
        from numba.core import event
        def read_only(name, args):
            if name == "os.mkdir" or (name == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
                if "/dev/" not in str(args[0]):
                    raise OSError(30, "Read-only file system")
        sys.addaudithook(read_only)
        with event.install_recorder("numba:compile") as compiled:
            print(job(), len(compiled.buffer), fastprior.box_area(boxes.astype("f4")).dtype)
    """
    assert run_script(tmp_path, JOB + script, **environment) == "True 0 float32"


def test_processes_race_for_a_cold_cache(tmp_path):
    def job(dtype):
        code = f"import fastprior, numpy; print(fastprior.box_area(numpy.{dtype}([[0, 0, 2, 3]])))"
        return run("-c", code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1").stdout

    with ThreadPoolExecutor(4) as pool:
        assert all(out.endswith("[6.]\n") for out in pool.map(job, ["float32", "float64"] * 2))
        for out in pool.map(job, ["float32", "float64"]):
            assert out.endswith("[6.]\n")
            assert "data loaded" in out
            assert "saved" not in out


AREA = """
        import fastprior
        from numba.core import event
        with event.install_recorder("numba:compile") as compiled:
            print(fastprior.box_area([[0, 0, 2, 3]]), bool(compiled.buffer))
"""


def zero_the_code(data):
    """Within the machine code, where pickle notices nothing."""
    start = max(data.find(b"\x7fELF"), 0) + 64
    return data[:start] + bytes(len(data[start : start + 512])) + data[start + 512 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_file_is_compiled_again(tmp_path, suffix):
    def area():
        return run_script(tmp_path, AREA, NUMBA_CACHE_DIR=str(tmp_path))

    assert area() == "[6.] True"
    for damage in (lambda data: b"", lambda data: data[: len(data) // 2], zero_the_code):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(damage(file.read_bytes()))
        assert area() == "[6.] True"
    assert area() == "[6.] False"


def test_a_numba_without_the_private_names(tmp_path):
    script = """
        from numba.core import caching, event
        del caching.CompileResultCacheImpl
        import numpy as np, fastprior
        assert not fastprior.cpu.runtime.twins.HAS_PRIVATE_NUMBA
        boxes = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]])
        with event.install_recorder("numba:compile") as compiled:
            matched = fastprior.Assigner(boxes, variances=1)(boxes[1:2]).matched
            areas = fastprior.box_area(np.tile(boxes, (50_000, 1)))
        print(matched, int(areas.sum()), bool(compiled.buffer))
    """
    for compiles in (True, False):
        printed = run_script(tmp_path, script, NUMBA_CACHE_DIR=str(tmp_path))
        assert printed == f"[ 0  0 -1] 1450000 {compiles}"


@pytest.fixture(scope="module")
def job():
    priors = fastprior.preset("ssd300")
    data = stretched(synthetic_annotations(40), priors)
    return fastprior.Assigner(priors), (data.boxes, data.labels, data.counts)


def test_threads_share_an_assigner_and_their_number_changes_nothing(job):
    assigner, batch = job

    def both_forms(call):
        numba.set_num_threads(1 + call % numba.config.NUMBA_NUM_THREADS)
        return [*vars(assigner(*batch)).values(), *vars(assigner.sparse(*batch)).values()]

    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(both_forms, range(24))
    for other in others:
        assert all(map(np.array_equal, first, other))


def test_a_callers_own_types_key_never_hides_a_difference(monkeypatch):
    signatures, entry = {}, Kernel.entry

    def checked_entry(self, args, parallel=False, types=None):
        if types:
            assert signatures.setdefault((self, types), numba.typeof(args)) == numba.typeof(args)
        return entry(self, args, parallel, types)

    monkeypatch.setattr(Kernel, "entry", checked_entry)
    for dtype in ("float32", "float64"):
        boxes = np.array([[0, 0, 1, 1], [0, 0, 2, 2]], dtype)
        for rule, labels in [("ssd", None), ("dali", np.int32([1, 2])), ("caffe", [1.0, 2.0])]:
            assigner = fastprior.Assigner(boxes, variances=1, rule=rule, background=np.int8(9))
            for given in (boxes, np.asfortranarray(boxes), boxes.astype(int), boxes.tolist()):
                assigner(given, labels, out=assigner(given, labels))
                assigner.sparse(given, labels, np.uint8([0, 2]))
        for dialect in DIALECTS:
            layer = fastprior.PriorBox(3, 4, 2, image_size=9, dialect=dialect)
            layer.generate(2, dtype=dtype)
            fastprior.PriorSet.from_layers([(layer, 1)])
    fastprior.preset("retinanet", 32)
    assert len(signatures) >= 4 * 4 + 3


def test_kernels_leave_reference_counts_alone(job):
    assigner, (boxes, labels, counts) = job
    for images in (2, len(counts)):
        batch = boxes[: counts[:images].sum()].copy(), labels[: counts[:images].sum()].copy()
        before = list(map(sys.getrefcount, batch))
        for _ in range(20):
            assigner(*batch, counts[:images])
            assigner.sparse(*batch, counts[:images])
        assert list(map(sys.getrefcount, batch)) == before

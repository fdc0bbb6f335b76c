"""The pool under fork, threads and other people's Numba code. Each case could kill its process."""

import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import fastprior
from fastprior.cpu.runtime.launch import ParallelKernel
from fastprior.cpu.runtime.pool import items
from fastprior.io.annotations import stretched
from fastprior.io.synthetic import synthetic_annotations

from ..processes import run, run_script

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# Large enough for threads, and quick to compile.
JOB = """
        import numpy as np, fastprior
        boxes = np.random.default_rng(0).random((50_000, 4)).cumsum(axis=1)
        expected = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        def job(_=None):
            return bool((fastprior.box_area(boxes) == expected).all())
"""


MIRROR = """
        def mirror_job(_=None):
            out = fastprior.mirror.box_iou(boxes[:300], boxes[:300], np.empty((300, 300)))
            return bool((out == fastprior.box_iou(boxes[:300], boxes[:300])).all())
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
def test_children_work_after_the_parent_used_threads(tmp_path):
    script = """
        import multiprocessing, os
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            assert job() and fastprior.cpu.runtime.launch._pools
            if os.fork() == 0:
                os._exit(0 if job() else 1)
            assert os.wait()[1] == 0
            for method in ("fork", "spawn", "forkserver"):
                with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
                    assert all(pool.map(job, range(4)))
            print(job())
    """
    assert run_script(tmp_path, JOB + script, NUMBA_NUM_THREADS="2") == "True"


@posix
def test_the_users_own_parallel_code_works_in_a_forked_child(tmp_path):
    script = """
        import os, numba
        @numba.njit(parallel=True)
        def total(count):
            result = 0
            for i in numba.prange(count):
                result += i
            return result
        assert job() and mirror_job()
        if os.fork() == 0:
            os._exit(0 if total(100) == 4950 else 1)
        print(os.wait()[1])
    """
    assert run_script(tmp_path, JOB + MIRROR + script, NUMBA_NUM_THREADS="2") == "0"


@posix
def test_the_mirror_uses_numbas_pool_once_that_runs_and_stays_safe(tmp_path, layer):
    script = """
        import os, numba
        from concurrent.futures import ThreadPoolExecutor
        from fastprior.cpu.mirror_kernels import paddle_iou
        numba.set_num_threads(2)
        assert mirror_job() and paddle_iou.signatures
        assert all(ThreadPoolExecutor(4).map(mirror_job, range(64)))
        if os.fork() == 0:
            os._exit(0 if mirror_job() else 1)
        print(os.wait()[1])
    """
    assert run_script(tmp_path, JOB + MIRROR + script, **layer).splitlines()[-1] == "0"


@posix
def test_a_forked_child_may_import_fastprior_after_its_parent_started_openmp(tmp_path):
    parent = """
        import os, numba
        numba.njit(lambda values: values.sum(), parallel=True)(__import__("numpy").ones(9))
        if os.fork():
            raise SystemExit(print(os.wait()[1]))
    """
    child = "\n        os._exit(0 if job() and mirror_job() else 1)"
    assert run_script(tmp_path, parent + JOB + MIRROR + child, NUMBA_NUM_THREADS="2") == "0"


@posix
def test_interrupts_leave_the_threads_usable(tmp_path):
    script = """
        import signal
        assert job()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for nth in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + nth % 300))
                while True:
                    fastprior.box_area(boxes)
            except KeyboardInterrupt:
                pass
        print(fastprior.cpu.runtime.launch._threads_lock.locked(), job())
    """
    assert run_script(tmp_path, JOB + script, NUMBA_NUM_THREADS="2") == "False True"


def test_each_item_is_visited_once_by_any_number_of_threads(tmp_path):
    """More threads than cores, and pauses in which they fall asleep. One compilation serves."""
    script = """
        import gc, time, numba, numpy as np
        from numba.core import event
        from fastprior.cpu.runtime.launch import ParallelKernel
        from fastprior.cpu.runtime.pool import items, ranges
        @ParallelKernel
        def visit_ranges(queue, nested, ids):
            for start, stop in ranges(queue, len(ids)):
                nested[0][0][start:stop] += 1
        @ParallelKernel
        def visit_items(queue, nested, ids):
            for i in items(queue, len(ids)):
                nested[0][0][i] += 1
                ids[i] = queue.thread + (np.sin(np.arange(20 * len(ids))).sum() > 1e9)
        def threads_seen(count, work, by_range=False):
            visits, ids = np.zeros((2, count), int)
            (visit_ranges if by_range else visit_items)(((visits, 1.5),), ids, work=work)
            assert (visits == 1).all()
            return set(ids.tolist())
        assert threads_seen(9, 0) == threads_seen(9, 10**6, True) == {0}
        with event.install_recorder("numba:compile") as compiled:
            for call in range(20_000):
                threads_seen(call % 12, call % 7 * 50_000, call % 2 == 0)
                time.sleep(0.002) if call % 100 == 0 else None
            seen = []
            for threads in (1, 2, 5):
                numba.set_num_threads(threads)
                seen.append(len(set().union(*(threads_seen(500, 10**6) for _ in range(5)))))
        print(seen, len(compiled.buffer), gc.isenabled())
    """
    assert run_script(tmp_path, script, NUMBA_NUM_THREADS="5") == "[1, 2, 5] 0 True"


@ParallelKernel
def _allocate(queue, size, out):
    for i in items(queue, len(out)):
        scratch = np.empty(size, np.uint8)
        out[i] = scratch.ctypes.data != 0


def test_a_kernel_that_loops_twice_over_its_queue_is_refused():
    @ParallelKernel
    def twice(queue, out):
        for i in items(queue, len(out)):
            out[i] = 1
        for i in items(queue, len(out)):
            out[i] += 1

    with pytest.raises(TypeError, match="twice must loop once over items"):
        twice(np.zeros(3))


@pytest.mark.parametrize("work", [0, 10**6])
def test_a_thread_without_memory_raises(work):
    out = np.zeros(4, bool)
    with pytest.raises(MemoryError):
        _allocate(2**60, out, work=work)
    _allocate(8, out, work=work)
    assert out.all()


@ParallelKernel
def _misfit(queue, values, out):
    for i in items(queue, len(out)):
        out[i] = values.reshape(i + 1, 4)[0, 0]


@pytest.mark.parametrize("work", [0, 10**6])
def test_an_exception_arrives_as_itself(work):
    with pytest.raises(ValueError, match="total size of new array must be unchanged"):
        _misfit(np.ones(4), np.zeros(4), work=work)


@pytest.mark.skipif(numba.config.NUMBA_DEFAULT_NUM_THREADS < 2, reason="needs two cores")
def test_a_torchrun_rank_keeps_to_its_share(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    script = "from fastprior.cpu.runtime.launch import most_threads; print(most_threads())"
    assert run_script(tmp_path, script, OMP_NUM_THREADS="1") == "1"
    assert run_script(tmp_path, script, OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="2") == "2"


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
        assert not fastprior._util.process.numba_has_started()
        assert multiprocessing.get_start_method(allow_none=True) is None
        assert all(getattr(numba.config, name) == value for name, value in before.items())
    """
    assert (
        run_script(tmp_path, script + JOB.replace("import numpy", "\n        import numpy") + after)
        == "[]"
    )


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


def test_kernels_leave_reference_counts_alone(job):
    assigner, (boxes, labels, counts) = job
    for images in (2, len(counts)):
        batch = boxes[: counts[:images].sum()].copy(), labels[: counts[:images].sum()].copy()
        before = list(map(sys.getrefcount, batch))
        for _ in range(20):
            assigner(*batch, counts[:images])
            assigner.sparse(*batch, counts[:images])
        assert list(map(sys.getrefcount, batch)) == before

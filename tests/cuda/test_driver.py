"""Streams, threads, memory and the disk cache, which need a CUDA driver."""

import gc
import re
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda

import fastprior
from fastprior.cuda.runtime.language import SIMULATED
from fastprior.cuda.runtime.launcher import driver_for
from fastprior.gpu_check.jobs import JOBS

from .. import samples
from ..processes import run, run_script
from ..support import Foreign, assert_same_bits

pytestmark = pytest.mark.skipif(SIMULATED, reason="needs a CUDA driver")
BOXES = np.float32([[0, 0, 4, 4], [2, 2, 6, 7]])


def test_threads_and_streams_do_not_share_scratch():
    random = np.random.default_rng(0)
    priors = samples.grid_boxes(random, 600).astype("float32")
    assigner = fastprior.Assigner(priors, variances=1, invalid="skip")
    batches = [samples.mixed_boxes(random, 9, priors) for _ in range(24)]
    streams = [cuda.stream(), cuda.stream(), 0]

    def queue(i):
        boxes = cuda.to_device(batches[i], stream=streams[i % 3])
        return assigner(boxes, counts=[i % 9, 9 - i % 9])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(queue, range(len(batches))))
    cuda.synchronize()
    for i, result in enumerate(results):
        expected = assigner(batches[i], counts=[i % 9, 9 - i % 9])
        assert_same_bits(result.matched.copy_to_host(), expected.matched)


def test_an_array_on_another_stream_is_waited_for_and_then_waits():
    first, second = cuda.stream(), cuda.stream()
    boxes, late = cuda.to_device(BOXES, stream=first), cuda.to_device(0 * BOXES, stream=second)
    out = cuda.to_device(np.zeros((2, 2), "float32"), stream=second)
    late.copy_to_device(BOXES, stream=second)
    fastprior.box_iou(boxes, Foreign(late), out=out)
    host = out.copy_to_host(stream=second)
    second.synchronize()
    assert host.tolist() == [[1, 1 / 8], [1 / 8, 1]]


def test_an_upload_keeps_its_source_until_its_stream_has_copied_it():
    driver, stream, target = driver_for(None), cuda.stream(), cuda.device_array(8, "uint8")
    source, address = bytes(range(8)), target.__cuda_array_interface__["data"][0]
    before = sys.getrefcount(source)
    driver.write(int(stream), address, source)
    assert sys.getrefcount(source) == before + 1
    cuda.synchronize()
    driver.write(int(stream), address, bytes(8))
    assert sys.getrefcount(source) == before


def test_an_array_on_another_gpu_is_refused():
    if len(cuda.gpus) < 2:
        pytest.skip("needs two GPUs")
    here = cuda.to_device(BOXES)
    with cuda.gpus[1]:
        there = cuda.to_device(BOXES)
        assert fastprior.box_area(there).copy_to_host().tolist() == [16, 20]
    for boxes in (here, there), (Foreign(there), Foreign(there)):
        with pytest.raises(ValueError, match=r"boxes\d is on cuda:1, but the call runs on cuda:0"):
            fastprior.box_iou(*boxes)


@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ({"STANDIN_DRIVER": "12040"}, "the driver is for CUDA 12.4, and the packages for CUDA 13"),
        ({"STANDIN_CAPABILITY": "70"}, "has compute capability 7.0, for which CUDA 13 does not"),
    ],
)
def test_info_says_why_a_gpu_is_unusable(setting, why):
    pytest.importorskip("standin_gpu", reason="needs a driver that poses as another")
    assert re.search(
        f"cuda +missing: .*{why}.*cuda12", run("-m", "fastprior", "info", **setting).stdout
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offset": 2}, "not aligned to its dtype"),
        ({"strides": (18, 4)}, "not aligned to its dtype"),
        ({"typestr": ">f4"}, "must hold real numbers; got dtype >f4"),
        ({"typestr": "<c8"}, "must hold real numbers"),
        ({"mask": object()}, "masked entries"),
    ],
)
def test_what_a_gpu_cannot_read_is_refused(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fastprior.box_area(Foreign(cuda.device_array((9, 4), "float32"), (2, 4), **change))


def test_a_read_only_buffer_is_refused():
    out = Foreign(cuda.device_array(2, "float32"))
    out.__cuda_array_interface__["data"] = out.__cuda_array_interface__["data"][0], True
    with pytest.raises(ValueError, match="out is read-only"):
        fastprior.box_area(cuda.to_device(BOXES), out=out)


def test_results_are_cupys_own_on_its_stream(monkeypatch):
    """A few lines play CuPy here. tests/peers/test_gpu.py asks the same of the real one."""
    stream = cuda.stream()

    class Array(Foreign):
        device = SimpleNamespace(id=0)

        def __init__(self, owner):
            super().__init__(owner)
            self.data = SimpleNamespace(ptr=owner.__cuda_array_interface__["data"][0])

    current = SimpleNamespace(ptr=int(stream), is_capturing=lambda: False)
    cupy = SimpleNamespace(
        ndarray=Array,
        empty=lambda shape, dtype: Array(cuda.device_array(shape, dtype, stream=stream)),
        cuda=SimpleNamespace(get_current_stream=lambda device: current),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    boxes = Array(cuda.to_device(BOXES.astype("float16"), stream=stream))
    sparse = fastprior.Assigner(BOXES, variances=1).sparse(boxes)
    assert {type(part) for part in (*vars(sparse).values(), sparse.counts)} == {Array}
    matched = sparse.matched.owner.copy_to_host(stream=stream)
    stream.synchronize()
    assert matched.tolist() == [0, 1]


def test_host_memory_does_not_grow_with_the_shapes_seen():
    whole = cuda.to_device(np.tile(BOXES, (3000, 1)))

    def run_sizes(sizes):
        for size in sizes:
            # The result has a new shape each time, and one block is enough to fill it.
            fastprior.box_iou(
                Foreign(whole, (size // 64 + 1, 4)), Foreign(whole, (size % 64 + 1, 4))
            )
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    run_sizes([0])
    tracemalloc.start()
    before, after = run_sizes(range(1026)), run_sizes(range(1026, 3078))
    tracemalloc.stop()
    assert after - before < 1e6  # Kept for ever, they take 3 MB.


def test_priors_leave_the_device_with_their_owner():
    resident, boxes = driver_for(None).resident, cuda.to_device(BOXES)
    labels = cuda.to_device(np.ones(2, "int64"))
    gc.collect()
    before, assigner = len(resident), fastprior.Assigner(BOXES, variances=1)
    assigner(boxes, labels)
    assert len(resident) == before + 1
    del assigner
    gc.collect()
    assert len(resident) == before


def test_a_second_process_loads_from_disk_and_a_damaged_file_compiles_again(tmp_path):
    script = """
        import sys, numpy as np, fastprior
        from numba import cuda
        for _ in range(2):
            boxes = cuda.to_device(np.float32([0, 4, 0, 5, 4, 9, 4, 7]))
            strided = cuda.from_cuda_array_interface(
                {**boxes.__cuda_array_interface__, "shape": (2, 4), "strides": (4, 8)}, boxes
            )
            areas = fastprior.box_area(strided).copy_to_host().tolist()
            del boxes, strided
            cuda.current_context().reset()  # It frees the scratch memory too.
        print(areas, "fastprior.cuda.runtime.lowering" in sys.modules)
    """

    def compiles():
        areas, _, compiled = run_script(tmp_path, script, NUMBA_CACHE_DIR=str(tmp_path)).rpartition(
            " "
        )
        assert areas == "[16.0, 10.0]"
        return compiled == "True"

    assert [compiles(), compiles()] == [True, False]
    (file,) = tmp_path.glob("*/*/put_area*.cuda")
    content = file.read_bytes()
    file.write_bytes(content[:-99] + bytes(50) + content[-49:])
    assert compiles()


def test_after_warmup_the_check_compiles_nothing_and_passes():
    assert (
        run("-m", "fastprior", "warmup", "--device", "cuda", "--dtype", "float32").returncode == 0
    )
    script = (
        "import sys, runpy, atexit; sys.modules.update(typer=None, rich=None);"
        "atexit.register(lambda: print('fastprior.cuda.runtime.lowering' in sys.modules));"
        "runpy.run_module('fastprior.gpu_check', run_name='__main__')"
    )
    done = run("-c", script, "--small", "--no-torch")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stdout.count("| yes |"), done.stdout.split()[-1]) == (len(JOBS), "False")


def test_to_poll_for_faults_does_not_wait_for_the_calls_stream(monkeypatch):
    driver, stream, waited = driver_for(None), cuda.stream(), []
    boxes = cuda.to_device(BOXES, stream=stream)
    assigner = fastprior.Assigner(BOXES, variances=1, invalid="skip")
    out = assigner(boxes)
    soon = time.monotonic()
    monkeypatch.setattr(driver, "seconds_between_polls", 0.5)
    fastprior.synchronize(boxes)
    monkeypatch.setattr(driver, "wait", waited.append)
    for seconds in 0, 1:  # The first is too soon after the last poll.
        monkeypatch.setattr("time.monotonic", lambda now=soon + seconds: now)
        assigner(boxes, out=out)
        assert len(waited) == seconds
    assert waited != [int(stream)]
    monkeypatch.undo()
    fastprior.synchronize(boxes)

"""CuPy's allocator and stream, and waiting, as far as the simulator can show.

A stand-in plays CuPy here. tests/peers/test_gpu.py asks the same of the real libraries on a GPU.
"""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fastprior
from fastprior.cuda import _launch
from fastprior.cuda._runtime import SIMULATED, cuda

pytestmark = pytest.mark.skipif(not SIMULATED, reason="a GPU runs the real libraries instead")
BOXES = np.float32([[0, 0, 4, 4], [2, 2, 6, 7]])


class Gpu(contextlib.nullcontext):
    id = 0


class StandIn:
    device = Gpu()

    def __init__(self, host):
        self.memory = cuda.to_device(np.array(host))


@pytest.fixture
def seen(monkeypatch):
    seen = SimpleNamespace(streams=set(), waits=0)

    class Stream(int):
        def synchronize(self):
            seen.waits += 1

    def view(array, sync):
        seen.waits += sync
        return array.memory

    def record_stream():
        seen.streams.add(_launch.current.get().stream)
        return launching()

    launching = _launch.simulated_launch
    cupy = SimpleNamespace(
        ndarray=StandIn,
        empty=lambda shape, dtype: StandIn(np.empty(shape, dtype)),
        cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=77)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(cuda, "as_cuda_array", view, raising=False)
    monkeypatch.setattr(cuda, "external_stream", Stream)
    monkeypatch.setattr(cuda, "device_array", None)  # Numba's allocator must not be used.
    monkeypatch.setattr(cuda, "gpus", [Gpu()])
    monkeypatch.setattr(_launch, "simulated_launch", record_stream)
    return seen


def test_results_are_the_librarys_own_on_its_stream(seen):
    boxes = StandIn(BOXES.astype("float16"))
    assert fastprior.box_iou(boxes, boxes).memory.copy_to_host()[0, 1] == 1 / 8
    sparse = fastprior.Assigner(BOXES, variances=1).sparse(boxes)
    assert {type(part) for part in (*vars(sparse).values(), sparse.counts)} == {StandIn}
    assert seen.streams == {77}


@pytest.mark.parametrize(("invalid", "waits"), [("skip", False), ("raise", True)])
def test_a_dense_call_that_skips_never_waits(seen, invalid, waits):
    assigner = fastprior.Assigner(BOXES, variances=1, rule="caffe", invalid=invalid)
    batch = StandIn(BOXES), StandIn(np.int16([3, 4])), [1, 1]
    out = assigner(*batch)
    seen.waits = 0
    assert assigner(*batch, out=out).labels.memory.copy_to_host().tolist() == [[3, 0], [0, 4]]
    assert bool(seen.waits) == waits

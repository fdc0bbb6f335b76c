"""Streams and waiting, which only a GPU can show. Needs the cuda extra beside the peers."""

import numpy as np
import pytest
import torch

import fastprior

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BOXES = np.float32([[0.1, 0.1, 0.4, 0.5], [0.5, 0.2, 0.9, 0.9]])


@pytest.fixture
def assigner():
    return fastprior.Assigner(fastprior.preset("ssd300"), invalid="skip")


def test_a_dense_call_queues_on_the_current_stream_and_does_not_wait(assigner):
    source, stream = torch.tensor(BOXES, device="cuda"), torch.cuda.Stream()
    boxes = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        out = assigner(boxes, counts=[1, 1])
        stream.synchronize()
        torch.cuda._sleep(4_000_000_000)  # Seconds of work, behind which the real boxes arrive.
        boxes.copy_(source)
        assigner(boxes, counts=[1, 1], out=out)
        assert not stream.query()
    stream.synchronize()
    np.testing.assert_array_equal(out.matched.cpu(), assigner(BOXES, counts=[1, 1]).matched)


def test_cupy_on_a_stream_of_its_own(assigner):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        sparse = assigner.sparse(cupy.asarray(BOXES, order="F"))
        assert isinstance(sparse.prior, cupy.ndarray)
        np.testing.assert_array_equal(sparse.prior.get(), assigner.sparse(BOXES).prior)

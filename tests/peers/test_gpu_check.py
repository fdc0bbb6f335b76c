"""The torchvision side of `python -m fastprior.gpu_check`, which is the same code on any device."""

import numpy as np
import pytest
import torch

from fastprior.gpu_check.jobs import JOBS


@pytest.mark.parametrize("row", JOBS, ids=lambda row: row[0])
def test_each_peer_does_the_same_job(row):
    _, make, _, small = row
    job = make(*small)
    if job.peer is None:
        pytest.skip("torchvision has no such job")
    theirs = job.peer(*map(torch.tensor, job.inputs))()
    assert job.agrees(theirs, job.ours(*job.inputs))
    stretched = job.inputs[0] * np.float32([1, 1, 3, 3])
    assert not job.agrees(theirs, job.ours(stretched, *job.inputs[1:]))

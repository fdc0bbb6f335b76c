"""Target assignment beside DALI, torchvision and the time to fill the outputs."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

import fastprior
from fastprior.io.annotations import stretched

from . import peers

JOB = "Assign, SSD300 x 64"


@pytest.fixture(scope="module")
def job(annotations, threads):
    priors = fastprior.preset("ssd300")
    data = stretched(annotations, priors)
    offsets = data.offsets[:65]
    boxes, labels = data.boxes[: offsets[-1]], data.labels[: offsets[-1]]
    return SimpleNamespace(
        priors=priors,
        batch=(boxes, labels, data.counts[:64]),
        images=[np.split(part, offsets[1:-1]) for part in (boxes, labels)],
        assigner=fastprior.Assigner(priors),
    )


def test_dense_into_buffers(job, measure):
    out = job.assigner(*job.batch)
    measure(JOB, "fastprior, out=", lambda: job.assigner(*job.batch, out=out))


def test_dense_allocating(job, measure):
    measure(JOB, "fastprior, allocating", lambda: job.assigner(*job.batch))


def test_dense_from_lists(job, measure):
    out = job.assigner(*job.images)
    measure(JOB, "fastprior, lists, out=", lambda: job.assigner(*job.images, out=out))


def test_sparse(job, measure):
    measure(JOB, "fastprior, sparse", lambda: job.assigner.sparse(*job.batch))


@pytest.mark.parametrize("rule", ["retinanet", "dali", "caffe"])
def test_other_rules(job, measure, rule):
    assigner = fastprior.Assigner(job.priors, rule=rule)
    out = assigner(*job.batch)
    measure(JOB, f"fastprior, {rule}, out=", lambda: assigner(*job.batch, out=out))


@numba.njit(parallel=True)
def fill(matched, labels, deltas):
    for image in numba.prange(len(matched)):
        for prior in range(matched.shape[1]):
            matched[image, prior] = -1
        for prior in range(labels.shape[1]):
            labels[image, prior] = 0
        for i in range(deltas.shape[1]):
            deltas[image, i] = 0


def test_floor(job, measure):
    out = job.assigner(*job.batch)
    buffers = out.matched, out.labels, out.deltas.reshape(len(out.deltas), -1)
    fill(*buffers)
    measure(JOB, "floor: fill the outputs", lambda: fill(*buffers))


def test_dali(job, measure, threads):
    pytest.importorskip("nvidia.dali")
    build = peers.dali_assigner(job.priors, job.priors.variances, len(job.images[0]), threads)
    call = build(*job.images)
    ours = fastprior.Assigner(job.priors, rule="dali")(*job.batch)
    deltas, labels = (np.array(part.as_tensor()) for part in call())
    np.testing.assert_array_equal(labels, ours.labels)
    np.testing.assert_allclose(deltas[labels > 0], ours.deltas[labels > 0], atol=1e-4)
    measure(JOB, "DALI box_encoder", call)


def test_torchvision(job, measure, threads):
    pytest.importorskip("torchvision")
    call = peers.torchvision_assigner(job.priors, job.priors.variances)(*job.images)
    ours = job.assigner(*job.batch)
    matched, labels, deltas = zip(*call(), strict=True)
    np.testing.assert_array_equal(np.stack(matched), ours.matched)
    np.testing.assert_array_equal(np.stack(labels), ours.labels)
    np.testing.assert_allclose(np.concatenate(deltas), ours.deltas[ours.matched >= 0], atol=1e-4)
    measure(JOB, "torchvision", call)

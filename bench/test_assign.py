"""Target assignment beside DALI, torchvision and the floor."""

import numpy as np
import pytest

import fastprior
from fixtures import peers

from .floor import filler
from .jobs import coco_job, crowded_job


@pytest.fixture(scope="module", params=["ssd300", "retinanet", "crowded", "one"])
def job(request, annotations, size):
    if request.param == "crowded":
        return crowded_job(4, size(500, 5), size(800, 128))
    if request.param == "retinanet":
        return coco_job(annotations, "retinanet", size(16, 2), size(800, 128))
    if request.param == "ssd300":
        return coco_job(annotations, "ssd300", size(64, 2))
    many = coco_job(annotations, "ssd300", 64)
    usual = np.abs(many.counts - 7).argmin()  # COCO's mean is 7.4 boxes.
    boxes, labels = (part[usual] for part in many.images)
    title = f"Assign, ssd300, one image of {len(boxes)} boxes"
    return many._replace(title=title, boxes=boxes, labels=labels, counts=many.counts[[usual]])


@pytest.mark.parametrize("form", ["out=", "allocating", "lists, out=", "sparse"])
def test_fastprior(job, measure, form):
    assigner, batch = fastprior.Assigner(job.priors), job.images if "lists" in form else job.batch
    keywords = {"out": assigner(*batch)} if "out=" in form else {}
    call = assigner.sparse if form == "sparse" else assigner
    measure(job.title, f"fastprior, {form}", lambda: call(*batch, **keywords))


@pytest.mark.parametrize("rule", ["retinanet", "dali", "caffe"])
def test_other_rules(job, measure, rule):
    assigner, batch = fastprior.Assigner(job.priors, rule=rule), job.batch
    out = assigner(*batch)
    measure(job.title, f"fastprior, {rule}, out=", lambda: assigner(*batch, out=out))


@pytest.mark.parametrize("side", ["floor", "floor, memset"])
def test_floor(job, measure, side):
    out = fastprior.Assigner(job.priors)(*job.batch)
    measure(job.title, side, filler(*vars(out).values(), memset="memset" in side))


def test_dali(job, measure, threads):
    pytest.importorskip("nvidia.dali")
    call = peers.dali_assigner(job.priors, job.priors.variances, len(job.counts), threads)(
        *job.images
    )
    ours = fastprior.Assigner(job.priors, rule="dali")(*job.images)

    def check(result):
        deltas, labels = (np.array(part.as_tensor()) for part in result)
        np.testing.assert_array_equal(labels, ours.labels)
        np.testing.assert_allclose(deltas[labels > 0], ours.deltas[labels > 0], atol=1e-4)

    measure(job.title, "DALI", call, check)


def test_torchvision(job, measure):
    pytest.importorskip("torchvision")
    call = peers.torchvision_assigner(job.priors, job.priors.variances)(*job.images)
    ours = fastprior.Assigner(job.priors)(*job.images)

    def check(result):
        matched, labels, deltas = zip(*result, strict=True)
        np.testing.assert_array_equal(np.stack(matched), ours.matched)
        np.testing.assert_array_equal(np.stack(labels), ours.labels)
        np.testing.assert_allclose(
            np.concatenate(deltas), ours.deltas[ours.matched >= 0], atol=1e-4
        )

    measure(job.title, "torchvision", call, check, slow=job.counts.min() >= 500)


BUILD = "A new RetinaNet image size"


def test_build(measure, size):
    side = size(800, 128)
    measure(
        BUILD,
        "fastprior, priors and Assigner",
        lambda: fastprior.Assigner(fastprior.preset("retinanet", side)),
    )


def test_torchvision_matching_two_images(measure, annotations, size):
    pytest.importorskip("torchvision")
    job = coco_job(annotations, "retinanet", 64, size(800, 128))
    usual = np.abs(job.counts - 7).argsort(kind="stable")[:2]
    images = ([part[i] for i in usual] for part in job.images)
    call = peers.torchvision_assigner(job.priors, [1] * 4, "retinanet", 0.5, 0.4)(*images)
    measure(BUILD, "torchvision, two images", call)

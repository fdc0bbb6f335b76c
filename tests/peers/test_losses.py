"""Each whole loss in its real library: every term, and the gradient of every prediction."""

import functools
import importlib
from unittest import mock

import numpy as np
import pytest
import torch

from fastprior.losses import SetLoss
from fixtures import models, originals, scenes
from fixtures.losses import Operations, loss_job

from .test_adapters import SIZE, adapter, assert_same_step, batch, without_own_matcher

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*", "error:.*was changed")
WHOLE = ["yolo11n", "yolo26n", "detr", "deformable_detr", "rt_detr", "retinanet", "fcos", "ssd"]


def scene(kind):
    boxes, labels, size = batch()
    if kind == "empty":
        return [own[:0] for own in boxes], [own[:0] for own in labels], size
    if kind == "crowded":  # More boxes than DETR has queries.
        boxes[:1], labels[:1] = scenes.crowd(120, np.array(SIZE))
    return boxes, labels, size


def upstream(terms):
    return torch.linspace(-0.7, 2, len(terms) + 1)[1:]


def stock_step(job, name, factors=upstream):
    """In float32, Ultralytics' class term of an untrained network is itself off by up to 2e-4."""
    with originals.stable_topk():
        return (job.converted(torch.float64) if "yolo" in name else job).step(factors)


def assert_same_terms(ours, theirs, share=1e-4):
    torch.testing.assert_close(ours[0], theirs[0], rtol=1e-5, atol=0)
    for part, expected in zip(ours[1], theirs[1], strict=True):
        expected = expected.to(part.dtype).double()
        assert (part - expected).norm() <= share * expected.norm()


@pytest.mark.parametrize("kind", ["untrained", "half-trained", "empty", "crowded"])
@pytest.mark.parametrize("name", WHOLE)
def test_each_term_and_gradient(name, kind):
    job = loss_job(name, *scene(kind), trained=kind != "untrained")
    theirs = stock_step(job, name)
    installed = job.trainee.install()
    assert (
        installed.replaced[-1].startswith("the loss") or ".compute_loss" in installed.replaced[-1]
    )
    with without_own_matcher(job.trainee.library):
        ours = job.step(upstream)
    # Without boxes, a term of 0 may or may not depend on the predictions.
    assert_same_terms(
        *(without_zeros(step) if kind == "empty" else step for step in (ours, theirs))
    )


def without_zeros(step):
    return step[0][step[0] != 0], [part for part in step[1] if part.any()]


@pytest.mark.parametrize(("kind", "ratio"), [("usual", 0.7 / 0.3), ("crowded", 9), ("usual", 5000)])
def test_an_ssds_ratio_and_a_box_labelled_as_background(kind, ratio):
    """With too few negatives, torchvision counts some positives twice, or all of them."""
    job = loss_job("ssd", *scene(kind))
    job.trainee.model.neg_to_pos_ratio = ratio
    job.arguments[0][0][0]["labels"][0] = 0
    theirs = job.step(upstream)
    job.trainee.install()
    assert_same_terms(job.step(upstream), theirs)


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n"])
def test_class_weights(name):
    job = loss_job(name, *batch())
    plain, model = stock_step(job, name), job.trainee.model
    model.class_weights = torch.linspace(0.2, 3, models.CLASSES)
    model.criterion = model.init_criterion()
    theirs = stock_step(job, name)
    assert not torch.allclose(plain[0], theirs[0], rtol=0.01)
    job.trainee.install()
    assert_same_terms(job.step(upstream), theirs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["yolo11n", "yolo26n", "detr", "rt_detr", "retinanet"])
def test_autocast_with_a_loss_scale(name, dtype):
    """Ours computes in float32, so it equals the library's own loss on the values widened."""

    def scaled(terms):
        return 256 * upstream(terms)

    job = loss_job(name, *batch()).converted(dtype)
    theirs = stock_step(job.converted(torch.float32), name, scaled)
    job.trainee.install()
    with torch.autocast("cpu", dtype):
        ours = job.step(scaled)
    assert all(part.dtype == dtype for part in ours[1])
    # A value that lies between two neighbours may round to either.
    assert_same_terms(ours, theirs, max(1e-4, torch.finfo(dtype).eps / 8))


@pytest.mark.parametrize("name", WHOLE)
def test_a_nan_makes_a_scaler_skip_the_step(name):
    job = loss_job(name, *batch())
    job.trainee.install()
    used = [part for part in job.predictions if is_used(job, part)]
    assert len(used) >= 1 + (name != "retinanet")
    for part in used[:2]:
        scaler, before = torch.amp.GradScaler("cpu"), part.detach().clone()
        optimizer = torch.optim.SGD(used, lr=1)
        part.data.view(-1)[-1] = torch.nan
        optimizer.zero_grad()
        total = job.terms().sum()
        scaler.scale(total).backward()
        scaler.step(optimizer)
        part.data.view(-1)[-1] = before.view(-1)[-1]
        assert total.isnan()
        assert torch.equal(part, before)


def is_used(job, part):
    return torch.autograd.grad(job.terms().sum(), part, allow_unused=True)[0] is not None


@pytest.mark.parametrize(("name", "most"), [("yolo11n", 30), ("yolo26n", 60), ("rt_detr", 80)])
def test_few_operations_and_no_waits(name, most):
    job = loss_job(name, *batch())
    with Operations() as theirs:
        job.total_step()
    job.trainee.install()
    job.total_step()
    with Operations() as ours:
        job.total_step()
    assert len(ours.names) <= most < len(theirs.names) / 10
    assert ours.waits == 0 < theirs.waits


@pytest.mark.parametrize("name", ["yolo11n", "retinanet", "fcos"])
def test_only_the_gradient_is_as_large_as_the_logits(name):
    job = loss_job(name, *batch())
    size = max(part.nbytes for part in job.predictions if part.ndim == 3)
    job.trainee.install()
    job.total_step()
    with Operations() as ours:
        job.total_step()
    assert [own for own in ours.sizes if own >= size] == [size]


@pytest.mark.parametrize("name", ["yolo11n", "yolov8n-seg"])
def test_boxes_that_ultralytics_takes_for_padding(name):
    boxes = np.float32([[0, 0, 0, 0], [40, 30, 120, 80], [-90, -80, 60, 70]])
    trainee, given = models.build(name), ([boxes], [np.arange(3)], SIZE)
    with originals.stable_topk():
        theirs = trainee.step(*given)
    trainee.install()
    assert_same_step(trainee.step(*given), theirs)


def test_logits_that_look_like_probabilities():
    outputs = {"logits": torch.rand(2, 300, 1) / 20, "pred_boxes": torch.rand(2, 300, 4)}
    targets = [{"boxes": outputs["pred_boxes"][0, 7:8], "class_labels": torch.tensor([0])}] * 2
    assert adapter("transformers").DeformableDetrHungarianMatcher()(outputs, targets)[0][0] == 7


@pytest.mark.parametrize("name", ["retinanet", "fcos"])
def test_an_edited_focal_loss_stays(name, monkeypatch):
    module = importlib.import_module(f"torchvision.models.detection.{name}")
    edited = functools.partial(module.sigmoid_focal_loss, alpha=0.75)
    job = loss_job(name, *batch())
    job.trainee.install()
    monkeypatch.setattr(module, "sigmoid_focal_loss", edited)
    with pytest.warns(UserWarning, match="was changed"):
        ours = job.step()
    assert_same_terms(ours, loss_job(name, *batch()).step())


@pytest.mark.parametrize("edit", [lambda term: 2 * term, torch.detach])
def test_an_edited_yolo_loss_stays(edit):
    from ultralytics.utils import loss

    stock, trainee = loss.BboxLoss.forward, models.build("yolov8n")

    def edited(*args, **kwargs):
        box, distance = stock(*args, **kwargs)
        return box, edit(distance)

    with mock.patch.object(loss.BboxLoss, "forward", edited), originals.stable_topk():
        theirs = trainee.step(*batch())
        installed = trainee.install()
        with without_own_matcher("ultralytics"), pytest.warns(UserWarning, match="was changed"):
            assert_same_step(trainee.step(*batch()), theirs)
    assert installed.calls == 1


def test_a_yolo_with_a_class_term_of_its_own_keeps_it():
    job = loss_job("yolo11n", *batch())
    job.trainee.model.criterion.bce = functools.partial(
        torch.nn.functional.mse_loss, reduction="none"
    )
    with originals.stable_topk():
        theirs = job.step()
    assert job.trainee.install().replaced == ("the assigner of DetectionModel",)
    assert_same_terms(job.step(), theirs)


def test_an_edited_detr_loss_stays(monkeypatch):
    from transformers.loss import loss_rt_detr

    monkeypatch.setattr(adapter("transformers"), "_agreements", {})
    monkeypatch.setattr(loss_rt_detr, "generalized_box_iou", lambda *a: loss_rt_detr.box_iou(*a)[0])
    job = loss_job("rt_detr", *batch())
    job.trainee.install()
    empty = loss_job("rt_detr", *scene("empty"))
    empty.trainee.install()
    with pytest.warns(UserWarning, match="was changed"):
        empty.step()  # Its box terms are 0 either way.
    first = job.step()
    monkeypatch.setattr(adapter("transformers"), "WHOLE_LOSSES", {})
    assert_same_terms(first, job.step())


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolov8n-pose"])
def test_masks_and_keypoints_in_bfloat16_are_as_near_float64_as_the_librarys(name):
    """The library rounds its decoded boxes and scores, and so picks other points than float64."""

    def errors(job):
        with originals.stable_topk(), torch.autocast("cpu", torch.bfloat16):
            pairs = zip(job.step()[1], exact, strict=True)
        return np.array([float((part - own).norm() / own.norm()) for part, own in pairs])

    job = loss_job(name, *batch(), trained=False).converted(torch.bfloat16)
    with originals.stable_topk():
        exact = job.converted(torch.float64).step()[1]
    theirs = errors(job)
    job.trainee.install()
    ours = errors(job)
    assert (ours <= 1.05 * theirs).all()
    # Only the library's own decoding of keypoints is worse than the rounding of a gradient.
    assert (ours[: 2 if "pose" in name else None] < torch.finfo(torch.bfloat16).eps / 2).all()


def test_transformers_counts_a_row_of_zeros_as_a_box_and_so_does_its_adapter():
    boxes = np.float32([[0, 0, 0, 0], [40, 30, 120, 80]])
    job = loss_job("deformable_detr", [boxes], [np.arange(2)], SIZE, trained=False)
    theirs = job.step()
    job.trainee.install()
    assert_same_terms(job.step(), theirs)


def test_the_default_divisor_is_transformers_even_with_more_boxes_than_queries():
    job = loss_job("detr", *scene("crowded"))
    args, _ = job.arguments
    theirs, (logits, targets, _, predicted) = job.trainee.model.loss_function(*args)[1], args[:4]
    truth = ([own[name] for own in targets] for name in ("boxes", "class_labels"))
    expected = torch.stack([theirs[name] for name in ("loss_ce", "loss_bbox", "loss_giou")])
    torch.testing.assert_close(SetLoss("softmax")(logits, predicted, *truth), expected)

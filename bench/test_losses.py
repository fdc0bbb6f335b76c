"""Each library's loss, forward and backward, with and without its adapter. Both allocate."""

import functools
import operator
import types

import numpy as np
import pytest
import torch
from torchvision.models.detection import ssd

import fastprior
from fastprior.losses import MultiBoxLoss
from fixtures import originals, scenes
from fixtures.losses import loss_job

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")
# Each model's images in a batch. Only the first five have all of their loss replaced.
IMAGES = {"yolo11n": 16, "yolo26n": 16, "rt_detr": 8, "detr": 8, "deformable_detr": 8}
IMAGES |= {"retinanet": 2, "fcos": 2, "rtdetr-l": 8, "d_fine": 8, "deimv2": 8, "lw_detr": 8}
STATES = [(name, "half-trained") for name in IMAGES]
STATES += [(name, state) for name in ("yolo11n", "rt_detr") for state in ("untrained", "crowded")]


@pytest.fixture(scope="module")
def job_of(annotations, size):
    @functools.lru_cache(1)
    def make(name, state):
        # A DETR's loss does not depend on the image's size.
        side = size(640, 128) if name.startswith(("yolo", "retinanet", "fcos")) else 160
        boxes, labels = scenes.letterboxed(annotations, (side, side), images=size(IMAGES[name], 2))
        if state == "crowded":
            count = size(1000 if "yolo" in name else 100, 20)
            boxes[:1], labels[:1] = scenes.crowd(count, np.array([side, side]))
        return loss_job(name, boxes, labels, (side, side), state != "untrained")

    return make


@pytest.mark.parametrize("who", ["fastprior", "stock", "a copy of the predictions"])
@pytest.mark.parametrize(("name", "state"), STATES)
def test_a_loss(measure, job_of, name, state, who):
    job, title = job_of(name, state), f"Loss of {name} x {IMAGES[name]}, {state}"
    if who == "stock":
        return measure(title, who, job.total_step)
    if who != "fastprior":
        # NumPy's memory is the quickest to fill. Feature maps only say how large the grid is.
        arrays = [
            part.detach().numpy()
            for part in job.predictions
            if "yolo" not in name or part.ndim == 3
        ]
        return measure(title, who, lambda: list(map(operator.methodcaller("copy"), arrays)))
    with originals.stable_topk():
        total, gradients = job.total_step()

    def check(ours):
        torch.testing.assert_close(ours[0], total, rtol=5e-5, atol=0)
        for part, expected in zip(ours[1], gradients, strict=True):
            assert (part - expected).norm() <= 1e-4 * expected.norm()

    undo = job.trainee.install()
    try:
        return measure(title, who, job.total_step, check)
    finally:
        undo()


@pytest.mark.parametrize("who", ["fastprior", "stock", "a copy of the predictions"])
def test_ssds_loss(measure, annotations, size, who):
    """torchvision is given the matches. Our side also has to match and encode the boxes."""
    priors, images = fastprior.preset("ssd300-torchvision"), size(32, 2)
    batch = scenes.letterboxed(annotations, (300, 300), images=images)
    boxes, labels = (
        [torch.tensor(own) for own in batch[0]],
        [torch.tensor(own) + 1 for own in batch[1]],
    )
    assigner, criterion, random = fastprior.Assigner(priors), MultiBoxLoss(), torch.manual_seed(0)
    predictions = [torch.randn(images, len(priors), n, generator=random) for n in (4, 81)]
    predictions[1][..., 0] += 5
    deltas, logits = (part.requires_grad_() for part in predictions)
    model = types.SimpleNamespace(
        box_coder=ssd.det_utils.BoxCoder((10.0, 10.0, 5.0, 5.0)), neg_to_pos_ratio=3.0
    )
    given = (
        [{"boxes": a, "labels": b} for a, b in zip(boxes, labels, strict=True)],
        {"bbox_regression": deltas, "cls_logits": logits},
        [torch.tensor(priors.boxes)] * images,
        list(assigner(boxes, labels).matched.long()),
    )

    def step(total):
        return total.detach(), *torch.autograd.grad(total, predictions)

    calls = {
        "fastprior": lambda: step(criterion(deltas, logits, assigner(boxes, labels)).sum()),
        "stock": lambda: step(sum(ssd.SSD.compute_loss(model, *given).values())),
        "a copy of the predictions": lambda: [part.detach().numpy().copy() for part in predictions],
    }

    def check(ours):
        for part, expected in zip(ours, calls["stock"](), strict=True):
            assert (part - expected).norm() <= 1e-5 * expected.norm()

    title = f"Loss of ssd300 x {images}, with its matching"
    measure(title, who, calls[who], check if who == "fastprior" else None)


@pytest.mark.parametrize("who", ["fastprior", "stock"])
@pytest.mark.parametrize("name", ["d_fine", "lw_detr", "rtdetr-l"])
def test_the_matching_of_a_layer(measure, annotations, size, name, who):
    """LW-DETR trains with 13 groups of queries."""
    groups, images = (13 if name == "lw_detr" else 1), size(8, 2)
    batch = scenes.letterboxed(annotations, (640, 640), images=images)
    case = scenes.case("focal", *batch, (640, 640), layout=groups * size(300, 30))
    logits, predicted = map(torch.tensor, case.inputs.values())
    boxes, labels = (list(map(torch.tensor, parts)) for parts in (case.boxes, case.labels))
    if name == "rtdetr-l":
        job = loss_job(name, [case.boxes[0][:0]], [case.labels[0][:0]], (128, 160), trained=False)
        matchers = [job.trainee.model.criterion.matcher]
        job.trainee.install()
        matchers.append(job.trainee.model.criterion.matcher)
        given = predicted, logits, torch.cat(boxes), torch.cat(labels), list(map(len, boxes))
    else:
        targets = [{"boxes": a, "class_labels": b} for a, b in zip(boxes, labels, strict=True)]
        given = {"logits": logits, "pred_boxes": predicted}, targets, *[groups][: groups > 1]
        matchers = transformers_matchers(name)
    theirs, matcher = matchers[0](*given), matchers[who == "fastprior"]

    def check(ours):
        torch.testing.assert_close(ours, theirs)

    measure(f"Matching of {name} x {images}, one layer", who, lambda: matcher(*given), check)


def transformers_matchers(name):
    from transformers import DFineConfig
    from transformers.loss import loss_lw_detr, loss_rt_detr

    from fastprior.adapters import transformers as ours

    if name == "d_fine":
        return [module.RTDetrHungarianMatcher(DFineConfig()) for module in (loss_rt_detr, ours)]
    return [module.LwDetrHungarianMatcher(2, 5, 2) for module in (loss_lw_detr, ours)]

"""The public losses as PyTorch sees them: operators to check, compile and differentiate."""

import doctest

import pytest
import torch
import torchvision

import fastprior
from fastprior import losses
from fastprior.losses import SetLoss, YoloLoss, class_loss, iou_loss

from ..manual import test_docstrings as documented

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
YOLO, SETS = YoloLoss((8, 16), bins=4, class_weights=[1, 2, 0.5]), SetLoss("varifocal")


def calls(device="cpu", width=48):
    """For each loss a function, and its predictions."""
    torch.manual_seed(0)
    boxes, labels = torch.rand(3, 2, 2).cumsum(1).flatten(1) / 2, torch.tensor([2, 0, 1])
    boxes, labels, counts = (part.to(device) for part in (boxes, labels, torch.tensor([2, 1])))
    points, yolo = 5 * width // 8, YoloLoss((8, 16), bins=4, class_weights=[1, 2, 0.5]).to(device)
    made = {
        "class": (lambda x: class_loss(x.mT, labels.expand(2, 3) - 1, kind="focal"), [(2, 5, 3)]),
        "iou": (lambda x: iou_loss(x + boxes, boxes, labels, metric="diou"), [(3, 4)]),
        "yolo": (
            lambda *x: yolo(*x, 32 * boxes, labels, counts, image_size=(32, width)),
            [(2, 16, points), (2, 3, points)],
        ),
        "set": (
            lambda *x: SETS(*x, list(boxes.split(2)), list(labels.split(2)), divisor=2.5),
            [(2, 2, width, 3), (2, 2, width, 4)],
        ),
    }
    return {
        name: (call, [(torch.rand(shape) / 4).to(device).requires_grad_() for shape in shapes])
        for name, (call, shapes) in made.items()
    }


def step(call, predictions):
    terms = call(*predictions)
    return terms, torch.autograd.grad(terms.square().sum(), predictions)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", calls())
def test_one_graph(name, device):
    torch.compiler.reset()
    for width in 48, 64:  # The second is traced with symbols for sizes.
        call, predictions = calls(device, width)[name]
        compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(step(compiled, predictions), step(call, predictions))


@pytest.mark.parametrize("name", calls())
def test_pytorchs_checks_of_an_operator(name):
    class Calls(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "fastprior":
                seen.append((function, args))
            return function(*args, **kwargs or {})

    seen = []
    with Calls():
        step(*calls()[name])
    assert len(seen) == 2
    torch.library.opcheck(*seen[0])
    constants = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, seen[1][1])
    torch.library.opcheck(seen[1][0], constants)


@pytest.mark.parametrize("name", calls())
def test_a_second_derivative_is_refused(name):
    call, predictions = calls()[name]
    (slope,) = torch.autograd.grad(call(*predictions).sum(), predictions[0], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        slope.sum().backward()


@pytest.mark.parametrize("name", calls())
def test_the_same_bits_on_any_number_of_threads(name):
    import numba

    given, most = calls(width=4800)[name], numba.get_num_threads()
    expected = step(*given)
    try:
        numba.set_num_threads(1)
        torch.testing.assert_close(step(*given), expected, rtol=0, atol=0)
    finally:
        numba.set_num_threads(most)


@pytest.mark.parametrize(
    ("metric", "name"),
    [("giou", "generalized"), ("diou", "distance"), ("ciou", "complete")],
)
def test_torchvisions_iou_losses(metric, name):
    torch.manual_seed(0)
    predicted, target = torch.rand(2, 500, 2, 2).cumsum(2).flatten(2) * 100
    theirs = getattr(torchvision.ops, f"{name}_box_iou_loss")
    torch.testing.assert_close(
        step(lambda x: iou_loss(x, target, metric=metric), [predicted.requires_grad_()]),
        step(lambda x: theirs(x, target, reduction="sum"), [predicted]),
        rtol=1e-4,
        atol=1e-4,
    )


def test_an_assignment_goes_in_whole():
    torch.manual_seed(0)
    priors = fastprior.preset("retinanet", 64)
    found = fastprior.MaxIoUAssigner(priors)([torch.tensor([[8.0, 8, 50, 44]])], [[2]])
    assert set(found.labels.unique().tolist()) == {-2, -1, 2}
    logits, kept = torch.randn(1, len(priors), 3, requires_grad=True), found.labels != -2
    one_hot = (found.labels[..., None] == torch.arange(3)).float()
    focal = torchvision.ops.sigmoid_focal_loss
    torch.testing.assert_close(
        step(lambda x: class_loss(x, found.labels, kind="focal"), [logits]),
        step(lambda x: focal(x[kept], one_hot[kept], reduction="sum"), [logits]),
        rtol=1e-5,
        atol=1e-4,
    )


def test_bad_arguments_are_named():
    logits, labels, boxes = torch.zeros(2, 3), torch.zeros(2).long(), torch.ones(2, 4)
    learnt = torch.ones(2, requires_grad=True)
    for call, message in [
        (lambda: class_loss(logits.numpy(), labels), "logits must be a torch.Tensor; got ndarray"),
        (lambda: class_loss(logits.long(), labels), "logits must .*int64"),
        (lambda: class_loss(logits, labels.float()), "labels must hold integers"),
        (lambda: class_loss(logits, labels + 3), r"labels\[0\] is 3, but logits has 3 classes"),
        (lambda: class_loss(logits, labels, learnt), "quality requires a gradient"),
        (lambda: class_loss(logits, labels, kind="softmax"), "kind must be one of"),
        (lambda: iou_loss(boxes, boxes[:1]), r"target must have shape \(2, 4\)"),
        (lambda: SETS(logits[None], boxes[None, :1], boxes, labels), "predicted must have shape"),
        (lambda: SETS(logits[None], boxes[None], [boxes], labels), "must both be tensors, or both"),
        (lambda: YOLO(boxes, logits, boxes, labels, image_size=32), r"shape \(B, C, P\)"),
        (lambda: YOLO(boxes, boxes[None], boxes, labels, image_size=32.0), "image_size must be"),
        (lambda: YoloLoss((8,), class_weights=[-1]), "class_weights"),
        (lambda: SetLoss("softmax", alpha=0.5), "alpha and gamma need"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("name", losses.__all__)
def test_the_docstring(name):
    public = getattr(losses, name)
    names = {"torch": torch, name: public}
    examples = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
    for part in (public, getattr(public, "forward", public)):
        documented.test_every_argument_is_described(part)

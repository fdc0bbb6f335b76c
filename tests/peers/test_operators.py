"""The public losses as PyTorch sees them: operators to check, compile and differentiate."""

import dataclasses
import doctest
import pickle
from functools import partial

import pytest
import torch
import torchvision

import fastprior
from fastprior import losses
from fastprior.losses import MultiBoxLoss, SetLoss, YoloLoss, class_loss, iou_loss

from ..manual import test_docstrings as documented
from ..processes import run

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
YOLO, SETS = YoloLoss((8, 16), bins=4, class_weights=[1, 2, 0.5]), SetLoss("varifocal")


def calls(device="cpu", width=48):
    """For each loss a function, and its predictions."""
    torch.manual_seed(0)
    boxes, labels = torch.rand(3, 2, 2).cumsum(1).flatten(1) / 2, torch.tensor([2, 0, 1])
    boxes, labels, counts = (part.to(device) for part in (boxes, labels, torch.tensor([2, 1])))
    points, yolo = 5 * width // 8, YoloLoss((8, 16), bins=4, class_weights=[1, 2, 0.5]).to(device)
    assigner = fastprior.Assigner(torch.rand(width, 2, 2).cumsum(1).flatten(1) / 2, variances=1)
    targets = assigner.sparse(boxes, labels + 1, counts)
    made = {
        "multibox": (lambda *x: MultiBoxLoss()(*x, targets), [(2, width, 4), (2, width, 4)]),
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


@pytest.mark.parametrize("form", ["labels", "dense", "sparse"])
@pytest.mark.parametrize(
    "make",
    [
        fastprior.MaxIoUAssigner,
        partial(fastprior.Assigner, rule="retinanet"),
        partial(fastprior.Assigner, background=3),
    ],
)
def test_an_assigners_result_goes_in_whole(make, form):
    torch.manual_seed(0)
    priors = fastprior.preset("retinanet", 64)
    batch = [torch.empty(0, 4), torch.tensor([[8.0, 8, 50, 44]])], [[], [2]]
    found, sparse = make(priors)(*batch), make(priors).sparse(*batch)
    logits, kept = torch.randn(2, len(priors), 4, requires_grad=True), found.matched != -2
    given = {"labels": found.labels, "dense": found, "sparse": sparse}[form]
    if form == "labels" and isinstance(found, fastprior.Targets):
        outcome, kind = (pytest.raises, ValueError) if kept.all() else (pytest.warns, UserWarning)
        with outcome(kind, match="seems to be the background's"):
            class_loss(logits, given, kind="focal")
        return
    one_hot = (found.matched[..., None] >= 0) * torch.tensor([0.0, 0, 1, 0])
    focal = torchvision.ops.sigmoid_focal_loss
    expected = step(lambda x: focal(x[kept], one_hot[kept], reduction="sum"), [logits])
    torch.compiler.reset()
    for wrap in lambda call: call, partial(torch.compile, fullgraph=True, backend="aot_eager"):
        ours = step(wrap(lambda x: class_loss(x, given, kind="focal")), [logits])
        torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("background", [0, 3])
def test_ssds_targets_are_dense_sparse_or_of_one_image(background):
    torch.manual_seed(0)
    priors, criterion = fastprior.preset("retinanet", 64), MultiBoxLoss(background=background)
    assigner = fastprior.Assigner(priors, rule="retinanet", background=background)
    boxes, labels = torch.tensor([[8.0, 8, 50, 44]]), torch.tensor([2])
    outputs = [torch.randn(len(priors), 4, requires_grad=True) for _ in range(2)]
    dense, sparse = assigner(boxes, labels), assigner.sparse(boxes, labels)
    expected = step(lambda *x: criterion(*x, dense), outputs)
    assert (dense.matched == -2).any()
    assert not expected[1][1][dense.matched == -2].any()
    for call in (
        lambda *x: pickle.loads(pickle.dumps(criterion))(*x, sparse),
        lambda a, b: criterion(a[None], b[None], sparse),
        lambda a, b: criterion(a[None], b[None], assigner([boxes], [labels])),
    ):
        with torch.autocast("cpu"):
            torch.testing.assert_close(step(call, outputs), expected, rtol=0, atol=0)
    for call, message in [
        (lambda: MultiBoxLoss(background=1)(*outputs, dense), "the same background"),
        (lambda: MultiBoxLoss(background=1)(*outputs, sparse), "the same background"),
        (lambda: MultiBoxLoss(background=4)(*outputs, dense), "logits has 4 columns"),
        (lambda: criterion(outputs[0][1:], outputs[1], dense), "deltas must have shape"),
        (lambda: criterion(*(x[1:] for x in outputs), dense), "targets.matched must have shape"),
        (lambda: criterion(*outputs, dense.labels), "targets must be an Assigner's result"),
        (lambda: criterion(*outputs, assigner(boxes.numpy(), [2])), "must be a torch.Tensor"),
        (lambda: MultiBoxLoss(-1), "negatives must be 0 or more"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def sparse_losses():
    """For each loss a function of (80, 4) predictions and targets, and its sparse targets."""
    priors = fastprior.point_grid(64, (8, 16), scale=4)
    batch = [torch.tensor([[8.0, 8, 50, 44]])], [torch.tensor([2])]
    targets = fastprior.Assigner(priors).sparse(*batch)
    corners = fastprior.ATSSAssigner(priors, coding="corners").sparse(*batch)
    return {
        "multibox": (lambda x, given: MultiBoxLoss()(x, x, given), targets),
        "class": (class_loss, corners),
        "iou": (iou_loss, corners),
    }


@pytest.mark.parametrize("name", ["multibox", "class", "iou"])
def test_sparse_targets_of_other_priors_are_refused(name):
    loss, found = sparse_losses()[name]
    expected = loss(torch.ones(80, 4), found)
    for given in found, found[0], pickle.loads(pickle.dumps(found)):
        assert torch.equal(loss(torch.ones(80, 4), given), expected)
        for width in 20, 81:
            with pytest.raises(ValueError, match=f"for 80 priors, but the .* have {width}"):
                loss(torch.ones(width, 4), given)
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(torch.ones(80, 4), found), expected)
    with pytest.raises(Exception, match="made for"):  # Dynamo wraps the error in one of its own.
        compiled(torch.ones(81, 4), found)


@pytest.mark.parametrize("name", ["multibox", "class", "iou"])
def test_rebuilt_sparse_targets_must_be_in_range(name):
    loss, found = sparse_losses()[name]
    rebuilt, last = type(found)(**vars(found)), int(found.prior.max())
    negative = dataclasses.replace(found, prior=found.prior - last - 1)
    torch.compiler.reset()
    for call in loss, torch.compile(loss, fullgraph=True, backend="aot_eager"):
        assert torch.equal(call(torch.ones(80, 4), rebuilt), loss(torch.ones(80, 4), found))
        call(torch.ones(last + 1, 4), rebuilt)
        with pytest.raises(ValueError, match=f"prior {last}, but the predictions have {last} "):
            call(torch.ones(last, 4), rebuilt)
        with pytest.raises(ValueError, match="a row for prior -"):
            call(torch.ones(80, 4), negative)


def test_a_negative_background_suits_any_column():
    assigner = fastprior.Assigner(fastprior.preset("retinanet", 64), background=-1, ignore=-2)
    batch = torch.tensor([[8.0, 8, 50, 44]]), torch.tensor([2])
    dense = assigner(*batch)
    loss = partial(MultiBoxLoss(background=3), *torch.randn(2, len(dense.labels), 4))
    assert torch.equal(loss(assigner.sparse(*batch)), loss(dense))


def test_the_background_is_a_class_only_if_the_user_says_so():
    logits, labels = torch.zeros(40, 2), torch.zeros(40).long()
    torch.compiler.reset()
    for wrap in lambda call: call, partial(torch.compile, fullgraph=True, backend="aot_eager"):
        assert wrap(lambda x: class_loss(x, labels, background=-1))(logits) > 0
        with pytest.raises(ValueError, match="seems to be the background's"):
            wrap(lambda x: class_loss(x, labels))(logits)


@pytest.mark.parametrize("call", ["__call__", "sparse"])
def test_an_assignments_corners_and_quality(call):
    priors = fastprior.point_grid(64, (8, 16), scale=4)
    batch = [torch.empty(0, 4), torch.tensor([[8.0, 8, 50, 44]])], [[], [2]]
    assigner = fastprior.ATSSAssigner(priors, coding="corners")
    found, given = assigner(*batch), getattr(assigner, call)(*batch)
    logits, predicted = torch.zeros(2, 80, 3), torch.tensor(priors.boxes).expand(2, -1, -1)
    has_box, weight = found.matched >= 0, torch.rand(2, 80)
    assert iou_loss(predicted, given) == iou_loss(predicted, found.targets, has_box) > 0
    assert iou_loss(predicted, given, weight) == iou_loss(
        predicted, found.targets, has_box * weight
    )
    soft = class_loss(logits, found.labels, found.quality, kind="varifocal")
    assert class_loss(logits, given, kind="varifocal") == soft
    compiled = torch.compile(iou_loss, fullgraph=True, backend="aot_eager")
    assert compiled(predicted, given) == iou_loss(predicted, given)
    coded = [fastprior.ATSSAssigner(priors, coding=name) for name in (None, "deltas", "distances")]
    for other in fastprior.Assigner(priors), *coded:
        result = pickle.loads(pickle.dumps(getattr(other, call)(*batch)))
        parts = [(predicted, result)] + ([(predicted[1], result[1])] if call == "sparse" else [])
        for part in parts:
            with pytest.raises(TypeError, match="coding='corners'"):
                iou_loss(*part)


@pytest.mark.filterwarnings("ignore:.*(batching rule|torch.jit)")
@pytest.mark.parametrize("name", calls())
def test_forward_mode_is_refused(name):
    call, (first, *rest) = calls()[name]
    first, ones = first.detach(), torch.ones_like(first)

    def loss(x):
        return call(x, *map(torch.Tensor.detach, rest))

    def dual():
        with torch.autograd.forward_ad.dual_level(), torch.no_grad():
            loss(torch.autograd.forward_ad.make_dual(first, ones))

    for slope in (
        dual,
        lambda: torch.func.jvp(loss, (first,), (ones,)),
        lambda: torch.func.jvp(torch.vmap(loss), (first[None],), (ones[None],)),
        lambda: torch.func.jacfwd(loss)(first),
    ):
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            slope()


@pytest.mark.parametrize("name", calls())
def test_hooks_may_save_tensors_with_other_strides(name):
    def reversed_axes(tensor):
        axes = tuple(range(tensor.ndim))[::-1]
        return tensor.permute(axes).contiguous().permute(axes)

    def with_gaps(tensor):
        return torch.stack([tensor, 0 * tensor], -1)[..., 0]

    expected = step(*calls()[name])
    for pack in reversed_axes, with_gaps:
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
            torch.testing.assert_close(step(*calls()[name]), expected, rtol=0, atol=0)


@pytest.mark.parametrize("layers", [(), (2,)])
def test_a_batch_of_no_images(layers):
    logits, predicted = (torch.empty(*layers, 0, 5, n, requires_grad=True) for n in (3, 4))
    for batch in ([], []), (torch.empty(0, 4), torch.empty(0), []):
        terms, gradients = step(lambda *x, batch=batch: SETS(*x, *batch), [logits, predicted])
        assert torch.equal(terms, torch.zeros(*layers, 3))
        assert gradients[0].shape == logits.shape


def test_the_operators_stay_out_of_recorded_cuda_graphs_and_need_no_annotations():
    """PyTorch 2.6 has no such tag, and cannot infer a schema from `list[int]`."""
    for name in "class_loss", "iou_loss", "yolo_loss", "set_loss", "multibox_loss":
        for part in "value", "gradient":
            tags = getattr(torch.ops.fastprior, f"{name}_{part}").default.tags
            assert getattr(torch.Tag, "cudagraph_unsafe", tags[0]) in tags
    script = """if True:
        import torch
        def refuse(*args, **kwargs): raise ValueError("unsupported type list[int]")
        torch.library.custom_op = torch.library.infer_schema = refuse
        tags = {name: tag for name, tag in vars(torch.Tag).items() if name != "cudagraph_unsafe"}
        class Tag(type):
            def __instancecheck__(cls, tag): return isinstance(tag, real)
        real, torch.Tag = torch.Tag, Tag("Tag", (), {n: t for n, t in tags.items() if n[0] != "_"})
        from fastprior.losses import class_loss
        torch.Tag = real
        print(f"{class_loss(torch.zeros(1, 1), torch.tensor([0])):.3f}")
    """
    done = run("-c", script)
    assert done.stdout.strip() == "0.693", done.stderr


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
        (lambda: YOLO(boxes, boxes[None], boxes, labels, image_size=None), "image_size must be"),
        (lambda: YOLO(boxes, boxes[None], boxes, labels, image_size=(3, "4")), "image_size must"),
        (
            lambda: YOLO(boxes, boxes[None], [boxes], [labels[:1]], image_size=8),
            "labels of image 0",
        ),
        (lambda: SETS(logits[None], boxes[None], boxes, labels, divisor="2"), "divisor must be"),
        (lambda: class_loss(logits, labels, gamma=None, kind="focal"), "gamma must be a number"),
        (lambda: class_loss(logits, labels, background=None), "background must be a number"),
        (lambda: iou_loss(boxes, boxes, metric=None), "metric must be one of"),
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

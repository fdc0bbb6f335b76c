"""Each adapter in its real library: the same training step, without the library's own matcher."""

import contextlib
import copy
import importlib
import lzma
import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import fastprior
from fastprior.io.synthetic import synthetic_annotations
from fixtures import models, originals, scenes

from ..processes import ROOT
from ..releases import record_adapters

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*", "error:.*was changed")
SIZE = (128, 160)
_MMDET = "mmdet.models.task_modules.assigners"
OWN_MATCHERS = {
    "ultralytics": [
        "ultralytics.utils.tal.TaskAlignedAssigner.forward",
        "ultralytics.models.utils.ops.HungarianMatcher.forward",
    ],
    "transformers": [
        f"transformers.loss.loss_{name}.linear_sum_assignment"
        for name in ("for_object_detection", "deformable_detr", "rt_detr", "lw_detr")
    ],
    "torchvision": [
        "torchvision.ops.boxes._box_inter_union",
        "torchvision.models.detection._utils.Matcher.__call__",
        "torchvision.models.detection.fcos.FCOS.compute_loss",
    ],
    "mmdet": [f"{_MMDET}.BboxOverlaps2D.__call__"],
}


@contextlib.contextmanager
def without_own_matcher(library):
    with contextlib.ExitStack() as stack:
        for target in OWN_MATCHERS[library]:
            stack.enter_context(mock.patch(target, side_effect=AssertionError("its own matcher")))
        yield


def adapter(library):
    return importlib.import_module(f"fastprior.adapters.{library}")


def batch(seed=0, size=SIZE):
    boxes, labels = scenes.letterboxed(synthetic_annotations(8, seed), size, images=3, seed=seed)
    boxes[1], labels[1] = boxes[1][:0], labels[1][:0]
    return boxes, labels, size


def assert_same_step(ours, theirs, rtol=5e-5):
    # Ultralytics' own rounding is that large on an untrained network. test_losses.py is stricter.
    torch.testing.assert_close(ours[0], theirs[0], rtol=rtol, atol=0)
    ours, theirs = (torch.cat([grad.flatten() for grad in step[1]]) for step in (ours, theirs))
    assert 0 <= (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
@pytest.mark.parametrize("name", models.NAMES)
def test_a_training_step_is_the_same(name, device, monkeypatch):
    # With 10 bits of mantissa, a last-bit change in a target would show in the gradients.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    trainee = models.build(name, device)
    with originals.stable_topk():
        theirs = trainee.step(*batch())
        undo = trainee.install()
        with without_own_matcher(trainee.library):
            assert (undo.calls, bool(undo.replaced)) == (0, True)
            assert_same_step(trainee.step(*batch()), theirs)
            assert undo.calls > 0
            undo()
            with pytest.raises(AssertionError, match="its own matcher"):
                trainee.step(*batch())


@pytest.mark.parametrize("name", ["yolov8n", "detr", "ssd", "yolox"])
def test_only_that_model_changes(name):
    first, second = models.build(name), models.build(name)
    once, twice = first.install(), first.install()  # A second time changes nothing.
    copy.deepcopy(first.model)  # As for a moving average.
    with without_own_matcher(first.library):
        first.step(*batch())
        with pytest.raises(AssertionError, match="its own matcher"):
            second.step(*batch())
    assert once.calls == twice.calls > 0
    assert repr(once) == f"<fastprior replaced {', '.join(once.replaced)}; {once.calls} calls>"


@pytest.mark.parametrize("name", ["yolov8n", "detr", "ssd", "yolox"])
def test_installs_are_undone_in_any_order(name):
    trainee = models.build(name)
    first, second = trainee.install(), trainee.install()
    for undo in (first, second):
        undo()
        trainee.step(*batch())
        assert (first.calls, second.calls, second.replaced) == (0, 0, ())


def test_a_yolos_network_in_a_loop_of_ones_own(tmp_path):
    from ultralytics import YOLO

    trainee, yolo = models.build("yolov8n"), YOLO("yolov8n.yaml")
    yolo.model = trainee.model
    installed = adapter("ultralytics").install(yolo)
    for calls in (1, 2):
        trainee.step(*batch())
        assert installed.calls == calls
        yolo.save(tmp_path / "saved.pt")
        assert b"fastprior.adapters" not in (tmp_path / "saved.pt").read_bytes()


def test_a_detr_that_has_diverged_shows_it():
    trainee = models.build("detr")
    trainee.install()
    bias = trainee.model.bbox_predictor.layers[-1].bias
    bias.data.fill_(torch.nan)
    assert trainee.step(*batch())[0].isnan()
    assert bias.grad.isnan().all()
    outputs = {"logits": torch.zeros(1, 2, 3), "pred_boxes": torch.full((1, 2, 4), torch.nan)}
    targets = [{"boxes": torch.full((1, 4), 0.5), "class_labels": torch.tensor([1])}]
    with pytest.raises(ValueError, match="predicted boxes are not finite"):
        adapter("transformers").HungarianMatcher()(outputs, targets)


class Distiller(torch.nn.Module):
    def __init__(self, student):
        super().__init__()
        self.student = student


@pytest.mark.parametrize("name", ["yolov8n", "detr", "retinanet", "ssd", "fcos", "yolox"])
def test_a_compiled_step_is_the_same(name):
    """The model has run compiled before `install`, and Dynamo must notice the change."""
    torch.compiler.reset()
    trainee = models.build(name)
    # The backbone has nothing of ours, and would take most of the time to trace.
    for part in trainee.model.modules():
        if type(part).__name__ in (
            "Conv",
            "ResNetModel",
            "IntermediateLayerGetter",
            "Sequential",
            "ConvModule",
        ):
            part.forward = torch.compiler.disable(part.forward)
    compiled = trainee._replace(loss=torch.compile(trainee.loss, backend="eager"))
    batches = [batch(seed, (64, 96)) for seed in range(3)]
    with originals.stable_topk():
        theirs = [trainee.step(*given) for given in batches]
    compiled.step(*batches[0])
    installed = adapter(trainee.library).install(Distiller(torch.compile(trainee.model)))
    for given, expected in zip(batches, theirs, strict=True):
        before = installed.calls
        assert_same_step(compiled.step(*given), expected)
        assert installed.calls > before


@pytest.mark.parametrize("name", ["yolov8n", "yolox", "rtmdet"])
@pytest.mark.parametrize("label", [80, -1])
def test_a_label_that_is_no_class_is_an_error(name, label):
    trainee = models.build(name)
    trainee.install()
    with pytest.raises(ValueError, match=r"labels: image 0, row 1 is (80, but|-1, but.*Mend)"):
        trainee.step([np.float32([[9, 9, 40, 50]] * 2)], [np.array([3, label])], (64, 64))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_fcos_with_anchors_in_half_precision(dtype):
    """Past 1024 pixels, bfloat16 gives the finest anchors a width of 0."""
    model, size = models.build("fcos").model, (800, 1344)
    images = SimpleNamespace(tensors=torch.empty(2, 3, *size), image_sizes=[size] * 2)
    maps = [torch.empty(2, 1, -(-800 // s), -(-1344 // s), dtype=dtype) for s in scenes.FIVE]
    counts, random = [level[0].numel() for level in maps], np.random.default_rng(0)
    corners = random.random((2, 150, 2)) * [1300, 760]
    sides = np.exp(random.uniform(2, 6.5, (2, 150, 2)))
    targets = [
        {"boxes": torch.tensor(own).float()} for own in np.dstack([corners, corners + sides])
    ]
    model.head.compute_loss = lambda targets, outputs, anchors, matched: torch.stack(matched)

    def matches():
        return model.compute_loss(targets, None, model.anchor_generator(images, maps), counts)

    theirs = matches()
    adapter("torchvision").install(model)
    assert (theirs >= 0).sum() > 1000
    assert torch.equal(matches(), theirs)


def test_simota_with_priors_in_bfloat16():
    case = scenes.case("simota", *batch(size=(800, 1440)), classes=80)
    ours = originals.mmdet_assigner(case, adapter("mmdet"))
    arguments = next(iter(originals.mmdet_arguments(case)))
    exact = ours.assign(**arguments).gt_inds
    arguments["pred_instances"].priors = arguments["pred_instances"].priors.bfloat16()
    assert exact.any()
    assert torch.equal(ours.assign(**arguments).gt_inds, exact)


@pytest.mark.parametrize("release", ["fbee9ca", "c7e75ef"])
def test_the_releases_pickles_open_and_train(release):
    path = ROOT / f"tests/releases/{release}-adapters.pickle.xz"
    stored = pickle.loads(lzma.decompress(path.read_bytes()))
    for name in record_adapters.NAMES:
        trainee = models.build(name)
        with originals.stable_topk():
            theirs = trainee.step(*record_adapters.BATCH)
        stored[name].load_state_dict(trainee.model.state_dict())
        vars(trainee.model).update(vars(stored[name]))
        with without_own_matcher(trainee.library):
            assert_same_step(trainee.step(*record_adapters.BATCH), theirs)
    *hungarians, matcher, ssd_matcher = stored["matchers"]
    boxes = torch.tensor([[0.5, 0.5, 0.1, 0.1], [0.2, 0.2, 0.3, 0.3]])
    outputs = {"logits": torch.zeros(1, 2, 3), "pred_boxes": boxes[None]}
    for each in hungarians:
        assert each(outputs, [{"boxes": boxes[1:], "class_labels": torch.tensor([1])}])[0][0] == 1
    for each in matcher, ssd_matcher:
        assert each([boxes[1:]], boxes[1:]).tolist() == [[0]]


@pytest.mark.parametrize("name", ["yolov8n", "fcos", "retinanet", "rtmdet"])
def test_shapes_that_change(name):
    """No index is ever built, and a grid once for each shape."""
    trainee, sizes = models.build(name), [(64, 96), (96, 64)]
    with originals.stable_topk():
        theirs = [trainee.step(*batch(1, size)) for size in sizes]
    trainee.install()
    built = mock.patch.object(fastprior.PriorSet, "__init__", side_effect=AssertionError("again"))
    with mock.patch("fastprior.assign.assigner.build_index", side_effect=AssertionError("index")):
        for size, expected in zip(sizes, theirs, strict=True):
            assert_same_step(trainee.step(*batch(1, size)), expected)
        with built:
            for size in sizes:
                trainee.step(*batch(2, size))


def test_a_yolo_batch_without_boxes_and_one_with_a_flat_box():
    trainee, none = models.build("yolov8n"), np.empty((0, 4), "float32")
    flat = np.float32([[30, 10, 30, 50], [20, 20, 60, 60]])
    batches = [([none] * 2, [np.empty(0, int)] * 2), ([flat, flat], [np.arange(2)] * 2)]
    with originals.stable_topk():
        theirs = [trainee.step(*given, (64, 64)) for given in batches]
    trainee.install()
    for given, expected in zip(batches, theirs, strict=True):
        assert_same_step(trainee.step(*given, (64, 64)), expected, rtol=5e-4)  # With no box at all.


def test_real_predictions_of_a_pretrained_detr():
    """The boxes are model-labelled: its own surer detections, moved a little."""
    import transformers
    from PIL import Image
    from ultralytics.utils import ASSETS

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    photos = [Image.open(ASSETS / name).resize((416, 416)) for name in ("bus.jpg", "zidane.jpg")]
    images = (torch.tensor(np.stack(photos)).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    torch.manual_seed(0)
    with torch.no_grad():
        seen, targets = model(images), []
    for logits, boxes in zip(seen.logits, seen.pred_boxes, strict=True):
        scores, labels = logits.softmax(1)[:, :-1].max(1)
        sure = scores.argsort(descending=True)[:12]
        moved = boxes[sure] * torch.empty(12, 4).uniform_(0.9, 1.1)
        assert model.config.id2label[int(labels[sure[0]])] in ("person", "bus", "tie")
        targets.append({"boxes": moved, "class_labels": labels[sure]})
    arguments = seen.logits, targets, "cpu", seen.pred_boxes, model.config
    theirs = model.loss_function(*arguments)
    adapter("transformers").install(model)
    with without_own_matcher("transformers"):
        torch.testing.assert_close(model.loss_function(*arguments), theirs, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["task-aligned", "end-to-end"])
def test_ultralytics_class_returns_the_same_tensors(name):
    case = scenes.case(name, *batch())
    settings, arguments = originals.ultralytics_arguments(case)
    with originals.stable_topk():
        theirs = originals.original(case).call()
    ours = adapter("ultralytics").TaskAlignedAssigner(*settings)(*arguments)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["max-iou", "atss", "simota", "soft-label"])
def test_mmdet_classes_return_the_same_results(name):
    settings = {"max-iou": {"ignore_iof": 0.5, "min_positive": 0.01}, "atss": {"ignore_iof": 0.5}}
    case = scenes.case(name, *batch(), **settings.get(name, {}))
    if name in settings:
        case = case._replace(inputs={"regions": [np.float32([[0, 0, 70, 70]])] * 3})
    ours = originals.mmdet_assigner(case, adapter("mmdet"))
    with originals.stable_topk():
        results = originals.original(case).call()
    for theirs, arguments in zip(results, originals.mmdet_arguments(case), strict=True):
        torch.testing.assert_close(vars(ours.assign(**arguments)), vars(theirs))


def test_what_cannot_be_replaced_is_refused():
    from ultralytics import YOLO

    for name, found in [
        ("yolo26n-seg", "SegTaskAlignedAssigner"),
        ("yolo26n-pose", "PoseTaskAlignedAssigner"),
        ("yolo11n-cls", "no assigner"),
    ]:
        yolo = YOLO(f"{name}.yaml")
        for model in yolo, yolo.model:
            with pytest.raises(ValueError, match=f"has {found}, so train this model without"):
                adapter("ultralytics").install(model)
        assert "tune" not in vars(yolo)
    atss = models.build("atss")
    atss.model.bbox_head.assigner.alpha = 0.8
    with pytest.raises(ValueError, match=r"alpha=0\.8 is not supported"):
        atss.install()
    ssd = models.build("ssd")
    ssd.model.proposal_matcher = lambda matrix: matrix
    with pytest.raises(ValueError, match="SSD has a function, which would be lost"):
        ssd.install()
    for library in OWN_MATCHERS:
        with pytest.raises((TypeError, ValueError), match="Linear"):
            adapter(library).install(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    "name", [name for name in models.NAMES if name[-4:] not in ("-seg", "pose")]
)
def test_an_untested_version_must_match_alike(name, monkeypatch):
    trainee = models.build(name)
    monkeypatch.setattr(getattr(adapter(trainee.library), trainee.library), "__version__", "99.0")
    with pytest.warns(UserWarning, match="and you have 99.0. Both match"):
        installed = trainee.install()
    assert installed.calls == 0
    installed()
    with without_own_matcher(trainee.library), pytest.raises(ValueError, match="differently"):
        trainee.install()


def test_a_version_with_another_rule_is_refused(monkeypatch):
    from torchvision.models.detection._utils import Matcher

    monkeypatch.setattr("torchvision.__version__", "99.0")
    monkeypatch.setattr(Matcher, "set_low_quality_matches_", lambda *args: None)
    trainee = models.build("retinanet")
    with pytest.raises(ValueError, match=r"99.0, which matches boxes differently; train without"):
        trainee.install()
    assert "compute_loss" not in vars(trainee.model)


ELSEWHERE = ["yolov8n", "yolo26n", "yolo11n-obb", "rtdetr-l", "detr", "d_fine", "ssd", "retinanet"]


@pytest.mark.parametrize("name", [*ELSEWHERE, "fcos", "faster_rcnn", *models.MODELS[models._mmdet]])
def test_where_fastprior_cannot_run_the_librarys_loss_does(name, monkeypatch):
    """The CPU plays a device such as mps."""
    trainee = models.build(name)
    theirs = trainee.step(*batch())
    installed = trainee.install()
    for module in "_swapping", "_yolo_loss", "_head_losses":
        monkeypatch.setattr(adapter(module), "can_run_on", lambda tensor: False)
    monkeypatch.setattr("fastprior._inputs.batch.Reader.__init__", None)  # No kernel may run.
    with pytest.warns(UserWarning, match="the library's own loss runs") as seen:
        steps = [trainee.step(*batch()) for _ in range(2)]
    assert sum("fastprior" in str(each.message) for each in seen) == 1
    assert (steps[0][0], steps[1][0], installed.calls) == (theirs[0], theirs[0], 0)


def test_which_devices_fastprior_runs_on(monkeypatch):
    def runs(kind, state):
        monkeypatch.setattr(
            adapter("_swapping"), "cuda_status", lambda: SimpleNamespace(state=state)
        )
        return adapter("_swapping").can_run_on(SimpleNamespace(device=torch.device(kind)))

    assert (runs("cpu", "missing"), runs("cuda", "real")) == (True, True)
    assert not any([runs("mps", "real"), runs("cuda", "missing"), runs("cuda", "simulated")])


def test_importing_fastprior_imports_no_library():
    from tests.processes import run

    names = {"torch", "fastprior.adapters"}
    done = run("-c", f"import sys, fastprior; print(sorted({names} & set(sys.modules)))")
    assert done.stdout.strip() == "[]", done.stderr

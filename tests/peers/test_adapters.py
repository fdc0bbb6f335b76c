"""Each adapter in its real library: the same training step, without the library's own matcher."""

import contextlib
import copy
import importlib
import socket
from unittest import mock

import numpy as np
import pytest
import torch

import fastprior
from bench import models, originals, scenes
from fastprior.io.synthetic import synthetic_annotations

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit).*")
SIZE = (128, 160)
_MMDET = "mmdet.models.task_modules.assigners"
OWN_MATCHERS = {
    "ultralytics": ["ultralytics.utils.tal.TaskAlignedAssigner.forward"],
    "transformers": [
        f"transformers.loss.loss_{name}.linear_sum_assignment"
        for name in ("for_object_detection", "deformable_detr", "rt_detr")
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


def assert_same_step(ours, theirs):
    torch.testing.assert_close(ours[0], theirs[0], rtol=1e-5, atol=0)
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
            assert_same_step(trainee.step(*batch()), theirs)
            undo()
            with pytest.raises(AssertionError, match="its own matcher"):
                trainee.step(*batch())


@pytest.mark.parametrize("name", ["yolov8n", "detr", "ssd", "yolox"])
def test_only_that_model_changes(name):
    first, second = models.build(name), models.build(name)
    first.install()
    first.install()  # A second time changes nothing.
    copy.deepcopy(first.model)  # As for a moving average.
    with without_own_matcher(first.library):
        first.step(*batch())
        with pytest.raises(AssertionError, match="its own matcher"):
            second.step(*batch())


@pytest.mark.parametrize("name", ["yolov8n", "fcos", "retinanet", "rtmdet"])
def test_shapes_that_change(name):
    """No index is ever built, and a grid once for each shape."""
    trainee, sizes = models.build(name), [(64, 96), (96, 64)]
    with originals.stable_topk():
        theirs = [trainee.step(*batch(1, size)) for size in sizes]
    trainee.install()
    built = mock.patch.object(fastprior.PriorSet, "__init__", side_effect=AssertionError("again"))
    with mock.patch("fastprior.cpu.build_index", side_effect=AssertionError("index")):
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
        assert_same_step(trainee.step(*given, (64, 64)), expected)


def test_yolo_train(tmp_path, monkeypatch):
    """The README's two lines. What the run saves must open without fastprior."""
    from PIL import Image
    from ultralytics import YOLO, utils

    monkeypatch.setattr(socket.socket, "connect", mock.Mock(side_effect=OSError("no network")))
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda font: None)  # It downloads.
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for i in range(4):
        Image.effect_noise((64, 64), 50).convert("RGB").save(tmp_path / "images" / f"{i}.png")
        (tmp_path / "labels" / f"{i}.txt").write_text("0 0.5 0.5 0.6 0.4\n")
    data = tmp_path / "data.yaml"
    data.write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [thing]\n")

    model, ours = YOLO("yolov8n.yaml"), adapter("ultralytics").TaskAlignedAssigner
    undo = adapter("ultralytics").install(model)
    options = {"imgsz": 64, "batch": 2, "workers": 0, "plots": False, "project": tmp_path}
    threads = torch.get_num_threads()
    with mock.patch.object(ours, "forward", autospec=True, side_effect=ours.forward) as forward:
        model.train(data=data, epochs=1, device="cpu", pretrained=False, **options)
    torch.set_num_threads(threads)
    assert forward.call_count == 2
    assert b"fastprior.adapters" not in model.trainer.last.read_bytes()
    undo()
    assert not [f for f in model.callbacks["on_train_start"] if "fastprior" in f.__module__]
    assert utils.ONLINE is False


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
        torch.testing.assert_close(model.loss_function(*arguments), theirs, rtol=0, atol=0)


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
    from ultralytics.cfg import get_cfg

    oriented = YOLO("yolov8n-obb.yaml").model
    oriented.args = get_cfg()
    adapter("ultralytics").install(oriented)
    with pytest.raises(ValueError, match="has RotatedTaskAlignedAssigner"):
        oriented.init_criterion()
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


@pytest.mark.parametrize("name", ["yolov8n", "detr", "ssd", "yolox"])
def test_an_untested_version_draws_a_warning(name, monkeypatch):
    trainee = models.build(name)
    module = adapter(trainee.library)
    monkeypatch.setattr(getattr(module, trainee.library), "__version__", "99.0")
    with pytest.warns(UserWarning, match="and you have 99.0"):
        trainee.install()


def test_importing_fastprior_imports_no_library():
    from tests.processes import run

    names = {"torch", "fastprior.adapters"}
    done = run("-c", f"import sys, fastprior; print(sorted({names} & set(sys.modules)))")
    assert done.stdout.strip() == "[]", done.stderr

"""The adapters through the libraries' own trainers, with a count that shows that ours ran."""

import functools
import pickle
import socket
from unittest import mock

import pytest
import torch
import transformers
from PIL import Image

from fastprior.adapters import transformers as transformers_adapter
from fastprior.adapters.ultralytics import install
from fixtures import models

from ..processes import run
from .test_adapters import without_own_matcher

pytestmark = pytest.mark.filterwarnings("ignore:.*(autocast|torch.jit|pin_memory).*")
STEPS = 2


@pytest.fixture
def options(tmp_path, monkeypatch):
    """For `train`, on four images."""
    monkeypatch.setattr(socket.socket, "connect", mock.Mock(side_effect=OSError("no network")))
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda font: None)  # It downloads.
    monkeypatch.chdir(tmp_path)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for i in range(2 * STEPS):
        Image.effect_noise((64, 64), 50).convert("RGB").save(tmp_path / "images" / f"{i}.png")
        (tmp_path / "labels" / f"{i}.txt").write_text("0 0.5 0.5 0.6 0.4\n")
    data = tmp_path / "data.yaml"
    data.write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [thing]\n")
    threads = torch.get_num_threads()
    small = {"epochs": 1, "imgsz": 64, "batch": 2, "workers": 0, "plots": False, "device": "cpu"}
    yield {"data": str(data), "project": tmp_path, "pretrained": False, **small}
    torch.set_num_threads(threads)


def yolo(name="yolov8n"):
    from ultralytics import YOLO

    return YOLO(f"{name}.yaml")


@pytest.mark.parametrize("given", ["the YOLO", "its network"])
def test_yolo_train(options, given):
    """The README's two lines. What the run saves must open without fastprior."""
    model = yolo()
    installed = install(model if given == "the YOLO" else model.model)
    model.train(**options)
    assert installed.calls == STEPS
    assert b"fastprior.adapters" not in model.trainer.last.read_bytes()
    installed()
    assert "fastprior" not in repr(model.callbacks["on_train_start"])


def test_yolo_train_compiled(options, monkeypatch):
    """Without a back end, as Inductor would take five minutes."""
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **_: compile_(model, backend="eager"))
    model = yolo()
    installed = install(model)
    model.train(compile=True, **options)
    assert type(model.trainer.model).__name__ == "OptimizedModule"
    assert installed.calls == STEPS


def test_yolo_train_with_a_teacher(options):
    teacher, student = yolo(), yolo()
    teacher.train(**options)
    installed = install(student)
    student.train(distill_model=str(teacher.trainer.last), **options)
    assert installed.calls == STEPS


def test_yolo_tune_is_refused_until_the_adapter_is_undone(options):
    model = yolo()
    installed = install(model)
    with pytest.raises(ValueError, match="would lack fastprior's adapter; undo it first"):
        model.tune(iterations=1, **options)
    installed()
    assert model.tune.__self__ is model


def test_a_pickled_yolo_keeps_the_adapter(options):
    model = yolo()
    plain = len(pickle.dumps(model))
    install(model)
    assert len(pickle.dumps(model)) < plain + 1000
    copy = pickle.loads(pickle.dumps(model))
    copy.train(**options)
    assert "fastprior" in type(copy.trainer.model.criterion.assigner).__module__


def test_the_script_that_each_gpu_runs_has_the_adapter(options, tmp_path):
    from ultralytics.utils import dist

    def report(trainer):
        print("assigner:", type(trainer.model.criterion.assigner).__module__)

    def write_script(trainer):
        scripts.append(dist.generate_ddp_file(trainer))

    model, scripts = yolo(), []
    install(model)
    model.add_callback("on_train_epoch_end", report)
    replaced = mock.patch("ultralytics.engine.trainer.BaseTrainer.train", write_script)
    with replaced, pytest.raises(FileNotFoundError):  # It has saved no weights.
        model.train(**options)
    offline = "import ultralytics.data.utils as u; u.check_font = lambda font: None"
    done = run("-c", f"{offline}; import runpy; runpy.run_path({scripts[0]!r}, None, '__main__')")
    assert "assigner: fastprior.adapters.ultralytics" in done.stdout, done.stderr


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))


@pytest.mark.parametrize(
    ("wrap", "settings"),
    [
        (lambda model: model, {}),
        (with_lora, {}),
        (functools.partial(torch.compile, backend="eager"), {}),
        (lambda model: model, {"torch_compile_backend": "eager"}),
    ],
    ids=["plain", "peft", "compiled", "compiled by the trainer"],
)
def test_transformers_trainer(tmp_path, wrap, settings):
    torch.compiler.reset()
    model = wrap(models.build("detr").model)
    installed = transformers_adapter.install(model)
    target = {"boxes": torch.tensor([[0.5, 0.5, 0.2, 0.3]]), "class_labels": torch.tensor([3])}
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=STEPS,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        remove_unused_columns=False,
        **settings,
    )

    def collate(rows):
        return {"pixel_values": torch.rand(2, 3, 64, 64), "labels": [target] * 2}

    with without_own_matcher("transformers"):
        transformers.Trainer(model, arguments, collate, train_dataset=[0] * 16).train()
    assert installed.calls == STEPS

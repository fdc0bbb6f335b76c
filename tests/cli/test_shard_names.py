"""Reruns with other inputs into one folder. In this process, as there are many."""

import json
import os
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from fastprior import load_targets
from fastprior.cli import app
from fastprior.jobs import encoding
from fastprior.jobs.shards import collected

from ..io.samples import coco, save, write

A, VAL, B = "a/train.json", "a/val.json", "b/train.json"


def source(name, x):
    document = coco()
    document["annotations"][1]["bbox"][0] = x
    Path(name).parent.mkdir(exist_ok=True)
    save(Path(), document, name)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for x, name in enumerate((A, VAL, B), 1):
        source(name, x)


def encode(*args):
    """The shards' names, and how many were reused."""
    done = CliRunner().invoke(app, ["encode", *args, "-o", "sh/", "--json"], catch_exceptions=False)
    summary = json.loads(done.stdout)
    return [Path(shard).stem for shard in summary["shards"]], summary["reused"]


def held():
    """For each file in the folder, the x of the input that it came from."""
    return {path.stem: round(load_targets(path).boxes[0, 0] * 200) for path in Path("sh").iterdir()}


def as_release_wrote(shard):
    with np.load(shard) as file:
        arrays = {name: file[name] for name in file if name != "source"}
    np.savez(shard, **arrays)


def test_another_input_of_the_same_name_replaces_nothing():
    encode(A)
    with pytest.warns(UserWarning, match=r"train\.npz is another input's; .* goes to b-train"):
        assert encode(B) == (["b-train"], 0)
    assert encode(B, os.path.abspath(A)) == (["b-train", "train"], 2)
    source(B, 9)
    assert encode(B) == (["b-train"], 0)
    assert held() == {"train": 1, "b-train": 9}


def test_a_shard_outlives_its_input():
    encode(A)
    shutil.rmtree("a")
    with pytest.warns(UserWarning, match="another input's"):
        encode(B)
    assert held() == {"train": 1, "b-train": 3}


@pytest.mark.parametrize("released", [False, True])
def test_more_or_fewer_inputs_keep_their_names(released):
    encode(A, VAL)
    for shard in Path("sh").iterdir() if released else ():
        as_release_wrote(shard)
    assert encode(B, A, VAL) == (["b-train", "train", "val"], 2)
    assert encode(B) == (["b-train"], 1)
    assert held() == {"train": 1, "val": 2, "b-train": 3}


def test_inputs_and_shards_that_move(monkeypatch):
    encode(A, B)
    Path("a").rename("c")
    assert encode("c/train.json") == (["a-train"], 1)
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    assert encode(B, "--rule", "dali") == (["b-train"], 0)
    assert held() == {"a-train": 1, "b-train": 3}


def test_a_damaged_shard_is_written_again_under_its_name():
    encode(A)
    Path("sh/train.npz").write_bytes(b"")
    assert encode(A, B) == (["train", "b-train"], 0)


def test_a_shard_that_names_no_input_is_not_replaced():
    encode(A)
    as_release_wrote("sh/train.npz")
    with pytest.raises(ValueError, match=r"train\.npz was written from another input.*delete it"):
        encode(B)
    assert held() == {"train": 1}


def test_a_shard_that_names_no_input_is_rewritten_for_other_settings():
    encode(A)
    as_release_wrote("sh/train.npz")
    encode(A, "--rule", "caffe", "--resize", "letterbox")
    assert (held(), load_targets("sh/train.npz").settings["rule"]) == ({"train": 1}, "caffe")


def test_a_name_that_another_command_takes_meanwhile(monkeypatch):
    encode(A)
    Path("sh/train.npz").rename("late.npz")
    encode_dataset = encoding.encode_dataset

    def interleaved(*args, **keywords):
        Path("late.npz").rename("sh/train.npz")
        return encode_dataset(*args, **keywords)

    monkeypatch.setattr(encoding, "encode_dataset", interleaved)
    with pytest.raises(ValueError, match=r"was written from .*a/train\.json"):
        encode(B)
    assert held() == {"train": 1}


@pytest.mark.parametrize("moves", [False, True])
def test_shards_of_another_version_are_written_again(monkeypatch, moves):
    with monkeypatch.context() as earlier:
        earlier.setattr(encoding, "__version__", "0.1.0")
        encode(A, B)
    first = str(Path("a").rename("c") / "train.json") if moves else A
    assert encode(first, B) == (["a-train", "b-train"], 0)
    assert encode(first, B) == (["a-train", "b-train"], 2)
    assert held() == {"a-train": 1, "b-train": 3}


def test_a_shard_is_written_again_for_another_choice_of_crowds():
    encode(A)
    assert encode(A, "--crowd", "keep") == (["train"], 0)
    assert len(load_targets("sh/train.npz").boxes) == 4


def test_the_options_that_settle_a_file():
    write(Path(), {"labels/a.txt": "2 .5 .5 .2 .2 .45 .5", "names": "apple\n\npear\nplum"})
    args = "labels", "--source-size", "100", "--yolo-rows", "boxes"
    with pytest.raises(ValueError, match="landmarks, or polygons"):
        encode(*args[:3])
    with pytest.raises(ValueError, match="names: line 2 is blank"):
        encode(*args, "--classes", "names")
    with pytest.raises(ValueError, match="voc_origin must be 0 or 1"):
        encode(*args, "--voc-origin", "2")
    encode(*args)
    assert load_targets("sh/labels.npz").boxes[0] == pytest.approx([0.4, 0.4, 0.6, 0.6])


def test_each_thread_of_a_worker_collects_its_own_warnings():
    together, show = threading.Barrier(2, timeout=60), warnings.showwarning

    def job(name):
        with collected() as texts:
            together.wait()
            for text in ("both", name, name):
                warnings.warn(text, stacklevel=1)
            together.wait()
        return texts

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, "ab")) == [["both", "a"], ["both", "b"]]
    assert warnings.showwarning is show
